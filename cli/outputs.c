#include "outputs.h"

#include "built_in.h"
#include "cluster.h"
#include "messages.h"
#include "profile.h"

#include <string.h>
#include <sys/stat.h>

bool output_ends_with(const char *path, const char *suffix) {
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, suffix) == 0;
}

static bool same_file(const char *a, const char *b) {
    struct stat first, second;
    if (stat(a, &first) != 0 || stat(b, &second) != 0)
        return strcmp(a, b) == 0;
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static void protect(const char *path, const char *what, const char *output) {
    if (path && same_file(path, output))
        exit_usage("writing %s would overwrite %s", output, what);
}

static coh_status check(const arguments *args, const char *output, bool may_replace_model) {
    if (!output)
        return COH_OK;
    protect(args->data, "the data", output);
    protect(args->validation_data, "the validation data", output);
    if (!may_replace_model)
        protect(args->weights, "the weights", output);
    if (!may_replace_model && !built_in_find(args->model))
        protect(args->model, "the model", output);
    return coh_check_writable(output);
}

static coh_status check_all(const arguments *args) {
    const char *const written[] = {args->output, args->save_best, args->history, args->csv_log};
    const char *const roles[] = {"the trained model", "the best model", "the history"};
    for (size_t i = 1; i < sizeof written / sizeof *written; i++)
        for (size_t earlier = 0; written[i] && earlier < i; earlier++)
            protect(written[earlier], roles[earlier], written[i]);
    TRY(check(args, args->save_best, false));
    TRY(check(args, args->csv_log, false));
    TRY(check(args, args->output, args->command->id == TRAIN));
    TRY(check(args, profile_trace_path(args), false));
    return check(args, args->history, false);
}

coh_status outputs_check(const arguments *args) {
    return cluster_settle(cluster_is_chief() ? check_all(args) : COH_OK);
}
