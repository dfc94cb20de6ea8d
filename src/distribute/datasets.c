/* Makes distributed datasets from the batches of all workers, or of this one. */
#include "distribute/datasets.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"
#include "data/iterator.h"
#include "distribute/dataset_parts.h"
#include "distribute/strategy.h"

static coh_status check_part(const coh_dataset *batches) {
    TRY(dataset_check_not_distributed(batches));
    if (!batches->batch_size)
        return coh_fail(COH_ERROR_ARGUMENT, "%s is not batched; pass it through coh_batch",
                        coh_dataset_description(batches));
    return COH_OK;
}

int64_t parts_cardinality(int64_t a, int64_t b) {
    if (a == COH_ENDLESS || b == COH_ENDLESS)
        return COH_ENDLESS;
    return a < 0 || b < 0 ? COH_UNKNOWN_CARDINALITY : max64(a, b);
}

static void add_size(coh_dataset *self, int64_t cardinality, int64_t batch_size) {
    self->cardinality = parts_cardinality(self->cardinality, cardinality);
    if (__builtin_add_overflow(self->batch_size, batch_size, &self->batch_size))
        self->batch_size = INT64_MAX;
}

coh_status parts_add(coh_dataset *self, coh_dataset *batches) {
    if (!batches)
        return error_invalid("the dataset");
    TRY(check_part(batches));
    if (self->stage != &global_batches_stage && schema_varies(batches->schema))
        return coh_fail(COH_ERROR_SHAPE,
                        "%s: batches that are made apart need the same shape; give "
                        "coh_padded_batch or TextVectorization a length",
                        coh_dataset_description(batches));
    if (self->part_count)
        TRY(schema_check_same(self->schema, batches->schema, "an earlier replica's"));
    else
        self->schema = coh_keep(batches->schema);
    self->parts[self->part_count++] = coh_keep(batches);
    add_size(self, batches->cardinality, batches->batch_size);
    return COH_OK;
}

coh_status parts_add_other_workers(coh_dataset *self) {
    TRY(agreement_reach(self->strategy, "the distribution of its own data", describe_own_batches,
                        self));
    const int64_t *sizes = workers_all_gather(self->strategy, "the sharing of the data's size",
                                              (int64_t[]){self->cardinality, self->batch_size}, 2);
    if (!sizes)
        return error_pending();
    for (int i = 0; i < coh_worker_count(self->strategy); i++, sizes += 2)
        if (i != coh_worker_index(self->strategy))
            add_size(self, sizes[0], sizes[1]);
    return COH_OK;
}

coh_dataset *parts_unless_failed(coh_strategy *strategy, coh_dataset *self, coh_status status) {
    if (status != COH_OK && strategy)
        coh_workers_settle(strategy, status);
    return status == COH_OK ? self : NULL;
}

coh_dataset *dataset_of_replicas(coh_strategy *strategy) {
    coh_dataset *self = dataset_of_parts(&replica_batches_stage, strategy,
                                         coh_strategy_local_replica_count(strategy));
    if (self) {
        self->first_part = coh_strategy_first_replica(strategy);
        self->all_parts = coh_strategy_replica_count(strategy);
    }
    return self;
}

static bool can_deal_files(const coh_strategy *strategy, const coh_dataset *batches) {
    if (!strategy || !batches || !batches->walk.by_files ||
        coh_strategy_replica_count(strategy) == 1)
        return false;
    const int replicas = coh_strategy_replica_count(strategy);
    const char *obstacle = NULL;
    if (!batches->walk.streams || !batches->walk.units)
        obstacle = "it streams no files, or takes, skips, shards or zips their rows";
    else if (batches->walk.units < replicas)
        obstacle = "it has fewer files than there are replicas";
    else if (batches->batch_size < replicas)
        obstacle = "a batch has fewer rows than there are replicas";
    else if (schema_varies(batches->schema))
        obstacle = "it is padded to the longest row of each batch";
    if (obstacle)
        notice_send("%s is shared out by rows, not by files, because %s",
                    coh_dataset_description(batches), obstacle);
    return !obstacle;
}

static coh_dataset *deal_files(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = dataset_of_replicas(strategy);
    for (int i = 0; self && i < coh_strategy_local_replica_count(strategy); i++)
        if (parts_add(self, batches) != COH_OK)
            self = NULL;
    if (!self)
        return NULL;
    self->deals_files = true;
    self->batch_size = batches->batch_size;
    self->cardinality = batches->cardinality == COH_ENDLESS ? COH_ENDLESS : COH_UNKNOWN_CARDINALITY;
    return self;
}

static coh_dataset *share_rows(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = dataset_of_parts(&global_batches_stage, strategy, 1);
    if (!self || parts_add(self, batches) != COH_OK || !batches)
        return NULL;
    if (!batches->walk.whole_batches)
        self->share = strategy_replica_group(strategy)->range;
    return self;
}

coh_dataset *coh_distribute_dataset(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = can_deal_files(strategy, batches) ? deal_files(strategy, batches)
                                                          : share_rows(strategy, batches);
    return parts_unless_failed(strategy, self,
                               self ? agreement_reach(strategy, "the distribution of a dataset",
                                                      describe_global_batches, batches)
                                    : error_pending());
}

coh_dataset *coh_distribute_local_dataset(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = dataset_of_parts(&worker_batches_stage, strategy, 1);
    const bool made = self && parts_add(self, batches) == COH_OK;
    if (made) {
        self->first_part = coh_worker_index(strategy);
        self->all_parts = coh_worker_count(strategy);
    }
    return parts_unless_failed(strategy, self,
                               made ? parts_add_other_workers(self) : error_pending());
}

coh_dataset *dataset_distributed(coh_strategy *strategy, coh_dataset *batches) {
    if (!batches || !batches->strategy)
        return coh_distribute_dataset(strategy, batches);
    if (batches->strategy == strategy)
        return batches;
    return FAIL_NULL(COH_ERROR_ARGUMENT, "%s is distributed by another strategy than the model's",
                     coh_dataset_description(batches));
}

coh_dataset *dataset_decode_parts(const coh_dataset *distributed, part_decoder decode, void *user) {
    coh_dataset *self =
        dataset_of_parts(distributed->stage, distributed->strategy, distributed->part_count);
    for (int i = 0; self && i < distributed->part_count; i++)
        if (parts_add(self, decode(distributed->parts[i], user)) != COH_OK)
            return NULL;
    if (!self)
        return NULL;
    self->cardinality = distributed->cardinality;
    self->batch_size = distributed->batch_size;
    self->first_part = distributed->first_part;
    self->all_parts = distributed->all_parts;
    self->deals_files = distributed->deals_files;
    self->state = coh_object_keep(distributed->state);
    if (!self->parts[0]->walk.whole_batches)
        self->share = distributed->share;
    return self;
}

bool dataset_is_local(const coh_dataset *distributed) {
    return distributed->stage == &worker_batches_stage;
}
