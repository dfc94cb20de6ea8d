/* As in TensorFlow, only ASCII has case, punctuation and white space. No locale is asked. */
#include "nn/preprocessing/tokenizer.h"

#include "nn/layers/lists.h"

#include <string.h>

/* A row's words, with a space after each, so that a run of them is an n-gram as it stands. */
typedef struct words {
    LIST(char) clean; /* one string, standardized */
    LIST(char) text;
    LIST(size_t) ends; /* after each word's space */
} words;

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_punctuation(char c) {
    return (c >= '!' && c <= '/') || (c >= ':' && c <= '@') || (c >= '[' && c <= '`') ||
           (c >= '{' && c <= '~');
}

static coh_status standardize(words *self, coh_standardize how, coh_span text) {
    const bool lowers = how == COH_LOWER_AND_STRIP_PUNCTUATION || how == COH_LOWER;
    const bool strips = how == COH_LOWER_AND_STRIP_PUNCTUATION || how == COH_STRIP_PUNCTUATION;
    TRY(memory_reserve(&self->clean.items, &self->clean.capacity, text.count + 1, 1));
    self->clean.count = 0;
    for (int64_t i = 0; i < text.count; i++) {
        const char c = ((const char *)text.data)[i];
        if (!strips || !is_punctuation(c))
            self->clean.items[self->clean.count++] =
                (char)(lowers && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    return COH_OK;
}

static coh_status add_word(words *self, const char *word, size_t length) {
    TRY(memory_reserve(&self->text.items, &self->text.capacity, self->text.count + length + 1, 1));
    memcpy(self->text.items + self->text.count, word, length);
    self->text.count += length;
    self->text.items[self->text.count++] = ' ';
    return LIST_PUSH(self->ends, self->text.count);
}

/* The bytes of the first character. Those of a malformed one end where it goes wrong. */
static size_t character_length(const unsigned char *text, size_t size, bool *is_valid) {
    const unsigned first = text[0];
    const size_t wanted = first < 0xC2 || first > 0xF4 ? 1
                          : first < 0xE0               ? 2
                          : first < 0xF0               ? 3
                                                       : 4;
    unsigned low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    unsigned high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    size_t length = 1;
    for (; length < wanted && length < size && text[length] >= low && text[length] <= high;
         length++) {
        low = 0x80;
        high = 0xBF;
    }
    *is_valid = first < 0x80 || (wanted > 1 && length == wanted);
    return length;
}

static coh_status split(words *self, coh_text_split how) {
    static const char replacement[] = "\xEF\xBF\xBD";
    const char *text = self->clean.items;
    const size_t size = self->clean.count;
    if (how == COH_NO_SPLIT)
        return add_word(self, text, size);
    for (size_t at = 0, length = 0; how == COH_CHARACTERS && at < size; at += length) {
        bool is_valid = false;
        length = character_length((const unsigned char *)text + at, size - at, &is_valid);
        TRY(is_valid ? add_word(self, text + at, length)
                     : add_word(self, replacement, sizeof replacement - 1));
    }
    for (size_t at = 0; how == COH_WHITESPACE && at < size; at++) {
        const size_t start = at;
        while (at < size && !is_space(text[at]))
            at++;
        if (at > start)
            TRY(add_word(self, text + start, at - start));
    }
    return COH_OK;
}

static coh_status give_runs(const words *self, size_t width, int64_t row, token_visitor visit,
                            void *user) {
    for (size_t first = 0, last = width - 1; last < self->ends.count; first++, last++) {
        const size_t start = first ? self->ends.items[first - 1] : 0;
        const size_t end = self->ends.items[last] - 1;
        TRY(visit(user, row, (coh_span){self->text.items + start, (int64_t)(end - start)}));
    }
    return COH_OK;
}

static coh_status tokenize_rows(const tokenizer *self, coh_tensor strings, words *found,
                                token_visitor visit, void *user) {
    const coh_span *text = coh_data(strings);
    const int64_t rows = coh_dim(strings, 0), width = rows ? coh_size(strings) / rows : 0;
    const int lengths = list_length(self->ngrams);
    for (int64_t row = 0; row < rows; row++) {
        found->text.count = found->ends.count = 0;
        for (int64_t i = 0; i < width; i++) {
            TRY(standardize(found, self->standardize, *text++));
            TRY(split(found, self->split));
        }
        if (!lengths)
            TRY(give_runs(found, 1, row, visit, user));
        for (int i = 0; i < lengths; i++)
            TRY(give_runs(found, self->ngrams[i], row, visit, user));
    }
    return COH_OK;
}

coh_status tokenize(const tokenizer *self, coh_tensor strings, token_visitor visit, void *user) {
    words found = {0};
    const coh_status status = tokenize_rows(self, strings, &found, visit, user);
    memory_free(found.clean.items);
    memory_free(found.text.items);
    memory_free(found.ends.items);
    return status;
}
