#include "base/vocabulary.h"

#include "base/error.h"

#include <string.h>

bool tokens_equal(coh_span a, coh_span b) {
    return a.count == b.count && (!a.count || memcmp(a.data, b.data, a.count) == 0);
}

coh_span vocabulary_token(const vocabulary *self, int number) {
    const size_t start = number ? self->ends.items[number - 1] : 0;
    return (coh_span){self->bytes.items + start, (int64_t)(self->ends.items[number] - start - 1)};
}

/* Tokens whose hashes collide take the keys that follow. */
static int find_key(const vocabulary *self, coh_span token, uint64_t *key) {
    for (*key = hash_bytes((uint64_t)token.count, token.data, token.count);; ++*key) {
        const int number = index_map_get(&self->by_hash, *key);
        if (number < 0 || tokens_equal(vocabulary_token(self, number), token))
            return number;
    }
}

int vocabulary_find(const vocabulary *self, coh_span token) {
    uint64_t key = 0;
    return find_key(self, token, &key);
}

coh_status vocabulary_add(vocabulary *self, coh_span token, int *number) {
    enum { MOST_TOKENS = 1 << 30 };
    uint64_t key = 0;
    *number = find_key(self, token, &key);
    if (*number >= 0)
        return COH_OK;
    *number = vocabulary_count(self);
    if (*number == MOST_TOKENS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "there are over %d different tokens", MOST_TOKENS);
    const size_t end = self->bytes.count + token.count + 1;
    TRY(LIST_RESERVE(self->bytes, end));
    TRY(LIST_RESERVE(self->ends, self->ends.count + 1));
    TRY(index_map_put(&self->by_hash, key, *number));
    if (token.count)
        memcpy(self->bytes.items + self->bytes.count, token.data, token.count);
    self->bytes.items[end - 1] = '\0';
    self->bytes.count = self->ends.items[self->ends.count++] = end;
    return COH_OK;
}

coh_status vocabulary_tally(vocabulary *self, coh_span token, int64_t times) {
    int number = 0;
    TRY(LIST_RESERVE(self->counts, self->counts.count + 1));
    TRY(vocabulary_add(self, token, &number));
    if ((size_t)number == self->counts.count)
        self->counts.items[self->counts.count++] = 0;
    self->counts.items[number] += times;
    return COH_OK;
}

uint64_t vocabulary_hash(const vocabulary *self) {
    return hash_bytes(hash_bytes(0, self->ends.items, self->ends.count * sizeof(size_t)),
                      self->bytes.items, self->bytes.count);
}

void vocabulary_free(vocabulary *self) {
    memory_free(self->bytes.items);
    memory_free(self->ends.items);
    memory_free(self->counts.items);
    index_map_free(&self->by_hash);
    *self = (vocabulary){0};
}
