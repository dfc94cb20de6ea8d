/* The one way in which work is shared among threads. */
#ifndef COHORT_BASE_THREADS_H
#define COHORT_BASE_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_THREADS = 1024 };

/* `thread` is below the count given to parallel_for, and picks that thread's scratch memory. */
typedef void (*block_function)(void *context, int64_t block, int thread);

/* Runs every block once and returns when all are done. Each thread starts on its own consecutive
 * range, which keeps its data in its cache from step to step, and then helps the others. Which
 * thread gets a block varies, so it must not affect a result. With one thread or one block, the
 * blocks run in order on the caller. Helpers take on the caller's floating-point mode. A block may
 * call this again only if one of the two calls stays on the caller. */
void parallel_for(int threads, int64_t blocks, block_function run, void *context);

/* pthread_create for a thread that takes none of the host program's signals. */
int thread_start(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                 void *argument);

/* Until it is set to NULL, this thread calls `pulse` between the blocks that it runs. */
void threads_set_pulse(void (*pulse)(void *context), void *context);

/* While set, coh_threads is 1 on this thread: for a block that runs ops or a user's code. Returns
 * the setting to restore. */
bool threads_set_alone(bool alone);

/* Lowers the process's default thread count, because other processes use the same cores. */
void threads_limit_default(int threads);

/* Makes this thread round to nearest, trap on nothing and treat denormal floats as zero, which are
 * otherwise very slow. Returns the mode to restore. */
uint64_t float_mode_for_kernels(void);
void float_mode_set(uint64_t mode);

#endif
