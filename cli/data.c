#include "data.h"

#include "messages.h"
#include "model.h"
#include "topology.h"

#include <math.h>
#include <stdlib.h>

typedef struct rescaling {
    double factor;
    int count;
    int columns[COH_MAX_COLUMNS];
} rescaling;

static void rescale_batch(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const rescaling *self = user;
    for (int i = 0; i < self->count; i++) {
        const int column = self->columns[i];
        outputs[column] = coh_mul(coh_cast(inputs[column], COH_FLOAT32), coh_scalar(self->factor));
    }
}

/* Finds the columns that feed the model's float inputs. Those of integer inputs hold ids. */
static coh_status find_float_inputs(const coh_dataset *data, const coh_model *model,
                                    rescaling *found) {
    const int inputs = coh_model_input_count(model);
    if (inputs > COH_MAX_COLUMNS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "the model has over %d inputs", COH_MAX_COLUMNS);
    const char *names[COH_MAX_COLUMNS] = {0};
    int columns[COH_MAX_COLUMNS];
    for (int i = 0; i < inputs; i++)
        names[i] = coh_model_input_name(model, i);
    TRY(coh_dataset_match(data, names, inputs, NULL, 0, columns));
    for (int i = 0; i < inputs; i++)
        if (coh_model_input_spec(model, i).dtype == COH_FLOAT32)
            found->columns[found->count++] = columns[i];
    if (found->count == 0)
        return coh_fail(COH_ERROR_ARGUMENT, "--rescale needs a model with a float input");
    return COH_OK;
}

static coh_dataset *rescale(coh_dataset *batches, const coh_model *model, double factor) {
    rescaling found = {.factor = factor};
    if (find_float_inputs(batches, model, &found) != COH_OK)
        return NULL;
    rescaling *kept = malloc(sizeof *kept);
    if (!kept) {
        coh_fail(COH_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *kept = found;
    return coh_map(batches, rescale_batch, .user = kept, .release = free);
}

const char *data_held_out_split(const char *path) {
    return coh_has_split(path, "validation") ? "validation" : NULL;
}

coh_dataset *data_batches(coh_dataset *rows, const coh_model *model, const arguments *args) {
    coh_dataset *batches = coh_batch(rows, model_batch_size(args));
    return isnan(args->rescale) ? batches : rescale(batches, model, args->rescale);
}

coh_dataset *data_for_one_pass(const coh_model *model, const arguments *args) {
    const char *split = args->split ? args->split : data_held_out_split(args->data);
    if (split && !args->split && !args->quiet && coh_has_split(args->data, "train"))
        fprintf(stderr, "Using the held-out split of %s; --split train picks the other\n",
                args->data);
    if (!args->quiet && coh_workers(coh_current_strategy()) > 1) {
        fputs("Running on ", stderr);
        topology_print(stderr);
    }
    return data_batches(coh_load(args->data, split), model, args);
}
