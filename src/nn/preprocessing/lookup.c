/* Between tokens and ids. */
#include "nn/preprocessing/lookup.h"

#include "base/fingerprint.h"
#include "base/integers.h"
#include "nn/layers/lists.h"
#include "tensor/spans.h"

#include <inttypes.h>
#include <string.h>

typedef struct token_text {
    char text[96];
} token_text;

static int64_t integer_of(coh_span token) {
    int64_t value = 0;
    memcpy(&value, token.data, sizeof value);
    return value;
}

static token_text describe_token(const lookup *self, coh_span token) {
    token_text shown;
    if (self->kind == LOOKUP_INTEGERS)
        snprintf(shown.text, sizeof shown.text, "%" PRId64, integer_of(token));
    else
        snprintf(shown.text, sizeof shown.text, "\"%.*s\"", (int)min64(token.count, 80),
                 token.count ? (const char *)token.data : "");
    return shown;
}

static bool has_mask(const lookup *self) {
    return self->kind == LOOKUP_INTEGERS ? self->mask_value != COH_NO_TOKEN
                                         : self->mask_text != NULL;
}

static int first_oov_id(const lookup *self) {
    return has_mask(self) && self->output_mode == COH_IDS;
}

int lookup_special_ids(const lookup *self) {
    return first_oov_id(self) + self->num_oov_indices;
}

int lookup_size(const lookup *self) {
    const int size = lookup_special_ids(self) + vocabulary_count(&self->tokens);
    return self->is_known ? size : (int)max64(size, self->declared_size);
}

int lookup_depth(const lookup *self) {
    return self->pad_to_max_tokens ? self->max_tokens : lookup_size(self);
}

static coh_span special_token(const lookup *self, bool is_mask) {
    if (self->kind == LOOKUP_INTEGERS)
        return integer_token(is_mask ? &self->mask_value : &self->oov_value);
    return text_token(is_mask ? self->mask_text : self->oov_text);
}

coh_span lookup_token(const lookup *self, int64_t id) {
    const int first = lookup_special_ids(self);
    if (id >= first && id - first < vocabulary_count(&self->tokens))
        return vocabulary_token(&self->tokens, (int)(id - first));
    return special_token(self, id == 0 && first_oov_id(self));
}

bool lookup_masks(const lookup *self, coh_span token) {
    return has_mask(self) && tokens_equal(token, special_token(self, true));
}

static const int64_t *salt_of(const lookup *self) {
    return self->salted ? self->salt : NULL;
}

static bool hashes_unknown(const lookup *self) {
    return self->num_oov_indices > 1 && (self->kind != LOOKUP_INTEGERS || self->hash_oov);
}

static int64_t unknown_bucket(const lookup *self, coh_span token) {
    const int64_t buckets = self->num_oov_indices;
    if (!hashes_unknown(self))
        return buckets == 1 ? 0 : (integer_of(token) % buckets + buckets) % buckets;
    const uint64_t hash = self->kind == LOOKUP_INTEGERS
                              ? fingerprint_of_integer(integer_of(token), salt_of(self))
                              : fingerprint_of_text(token, salt_of(self));
    return (int64_t)(hash % (uint64_t)buckets);
}

coh_status lookup_find(const lookup *self, coh_span token, int64_t *id) {
    const int number = vocabulary_find(&self->tokens, token);
    if (number >= 0)
        *id = lookup_special_ids(self) + number;
    else if (lookup_masks(self, token))
        *id = self->output_mode == COH_IDS ? 0 : -1;
    else if (self->num_oov_indices)
        *id = first_oov_id(self) + unknown_bucket(self, token);
    else
        return coh_fail(COH_ERROR_DATA, "%s is not in the vocabulary, and num_oov_indices is 0",
                        describe_token(self, token).text);
    return COH_OK;
}

coh_tensor lookup_tokens(const lookup *self, coh_tensor ids) {
    const int64_t *id = coh_data(ids);
    const coh_shape shape = coh_shape_of(ids);
    const bool are_integers = self->kind == LOOKUP_INTEGERS;
    tensor *tokens = id ? tensor_new_any(are_integers ? COH_INT64 : COH_STRING, &shape) : NULL;
    for (int64_t i = 0; tokens && i < shape_count(&shape); i++) {
        const coh_span token = lookup_token(self, id[i]);
        if (are_integers)
            ((int64_t *)tokens->storage->data)[i] = integer_of(token);
        else if (spans_set(tokens, i, token) != COH_OK)
            return INVALID_TENSOR;
    }
    return tensor_handle(tokens);
}

static coh_status check_type(bool wants_strings, coh_dtype dtype, const char *what) {
    if (wants_strings ? dtype == COH_STRING : !dtype_is_span(dtype))
        return COH_OK;
    return coh_fail(COH_ERROR_SHAPE, "%s must be %s, not %s", what,
                    wants_strings ? "strings" : "numbers", coh_dtype_name(dtype));
}

coh_status lookup_check_input(const lookup *self, const coh_spec *input) {
    TRY(check_type(self->kind != LOOKUP_INTEGERS, input->dtype, "its input"));
    const coh_shape *shape = &input->shape;
    if (shape->rank > 2 && (self->kind == LOOKUP_TEXT || self->output_mode == COH_TF_IDF))
        return layer_expect_rank(shape, 2);
    if (self->kind == LOOKUP_TEXT && self->text.split != COH_NO_SPLIT && shape->rank == 2 &&
        shape->dims[1] != 1 && shape->dims[1] != COH_ANY)
        return coh_fail(COH_ERROR_SHAPE, "it splits one string in each row, not %" PRId64,
                        shape->dims[1]);
    return COH_OK;
}

coh_status lookup_each_token(const lookup *self, coh_tensor values, token_visitor visit,
                             void *user) {
    if (self->kind == LOOKUP_TEXT)
        return tokenize(&self->text, values, visit, user);
    const bool are_integers = self->kind == LOOKUP_INTEGERS;
    const void *data = coh_data(are_integers ? coh_cast(values, COH_INT64) : values);
    if (!data)
        return error_pending();
    const int64_t count = coh_size(values), width = count ? count / coh_dim(values, 0) : 1;
    for (int64_t i = 0; i < count; i++)
        TRY(visit(user, i / width,
                  are_integers ? integer_token((const int64_t *)data + i)
                               : ((const coh_span *)data)[i]));
    return COH_OK;
}

/* Vocabularies that are given */

coh_status lookup_add_token(lookup *self, coh_span token) {
    const int count = vocabulary_count(&self->tokens);
    int number = 0;
    if (lookup_masks(self, token))
        return coh_fail(COH_ERROR_DATA, "the vocabulary has the mask token %s among the others",
                        describe_token(self, token).text);
    if (self->max_tokens && lookup_special_ids(self) + count >= self->max_tokens)
        return coh_fail(COH_ERROR_DATA, "the vocabulary needs more ids than max_tokens, %d",
                        self->max_tokens);
    TRY(vocabulary_add(&self->tokens, token, &number));
    if (number < count)
        return coh_fail(COH_ERROR_DATA, "the vocabulary has %s twice",
                        describe_token(self, token).text);
    return COH_OK;
}

coh_status lookup_set_idf(lookup *self, const float *weights, int count) {
    float *idf = memory_new(lookup_depth(self), sizeof *idf);
    if (!idf)
        return COH_ERROR_MEMORY;
    const int first = lookup_size(self) - count;
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += idf[first + i] = weights[i];
    for (int i = 0; count && i < first; i++)
        idf[i] = (float)(sum / count);
    memory_free(self->idf);
    self->idf = idf;
    return COH_OK;
}

/* A vocabulary may start with the special tokens, as that of another layer does. */
typedef struct intake {
    lookup *table;
    int specials; /* how many it starts with */
} intake;

static coh_status count_special(void *user, int64_t place, coh_span token) {
    intake *self = user;
    self->specials += place < lookup_special_ids(self->table) &&
                      tokens_equal(token, lookup_token(self->table, place));
    return COH_OK;
}

static coh_status add_ordinary(void *user, int64_t place, coh_span token) {
    const intake *self = user;
    return place < self->specials ? COH_OK : lookup_add_token(self->table, token);
}

static coh_status take_given(lookup *self) {
    const coh_tensor tokens = self->vocabulary;
    if (!tensor_get(tokens))
        return error_pending();
    TRY(check_type(self->kind != LOOKUP_INTEGERS, coh_dtype_of(tokens), "the vocabulary"));
    if (coh_rank(tokens) != 1)
        return coh_fail(COH_ERROR_SHAPE, "the vocabulary must be a vector");
    const lookup whole = {.kind = self->kind == LOOKUP_TEXT ? LOOKUP_STRINGS : self->kind};
    intake given = {self, 0};
    TRY(lookup_each_token(&whole, tokens, count_special, &given));
    given.specials = given.specials == lookup_special_ids(self) ? given.specials : 0;
    TRY(lookup_each_token(&whole, tokens, add_ordinary, &given));
    self->is_given = self->is_known = true;
    if (!self->idf_weights.id)
        return COH_OK;
    const float *weights = coh_data(coh_cast(self->idf_weights, COH_FLOAT32));
    if (!weights)
        return error_pending();
    if (coh_size(self->idf_weights) != coh_size(tokens))
        return coh_fail(COH_ERROR_SHAPE, "there are %" PRId64 " idf_weights for %" PRId64 " tokens",
                        coh_size(self->idf_weights), coh_size(tokens));
    return lookup_set_idf(self, weights, (int)coh_size(tokens));
}

static const char *find_mistake(const lookup *self) {
    enum { MOST_BUCKETS = 1 << 29 };
    const bool has_ids = self->output_mode == COH_IDS;
    if (self->num_oov_indices < 0 || self->num_oov_indices > MOST_BUCKETS)
        return "num_oov_indices is negative or too large";
    if (self->max_tokens && self->max_tokens < max64(2, lookup_special_ids(self)))
        return "max_tokens must be at least 2, and leave room for the special tokens";
    if (self->pad_to_max_tokens && !self->max_tokens)
        return "pad_to_max_tokens needs max_tokens";
    if (!has_ids && (self->invert || self->output_sequence_length))
        return "invert and output_sequence_length need ids as the output_mode";
    if (self->output_sequence_length < 0)
        return "output_sequence_length is negative";
    if (!self->idf_weights.id == (self->output_mode == COH_TF_IDF && self->vocabulary.id))
        return "idf_weights go with a vocabulary and the output_mode tf_idf, which need them";
    if (self->kind == LOOKUP_INTEGERS)
        return self->salted && !self->hash_oov ? "a salt needs hash_oov" : NULL;
    if (!self->oov_text)
        return "it needs an oov_token";
    if ((unsigned)self->text.standardize > COH_KEEP_TEXT ||
        (unsigned)self->text.split > COH_NO_SPLIT)
        return "standardize or split has an unknown value";
    if (self->kind == LOOKUP_TEXT && self->output_mode == COH_ONE_HOT &&
        self->text.split != COH_NO_SPLIT)
        return "text that is split cannot have the output_mode one_hot";
    for (int i = 0; i < list_length(self->text.ngrams); i++)
        if (self->text.ngrams[i] < 0)
            return "ngrams must be positive";
    return NULL;
}

coh_status lookup_prepare(lookup *self) {
    TRY(encoding_check(self->output_mode, COH_IDS, COH_TF_IDF));
    if (find_mistake(self))
        return coh_fail(COH_ERROR_ARGUMENT, "%s", find_mistake(self));
    const char **texts[] = {&self->mask_text, &self->oov_text};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (!*texts[i])
            continue;
        *texts[i] = self->own_texts[i] = memory_copy_text(*texts[i]);
        if (!*texts[i])
            return COH_ERROR_MEMORY;
    }
    if (hashes_unknown(self))
        TRY(fingerprint_load(salt_of(self)));
    return self->vocabulary.id ? take_given(self) : COH_OK;
}

void lookup_free(lookup *self) {
    memory_free(self->own_texts[0]);
    memory_free(self->own_texts[1]);
    memory_free(self->idf);
    vocabulary_free(&self->tokens);
}
