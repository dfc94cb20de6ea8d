/* Batches whose ragged columns are padded to one length. */
#include "base/error.h"
#include "base/integers.h"
#include "base/options.h"
#include "data/sources/source.h"

#include <inttypes.h>

typedef struct padding {
    object base;
    coh_padded_batch_options options;
} padding;

DEFINE_OPTIONS(padded_batch, COH_PADDED_BATCH_DEFAULTS);

static coh_status pad_column(const row_request *request, int index) {
    const coh_padded_batch_options *options = &((const padding *)request->dataset->state)->options;
    const coh_tensor ragged = request->inputs[index];
    const coh_span *lists = coh_data(ragged);
    const int64_t count = coh_size(ragged);
    int64_t longest = 1; /* no layer takes an axis of nothing */
    for (int64_t i = 0; i < count; i++) {
        longest = max64(longest, lists[i].count);
        if (options->length && !options->truncate && longest > options->length)
            return coh_fail(COH_ERROR_DATA,
                            "%s: %s has %" PRId64 " values, but is to be padded to %" PRId64
                            "; raise the length, or truncate",
                            request_place(request, i / (count / request->count)).text,
                            describe_column(&request->dataset->schema->columns[index]).text,
                            longest, options->length);
    }
    request->values[index] = coh_ragged_to_dense(
        ragged, options->length ? options->length : round_up(longest, options->multiple),
        options->value);
    return request->values[index].id ? COH_OK : error_pending();
}

static coh_status pad(const row_request *request) {
    for (int i = 0; i < request->dataset->schema->count; i++) {
        request->values[i] = request->inputs[i];
        if (coh_item_dtype(coh_dtype_of(request->inputs[i])))
            TRY(pad_column(request, i));
    }
    return COH_OK;
}

static coh_status add_axis(column *self, const coh_padded_batch_options *options) {
    const coh_dtype item = coh_item_dtype(self->row.dtype);
    const int rank = self->row.shape.rank;
    if (!item)
        return COH_OK;
    if (rank + 2 > COH_MAX_RANK || (item != COH_STRING && !dtype_holds(item, options->value)))
        return coh_fail(COH_ERROR_ARGUMENT, "padded_batch: %s, %s, cannot be padded with %g",
                        describe_column(self).text, describe_rows(self).text, options->value);
    self->row = (coh_spec){item, shape_insert(&self->row.shape, rank, options->length)};
    self->varying |= (unsigned)!options->length << rank;
    return COH_OK;
}

coh_dataset *coh_padded_batch_with(coh_dataset *dataset, int64_t rows,
                                   const coh_padded_batch_options *given) {
    const coh_padded_batch_options options = padded_batch_options(given);
    if (options.length < 0 || options.length > INT32_MAX || options.multiple < 1 ||
        options.multiple > INT32_MAX)
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "padded_batch: cannot pad to a length of %" PRId64
                         " or a multiple of %" PRId64,
                         options.length, options.multiple);
    coh_dataset *batches = coh_batch(dataset, rows, .drop_remainder = options.drop_remainder);
    padding *state = batches ? object_new(sizeof *state, NULL) : NULL;
    if (!state)
        return NULL;
    state->options = options;
    coh_dataset *self = source_decoder(batches, "pad", pad, state, schema_copy(batches->schema));
    for (int i = 0; self && i < self->schema->count; i++)
        if (add_axis(&self->schema->columns[i], &options) != COH_OK)
            return NULL;
    if (self) {
        self->walk.whole_batches = schema_varies(self->schema);
        dataset_set_facts(self, "(%" PRId64 ", %" PRId64 ")", options.length, options.multiple);
    }
    return self;
}
