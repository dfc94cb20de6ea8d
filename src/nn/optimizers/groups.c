/* Groups of weights with a rate and a decay of their own. */
#include "base/options.h"
#include "nn/model/settings.h"
#include "nn/optimizers/optimizer.h"

DEFINE_OPTIONS(group, COH_GROUP_DEFAULTS);

const coh_group_options *optimizer_group_of(const coh_optimizer *self, coh_tensor weight) {
    for (size_t i = 0; i < self->grouped.count; i++)
        if (self->grouped.items[i].weight.id == weight.id)
            return &self->grouped.items[i].options;
    return NULL;
}

static coh_status add_member(coh_optimizer *self, coh_tensor weight, coh_group_options options) {
    if (!coh_is_variable(weight))
        return error_invalid("a variable");
    const coh_optimizer *own = weight_settings_of(weight)->optimizer;
    if (optimizer_group_of(self, weight) || (own && own != self))
        return coh_fail(COH_ERROR_ARGUMENT, "'%s' has a group or an optimizer of its own already",
                        coh_variable_name(weight));
    return LIST_PUSH(self->grouped, (grouped_weight){weight, options});
}

coh_status coh_optimizer_add_group_with(coh_optimizer *optimizer, coh_weights weights,
                                        const coh_group_options *given) {
    if (!optimizer || weights.count < 1 || !weights.items)
        return error_invalid(optimizer ? "the list of weights" : "the optimizer");
    if (optimizer->has_stepped)
        return coh_fail(COH_ERROR_ARGUMENT, "groups must be added before the first step");
    const coh_group_options options = group_options(given);
    TRY(setting_in_range("group", "learning_rate", options.learning_rate, -1, SETTING_UNBOUNDED));
    TRY(setting_in_range("group", "rate_factor", options.rate_factor, 0, SETTING_UNBOUNDED));
    TRY(setting_in_range("group", "weight_decay", options.weight_decay, -1, SETTING_UNBOUNDED));
    const size_t before = optimizer->grouped.count;
    coh_status status = COH_OK;
    for (int i = 0; i < weights.count && status == COH_OK; i++)
        status = add_member(optimizer, weights.items[i], options);
    if (status != COH_OK)
        optimizer->grouped.count = before;
    return status;
}
