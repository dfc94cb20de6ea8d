#include "nn/layers/imaging.h"

#include "nn/keras/values.h"
#include "nn/model/settings.h"

#include <cohort/random.h>

void imaging_map_pair(config *c, const char *key, double pair[2]) {
    if (c->writing) {
        number_list_map(c, key, &(number_list){.items = pair, .count = 2});
        return;
    }
    json_object *json = config_take(c, key), *list = value_list(json);
    for (size_t i = 0; json && i < 2; i++) {
        json_object *item = list ? json_item(list, i) : NULL;
        if (!json_is_number(item) || json_length(list) != 2) {
            config_reject(c, key, "two numbers");
            return;
        }
        pair[i] = json_object_get_double(item);
    }
}

void imaging_map_factor(config *c, const char *key, factor option) {
    if (c->writing ? !imaging_has_range(option) : !value_list(json_member(c->json, key))) {
        config_optional_number(c, key, option.lone, NAN);
        return;
    }
    imaging_map_pair(c, key, option.range);
    if (!c->writing)
        *option.lone = 0;
}

void imaging_map_format(config *c, coh_data_format *format) {
    spatial_map_format(c, format);
    config_take(c, "bounding_box_format"); /* a model's inputs hold no boxes */
}

coh_status imaging_check_factor(const char *name, factor option, double least) {
    const double values[] = {imaging_has_range(option) ? 0 : *option.lone, option.range[0],
                             option.range[1]};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (!(values[i] >= least && values[i] <= 1))
            return coh_fail(COH_ERROR_ARGUMENT, "%s must be from %g to 1, not %g", name, least,
                            values[i]);
    return COH_OK;
}

coh_tensor imaging_input(const coh_context *context, coh_data_format format) {
    if (spatial_check_input(context->layer, context->inputs[0]) != COH_OK)
        return (coh_tensor){0};
    return spatial_channels_last(context->inputs[0], format);
}

coh_tensor imaging_draw(coh_context *context, factor option, int64_t seed) {
    const bool has_range = imaging_has_range(option);
    const double first = has_range ? option.range[0] : -*option.lone;
    const double second = has_range ? option.range[1] : *option.lone;
    return coh_random_uniform(layer_random_key(context, seed),
                              COH_SHAPE(coh_dim(context->inputs[0], 0), 1, 1), fmin(first, second),
                              fmax(first, second));
}
