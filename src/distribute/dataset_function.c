/* Distributed datasets that a function makes for each replica. */
#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"
#include "data/file_set.h"
#include "data/iterator.h"
#include "distribute/dataset_parts.h"
#include "distribute/datasets.h"
#include "distribute/strategy.h"

#include <inttypes.h>
#include <string.h>

struct coh_input_context {
    int index, count;
    bool index_was_read;
};

/* What tells a replica's data from another's. All is 0 if its function has chosen a shard itself.
 */
enum { WHOLE, FIRST_ROW, BATCH_SIZE, MARKS };

static coh_status mark_part(coh_dataset *part, int64_t *marks) {
    data_identity identity;
    uint64_t row = 0, batch = 0;
    TRY(dataset_identify(part, &identity));
    TRY(dataset_sample_start(part, &row, &batch));
    marks[WHOLE] = (int64_t)((agreement_checksum(describe_global_batches, part) ^ batch) | 1);
    marks[FIRST_ROW] =
        row ? (int64_t)checksum_add(row, identity.content, strlen(identity.content)) : 0;
    marks[BATCH_SIZE] = part->batch_size;
    return COH_OK;
}

static coh_status gather_marks(const coh_dataset *self, bool is_sharded, int64_t *marks) {
    const int count = self->all_parts * MARKS;
    for (int i = 0; i < self->part_count && !is_sharded; i++)
        TRY(mark_part(self->parts[i], marks + (size_t)(self->first_part + i) * MARKS));
    const int64_t *all =
        workers_all_gather(self->strategy, "the comparison of the replicas' data", marks, count);
    for (int i = 0; all && i < coh_worker_count(self->strategy) * count; i++)
        marks[i % count] |= all[i];
    return all ? COH_OK : error_pending();
}

/* Batches of different sizes overlap, so taking them in turn would repeat rows. */
static coh_status check_even(int64_t (*marks)[MARKS], int count) {
    for (int a = 0; a < count; a++)
        for (int b = 0; b < a && marks[a][FIRST_ROW]; b++)
            if (marks[a][FIRST_ROW] == marks[b][FIRST_ROW] &&
                marks[a][BATCH_SIZE] != marks[b][BATCH_SIZE])
                return coh_fail(COH_ERROR_ARGUMENT,
                                "the dataset function gives replicas %d and %d the same rows in "
                                "batches of different sizes; use coh_shard with coh_shard_index",
                                b, a);
    return COH_OK;
}

/* Replicas that were given the same data take its batches in turn, as they do in TensorFlow. */
static coh_status deal_equal_parts(coh_dataset *self, bool is_sharded) {
    int64_t marks[COH_MAX_REPLICAS][MARKS] = {0};
    TRY(gather_marks(self, is_sharded, (int64_t *)marks));
    TRY(check_even(marks, self->all_parts));
    dealing *dealt = object_new(sizeof *dealt + self->part_count * sizeof *dealt->parts, NULL);
    if (!dealt)
        return COH_ERROR_MEMORY;
    self->state = dealt;
    self->cardinality = 0;
    for (int i = 0; i < self->part_count; i++) {
        const int replica = self->first_part + i;
        int equals = 0, turn = 0;
        for (int other = 0; other < self->all_parts && marks[replica][WHOLE]; other++) {
            equals += marks[other][WHOLE] == marks[replica][WHOLE];
            turn += marks[other][WHOLE] == marks[replica][WHOLE] && other < replica;
        }
        if (equals > 1 && turn == 0)
            notice_send("the dataset function gives %d replicas the same data, so they take its "
                        "batches in turn",
                        equals);
        dealt->parts[i].turn = turn;
        dealt->parts[i].equals = equals = equals ? equals : 1;
        const int64_t batches = self->parts[i]->cardinality;
        self->cardinality =
            parts_cardinality(self->cardinality, batches > 0 ? ceil_div(batches, equals) : batches);
    }
    return COH_OK;
}

static coh_status add_replicas(coh_dataset *self, coh_dataset_function function, void *user) {
    if (!function)
        return error_invalid("the dataset function");
    coh_input_context context = {.count = coh_strategy_replica_count(self->strategy)};
    for (int i = 0; i < coh_strategy_local_replica_count(self->strategy); i++) {
        context.index = coh_strategy_first_replica(self->strategy) + i;
        const error_mark mark = error_mark_now();
        const coh_scope scope = coh_scope_begin();
        const coh_status status = parts_add(self, function(&context, user));
        coh_scope_end(scope);
        error_add_context(mark, "the dataset of replica %d", context.index);
        TRY(status);
    }
    if (context.count > 1)
        TRY(deal_equal_parts(self, context.index_was_read));
    return parts_add_other_workers(self);
}

coh_dataset *coh_distribute_datasets_from_function(coh_strategy *strategy,
                                                   coh_dataset_function function, void *user) {
    coh_dataset *self = dataset_of_replicas(strategy);
    return parts_unless_failed(strategy, self,
                               self ? add_replicas(self, function, user) : error_pending());
}

/* The input context */

int coh_shard_index(coh_input_context *context) {
    if (!check_given(context, "the input context"))
        return -1;
    context->index_was_read = true;
    return context->index;
}

int coh_shard_count(const coh_input_context *context) {
    return check_given(context, "the input context") ? context->count : 0;
}

int64_t coh_per_replica_batch_size(const coh_input_context *context, int64_t global_rows) {
    if (!check_given(context, "the input context"))
        return 0;
    if (global_rows >= context->count)
        return global_rows / context->count + (context->index < global_rows % context->count);
    coh_fail(COH_ERROR_ARGUMENT,
             "a global batch of %" PRId64 " rows leaves some of the %d replicas none, so their "
             "shards would never be read",
             global_rows, context->count);
    return 0;
}
