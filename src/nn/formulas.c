#include "nn/formulas.h"

#include "graph/logits.h"
#include "nn/layer.h"
#include "tensor/dtype.h"

static int promotion_rank(coh_dtype dtype) {
    return dtype == COH_BOOL ? 0 : 16 * dtype_is_float(dtype) + (int)coh_dtype_size(dtype);
}

coh_dtype promote_types(coh_dtype a, coh_dtype b) {
    if (!a || !b)
        return a ? a : b;
    if (a != b && promotion_rank(a) == promotion_rank(b))
        return dtype_is_float(a) ? COH_FLOAT32 : coh_dtype_size(a) < 4 ? COH_INT32 : COH_INT64;
    return promotion_rank(a) < promotion_rank(b) ? b : a;
}

coh_tensor *promote_tensors(const coh_tensor *tensors, int count) {
    coh_dtype dtype = COH_BOOL;
    for (int i = 0; i < count; i++)
        dtype = promote_types(dtype, coh_dtype_of(tensors[i]));
    coh_tensor *promoted = scoped_tensors((size_t)count);
    for (int i = 0; promoted && i < count; i++)
        promoted[i] = coh_cast(tensors[i], dtype);
    return promoted;
}

coh_tensor unit_length(coh_tensor x, coh_axes axes, double epsilon) {
    axes.keep_dims = true;
    const coh_tensor squares = coh_sum(coh_square(x), axes);
    return coh_mul(x, coh_rsqrt(coh_maximum(squares, coh_scalar(epsilon * epsilon))));
}

coh_tensor cosine_between(coh_tensor a, coh_tensor b, int axis) {
    const coh_tensor direction = unit_length(a, COH_AXES(axis), KERAS_EPSILON);
    return coh_sum(coh_mul(direction, unit_length(b, COH_AXES(axis), KERAS_EPSILON)),
                   COH_AXES(axis));
}

coh_tensor logits_of(coh_tensor probabilities) {
    coh_tensor logits = logits_behind(probabilities, LOGITS_OF_SIGMOID);
    for (int axis = 0; !logits.id && axis < coh_rank(probabilities); axis++)
        logits = logits_behind(probabilities, axis);
    return logits;
}

coh_activation activation_behind(coh_tensor x) {
    if (logits_behind(x, LOGITS_OF_SIGMOID).id)
        return COH_SIGMOID;
    return logits_of(x).id ? COH_SOFTMAX : COH_LINEAR;
}

coh_tensor softmax_over(coh_tensor x, coh_axes axes) {
    if (axes.count == 1)
        return coh_softmax(x, axes.axes[0]);
    axes.keep_dims = true;
    const coh_tensor powers = coh_exp(coh_sub(x, coh_stop_gradient(coh_max(x, axes))));
    return coh_div(powers, coh_sum(powers, axes));
}
