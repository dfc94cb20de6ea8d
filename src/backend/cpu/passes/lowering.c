#include "backend/cpu/passes/lowering.h"

#include "backend/cpu/kernels/conv.h"
#include "backend/cpu/kernels/embedding_rows.h"
#include "backend/cpu/kernels/gather.h"
#include "backend/cpu/kernels/generate.h"
#include "backend/cpu/kernels/group_sums.h"
#include "backend/cpu/kernels/matmul.h"
#include "backend/cpu/kernels/matmul_f64.h"
#include "backend/cpu/kernels/pool.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/kernels/sort.h"
#include "backend/cpu/kernels/strided.h"
#include "backend/cpu/passes/attention.h"
#include "graph/failures.h"
#include "graph/passes/split_sums.h"

#include <string.h>

static const void *input_data(const call *c, int input) {
    return input < c->input_count ? c->inputs[input].data : NULL;
}

static bool is_bf16(const call *c, int input) {
    return input < c->input_count && c->inputs[input].dtype == COH_BFLOAT16;
}

static int64_t span_after(const coh_shape *shape, int axis) {
    return shape_span(shape, axis + 1, shape->rank);
}

static coh_status run_transpose(const call *c) {
    const array *in = &c->inputs[0];
    strided layout = {.item = coh_dtype_size(in->dtype)};
    for (int axis = 0; axis < in->shape.rank; axis++)
        strided_add_axis(&layout, c->result.shape.dims[axis],
                         span_after(&in->shape, c->op->order[axis]));
    strided_read_all(c->context.threads, &layout, c->result.data, in->data);
    return COH_OK;
}

/* Where `part` lies in `whole`, along an axis. Gives the address of its first element. */
static char *locate(const array *part, const array *whole, int axis, int64_t start, int64_t step,
                    strided *layout) {
    const int64_t inner = span_after(&whole->shape, axis);
    *layout = (strided){.item = coh_dtype_size(whole->dtype)};
    strided_add_axis(layout, shape_span(&whole->shape, 0, axis), whole->shape.dims[axis] * inner);
    strided_add_axis(layout, part->shape.dims[axis], step * inner);
    strided_add_axis(layout, inner, 1);
    return (char *)whole->data + start * inner * layout->item;
}

static int64_t slice_start(const call *c) {
    return c->op->start * (c->batch_axes >> c->op->axis & 1 ? c->rows[ROWS_HERE] : 1);
}

static coh_status run_slice(const call *c) {
    strided layout;
    const char *first =
        locate(&c->result, &c->inputs[0], c->op->axis, slice_start(c), c->op->step, &layout);
    strided_read_all(c->context.threads, &layout, c->result.data, first);
    return COH_OK;
}

static coh_status run_unslice(const call *c) {
    strided layout;
    char *first =
        locate(&c->inputs[0], &c->result, c->op->axis, slice_start(c), c->op->step, &layout);
    memset(c->result.data, 0, shape_count(&c->result.shape) * layout.item);
    strided_write_all(c->context.threads, &layout, c->inputs[0].data, first);
    return COH_OK;
}

static coh_status run_concatenate(const call *c) {
    int64_t start = 0;
    for (int i = 0; i < c->input_count; i++) {
        strided layout;
        char *first = locate(&c->inputs[i], &c->result, c->op->axis, start, 1, &layout);
        strided_write_all(c->context.threads, &layout, c->inputs[i].data, first);
        start += c->inputs[i].shape.dims[c->op->axis];
    }
    return COH_OK;
}

static coh_status run_gather(const call *c) {
    const bool scatters = c->op->type->kind == OP_SCATTER_ADD;
    const coh_shape *source = scatters ? &c->result.shape : &c->inputs[0].shape;
    const coh_shape *indices = &c->inputs[1].shape;
    const int axis = c->op->axis, shared = c->op->shared_axes;
    const gather_problem problem = {.dtype = c->result.dtype,
                                    .shared = shape_span(source, 0, shared),
                                    .outer = shape_span(source, shared, axis),
                                    .length = source->dims[axis],
                                    .picks = shape_span(indices, shared, indices->rank),
                                    .inner = span_after(source, axis)};
    return (scatters ? scatter_add : gather)(&c->context, &problem, c->inputs[0].data,
                                             c->inputs[1].data, c->result.data);
}

static coh_status run_lookup(const call *c) {
    const coh_shape *shape = &c->inputs[0].shape, *ids = &c->inputs[1].shape;
    const embedding_shard whole = {{c->inputs[0].data},
                                   .rows = shape->dims[0],
                                   .width = shape->dims[1],
                                   .end = shape_count(shape)};
    const id_lists lists = {input_data(c, 1), input_data(c, 2), shape_span(ids, 0, ids->rank - 1),
                            ids->dims[ids->rank - 1]};
    ISA_PICK(c->context.set, embedding_rows)->sum_rows(&c->context, &whole, &lists, c->result.data);
    return COH_OK;
}

static reduce_problem reduce_problem_of(const call *c) {
    const op_kind kind = c->op->type->kind;
    const coh_shape *shape = &c->inputs[0].shape;
    const int end = kind == OP_ARGMAX || kind == OP_ARGSORT ? c->op->axis + 1 : c->op->end_axis;
    return (reduce_problem){.combine = kind == OP_REDUCE_SUM    ? OP_ADD
                                       : kind == OP_REDUCE_PROD ? OP_MUL
                                       : kind == OP_REDUCE_MIN  ? OP_MINIMUM
                                                                : OP_MAXIMUM,
                            .dtype = c->inputs[0].dtype,
                            .outer = shape_span(shape, 0, c->op->axis),
                            .length = shape_span(shape, c->op->axis, end),
                            .inner = shape_span(shape, end, shape->rank)};
}

static size_t scratch_reduce(const call *c) {
    const reduce_problem problem = reduce_problem_of(c);
    return op_sums_groups(c->op) ? 0 : reduce_scratch(&problem);
}

static void run_group_sums(const call *c, const reduce_problem *shape) {
    const term_kind kind = c->op->type == &group_products_op  ? TERM_PRODUCT
                           : c->op->type == &group_squares_op ? TERM_SQUARE
                                                              : TERM_PLAIN;
    const int last = kind == TERM_PRODUCT;
    const group_sums_problem problem = {shape->outer,
                                        shape->length,
                                        shape->inner,
                                        kind,
                                        {input_data(c, 0), is_bf16(c, 0)},
                                        {input_data(c, last), is_bf16(c, last)},
                                        input_data(c, last + 1)};
    ISA_PICK(c->context.set, group_sums)(c->context.threads, &problem, c->result.data);
}

static coh_status run_reduce(const call *c) {
    const reduce_problem problem = reduce_problem_of(c);
    if (c->op->type->kind == OP_ARGMAX)
        argmax(&c->context, &problem, c->inputs[0].data, c->result.data);
    else if (op_sums_groups(c->op))
        run_group_sums(c, &problem);
    else
        reduce(&c->context, &problem, c->inputs[0].data, c->result.data);
    return COH_OK;
}

static size_t scratch_argsort(const call *c) {
    const reduce_problem problem = reduce_problem_of(c);
    return argsort_scratch(&c->context, &problem);
}

static coh_status run_argsort(const call *c) {
    const reduce_problem problem = reduce_problem_of(c);
    argsort(&c->context, &problem, c->inputs[0].data, c->result.data);
    return COH_OK;
}

static coh_status run_piece_sums(const call *c) {
    const array *in = &c->inputs[0];
    const int64_t whole = in->shape.dims[0] / ROW_PIECE, rest = in->shape.dims[0] % ROW_PIECE;
    const size_t item = coh_dtype_size(in->dtype);
    reduce(&c->context, &(reduce_problem){OP_ADD, in->dtype, whole, ROW_PIECE, 1}, in->data,
           c->result.data);
    if (rest)
        reduce(&c->context, &(reduce_problem){OP_ADD, in->dtype, 1, rest, 1},
               (char *)in->data + whole * ROW_PIECE * item, (char *)c->result.data + whole * item);
    return COH_OK;
}

static matmul_problem matmul_problem_of(const call *c) {
    const coh_shape *result = &c->result.shape;
    const int last = result->rank - 1;
    return (matmul_problem){.batch = shape_span(result, 0, last - 1),
                            .m = result->dims[last - 1],
                            .n = result->dims[last],
                            .k = c->inputs[0].shape.dims[last - c->op->transpose_a],
                            .transpose_a = c->op->transpose_a,
                            .transpose_b = c->op->transpose_b,
                            .shares = c->shares,
                            .share_count = c->shares ? c->terms : 0,
                            .a_is_bf16 = is_bf16(c, 0),
                            .b_is_bf16 = is_bf16(c, 1)};
}

static size_t scratch_matmul(const call *c) {
    const matmul_problem problem = matmul_problem_of(c);
    if (c->result.dtype == COH_FLOAT64)
        return ISA_PICK(c->context.set, matmul_f64)(&c->context, &problem, NULL, NULL, NULL);
    return matmul_scratch(&c->context, &problem);
}

static coh_status run_matmul(const call *c) {
    const matmul_problem problem = matmul_problem_of(c);
    if (c->result.dtype == COH_FLOAT64)
        ISA_PICK(c->context.set, matmul_f64)
    (&c->context, &problem, c->inputs[0].data, c->inputs[1].data, c->epilogue);
    else matmul(&c->context, &problem, c->inputs[0].data, c->inputs[1].data, c->epilogue);
    return COH_OK;
}

static conv_pass conv_pass_of(const call *c) {
    const op_kind kind = c->op->type->kind;
    return kind == OP_CONV              ? CONV_FORWARD
           : kind == OP_CONV_INPUT_GRAD ? CONV_INPUT_GRAD
                                        : CONV_FILTER_GRAD;
}

static conv_problem conv_problem_of(const call *c) {
    const conv_pass pass = conv_pass_of(c);
    const int64_t *input = (pass == CONV_INPUT_GRAD ? &c->result : &c->inputs[0])->shape.dims;
    const int64_t *filter = (pass == CONV_FILTER_GRAD ? &c->result : &c->inputs[1])->shape.dims;
    return (conv_problem){.images = input[0],
                          .in_channels = input[3],
                          .out_channels = filter[3],
                          .groups = input[3] / filter[2],
                          .window = c->op->window,
                          .a_is_bf16 = is_bf16(c, 0),
                          .b_is_bf16 = is_bf16(c, 1)};
}

static size_t scratch_conv(const call *c) {
    const conv_problem problem = conv_problem_of(c);
    return conv_scratch(&c->context, &problem, conv_pass_of(c));
}

static coh_status run_conv(const call *c) {
    const conv_problem problem = conv_problem_of(c);
    conv(&c->context, &problem, conv_pass_of(c), c->inputs[0].data, c->inputs[1].data, c->epilogue);
    return COH_OK;
}

double call_multiply_adds(const call *c) {
    const op_kind kind = c->op->type->kind;
    if (kind == OP_MATMUL)
        return (double)shape_count(&c->result.shape) * (double)matmul_problem_of(c).k;
    if (op_is_attention(kind))
        return attention_multiply_adds(c);
    if (kind < OP_CONV || kind > OP_CONV_FILTER_GRAD)
        return 0;
    const conv_problem problem = conv_problem_of(c);
    return conv_multiply_adds(&c->context, &problem, conv_pass_of(c));
}

static pool_pass pool_pass_of(const call *c) {
    switch (c->op->type->kind) {
    case OP_MAX_POOL:
        return POOL_MAX;
    case OP_MAX_POOL_GRAD:
        return POOL_MAX_GRAD;
    case OP_MAX_POOL_PICK:
        return POOL_MAX_PICK;
    case OP_AVERAGE_POOL:
        return POOL_AVERAGE;
    default:
        return POOL_AVERAGE_GRAD;
    }
}

static pool_problem pool_problem_of(const call *c) {
    return (pool_problem){c->result.shape.dims[0], c->result.shape.dims[3], c->op->window,
                          is_bf16(c, 0), is_bf16(c, 1)};
}

static size_t scratch_pool(const call *c) {
    const pool_problem problem = pool_problem_of(c);
    return pool_scratch(&c->context, &problem, pool_pass_of(c));
}

static coh_status run_pool(const call *c) {
    const pool_problem problem = pool_problem_of(c);
    pool(&c->context, &problem, pool_pass_of(c), input_data(c, 0), input_data(c, 1), c->epilogue);
    return COH_OK;
}

static coh_status run_range(const call *c) {
    for (int64_t i = 0; i < c->result.shape.dims[0]; i++)
        ((int32_t *)c->result.data)[i] = (int32_t)i;
    return COH_OK;
}

static size_t scratch_random(const call *c) {
    return random_scratch(&c->context);
}

static coh_status run_random(const call *c) {
    const int64_t count = shape_count(&c->result.shape);
    random_stream(&c->context, c->result.dtype, *(const uint64_t *)c->inputs[0].data,
                  c->batch_axes ? count / c->rows[ROWS_HERE] * c->rows[ROWS_BEFORE] : c->op->start,
                  count, c->epilogue);
    return COH_OK;
}

static coh_status run_rows(const call *c) {
    *(int64_t *)c->result.data = c->rows[c->op->index];
    return COH_OK;
}

static coh_status run_replica_id(const call *c) {
    *(int32_t *)c->result.data = c->replica;
    return COH_OK;
}

static size_t scratch_sum(const call *c) {
    return tree_sum_scratch(&c->context, c->terms);
}

static coh_status run_sum(const call *c) {
    tree_sum(&c->context, c->result.dtype, c->summands, c->terms, c->first, c->count, c->epilogue);
    return COH_OK;
}

static coh_status run_check(const call *c) {
    const char *truth = c->inputs[0].data, *message = c->inputs[2].data;
    const char *failed = memchr(truth, 0, shape_count(&c->inputs[0].shape));
    *(bool *)c->result.data = !failed;
    if (!failed)
        return COH_OK;
    const array *shown = &c->inputs[1];
    return fail_check(c->op, message, shown->dtype,
                      (const char *)shown->data + (failed - truth) * coh_dtype_size(shown->dtype));
}

const lowering *lowering_of(op_kind kind) {
    static const lowering table[OP_COUNT] = {
        [OP_TRANSPOSE] = {.run = run_transpose},
        [OP_SLICE] = {.run = run_slice},
        [OP_UNSLICE] = {.run = run_unslice},
        [OP_CONCATENATE] = {.run = run_concatenate},
        [OP_GATHER] = {.run = run_gather},
        [OP_SCATTER_ADD] = {.run = run_gather},
        [OP_LOOKUP] = {.run = run_lookup},
        [OP_REDUCE_SUM] = {.run = run_reduce, scratch_reduce},
        [OP_REDUCE_PROD] = {.run = run_reduce, scratch_reduce},
        [OP_REDUCE_MAX] = {.run = run_reduce, scratch_reduce},
        [OP_REDUCE_MIN] = {.run = run_reduce, scratch_reduce},
        [OP_ARGMAX] = {.run = run_reduce},
        [OP_ARGSORT] = {.run = run_argsort, scratch_argsort},
        [OP_MATMUL] = {run_matmul, scratch_matmul, .streams = true},
        [OP_CONV] = {run_conv, scratch_conv, .streams = true},
        [OP_CONV_INPUT_GRAD] = {run_conv, scratch_conv, .streams = true},
        [OP_CONV_FILTER_GRAD] = {run_conv, scratch_conv, .streams = true},
        [OP_MAX_POOL] = {run_pool, scratch_pool, .streams = true},
        [OP_MAX_POOL_GRAD] = {run_pool, scratch_pool, .streams = true},
        [OP_MAX_POOL_PICK] = {run_pool, scratch_pool, .streams = true},
        [OP_AVERAGE_POOL] = {run_pool, scratch_pool, .streams = true},
        [OP_AVERAGE_POOL_GRAD] = {run_pool, scratch_pool, .streams = true},
        [OP_ATTENTION] = {.run = run_attention, scratch_attention},
        [OP_ATTENTION_GRAD] = {.run = run_attention, scratch_attention},
        [OP_RANGE] = {.run = run_range},
        [OP_RANDOM] = {run_random, scratch_random, .streams = true},
        [OP_ROWS] = {.run = run_rows},
        [OP_REPLICA_ID] = {.run = run_replica_id},
        [OP_ALL_REDUCE] = {run_sum, scratch_sum, .streams = true},
        [OP_REDUCE_SCATTER] = {run_sum, scratch_sum, .streams = true},
        [OP_PIECE_SUMS] = {.run = run_piece_sums},
        [OP_CHECK] = {.run = run_check},
    };
    return &table[kind];
}
