#include "nn/layers/features.h"

#include "base/fingerprint.h"

#include <inttypes.h>

typedef struct source {
    const coh_embedding_feature *feature;
    const embedding_matrix *embedding;
    bool is_weights;
} source;

static source source_of(const coh_layer *self, int input) {
    const feature_embedding *options = self->options;
    const feature *found = options->features.items + options->features.count - 1;
    while (found->input > input)
        found--;
    return (source){&found->given, &options->embeddings.items[found->embedding],
                    found->input != input};
}

static bool has_tokens(const embedding_matrix *embedding) {
    return embedding->given.hashed || embedding->token_type;
}

static bool needs_host(const coh_layer *self, int input, coh_dtype dtype) {
    const source from = source_of(self, input);
    return dtype_is_span(dtype) || (!from.is_weights && has_tokens(from.embedding));
}

static const char *wanted_type(source from, coh_dtype item) {
    if (from.is_weights)
        return item == COH_FLOAT32 ? NULL : "float32 weights";
    if (from.embedding->token_type == COH_STRING)
        return item == COH_STRING ? NULL : "strings, as its vocabulary has";
    if (item == COH_INT32 || item == COH_INT64 ||
        (item == COH_STRING && from.embedding->given.hashed))
        return NULL;
    return item == COH_STRING ? "integers, or a table that is hashed or has strings as vocabulary"
                              : "int32 or int64 ids";
}

static coh_status describe(const coh_layer *self, int input, coh_spec *spec) {
    const source from = source_of(self, input);
    const coh_dtype listed = coh_item_dtype(spec->dtype);
    const char *wanted = wanted_type(from, listed ? listed : spec->dtype);
    if (wanted)
        return coh_fail(COH_ERROR_SHAPE, "feature '%s' is given %s, but needs %s",
                        from.feature->name, coh_dtype_name(spec->dtype), wanted);
    if (listed && spec->shape.rank == COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "feature '%s' has too many axes", from.feature->name);
    if (listed)
        spec->shape = shape_insert(&spec->shape, spec->shape.rank, from.feature->max_ids);
    spec->dtype = from.is_weights ? COH_FLOAT32 : COH_INT64;
    return COH_OK;
}

static int64_t row_of_text(const embedding_matrix *embedding, coh_span text) {
    return embedding->given.hashed
               ? (int64_t)(fingerprint_of_text(text, NULL) % (uint64_t)embedding->given.rows)
               : vocabulary_find(&embedding->tokens, text) + 1;
}

static int64_t row_of_integer(const embedding_matrix *embedding, int64_t id) {
    if (embedding->given.hashed)
        return (int64_t)(fingerprint_of_integer(id, NULL) % (uint64_t)embedding->given.rows);
    return embedding->token_type ? vocabulary_find(&embedding->tokens, integer_token(&id)) + 1 : id;
}

/* A ragged list has no padding, so there -1 is an id like any other. */
static coh_status find_rows(source from, coh_dtype type, coh_span items, bool is_padded,
                            int64_t *rows) {
    for (int64_t i = 0; i < items.count; i++) {
        if (type == COH_STRING) {
            const coh_span text = ((const coh_span *)items.data)[i];
            rows[i] = is_padded && !text.count ? NO_ID : row_of_text(from.embedding, text);
            continue;
        }
        const int64_t id =
            type == COH_INT32 ? ((const int32_t *)items.data)[i] : ((const int64_t *)items.data)[i];
        rows[i] = is_padded && id == NO_ID ? NO_ID : row_of_integer(from.embedding, id);
        if (rows[i] == NO_ID && !is_padded)
            return coh_fail(COH_ERROR_DATA,
                            "feature '%s' has the id -1, but table '%s' has ids from 0 to %" PRId64,
                            from.feature->name, from.embedding->given.name,
                            from.embedding->given.rows - 1);
    }
    return COH_OK;
}

static coh_status pad_list(source from, coh_dtype type, coh_span list, void *padded) {
    const int room = from.feature->max_ids;
    if (list.count > room)
        return coh_fail(COH_ERROR_DATA,
                        "feature '%s' has a list of %" PRId64 " %s, but room for %d; raise its "
                        "max_ids",
                        from.feature->name, list.count, from.is_weights ? "weights" : "ids", room);
    if (from.is_weights) {
        for (int i = 0; i < room; i++)
            ((float *)padded)[i] = i < list.count ? ((const float *)list.data)[i] : NO_WEIGHT;
        return COH_OK;
    }
    for (int64_t i = list.count; i < room; i++)
        ((int64_t *)padded)[i] = NO_ID;
    return find_rows(from, type, list, false, padded);
}

static coh_status fill(source from, const tensor *given, const tensor *made) {
    const int64_t count = shape_count(&given->spec.shape);
    const coh_dtype listed = coh_item_dtype(given->spec.dtype);
    if (!listed)
        return find_rows(from, given->spec.dtype, (coh_span){given->storage->data, count}, true,
                         made->storage->data);
    const size_t bytes = (size_t)from.feature->max_ids * coh_dtype_size(made->spec.dtype);
    for (int64_t i = 0; i < count; i++)
        TRY(pad_list(from, listed, ((const coh_span *)given->storage->data)[i],
                     (char *)made->storage->data + i * bytes));
    return COH_OK;
}

static coh_tensor convert(const coh_layer *self, int input, coh_tensor values) {
    const tensor *given = tensor_get(values);
    coh_spec spec = given->spec;
    const tensor *made =
        describe(self, input, &spec) == COH_OK ? tensor_new(spec.dtype, &spec.shape) : NULL;
    return made && fill(source_of(self, input), given, made) == COH_OK ? made->handle
                                                                       : INVALID_TENSOR;
}

const host_hooks feature_host_hooks = {needs_host, describe, convert};
