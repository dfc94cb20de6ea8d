/* Gradients, updates and copies of whole lists of weights. */
#include "base/error.h"
#include "nn/arithmetic.h"
#include "tensor/tensor.h"

#include <cohort/weights.h>

static coh_status check_list(coh_weights list) {
    return list.count < 0 || !list.items ? error_invalid("the list of weights") : COH_OK;
}

static coh_status check_pair(coh_weights first, coh_weights second) {
    TRY(check_list(first));
    TRY(check_list(second));
    if (first.count != second.count)
        return coh_fail(COH_ERROR_SHAPE, "one list has %d tensors, and the other %d", first.count,
                        second.count);
    return COH_OK;
}

coh_weights coh_gradients_of(coh_tape *tape, coh_tensor loss, coh_weights weights) {
    coh_tensor *gradients =
        check_list(weights) == COH_OK ? scoped_tensors((size_t)weights.count) : NULL;
    if (!gradients || coh_gradients(tape, loss, weights.items, weights.count, gradients) != COH_OK)
        return (coh_weights){0};
    return (coh_weights){weights.count, gradients};
}

coh_status coh_optimizer_apply(coh_optimizer *optimizer, coh_weights gradients,
                               coh_weights weights) {
    TRY(check_pair(gradients, weights));
    return coh_apply_gradients(optimizer, gradients.items, weights.items, weights.count);
}

coh_status coh_minimize(coh_optimizer *optimizer, coh_tape *tape, coh_tensor loss,
                        coh_weights weights) {
    return coh_optimizer_apply(optimizer, coh_gradients_of(tape, loss, weights), weights);
}

static coh_status check_alike(coh_weights to, coh_weights from) {
    TRY(check_pair(to, from));
    for (int i = 0; i < to.count; i++) {
        if (!coh_is_variable(to.items[i]) || !coh_is_valid(from.items[i]))
            return error_invalid("a weight");
        const coh_spec wanted = {coh_dtype_of(to.items[i]), coh_shape_of(to.items[i])};
        const coh_spec given = {coh_dtype_of(from.items[i]), coh_shape_of(from.items[i])};
        if (!spec_equal(&wanted, &given))
            return coh_fail(COH_ERROR_SHAPE, "weight %d, '%s', is %s, but its source is %s", i,
                            coh_variable_name(to.items[i]), describe_spec(&wanted).text,
                            describe_spec(&given).text);
    }
    return COH_OK;
}

coh_status coh_average_weights(coh_weights to, coh_weights from, double share) {
    if (!(share >= 0 && share <= 1))
        return coh_fail(COH_ERROR_ARGUMENT, "the share must be from 0 to 1, not %g", share);
    TRY(check_alike(to, from));
    for (int i = 0; i < to.count; i++) {
        const coh_scope scope = coh_scope_begin();
        const coh_tensor old = to.items[i];
        coh_tensor value = from.items[i];
        if (share < 1 && dtype_is_float(coh_dtype_of(old)))
            value = coh_add(old, times(coh_sub(value, old), share));
        const coh_status status = coh_assign(old, value);
        coh_scope_end(scope);
        TRY(status);
    }
    return COH_OK;
}

coh_status coh_copy_weights(coh_weights to, coh_weights from) {
    return coh_average_weights(to, from, 1);
}
