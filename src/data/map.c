/* The stage that passes values through a traced function, once their positions are settled. */
#include "data/dataset.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"

#include <string.h>

typedef struct user_map {
    coh_function_body body;
    void *user;
    void (*release)(void *user);
    int passed_on; /* how many outputs start out as their inputs */
} user_map;

DEFINE_OPTIONS(map, .columns = 0);

static void run_user_map(const coh_tensor *inputs, coh_tensor *outputs, void *context) {
    const user_map *map = context;
    memcpy(outputs, inputs, map->passed_on * sizeof *outputs);
    map->body(inputs, outputs, map->user);
}

static void release_user_map(void *context) {
    user_map *map = context;
    if (map->release)
        map->release(map->user);
    memory_free(map);
}

/* The callback is traced again for each signature, and nothing forces it to do the same. */
static coh_status check_result(const column *expected, const coh_shape *shape, coh_tensor result) {
    const coh_spec wanted = {expected->row.dtype, *shape};
    const coh_spec got = {coh_dtype_of(result), coh_shape_of(result)};
    if (spec_equal(&wanted, &got))
        return COH_OK;
    return coh_fail(COH_ERROR_SHAPE, "%s should be %s, but is %s", describe_column(expected).text,
                    describe_spec(&wanted).text, describe_spec(&got).text);
}

static coh_status map_batch(const coh_dataset *self, const coh_tensor *inputs, int64_t rows,
                            coh_tensor *values) {
    TRY(coh_call(self->function, inputs, values));
    for (int i = 0; i < self->schema->count; i++) {
        const column *output = &self->schema->columns[i];
        const coh_shape shape = shape_insert(&output->row.shape, 0, rows);
        TRY(check_result(output, &shape, values[i]));
    }
    return COH_OK;
}

static coh_status map_row(const coh_dataset *self, const coh_tensor *inputs, int64_t row,
                          char *const *stacked) {
    coh_tensor element[COH_MAX_COLUMNS], results[COH_MAX_COLUMNS];
    TRY(schema_take_row(self->input->schema, inputs, row, element));
    TRY(coh_call(self->function, element, results));
    for (int i = 0; i < self->schema->count; i++) {
        const column *output = &self->schema->columns[i];
        TRY(check_result(output, &output->row.shape, results[i]));
        const void *data = coh_data(results[i]);
        if (!data)
            return error_pending();
        const size_t bytes = column_row_bytes(output);
        memcpy(stacked[i] + row * bytes, data, bytes);
    }
    return COH_OK;
}

static coh_status map_rows(const coh_dataset *self, const coh_tensor *inputs, int64_t rows,
                           coh_tensor *values) {
    char *stacked[COH_MAX_COLUMNS];
    for (int i = 0; i < self->schema->count; i++) {
        const tensor *batch = column_new_rows(&self->schema->columns[i], rows);
        if (!batch)
            return error_pending();
        values[i] = batch->handle;
        stacked[i] = batch->storage->data;
    }
    coh_status status = COH_OK;
    for (int64_t row = 0; status == COH_OK && row < rows; row++) {
        const coh_scope scope = coh_scope_begin();
        status = map_row(self, inputs, row, stacked);
        coh_scope_end(scope);
    }
    return status;
}

static coh_status read_mapped(const coh_dataset *self, const int64_t *positions, int64_t rows,
                              coh_tensor *values) {
    coh_tensor inputs[COH_MAX_COLUMNS];
    TRY(dataset_read(self->input, positions, rows, inputs));
    const error_mark mark = error_mark_now();
    const coh_status status = self->batch_size ? map_batch(self, inputs, rows, values)
                                               : map_rows(self, inputs, rows, values);
    if (status != COH_OK)
        error_add_context(mark, "mapping %s", coh_dataset_description(self));
    return status;
}

static const stage map_stage = {.name = "map", .read = read_mapped};

/* Gives a function that the scope owns. On failure the user's data is released. */
static coh_function *trace_map(const coh_dataset *dataset, coh_function_body body,
                               const coh_map_options *options) {
    user_map *map = dataset && body ? memory_new(1, sizeof *map) : NULL;
    if (!map) {
        error_invalid(dataset ? "a map's callback" : "a dataset");
        if (options->release)
            options->release(options->user);
        return NULL;
    }
    const int inputs = dataset->schema->count;
    *map = (user_map){body, options->user, options->release, options->columns ? 0 : inputs};
    const coh_trace_options trace = {.size = sizeof trace,
                                     .inputs = inputs,
                                     .outputs = options->columns ? options->columns : inputs,
                                     .user = map,
                                     .release = release_user_map,
                                     .name = "map"};
    return coh_trace_with(run_user_map, &trace);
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
    if (!batched && shape->rank == COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "%s has %d axes, which leaves none for the batch",
                        describe_column(output).text, shape->rank);
    output->row = (coh_spec){spec->dtype, batched ? shape_remove(shape, 0) : *shape};
    return COH_OK;
}

static coh_status infer_outputs(coh_dataset *self) {
    const int inputs = self->input->schema->count, outputs = self->schema->count;
    coh_spec *specs = memory_new(inputs + outputs, sizeof *specs);
    if (!specs)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < inputs; i++)
        specs[i] = coh_column_spec(self->input, i);
    coh_status status = coh_infer(self->function, specs, specs + inputs);
    for (int i = 0; status == COH_OK && i < outputs; i++)
        status = set_row_spec(&self->schema->columns[i], &specs[inputs + i], self->batch_size > 0);
    memory_free(specs);
    return status;
}

static coh_status describe_outputs(coh_dataset *self, const coh_map_options *options) {
    coh_object_release(self->schema);
    self->schema = schema_new(coh_function_outputs(self->function));
    if (!self->schema)
        return error_pending();
    TRY(label_outputs(self->schema, self->input->schema, options));
    return infer_outputs(self);
}

coh_dataset *coh_map_with(coh_dataset *dataset, coh_function_body body,
                          const coh_map_options *options) {
    const coh_map_options full = map_options(options);
    coh_function *function = trace_map(dataset, body, &full);
    coh_dataset *self = function ? dataset_after(dataset, &map_stage) : NULL;
    if (!self)
        return NULL;
    self->function = coh_object_keep(function);
    const error_mark mark = error_mark_now();
    if (describe_outputs(self, &full) == COH_OK)
        return self;
    error_add_context(mark, "mapping %s", coh_dataset_description(dataset));
    return NULL;
}
