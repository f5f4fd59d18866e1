/* A gesture model that adapts to its wearer, saves what it learned, and goes on from there.
 *
 * The log stands in for the sensor and for the wearer's corrections, and a file for the flash
 * memory. docs/tutorials/on-the-device.md says how to build it.
 */

#include <stdio.h>
#include <string.h>

#include "gesture.h"

#define STATE_FILE "gesture.state"

static gesture_model model;
static float windows[GESTURE_BATCH_SIZE][GESTURE_INPUT_SIZE];
static float labels[GESTURE_BATCH_SIZE][GESTURE_LABEL_SIZE];
static unsigned char state[GESTURE_STATE_BYTES];

/* Fill one window. The result is the gesture that was meant, or -1 at the end of the log. */
static int read_window(FILE *log, float *window) {
    char name[32];
    for (float *row = window; row < window + GESTURE_INPUT_SIZE; row += GESTURE_COLUMNS) {
        if (fscanf(log, "%f,%f,%f,%31s", &row[GESTURE_COLUMN_AX], &row[GESTURE_COLUMN_AY],
                   &row[GESTURE_COLUMN_AZ], name) != 4) return -1;
    }
    for (int n = 0; n < GESTURE_OUTPUT_SIZE; n++) {
        if (strcmp(name, gesture_classes[n]) == 0) return n;
    }
    return -1;
}

static int recognize(const float *window) {
    float probabilities[GESTURE_OUTPUT_SIZE];
    int best = 0;
    gesture_predict(&model, window, probabilities);
    for (int n = 1; n < GESTURE_OUTPUT_SIZE; n++) {
        if (probabilities[n] > probabilities[best]) best = n;
    }
    return best;
}

static void restore(void) {
    FILE *file = fopen(STATE_FILE, "rb");
    if (!file) return;
    if (gesture_load(&model, state, fread(state, 1, sizeof state, file)) != 0) {
        puts("the saved state does not fit, so the model starts afresh");
    }
    fclose(file);
}

static int save(void) {
    FILE *file = fopen(STATE_FILE, "wb");
    gesture_save(&model, state);
    return file && fwrite(state, sizeof state, 1, file) == 1 && fclose(file) == 0;
}

int main(int argc, char **argv) {
    FILE *log = argc == 2 ? fopen(argv[1], "r") : NULL;
    int meant, waiting = 0, seen = 0, right = 0;
    if (!log || fscanf(log, "%*s") == EOF) {
        fputs("usage: wearer LOG.csv\n", stderr);
        return 2;
    }
    gesture_init(&model);
    restore();
    while ((meant = read_window(log, windows[waiting])) >= 0) {
        right += recognize(windows[waiting]) == meant;
        if (++seen % 20 == 0) {
            printf("%d of 20 right\n", right);
            right = 0;
        }
        memset(labels[waiting], 0, sizeof labels[waiting]);
        labels[waiting][meant] = 1;
        if (++waiting == GESTURE_BATCH_SIZE) {
            gesture_train(&model, windows[0], labels[0], waiting);
            waiting = 0;
        }
    }
    fclose(log);
    if (save()) return 0;
    perror(STATE_FILE);
    return 1;
}
