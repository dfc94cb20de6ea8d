/* Reading and updating the rows of an embedding that a batch names. Both wait for memory more than
 * they compute, so they ask for each row well before they need it. */
#ifndef COHORT_CPU_KERNELS_EMBEDDING_ROWS_H
#define COHORT_CPU_KERNELS_EMBEDDING_ROWS_H

#include "backend/cpu/kernels/kernel.h"
#include "graph/embedding.h"

/* `count` lists of `length` ids. Those outside the embedding are passed over. */
typedef struct id_lists {
    const int64_t *ids;
    const float *weights; /* may be NULL */
    int64_t count, length;
} id_lists;

/* The elements of an embedding from `first` up to `end`, and of its slots. */
typedef struct embedding_shard {
    float *arrays[EMBEDDING_MOST_VARIABLES];
    int64_t rows, width, first, end;
} embedding_shard;

static inline bool shard_has_row(const embedding_shard *self, int64_t id) {
    return id >= 0 && id < self->rows && (id + 1) * self->width > self->first &&
           id * self->width < self->end;
}

/* The columns of such a row that are in the shard, and where the first of them is. */
typedef struct row_part {
    int64_t column, count, place;
} row_part;

static inline row_part shard_row_part(const embedding_shard *self, int64_t id) {
    const int64_t start = id * self->width, end = start + self->width;
    const int64_t first = start > self->first ? start : self->first;
    return (row_part){first - start, (end < self->end ? end : self->end) - first,
                      first - self->first};
}

/* One use of a row. Those of one id are chained in the order in which they are added up. */
typedef struct row_use {
    const float *gradient;
    float weight;
    int32_t next; /* -1 after the last */
} row_use;

typedef struct touched_row {
    int64_t id;
    int32_t first_use, last_use;
} touched_row;

typedef struct row_update {
    embedding_shard embedding;
    row_rule rule;
    float step_size;
    const touched_row *rows;
    int64_t row_count;
    const row_use *uses;
} row_update;

/* How many floats of scratch each thread needs for an update. */
static inline int64_t row_update_floats(int64_t width) {
    return (width + 31) / 16 * 16;
}

typedef struct embedding_kernels {
    /* The embedding must be whole. Each list's rows are added in order. */
    void (*sum_rows)(const kernel_context *context, const embedding_shard *embedding,
                     const id_lists *lists, float *sums);
    /* Tells whether the new rows are all finite. */
    bool (*update_rows)(const kernel_context *context, const row_update *update);
} embedding_kernels;

ISA_DECLARE(const embedding_kernels, embedding_rows);

#endif
