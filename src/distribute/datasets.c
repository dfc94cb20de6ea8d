/* Distributed datasets. Each has parts, which are ordinary batched datasets: the global batches,
 * this worker's own, or those of each of its replicas. */
#include "distribute/datasets.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/notice.h"
#include "base/random.h"
#include "data/file_set.h"
#include "data/iterator.h"
#include "data/iterator_state.h"
#include "distribute/agreement.h"
#include "distribute/strategy.h"
#include "tensor/spans.h"

#include <inttypes.h>
#include <string.h>

struct coh_input_context {
    int index, count;
    bool index_was_read;
};

/* The state of a dataset whose replicas were given the same data. Each part is walked whole, and
 * its replica keeps one batch of every `equals`, so a saved position is that of any other part. */
typedef struct dealing {
    object base;
    struct {
        int turn, equals;
    } parts[];
} dealing;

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

static const stage global_stage = {.next = next_global, .settle = coh_workers_settle};
static const stage local_stage = {.name = "workers with rows of their own",
                                  .next = next_local,
                                  .gather = gather_positions,
                                  .settle = coh_workers_settle};
static const stage per_replica_stage = {.name = "replicas with files or datasets of their own",
                                        .next = next_per_replica,
                                        .gather = gather_positions,
                                        .settle = coh_workers_settle};

/* What the workers must have in common */

static bool is_same_everywhere(const coh_dataset *self) {
    return !self->strategy || self->stage == &global_stage || self->deals_files;
}

static void describe_columns(agreement *facts, const void *subject) {
    const schema *columns = ((const coh_dataset *)subject)->schema;
    for (int i = 0; i <= columns->count; i++) {
        agreement_about(facts, "column %d of the data", i);
        if (i < columns->count)
            agreement_fact(facts, "%s, %s", describe_column(&columns->columns[i]).text,
                           describe_rows(&columns->columns[i]).text);
        else
            agreement_fact(facts, "none");
    }
}

/* Other names would give the same column or class number another meaning. */
static void describe_names(agreement *facts, const data_identity *identity) {
    agreement_about(facts, "the names of the data's columns (give all the same files)");
    agreement_fact(facts, "%s", identity->columns);
    agreement_about(facts, "the names of the data's classes (give all the same files)");
    agreement_fact(facts, "%s", identity->classes);
}

static void describe_own_batches(agreement *facts, const void *subject) {
    data_identity identity;
    describe_columns(facts, subject);
    if (dataset_identify(subject, &identity) == COH_OK)
        describe_names(facts, &identity);
}

#define OWN_ROWS_HINT "(rows of a worker's own need coh_distribute_local_dataset)"

static void describe_global_batches(agreement *facts, const void *subject) {
    const coh_dataset *batches = subject, *source = batches;
    while (source->input)
        source = source->input;
    agreement_about(facts, "the size of the data " OWN_ROWS_HINT);
    agreement_fact(facts, "%s", describe_stage(source).text);
    agreement_about(facts, "the batch size");
    agreement_fact(facts, "%" PRId64, batches->batch_size);
    describe_columns(facts, batches);

    agreement_about(facts, "the order of the data");
    for (const coh_dataset *part = batches; part != source; part = part->input)
        agreement_fact(facts, "%s",
                       *describe_stage(part).text ? describe_stage(part).text : "a setting");
    agreement_fact(facts, "no further transformation");
    agreement_about(facts, "the sharing of the data");
    agreement_fact(facts, "by %s", batches->walk.by_files ? "files" : "rows");
    agreement_about(facts, "the number of batches");
    agreement_fact(facts, "%" PRId64, batches->cardinality);

    describe_columns(facts, source);
    data_identity identity;
    if (dataset_identify(batches, &identity) != COH_OK)
        return;
    describe_names(facts, &identity);
    agreement_about(facts, "the content of the data " OWN_ROWS_HINT);
    agreement_fact(facts, "%s", identity.content);
}

uint64_t dataset_checksum(const coh_dataset *distributed) {
    /* What a function makes for a replica depends on their number, which tasks need not share. */
    return agreement_checksum(is_same_everywhere(distributed) ? describe_global_batches
                                                              : describe_columns,
                              distributed->parts[0]);
}

coh_status dataset_identify_all(const coh_dataset *dataset, data_identity *identity) {
    if (is_same_everywhere(dataset))
        return dataset_identify(dataset, identity);
    uint64_t sum = 0;
    for (int i = dataset->part_count; i-- > 0;) {
        TRY(dataset_identify(dataset->parts[i], identity));
        sum += random_fold(checksum_add(0, identity->content, strlen(identity->content)),
                           (uint64_t)dataset->first_part + i);
    }
    const int64_t *sums = workers_all_gather(dataset->strategy, "the checksum of the data",
                                             &(int64_t){(int64_t)sum}, 1);
    if (!sums)
        return error_pending();
    sum = 0;
    for (int i = 0; i < coh_worker_count(dataset->strategy); i++)
        sum += (uint64_t)sums[i];
    snprintf(identity->content, sizeof identity->content, "%d %s, with the checksum %016" PRIx64,
             dataset->all_parts, dataset->stage->name, sum);
    return COH_OK;
}

/* Making them */

static coh_status check_part(const coh_dataset *batches) {
    TRY(dataset_check_not_distributed(batches));
    if (!batches->batch_size)
        return coh_fail(COH_ERROR_ARGUMENT, "%s is not batched; pass it through coh_batch",
                        coh_dataset_description(batches));
    return COH_OK;
}

/* The cardinality of parts that run side by side. */
static int64_t longer(int64_t a, int64_t b) {
    if (a == COH_ENDLESS || b == COH_ENDLESS)
        return COH_ENDLESS;
    return a < 0 || b < 0 ? COH_UNKNOWN_CARDINALITY : max64(a, b);
}

static void add_size(coh_dataset *self, int64_t cardinality, int64_t batch_size) {
    self->cardinality = longer(self->cardinality, cardinality);
    if (__builtin_add_overflow(self->batch_size, batch_size, &self->batch_size))
        self->batch_size = INT64_MAX;
}

static coh_status add_part(coh_dataset *self, coh_dataset *batches) {
    if (!batches)
        return error_invalid("the dataset");
    TRY(check_part(batches));
    if (self->stage != &global_stage && schema_varies(batches->schema))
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

/* Takes in the sizes of the other workers' parts. */
static coh_status add_other_workers(coh_dataset *self) {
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

/* Tells the other workers of a failure here. */
static coh_dataset *unless_failed(coh_strategy *strategy, coh_dataset *self, coh_status status) {
    if (status != COH_OK && strategy)
        coh_workers_settle(strategy, status);
    return status == COH_OK ? self : NULL;
}

static coh_dataset *dataset_of_replicas(coh_strategy *strategy) {
    coh_dataset *self =
        dataset_of_parts(&per_replica_stage, strategy, coh_strategy_local_replica_count(strategy));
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
        if (add_part(self, batches) != COH_OK)
            self = NULL;
    if (!self)
        return NULL;
    self->deals_files = true;
    self->batch_size = batches->batch_size;
    self->cardinality = batches->cardinality == COH_ENDLESS ? COH_ENDLESS : COH_UNKNOWN_CARDINALITY;
    return self;
}

static coh_dataset *share_rows(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = dataset_of_parts(&global_stage, strategy, 1);
    if (!self || add_part(self, batches) != COH_OK || !batches)
        return NULL;
    if (!batches->walk.whole_batches)
        self->share = strategy_replica_group(strategy)->range;
    return self;
}

coh_dataset *coh_distribute_dataset(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = can_deal_files(strategy, batches) ? deal_files(strategy, batches)
                                                          : share_rows(strategy, batches);
    return unless_failed(strategy, self,
                         self ? agreement_reach(strategy, "the distribution of a dataset",
                                                describe_global_batches, batches)
                              : error_pending());
}

coh_dataset *coh_distribute_local_dataset(coh_strategy *strategy, coh_dataset *batches) {
    coh_dataset *self = dataset_of_parts(&local_stage, strategy, 1);
    const bool made = self && add_part(self, batches) == COH_OK;
    if (made) {
        self->first_part = coh_worker_index(strategy);
        self->all_parts = coh_worker_count(strategy);
    }
    return unless_failed(strategy, self, made ? add_other_workers(self) : error_pending());
}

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
            longer(self->cardinality, batches > 0 ? ceil_div(batches, equals) : batches);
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
        const coh_status status = add_part(self, function(&context, user));
        coh_scope_end(scope);
        error_add_context(mark, "the dataset of replica %d", context.index);
        TRY(status);
    }
    if (context.count > 1)
        TRY(deal_equal_parts(self, context.index_was_read));
    return add_other_workers(self);
}

coh_dataset *coh_distribute_datasets_from_function(coh_strategy *strategy,
                                                   coh_dataset_function function, void *user) {
    coh_dataset *self = dataset_of_replicas(strategy);
    return unless_failed(strategy, self,
                         self ? add_replicas(self, function, user) : error_pending());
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
        if (add_part(self, decode(distributed->parts[i], user)) != COH_OK)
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
    return distributed->stage == &local_stage;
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
