/* The threads that run the phases of generated programs.
 *
 * A phase has a task for each worker. Thread n takes task n, which keeps its samples in that core's
 * cache, and then any task that is still free. So a thread that the system has set aside stalls
 * nothing until it has begun a task. Results depend on the task, never on the thread that runs it.
 */

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#ifdef _WIN32
#include <windows.h>
typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
typedef HANDLE thread;
#define THREAD_RESULT DWORD WINAPI
#define init_mutex InitializeSRWLock
#define init_condition InitializeConditionVariable
#define lock AcquireSRWLockExclusive
#define unlock ReleaseSRWLockExclusive
#define sleep_on(c, m) SleepConditionVariableSRW(c, m, INFINITE, 0)
#define wake_all WakeAllConditionVariable
#define yield_core SwitchToThread
#define start_thread(t, f, argument) ((*(t) = CreateThread(NULL, 0, f, argument, 0, NULL)) != NULL)
#define join_thread(t) (WaitForSingleObject(t, INFINITE), CloseHandle(t))
#else
#include <pthread.h>
#include <sched.h>
typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
typedef pthread_t thread;
#define THREAD_RESULT void *
#define init_mutex(m) pthread_mutex_init(m, NULL)
#define init_condition(c) pthread_cond_init(c, NULL)
#define lock pthread_mutex_lock
#define unlock pthread_mutex_unlock
#define sleep_on pthread_cond_wait
#define wake_all pthread_cond_broadcast
#define yield_core sched_yield
#define start_thread(t, f, argument) (pthread_create(t, NULL, f, argument) == 0)
#define join_thread(t) pthread_join(t, NULL)
#endif

/* Arithmetic on subnormal numbers is up to 150 times slower, so they are flushed to zero. */
#if defined(__x86_64__)
#define FLUSH_TO_ZERO 0x8040u
#define get_float_mode() __builtin_ia32_stmxcsr()
#define set_float_mode(mode) __builtin_ia32_ldmxcsr((unsigned)(mode))
#define relax() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define FLUSH_TO_ZERO (1u << 24)
static uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#define relax() __asm__ volatile("yield")
#else
#define FLUSH_TO_ZERO 0u
#define get_float_mode() 0u
#define set_float_mode(mode) (void)(mode)
#define relax() (void)0
#endif

#define MAX_TASKS 1024
#define SPIN_SECONDS 50e-6
#define YIELD_SECONDS 2e-3 /* Enough for Python to read a batch, so that no core has to be woken. */

typedef struct {
    void (*function)(char *const *memory, intptr_t count, intptr_t task);
    intptr_t tasks;
} phase;

typedef struct pool pool;

typedef struct {
    _Alignas(64) atomic_int free; /* Whether the task of this number waits for a thread. */
    pool *owner;
    thread handle;
} slot;

struct pool {
    /* The phase under way. A thread reads it only after it has taken one of its tasks. */
    const phase *current;
    char *const *memory;
    intptr_t count;
    atomic_intptr_t tasks;
    _Alignas(64) atomic_uint started; /* The phases so far. */
    _Alignas(64) atomic_uint finished; /* The tasks so far. */
    atomic_int sleepers, closing;
    mutex guard;
    condition changed;
    intptr_t threads;
    void *allocation;
    slot slots[MAX_TASKS];
};

double nntrain_clock(void) {
#ifdef _WIN32
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)now.QuadPart / (double)frequency.QuadPart;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#endif
}

/* Spin, then offer the core to others, and then sleep, until the counter has changed. */
static void await_change(pool *p, atomic_uint *counter, unsigned seen) {
    double start = 0;
    for (unsigned spins = 1; *counter == seen; spins++) {
        relax();
        if (spins % 64) continue;
        const double now = nntrain_clock();
        if (start == 0) start = now;
        if (now - start > SPIN_SECONDS) yield_core();
        if (now - start < YIELD_SECONDS) continue;
        lock(&p->guard);
        p->sleepers++;
        while (*counter == seen) sleep_on(&p->changed, &p->guard);
        p->sleepers--;
        unlock(&p->guard);
    }
}

static void advance(pool *p, atomic_uint *counter) {
    ++*counter;
    if (p->sleepers) {
        lock(&p->guard);
        wake_all(&p->changed);
        unlock(&p->guard);
    }
}

static void take_tasks(pool *p, intptr_t own) {
    const intptr_t tasks = p->tasks;
    for (intptr_t turn = 0; own < tasks && turn < tasks; turn++) {
        const intptr_t task = (own + turn) % tasks;
        if (p->slots[task].free && atomic_exchange(&p->slots[task].free, 0)) {
            p->current->function(p->memory, p->count, task);
            advance(p, &p->finished);
        }
    }
}

static THREAD_RESULT work(void *argument) {
    slot *own = argument;
    pool *p = own->owner;
    set_float_mode(get_float_mode() | FLUSH_TO_ZERO);
    for (unsigned seen = p->started; !p->closing; seen = p->started) {
        take_tasks(p, own - p->slots);
        await_change(p, &p->started, seen);
    }
    return 0;
}

static void run_in_parallel(pool *p, const phase *current) {
    /* If the system has no more threads to give, those that there are take all tasks. */
    for (; p->threads < current->tasks; p->threads++) {
        p->slots[p->threads].owner = p;
        if (!start_thread(&p->slots[p->threads].handle, work, &p->slots[p->threads])) break;
    }
    const unsigned goal = p->finished + (unsigned)current->tasks;
    p->current = current;
    p->tasks = current->tasks;
    for (intptr_t task = 0; task < current->tasks; task++) p->slots[task].free = 1;
    advance(p, &p->started);
    take_tasks(p, 0);
    for (unsigned seen; (seen = p->finished) != goal;) await_change(p, &p->finished, seen);
}

void nntrain_run(pool *p, const phase *phases, intptr_t length, char *const *memory, intptr_t count) {
    const uint64_t mode = get_float_mode();
    set_float_mode(mode | FLUSH_TO_ZERO);
    p->memory = memory;
    p->count = count;
    for (const phase *current = phases; current < phases + length; current++) {
        if (current->tasks == 1) current->function(memory, count, 0);
        else run_in_parallel(p, current);
    }
    set_float_mode(mode);
}

/* The calling thread is the first of a pool. The others start when they are first needed. */
pool *nntrain_open(void) {
    char *allocation = calloc(1, sizeof(pool) + 64);
    if (!allocation) return NULL;
    pool *p = (pool *)(void *)(allocation + 64 - (uintptr_t)allocation % 64);
    p->allocation = allocation;
    p->threads = 1;
    init_mutex(&p->guard);
    init_condition(&p->changed);
    return p;
}

void nntrain_close(pool *p) {
    p->closing = 1;
    advance(p, &p->started);
    for (intptr_t n = 1; n < p->threads; n++) join_thread(p->slots[n].handle);
    free(p->allocation);
}
