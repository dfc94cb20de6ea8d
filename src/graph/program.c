#include "graph/program.h"

#include "base/error.h"
#include "graph/backend.h"

struct program {
    graph *graph;
    const backend *backend;
    void *compiled;
    storage **results;
};

program *program_new(graph *source) {
    program *self = source ? memory_new(1, sizeof *self) : NULL;
    if (!self) {
        graph_free(source);
        return NULL;
    }
    self->graph = source;
    self->backend = backend_current();
    self->results = memory_new(source->outputs.count, sizeof(storage *));
    self->compiled = self->results ? self->backend->compile(source) : NULL;
    if (self->compiled)
        return self;
    program_free(self);
    return NULL;
}

void program_free(program *self) {
    if (!self)
        return;
    if (self->compiled)
        self->backend->release(self->compiled);
    graph_free(self->graph);
    memory_free(self->results);
    memory_free(self);
}

static tensor *wrap_result(const graph *source, const node *output, storage *values,
                           const int64_t *rows) {
    if (output->varies || shape_batch_axes(&output->spec.shape))
        return tensor_per_replica(&output->spec, values, source->replicas, rows);
    return tensor_over(TENSOR_PLAIN, &output->spec, values);
}

coh_status program_run(program *self, storage *const *inputs, const int64_t *rows,
                       coh_tensor *outputs) {
    const graph *source = self->graph;
    coh_status status =
        self->backend->run(self->compiled, &(run_request){inputs, rows, self->results});
    for (size_t i = 0; i < source->outputs.count; i++) {
        if (status == COH_OK) {
            const node *output = &source->nodes.items[source->outputs.items[i]];
            outputs[i] = tensor_handle(wrap_result(source, output, self->results[i], rows));
            status = outputs[i].id ? COH_OK : error_pending();
        }
        coh_object_release(self->results[i]);
        self->results[i] = NULL;
    }
    return status;
}

coh_tensor program_evaluate(graph *source) {
    program *once = program_new(source);
    coh_tensor result = INVALID_TENSOR;
    if (once)
        program_run(once, NULL, NULL, &result);
    program_free(once);
    return result;
}
