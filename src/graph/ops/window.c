/* Convolution and pooling. The primitives are two-dimensional; a sequence is an image of one row.
 */
#include "base/error.h"
#include "base/integers.h"
#include "base/options.h"
#include "graph/op.h"

DEFINE_OPTIONS(window, .padding = COH_VALID);

static const op_type conv_op, conv_input_grad_op, conv_filter_grad_op;
static const op_type max_pool_grad_op, max_pool_pick_op, average_pool_op, average_pool_grad_op;

/* Another op over the same window, with a result shaped like `input`. */
static coh_tensor transposed(const op_record *applied, int input, const op_type *type, coh_tensor a,
                             coh_tensor b) {
    const coh_spec spec = spec_of(applied->inputs[input]);
    const int count = type == &average_pool_op || type == &average_pool_grad_op ? 1 : 2;
    return op_apply_to(&(op){type, .window = applied->op.window}, &spec, (coh_tensor[]){a, b},
                       count);
}

/* A convolution ties an input, a filter and an output together, and each of its three passes gives
 * one of them from the other two. So each pass's gradients are the other two passes. */
static coh_tensor conv_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const coh_tensor other = applied->inputs[1 - input];
    switch (applied->op.type->kind) {
    case OP_CONV:
        return input == 0 ? transposed(applied, 0, &conv_input_grad_op, upstream, other)
                          : transposed(applied, 1, &conv_filter_grad_op, other, upstream);
    case OP_CONV_INPUT_GRAD:
        return transposed(applied, input, input == 0 ? &conv_op : &conv_filter_grad_op, upstream,
                          other);
    default:
        return transposed(applied, input, input == 0 ? &conv_input_grad_op : &conv_op, other,
                          upstream);
    }
}

static coh_tensor max_pool_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const op_kind kind = applied->op.type->kind;
    if (kind != OP_MAX_POOL && input == 0)
        return coh_zeros_like(applied->inputs[0]); /* it only chooses the places */
    return transposed(applied, input,
                      kind == OP_MAX_POOL_GRAD ? &max_pool_pick_op : &max_pool_grad_op,
                      applied->inputs[0], upstream);
}

static coh_tensor average_pool_gradient(const op_record *applied, int input, coh_tensor upstream) {
    const bool is_forward = applied->op.type->kind == OP_AVERAGE_POOL;
    return transposed(applied, input, is_forward ? &average_pool_grad_op : &average_pool_op,
                      upstream, INVALID_TENSOR);
}

static const op_type conv_op = {OP_CONV, "conv", conv_gradient};
static const op_type conv_input_grad_op = {OP_CONV_INPUT_GRAD, "conv_transpose", conv_gradient};
static const op_type conv_filter_grad_op = {OP_CONV_FILTER_GRAD, "conv_filter_grad", conv_gradient};
static const op_type max_pool_op = {OP_MAX_POOL, "max_pool", max_pool_gradient};
static const op_type max_pool_grad_op = {OP_MAX_POOL_GRAD, "max_pool_grad", max_pool_gradient};
static const op_type max_pool_pick_op = {OP_MAX_POOL_PICK, "max_pool_pick", max_pool_gradient};
static const op_type average_pool_op = {OP_AVERAGE_POOL, "average_pool", average_pool_gradient};
static const op_type average_pool_grad_op = {OP_AVERAGE_POOL_GRAD, "average_pool_grad",
                                             average_pool_gradient};

static int64_t pair_value(const int pair[2], int i, int64_t otherwise) {
    return pair[i] ? pair[i] : pair[0] ? pair[0] : otherwise;
}

/* Completes spatial axis i, whose input, taps, stride and dilation are set. */
static bool place_window(window_axis *axis, const coh_window_options *options, int i) {
    const int64_t reach = (axis->taps - 1) * axis->dilation;
    const int64_t length = axis->input + options->pad_before[i] + options->pad_after[i];
    int64_t total = options->padding == COH_CAUSAL ? reach : 0;
    axis->padding = options->pad_before[i] + total;
    if (options->padding == COH_SAME) {
        total = max64((ceil_div(length, axis->stride) - 1) * axis->stride + reach + 1 - length, 0);
        axis->padding += total / 2;
    }
    axis->output = (length + total - reach - 1) / axis->stride + 1;
    return length + total > reach;
}

/* The window over an input of `shape`. `taps` has an extent for each spatial axis. */
static coh_status make_window(const char *name, const coh_shape *shape, const int64_t *taps,
                              const coh_window_options *options, bool is_pooling, window *result) {
    if ((unsigned)options->padding > COH_CAUSAL)
        return coh_fail(COH_ERROR_ARGUMENT, "%s: %d is no kind of padding", name, options->padding);
    const int spatial = shape->rank - 2;
    result->height = (window_axis){1, 1, 1, 1, 1, 0};
    for (int i = 0; i < spatial; i++) {
        window_axis *axis = i + 1 < spatial ? &result->height : &result->width;
        *axis = (window_axis){.input = shape->dims[1 + i],
                              .taps = taps[i],
                              .stride = pair_value(options->strides, i, is_pooling ? taps[i] : 1),
                              .dilation = pair_value(options->dilation, i, 1)};
        if (min64(axis->taps, min64(axis->stride, axis->dilation)) < 1 || axis->taps > INT32_MAX ||
            min64(options->pad_before[i], options->pad_after[i]) < 0)
            return coh_fail(COH_ERROR_ARGUMENT,
                            "%s: the window, strides and dilation must be positive, and padding "
                            "not negative",
                            name);
        if (is_pooling && axis->dilation != 1)
            return coh_fail(COH_ERROR_ARGUMENT, "%s: takes no dilation", name);
        if (!place_window(axis, options, i)) {
            const coh_shape extents = {spatial, {taps[0], taps[spatial - 1]}};
            return coh_fail(COH_ERROR_SHAPE, "%s: a window of %s does not fit the input's shape %s",
                            name, describe_shape(&extents).text, describe_shape(shape).text);
        }
        if (is_pooling && (axis->padding >= axis->taps ||
                           (axis->output - 1) * axis->stride >= axis->padding + axis->input))
            return coh_fail(COH_ERROR_ARGUMENT, "%s: a window would cover only padding", name);
    }
    return COH_OK;
}

static coh_status check_images(const char *name, const coh_shape *shape) {
    TRY(shape_check(shape, true));
    if ((shape->rank == 3 || shape->rank == 4) && shape_batch_axes(shape) <= 1 &&
        shape_span(shape, 1, shape->rank) > 0)
        return COH_OK;
    return coh_fail(COH_ERROR_SHAPE,
                    "%s: needs (batch, height, width, channels) or (batch, width, channels), but "
                    "the shape is %s",
                    name, describe_shape(shape).text);
}

static coh_shape output_shape(const coh_shape *input, const window *slide, int64_t channels) {
    const coh_shape shape =
        COH_SHAPE(input->dims[0], slide->height.output, slide->width.output, channels);
    return input->rank == 3 ? shape_remove(&shape, 1) : shape;
}

/* Applies a primitive to images and perhaps a filter, which may lack the height axis. */
static coh_tensor apply(const op *what, coh_shape result, const tensor *images,
                        const tensor *filter) {
    coh_tensor inputs[] = {images->handle, tensor_handle(filter)};
    const coh_dtype dtype = images->spec.dtype;
    if (filter && filter->spec.dtype != dtype)
        return OP_FAIL("%s: %s and %s differ in type; convert one with coh_cast", what->type->name,
                       describe_spec(&images->spec).text, describe_spec(&filter->spec).text);
    if (dtype == COH_FLOAT64)
        return FAIL_TENSOR(COH_ERROR_UNSUPPORTED, "%s: float64 is not supported", what->type->name);
    const bool is_sequence = result.rank == 3;
    if (is_sequence) {
        result = shape_insert(&result, 1, 1);
        inputs[0] = coh_expand_dims(inputs[0], 1);
        inputs[1] = filter ? coh_expand_dims(inputs[1], 0) : INVALID_TENSOR;
    }
    const coh_tensor made = op_apply_to(what, &(coh_spec){dtype, result}, inputs, filter ? 2 : 1);
    return is_sequence ? coh_squeeze(made, 1) : made;
}

/* Sets the window of a convolution over an input of `shape`, and gives the output's shape. */
static coh_status plan_conv(op *what, const coh_shape *shape, const tensor *filter,
                            const coh_window_options *given, coh_shape *output) {
    const char *name = what->type->name;
    const coh_window_options options = window_options(given);
    TRY(op_require_float(name, filter));
    TRY(check_images(name, shape));
    const coh_shape *taps = &filter->spec.shape;
    const int last = shape->rank - 1;
    if (taps->rank != shape->rank || shape_batch_axes(taps) || shape_count(taps) == 0 ||
        shape->dims[last] % taps->dims[last - 1] != 0 ||
        taps->dims[last] % (shape->dims[last] / taps->dims[last - 1]) != 0)
        return coh_fail(COH_ERROR_SHAPE, "%s: the input's shape %s does not suit the filter's %s",
                        name, describe_shape(shape).text, describe_shape(taps).text);
    TRY(make_window(name, shape, taps->dims, &options, false, &what->window));
    *output = output_shape(shape, &what->window, taps->dims[last]);
    return COH_OK;
}

coh_tensor coh_conv_with(coh_tensor x, coh_tensor filter, const coh_window_options *options) {
    const tensor *images = op_operand(x), *weights = op_operand(filter);
    op what = {.type = &conv_op};
    coh_shape output;
    if (!images || !weights || op_require_float("conv", images) != COH_OK ||
        plan_conv(&what, &images->spec.shape, weights, options, &output) != COH_OK)
        return INVALID_TENSOR;
    return apply(&what, output, images, weights);
}

coh_tensor coh_conv_transpose_with(coh_tensor x, coh_tensor filter, coh_shape shape,
                                   const coh_window_options *options) {
    const tensor *images = op_operand(x), *weights = op_operand(filter);
    op what = {.type = &conv_input_grad_op};
    coh_shape output;
    if (!images || !weights || op_require_float("conv_transpose", images) != COH_OK)
        return INVALID_TENSOR;
    if (shape.dims[0] == COH_BATCH)
        shape.dims[0] = images->spec.shape.dims[0];
    if (plan_conv(&what, &shape, weights, options, &output) != COH_OK)
        return INVALID_TENSOR;
    if (!shape_equal(&output, &images->spec.shape))
        return OP_FAIL("conv_transpose: the convolution takes shape %s to %s, but the input is %s",
                       describe_shape(&shape).text, describe_shape(&output).text,
                       describe_shape(&images->spec.shape).text);
    return apply(&what, shape, images, weights);
}

static coh_tensor pool(const op_type *type, coh_tensor x, const coh_window_options *given) {
    const coh_window_options options = window_options(given);
    const int64_t taps[COH_MAX_RANK] = {pair_value(options.window, 0, 2),
                                        pair_value(options.window, 1, 2)};
    const tensor *images = op_operand(x);
    const coh_shape *shape = images ? &images->spec.shape : NULL;
    op what = {.type = type};
    if (!images || op_require_float(type->name, images) != COH_OK ||
        check_images(type->name, shape) != COH_OK ||
        make_window(type->name, shape, taps, &options, true, &what.window) != COH_OK)
        return INVALID_TENSOR;
    return apply(&what, output_shape(shape, &what.window, shape->dims[shape->rank - 1]), images,
                 NULL);
}

coh_tensor coh_max_pool_with(coh_tensor x, const coh_window_options *options) {
    return pool(&max_pool_op, x, options);
}

coh_tensor coh_average_pool_with(coh_tensor x, const coh_window_options *options) {
    return pool(&average_pool_op, x, options);
}
