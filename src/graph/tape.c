#include "graph/tape.h"

#include "base/error.h"
#include "graph/trace.h"

#include <cohort/tape.h>

typedef struct custom_gradient {
    object base;
    coh_function_body rule;
    void *user;
    void (*release)(void *user);
    LIST(coh_tensor) outputs;
} custom_gradient;

/* An op, or else a custom gradient with the op's inputs. The tape retains all of it. */
typedef struct entry {
    op_record record;
    custom_gradient *custom;
    coh_tensor guard; /* as in the trace */
    uint64_t guarded_since;
} entry;

struct coh_tape {
    object base;
    uint64_t trace;
    LIST(entry) entries;
    bool is_recording, is_log;
    bool has_gap;      /* something ran that it could not record */
    uint64_t ended_at; /* as a tensor's birth */
    coh_tape *next;    /* among the thread's recording tapes */
};

static _Thread_local coh_tape *recording;

static uint64_t current_trace_id(void) {
    return trace_current() ? trace_current()->id : 0;
}

void coh_tape_end(coh_tape *tape) {
    if (!check_given(tape, "the tape") || !tape->is_recording)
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
    for (size_t i = 0; i < tape->entries.count; i++) {
        const entry *each = &tape->entries.items[i];
        for (int k = 0; k < each->record.input_count; k++)
            coh_release(each->record.inputs[k]);
        coh_release(each->record.result);
        coh_release(each->guard);
        coh_release(each->custom);
        memory_free(each->record.inputs);
    }
    memory_free(tape->entries.items);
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

coh_tape *tape_begin_log(void) {
    coh_tape *tape = coh_tape_begin();
    if (tape)
        tape->is_log = true;
    return tape;
}

const op_record *tape_record_at(const coh_tape *tape, size_t index) {
    return index < tape->entries.count ? &tape->entries.items[index].record : NULL;
}

bool tapes_are_recording(void) {
    const coh_tape *tape = recording;
    while (tape && tape->trace != current_trace_id())
        tape = tape->next;
    return tape != NULL;
}

void tapes_note_gap(void) {
    for (coh_tape *tape = recording; tape; tape = tape->next)
        tape->has_gap |= tape->trace == current_trace_id();
}

/* A custom gradient's entry lists its inputs. Those of an op are `operands`. */
static coh_status add_entry(entry model, const tensor *const *operands, bool has_gradient) {
    const trace *open = trace_current();
    model.guard = open ? open->guard : INVALID_TENSOR;
    model.guarded_since = open ? open->guarded_since : 0;
    model.record.origin = op_origin();
    for (coh_tape *tape = recording; tape; tape = tape->next) {
        if (tape->trace != current_trace_id() || !(has_gradient || tape->is_log))
            continue;
        entry added = model;
        added.record.inputs = memory_new(model.record.input_count, sizeof(coh_tensor));
        if (!added.record.inputs || LIST_PUSH(tape->entries, added) != COH_OK) {
            memory_free(added.record.inputs);
            return COH_ERROR_MEMORY;
        }
        coh_keep(added.record.result);
        coh_keep(added.guard);
        coh_keep(added.custom);
        for (int i = 0; i < model.record.input_count; i++)
            added.record.inputs[i] =
                coh_keep(model.custom ? model.record.inputs[i] : operands[i]->handle);
    }
    return COH_OK;
}

coh_status tapes_record(const op *what, const tensor *const *inputs, int count,
                        const tensor *result) {
    if (!recording)
        return COH_OK;
    return add_entry((entry){.record = {*what, .input_count = count, .result = result->handle}},
                     inputs, what->type->gradient && dtype_is_float(result->spec.dtype));
}

static void destroy_custom(void *pointer) {
    custom_gradient *self = pointer;
    for (size_t i = 0; i < self->outputs.count; i++)
        coh_release(self->outputs.items[i]);
    memory_free(self->outputs.items);
    if (self->release)
        self->release(self->user);
}

static coh_status add_custom(custom_gradient *custom, const coh_tensor *inputs, int input_count,
                             coh_tensor *outputs, int output_count) {
    if (!custom->rule || input_count < 0 || output_count < 0 || (input_count && !inputs) ||
        (output_count && !outputs))
        return error_invalid("the rule, or the list of inputs or outputs");
    for (int i = 0; i < input_count; i++)
        if (!tensor_get(inputs[i]))
            return error_pending();
    for (int i = 0; i < output_count; i++) {
        outputs[i] = coh_stop_gradient(outputs[i]);
        TRY(outputs[i].id ? LIST_PUSH(custom->outputs, outputs[i]) : error_pending());
        coh_keep(outputs[i]);
    }
    return add_entry((entry){.record = {.inputs = (coh_tensor *)inputs, input_count}, custom}, NULL,
                     true);
}

coh_status coh_custom_gradient(const coh_tensor *inputs, int input_count, coh_tensor *outputs,
                               int output_count, coh_function_body rule, void *user,
                               void (*release)(void *user)) {
    custom_gradient *custom = object_new(sizeof *custom, destroy_custom);
    if (!custom) {
        if (release)
            release(user);
        return COH_ERROR_MEMORY;
    }
    custom->rule = rule;
    custom->user = user;
    custom->release = release;
    const coh_status status = add_custom(custom, inputs, input_count, outputs, output_count);
    coh_release(custom);
    return status;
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
    for (size_t i = 0; i < tape->entries.count; i++) {
        const entry *each = &tape->entries.items[i];
        bool depends = false;
        for (int k = 0; k < each->record.input_count; k++)
            depends |= gradient_of(pass, each->record.inputs[k]) != NULL;
        if (depends && !each->custom)
            TRY(follow(pass, each->record.result));
        for (size_t k = 0; depends && each->custom && k < each->custom->outputs.count; k++)
            if (dtype_is_float(coh_dtype_of(each->custom->outputs.items[k])))
                TRY(follow(pass, each->custom->outputs.items[k]));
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

static coh_status accumulate(coh_tensor *total, coh_tensor part) {
    *total = total->id ? coh_add(*total, part) : part;
    return total->id ? COH_OK : error_pending();
}

/* A branch that is not taken may compute NaN, so what leaves it is set to zero, not multiplied. */
static coh_status pass_to(const backward_pass *pass, const entry *from, int input,
                          coh_tensor part) {
    const coh_tensor x = from->record.inputs[input];
    if (from->guard.id && tensor_get(x)->birth < from->guarded_since)
        part = coh_where(from->guard, part, coh_scalar(0));
    return accumulate(gradient_of(pass, x), part);
}

static coh_status pass_back(const backward_pass *pass, const entry *each) {
    const op_record *record = &each->record;
    const coh_tensor *upstream = gradient_of(pass, record->result);
    for (int i = 0; upstream && upstream->id && i < record->input_count; i++) {
        if (!gradient_of(pass, record->inputs[i]))
            continue;
        coh_tensor part = record->op.type->gradient(record, i, *upstream);
        if (op_is_elementwise(record->op.type->kind))
            part = sum_over_broadcast(part, coh_shape_of(record->inputs[i]));
        TRY(pass_to(pass, each, i, part));
    }
    return COH_OK;
}

static coh_status check_like(const char *what, coh_tensor gradient, coh_tensor x) {
    const coh_spec given = spec_of(gradient), wanted = spec_of(x);
    return spec_equal(&given, &wanted)
               ? COH_OK
               : coh_fail(COH_ERROR_SHAPE, "%s is %s, but belongs to a value of %s", what,
                          describe_spec(&given).text, describe_spec(&wanted).text);
}

static coh_status pass_back_custom(const backward_pass *pass, const entry *each) {
    const custom_gradient *custom = each->custom;
    /* The outputs' gradients, and after them the inputs'. */
    coh_tensor *upstreams = scoped_tensors(custom->outputs.count + each->record.input_count);
    if (!upstreams)
        return COH_ERROR_MEMORY;
    const error_mark mark = error_mark_now();
    bool is_reached = false;
    for (size_t i = 0; i < custom->outputs.count; i++) {
        const coh_tensor *found = gradient_of(pass, custom->outputs.items[i]);
        upstreams[i] = found ? *found : INVALID_TENSOR;
        is_reached |= upstreams[i].id != 0;
    }
    if (!is_reached)
        return COH_OK;
    for (size_t i = 0; i < custom->outputs.count; i++)
        if (!upstreams[i].id)
            upstreams[i] = coh_zeros_like(custom->outputs.items[i]);
    TRY(error_since(mark));
    coh_tensor *parts = upstreams + custom->outputs.count;
    custom->rule(upstreams, parts, custom->user);
    TRY(error_since(mark));
    for (int i = 0; i < each->record.input_count; i++) {
        if (!parts[i].id || !gradient_of(pass, each->record.inputs[i]))
            continue;
        const coh_tensor part = coh_read(parts[i]);
        TRY(check_like("a custom gradient", part, each->record.inputs[i]));
        TRY(pass_to(pass, each, i, part));
    }
    return COH_OK;
}

static coh_status check_tape(const coh_tape *tape) {
    if (tape->is_recording || tape->trace != current_trace_id())
        return coh_fail(COH_ERROR_ARGUMENT,
                        "gradient: the tape was begun in another trace or on another thread");
    if (tape->has_gap)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "gradient: a tape cannot see into a run on several replicas; "
                        "take the gradient inside the function that the strategy runs");
    return COH_OK;
}

static coh_status seed(const backward_pass *pass, const coh_tape *tape, coh_tensor target,
                       coh_tensor upstream) {
    const tensor *goal = tensor_get(target);
    TRY(goal ? op_require_float("gradient", goal) : error_pending());
    if (goal->birth >= tape->ended_at)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "gradient: the target was computed after the tape had stopped, as it does "
                        "at its first gradient; compute it earlier, or on another tape");
    if (upstream.id)
        TRY(check_like("an upstream gradient", upstream, target));
    coh_tensor *total = gradient_of(pass, target);
    return total ? accumulate(total, upstream.id ? coh_read(upstream) : coh_ones_like(target))
                 : COH_OK;
}

static coh_status sweep(const backward_pass *pass, const coh_tape *tape) {
    for (size_t i = tape->entries.count; i-- > 0;) {
        const entry *each = &tape->entries.items[i];
        origin part = each->record.origin;
        part.is_backward = true;
        const origin before = op_set_origin(part);
        const coh_status status = (each->custom ? pass_back_custom : pass_back)(pass, each);
        op_set_origin(before);
        TRY(status);
    }
    return COH_OK;
}

coh_status coh_vjp(coh_tape *tape, const coh_tensor *targets, const coh_tensor *upstreams,
                   int target_count, const coh_tensor *sources, int source_count,
                   coh_tensor *gradients) {
    if (source_count < 0 || (source_count > 0 && (!sources || !gradients)))
        return error_invalid("the list of sources or gradients");
    coh_tape_end(tape);
    const coh_scope scope = coh_scope_begin();
    backward_pass pass = {0};
    coh_keep(tape); /* a custom rule may release it */
    coh_status status = !tape ? error_invalid("the tape")
                        : target_count < 0 || (target_count > 0 && !targets)
                            ? error_invalid("the list of targets")
                            : check_tape(tape);
    if (status == COH_OK)
        status = follow_sources(&pass, tape, sources, source_count);
    for (int i = 0; status == COH_OK && i < target_count; i++)
        status = seed(&pass, tape, targets[i], upstreams ? upstreams[i] : INVALID_TENSOR);
    if (status == COH_OK)
        status = sweep(&pass, tape);
    for (int i = 0; i < source_count; i++) {
        const coh_tensor *found = status == COH_OK ? gradient_of(&pass, sources[i]) : NULL;
        gradients[i] = found ? coh_keep(*found) : INVALID_TENSOR;
    }
    index_map_free(&pass.places);
    memory_free(pass.gradients.items);
    coh_release(tape);
    coh_scope_end(scope);
    for (int i = 0; i < source_count; i++)
        if (gradients[i].id && !scope_adopt(tensor_get(gradients[i])))
            status = COH_ERROR_MEMORY;
    for (int i = 0; status != COH_OK && i < source_count; i++)
        gradients[i] = INVALID_TENSOR;
    return status;
}

coh_status coh_gradients(coh_tape *tape, coh_tensor target, const coh_tensor *sources, int count,
                         coh_tensor *gradients) {
    const coh_scope scope = coh_scope_begin();
    TRY(coh_vjp(tape, &target, NULL, 1, sources, count, gradients));
    for (int i = 0; i < count; i++)
        if (!gradients[i].id)
            gradients[i] = coh_zeros_like(sources[i]);
    return scope_return_all(scope, COH_OK, gradients, count);
}

coh_tensor coh_gradient(coh_tape *tape, coh_tensor target, coh_tensor source) {
    coh_tensor gradient = INVALID_TENSOR;
    coh_gradients(tape, target, &source, 1, &gradient);
    return gradient;
}
