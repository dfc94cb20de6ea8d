#include "base/thread_pool.h"

#include "base/machine.h"
#include "base/threads.h"

#include <limits.h>
#include <linux/futex.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A helper spins this long before it sleeps, which covers the gaps between kernels and steps. */
static const double SPIN_SECONDS = 500e-6;

/* A number that threads can wait on. */
typedef struct futex_word {
    _Alignas(64) atomic_uint value;
    atomic_int sleepers;
} futex_word;

enum { JOB_OPEN = 1 << 30 };

typedef struct thread_pool thread_pool;

typedef struct helper {
    pthread_t thread;
    thread_pool *pool;
} helper;

struct thread_pool {
    futex_word jobs; /* how many there have been */
    futex_word
        active; /* JOB_OPEN while helpers may join the job, plus how many are at work on it */
    atomic_bool is_stopping;
    int threads; /* of the job */
    void (*work)(void *context, int thread);
    void *context;
    int helper_count;
    helper helpers[MAX_THREADS - 1];
};

static _Thread_local thread_pool *own_pool;
static pthread_key_t thread_end;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static unsigned wait_for_change(futex_word *watched, unsigned seen) {
    double deadline = 0;
    for (unsigned spins = 1; watched->value == seen; spins++) {
        relax();
        if (spins % 64)
            continue;
        const double now = machine_seconds();
        deadline = deadline > 0 ? deadline : now + SPIN_SECONDS;
        if (now > deadline) {
            watched->sleepers++;
            syscall(SYS_futex, &watched->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
            watched->sleepers--;
        }
    }
    return watched->value;
}

/* Call it after changing the value. */
static void wake(futex_word *changed) {
    if (changed->sleepers)
        syscall(SYS_futex, &changed->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool join_job(futex_word *active) {
    for (unsigned state = active->value; state & JOB_OPEN;)
        if (atomic_compare_exchange_weak(&active->value, &state, state + 1))
            return true;
    return false;
}

static void *run_helper(void *argument) {
    const helper *self = argument;
    thread_pool *pool = self->pool;
    const int number = (int)(self - pool->helpers) + 1;
    for (unsigned seen = 0;;) {
        seen = wait_for_change(&pool->jobs, seen);
        if (pool->is_stopping)
            return NULL;
        if (!join_job(&pool->active))
            continue;
        if (number < pool->threads)
            pool->work(pool->context, number);
        if (--pool->active.value == 0)
            wake(&pool->active);
    }
}

static void destroy_pool(void *pointer) {
    thread_pool *pool = pointer;
    pool->is_stopping = true;
    pool->jobs.value++;
    wake(&pool->jobs);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i].thread, NULL);
    free(pool);
    own_pool = NULL;
}

void thread_pool_stop(void) {
    if (!own_pool)
        return;
    pthread_setspecific(thread_end, NULL);
    destroy_pool(own_pool);
}

/* A fork copies only the thread that calls it, so the child needs a new thread pool. */
static void forget_after_fork(void) {
    pthread_setspecific(thread_end, NULL);
    free(own_pool);
    own_pool = NULL;
}

static void set_up_process(void) {
    pthread_key_create(&thread_end, destroy_pool);
    pthread_atfork(NULL, NULL, forget_after_fork);
}

/* With OMP_PROC_BIND, OpenMP ties the caller to one place, which its helpers would inherit. */
static void allow_all_places(pthread_attr_t *attributes) {
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int place = 0; omp_get_proc_bind() != omp_proc_bind_false && place < omp_get_num_places();
         place++) {
        int cores[CPU_SETSIZE];
        const int count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            return;
        omp_get_place_proc_ids(place, cores);
        for (int i = 0; i < count; i++)
            CPU_SET(cores[i], &all);
    }
    if (CPU_COUNT(&all) > 0)
        pthread_attr_setaffinity_np(attributes, sizeof all, &all);
}

/* If one cannot start, the others do its part. */
static void start_helpers(thread_pool *pool, int count) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return;
    allow_all_places(&attributes);
    for (; pool->helper_count < count; pool->helper_count++) {
        helper *added = &pool->helpers[pool->helper_count];
        added->pool = pool;
        if (thread_start(&added->thread, &attributes, run_helper, added) != 0)
            break;
    }
    pthread_attr_destroy(&attributes);
}

/* NULL, which is no error, if there is no memory for one. */
static thread_pool *thread_pool_for(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!own_pool && (own_pool = aligned_alloc(_Alignof(thread_pool), sizeof(thread_pool)))) {
        *own_pool = (thread_pool){0};
        pthread_once(&once, set_up_process);
        pthread_setspecific(thread_end, own_pool);
    }
    if (own_pool && own_pool->helper_count < threads - 1)
        start_helpers(own_pool, threads - 1);
    return own_pool;
}

void thread_pool_run(int threads, void (*work)(void *context, int thread), void *context) {
    thread_pool *pool = thread_pool_for(threads);
    if (pool) {
        pool->threads = threads;
        pool->work = work;
        pool->context = context;
        pool->active.value = JOB_OPEN;
        pool->jobs.value++;
        wake(&pool->jobs);
    }
    work(context, 0);
    unsigned working = pool ? atomic_fetch_sub(&pool->active.value, JOB_OPEN) - JOB_OPEN : 0;
    while (working)
        working = wait_for_change(&pool->active, working);
}
