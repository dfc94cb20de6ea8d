/* Under a real limit on its address space, as `ulimit -v` sets, a new process must finish its job
 * or say that memory ran out. This reaches what tests/faults cannot refuse: mappings, the stacks of
 * threads, and the needs of HDF5 and json-c's parser. */
#include "checks.h"
#include "scratch.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { FINISHED, RAN_OUT, WENT_WRONG };
enum { STEP = 256 << 10, MOST_ROOM = 256 << 20, SKIPPED = 77, ROWS = 4096 };

void __sanitizer_print_stack_trace(void) __attribute__((weak));

/* The stack cannot grow under the limit either. */
__attribute__((noinline)) static void grow_stack(void) {
    volatile char room[512 << 10];
    for (size_t i = 0; i < sizeof room; i += 1024)
        room[i] = 0;
}

static int run_in_child(coh_status (*job)(void), size_t room) {
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        grow_stack();
        const size_t pages = strtoul(read_file("/proc/self/statm").data, NULL, 10);
        const rlim_t limit = pages * (size_t)sysconf(_SC_PAGESIZE) + room;
        const coh_status status = setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0
                                      ? job()
                                      : coh_fail(COH_ERROR_IO, "no limit could be set");
        if (status != COH_OK && status != COH_ERROR_MEMORY)
            fprintf(stderr, "%s\n", coh_error_message());
        _exit(status == COH_OK ? FINISHED : status == COH_ERROR_MEMORY ? RAN_OUT : WENT_WRONG);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (!WIFEXITED(status) || WEXITSTATUS(status) > RAN_OUT)
        fail_msg("with %zu bytes of room, the job ended with status %#x", room, status);
    return WEXITSTATUS(status);
}

static void raise_the_limit(coh_status (*job)(void)) {
    const bool is_thorough = getenv("COHORT_EVERY_ALLOCATION");
    size_t room = 0;
    while (room < MOST_ROOM && run_in_child(job, room) == RAN_OUT)
        room += is_thorough ? STEP / 4 : STEP + room / 64;
    print_message("it needs %zu KiB\n", room >> 10);
    assert_in_range(room, 1, MOST_ROOM - 1);
}

static coh_status save_layers(void) {
    coh_layer *layers[60];
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        layers[i] = coh_dense(64);
    coh_model *model = coh_sequential_with(coh_input(64), layers, COUNT_OF(layers), NULL);
    return coh_model_save(model, "model.keras");
}

static coh_status load_layers(void) {
    return coh_model_load("model.keras") ? COH_OK : coh_error_status();
}

TEST(saving_and_loading) {
    raise_the_limit(save_layers);
    raise_the_limit(load_layers);
}

static coh_status fit(void) {
    coh_set_threads(2);
    coh_model *model = coh_sequential(coh_input(64), coh_dense(8), coh_dense(1));
    coh_compile(model, .loss = coh_mean_squared_error());
    const coh_tensor x = coh_ones(COH_FLOAT32, COH_SHAPE(ROWS, 64));
    coh_dataset *rows = coh_dataset_from(x, coh_ones(COH_FLOAT32, COH_SHAPE(ROWS, 1)));
    return coh_fit(model, coh_batch(rows, ROWS));
}

TEST(fitting) {
    raise_the_limit(fit);
}

int main(void) {
    if (__sanitizer_print_stack_trace) /* a sanitizer cannot live under such a limit */
        return SKIPPED;
    const struct CMUnitTest tests[] = {scratch_test(saving_and_loading), scratch_test(fitting)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
