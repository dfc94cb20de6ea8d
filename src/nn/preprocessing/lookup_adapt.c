/* Learning a vocabulary: the commonest tokens, and among equals the greatest first, as in Keras. */
#include "base/integers.h"
#include "nn/preprocessing/lookup.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct tally {
    int64_t count;
    int64_t rows, last_row; /* that have the token */
    coh_span token;         /* set once all are counted, */
    int64_t value;          /* as is this, for an integer */
} tally;

typedef struct census {
    const lookup *table;
    vocabulary seen;
    LIST(tally) tallies; /* for each token seen */
    int64_t rows;        /* before this batch */
} census;

static coh_status count_token(void *user, int64_t row, coh_span token) {
    census *self = user;
    /* The id -1 names the unknown token. */
    if (lookup_masks(self->table, token) || tokens_equal(token, lookup_token(self->table, -1)))
        return COH_OK;
    int number = 0;
    TRY(vocabulary_add(&self->seen, token, &number));
    if ((size_t)number == self->tallies.count)
        TRY(LIST_PUSH(self->tallies, (tally){.last_row = -1}));
    tally *entry = &self->tallies.items[number];
    entry->count++;
    entry->rows += entry->last_row != self->rows + row;
    entry->last_row = self->rows + row;
    return COH_OK;
}

static coh_status count_batch(void *user, coh_tensor batch) {
    census *self = user;
    TRY(lookup_check_input(self->table, &(coh_spec){coh_dtype_of(batch), coh_shape_of(batch)}));
    TRY(lookup_each_token(self->table, batch, count_token, self));
    self->rows += coh_dim(batch, 0);
    return COH_OK;
}

static int compare_tallies(const void *first, const void *second) {
    const tally *a = first, *b = second;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    const int order = memcmp(b->token.data, a->token.data, min64(a->token.count, b->token.count));
    return order ? order : (b->token.count > a->token.count) - (b->token.count < a->token.count);
}

static void rank_tokens(census *self) {
    for (size_t i = 0; i < self->tallies.count; i++) {
        tally *entry = &self->tallies.items[i];
        entry->token = vocabulary_token(&self->seen, (int)i);
        if (self->table->kind == LOOKUP_INTEGERS)
            memcpy(&entry->value, entry->token.data, sizeof entry->value);
    }
    if (self->tallies.count)
        qsort(self->tallies.items, self->tallies.count, sizeof(tally), compare_tallies);
}

static coh_status fill(lookup *learnt, const census *found) {
    const int64_t room =
        learnt->max_tokens ? learnt->max_tokens - lookup_special_ids(learnt) : INT32_MAX;
    const int count = (int)min64(room, (int64_t)found->tallies.count);
    for (int i = 0; i < count; i++)
        TRY(lookup_add_token(learnt, found->tallies.items[i].token));
    if (learnt->output_mode != COH_TF_IDF)
        return COH_OK;
    float *weights = scoped_memory(count, sizeof *weights);
    for (int i = 0; weights && i < count; i++)
        weights[i] = (float)log1p((double)found->rows / (double)(1 + found->tallies.items[i].rows));
    return weights ? lookup_set_idf(learnt, weights, count) : COH_ERROR_MEMORY;
}

static coh_status learn(const coh_layer *layer, const adapt_source *source, census *found,
                        lookup *learnt) {
    TRY(adapt_each(source, count_batch, found));
    rank_tokens(found);
    TRY(fill(learnt, found));
    const int before = lookup_depth(found->table), after = lookup_depth(learnt);
    if (layer->is_built && learnt->output_mode != COH_IDS && before != after)
        return coh_fail(COH_ERROR_SHAPE,
                        "its output would have %d places, but has %d in its model; adapt it before "
                        "making the model, or set pad_to_max_tokens",
                        after, before);
    return COH_OK;
}

coh_status lookup_adapt(coh_layer *layer, const adapt_source *source) {
    lookup *self = layer->options;
    if (self->is_given)
        return coh_fail(COH_ERROR_ARGUMENT, "it was given its vocabulary");
    lookup learnt = *self;
    learnt.tokens = (vocabulary){0};
    learnt.idf = NULL;
    learnt.is_known = true;
    census found = {.table = self};
    const coh_status status = learn(layer, source, &found, &learnt);
    lookup *dropped = status == COH_OK ? self : &learnt;
    vocabulary_free(&dropped->tokens);
    memory_free(dropped->idf);
    if (status == COH_OK)
        *self = learnt;
    vocabulary_free(&found.seen);
    memory_free(found.tallies.items);
    return status;
}
