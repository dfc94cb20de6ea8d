#include "cluster.h"
#include "commands.h"
#include "data.h"
#include "messages.h"
#include "model.h"
#include "outputs.h"

static coh_status save(const char *path, coh_model *model, const feed *data,
                       const coh_tensor *predictions) {
    const int count = coh_model_output_count(model);
    const char *names[COH_MAX_COLUMNS] = {0};
    for (int i = 0; i < count; i++)
        names[i] = coh_model_output_name(model, i);
    if (output_ends_with(path, ".npz"))
        return coh_save_npz(path, names, predictions, count);
    /* Arrays go in and arrays come out, unless the model has names for its classes. */
    const bool is_for_people =
        coh_table_kind_of(data->table) != COH_TABLE_ARRAYS || coh_model_class_count(model, 0) > 0;
    if (output_ends_with(path, ".csv") && is_for_people)
        return coh_save_predictions(path, model, data->table, data->rows, predictions);
    if (output_ends_with(path, ".csv"))
        return coh_save_csv(path, count > 1 ? names : NULL, predictions, count);
    return coh_save_npy(path, predictions[0]);
}

coh_status run_predict(const arguments *args) {
    const char *path = args->output;
    const bool holds_one_array = output_ends_with(path, ".npy");
    if (!holds_one_array && !output_ends_with(path, ".npz") && !output_ends_with(path, ".csv"))
        exit_usage("--output must end in .npy, .npz or .csv, not '%s'", path);
    TRY(outputs_check(args));
    coh_model *model = model_open(args);
    if (!model)
        return coh_error_status();
    const int outputs = coh_model_output_count(model);
    if (outputs > COH_MAX_COLUMNS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "the model has over %d outputs", COH_MAX_COLUMNS);
    if (outputs > 1 && holds_one_array)
        exit_usage("%s has %d outputs, and a .npy holds one; write an .npz or a .csv", args->model,
                   outputs);

    feed data;
    TRY(data_for_one_pass(model, args, COH_FOR_PREDICTION, &data));
    coh_tensor predictions[COH_MAX_COLUMNS];
    TRY(coh_predict_many(model, data.batches, predictions, .verbose = !args->quiet));
    if (cluster_is_chief())
        TRY(save(path, model, &data, predictions));
    if (!args->quiet)
        say("Saved %s", path);
    return COH_OK;
}
