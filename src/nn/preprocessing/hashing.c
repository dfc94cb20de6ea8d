#include "base/fingerprint.h"
#include "base/vocabulary.h"
#include "nn/preprocessing/encoding.h"
#include "tensor/tensor.h"

#include <string.h>

DEFINE_OPTIONS(hashing, COH_HASHING_DEFAULTS);

typedef struct hashing {
    coh_hashing_options options;
    char *mask_text; /* the layer's copy */
} hashing;

static void map_mask(coh_hashing_options *options, config *c) {
    json_object *mask = config_take(c, "mask_value");
    if (c->writing && options->mask_value != COH_NO_TOKEN)
        config_put(c, "mask_value", json_object_new_int64(options->mask_value));
    else if (json_is_number(mask))
        options->mask_value = json_object_get_int64(mask);
    else
        config_text(c, "mask_value", &options->mask_text);
}

static void map_hashing(coh_layer *self, config *c) {
    coh_hashing_options *options = self->options;
    config_int(c, "num_bins", &options->num_bins);
    encoding_map(c, &options->output_mode);
    salt_map(c, &options->salted, options->salt);
    map_mask(options, c);
}

static const int64_t *salt_of(const coh_hashing_options *options) {
    return options->salted ? options->salt : NULL;
}

static coh_status prepare_hashing(coh_layer *self) {
    hashing *state = self->options;
    coh_hashing_options *options = &state->options;
    TRY(layer_expect_positive("num_bins", options->num_bins));
    TRY(encoding_check(options->output_mode, COH_IDS, COH_COUNTS));
    if (options->mask_text && options->mask_value != COH_NO_TOKEN)
        return coh_fail(COH_ERROR_ARGUMENT, "it takes mask_text or mask_value, not both");
    if (options->mask_text) {
        options->mask_text = state->mask_text = memory_copy_text(options->mask_text);
        if (!state->mask_text)
            return COH_ERROR_MEMORY;
    }
    return fingerprint_load(salt_of(options));
}

static coh_status describe_hashes(const coh_layer *self, int input, coh_spec *spec) {
    (void)input;
    const coh_hashing_options *options = self->options;
    const bool is_text = spec->dtype == COH_STRING;
    if (!is_text)
        TRY(dtype_check(spec->dtype));
    if (is_text ? options->mask_value != COH_NO_TOKEN : options->mask_text != NULL)
        return coh_fail(COH_ERROR_SHAPE, "its mask is %s, but its input is not",
                        is_text ? "a number" : "a string");
    encoding_describe_host(options->output_mode, options->num_bins, spec);
    return COH_OK;
}

static coh_tensor hash_values(const coh_layer *self, int input, coh_tensor values) {
    (void)input;
    const coh_hashing_options *options = self->options;
    const bool is_text = coh_dtype_of(values) == COH_STRING;
    const void *data = coh_data(is_text ? values : coh_cast(values, COH_INT64));
    const coh_shape shape = coh_shape_of(values);
    const tensor *ids = data ? tensor_new(COH_INT64, &shape) : NULL;
    if (!ids)
        return INVALID_TENSOR;
    const coh_span *texts = data;
    const int64_t *integers = data, count = shape_count(&shape), *salt = salt_of(options);
    const char *mask = options->mask_text;
    const coh_span mask_text = {mask, mask ? (int64_t)strlen(mask) : 0};
    const bool masks = (mask || options->mask_value != COH_NO_TOKEN) && options->num_bins > 1;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t hash = is_text ? fingerprint_of_text(texts[i], salt)
                                      : fingerprint_of_integer(integers[i], salt);
        const bool is_masked = masks && (is_text ? tokens_equal(texts[i], mask_text)
                                                 : integers[i] == options->mask_value);
        ((int64_t *)ids->storage->data)[i] =
            is_masked ? 0 : masks + (int64_t)(hash % (uint64_t)(options->num_bins - masks));
    }
    return encoding_on_host(options->output_mode, options->num_bins, NULL, ids->handle);
}

static void call_hashing(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                         coh_tensor *outputs) {
    (void)context;
    const coh_hashing_options *options = self->options;
    outputs[0] = encoding_apply(options->output_mode, options->num_bins, inputs[0]);
}

static void destroy_hashing(coh_layer *self) {
    memory_free(((hashing *)self->options)->mask_text);
}

static const layer_class classes[] = {
    {.name = "Hashing",
     .size = sizeof(hashing),
     .defaults = &(const hashing){.options = {COH_HASHING_DEFAULTS}},
     .own_dtype = true,
     .host = &(const host_hooks){.describe = describe_hashes, .convert = hash_values},
     .map = map_hashing,
     .prepare = prepare_hashing,
     .call = call_hashing,
     .destroy = destroy_hashing},
};
DEFINE_LAYER_FAMILY(hashing, classes);
DEFINE_LAYER(hashing, hashing, classes[0]);
