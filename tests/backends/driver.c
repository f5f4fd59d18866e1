/* One call of a generated program, in a process of its own. The library's threads run it.
 *
 * It reads the number of samples, the phases as pairs of a function's number and its tasks, and the
 * arrays, each behind its size. It writes the arrays back. Each has an allocation to itself, so the
 * address sanitizer sees an access beyond its end.
 */

#include <stdio.h>

#include "threads.c"

extern void (*const functions[])(char *const *memory, intptr_t count, intptr_t task);

static intptr_t read_number(void) {
    int64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1) abort();
    return (intptr_t)number;
}

int main(void) {
    const intptr_t count = read_number(), length = read_number(), arrays = read_number();
    phase phases[length + 1];
    char *memory[arrays];
    size_t sizes[arrays];
    for (intptr_t n = 0; n < length; n++) {
        phases[n].function = functions[read_number()];
        phases[n].tasks = read_number();
    }
    for (intptr_t n = 0; n < arrays; n++) {
        void *array = NULL;
        sizes[n] = (size_t)read_number();
        if (sizes[n] && (posix_memalign(&array, 64, sizes[n]) || !fread(array, sizes[n], 1, stdin)))
            abort();
        memory[n] = array;
    }
    pool *threads = nntrain_open();
    nntrain_run(threads, phases, length, memory, count);
    nntrain_close(threads);
    for (intptr_t n = 0; n < arrays; n++) {
        if (sizes[n]) fwrite(memory[n], sizes[n], 1, stdout);
        free(memory[n]);
    }
    return 0;
}
