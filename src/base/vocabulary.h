/* The library's set of strings: tokens of any bytes, numbered from 0 in the order of their adding.
 * Zero is the empty vocabulary. Any number of threads may read one. */
#ifndef COHORT_BASE_VOCABULARY_H
#define COHORT_BASE_VOCABULARY_H

#include "base/index_map.h"
#include "base/memory.h"

#include <cohort/ragged.h>

#include <string.h>

typedef struct vocabulary {
    LIST(char) bytes;
    LIST(size_t) ends;    /* of each token among the bytes, after the zero that follows it */
    LIST(int64_t) counts; /* of each token, if all came through vocabulary_tally */
    index_map by_hash;
} vocabulary;

static inline int vocabulary_count(const vocabulary *self) {
    return (int)self->ends.count;
}

/* An integer is the token of its eight bytes. */
static inline coh_span integer_token(const int64_t *value) {
    return (coh_span){value, sizeof *value};
}

static inline coh_span text_token(const char *text) {
    return (coh_span){text, (int64_t)strlen(text)};
}

/* -1 if the token is absent. */
int vocabulary_find(const vocabulary *self, coh_span token);
/* Gives the token's number, which is the old count if it is new. */
coh_status vocabulary_add(vocabulary *self, coh_span token, int *number);
/* The bytes are not aligned, and last until the next token is added. */
coh_span vocabulary_token(const vocabulary *self, int number);
/* The same as a C string. */
static inline const char *vocabulary_text(const vocabulary *self, int number) {
    return vocabulary_token(self, number).data;
}
/* Adds the token if it is new, and `times` to its count. */
coh_status vocabulary_tally(vocabulary *self, coh_span token, int64_t times);
/* Tells one vocabulary from another. */
uint64_t vocabulary_hash(const vocabulary *self);
void vocabulary_free(vocabulary *self);

bool tokens_equal(coh_span a, coh_span b);

#endif
