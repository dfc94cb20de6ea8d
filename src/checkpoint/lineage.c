#include "checkpoint/lineage.h"

#include "base/error.h"
#include "base/file.h"
#include "base/integers.h"
#include "base/random.h"
#include "distribute/agreement.h"
#include "graph/mirror.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"
#include "tensor/resident.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Digests */

enum { SAMPLED_PER_WEIGHT = 1 << 16, PROJECTION_UNIT = 1 << 30 };

/* The finalizer of SplitMix64. */
static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

static uint64_t place_key(uint64_t weight_key, int64_t element) {
    return weight_key + (uint64_t)element * UINT64_C(0x9E3779B97F4A7C15);
}

static inline uint64_t sum_elements(uint64_t key, const char *data, int64_t count, size_t size) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, data + i * size, size);
        sum += mix(place_key(key, i) ^ bits);
    }
    return sum;
}

static coh_status add_weight(weights_digest *self, const tensor *weight, int index) {
    TRY(weight ? variable_fetch(weight) : error_pending());
    const char *data = weight->storage->data;
    const size_t size = coh_dtype_size(weight->spec.dtype);
    const int64_t first = variable_first_element(weight);
    const int64_t count = (int64_t)(weight->storage->bytes / size);
    const uint64_t key = place_key(random_fold(0, (uint64_t)index), first);
    /* The usual size is a constant, so that its copies become loads. */
    self->checksum += size == sizeof(float) ? sum_elements(key, data, count, sizeof(float))
                                            : sum_elements(key, data, count, size);
    for (int64_t i = 0; i < min64(count, SAMPLED_PER_WEIGHT - first); i++, self->sampled++) {
        /* Squashing keeps a large variance from drowning the other values. */
        const double value = element_load(weight->spec.dtype, data, i);
        const int64_t squashed =
            isfinite(value) ? (int64_t)(value / (1 + fabs(value)) * PROJECTION_UNIT) : 0;
        self->projection += mix(place_key(key, i)) & 1 ? squashed : -squashed;
    }
    return COH_OK;
}

enum { WHOLE_WEIGHTS = 1, SHARDS = 2 };

static coh_status add_weights(weights_digest *self, coh_model *model, int kinds, bool *has_shards) {
    const coh_scope scope = coh_scope_begin();
    const error_mark mark = error_mark_now();
    const coh_weights weights = weights_list(&model->layer, false);
    for (int i = 0; i < weights.count && error_since(mark) == COH_OK; i++) {
        const tensor *weight = tensor_get(weights.items[i]);
        *has_shards |= weight && weight->shards;
        if (!weight || kinds & (weight->shards ? SHARDS : WHOLE_WEIGHTS))
            add_weight(self, weight, i);
    }
    coh_scope_end(scope);
    return error_since(mark);
}

coh_status weights_digest_of(coh_model *model, weights_digest *digest) {
    enum { CHECKSUM, PROJECTION, SAMPLED, FIELDS };
    weights_digest own = {0};
    bool has_shards = false;
    TRY(add_weights(&own, model, SHARDS | (coh_is_chief(model->strategy) ? WHOLE_WEIGHTS : 0),
                    &has_shards));
    *digest = own;
    digest->local_checksum = own.checksum;
    if (!has_shards)
        return COH_OK;
    const int64_t *all =
        workers_all_gather(model->strategy, "the checksum of the weights",
                           (int64_t[]){(int64_t)own.checksum, own.projection, own.sampled}, FIELDS);
    for (size_t i = 1; all && i < (size_t)coh_worker_count(model->strategy); i++) {
        digest->checksum += (uint64_t)all[i * FIELDS + CHECKSUM];
        digest->projection =
            (int64_t)((uint64_t)digest->projection + (uint64_t)all[i * FIELDS + PROJECTION]);
        digest->sampled =
            (int64_t)((uint64_t)digest->sampled + (uint64_t)all[i * FIELDS + SAMPLED]);
    }
    return all ? COH_OK : error_pending();
}

coh_status weights_unsharded_checksum(coh_model *model, uint64_t *checksum) {
    weights_digest own = {0};
    const coh_status status = add_weights(&own, model, WHOLE_WEIGHTS, &(bool){false});
    *checksum = own.checksum;
    return status;
}

bool weights_differ_by_rounding(const weights_digest *first, const weights_digest *second) {
    return fabs((double)first->projection - (double)second->projection) <=
           1e-6 * PROJECTION_UNIT * sqrt((double)second->sampled);
}

/* A model's memory of its run */

typedef struct lineage {
    object base;
    char *folder;
    weights_digest start;
    bool has_left;
    uint64_t left_at; /* the local checksum then */
} lineage;

static void destroy_lineage(void *released) {
    memory_free(((lineage *)released)->folder);
}

coh_status lineage_join(coh_model *model, const char *folder, const weights_digest *start) {
    lineage *self = object_new(sizeof *self, destroy_lineage);
    if (!self || !(self->folder = memory_copy_text(folder))) {
        coh_object_release(self);
        return COH_ERROR_MEMORY;
    }
    self->start = *start;
    coh_object_release(model->lineage);
    model->lineage = self;
    return COH_OK;
}

void lineage_leave(coh_model *model) {
    lineage *self = model->lineage;
    if (!self || self->has_left)
        return;
    self->has_left = true;
    /* If this fails, the weights merely pass for those of another run. */
    const error_mark mark = error_mark_now();
    weights_digest own = {0};
    if (object_is_shared(model) && coh_is_chief(model->strategy))
        add_weights(&own, model, WHOLE_WEIGHTS | SHARDS, &(bool){false});
    self->left_at = own.checksum;
    error_rewind(mark);
}

const weights_digest *lineage_running(const coh_model *model) {
    const lineage *self = model->lineage;
    return self && !self->has_left ? &self->start : NULL;
}

const weights_digest *lineage_start(const coh_model *model, const weights_digest *now) {
    const lineage *self = model->lineage;
    return self && (!self->has_left || self->left_at == now->local_checksum) ? &self->start : NULL;
}

/* The folder's list of outputs */

enum { MOST_LISTED_BYTES = 1 << 28 };

typedef struct output_list {
    const char *path, *text;
    char line[24]; /* of the output in question */
} output_list;

/* A line also depends on the start, so that those of an earlier run in the folder do not count. The
 * scope owns the texts. */
static coh_status read_outputs(output_list *self, const char *folder, const weights_digest *start,
                               const weights_digest *output) {
    snprintf(self->line, sizeof self->line, "%016" PRIx64 "\n",
             random_fold(start->checksum, output->checksum));
    self->path = scope_adopt_text(file_join(folder, ".outputs"));
    file_facts facts;
    TRY(self->path ? file_inspect(self->path, &facts) : COH_ERROR_MEMORY);
    self->text = facts.type == FILE_MISSING
                     ? ""
                     : scope_adopt_text(file_read(self->path, MOST_LISTED_BYTES, &(size_t){0}));
    return self->text ? COH_OK : error_pending();
}

coh_status lineage_has_output(const char *folder, const weights_digest *start,
                              const weights_digest *output, bool *has) {
    output_list list;
    TRY(read_outputs(&list, folder, start, output));
    *has = strstr(list.text, list.line) != NULL;
    return COH_OK;
}

coh_status lineage_note_output(coh_model *model) {
    const lineage *self = model->lineage;
    weights_digest now;
    if (!self)
        return COH_OK;
    TRY(weights_digest_of(model, &now));
    if (!coh_is_chief(model->strategy) || !lineage_start(model, &now))
        return COH_OK;
    /* The model must be saved even if the folder has gone or is full. */
    const error_mark mark = error_mark_now();
    output_list list;
    if (read_outputs(&list, self->folder, &self->start, &now) == COH_OK &&
        !strstr(list.text, list.line)) {
        const char *longer = scope_adopt_text(memory_format("%s%s", list.text, list.line));
        if (longer)
            file_replace(list.path, longer, strlen(longer));
    }
    return error_forgive(mark);
}
