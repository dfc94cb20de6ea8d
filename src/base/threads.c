#include "base/threads.h"

#include "base/integers.h"
#include "base/machine.h"
#include "base/thread_pool.h"

#include <cohort/core.h>

#include <omp.h>
#include <signal.h>
#include <stdatomic.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { KERNEL_MODE = 0x1F80 | 0x8040 }; /* every trap masked; flush-to-zero, denormals-are-zero */

static uint64_t float_mode(void) {
    return _mm_getcsr();
}

void float_mode_set(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { KERNEL_MODE = 1 << 24 }; /* flush-to-zero */

static uint64_t float_mode(void) {
    uint64_t mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

void float_mode_set(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
enum { KERNEL_MODE = 0 };

static uint64_t float_mode(void) {
    return 0;
}

void float_mode_set(uint64_t mode) {
    (void)mode;
}
#endif

uint64_t float_mode_for_kernels(void) {
    const uint64_t mode = float_mode();
    float_mode_set(KERNEL_MODE);
    return mode;
}

int thread_start(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                 void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static _Thread_local int chosen_threads;

coh_status coh_set_threads(int threads) {
    if (threads < 0 || threads > MAX_THREADS)
        return coh_fail(COH_ERROR_ARGUMENT, "the thread count must be 0 to %d, not %d", MAX_THREADS,
                        threads);
    if (threads != chosen_threads)
        thread_pool_stop();
    chosen_threads = threads;
    return COH_OK;
}

static atomic_int default_limit;

static int most_by_default(void) {
    if (!default_limit)
        default_limit = (int)min64(machine_core_quota(), MAX_THREADS);
    return default_limit;
}

void threads_limit_default(int threads) {
    default_limit = (int)min64(most_by_default(), threads);
}

static _Thread_local bool is_alone;

bool threads_set_alone(bool alone) {
    const bool was = is_alone;
    is_alone = alone;
    return was;
}

int coh_threads(void) {
    if (is_alone)
        return 1;
    if (chosen_threads)
        return chosen_threads;
    /* Inside the host's parallel region, the cores are taken. */
    return omp_in_parallel() ? 1 : (int)min64(omp_get_max_threads(), most_by_default());
}

static _Thread_local struct {
    void (*call)(void *context);
    void *context;
} heartbeat;

void threads_set_pulse(void (*pulse)(void *context), void *context) {
    heartbeat.call = pulse;
    heartbeat.context = context;
}

static void run_block(block_function run, void *context, int64_t block, int thread) {
    run(context, block, thread);
    if (thread == 0 && heartbeat.call)
        heartbeat.call(heartbeat.context);
}

typedef struct block_range {
    _Alignas(64) _Atomic int64_t next; /* a cache line each */
    int64_t end;
} block_range;

enum { MAX_RANGES = 64 };

typedef struct job {
    block_function run;
    void *context;
    uint64_t float_mode;
    int range_count;
    block_range *ranges;
} job;

static void take_blocks(void *pointer, int thread) {
    const job *self = pointer;
    float_mode_set(self->float_mode);
    for (int i = 0; i < self->range_count; i++) {
        block_range *from = &self->ranges[(thread + i) % self->range_count];
        while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
            const int64_t block = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
            if (block < from->end)
                run_block(self->run, self->context, block, thread);
        }
    }
}

void parallel_for(int threads, int64_t blocks, block_function run, void *context) {
    if (threads <= 1 || blocks <= 1) {
        for (int64_t block = 0; block < blocks; block++)
            run_block(run, context, block, 0);
        return;
    }
    block_range ranges[MAX_RANGES];
    const int count = (int)min64(min64(threads, blocks), MAX_RANGES);
    for (int i = 0; i < count; i++) {
        atomic_init(&ranges[i].next, blocks * i / count);
        ranges[i].end = blocks * (i + 1) / count;
    }
    thread_pool_run(threads, take_blocks, &(job){run, context, float_mode(), count, ranges});
}
