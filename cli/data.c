#include "data.h"

#include "messages.h"
#include "model.h"
#include "topology.h"

#include <math.h>
#include <string.h>

/* "validation" if the data has a split that is held out, and otherwise NULL, which is all of it. */
static const char *held_out_split(const char *path) {
    return coh_has_split(path, "validation") ? "validation" : NULL;
}

/* One letter, or a word for one that a shell makes hard to type. */
static char letter_of(const char *flag_name, const char *value) {
    static const char *const words[][2] = {{"comma", ","}, {"point", "."}, {"semicolon", ";"},
                                           {"tab", "\t"},  {"\\t", "\t"},  {"space", " "}};
    if (!value)
        return 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcmp(value, words[i][0]) == 0)
            return *words[i][1];
    if (strlen(value) != 1)
        exit_usage("%s takes one character, or a word such as comma or tab, not '%s'", flag_name,
                   value);
    return *value;
}

static const char *split_at(int index) {
    static const char *const names[] = {"train", "validation", "test", NULL};
    return names[index];
}

const char *data_locate(const arguments *args, const char *path) {
    if (!args->try_gcs && !coh_is_tfds(path))
        return path;
    const coh_tfds_info *info =
        coh_tfds_info_of(path, .try_gcs = args->try_gcs, .progress = !args->quiet);
    if (!info)
        return NULL;
    return coh_is_tfds(info->folder) ? info->folder : path;
}

coh_table *data_open(const arguments *args, const char *path, const char *split, bool mixes) {
    if (split && names_find(split_at, split) < 0 && !coh_is_tfds(path))
        exit_unknown("split", split, split_at);
    const coh_header header = !args->header                      ? COH_HEADER_AUTO
                              : strcmp(args->header, "yes") == 0 ? COH_HEADER_YES
                                                                 : COH_HEADER_NO;
    return coh_table_open(
        path, .split = split, .skip_damaged = args->skip_damaged, .mix_files = mixes,
        .find_all_features = args->action && strcmp(args->action, "dump") != 0,
        .encoding = args->encoding, .header = header, .date_order = args->date_order,
        .old_defaults = args->old_defaults, .delimiter = letter_of("--delimiter", args->delimiter),
        .decimal = letter_of("--decimal", args->decimal),
        .list_separator = letter_of("--list-separator", args->list_separator));
}

coh_missing data_missing(const arguments *args) {
    return !args->missing                       ? COH_MISSING_DEFAULT
           : strcmp(args->missing, "skip") == 0 ? COH_MISSING_SKIP
           : strcmp(args->missing, "mean") == 0 ? COH_MISSING_MEAN
                                                : COH_MISSING_ERROR;
}

static coh_dataset *rows_for(coh_table *table, coh_model *model, const arguments *args,
                             coh_purpose purpose) {
    return coh_table_for(table, model, .purpose = purpose, .label = args->label,
                         .ignore = args->ignore, .missing = data_missing(args),
                         .rescale = isnan(args->rescale) ? 0 : args->rescale,
                         .window = args->window, .horizon = args->horizon, .id = args->id,
                         .verbose = !args->quiet, .old_defaults = args->old_defaults);
}

static coh_dataset *batches_of(const coh_table *table, coh_dataset *rows, const arguments *args) {
    coh_dataset *batches = coh_batch(rows, model_batch_size(args));
    if (!batches || coh_table_kind_of(table) == COH_TABLE_ARRAYS)
        return batches;
    /* Each batch is decoded by one thread, so there must be as many on the way. */
    enum { FEWEST_AHEAD = 4, MOST_AHEAD = 16 };
    const int threads = coh_threads() < MOST_AHEAD ? coh_threads() : MOST_AHEAD;
    return coh_prefetch(batches, .elements = threads > FEWEST_AHEAD ? threads : FEWEST_AHEAD);
}

bool data_needs_own_split(const arguments *args, const feed *data) {
    if (args->validation_split > 0 || args->validation_data)
        return false;
    const char *split = coh_find_split(data->path, "validation");
    return !split || (strcmp(split, "test") == 0 && !args->old_defaults);
}

bool data_keeps_order(const arguments *args) {
    return args->no_shuffle && !args->old_defaults;
}

/* A score is no test of a model that was chosen by it. */
static double share_to_hold_out(const arguments *args, const feed *data) {
    enum { MOST_HELD_OUT = 5000 };
    const bool chooses = (args->early_stopping || args->reduce_on_plateau || args->save_best) &&
                         (!args->monitor || strncmp(args->monitor, "val_", strlen("val_")) == 0);
    if (!chooses || !data_needs_own_split(args, data) || !held_out_split(data->path))
        return args->validation_split;
    const double share = fmin(0.2, (double)MOST_HELD_OUT / (double)coh_dataset_count(data->rows));
    if (!args->quiet)
        say("Validating on %.3g%% of the training rows, so that the test split stays unseen",
            100 * share);
    return share;
}

static coh_status hold_out(coh_model *model, const arguments *args, feed *data) {
    coh_table *table = data->table;
    coh_dataset *rows = NULL;
    const double share = share_to_hold_out(args, data);
    const char *path = args->validation_data ? args->validation_data : data->path;
    const char *split = share > 0 ? NULL : held_out_split(path);
    if (share > 0) {
        const bool is_ordered = data_keeps_order(args) || coh_model_window(model);
        TRY((is_ordered ? coh_ordered_split : coh_random_split)(data->rows, share, &data->rows,
                                                                &rows));
    } else if (split || args->validation_data) {
        table = data_open(args, path, split, false);
        if (table && !args->validation_data && !coh_table_has_labels(table, model)) {
            if (!args->quiet && coh_error_status() == COH_OK)
                say("The held-out split has no labels; --validation-split validates on training "
                    "rows");
            return coh_error_status();
        }
        rows = rows_for(table, model, args,
                        args->validation_steps ? COH_FOR_EVALUATION : COH_FOR_VALIDATION);
    } else if (args->validation_steps) {
        exit_usage("--validation-steps needs --validation-data or --validation-split, since %s "
                   "holds no rows out",
                   path);
    } else {
        return coh_error_status();
    }
    data->validation = batches_of(table, rows, args);
    return coh_error_status();
}

coh_status data_open_for_training(const arguments *args, feed *data) {
    if (args->validation_split >= 1)
        exit_usage("--validation-split takes a share between 0 and 1, such as 0.2");
    if (args->validation_split > 0 && args->validation_data)
        exit_usage("give either --validation-split or --validation-data");
    *data = (feed){.path = data_locate(args, args->data)};
    data->table =
        data_open(args, data->path, args->split ? args->split : "train", !args->no_shuffle);
    return data->table ? COH_OK : coh_error_status();
}

coh_status data_for_training(coh_model *model, const arguments *args, feed *data) {
    if (!data->rows)
        data->rows = rows_for(data->table, model, args, COH_FOR_TRAINING);
    if (!data->rows)
        return coh_error_status();
    TRY(hold_out(model, args, data));
    const int64_t buffer =
        args->shuffle_buffer ? args->shuffle_buffer : coh_table_shuffle_buffer(data->table);
    coh_dataset *rows = args->no_shuffle ? data->rows : coh_shuffle(data->rows, buffer);
    data->batches = batches_of(data->table, rows, args);
    if (args->shard_by_files)
        data->batches = coh_shard_by_files(data->batches);
    return coh_error_status();
}

coh_status data_for_one_pass(coh_model *model, const arguments *args, coh_purpose purpose,
                             feed *data) {
    *data = (feed){.path = data_locate(args, args->data)};
    const char *split = args->split ? args->split : held_out_split(data->path);
    if (split && !args->split && !args->quiet && coh_has_split(data->path, "train"))
        say("Using the held-out split of %s; --split train picks the other", args->data);
    if (!args->quiet && coh_worker_count(coh_current_strategy()) > 1) {
        fputs("Running on ", stderr);
        topology_print(stderr);
    }
    data->table = data_open(args, data->path, split, false);
    data->rows = rows_for(data->table, model, args, purpose);
    data->batches = batches_of(data->table, data->rows, args);
    return coh_error_status();
}
