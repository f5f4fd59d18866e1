/* The times of a profile. Without a stopwatch, a program pays one test for each layer. */

typedef struct {
    double (*clock)(void);
    double *seconds; /* For each worker a row: the time of its last lap, and then each layer's. */
} stopwatch;

INLINE void lap(const char *memory, intptr_t row, intptr_t column, double weight) {
    const stopwatch *watch = (const stopwatch *)(const void *)memory;
    if (watch) {
        const double now = watch->clock();
        watch->seconds[row + column] += (now - watch->seconds[row]) * weight;
        watch->seconds[row] = now;
    }
}
