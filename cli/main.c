/* The cohort command: reads the command line, sets up the run, and hands over to a command. */
#include "arguments.h"
#include "messages.h"
#include "model.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static bool is(const char *value, const char *name) {
    return value && strcmp(value, name) == 0;
}

static void show_notice(const char *message, void *user) {
    (void)user;
    fprintf(stderr, "cohort: note: %s\n", message);
}

/* The environment variable that places this process in a cluster, if one does. */
static const char *cluster_variable(void) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const char *size = getenv(sizes[i]);
        if (size && strtol(size, NULL, 10) > 1)
            return sizes[i];
    }
    const char *config = getenv("TF_CONFIG");
    return config && strstr(config, "\"cluster\"") ? "TF_CONFIG" : NULL;
}

static coh_strategy *choose_strategy(const arguments *args) {
    if (args->device && !is(args->device, "cpu"))
        exit_unavailable("--device", args->device);
    if (args->precision && !is(args->precision, "f32"))
        exit_unavailable("--precision", args->precision);
    if (is(args->strategy, "default") || is(args->strategy, "one-device")) {
        if (args->replicas > 1)
            exit_usage("--strategy %s has one replica; for more, use mirrored", args->strategy);
        return coh_default_strategy();
    }
    if (args->strategy && !is(args->strategy, "mirrored"))
        exit_unavailable("--strategy", args->strategy);
    /* Each process would do the whole job, and they would overwrite each other's files. */
    if (!args->strategy && args->command->id != SUMMARY && cluster_variable())
        exit_with(coh_fail(COH_ERROR_UNSUPPORTED,
                           "%s asks to join a cluster, which is not available in cohort %s; "
                           "with --strategy mirrored this process runs on its own",
                           cluster_variable(), coh_version()));
    return coh_mirrored_strategy(.replicas = (int)args->replicas);
}

static coh_status run(const arguments *args) {
    model_check_names(args);
    coh_strategy *strategy = choose_strategy(args);
    coh_set_seed((uint64_t)args->seed);
    TRY(coh_set_threads((int)args->threads));
    TRY(coh_strategy_enter(strategy));
    const coh_status status = args->command->run(args);
    const coh_status left = coh_strategy_exit(strategy);
    return status != COH_OK ? status : left;
}

int main(int count, char **words) {
    /* Passing a limit on file size is then a failed write, with a message and a clean-up. */
    signal(SIGXFSZ, SIG_IGN);
    const arguments args = arguments_parse(count, words);
    coh_set_notice_handler(show_notice, NULL);
    const coh_scope scope = coh_scope_begin();
    const coh_status status = run(&args);
    coh_scope_end(scope);
    exit_with(status);
}
