#include "graph/tape.h"

#include "base/error.h"
#include "graph/trace.h"

#include <cohort/tape.h>

struct coh_tape {
    object base;
    uint64_t trace;
    LIST(op_record) records;
    bool is_recording;
    bool has_gap;      /* something ran that it could not record */
    uint64_t ended_at; /* as a tensor's birth */
    coh_tape *next;    /* among the thread's recording tapes */
};

static _Thread_local coh_tape *recording;

static uint64_t current_trace_id(void) {
    return trace_current() ? trace_current()->id : 0;
}

void coh_tape_end(coh_tape *tape) {
    if (!tape)
        error_invalid("the tape");
    if (!tape || !tape->is_recording)
        return;
    for (coh_tape **link = &recording; *link; link = &(*link)->next) {
        if (*link == tape) {
            *link = tape->next;
            tape->is_recording = false;
            tape->ended_at = tensors_made();
            return;
        }
    }
}

static void destroy(void *pointer) {
    coh_tape *tape = pointer;
    coh_tape_end(tape);
    for (size_t i = 0; i < tape->records.count; i++) {
        const op_record *record = &tape->records.items[i];
        for (int k = 0; k < record->input_count; k++)
            coh_release(record->inputs[k]);
        coh_release(record->result);
        memory_free(record->inputs);
    }
    memory_free(tape->records.items);
}

coh_tape *coh_tape_begin(void) {
    coh_tape *tape = scope_adopt(object_new(sizeof *tape, destroy));
    if (tape) {
        tape->trace = current_trace_id();
        tape->is_recording = true;
        tape->next = recording;
        recording = tape;
    }
    return tape;
}

bool tapes_are_recording(void) {
    const coh_tape *tape = recording;
    while (tape && tape->trace != current_trace_id())
        tape = tape->next;
    return tape != NULL;
}

void tapes_note_gap(void) {
    for (coh_tape *tape = recording; tape; tape = tape->next)
        tape->has_gap = true;
}

coh_status tapes_record(const op *what, const tensor *const *inputs, int count,
                        const tensor *result) {
    if (!what->type->gradient || !dtype_is_float(result->spec.dtype))
        return COH_OK;
    for (coh_tape *tape = recording; tape; tape = tape->next) {
        if (tape->trace != current_trace_id())
            continue;
        const op_record record = {*what, memory_new(count, sizeof(coh_tensor)), count,
                                  result->handle, op_origin()};
        if (!record.inputs || LIST_PUSH(tape->records, record) != COH_OK) {
            memory_free(record.inputs);
            return COH_ERROR_MEMORY;
        }
        coh_keep(record.result);
        for (int i = 0; i < count; i++)
            record.inputs[i] = coh_keep(inputs[i]->handle);
    }
    return COH_OK;
}

/* The gradients found so far, for the tensors that depend on a source. */
typedef struct backward_pass {
    index_map places;
    LIST(coh_tensor) gradients;
} backward_pass;

static coh_tensor *gradient_of(const backward_pass *pass, coh_tensor x) {
    const int place = index_map_get(&pass->places, x.id);
    return place < 0 ? NULL : &pass->gradients.items[place];
}

static coh_status follow(backward_pass *pass, coh_tensor x) {
    if (gradient_of(pass, x))
        return COH_OK;
    TRY(LIST_PUSH(pass->gradients, INVALID_TENSOR));
    return index_map_put(&pass->places, x.id, (int)pass->gradients.count - 1);
}

static coh_status follow_sources(backward_pass *pass, const coh_tape *tape,
                                 const coh_tensor *sources, int count) {
    for (int i = 0; i < count; i++) {
        const tensor *source = tensor_get(sources[i]);
        TRY(source ? op_require_float("gradient", source) : error_pending());
        TRY(follow(pass, sources[i]));
    }
    for (size_t i = 0; i < tape->records.count; i++) {
        const op_record *record = &tape->records.items[i];
        for (int k = 0; k < record->input_count; k++)
            if (gradient_of(pass, record->inputs[k]))
                TRY(follow(pass, record->result));
    }
    return COH_OK;
}

coh_axes broadcast_axes(coh_tensor gradient, coh_shape shape) {
    const coh_shape wide = coh_shape_of(gradient);
    const int added = wide.rank - shape.rank;
    coh_axes axes = {0};
    for (int axis = 0; axis < wide.rank; axis++)
        if (axis < added || shape.dims[axis - added] != wide.dims[axis])
            axes.axes[axes.count++] = axis;
    return axes;
}

static coh_tensor sum_over_broadcast(coh_tensor gradient, coh_shape shape) {
    const coh_axes axes = broadcast_axes(gradient, shape);
    return axes.count ? coh_reshape(coh_sum(gradient, axes), shape) : gradient;
}

static coh_status pass_back(const backward_pass *pass, const op_record *record) {
    const coh_tensor *upstream = gradient_of(pass, record->result);
    for (int i = 0; upstream && upstream->id && i < record->input_count; i++) {
        coh_tensor *total = gradient_of(pass, record->inputs[i]);
        if (!total)
            continue;
        coh_tensor part = record->op.type->gradient(record, i, *upstream);
        if (op_is_elementwise(record->op.type->kind))
            part = sum_over_broadcast(part, coh_shape_of(record->inputs[i]));
        *total = total->id ? coh_add(*total, part) : part;
        if (!total->id)
            return error_pending();
    }
    return COH_OK;
}

static coh_status differentiate(backward_pass *pass, const coh_tape *tape, coh_tensor target,
                                const coh_tensor *sources, int count, coh_tensor *gradients) {
    const tensor *goal = tensor_get(target);
    TRY(goal ? op_require_float("gradient", goal) : error_pending());
    if (tape->trace != current_trace_id())
        return coh_fail(COH_ERROR_ARGUMENT, "gradient: the tape was begun in another trace");
    if (!tape->is_recording && goal->birth >= tape->ended_at)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "gradient: the target was computed after the tape had stopped, as it does "
                        "at its first gradient; compute it earlier, or on another tape");
    if (tape->has_gap)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "gradient: a tape cannot see into a run on several replicas; "
                        "take the gradient inside the function that the strategy runs");
    TRY(follow_sources(pass, tape, sources, count));
    coh_tensor *seed = gradient_of(pass, target);
    if (seed && !(*seed = coh_ones_like(target)).id)
        return error_pending();
    for (size_t i = tape->records.count; i-- > 0;) {
        origin part = tape->records.items[i].origin;
        part.is_backward = true;
        const origin before = op_set_origin(part);
        const coh_status status = pass_back(pass, &tape->records.items[i]);
        op_set_origin(before);
        TRY(status);
    }
    for (int i = 0; i < count; i++) {
        const coh_tensor *found = gradient_of(pass, sources[i]);
        gradients[i] = found && found->id ? *found : coh_zeros_like(sources[i]);
        if (!gradients[i].id)
            return error_pending();
    }
    return COH_OK;
}

coh_status coh_gradients(coh_tape *tape, coh_tensor target, const coh_tensor *sources, int count,
                         coh_tensor *gradients) {
    if (count < 0 || (count > 0 && (!sources || !gradients)))
        return error_invalid("the list of sources or gradients");
    coh_tape_end(tape);
    const coh_scope scope = coh_scope_begin();
    backward_pass pass = {0};
    const coh_status status = tape ? differentiate(&pass, tape, target, sources, count, gradients)
                                   : error_invalid("the tape");
    index_map_free(&pass.places);
    memory_free(pass.gradients.items);
    return scope_return_all(scope, status, gradients, count);
}

coh_tensor coh_gradient(coh_tape *tape, coh_tensor target, coh_tensor source) {
    coh_tensor gradient = INVALID_TENSOR;
    coh_gradients(tape, target, &source, 1, &gradient);
    return gradient;
}
