/* The states that a stateful recurrent layer carries from one batch to the next. Every replica has
 * those of the whole global batch, as the layer's last weights. Checkpoints hold them, and Keras's
 * files do not. */
#include "nn/layers/recurrent.h"
#include "nn/model/topology.h"

#include <cohort/replica.h>

static coh_tensor state_variable(const coh_layer *self, int state) {
    return layer_variable(self, layer_saved_count(self) + (size_t)state);
}

coh_status recurrent_add_states(coh_layer *self) {
    if (self->batch_size < 1)
        return coh_fail(COH_ERROR_SHAPE, "it is stateful, so the model's input needs a batch_size");
    const coh_spec spec = {COH_FLOAT32,
                           COH_SHAPE(self->batch_size, recurrent_of(self)->options.units)};
    for (int i = 0; i < recurrent_states(self); i++) {
        TRY(layer_add_state(self, i ? "carry" : "state", spec,
                            (coh_initializer){.kind = COH_ZEROS}));
        self->weights.items[self->weights.count - 1].is_unsaved = true;
    }
    return COH_OK;
}

/* Where the rows of x are in the global batch, which must have as many as there are states. */
static coh_tensor places_of(const coh_layer *self, coh_tensor x) {
    const int64_t wanted = coh_dim(state_variable(self, 0), 0);
    const coh_tensor rows = coh_all_reduce(COH_REDUCE_SUM, coh_cast(coh_extent(x, 0), COH_INT32));
    char message[256];
    snprintf(message, sizeof message,
             "layer '%.100s' is stateful, so each batch needs %lld rows, but one has {}",
             coh_layer_name(self), (long long)wanted);
    coh_check(coh_equal(rows, coh_scalar((double)wanted)), rows, COH_ERROR_SHAPE, message);
    const coh_tensor own = coh_range(coh_dim(x, 0));
    return coh_minimum(coh_add(own, coh_cast(coh_rows_before(), COH_INT32)),
                       coh_scalar((double)wanted - 1));
}

coh_tensor recurrent_recall(const coh_layer *self, int state, coh_tensor sequences) {
    return coh_gather(state_variable(self, state), places_of(self, sequences), 0);
}

coh_status recurrent_remember(const coh_layer *self, int state, coh_tensor values) {
    const coh_tensor variable = state_variable(self, state);
    const coh_tensor own =
        coh_scatter_add(coh_stop_gradient(values), places_of(self, values), coh_dim(variable, 0));
    return coh_assign(variable, coh_all_reduce(COH_REDUCE_SUM, own));
}

static bool holds_states(const coh_layer *layer) {
    return layer->type->call == recurrent_call && recurrent_of(layer)->options.stateful;
}

static int64_t rows_in(const coh_layer *layer) {
    int64_t rows = holds_states(layer) ? coh_dim(state_variable(layer, 0), 0) : 0;
    for (size_t i = 0; !rows && i < layer->sublayers.count; i++)
        rows = rows_in(layer->sublayers.items[i].layer);
    return rows;
}

int64_t coh_model_stateful_rows(const coh_model *model) {
    return check_given(model, "the model") ? rows_in(&model->layer) : 0;
}

static coh_status reset(const coh_layer *layer) {
    for (int i = 0; holds_states(layer) && i < recurrent_states(layer); i++)
        TRY(coh_assign(state_variable(layer, i), coh_zeros_like(state_variable(layer, i))));
    for (size_t i = 0; i < layer->sublayers.count; i++)
        TRY(reset(layer->sublayers.items[i].layer));
    return COH_OK;
}

coh_status coh_model_reset_states(coh_model *model) {
    if (!model)
        return error_invalid("the model");
    return IN_SCOPE(reset(&model->layer));
}
