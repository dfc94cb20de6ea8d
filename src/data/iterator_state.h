/* A saved position is a series of numbers. The same code saves and restores it: each call below
 * either appends its value, or sets it.
 *
 * Checkpoints hold positions, so their layout, the wording of the facts in them and the random
 * choices that follow from them are frozen. tests/checkpoint/test_fixtures.c pins all three. */
#ifndef COHORT_DATA_ITERATOR_STATE_H
#define COHORT_DATA_ITERATOR_STATE_H

#include "data/dataset.h"

/* For a number that goes on growing, and so must start far from overflow. */
#define ITERATOR_STATE_MAX_COUNT (INT64_C(1) << 56)

/* A restored record whose bytes are yet to be read. */
typedef struct unread_record {
    const coh_dataset *source;
    void *record;
} unread_record;

struct iterator_state {
    bool restores;
    byte_list bytes;            /* saved so far */
    const uint8_t *at, *end;    /* left to restore */
    LIST(void *) shared;        /* objects that several rows refer to by their index here */
    LIST(unread_record) unread; /* they are read together, in the order of their files */
    int64_t *saved_buffer;      /* the iterator's, or NULL */
};

iterator_state iterator_state_over(const void *bytes, size_t size);
void iterator_state_free(iterator_state *self);
coh_status iterator_state_fail(void);

coh_status iterator_state_bits(iterator_state *self, uint64_t *value);
/* A number from 0 to `most`. */
coh_status iterator_state_number(iterator_state *self, int64_t *value, int64_t most);
/* A restored block points into the iterator state. */
coh_status iterator_state_block(iterator_state *self, const void **bytes, size_t *size);
/* Restoring fails, and names both, if another text was saved. */
coh_status iterator_state_fact(iterator_state *self, const char *text);
/* The facts of all the stages. */
coh_status iterator_state_dataset(iterator_state *self, const coh_dataset *dataset);
/* The same of those that choose, order or group rows. A position does not depend on the others. */
coh_status iterator_state_order(iterator_state *self, const coh_dataset *dataset);

/* Rows of `dataset`. What is restored into must be zeroed or empty, and be freed in any case. */
coh_status iterator_state_row(iterator_state *self, const coh_dataset *dataset, row_ref *row);
coh_status iterator_state_rows(iterator_state *self, const coh_dataset *dataset, row_list *rows);

/* Reads the records that were restored so far. It is part of record_fetch.c. */
coh_status iterator_state_read_records(iterator_state *self);

#endif
