/* The embedding layer of embeddings and features. Keras has none, so it is in no family. */
#include "nn/layers/features.h"

#include "base/fingerprint.h"
#include "graph/embedding.h"
#include "nn/arithmetic.h"
#include "nn/initializer.h"
#include "nn/layers/embedding.h"
#include "nn/optimizers/optimizer.h"

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(feature_embedding, .trainable = true);

enum { DEFAULT_MAX_IDS = 32 };

/* Preparing */

static coh_status read_vocabulary(embedding_matrix *self) {
    coh_tensor tokens = self->given.vocabulary;
    const coh_dtype dtype = coh_dtype_of(tokens);
    if (self->given.hashed || coh_rank(tokens) != 1 ||
        (dtype != COH_STRING && !dtype_is_integer(dtype)))
        return coh_fail(COH_ERROR_ARGUMENT, "a vocabulary must be a vector of strings or integers, "
                                            "and its table cannot be hashed too");
    self->token_type = dtype == COH_STRING ? COH_STRING : COH_INT64;
    const void *data = coh_data(dtype == COH_STRING ? tokens : coh_cast(tokens, COH_INT64));
    const int64_t count = coh_size(tokens);
    for (int64_t i = 0; data && i < count; i++) {
        int number = 0;
        TRY(vocabulary_add(&self->tokens,
                           dtype == COH_STRING ? ((const coh_span *)data)[i]
                                               : integer_token((const int64_t *)data + i),
                           &number));
        if (number != i)
            return coh_fail(COH_ERROR_ARGUMENT,
                            "its vocabulary has the same token at %d and %" PRId64, number, i);
    }
    self->given.rows = self->given.rows ? self->given.rows : count + 1;
    if (self->given.rows <= count)
        return coh_fail(COH_ERROR_ARGUMENT, "its vocabulary needs %" PRId64 " rows", count + 1);
    return data ? COH_OK : error_pending();
}

/* Each embedding has an optimizer to itself, with the settings of the one that it was given. */
static coh_status prepare_embedding(coh_layer *self, embedding_matrix *embedding,
                                    const coh_optimizer *model) {
    coh_embedding_table *given = &embedding->given;
    if (given->vocabulary.id)
        TRY(read_vocabulary(embedding));
    if (given->hashed)
        TRY(fingerprint_load(NULL));
    TRY(layer_expect_positive("rows", given->rows));
    TRY(layer_expect_positive("width", given->width));
    TRY(initializer_prepare(self, &given->initializer, COH_RANDOM_UNIFORM));
    if (!model)
        return COH_OK;
    optimizer_options options = model->options;
    if (!options.common.schedule)
        options.common.learning_rate = coh_optimizer_learning_rate(model);
    given->optimizer = coh_keep(optimizer_new(model->kind, &options));
    return given->optimizer ? COH_OK : error_pending();
}

/* The count of the embeddings if none has that name. */
static size_t find_embedding(const feature_embedding *options, const char *name) {
    size_t place = 0;
    while (place < options->embeddings.count &&
           (!name || strcmp(options->embeddings.items[place].given.name, name) != 0))
        place++;
    return place;
}

static coh_status add_embedding(coh_layer *self, coh_embedding_table given) {
    feature_embedding *options = self->options;
    if (!given.name || !*given.name ||
        find_embedding(options, given.name) < options->embeddings.count)
        return coh_fail(COH_ERROR_ARGUMENT, "table %zu needs a name of its own",
                        options->embeddings.count);
    TRY(LIST_PUSH(options->embeddings, (embedding_matrix){.given = given}));
    embedding_matrix *added = &options->embeddings.items[options->embeddings.count - 1];
    added->given.optimizer = NULL;
    added->given.name = memory_copy_text(given.name);
    const error_mark mark = error_mark_now();
    const coh_status status =
        added->given.name ? prepare_embedding(self, added, given.optimizer) : COH_ERROR_MEMORY;
    error_add_context(mark, "table '%s'", given.name);
    return status;
}

static coh_status add_feature(coh_layer *self, coh_embedding_feature given) {
    feature_embedding *options = self->options;
    if (!given.name)
        return coh_fail(COH_ERROR_ARGUMENT, "feature %zu needs a name", options->features.count);
    feature added = {given, find_embedding(options, given.table), self->min_inputs};
    if (added.embedding == options->embeddings.count)
        return coh_fail(COH_ERROR_ARGUMENT, "feature '%s' names the table '%s', which is not given",
                        given.name, given.table ? given.table : "");
    if ((unsigned)given.combiner > COH_COMBINE_NONE || given.max_ids < 0)
        return coh_fail(COH_ERROR_ARGUMENT, "feature '%s' has a wrong combiner or max_ids",
                        given.name);
    added.given.max_ids = given.max_ids ? given.max_ids : DEFAULT_MAX_IDS;
    added.given.table = options->embeddings.items[added.embedding].given.name;
    TRY(LIST_PUSH(options->features, added));
    self->max_inputs = self->min_inputs += 1 + given.weighted;
    const char **name = &options->features.items[self->outputs++].given.name;
    return (*name = memory_copy_text(given.name)) ? COH_OK : COH_ERROR_MEMORY;
}

static void copy_item(void *item, size_t size, const void *items, size_t item_size, int index) {
    memcpy(item, (const char *)items + index * item_size, item_size < size ? item_size : size);
}

static coh_status prepare_features(coh_layer *self) {
    const coh_feature_embedding_options *options = self->options;
    const coh_embedding_tables embeddings = options->tables;
    const coh_embedding_features features = options->features;
    /* An optimizer or a vocabulary that failed must not pass for none. */
    if (coh_error_status() != COH_OK)
        return error_invalid("a part of a table");
    if (embeddings.count < 1 || features.count < 1 || !embeddings.items || !features.items)
        return coh_fail(COH_ERROR_ARGUMENT, "it needs at least one table and one feature");
    for (int i = 0; i < embeddings.count; i++) {
        coh_embedding_table given = {0};
        copy_item(&given, sizeof given, embeddings.items, embeddings.item_size, i);
        TRY(add_embedding(self, given));
    }
    self->min_inputs = self->outputs = 0;
    for (int i = 0; i < features.count; i++) {
        coh_embedding_feature given = {0};
        copy_item(&given, sizeof given, features.items, features.item_size, i);
        TRY(add_feature(self, given));
    }
    return COH_OK;
}

static coh_status build_features(coh_layer *self, const coh_spec *inputs, int count) {
    (void)inputs, (void)count;
    const feature_embedding *options = self->options;
    for (size_t i = 0; i < options->embeddings.count; i++) {
        const coh_embedding_table *embedding = &options->embeddings.items[i].given;
        TRY(embedding_add_weight(
            self, embedding->name, COH_SHAPE(embedding->rows, embedding->width),
            (layer_weight){.initializer = embedding->initializer}, embedding->split));
        weight_settings *settings = weight_settings_to_change(layer_variable(self, i));
        if (!settings)
            return COH_ERROR_MEMORY;
        settings->optimizer = embedding->optimizer;
    }
    return COH_OK;
}

static void destroy_features(coh_layer *self) {
    feature_embedding *options = self->options;
    for (size_t i = 0; i < self->weights.count; i++)
        weight_settings_to_change(layer_variable(self, i))->optimizer = NULL;
    for (size_t i = 0; i < options->embeddings.count; i++) {
        memory_free((char *)options->embeddings.items[i].given.name);
        coh_release(options->embeddings.items[i].given.optimizer);
        vocabulary_free(&options->embeddings.items[i].tokens);
    }
    for (size_t i = 0; i < options->features.count; i++)
        memory_free((char *)options->features.items[i].given.name);
    memory_free(options->embeddings.items);
    memory_free(options->features.items);
}

/* Calling */

static coh_tensor checked_ids(const feature *own, int64_t rows, coh_tensor given) {
    if (!dtype_is_integer(coh_dtype_of(given)))
        return OP_FAIL("feature '%s' is given %s, but needs integers; give its input a .dtype",
                       own->given.name, coh_dtype_name(coh_dtype_of(given)));
    const coh_tensor ids = coh_cast(given, COH_INT64);
    const coh_tensor known = coh_logical_and(coh_greater_equal(ids, coh_scalar(NO_ID)),
                                             coh_less(ids, coh_scalar((double)rows)));
    char message[384];
    snprintf(message, sizeof message,
             "feature '%.128s' has the id {}, but table '%.128s' has ids from 0 to %" PRId64,
             own->given.name, own->given.table, rows - 1);
    return coh_check(known, ids, COH_ERROR_DATA, message) == COH_OK ? ids : INVALID_TENSOR;
}

/* Zero where there is no id. */
static coh_tensor checked_weights(const feature *own, coh_tensor is_id, coh_tensor given) {
    const coh_shape wanted = coh_shape_of(is_id), shape = coh_shape_of(given);
    if (!shape_equal(&wanted, &shape))
        return OP_FAIL("feature '%s' has ids of shape %s, but weights of shape %s", own->given.name,
                       describe_shape(&wanted).text, describe_shape(&shape).text);
    const coh_tensor weights = as_float(given);
    const coh_tensor is_absent = coh_logical_or(coh_equal(weights, coh_scalar(NO_WEIGHT)),
                                                coh_equal(weights, coh_scalar(0)));
    char message[256];
    snprintf(message, sizeof message,
             "feature '%.128s' needs one finite weight for each id, and 0 for padding",
             own->given.name);
    if (coh_check(coh_where(is_id, coh_is_finite(weights), is_absent), weights, COH_ERROR_DATA,
                  message) != COH_OK)
        return INVALID_TENSOR;
    return coh_where(is_id, weights, coh_scalar(0));
}

static coh_tensor as_lists_of_one(coh_tensor x) {
    return is_given(x) ? coh_expand_dims(x, -1) : x;
}

/* A total of zero gives zeros, and no gradient. */
static coh_tensor normalized(coh_combiner combiner, coh_tensor sums, coh_tensor weights) {
    const bool takes_root = combiner == COH_COMBINE_SQRTN;
    const coh_tensor total =
        coh_expand_dims(coh_sum(takes_root ? coh_square(weights) : weights, COH_AXES(-1)), -1);
    const coh_tensor is_empty = coh_equal(total, coh_scalar(0));
    const coh_tensor divisor = coh_where(is_empty, coh_scalar(1), total);
    return coh_where(is_empty, coh_scalar(0),
                     coh_div(sums, takes_root ? coh_sqrt(divisor) : divisor));
}

static coh_tensor embed(const feature *own, coh_tensor embedding, const coh_tensor *inputs) {
    coh_tensor ids = checked_ids(own, coh_dim(embedding, 0), inputs[0]);
    if (!is_given(ids))
        return INVALID_TENSOR;
    coh_tensor is_id = coh_greater_equal(ids, coh_scalar(0));
    coh_tensor weights =
        own->given.weighted ? checked_weights(own, is_id, inputs[1]) : INVALID_TENSOR;
    if (own->given.weighted && !is_given(weights))
        return INVALID_TENSOR;
    if (own->given.combiner == COH_COMBINE_NONE)
        return coh_with_mask(
            embedding_lookup(embedding, as_lists_of_one(ids), as_lists_of_one(weights), true),
            is_id);
    if (coh_rank(ids) == 1) {
        ids = as_lists_of_one(ids);
        is_id = as_lists_of_one(is_id);
        weights = as_lists_of_one(weights);
    }
    const coh_tensor sums = embedding_lookup(embedding, ids, weights, true);
    if (own->given.combiner == COH_COMBINE_SUM || (!is_given(weights) && coh_dim(ids, -1) == 1))
        return sums;
    return normalized(own->given.combiner, sums, is_given(weights) ? weights : as_float(is_id));
}

static void call_features(const coh_layer *self, coh_context *context, const coh_tensor *inputs,
                          coh_tensor *outputs) {
    (void)context;
    const feature_embedding *options = self->options;
    for (size_t i = 0; i < options->features.count; i++) {
        const feature *each = &options->features.items[i];
        outputs[i] = embed(each, layer_variable(self, each->embedding), inputs + each->input);
    }
}

static const layer_class features_class = {.name = "FeatureEmbedding",
                                           .size = sizeof(feature_embedding),
                                           .takes_list = true,
                                           .mask_rule = MASK_OWN,
                                           .host = &feature_host_hooks,
                                           .prepare = prepare_features,
                                           .build = build_features,
                                           .call = call_features,
                                           .destroy = destroy_features};
DEFINE_LAYER(feature_embedding, feature_embedding, features_class);
