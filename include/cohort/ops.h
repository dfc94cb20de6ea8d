/* Operations on tensors. Each runs at once, or is recorded if a function is being traced. */
#ifndef COHORT_OPS_H
#define COHORT_OPS_H

#include <cohort/tensor.h>

COH_BEGIN_DECLS

/* Making tensors. While tracing, a shape may have a batch axis. */
COH_API coh_tensor coh_full(coh_dtype dtype, coh_shape shape, double value);
COH_API coh_tensor coh_zeros(coh_dtype dtype, coh_shape shape);
COH_API coh_tensor coh_ones(coh_dtype dtype, coh_shape shape);
COH_API coh_tensor coh_zeros_like(coh_tensor x);
COH_API coh_tensor coh_ones_like(coh_tensor x);
/* 0, 1, ..., count - 1 as int32. */
COH_API coh_tensor coh_range(int64_t count);
/* An axis's length as an int64 scalar: unlike coh_dim, it counts the rows of a batch axis. */
COH_API coh_tensor coh_extent(coh_tensor x, int axis);

/* Arithmetic. Operands have one type and broadcast as in NumPy. Integers wrap around. */
COH_API coh_tensor coh_add(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_sub(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_mul(coh_tensor a, coh_tensor b);
/* These two round the quotient down, as Python does. For integers, a zero divisor gives 0. */
COH_API coh_tensor coh_floor_div(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_mod(coh_tensor a, coh_tensor b);
/* NaN wins. Equal operands share the gradient. */
COH_API coh_tensor coh_maximum(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_minimum(coh_tensor a, coh_tensor b);
/* The gradient passes to x wherever low <= x <= high. */
COH_API coh_tensor coh_clip(coh_tensor x, coh_tensor low, coh_tensor high);
COH_API coh_tensor coh_neg(coh_tensor x);
COH_API coh_tensor coh_abs(coh_tensor x);
COH_API coh_tensor coh_sign(coh_tensor x);
COH_API coh_tensor coh_square(coh_tensor x);

/* Integers' bits. A right shift keeps the sign. A count that is negative, or not below the type's
 * width, shifts everything out. */
COH_API coh_tensor coh_bitwise_and(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_bitwise_or(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_bitwise_xor(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_shift_left(coh_tensor x, coh_tensor count);
COH_API coh_tensor coh_shift_right(coh_tensor x, coh_tensor count);
/* The same bits as another type of that size, which is not bool. */
COH_API coh_tensor coh_bitcast(coh_tensor x, coh_dtype dtype);

/* Functions of floats. */
COH_API coh_tensor coh_div(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_pow(coh_tensor base, coh_tensor exponent);
COH_API coh_tensor coh_sqrt(coh_tensor x);
COH_API coh_tensor coh_rsqrt(coh_tensor x);
COH_API coh_tensor coh_exp(coh_tensor x);
COH_API coh_tensor coh_expm1(coh_tensor x);
COH_API coh_tensor coh_log(coh_tensor x);
COH_API coh_tensor coh_log1p(coh_tensor x);
COH_API coh_tensor coh_sin(coh_tensor x);
COH_API coh_tensor coh_cos(coh_tensor x);
COH_API coh_tensor coh_atan2(coh_tensor y, coh_tensor x);
COH_API coh_tensor coh_tanh(coh_tensor x);
COH_API coh_tensor coh_erf(coh_tensor x);
COH_API coh_tensor coh_floor(coh_tensor x);
COH_API coh_tensor coh_ceil(coh_tensor x);
/* Halves go to the even neighbour. */
COH_API coh_tensor coh_round(coh_tensor x);
COH_API coh_tensor coh_relu(coh_tensor x);
COH_API coh_tensor coh_sigmoid(coh_tensor x);
COH_API coh_tensor coh_softplus(coh_tensor x);
COH_API coh_tensor coh_softmax(coh_tensor x, int axis);
COH_API coh_tensor coh_log_softmax(coh_tensor x, int axis);

/* Comparisons and logic, giving bool. */
COH_API coh_tensor coh_equal(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_not_equal(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_less(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_less_equal(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_greater(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_greater_equal(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_is_nan(coh_tensor x);
COH_API coh_tensor coh_is_finite(coh_tensor x);
COH_API coh_tensor coh_logical_and(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_logical_or(coh_tensor a, coh_tensor b);
COH_API coh_tensor coh_logical_not(coh_tensor x);
COH_API coh_tensor coh_where(coh_tensor condition, coh_tensor if_true, coh_tensor if_false);

/* A float becomes an integer by dropping its fraction; it saturates, and NaN gives 0. */
COH_API coh_tensor coh_cast(coh_tensor x, coh_dtype dtype);
/* The same values, through which no gradient flows. */
COH_API coh_tensor coh_stop_gradient(coh_tensor x);

/* Fails with `status` and `message` unless `condition` is true everywhere. "{}" in the message
 * stands for the element of `shown` at the first false place. A traced function checks each time it
 * runs, and changes no variable if a check fails. */
COH_API coh_status coh_check(coh_tensor condition, coh_tensor shown, coh_status status,
                             const char *message);

/* Reductions. Inside a replica they cover that replica's rows; see replica.h for the rest. */

/* COH_AXES(0, 1) drops those axes, COH_KEPT_AXES(0, 1) leaves them with length 1, and COH_ALL_AXES
 * gives a scalar. */
typedef struct coh_axes {
    int count; /* negative for all */
    int axes[COH_MAX_RANK];
    bool keep_dims;
} coh_axes;

/* The sum, mean and product along the axes. */
COH_API coh_tensor coh_sum(coh_tensor x, coh_axes axes);
COH_API coh_tensor coh_mean(coh_tensor x, coh_axes axes);
COH_API coh_tensor coh_prod(coh_tensor x, coh_axes axes);
/* Of no elements, these give the type's lowest and highest value. */
COH_API coh_tensor coh_max(coh_tensor x, coh_axes axes);
COH_API coh_tensor coh_min(coh_tensor x, coh_axes axes);
COH_API coh_tensor coh_any(coh_tensor x, coh_axes axes);
COH_API coh_tensor coh_all(coh_tensor x, coh_axes axes);
COH_API coh_tensor coh_logsumexp(coh_tensor x, coh_axes axes);
/* How many elements a reduction over these axes covers, as an int64 scalar. */
COH_API coh_tensor coh_count(coh_tensor x, coh_axes axes);
/* The first place of the extreme, as int32. */
COH_API coh_tensor coh_argmax(coh_tensor x, int axis);
COH_API coh_tensor coh_argmin(coh_tensor x, int axis);

/* Along an axis that is not the batch axis. */

/* Each element is the sum or product of those up to it. */
COH_API coh_tensor coh_cumsum(coh_tensor x, int axis);
COH_API coh_tensor coh_cumprod(coh_tensor x, int axis);
/* The elements in rising order, or their places as int32. Equals keep their order; NaN is last. */
COH_API coh_tensor coh_sort(coh_tensor x, int axis);
COH_API coh_tensor coh_argsort(coh_tensor x, int axis);
/* The k largest along the last axis, largest first. `indices` gets their places, or is NULL. */
COH_API coh_tensor coh_top_k(coh_tensor x, int64_t k, coh_tensor *indices);

/* Moving elements. A batch axis can be moved, merged with the axes after it and split again, but
 * not sliced or padded. */

/* One extent may be -1, for whatever is left. Beside COH_BATCH, the last -1 is that one. */
COH_API coh_tensor coh_reshape(coh_tensor x, coh_shape shape);
COH_API coh_tensor coh_expand_dims(coh_tensor x, int axis);
COH_API coh_tensor coh_squeeze(coh_tensor x, int axis);
/* Axis i of the result is axis order[i] of x. COH_ALL_AXES reverses them. */
COH_API coh_tensor coh_transpose(coh_tensor x, coh_axes order);
COH_API coh_tensor coh_move_axis(coh_tensor x, int from, int to);
COH_API coh_tensor coh_broadcast_to(coh_tensor x, coh_shape shape);

/* Python's x[start:stop:step] along one axis. COH_OPEN is an omitted start or stop. */
#define COH_OPEN INT64_MIN
COH_API coh_tensor coh_slice(coh_tensor x, int axis, int64_t start, int64_t stop);
COH_API coh_tensor coh_strided_slice(coh_tensor x, int axis, int64_t start, int64_t stop,
                                     int64_t step);
COH_API coh_tensor coh_pad(coh_tensor x, int axis, int64_t before, int64_t after, double value);
COH_API coh_tensor coh_concatenate(const coh_tensor *parts, int count, int axis);
COH_API coh_tensor coh_stack(const coh_tensor *parts, int count, int axis);
/* The reverse of coh_stack. `count` is the axis's length. */
COH_API coh_status coh_unstack(coh_tensor x, int axis, coh_tensor *parts, int count);
/* `length` elements along an axis, or x with `update` in their place. `start` is an integer scalar
 * that may change from run to run, and is clamped so that they fit. */
COH_API coh_tensor coh_dynamic_slice(coh_tensor x, int axis, coh_tensor start, int64_t length);
COH_API coh_tensor coh_dynamic_update_slice(coh_tensor x, int axis, coh_tensor start,
                                            coh_tensor update);

/* Indices are integers, and one outside 0 to length - 1 is an error. */

/* Replaces `axis` by the shape of `indices`. */
COH_API coh_tensor coh_gather(coh_tensor x, coh_tensor indices, int axis);
/* `indices` has the shape of x, except along `axis`. */
COH_API coh_tensor coh_take_along_axis(coh_tensor x, coh_tensor indices, int axis);
/* The reverse of a gather along axis 0: `rows` rows of zeros, with each update added to its row. */
COH_API coh_tensor coh_scatter_add(coh_tensor updates, coh_tensor indices, int64_t rows);
/* How an update joins its row. Of several that set one row, the last wins. */
typedef enum coh_scatter_mode {
    COH_SCATTER_SET,
    COH_SCATTER_ADD,
    COH_SCATTER_MUL,
    COH_SCATTER_MAX,
    COH_SCATTER_MIN,
} coh_scatter_mode;
/* x with the rows that `indices` names updated. `updates` broadcasts to a row for each index. */
COH_API coh_tensor coh_scatter(coh_tensor x, coh_tensor indices, coh_tensor updates,
                               coh_scatter_mode mode);
/* A new last axis of float32. Here an index outside the depth gives zeros. */
COH_API coh_tensor coh_one_hot(coh_tensor indices, int64_t depth);

/* Products, of one float type. */

/* As in NumPy: the last two axes multiply, the others broadcast, and a vector counts as one row or
 * column. */
COH_API coh_tensor coh_matmul(coh_tensor a, coh_tensor b);
/* The same with the last two axes of an operand swapped, at no cost. */
COH_API coh_tensor coh_matmul_transposed(coh_tensor a, coh_tensor b, bool transpose_a,
                                         bool transpose_b);
/* Einstein's summation as in NumPy, such as "bij,bjk->bik", with "..." and axes of length 1 that
 * broadcast. Operands are multiplied from left to right. */
COH_API coh_tensor coh_einsum(const char *equation, const coh_tensor *operands, int count);

/* Windows slide over [batch, width, channels] or [batch, height, width, channels], of any
 * float type but float64. */

/* The cells that are put around a window's input. */
typedef enum coh_padding {
    COH_VALID,  /* none */
    COH_SAME,   /* enough to give input / stride outputs, rounded up; an odd cell goes last */
    COH_CAUSAL, /* all of a window's reach goes first */
} coh_padding;

/* Pairs are {height, width}. In `window`, `strides` and `dilation`, one number serves both. */
typedef struct coh_window_options {
    size_t size;
    int window[2];   /* pooling only; 2 by default */
    int strides[2];  /* by default 1, or the window when pooling */
    int dilation[2]; /* convolution only; 1 by default */
    coh_padding padding;
    int pad_before[2], pad_after[2]; /* on top of `padding`; when pooling, less than a window */
} coh_window_options;
COH_API void coh_window_defaults(coh_window_options *options, size_t size);

/* The filter is [taps..., in_channels / groups, out_channels]; its shape sets the groups. */
COH_API coh_tensor coh_conv_with(coh_tensor x, coh_tensor filter,
                                 const coh_window_options *options);
/* The transpose of the convolution that takes an input of `shape` to the shape of x. */
COH_API coh_tensor coh_conv_transpose_with(coh_tensor x, coh_tensor filter, coh_shape shape,
                                           const coh_window_options *options);
/* Padding is never a maximum, and does not count in an average. */
COH_API coh_tensor coh_max_pool_with(coh_tensor x, const coh_window_options *options);
COH_API coh_tensor coh_average_pool_with(coh_tensor x, const coh_window_options *options);

COH_END_DECLS

/* Guards the value as coh_scalar does, unless a shape in braces hides it behind further commas. */
#define coh_full(...)                                                                       \
    COH_FULL_FORM_(__VA_ARGS__, (coh_full), (coh_full), (coh_full), (coh_full), (coh_full), \
                   (coh_full), (coh_full), (coh_full), (coh_full), (coh_full), (coh_full),  \
                   COH_FULL_, (coh_full), (coh_full), )                                     \
    (__VA_ARGS__)
#define COH_FULL_FORM_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, form, ...) form
#define COH_FULL_(dtype, shape, value) \
    coh_full_(dtype, shape, value, #value, COH_UNLESS_CONSTANT_(value), __LINE__)

#ifdef __cplusplus
extern "C++" {
template <typename... Axes> inline coh_axes coh_make_axes(bool keep_dims, Axes... axes) {
    return coh_axes{static_cast<int>(sizeof...(axes)), {static_cast<int>(axes)...}, keep_dims};
}
}
#define COH_AXES(...) coh_make_axes(false, __VA_ARGS__)
#define COH_KEPT_AXES(...) coh_make_axes(true, __VA_ARGS__)
#define COH_ALL_AXES (coh_axes{-1, {0}, false})
#else
#define COH_AXES(...) ((coh_axes){COH_COUNT(int, __VA_ARGS__), {__VA_ARGS__}, false})
#define COH_KEPT_AXES(...) ((coh_axes){COH_COUNT(int, __VA_ARGS__), {__VA_ARGS__}, true})
#define COH_ALL_AXES ((coh_axes){-1, {0}, false})

/* coh_conv(x, filter, .strides = 2, .padding = COH_SAME), coh_max_pool(x, .window = {3, 2}) */
#define coh_conv(...) COH_CHECKED_("**:" #__VA_ARGS__, (coh_tensor){0}, COH_CONV_(__VA_ARGS__, ))
#define coh_conv_transpose(...) \
    COH_CHECKED_("***:" #__VA_ARGS__, (coh_tensor){0}, COH_CONV_TRANSPOSE_(__VA_ARGS__, ))
#define coh_max_pool(...) \
    COH_CHECKED_("*ll:" #__VA_ARGS__, (coh_tensor){0}, COH_POOL_(coh_max_pool_with, __VA_ARGS__, ))
#define coh_average_pool(...)                          \
    COH_CHECKED_("*ll:" #__VA_ARGS__, (coh_tensor){0}, \
                 COH_POOL_(coh_average_pool_with, __VA_ARGS__, ))
#define COH_WINDOW_(...) COH_OPTIONS(coh_window_options, __VA_ARGS__)
#define COH_CONV_(x, filter, ...) COH_CALL(coh_conv_with(x, filter, COH_WINDOW_(__VA_ARGS__)))
#define COH_CONV_TRANSPOSE_(x, filter, shape, ...) \
    COH_CALL(coh_conv_transpose_with(x, filter, shape, COH_WINDOW_(__VA_ARGS__)))
#define COH_POOL_(pool, x, ...) COH_CALL(pool(x, COH_WINDOW_(__VA_ARGS__)))
#endif

#endif
