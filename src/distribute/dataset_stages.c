/* How distributed datasets give their elements, and save their positions. */
#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "data/iterator.h"
#include "data/iterator_state.h"
#include "distribute/dataset_parts.h"
#include "distribute/strategy.h"
#include "tensor/spans.h"

#include <string.h>

/* Elements */

/* Makes per-replica tensors of this worker's rows, from column `first` on. */
static coh_status share_columns(const coh_dataset *self, const int64_t *rows, int first,
                                coh_tensor *element) {
    for (int i = first; i < self->schema->count; i++) {
        element[i] = strategy_shares(self->strategy, element[i], rows);
        if (!element[i].id)
            return error_pending();
    }
    return COH_OK;
}

static coh_status split_whole_batch(coh_iterator *self, coh_tensor *element) {
    TRY(coh_next(self->parts[0], element));
    for (int i = 0; i < self->dataset->schema->count; i++) {
        element[i] = coh_strategy_split(self->dataset->strategy, element[i]);
        if (!element[i].id)
            return error_pending();
    }
    return COH_OK;
}

/* All workers draw the same rows, and each reads its own. */
static coh_status next_global(coh_iterator *self, coh_tensor *element) {
    if (!self->dataset->share.replicas)
        return split_whole_batch(self, element);
    int64_t total = 0, rows[COH_MAX_REPLICAS];
    TRY(iterator_next(self->parts[0], element, &total));
    split_rows(total, rows, coh_strategy_replica_count(self->dataset->strategy));
    return share_columns(self->dataset, rows, 0, element);
}

static coh_status next_or_empty(coh_iterator *part, coh_tensor *element) {
    const coh_status status = coh_next(part, element);
    return status == COH_END ? schema_no_rows(part->dataset->schema, element) : status;
}

/* The first column has learnt all replicas' row counts, so the others need not ask. */
static coh_status follow_first_column(const coh_dataset *self, coh_tensor *element) {
    const int64_t total = coh_strategy_global_rows(self->strategy, element[0]);
    if (total <= 0)
        return total == 0 ? COH_END : error_pending();
    return share_columns(self, tensor_get(element[0])->rows, 1, element);
}

static coh_status next_local(coh_iterator *self, coh_tensor *element) {
    TRY(next_or_empty(self->parts[0], element));
    element[0] = coh_strategy_split_local(self->dataset->strategy, element[0]);
    return follow_first_column(self->dataset, element);
}

static coh_tensor concatenate_rows(const column *kind, const coh_tensor *batches,
                                   const int64_t *rows, int count) {
    if (count == 1)
        return batches[0];
    tensor *joined = column_new_rows(kind, sum_of(rows, count));
    const int64_t width = shape_count(&kind->row.shape);
    for (int64_t i = 0, at = 0; joined && i < count; at += rows[i++] * width)
        if (tensor_copy_elements(joined, at, tensor_get(batches[i]), 0, rows[i] * width) != COH_OK)
            return INVALID_TENSOR;
    return tensor_handle(joined);
}

static coh_status next_in_turn(coh_iterator *self, size_t part, coh_tensor *element) {
    const dealing *dealt = self->dataset->state;
    for (int i = 0; i < (dealt ? dealt->parts[part].equals : 1); i++) {
        if (!dealt || i == dealt->parts[part].turn) {
            TRY(next_or_empty(self->parts[part], element));
            continue;
        }
        const coh_scope scope = coh_scope_begin();
        coh_tensor *unused = scoped_tensors((size_t)self->dataset->schema->count);
        const coh_status status = unused ? coh_next(self->parts[part], unused) : COH_ERROR_MEMORY;
        coh_scope_end(scope);
        TRY(status == COH_END ? COH_OK : status);
    }
    return COH_OK;
}

static coh_status next_per_replica(coh_iterator *self, coh_tensor *element) {
    const coh_dataset *dataset = self->dataset;
    const size_t parts = dataset->part_count, columns = dataset->schema->count;
    coh_tensor *batches = scoped_tensors(parts * columns); /* each column's in turn */
    if (!batches)
        return COH_ERROR_MEMORY;
    int64_t rows[COH_MAX_REPLICAS] = {0}, *own = rows + dataset->first_part;
    for (size_t part = 0; part < parts; part++) {
        TRY(next_in_turn(self, part, element));
        own[part] = coh_dim(element[0], 0);
        for (size_t i = 0; i < columns; i++)
            batches[i * parts + part] = element[i];
    }
    for (size_t i = 0; i < columns; i++)
        element[i] =
            concatenate_rows(&dataset->schema->columns[i], batches + i * parts, own, (int)parts);
    element[0] = strategy_learn_shares(dataset->strategy, element[0], rows);
    return follow_first_column(dataset, element);
}

/* Saved positions */

static coh_status gather_positions(const coh_dataset *self, iterator_state *positions) {
    const char *call = "the saving of the data's position";
    const int workers = coh_worker_count(self->strategy);
    const int64_t *sizes =
        workers_all_gather(self->strategy, call, (int64_t[]){(int64_t)positions->bytes.count}, 1);
    if (!sizes)
        return error_pending();
    int64_t words = 0;
    for (int i = 0; i < workers; i++) {
        if ((uint64_t)sizes[i] / sizeof(int64_t) >= INT32_MAX)
            return coh_fail(COH_ERROR_CLUSTER, "the position of worker %d is too large", i);
        words = max64(words, ceil_div(sizes[i], sizeof(int64_t)));
    }
    int64_t *own = memory_new(words, sizeof *own);
    if (!own)
        return COH_ERROR_MEMORY;
    memcpy(own, positions->bytes.items, positions->bytes.count);
    const int64_t *all = workers_all_gather(self->strategy, call, own, (int)words);
    memory_free(own);
    positions->bytes.count = 0;
    for (int i = 0; all && i < workers; i++)
        TRY(bytes_append(&positions->bytes, all + i * words, sizes[i]));
    return all ? COH_OK : error_pending();
}

const stage global_batches_stage = {.next = next_global, .settle = coh_workers_settle};
const stage worker_batches_stage = {.name = "workers with rows of their own",
                                    .next = next_local,
                                    .gather = gather_positions,
                                    .settle = coh_workers_settle};
const stage replica_batches_stage = {.name = "replicas with files or datasets of their own",
                                     .next = next_per_replica,
                                     .gather = gather_positions,
                                     .settle = coh_workers_settle};
