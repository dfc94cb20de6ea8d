#include "base/threads.h"
#include "checks.h"

#include <pthread.h>
#include <time.h>

enum { MOST_BLOCKS = 40 };

typedef struct tally {
    int threads;
    atomic_int runs[MOST_BLOCKS], strangers, arrived;
} tally;

static void count_run(void *context, int64_t block, int thread) {
    tally *t = context;
    t->runs[block]++;
    t->strangers += thread < 0 || thread >= t->threads;
}

static void *run_many_jobs(void *faults) {
    dice d = {1, 0};
    for (int job = 0; job < 20000; job++) {
        tally t = {.threads = roll(&d, 1, 5)};
        const int blocks = roll(&d, 0, MOST_BLOCKS);
        parallel_for(t.threads, blocks, count_run, &t);
        for (int i = 0; i < MOST_BLOCKS; i++)
            *(int *)faults += t.runs[i] != (i < blocks) || t.strangers;
    }
    return NULL;
}

TEST(every_block_runs_once_for_each_caller) {
    int faults[2] = {0};
    pthread_t other;
    pthread_create(&other, NULL, run_many_jobs, &faults[1]);
    run_many_jobs(&faults[0]);
    pthread_join(other, NULL);
    assert_int_equal(faults[0] + faults[1], 0);
}

static void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

/* Counts itself only if every other block is under way at the same time. */
static void meet_the_others(void *context, int64_t block, int thread) {
    (void)thread;
    tally *t = context;
    t->arrived++;
    for (int naps = 0; t->arrived < t->threads && naps < 30000; naps++)
        nap();
    t->runs[block] += t->arrived == t->threads;
}

TEST(helpers_wake_up_and_work_side_by_side) {
    for (int round = 0; round < 4; round++) {
        tally t = {.threads = 3};
        parallel_for(t.threads, t.threads, meet_the_others, &t);
        assert_int_equal(t.runs[0] + t.runs[1] + t.runs[2], 3);
        nap();
        coh_set_threads(round / 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(every_block_runs_once_for_each_caller),
                                       SCOPED(helpers_wake_up_and_work_side_by_side)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
