/* The lookups' Keras configs and vocabulary assets. */
#include "nn/keras/values.h"
#include "nn/layers/lists.h"
#include "nn/preprocessing/lookup.h"
#include "tensor/spans.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Keras's oov_token may be None, and then no list of tokens can name the special ones. */
static int first_listed_id(const lookup *self) {
    const bool is_nameless = self->kind == LOOKUP_INTEGERS && self->oov_value == COH_NO_TOKEN;
    return is_nameless ? lookup_special_ids(self) : 0;
}

static int end_of_ids(const lookup *self) {
    return lookup_special_ids(self) + vocabulary_count(&self->tokens);
}

static int64_t integer_at(const lookup *self, int id) {
    int64_t value = 0;
    memcpy(&value, lookup_token(self, id).data, sizeof value);
    return value;
}

/* Assets */

/* Keras reads an asset by Python's splitlines, which knows all these. */
static bool has_line_end(coh_span token) {
    static const char *const ends[] = {"\n",   "\r",   "\v",       "\f",           "\x1C",
                                       "\x1D", "\x1E", "\xC2\x85", "\xE2\x80\xA8", "\xE2\x80\xA9"};
    for (size_t i = 0; token.count && i < COUNT_OF(ends); i++)
        if (memmem(token.data, token.count, ends[i], strlen(ends[i])))
            return true;
    return false;
}

bool lookup_has_asset(const lookup *self) {
    if (self->is_given || !self->is_known)
        return !self->is_given;
    const int end = end_of_ids(self);
    if (first_listed_id(self) || (self->idf && lookup_depth(self) != end))
        return false;
    for (int id = 0; self->kind != LOOKUP_INTEGERS && id < end; id++)
        if (has_line_end(lookup_token(self, id)))
            return false;
    return !end || lookup_token(self, end - 1).count > 0; /* an empty last line would be lost */
}

char *lookup_write_asset(const lookup *self, size_t *size) {
    LIST(char) text = {0};
    for (int id = 0; id < end_of_ids(self); id++) {
        char digits[24];
        coh_span line = lookup_token(self, id);
        if (self->kind == LOOKUP_INTEGERS)
            line = (coh_span){digits,
                              snprintf(digits, sizeof digits, "%" PRId64, integer_at(self, id))};
        if (memory_reserve(&text.items, &text.capacity, text.count + line.count + 1, 1) != COH_OK) {
            memory_free(text.items);
            return NULL;
        }
        memcpy(text.items + text.count, line.data, line.count);
        text.count += line.count;
        text.items[text.count++] = '\n';
    }
    *size = text.count ? text.count - 1 : 0;
    return text.items ? text.items : memory_new(1, 1);
}

static coh_status add_line(lookup *self, const char *line, size_t length) {
    if (self->kind != LOOKUP_INTEGERS)
        return lookup_add_token(self, (coh_span){line, (int64_t)length});
    char digits[24] = "", *end = NULL;
    memcpy(digits, line, length < sizeof digits ? length : 0);
    errno = 0;
    const int64_t value = strtoll(digits, &end, 10);
    if (errno || !length || end != digits + length)
        return coh_fail(COH_ERROR_DATA, "it is not an integer");
    return lookup_add_token(self, integer_token(&value));
}

coh_status lookup_read_asset(lookup *self, const char *text, size_t size) {
    size_t filled = size;
    while (filled && (text[filled - 1] == '\n' || text[filled - 1] == '\r'))
        filled--;
    int lines = 0;
    for (size_t at = 0; size && at <= size; lines++) {
        const char *end = memchr(text + at, '\n', size - at);
        const size_t length = end ? (size_t)(end - text) - at : size - at;
        if (at >= filled && lines >= self->declared_size) /* final line ends, not empty tokens */
            break;
        const error_mark mark = error_mark_now();
        if (lines >= lookup_special_ids(self))
            add_line(self, text + at, length - (end && length && end[-1] == '\r'));
        error_add_context(mark, "line %d", lines + 1);
        TRY(error_since(mark));
        at += length + 1;
    }
    if (self->declared_size && end_of_ids(self) != self->declared_size)
        return coh_fail(COH_ERROR_DATA, "it has %d tokens, but the layer's config says %d", lines,
                        self->declared_size);
    /* A layer that was saved before adapting would give the unknown id for everything. */
    self->is_known =
        vocabulary_count(&self->tokens) || (self->declared_size && self->kind != LOOKUP_TEXT);
    return COH_OK;
}

/* Configs */

static coh_tensor read_tokens(const lookup *self, config *c, json_object *list) {
    const bool are_integers = self->kind == LOOKUP_INTEGERS;
    const int64_t count = (int64_t)json_length(list);
    tensor *tokens = tensor_new_any(are_integers ? COH_INT64 : COH_STRING, &COH_SHAPE(count));
    for (int64_t i = 0; tokens && i < count; i++) {
        json_object *token = json_item(list, i);
        json_object *bytes = json_member(value_tagged(token, "__bytes__"), "value");
        token = bytes ? bytes : token;
        if (!json_object_is_type(token, are_integers ? json_type_int : json_type_string)) {
            config_reject(c, "vocabulary",
                          are_integers ? "a list of integers" : "a list of strings");
            return INVALID_TENSOR;
        }
        if (are_integers)
            ((int64_t *)tokens->storage->data)[i] = json_object_get_int64(token);
        else
            spans_set(tokens, i, (coh_span){json_text(token), json_object_get_string_len(token)});
    }
    return tensor_handle(tokens);
}

static void write_vocabulary(const lookup *self, config *c) {
    json_object *tokens = json_made(json_object_new_array());
    json_object *weights = self->idf ? json_made(json_object_new_array()) : NULL;
    for (int id = first_listed_id(self); tokens && id < end_of_ids(self); id++) {
        const coh_span token = lookup_token(self, id);
        json_append(tokens, self->kind == LOOKUP_INTEGERS
                                ? json_object_new_int64(integer_at(self, id))
                                : json_object_new_string_len(token.data, (int)token.count));
        if (weights)
            json_append(weights, json_object_new_double(self->idf[id]));
    }
    config_put(c, "vocabulary", tokens);
    if (weights)
        config_put(c, "idf_weights", weights);
}

static void map_vocabulary(lookup *self, config *c) {
    json_object *tokens = config_take(c, "vocabulary"), *weights = config_take(c, "idf_weights");
    if (c->writing && !lookup_has_asset(self))
        write_vocabulary(self, c);
    if (value_list(tokens))
        self->vocabulary = read_tokens(self, c, value_list(tokens));
    else if (tokens)
        config_refuse(c, "a vocabulary in a file of its own");
    if (weights && tokens)
        self->idf_weights = value_to_tensor(weights, COH_FLOAT32);
    int size = self->is_known ? lookup_size(self) : self->declared_size;
    config_optional_int(c, "vocabulary_size", &size, 0);
    if (!c->writing)
        self->declared_size = size;
    config_take(c, "has_input_vocabulary");
}

static void map_integer_token(config *c, const char *key, int64_t *token) {
    json_object *json = config_take(c, key);
    if (c->writing && *token == COH_NO_TOKEN)
        config_put_null(c, key);
    else if (c->writing)
        config_put(c, key, json_object_new_int64(*token));
    else if (json && !json_object_is_type(json, json_type_int))
        config_reject(c, key, "an integer");
    else if (json_object_object_get_ex(c->json, key, NULL))
        *token = json ? json_object_get_int64(json) : COH_NO_TOKEN;
}

/* A choice whose last value, `none`, is null. An object is a function in Python. */
static void map_step(config *c, const char *key, void *choice, const char *const *names, int none) {
    json_object *json = config_take(c, key);
    if (json && !json_text(json))
        config_refuse(c, "a function of its own to %s text", key);
    else if (json || (c->writing && memcmp(choice, &none, sizeof none) != 0))
        config_choice(c, key, choice, names);
    else if (c->writing)
        config_put_null(c, key);
    else
        memcpy(choice, &none, sizeof none);
}

static void map_text(lookup *self, config *c) {
    static const char *const ways[] = {"lower_and_strip_punctuation", "lower", "strip_punctuation",
                                       NULL};
    static const char *const splits[] = {"whitespace", "character", NULL};
    map_step(c, "standardize", &self->text.standardize, ways, COH_KEEP_TEXT);
    map_step(c, "split", &self->text.split, splits, COH_NO_SPLIT);
    config_optional_int(c, "output_sequence_length", &self->output_sequence_length, 0);
    config_require(c, "ragged", "false");
    int64_t longest = 0;
    if (!json_to_integer(config_take(c, "ngrams"), &longest))
        list_map_optional(c, "ngrams", self->text.ngrams);
    else if (longest > COH_MAX_LIST)
        config_refuse_value(c, "ngrams");
    for (int i = 0; i < longest && i < COH_MAX_LIST; i++)
        self->text.ngrams[i] = i + 1;
}

static void map_special_tokens(lookup *self, config *c) {
    static const char *const methods[] = {"floormod", "farmhash", NULL};
    config_int(c, "num_oov_indices", &self->num_oov_indices);
    config_bool(c, "invert", &self->invert);
    salt_map(c, &self->salted, self->salt);
    int method = self->hash_oov;
    if (!c->writing || method) /* older versions of Keras do not know the key */
        config_choice(c, "oov_method", &method, methods);
    if (!c->writing)
        self->hash_oov = method && self->kind == LOOKUP_INTEGERS;
    if (self->kind == LOOKUP_INTEGERS) {
        map_integer_token(c, "mask_token", &self->mask_value);
        map_integer_token(c, "oov_token", &self->oov_value);
    } else {
        config_text(c, "mask_token", &self->mask_text);
        config_text(c, "oov_token", &self->oov_text);
    }
}

void lookup_map(coh_layer *layer, config *c) {
    lookup *self = layer->options;
    config_optional_int(c, "max_tokens", &self->max_tokens, 0);
    config_bool(c, "pad_to_max_tokens", &self->pad_to_max_tokens);
    encoding_map(c, &self->output_mode);
    if (self->kind == LOOKUP_INTEGERS)
        config_require(c, "vocabulary_dtype", "\"int64\"");
    else
        config_require(c, "encoding", "\"utf-8\"");
    (self->kind == LOOKUP_TEXT ? map_text : map_special_tokens)(self, c);
    map_vocabulary(self, c);
}
