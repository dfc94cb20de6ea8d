#include "runtime/function.h"

#include "base/error.h"
#include "base/options.h"
#include "graph/program.h"
#include "graph/tape.h"
#include "graph/trace.h"

#include <cohort/strategy.h>

#include <pthread.h>
#include <string.h>

DEFINE_OPTIONS(trace, .name = NULL);

typedef struct parameter {
    coh_spec spec;
    bool per_replica;
} parameter;

/* The function as compiled for one signature. */
typedef struct variant {
    int replicas;
    parameter *parameters;
    program *program;
} variant;

struct coh_function {
    object base;
    coh_function_body body;
    coh_trace_options options; /* owns its name */
    pthread_mutex_t lock;      /* over what follows */
    LIST(variant) variants;
    parameter *signature; /* of the call under way, */
    storage **arguments;  /* and its values */
};

static void destroy(void *pointer) {
    coh_function *self = pointer;
    for (size_t i = 0; i < self->variants.count; i++) {
        memory_free(self->variants.items[i].parameters);
        program_free(self->variants.items[i].program);
    }
    memory_free(self->variants.items);
    memory_free(self->signature);
    memory_free(self->arguments);
    memory_free((char *)self->options.name);
    pthread_mutex_destroy(&self->lock);
    if (self->options.release)
        self->options.release(self->options.user);
}

coh_function *coh_trace_with(coh_function_body body, const coh_trace_options *given) {
    const coh_trace_options options = trace_options(given);
    coh_function *self = NULL;
    if (!body || options.inputs < 0 || options.outputs < 0)
        coh_fail(COH_ERROR_ARGUMENT, "trace: needs a callback, and counts that are not negative");
    else
        self = object_new(sizeof *self, destroy);
    if (!self) {
        if (options.release)
            options.release(options.user);
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    self->body = body;
    self->options = options;
    self->options.name = options.name ? memory_copy_text(options.name) : NULL;
    self->signature = memory_new(options.inputs, sizeof(parameter));
    self->arguments = memory_new(options.inputs, sizeof(storage *));
    if (self->signature && self->arguments && (self->options.name || !options.name))
        return scope_adopt(self);
    coh_object_release(self);
    return NULL;
}

static coh_status run_body(const coh_function *self, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    for (int i = 0; i < self->options.outputs; i++)
        outputs[i] = INVALID_TENSOR;
    const error_mark mark = error_mark_now();
    self->body(inputs, outputs, self->options.user);
    for (int i = 0; i < self->options.outputs && error_since(mark) == COH_OK; i++) {
        if (!outputs[i].id)
            coh_fail(COH_ERROR_ARGUMENT, "the function's callback did not set output %d", i);
        outputs[i] = coh_read(outputs[i]);
    }
    if (self->options.name)
        error_add_context(mark, "in '%s'", self->options.name);
    return error_since(mark);
}

/* Runs the callback as ordinary code: op by op, or into the trace that is open. */
static coh_status run_in_place(const coh_function *self, const coh_tensor *inputs,
                               coh_tensor *outputs) {
    coh_tensor *values = memory_new(self->options.inputs, sizeof *values);
    coh_status status = values ? COH_OK : COH_ERROR_MEMORY;
    for (int i = 0; status == COH_OK && i < self->options.inputs; i++) {
        values[i] = coh_read(inputs[i]);
        status = values[i].id ? COH_OK : error_pending();
    }
    if (status == COH_OK)
        status = run_body(self, values, outputs);
    memory_free(values);
    return status;
}

/* Records the callback for the signature. The graph has just what the outputs and effects need. */
static graph *record(const coh_function *self, const parameter *signature, int replicas,
                     bool may_make_variables) {
    const int inputs = self->options.inputs, outputs = self->options.outputs;
    coh_tensor *tensors = memory_new((size_t)inputs + outputs, sizeof *tensors);
    int *results = memory_new(outputs, sizeof *results);
    graph *recorded = NULL;
    trace open;
    if (tensors && results && trace_open(&open, replicas) == COH_OK) {
        open.forbids_variables = !may_make_variables;
        const coh_scope scope = coh_scope_begin();
        bool ok = true;
        for (int i = 0; ok && i < inputs; i++) {
            tensors[i] = trace_input(&open, i, &signature[i].spec, signature[i].per_replica);
            ok = tensors[i].id != 0;
        }
        ok = ok && run_body(self, tensors, tensors + inputs) == COH_OK;
        for (int i = 0; ok && i < outputs; i++) {
            results[i] = graph_add_value(open.graph, tensor_get(tensors[inputs + i]));
            ok = results[i] >= 0;
        }
        recorded = ok ? graph_prune(open.graph, results, outputs, true) : NULL;
        coh_scope_end(scope);
        trace_close(&open);
    }
    memory_free(tensors);
    memory_free(results);
    return recorded;
}

static bool matches(const coh_function *self, const variant *known, int replicas) {
    for (int i = 0; i < self->options.inputs; i++)
        if (known->parameters[i].per_replica != self->signature[i].per_replica ||
            !spec_equal(&known->parameters[i].spec, &self->signature[i].spec))
            return false;
    return known->replicas == replicas;
}

static program *program_for_signature(coh_function *self, int replicas) {
    for (size_t i = 0; i < self->variants.count; i++)
        if (matches(self, &self->variants.items[i], replicas))
            return self->variants.items[i].program;
    const variant added = {
        replicas, memory_copy(self->signature, self->options.inputs * sizeof(parameter)),
        program_new(record(self, self->signature, replicas, self->variants.count == 0))};
    if (added.parameters && added.program && LIST_PUSH(self->variants, added) == COH_OK)
        return added.program;
    memory_free(added.parameters);
    program_free(added.program);
    return NULL;
}

/* Fills in the signature and the arguments, and finds the row counts, which inputs must share. */
static coh_status bind_inputs(coh_function *self, int replicas, const coh_tensor *inputs,
                              const int64_t **rows) {
    for (int i = 0; i < self->options.inputs; i++) {
        const tensor *input = tensor_get(inputs[i]);
        if (input && input->kind != TENSOR_PER_REPLICA)
            input = op_operand(inputs[i]);
        if (!input)
            return error_pending();
        if (input->replicas && input->replicas != replicas)
            return coh_fail(COH_ERROR_ARGUMENT,
                            "input %d has values for %d replicas, but the function runs on %d", i,
                            input->replicas, replicas);
        if (input->rows && *rows && memcmp(input->rows, *rows, replicas * sizeof **rows) != 0)
            return coh_fail(COH_ERROR_SHAPE,
                            "input %d has another number of rows than the inputs before it", i);
        *rows = input->rows ? input->rows : *rows;
        self->signature[i] = (parameter){input->spec, input->replicas > 1};
        self->arguments[i] = input->storage;
    }
    return COH_OK;
}

static coh_status run_compiled(coh_function *self, int replicas, const coh_tensor *inputs,
                               coh_tensor *outputs) {
    const int64_t *rows = NULL;
    pthread_mutex_lock(&self->lock);
    coh_status status = bind_inputs(self, replicas, inputs, &rows);
    if (status == COH_OK) {
        program *compiled = program_for_signature(self, replicas);
        status = compiled ? program_run(compiled, self->arguments, rows, outputs) : error_pending();
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

static coh_status check_call(const coh_function *self, const void *inputs, const void *outputs) {
    if (!self)
        return error_invalid("the function");
    if ((self->options.inputs && !inputs) || (self->options.outputs && !outputs))
        return error_invalid("the function's list of inputs or outputs");
    return COH_OK;
}

static coh_status dispatch(coh_function *self, int replicas, const coh_tensor *inputs,
                           coh_tensor *outputs) {
    const bool in_place =
        trace_current() || self->options.eager || (replicas == 1 && tapes_are_recording());
    if (!in_place)
        return run_compiled(self, replicas, inputs, outputs);
    if (replicas == coh_replica_count())
        return run_in_place(self, inputs, outputs);
    if (trace_current())
        return coh_fail(COH_ERROR_UNSUPPORTED, "a strategy cannot run inside a traced function");
    return coh_fail(COH_ERROR_ARGUMENT, "an eager function needs one replica, not %d", replicas);
}

coh_status function_run(coh_function *self, int replicas, const coh_tensor *inputs,
                        coh_tensor *outputs) {
    TRY(check_call(self, inputs, outputs));
    const coh_scope scope = coh_scope_begin();
    const coh_status status =
        replicas > 0 ? dispatch(self, replicas, inputs, outputs) : error_pending();
    return scope_return_all(scope, status, outputs, self->options.outputs);
}

coh_status coh_call(coh_function *function, const coh_tensor *inputs, coh_tensor *outputs) {
    return function_run(function, coh_replica_count(), inputs, outputs);
}

coh_status coh_infer(coh_function *function, const coh_spec *inputs, coh_spec *outputs) {
    TRY(check_call(function, inputs, outputs));
    for (int i = 0; i < function->options.inputs; i++) {
        TRY(dtype_check(inputs[i].dtype));
        TRY(shape_check(&inputs[i].shape, true));
    }
    parameter *signature = memory_new(function->options.inputs, sizeof *signature);
    for (int i = 0; signature && i < function->options.inputs; i++)
        signature[i].spec = inputs[i];
    graph *recorded = signature ? record(function, signature, 1, true) : NULL;
    memory_free(signature);
    if (!recorded)
        return error_pending();
    for (int i = 0; i < function->options.outputs; i++)
        outputs[i] = recorded->nodes.items[recorded->outputs.items[i]].spec;
    graph_free(recorded);
    return COH_OK;
}

int coh_function_inputs(const coh_function *function) {
    return function ? function->options.inputs : 0;
}

int coh_function_outputs(const coh_function *function) {
    return function ? function->options.outputs : 0;
}

int coh_function_traces(const coh_function *function) {
    return function ? (int)function->variants.count : 0;
}

bool coh_is_tracing(void) {
    return trace_current() != NULL;
}
