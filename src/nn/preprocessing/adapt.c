#include "nn/preprocessing/adapt.h"

#include "data/dataset.h"

#include <cohort/layers/preprocessing.h>

#include <string.h>

DEFINE_OPTIONS(adapt, .steps = 0);

struct adapt_source {
    coh_dataset *batches;
    int column;
};

static coh_tensor with_two_axes(coh_tensor batch) {
    const tensor *values = tensor_get(batch);
    if (!values || values->spec.shape.rank > 1)
        return batch;
    const coh_spec spec = {values->spec.dtype, COH_SHAPE(values->spec.shape.dims[0], 1)};
    return tensor_handle(tensor_over(TENSOR_PLAIN, &spec, values->storage));
}

/* Lists are not padded, which would count the padding: those of unequal lengths go one by one. */
static coh_status take_lists(coh_tensor ragged, coh_status (*take)(void *user, coh_tensor batch),
                             void *user) {
    const coh_span *lists = coh_data(ragged);
    const coh_dtype item = coh_item_dtype(coh_dtype_of(ragged));
    const int64_t count = coh_size(ragged);
    bool are_equal = lists[0].count > 0;
    for (int64_t i = 1; i < count; i++)
        are_equal &= lists[i].count == lists[0].count;
    for (int64_t i = 0; i < (are_equal ? 1 : count); i++) {
        if (!lists[i].count)
            continue;
        const coh_shape row = COH_SHAPE(1, lists[i].count);
        const coh_tensor batch = are_equal ? coh_ragged_to_dense(ragged, lists[0].count, 0)
                                 : item == COH_STRING
                                     ? coh_tensor_from_spans(item, row, lists[i].data)
                                     : coh_tensor_from(item, row, lists[i].data);
        TRY(batch.id ? take(user, batch) : error_pending());
    }
    return COH_OK;
}

static coh_status take_column(coh_tensor values, coh_status (*take)(void *user, coh_tensor batch),
                              void *user) {
    if (coh_item_dtype(coh_dtype_of(values)) && coh_size(values))
        return take_lists(values, take, user);
    const coh_tensor batch = with_two_axes(values);
    return batch.id ? take(user, batch) : error_pending();
}

coh_status adapt_each(const adapt_source *source, coh_status (*take)(void *user, coh_tensor batch),
                      void *user) {
    coh_iterator *iterator = coh_iterate(source->batches);
    coh_status status = iterator ? COH_OK : error_pending();
    int64_t batches = 0;
    while (status == COH_OK) {
        coh_tensor element[COH_MAX_COLUMNS];
        const coh_scope scope = coh_scope_begin();
        status = coh_next(iterator, element);
        if (status == COH_OK) {
            status = take_column(element[source->column], take, user);
            batches++;
        }
        coh_scope_end(scope);
    }
    if (status == COH_END && !batches)
        return coh_fail(COH_ERROR_DATA, "%s is empty", coh_dataset_description(source->batches));
    return status == COH_END ? COH_OK : status;
}

static coh_status find_column(const coh_dataset *data, const char *name, int *index) {
    for (*index = 0; *index < coh_dataset_column_count(data); ++*index) {
        const coh_role role = coh_dataset_column_role(data, *index);
        if (name ? strcmp(coh_dataset_column_name(data, *index), name) == 0
                 : role != COH_ROLE_TARGET && role != COH_ROLE_WEIGHT)
            return COH_OK;
    }
    return coh_fail(COH_ERROR_DATA, "%s has no column \"%s\"", coh_dataset_description(data),
                    name ? name : "of inputs");
}

static coh_status adapt(coh_layer *layer, coh_dataset *data, const coh_adapt_options *options) {
    enum { BATCH_ROWS = 4096 };
    if (!layer->type->adapt)
        return coh_fail(COH_ERROR_ARGUMENT, "it has nothing to learn that way");
    TRY(dataset_check_not_distributed(data));
    if (options->steps < 0 || (!options->steps && coh_dataset_cardinality(data) == COH_ENDLESS))
        return coh_fail(COH_ERROR_ARGUMENT,
                        "steps must not be negative, and endless data needs some");
    adapt_source source = {options->steps ? coh_take(data, options->steps) : data, 0};
    TRY(find_column(data, options->column, &source.column));
    if (!coh_dataset_batch_size(data))
        source.batches = coh_batch(source.batches, BATCH_ROWS);
    return layer->type->adapt(layer, &source);
}

coh_status coh_adapt_with(coh_layer *layer, coh_dataset *data, const coh_adapt_options *given) {
    if (!layer || !data)
        return error_invalid(layer ? "the dataset" : "the layer");
    const coh_adapt_options options = adapt_options(given);
    const error_mark mark = error_mark_now();
    const coh_status status = IN_SCOPE(adapt(layer, data, &options));
    error_add_context(mark, "adapting layer '%s' (%s)", coh_layer_name(layer), layer->type->name);
    return status;
}

coh_status coh_adapt_to(coh_layer *layer, coh_tensor rows) {
    const coh_scope scope = coh_scope_begin();
    coh_dataset *data = coh_dataset_from_inputs(rows);
    if (data && coh_dim(rows, 0) > 0) /* in one batch, as Keras takes an array */
        data = coh_batch(data, coh_dim(rows, 0));
    const coh_status status = coh_adapt_with(layer, data, NULL);
    coh_scope_end(scope);
    return status;
}
