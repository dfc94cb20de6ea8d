#include "auto.h"

#include "messages.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

bool auto_is_asked(const arguments *args) {
    return args->model && strcmp(args->model, "auto") == 0;
}

static coh_problem problem_of(const arguments *args) {
    if (!args->task)
        return COH_PROBLEM_BY_LABEL;
    return strcmp(args->task, "regression") == 0 ? COH_REGRESSION : COH_CLASSIFICATION;
}

static void fill_in(arguments *args, const coh_plan *plan, const feed *data) {
    args->validation_split = plan->validation_split;
    args->batch_size = plan->batch_size;
    args->epochs = args->epochs ? args->epochs : plan->epochs;
    args->shuffle_buffer = args->shuffle_buffer ? args->shuffle_buffer : plan->shuffle_buffer;
    args->early_stopping = 0; /* it is in the plan */
    if (coh_table_kind_of(data->table) == COH_TABLE_IMAGES)
        args->label = NULL;
}

const coh_plan *auto_plan(arguments *args, feed *data) {
    if (!isnan(args->rescale))
        exit_usage("auto scales its inputs itself, so leave --rescale out");
    if (data_open_for_training(args, data) != COH_OK)
        return NULL;
    const double asked = args->validation_split;
    const coh_plan *plan =
        coh_auto(data->table, .label = args->label, .ignore = args->ignore,
                 .missing = data_missing(args), .problem = problem_of(args),
                 .batch_size = args->batch_size, .patience = args->early_stopping,
                 .validation_split = asked > 0 || data_needs_own_split(args, data) ? asked : -1,
                 .window = args->window, .horizon = args->horizon,
                 .in_order = data_keeps_order(args), .old_defaults = args->old_defaults);
    if (!plan)
        return NULL;
    data->rows = plan->rows;
    fill_in(args, plan, data);
    if (args->quiet)
        return plan;
    fputs(plan->description, stderr);
    if (args->validation_split)
        fprintf(stderr, "Holding out %s%.3g%% of the rows", plan->in_order ? "the last " : "",
                100 * args->validation_split);
    else
        fprintf(stderr, "Validating on %s",
                args->validation_data ? printable(args->validation_data).text
                                      : "the held-out split");
    fprintf(stderr,
            "; stopping after %" PRId64 " epochs without improvement, or %" PRId64 " in all\n",
            plan->patience, args->epochs);
    return plan;
}
