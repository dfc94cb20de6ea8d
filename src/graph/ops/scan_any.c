/* coh_scan, for any step. The first step is logged. If it works row by row, as scan.h asks, the log
 * is replayed as that loop's body. Otherwise the other steps follow it, unrolled. */
#include "base/options.h"
#include "graph/scan.h"
#include "graph/tape.h"
#include "graph/trace.h"

#include <cohort/control.h>

DEFINE_OPTIONS(scan, .states = NULL);

typedef struct replay {
    const coh_scan_options *options;
    const coh_tape *log;
    const coh_tensor *results; /* of the logged step */
    /* From a logged handle to the loop's input, or to the record that made it from the inputs. */
    index_map input_of, record_of;
    LIST(scan_input) inputs;
    coh_tensor *replayed; /* for each record */
} replay;

/* The loop computes the 16-bit floats in float32 throughout. */
static coh_dtype in_loop(coh_dtype dtype) {
    return dtype_is_float(dtype) ? COH_FLOAT32 : dtype;
}

/* A matrix to multiply by is another input than the same tensor used row by row. */
static uint64_t key_of(coh_tensor x, bool is_matrix) {
    return x.id ^ (uint64_t)is_matrix << 63;
}

static coh_status add_input(replay *self, uint64_t key, scan_role role, coh_tensor x) {
    if (coh_dtype_of(x) == COH_FLOAT64)
        return COH_END;
    TRY(index_map_put(&self->input_of, key, (int)self->inputs.count));
    return LIST_PUSH(self->inputs, (scan_input){role, coh_cast(x, in_loop(coh_dtype_of(x)))});
}

static bool changes(const replay *self, coh_tensor x) {
    const int input = index_map_get(&self->input_of, x.id);
    return index_map_get(&self->record_of, x.id) >= 0 ||
           (input >= 0 && input < self->options->state_count + self->options->sequence_count);
}

/* What is the same at each step has been computed outside, and becomes an input. */
static coh_status capture(replay *self, coh_tensor x, bool is_matrix) {
    if (changes(self, x) || index_map_get(&self->input_of, key_of(x, is_matrix)) >= 0)
        return is_matrix && changes(self, x) ? COH_END : COH_OK;
    const bool has_rows = coh_rank(x) == 2 && !is_matrix;
    if (has_rows && coh_dim(x, 0) == coh_dim(self->inputs.items[0].value, 0))
        return add_input(self, x.id, SCAN_PER_ROW, x);
    return add_input(self, key_of(x, is_matrix), SCAN_SHARED,
                     has_rows && coh_dim(x, 0) == 1 ? coh_squeeze(x, 0) : x);
}

static bool can_replay(const op_record *record) {
    const op_kind kind = record->op.type->kind;
    const coh_spec from = spec_of(record->inputs[0]), to = spec_of(record->result);
    if (to.dtype == COH_FLOAT64 || kind == OP_BITCAST)
        return false;
    return kind == OP_RESHAPE ? shape_equal(&from.shape, &to.shape)
                              : op_is_elementwise(kind) || kind == OP_MATMUL ||
                                    (kind >= OP_SLICE && kind <= OP_CONCATENATE) ||
                                    kind == OP_REDUCE_SUM || kind == OP_REDUCE_MAX;
}

static bool is_matrix_of(const op_record *record, int input) {
    return record->op.type->kind == OP_MATMUL && input == 1;
}

static coh_status read_log(replay *self) {
    const op_record *record = NULL;
    int count = 0;
    for (; (record = tape_record_at(self->log, count)); count++) {
        bool depends = false;
        for (int k = 0; k < record->input_count; k++)
            depends |= changes(self, record->inputs[k]);
        if (!depends)
            continue;
        if (!record->op.type || !can_replay(record))
            return COH_END;
        for (int k = 0; k < record->input_count; k++)
            TRY(capture(self, record->inputs[k], is_matrix_of(record, k)));
        TRY(index_map_put(&self->record_of, record->result.id, count));
    }
    for (int i = 0; i < self->options->state_count + self->options->output_count; i++) {
        if (!changes(self, self->results[i]) || coh_rank(self->results[i]) != 2 ||
            !dtype_is_float(coh_dtype_of(self->results[i])))
            return COH_END;
    }
    self->replayed = scoped_tensors(count);
    return self->replayed ? COH_OK : COH_ERROR_MEMORY;
}

static coh_tensor replayed_value(const replay *self, const coh_tensor *inputs, coh_tensor x,
                                 bool is_matrix) {
    const int record = index_map_get(&self->record_of, x.id);
    return record >= 0 ? self->replayed[record]
                       : inputs[index_map_get(&self->input_of, key_of(x, is_matrix))];
}

static coh_tensor replay_op(const replay *self, const coh_tensor *inputs, const op_record *record) {
    if (record->op.type->kind == OP_RESHAPE)
        return replayed_value(self, inputs, record->inputs[0], false);
    const tensor **operands = scoped_memory(record->input_count, sizeof(tensor *));
    bool has_all = operands != NULL;
    for (int k = 0; has_all && k < record->input_count; k++) {
        operands[k] =
            tensor_get(replayed_value(self, inputs, record->inputs[k], is_matrix_of(record, k)));
        has_all = operands[k] != NULL;
    }
    const coh_spec result = {in_loop(coh_dtype_of(record->result)), coh_shape_of(record->result)};
    return has_all ? op_apply(&record->op, &result, operands, record->input_count) : INVALID_TENSOR;
}

/* The outputs leave the loop side by side. */
static coh_tensor replay_step(const coh_tensor *inputs, coh_tensor *states, const void *user) {
    const replay *self = user;
    const int state_count = self->options->state_count, output_count = self->options->output_count;
    const op_record *record = NULL;
    for (int i = 0; (record = tape_record_at(self->log, i)); i++)
        if (index_map_get(&self->record_of, record->result.id) == i)
            self->replayed[i] = replay_op(self, inputs, record);
    coh_tensor *outputs = self->options->outputs;
    for (int i = 0; i < state_count + output_count; i++)
        *(i < state_count ? &states[i] : &outputs[i - state_count]) =
            replayed_value(self, inputs, self->results[i], false);
    return output_count ? coh_concatenate(outputs, output_count, 1) : states[0];
}

/* COH_END if the step does not suit the loop. `given` are the logged step's inputs. */
static coh_status run_as_one_node(replay *self, const coh_tensor *given) {
    const coh_scan_options *o = self->options;
    for (int i = 0; i < o->state_count; i++)
        TRY(add_input(self, given[i].id, SCAN_STATE, o->states[i]));
    for (int i = 0; i < o->sequence_count; i++)
        TRY(add_input(self, given[o->state_count + i].id, SCAN_SEQUENCE,
                      coh_move_axis(o->sequences[i], o->axis, 1)));
    TRY(read_log(self));
    const error_mark mark = error_mark_now();
    coh_tensor *states = scoped_tensors(o->state_count), joined;
    const scan_request request = {self->inputs.items, (int)self->inputs.count, o->reverse,
                                  replay_step, self};
    const coh_status status = states ? scan(&request, states, &joined) : COH_ERROR_MEMORY;
    if (status == COH_ERROR_SHAPE || status == COH_ERROR_UNSUPPORTED) {
        error_rewind(mark);
        return COH_END;
    }
    TRY(status);
    for (int i = 0; i < o->state_count; i++)
        o->states[i] = coh_cast(states[i], coh_dtype_of(self->results[i]));
    int64_t start = 0;
    for (int i = 0; i < o->output_count; i++) {
        const coh_spec one = spec_of(self->results[o->state_count + i]);
        const coh_tensor own = coh_slice(joined, 2, start, start + one.shape.dims[1]);
        o->outputs[i] = coh_cast(coh_move_axis(own, 1, o->axis), one.dtype);
        start += one.shape.dims[1];
    }
    return error_since(mark);
}

static coh_status take_step(coh_function_body step, const coh_scan_options *o, coh_tensor *given,
                            coh_tensor *results) {
    TRY(nested_body_run(step, given, results, o->state_count + o->output_count, o->user));
    return op_require_alike("a step takes and gives", given, results, o->state_count);
}

/* COH_END if it has taken only the first step, and COH_OK if it has taken all. */
static coh_status take_first_step(coh_function_body step, const coh_scan_options *o,
                                  coh_tensor *given, coh_tensor *results) {
    const trace *open = trace_current();
    bool may_suit = open && o->state_count && o->sequence_count;
    for (int i = 0; i < o->state_count + o->sequence_count; i++)
        may_suit = may_suit && coh_rank(given[i]) == 2;
    if (!may_suit) {
        TRY(take_step(step, o, given, results));
        return COH_END;
    }
    for (int i = 0; i < o->state_count + o->sequence_count; i++)
        given[i] = coh_alias(given[i]);
    const uint64_t side_effects = open->side_effects;
    coh_tape *log = tape_begin_log();
    TRY(log ? take_step(step, o, given, results) : COH_ERROR_MEMORY);
    coh_tape_end(log);
    replay self = {o, log, .results = results};
    const coh_status status =
        open->side_effects == side_effects ? run_as_one_node(&self, given) : COH_END;
    index_map_free(&self.input_of);
    index_map_free(&self.record_of);
    memory_free(self.inputs.items);
    return status;
}

static coh_status run_steps(coh_function_body step, const coh_scan_options *o, int steps) {
    const size_t states = o->state_count;
    coh_tensor *given = scoped_tensors(states + o->sequence_count);
    coh_tensor *results = scoped_tensors(states + o->output_count);
    coh_tensor *slices = scoped_tensors((size_t)o->sequence_count * steps);
    coh_tensor *outputs = scoped_tensors((size_t)o->output_count * steps);
    if (!given || !results || !slices || !outputs)
        return COH_ERROR_MEMORY;
    for (size_t i = 0; i < (size_t)o->sequence_count; i++)
        TRY(coh_unstack(o->sequences[i], o->axis, slices + i * steps, steps));
    for (int done = 0; done < steps; done++) {
        const int at = o->reverse ? steps - 1 - done : done;
        for (size_t i = 0; i < states + o->sequence_count; i++)
            given[i] = i < states ? o->states[i] : slices[(i - states) * steps + at];
        const coh_status status = (done ? take_step : take_first_step)(step, o, given, results);
        if (status != (done ? COH_OK : COH_END))
            return status;
        for (size_t i = 0; i < states + o->output_count; i++)
            *(i < states ? &o->states[i] : &outputs[(i - states) * steps + at]) = results[i];
    }
    for (size_t i = 0; i < (size_t)o->output_count; i++)
        o->outputs[i] = coh_stack(outputs + i * steps, steps, o->axis);
    return COH_OK;
}

static coh_status run_scan(coh_function_body step, const coh_scan_options *o) {
    enum { MOST_STEPS = 1 << 24 };
    const error_mark mark = error_mark_now();
    const int64_t steps = o->sequence_count ? coh_dim(o->sequences[0], o->axis) : o->length;
    for (int i = 0; i < o->state_count; i++)
        o->states[i] = coh_read(o->states[i]);
    TRY(error_since(mark));
    if (steps < 0 && o->sequence_count)
        return coh_fail(COH_ERROR_SHAPE, "scan: cannot go along the batch axis");
    if (steps < (o->output_count > 0) || steps > MOST_STEPS)
        return coh_fail(COH_ERROR_SHAPE, "scan: cannot take %lld steps", (long long)steps);
    return run_steps(step, o, (int)steps);
}

coh_status coh_scan_with(coh_function_body step, const coh_scan_options *given) {
    const coh_scan_options o = scan_options(given);
    if (!step || o.state_count < 0 || o.sequence_count < 0 || o.output_count < 0 ||
        (o.state_count && !o.states) || (o.sequence_count && !o.sequences) ||
        (o.output_count && !o.outputs))
        return error_invalid("the step or a list of tensors");
    coh_status status = run_scan(step, &o);
    for (int i = 0; status == COH_OK && i < o.output_count; i++)
        status = tensor_get(o.outputs[i]) ? COH_OK : error_pending();
    for (int i = 0; status != COH_OK && i < o.state_count + o.output_count; i++)
        *(i < o.state_count ? &o.states[i] : &o.outputs[i - o.state_count]) = INVALID_TENSOR;
    return status;
}
