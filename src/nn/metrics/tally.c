#include "nn/metrics/tally.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/object.h"
#include "nn/arithmetic.h"
#include "tensor/shape.h"

#include <math.h>

static coh_status start(tally *self, coh_shape shape) {
    self->sum = coh_keep(coh_variable(coh_zeros(COH_FLOAT32, shape), .name = "total"));
    self->dropped = coh_keep(coh_variable(coh_zeros(COH_FLOAT32, shape), .name = "rounding"));
    if (coh_is_valid(self->sum) && coh_is_valid(self->dropped))
        return COH_OK;
    tally_release(self);
    return error_pending();
}

coh_status tally_add(tally *self, coh_tensor amounts) {
    if (!coh_is_valid(amounts))
        return error_invalid("a metric's update");
    const coh_shape shape = coh_shape_of(amounts);
    if (!is_given(self->sum))
        TRY(start(self, shape));
    const coh_shape kept = coh_shape_of(self->sum);
    if (!shape_equal(&shape, &kept))
        return coh_fail(COH_ERROR_SHAPE,
                        "the number of labels differs from that of earlier updates");
    const coh_tensor before = coh_read(self->sum), after = coh_add(before, amounts);
    TRY(coh_assign_add(self->dropped, coh_sub(amounts, coh_sub(after, before))));
    return coh_assign(self->sum, after);
}

coh_status tally_reset(tally *self) {
    if (!is_given(self->sum))
        return COH_OK;
    const coh_shape shape = coh_shape_of(self->sum);
    TRY(IN_SCOPE(coh_assign(self->sum, coh_zeros(COH_FLOAT32, shape))));
    return IN_SCOPE(coh_assign(self->dropped, coh_zeros(COH_FLOAT32, shape)));
}

coh_status tally_set(tally *self, coh_tensor sum, coh_tensor dropped) {
    if (!is_given(self->sum))
        TRY(start(self, coh_shape_of(sum)));
    TRY(coh_assign(self->sum, sum));
    return coh_assign(self->dropped, dropped);
}

void tally_release(tally *self) {
    coh_release(self->sum);
    coh_release(self->dropped);
    *self = (tally){0};
}

double *tally_read(const tally *self, int64_t *count) {
    *count = 0;
    if (!is_given(self->sum))
        return memory_new(0, sizeof(double));
    const float *sum = coh_data(self->sum), *dropped = coh_data(self->dropped);
    double *sums = sum && dropped ? memory_new(coh_size(self->sum), sizeof *sums) : NULL;
    if (!sums)
        return NULL;
    *count = coh_size(self->sum);
    for (int64_t i = 0; i < *count; i++)
        sums[i] = isfinite(sum[i]) ? (double)sum[i] + dropped[i] : sum[i];
    return sums;
}

coh_tensor tally_pair(coh_tensor total, coh_tensor count) {
    return coh_stack((coh_tensor[]){total, count}, 2, 0);
}

double tally_mean(const tally *self) {
    int64_t count;
    double *sums = tally_read(self, &count);
    if (!sums)
        return NAN;
    const double mean = count ? ratio_or_zero(sums[0], sums[1]) : 0;
    memory_free(sums);
    return mean;
}
