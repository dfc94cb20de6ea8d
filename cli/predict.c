#include "cluster.h"
#include "commands.h"
#include "data.h"
#include "messages.h"
#include "model.h"
#include "outputs.h"

coh_status run_predict(const arguments *args) {
    const char *path = args->output;
    const bool holds_one_array = output_ends_with(path, ".npy");
    if (!holds_one_array && !output_ends_with(path, ".npz") && !output_ends_with(path, ".csv"))
        exit_usage("--output must end in .npy, .npz or .csv, not '%s'", path);
    if (args->id && !output_ends_with(path, ".csv"))
        exit_usage("--id needs an --output that ends in .csv");
    TRY(outputs_check(args));
    coh_model *model = model_open(args);
    if (!model)
        return coh_error_status();
    const int outputs = coh_model_output_count(model);
    if (outputs > 1 && holds_one_array)
        exit_usage("%s has %d outputs, and a .npy holds one; write an .npz or a .csv", args->model,
                   outputs);

    feed data;
    TRY(data_for_one_pass(model, args, COH_FOR_PREDICTION, &data));
    TRY(coh_predict_to_file(model, data.table, data.rows, cluster_is_chief() ? path : NULL,
                            .batches = data.batches, .verbose = !args->quiet));
    if (!args->quiet)
        say("Saved %s", path);
    return COH_OK;
}
