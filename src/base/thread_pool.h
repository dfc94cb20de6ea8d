/* The threads that help one calling thread. They are our own and not OpenMP's, whose regions end
 * only once every thread has been through them: on a busy machine that costs a time slice for each
 * kernel. Here a helper that is late simply misses the job. */
#ifndef COHORT_BASE_THREAD_POOL_H
#define COHORT_BASE_THREAD_POOL_H

/* Calls `work` as thread 0, and on those of threads - 1 helpers that arrive before that call
 * returns. So thread 0 must be able to do everything alone. Returns when all have finished. */
void thread_pool_run(int threads, void (*work)(void *context, int thread), void *context);

/* Ends this thread's helpers, as its own end does. The next job starts new ones. */
void thread_pool_stop(void);

#endif
