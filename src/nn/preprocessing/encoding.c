#include "nn/preprocessing/encoding.h"

#include "nn/keras/values.h"
#include "tensor/tensor.h"

#include <string.h>

DEFINE_OPTIONS(category_encoding, COH_CATEGORY_ENCODING_DEFAULTS);

static const char *const mode_names[] = {"int", "one_hot", "multi_hot", "count", "tf_idf", NULL};

void encoding_map(config *c, coh_output_mode *mode) {
    config_choice(c, "output_mode", mode, mode_names);
    config_take(c, "sparse");
    config_take(c, "dtype");
}

coh_status encoding_check(coh_output_mode mode, coh_output_mode first, coh_output_mode last) {
    if (mode >= first && mode <= last)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "output_mode must be one of those from %s to %s",
                    mode_names[first], mode_names[last]);
}

void salt_map(config *c, bool *salted, int64_t salt[2]) {
    if (c->writing && *salted) {
        json_object *words = json_made(json_object_new_array());
        for (int i = 0; words && i < 2; i++)
            json_append(words, json_object_new_int64(salt[i]));
        config_put(c, "salt", words);
    }
    json_object *json = config_take(c, "salt"), *list = value_list(json);
    for (int i = 0; json && i < 2; i++) {
        json_object *word = list ? json_item(list, i) : json;
        if (!json_object_is_type(word, json_type_int))
            config_reject(c, "salt", "one or two integers");
        salt[i] = json_object_get_int64(word);
        *salted = true;
    }
}

coh_tensor encoding_apply(coh_output_mode mode, int depth, coh_tensor ids) {
    if (mode == COH_IDS || coh_dtype_of(ids) == COH_FLOAT32)
        return ids;
    if (coh_rank(ids) > 1 && coh_dim(ids, -1) == 1 && (mode == COH_ONE_HOT || coh_rank(ids) == 2))
        ids = coh_squeeze(ids, -1);
    const coh_tensor places = coh_one_hot(ids, depth);
    if (mode == COH_ONE_HOT || coh_rank(ids) == 1)
        return places;
    return (mode == COH_COUNTS ? coh_sum : coh_max)(places, COH_AXES(1));
}

static bool host_counts(coh_output_mode mode, int rank) {
    return mode >= COH_MULTI_HOT && rank <= 2;
}

void encoding_describe_host(coh_output_mode mode, int depth, coh_spec *ids) {
    ids->dtype = COH_INT64;
    if (host_counts(mode, ids->shape.rank))
        *ids = (coh_spec){COH_FLOAT32, COH_SHAPE(ids->shape.dims[0], depth)};
}

coh_tensor encoding_on_host(coh_output_mode mode, int depth, const float *weights, coh_tensor ids) {
    if (!ids.id || !host_counts(mode, coh_rank(ids)))
        return ids;
    const int64_t rows = coh_dim(ids, 0), width = rows ? coh_size(ids) / rows : 0;
    const tensor *result = tensor_new(COH_FLOAT32, &COH_SHAPE(rows, depth));
    if (!result)
        return INVALID_TENSOR;
    const int64_t *id = coh_data(ids);
    for (int64_t row = 0; row < rows; row++) {
        float *places = (float *)result->storage->data + row * depth;
        memset(places, 0, depth * sizeof *places);
        for (int64_t i = 0; i < width; i++, id++)
            if (*id >= 0 && *id < depth)
                places[*id] = mode == COH_MULTI_HOT ? 1 : places[*id] + 1;
        for (int i = 0; weights && i < depth; i++)
            places[i] *= weights[i];
    }
    return result->handle;
}

/* CategoryEncoding */

static void map_category_encoding(coh_layer *self, config *c) {
    coh_category_encoding_options *options = self->options;
    config_int(c, "num_tokens", &options->num_tokens);
    encoding_map(c, &options->output_mode);
}

static coh_status prepare_category_encoding(coh_layer *self) {
    const coh_category_encoding_options *options = self->options;
    TRY(layer_expect_positive("num_tokens", options->num_tokens));
    return encoding_check(options->output_mode, COH_ONE_HOT, COH_COUNTS);
}

static void call_category_encoding(const coh_layer *self, coh_context *context,
                                   const coh_tensor *inputs, coh_tensor *outputs) {
    (void)context;
    const coh_category_encoding_options *options = self->options;
    const coh_tensor ids =
        coh_dtype_of(inputs[0]) == COH_INT64 ? inputs[0] : coh_cast(inputs[0], COH_INT32);
    outputs[0] = encoding_apply(options->output_mode, options->num_tokens, ids);
}

static const layer_class classes[] = {
    {.name = "CategoryEncoding",
     .size = sizeof(coh_category_encoding_options),
     .defaults = &(const coh_category_encoding_options){COH_CATEGORY_ENCODING_DEFAULTS},
     .own_dtype = true,
     .map = map_category_encoding,
     .prepare = prepare_category_encoding,
     .call = call_category_encoding},
};
DEFINE_LAYER_FAMILY(encoding, classes);
DEFINE_LAYER(category_encoding, category_encoding, classes[0]);
