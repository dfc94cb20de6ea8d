#include "train/host_data.h"

#include "data/sources/source.h"
#include "distribute/datasets.h"
#include "nn/layer.h"
#include "nn/model/host_steps.h"

#include <string.h>

typedef struct host_decoder {
    object base;
    coh_model *model;
    schema *gives;
    int length;
    int sources[]; /* the column that each tensor of a batch comes from, or -1 */
} host_decoder;

static void destroy_decoder(void *released) {
    host_decoder *self = released;
    coh_release(self->model);
    coh_object_release(self->gives);
}

static bool passes_on(const host_decoder *self, int place) {
    return self->sources[place] >= 0 &&
           (place >= model_fed_count(self->model) || model_is_fed(self->model, place));
}

static coh_status decode(const row_request *request) {
    const host_decoder *self = request->dataset->state;
    const int steps = host_step_count(self->model), count = coh_model_input_count(self->model);
    coh_tensor *inputs = scoped_tensors(count);
    if (!inputs)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        inputs[i] = request->inputs[self->sources[steps + i]];
    TRY(host_steps_run(self->model, inputs, request->values));
    for (int place = steps, next = steps; place < self->length; place++)
        if (passes_on(self, place))
            request->values[next++] = request->inputs[self->sources[place]];
    return COH_OK;
}

static void declare_result(column *result, const coh_spec *spec) {
    result->row = (coh_spec){spec->dtype, shape_remove(&spec->shape, 0)};
    for (int axis = 0; axis < result->row.shape.rank; axis++)
        if (result->row.shape.dims[axis] == COH_ANY) {
            result->row.shape.dims[axis] = 0;
            result->varying |= 1U << axis;
        }
}

/* Also points `columns` at the new ones. */
static coh_status declare_columns(host_decoder *self, const schema *given, int *columns) {
    const int steps = host_step_count(self->model);
    int count = 0;
    for (int place = 0; place < self->length; place++)
        columns[place] = place < steps || passes_on(self, place) ? count++ : -1;
    self->gives = schema_new(count);
    coh_spec *specs = self->gives ? scoped_memory(steps, sizeof *specs) : NULL;
    coh_status status = specs ? host_step_specs(self->model, specs) : error_pending();
    for (int place = 0; status == COH_OK && place < self->length; place++) {
        if (columns[place] < 0)
            continue;
        column *made = &self->gives->columns[columns[place]];
        status = schema_label(self->gives, columns[place], COH_ROLE_INPUT, NULL);
        if (place < steps) {
            declare_result(made, &specs[place]);
        } else {
            made->row = given->columns[self->sources[place]].row;
            made->varying = given->columns[self->sources[place]].varying;
        }
    }
    return status;
}

static coh_dataset *add_decoder(coh_dataset *batches, void *user) {
    host_decoder *state = user;
    coh_dataset *self = source_decoder(batches, "preprocess", decode, coh_object_keep(state),
                                       schema_copy(state->gives));
    if (self)
        self->walk.whole_batches |= schema_varies(state->gives);
    return self;
}

coh_dataset *host_data(const coh_model *model, coh_dataset *data, int *columns, int length) {
    const size_t bytes = length * sizeof *columns;
    host_decoder *state = scope_adopt(object_new(sizeof *state + bytes, destroy_decoder));
    if (!state)
        return NULL;
    state->model = coh_keep((coh_model *)model);
    state->length = length;
    memcpy(state->sources, columns, bytes);
    return declare_columns(state, data->schema, columns) == COH_OK
               ? dataset_decode_parts(data, add_decoder, state)
               : NULL;
}
