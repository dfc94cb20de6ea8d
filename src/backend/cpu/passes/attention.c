#include "backend/cpu/passes/attention.h"

#include "backend/cpu/kernels/attention.h"
#include "base/integers.h"

static reals reals_of(const array *x) {
    return (reals){x->data, x->dtype == COH_BFLOAT16};
}

static score_operand score_operand_of(const array *x) {
    if (x->shape.rank == 0)
        return (score_operand){0};
    int64_t strides[3];
    for (int axis = 0; axis < 3; axis++)
        strides[axis] = x->shape.dims[axis] == 1 ? 0 : shape_span(&x->shape, axis + 1, 4);
    return (score_operand){x->data, strides[0], strides[1], strides[2]};
}

static attention_problem problem_of(const call *c) {
    const array *in = c->inputs;
    const int64_t *query = in[ATTENTION_QUERY].shape.dims, *value = in[ATTENTION_VALUE].shape.dims;
    const attention_settings *settings = &c->op->attention;
    attention_problem p = {.rows = query[0],
                           .queries = query[1],
                           .keys = value[1],
                           .heads = query[2],
                           .groups = value[2],
                           .width = query[3],
                           .value_width = value[3],
                           .before = settings->before,
                           .after = settings->after,
                           .scale = settings->scale,
                           .dropout = settings->dropout,
                           .query = reals_of(&in[ATTENTION_QUERY]),
                           .key = reals_of(&in[ATTENTION_KEY]),
                           .value = reals_of(&in[ATTENTION_VALUE]),
                           .bias = score_operand_of(&in[ATTENTION_BIAS]),
                           .mask = score_operand_of(&in[ATTENTION_MASK])};
    if (c->op->type->kind == OP_ATTENTION_GRAD) {
        p.output = reals_of(&in[ATTENTION_OUTPUT]);
        p.upstream = reals_of(&in[ATTENTION_UPSTREAM]);
        p.statistics = in[ATTENTION_STATISTICS].data;
        p.wants_query = c->op->axis >> ATTENTION_QUERY & 1;
        p.wants_key = c->op->axis >> ATTENTION_KEY & 1;
        p.wants_value = c->op->axis >> ATTENTION_VALUE & 1;
    }
    return p;
}

static size_t call_kernel(const call *c, const attention_problem *p, float *result) {
    attention_build *kernel = c->op->type->kind == OP_ATTENTION
                                  ? ISA_PICK(c->context.set, attention_forward)
                                  : ISA_PICK(c->context.set, attention_backward);
    return kernel(&c->context, p, result);
}

coh_status run_attention(const call *c) {
    attention_problem p = problem_of(c);
    if (p.dropout > 0)
        p.dropout_key = *(const uint64_t *)c->inputs[ATTENTION_DROPOUT_KEY].data;
    if (c->batch_axes)
        p.first_row = p.rows / c->rows[ROWS_HERE] * c->rows[ROWS_BEFORE];
    call_kernel(c, &p, c->result.data);
    return COH_OK;
}

size_t scratch_attention(const call *c) {
    const attention_problem p = problem_of(c);
    return call_kernel(c, &p, NULL);
}

double attention_multiply_adds(const call *c) {
    const attention_problem p = problem_of(c);
    double pairs = 0;
    for (int64_t i = 0; i < p.queries; i++)
        pairs += (double)max64(min64(i + p.after + 1, p.keys) - max64(i - p.before, 0), 0);
    const int64_t terms = p.width + p.value_width;
    return pairs * (double)(p.rows * p.heads) *
           (double)(c->op->type->kind == OP_ATTENTION ? terms : 2 * terms + p.width);
}
