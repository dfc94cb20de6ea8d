/* The stage that passes values through a callback, once their rows have been drawn. */
#include "base/options.h"
#include "data/stages/each_row.h"
#include "data/user_code.h"

#include <string.h>

enum { MAX_INPUTS = COH_MAX_COLUMNS + 1, COMPUTED = -1 };

typedef struct map {
    user_code code;
    coh_function_body body;
    schema *takes;
    int inputs, outputs;
    int passed_on; /* how many outputs start out as their inputs */
    bool is_traced, is_seeded, is_inferred;
    /* Strings and lists go round a traced function: the input that each output is, or COMPUTED. */
    int routes[COH_MAX_COLUMNS];

    /* Calls of one function take turns, so a parallel map has one for each thread. */
    pthread_mutex_t lock;
    LIST(coh_function *) idle;
    size_t functions;
} map;

DEFINE_OPTIONS(map, .columns = 0);

static void destroy_map(void *pointer) {
    map *self = pointer;
    for (size_t i = 0; i < self->idle.count; i++)
        coh_release(self->idle.items[i]);
    memory_free(self->idle.items);
    coh_object_release(self->takes);
    pthread_mutex_destroy(&self->lock);
}

static bool goes_round(const map *self, int input) {
    return input < self->takes->count && dtype_is_span(self->takes->columns[input].row.dtype);
}

static coh_status run_body(map *self, const coh_tensor *inputs, coh_tensor *outputs) {
    for (int i = 0; i < self->outputs; i++)
        outputs[i] = i < self->passed_on ? inputs[i] : INVALID_TENSOR;
    const error_mark entered = user_code_enter(&self->code);
    self->body(inputs, outputs, self->code.user);
    return user_code_leave(&self->code, entered);
}

/* The function takes and gives a scalar in place of what goes round it, and the callback gets an
 * empty stand-in that ops refuse. */
static void trace_body(const coh_tensor *inputs, coh_tensor *outputs, void *context) {
    map *self = context;
    coh_tensor shown[MAX_INPUTS] = {0};
    for (int i = 0; i < self->inputs; i++)
        shown[i] = goes_round(self, i) ? tensor_handle(tensor_new_any(
                                             self->takes->columns[i].row.dtype, &COH_SCALAR_SHAPE))
                                       : inputs[i];
    run_body(self, shown, outputs);
    for (int out = 0; out < self->outputs; out++) {
        int route = COMPUTED;
        for (int i = 0; i < self->inputs; i++)
            route = goes_round(self, i) && outputs[out].id == shown[i].id ? i : route;
        if (route != COMPUTED)
            outputs[out] = inputs[route];
        if (!self->is_inferred)
            self->routes[out] = route;
    }
}

/* The caller has it to itself until it gives it back. */
static coh_function *borrow_function(map *self) {
    pthread_mutex_lock(&self->lock);
    coh_function *function = self->idle.count ? self->idle.items[--self->idle.count] : NULL;
    if (!function && LIST_RESERVE(self->idle, self->functions + 1) == COH_OK) {
        function = coh_keep(coh_trace(trace_body, .inputs = self->inputs, .outputs = self->outputs,
                                      .user = self, .name = "map"));
        self->functions += function != NULL;
    }
    pthread_mutex_unlock(&self->lock);
    return function;
}

static void give_back(map *self, coh_function *function) {
    pthread_mutex_lock(&self->lock);
    self->idle.items[self->idle.count++] = function;
    pthread_mutex_unlock(&self->lock);
}

static coh_status call(map *self, const coh_tensor *inputs, coh_tensor *outputs) {
    if (!self->is_traced)
        return run_body(self, inputs, outputs);
    coh_tensor arguments[MAX_INPUTS];
    for (int i = 0; i < self->inputs; i++)
        arguments[i] = goes_round(self, i) ? coh_scalar(0) : inputs[i];
    coh_function *function = borrow_function(self);
    if (!function)
        return error_pending();
    const coh_status status = coh_call(function, arguments, outputs);
    give_back(self, function);
    for (int i = 0; i < self->outputs; i++)
        if (self->routes[i] != COMPUTED)
            outputs[i] = inputs[self->routes[i]];
    return status;
}

static coh_tensor seeds_of(const row_request *request, int64_t first, coh_shape shape) {
    const tensor *seeds = tensor_new(COH_INT64, &shape);
    for (int64_t i = 0; seeds && i < shape_count(&shape); i++)
        ((int64_t *)seeds->storage->data)[i] = (int64_t)(request_key(request, first + i) >> 1);
    return tensor_handle(seeds);
}

static coh_status map_batch(const row_request *request) {
    map *self = request->dataset->state;
    coh_tensor inputs[MAX_INPUTS];
    memcpy(inputs, request->inputs, self->takes->count * sizeof *inputs);
    if (self->is_seeded)
        inputs[self->inputs - 1] = seeds_of(request, 0, COH_SHAPE(request->count));
    TRY(call(self, inputs, request->values));
    for (int i = 0; i < self->outputs; i++)
        TRY(column_check(&request->dataset->schema->columns[i], request->count,
                         request->values[i]));
    return COH_OK;
}

static coh_status map_row(const row_request *request, int64_t index, coh_tensor *row) {
    map *self = request->dataset->state;
    coh_tensor inputs[MAX_INPUTS];
    TRY(schema_take_row(self->takes, request->inputs, index, inputs));
    if (self->is_seeded)
        inputs[self->inputs - 1] = seeds_of(request, index, COH_SCALAR_SHAPE);
    const error_mark mark = error_mark_now();
    const coh_status status = call(self, inputs, row);
    if (status == COH_ERROR_DATA)
        error_add_context(mark, "%s", request_place(request, index).text);
    return status;
}

static coh_status read_mapped(const row_request *request) {
    const coh_dataset *dataset = request->dataset;
    const error_mark mark = error_mark_now();
    const coh_status status = dataset->batch_size
                                  ? map_batch(request)
                                  : request_each_row(request, map_row, dataset->flag);
    if (status != COH_OK)
        error_add_context(mark, "mapping %s", coh_dataset_description(dataset));
    return status;
}

static coh_status label_outputs(schema *outputs, const schema *inputs,
                                const coh_map_options *options) {
    if (!options->columns && (options->roles || options->names))
        return coh_fail(COH_ERROR_ARGUMENT, "roles and names need the number of columns too");
    for (int i = 0; i < outputs->count; i++) {
        if (options->columns)
            TRY(schema_label(outputs, i, options->roles ? options->roles[i] : COH_ROLE_BY_NAME,
                             options->names ? options->names[i] : NULL));
        else
            TRY(schema_label(outputs, i, inputs->columns[i].role, inputs->columns[i].name));
    }
    return COH_OK;
}

static coh_status set_row_spec(column *output, const coh_spec *spec, bool batched) {
    const coh_shape *shape = &spec->shape;
    if (batched && (shape_batch_axes(shape) != 1 || shape->dims[0] != COH_BATCH))
        return coh_fail(COH_ERROR_SHAPE, "%s must keep the batch as its first axis, but is %s",
                        describe_column(output).text, describe_spec(spec).text);
    return column_declare(output,
                          &(coh_spec){spec->dtype, batched ? shape_remove(shape, 0) : *shape});
}

/* Traces for inputs whose varying extents are `length`. */
static coh_status infer(const coh_dataset *dataset, int64_t length, coh_spec *specs,
                        coh_spec *outputs) {
    map *self = dataset->state;
    for (int i = 0; i < self->takes->count; i++) {
        specs[i] = goes_round(self, i) ? (coh_spec){COH_FLOAT32, COH_SCALAR_SHAPE}
                                       : coh_dataset_column_spec(dataset->input, i);
        for (int axis = 1; axis < specs[i].shape.rank; axis++)
            if (self->takes->columns[i].varying >> (axis - 1) & 1)
                specs[i].shape.dims[axis] = length;
    }
    if (self->is_seeded)
        specs[self->inputs - 1] = (coh_spec){COH_INT64, {dataset->batch_size > 0, {COH_BATCH}}};
    coh_function *function = borrow_function(self);
    if (!function)
        return error_pending();
    const coh_status status = coh_infer(function, specs, outputs);
    give_back(self, function);
    self->is_inferred = true;
    return status;
}

/* An output's extent varies if it differs between two lengths of the padded inputs. */
static coh_status infer_outputs(coh_dataset *dataset, coh_spec *specs) {
    enum { SOME_LENGTH = 240 };
    const map *self = dataset->state;
    const bool varies = schema_varies(self->takes);
    coh_spec *first = specs + self->inputs, *second = first + self->outputs;
    TRY(infer(dataset, SOME_LENGTH, specs, first));
    if (varies)
        TRY(infer(dataset, INT64_C(2) * SOME_LENGTH, specs, second));
    for (int i = 0; i < self->outputs; i++) {
        column *output = &dataset->schema->columns[i];
        if (self->routes[i] != COMPUTED) {
            output->row = self->takes->columns[self->routes[i]].row;
            output->varying = self->takes->columns[self->routes[i]].varying;
            continue;
        }
        for (int axis = 1; varies && axis < first[i].shape.rank; axis++) {
            if (first[i].shape.dims[axis] != second[i].shape.dims[axis]) {
                output->varying |= 1U << (axis - 1);
                first[i].shape.dims[axis] = 0;
            }
        }
        TRY(set_row_spec(output, &first[i], dataset->batch_size > 0));
    }
    return COH_OK;
}

static coh_status declare_outputs(coh_dataset *dataset, const coh_spec *specs) {
    for (int i = 0; i < dataset->schema->count; i++) {
        column *output = &dataset->schema->columns[i];
        TRY(column_declare(output, &specs[i]));
        for (int axis = 0; dataset->batch_size && axis < output->row.shape.rank; axis++)
            output->varying |= (unsigned)(output->row.shape.dims[axis] == 0) << axis;
    }
    return COH_OK;
}

static coh_status describe_outputs(coh_dataset *dataset, const coh_map_options *options) {
    const map *self = dataset->state;
    TRY(label_outputs(dataset->schema, self->takes, options));
    if (options->specs)
        return declare_outputs(dataset, options->specs);
    coh_spec *specs = scoped_memory(self->inputs + 2 * self->outputs, sizeof *specs);
    return specs ? infer_outputs(dataset, specs) : COH_ERROR_MEMORY;
}

coh_dataset *coh_map_with(coh_dataset *dataset, coh_function_body body,
                          const coh_map_options *given) {
    const coh_map_options options = map_options(given);
    const char *missing = body ? NULL : "a map's callback";
    map *state = user_code_new(sizeof *state, options.user, options.release,
                               dataset ? missing : "a dataset");
    if (!state || !dataset || dataset_check_not_distributed(dataset) != COH_OK)
        return NULL;
    pthread_mutex_init(&state->lock, NULL);
    state->code.destroy = destroy_map;
    state->code.parallel = options.parallel && options.specs; /* tracing always takes turns */
    state->body = body;
    state->takes = coh_object_keep(dataset->schema);
    state->is_traced = !options.specs;
    state->is_seeded = options.seeded;
    state->inputs = dataset->schema->count + options.seeded;
    state->outputs = options.columns ? options.columns : dataset->schema->count;
    state->passed_on = options.columns ? 0 : state->outputs;

    const error_mark mark = error_mark_now();
    coh_dataset *self = source_decoder(dataset, "map", read_mapped, coh_object_keep(state),
                                       schema_new(state->outputs));
    if (self && describe_outputs(self, &options) == COH_OK) {
        self->flag = options.parallel;
        self->walk.is_random |= options.seeded;
        self->walk.whole_batches = dataset->batch_size > 0;
        return self;
    }
    error_add_context(mark, "mapping %s", coh_dataset_description(dataset));
    return NULL;
}
