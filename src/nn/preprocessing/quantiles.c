#include "nn/preprocessing/quantiles.h"

#include <math.h>
#include <stdlib.h>

static int compare_floats(const void *a, const void *b) {
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

/* Weights break ties, so that no result depends on how qsort does. */
static int compare_quantiles(const void *a, const void *b) {
    const quantile *x = a, *y = b;
    if (x->value != y->value)
        return x->value < y->value ? -1 : 1;
    return (x->weight > y->weight) - (x->weight < y->weight);
}

coh_status quantiles_compress(quantiles *self, double share) {
    if ((double)self->count * share < 1)
        return COH_OK;
    const size_t count = (size_t)ceil(1 / share);
    quantile *kept = memory_new(count, sizeof *kept);
    if (!kept)
        return COH_ERROR_MEMORY;
    double total = 0;
    for (size_t i = 0; i < self->count; i++)
        total += self->items[i].weight;
    double below = 0, given = 0; /* the weight before entry `at`, and that of the kept ones */
    for (size_t i = 0, at = 0; i < count; i++) {
        const double wanted = fmin(share + (double)i * share, 1) * total;
        while (at + 1 < self->count && below + self->items[at].weight < wanted)
            below += self->items[at++].weight;
        const quantile *above = &self->items[at];
        const double part = at && above->weight > 0 ? fmin((wanted - below) / above->weight, 1) : 1;
        const double value =
            part < 1 ? above[-1].value + part * (above->value - above[-1].value) : above->value;
        const double reached = fmax(wanted, self->items[0].weight);
        kept[i] = (quantile){(float)value, (float)(reached - given)};
        given = reached;
    }
    memory_free(self->items);
    *self = (quantiles){kept, count, count};
    return COH_OK;
}

coh_status quantiles_add(quantiles *self, const float *values, int64_t count, double epsilon) {
    float *sorted = memory_new(count, sizeof *sorted);
    if (!sorted)
        return COH_ERROR_MEMORY;
    size_t numbers = 0;
    for (int64_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            sorted[numbers++] = values[i];
    qsort(sorted, numbers, sizeof *sorted, compare_floats);
    const double step = fmax((double)numbers / (1 / epsilon), 1);
    coh_status status = COH_OK;
    for (size_t i = (size_t)(step - 1); status == COH_OK && i < numbers; i += (size_t)step)
        status = LIST_PUSH(*self, (quantile){sorted[i], step});
    memory_free(sorted);
    if (status != COH_OK || !self->count)
        return status;
    qsort(self->items, self->count, sizeof *self->items, compare_quantiles);
    return quantiles_compress(self, epsilon);
}
