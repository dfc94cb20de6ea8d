#include "nn/layers/gamma_beta.h"

#include "nn/initializer.h"
#include "tensor/tensor.h"

#include <math.h>

void gamma_beta_map(config *c, gamma_beta parts) {
    config_number(c, "epsilon", parts.epsilon);
    config_bool(c, "center", parts.center);
    config_bool(c, "scale", parts.scale);
    weight_map(c, parts.beta);
    weight_map(c, parts.gamma);
}

coh_status gamma_beta_prepare(coh_layer *self, gamma_beta parts) {
    if (!(*parts.epsilon >= 0 && isfinite(*parts.epsilon)))
        return coh_fail(COH_ERROR_ARGUMENT, "epsilon must be at least 0, not %g", *parts.epsilon);
    TRY(initializer_prepare(self, parts.gamma.initializer, COH_ONES));
    return initializer_prepare(self, parts.beta.initializer, COH_ZEROS);
}

coh_status gamma_beta_add_weights(coh_layer *self, gamma_beta parts, coh_shape shape) {
    if (*parts.scale)
        TRY(weight_add(self, "gamma", shape, parts.gamma));
    return *parts.center ? weight_add(self, "beta", shape, parts.beta) : COH_OK;
}

coh_status shape_along(const coh_spec *input, unsigned axes, coh_shape *shape) {
    *shape = (coh_shape){0};
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (axes >> axis & 1)
            TRY(layer_fixed_extent(input, axis, &shape->dims[shape->rank++]));
    return COH_OK;
}

coh_tensor spread_along(coh_tensor weight, coh_tensor x, unsigned axes) {
    const coh_shape input = coh_shape_of(x), own = coh_shape_of(weight);
    coh_shape spread = {0}, met = {0};
    for (int axis = 0; axis < input.rank; axis++) {
        if (axes >> axis & 1)
            met.dims[met.rank++] = input.dims[axis];
        if (met.rank)
            spread.dims[spread.rank++] = axes >> axis & 1 ? input.dims[axis] : 1;
    }
    if (shape_equal(&met, &own))
        return coh_reshape(weight, spread);
    return FAIL_TENSOR(COH_ERROR_SHAPE, "it was built for features of shape %s, not %s",
                       describe_shape(&own).text, describe_shape(&met).text);
}

coh_tensor gamma_beta_inverse_deviation(gamma_beta parts, coh_tensor variance) {
    return coh_rsqrt(coh_add(variance, coh_scalar(*parts.epsilon)));
}

coh_tensor gamma_beta_scale(const coh_layer *self, gamma_beta parts, coh_tensor x, coh_tensor input,
                            unsigned axes) {
    return *parts.scale ? coh_mul(x, spread_along(layer_variable(self, 0), input, axes)) : x;
}

coh_tensor gamma_beta_shift(const coh_layer *self, gamma_beta parts, coh_tensor x, unsigned axes) {
    const size_t beta = *parts.scale ? 1 : 0;
    return *parts.center ? coh_add(x, spread_along(layer_variable(self, beta), x, axes)) : x;
}
