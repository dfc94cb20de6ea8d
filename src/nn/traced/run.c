/* Chooses a part's program for the inputs at hand, and leads tensors and masks in and out. */
#include "graph/trace.h"
#include "nn/model/topology.h"
#include "nn/traced/program.h"
#include "tensor/dtype.h"

#include <cohort/replica.h>

#include <stdio.h>

static bool has_flag(json_object *program, const char *key) {
    return json_object_get_boolean(json_member(program, key));
}

static bool is_batch(json_object *extent) {
    return json_is_number(extent) && json_object_get_double(extent) < 0;
}

/* The program's first values are the inputs as they were given. */
static bool input_suits(const replay *run, json_object *spec, coh_tensor x, bool strictly) {
    if (!spec || !x.id)
        return !spec && !x.id;
    json_object *shape = json_member(spec, "shape");
    const coh_dtype wanted = traced_dtype(json_member(spec, "dtype"));
    const bool is_alike = dtype_is_float(wanted) == dtype_is_float(coh_dtype_of(x)) &&
                          !json_member(spec, "mask") == !coh_mask_of(x).id;
    if ((size_t)coh_rank(x) != json_length(shape) || (strictly && !is_alike))
        return false;
    for (int axis = 0; axis < coh_rank(x); axis++) {
        json_object *extent = json_item(shape, (size_t)axis);
        const int64_t given = coh_dim(x, axis);
        if (!is_batch(extent) && (extent ? replay_number(run, extent) != (double)given : given < 0))
            return false;
    }
    return true;
}

static bool suits(json_object *program, const traced_call *call, bool strictly) {
    if (json_member(program, "training") && has_flag(program, "training") != call->training)
        return false;
    json_object *specs = json_member(program, "inputs");
    const replay inputs_only = {.values = {.items = (coh_tensor *)call->inputs}};
    const error_mark mark = error_mark_now();
    bool all = true;
    for (size_t i = 0; all && i < json_length(specs); i++)
        all = input_suits(&inputs_only, json_item(specs, i), call->inputs[i], strictly);
    all &= error_since(mark) == COH_OK; /* an extent may name an axis that another input lacks */
    error_rewind(mark);
    return all;
}

static coh_status refuse_inputs(const traced_call *call) {
    json_object *programs = json_member(call->config, call->key);
    const char *cause = json_member_text(call->config, "refusal");
    if (!json_length(programs))
        return coh_fail(COH_ERROR_UNSUPPORTED, "%.500s", cause ? cause : "nothing was traced");
    char shapes[512] = "";
    size_t used = 0;
    for (size_t i = 0; i < json_length(json_member(json_item(programs, 0), "inputs")); i++) {
        const coh_shape shape = call->inputs[i].id ? coh_shape_of(call->inputs[i]) : (coh_shape){0};
        if (call->inputs[i].id && used < sizeof shapes)
            used += (size_t)snprintf(shapes + used, sizeof shapes - used, "%s%s", used ? ", " : "",
                                     describe_open_shape(&shape).text);
    }
    return coh_fail(COH_ERROR_SHAPE,
                    "it was not traced for tensors of the shapes %s. If those are right, save it "
                    "with a batch like them: keras_cohort.save(model, path, sample=(x, y))",
                    shapes);
}

/* One that was traced for such types and masks comes before one that would convert them. */
static json_object *choose(const traced_call *call) {
    json_object *programs = json_member(call->config, call->key);
    for (int strictly = 1; strictly >= 0; strictly--)
        for (size_t i = 0; i < json_length(programs); i++)
            if (suits(json_item(programs, i), call, strictly))
                return json_item(programs, i);
    refuse_inputs(call);
    return NULL;
}

/* A program that was traced with a mask takes all steps as real if there is none. */
static coh_tensor mask_for(coh_tensor x, json_object *rank) {
    coh_shape shape = coh_shape_of(x);
    shape.rank = json_object_get_int(rank);
    return coh_mask_of(x).id ? coh_mask_of(x) : coh_ones(COH_BOOL, shape);
}

static coh_tensor all_rows(coh_tensor x) {
    return x.id && coh_rank(x) && coh_dim(x, 0) < 0 ? coh_all_gather(x, 0) : x;
}

static coh_tensor own_rows(coh_tensor x, int64_t rows) {
    const coh_tensor first = coh_mul(coh_rows_before(), coh_scalar((double)-rows));
    return coh_gather(x, coh_add(coh_cast(coh_range(rows), COH_INT64), first), 0);
}

static void take_inputs(replay *run, const coh_tensor *inputs) {
    json_object *specs = json_member(run->program, "inputs");
    const size_t count = json_length(specs);
    for (size_t i = 0; i < count; i++) {
        json_object *spec = json_item(specs, i), *shape = json_member(spec, "shape");
        if (!spec)
            continue;
        for (size_t axis = 0; axis < json_length(shape); axis++)
            run->rows =
                is_batch(json_item(shape, axis)) ? coh_dim(inputs[i], (int)axis) : run->rows;
        replay_set(run, i, coh_cast(inputs[i], traced_dtype(json_member(spec, "dtype"))));
        if (json_member(spec, "mask"))
            replay_set(run, count + i, mask_for(inputs[i], json_member(spec, "mask")));
    }
}

/* Gives zeros of the shapes that the program declares. */
static coh_status stand_in(const replay *run, coh_tensor *outputs) {
    json_object *results = json_member(run->program, "results");
    const error_mark mark = error_mark_now();
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *spec = json_item(results, i);
        coh_shape shape;
        TRY(replay_shape(run, json_member(spec, "shape"), &shape));
        outputs[i] =
            spec ? coh_zeros(traced_dtype(json_member(spec, "dtype")), shape) : INVALID_TENSOR;
    }
    return error_since(mark);
}

static bool has_open_extent(json_object *program) {
    json_object *specs = json_member(program, "inputs");
    for (size_t i = 0; i < json_length(specs); i++) {
        json_object *shape = json_member(json_item(specs, i), "shape");
        for (size_t axis = 0; axis < json_length(shape); axis++)
            if (!json_item(shape, axis))
                return true;
    }
    return false;
}

/* `split_rows` is the replica's batch extent if the program ran on all rows, and otherwise 0. */
static coh_tensor result(const replay *run, const char *key, size_t place, int64_t split_rows) {
    json_object *numbers = json_member(run->program, key);
    if (!json_item(numbers, place))
        return INVALID_TENSOR;
    const coh_tensor x = coh_read(run->values.items[traced_index(numbers, place)]);
    json_object *spec = json_item(json_member(run->program, "results"), place);
    const bool has_rows = is_batch(json_item(json_member(spec, "shape"), 0));
    return split_rows && has_rows ? own_rows(x, split_rows) : x;
}

static coh_status run_program(replay *run, const traced_call *call, coh_tensor *outputs) {
    const error_mark mark = error_mark_now();
    take_inputs(run, call->inputs);
    TRY(error_since(mark));
    const int64_t split_rows =
        has_flag(run->program, "whole_batch") && run->rows < 0 ? run->rows : 0;
    if (split_rows && trace_current()->global_rows < 0)
        return stand_in(run, outputs);
    for (size_t i = 0; split_rows && i < 2 * json_length(json_member(run->program, "inputs")); i++)
        replay_set(run, i, all_rows(run->values.items[i]));
    if (split_rows)
        run->rows = -split_rows * trace_current()->global_rows;
    TRY(error_since(mark));
    if (replay_ops(run, run->program) == COH_ERROR_SHAPE && call->finds_shapes &&
        has_open_extent(run->program)) {
        error_rewind(mark);
        return stand_in(run, outputs);
    }
    TRY(error_since(mark));
    for (size_t i = 0; i < json_length(json_member(run->program, "outputs")); i++) {
        const coh_tensor x = result(run, "outputs", i, split_rows);
        outputs[i] = x.id ? coh_with_mask(x, result(run, "masks", i, split_rows)) : x;
    }
    return error_since(mark);
}

coh_status traced_run(const traced_call *call, coh_tensor *outputs) {
    json_object *program = choose(call);
    replay *run = program ? replay_new(program, call->variables, call->variable_count) : NULL;
    if (!run)
        return error_pending();
    run->context = call->context;
    const coh_status status = run_program(run, call, outputs);
    replay_end(run);
    return status;
}

coh_status traced_expect_synchronous(const char *what) {
    const trace *open = trace_current();
    return open && open->graph->replica_group.remote
               ? coh_fail(COH_ERROR_UNSUPPORTED,
                          "a traced %s needs a synchronous strategy, not parameter servers", what)
               : COH_OK;
}
