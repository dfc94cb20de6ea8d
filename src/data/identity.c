#include "data/identity.h"

#include "base/error.h"
#include "data/file_set.h"
#include "tensor/spans.h"

#include <cohort/iterator.h>

#include <inttypes.h>
#include <string.h>

static void names_add(name_summary *self, const char *name) {
    const size_t length = strlen(name), used = strlen(self->first);
    self->checksum = checksum_add(self->checksum, name, length + 1);
    if (self->shown == self->count++ && used + length + sizeof ", " <= sizeof self->first) {
        snprintf(self->first + used, sizeof self->first - used, "%s%s", self->shown++ ? ", " : "",
                 name);
        self->is_unclear |= strstr(name, ", ") != NULL;
    }
}

static void names_print(const name_summary *self, char *text) {
    if (self->shown == self->count && !self->is_unclear)
        snprintf(text, IDENTITY_TEXT, "%s", self->count ? self->first : "none");
    else
        snprintf(text, IDENTITY_TEXT, "%s%s (%" PRId64 " with the checksum %016" PRIx64 ")",
                 self->first, self->shown < self->count ? "..." : "", self->count, self->checksum);
}

void dataset_name_column(coh_dataset *self, const char *name) {
    if (self)
        names_add(&self->column_names, name);
}

void dataset_name_class(coh_dataset *self, const char *name) {
    if (self)
        names_add(&self->class_names, name);
}

/* Adds a whole list, so that a list that is the only one prints as it would alone. */
static void names_join(name_summary *self, const name_summary *more) {
    char text[IDENTITY_TEXT];
    names_print(more, text);
    if (!self->count)
        *self = *more;
    else if (more->count)
        names_add(self, text);
}

static void find_names(const coh_dataset *dataset, name_summary *columns, name_summary *classes) {
    static const char *const nameless[] = {
        [COH_ROLE_INPUT] = "x", [COH_ROLE_TARGET] = "y", [COH_ROLE_WEIGHT] = "sample_weight"};
    if (dataset->column_names.count) {
        *columns = dataset->column_names;
    } else if (dataset->input) {
        find_names(dataset->input, columns, classes);
    } else {
        for (int i = 0; i < dataset->schema->count; i++) {
            const column *each = &dataset->schema->columns[i];
            names_add(columns, *each->name ? each->name : nameless[each->role]);
        }
    }
    if (dataset->class_names.count)
        *classes = dataset->class_names;
    for (int i = 0; i < dataset->part_count; i++) {
        name_summary own_columns = {0}, own_classes = {0};
        find_names(dataset->parts[i], &own_columns, &own_classes);
        names_join(columns, &own_columns);
        names_join(classes, &own_classes);
    }
}

/* Decoding may differ between releases and machines, so files say best what the data is, together
 * with the stages that chose among their rows. */
void dataset_inherit_identity(coh_dataset *self, const coh_dataset *origin, uint64_t values) {
    find_names(origin, &self->column_names, &self->class_names);
    uint64_t choices = 0;
    for (; origin->input && !origin->part_count; origin = origin->input)
        if (origin->stage->draw)
            choices = checksum_add(choices, origin->facts, strlen(origin->facts));
    self->files = coh_object_keep(origin->files);
    self->checksum = self->files ? choices ^ origin->checksum : values;
}

/* Strings and lists are elsewhere in memory, so they are always covered whole. */
static uint64_t add_spans(uint64_t checksum, coh_dtype dtype, const coh_span *span, int64_t count) {
    for (; count-- > 0; span++) {
        checksum = checksum_add(checksum, &span->count, sizeof span->count);
        checksum = dtype == COH_RAGGED_STRING
                       ? add_spans(checksum, COH_STRING, span->data, span->count)
                       : checksum_add(checksum, span->data, span->count * span_item_size(dtype));
    }
    return checksum;
}

static uint64_t checksum_of_arrays(const coh_dataset *source) {
    const schema *columns = source->schema;
    uint64_t checksum = 0, total = 0;
    for (int i = 0; i < columns->count; i++)
        total += source->cardinality * column_row_bytes(&columns->columns[i]);
    for (const column *each = columns->columns; each < columns->columns + columns->count; each++) {
        const coh_shape *shape = &each->row.shape;
        const char *type = coh_dtype_name(each->row.dtype);
        checksum = checksum_add(checksum, type, strlen(type));
        checksum = checksum_add(checksum, shape->dims, shape->rank * sizeof *shape->dims);
        checksum = dtype_is_span(each->row.dtype)
                       ? add_spans(checksum, each->row.dtype, each->values->data,
                                   source->cardinality * shape_count(shape))
                       : checksum_add_part(checksum, each->values->data,
                                           source->cardinality * column_row_bytes(each), total);
    }
    return checksum;
}

static coh_status find_content(const coh_dataset *dataset, name_summary *content) {
    char text[sizeof content->first];
    uint64_t checksum = 0;
    if (dataset->input) {
        TRY(find_content(dataset->input, content));
    } else if (dataset->files) {
        TRY(file_set_checksum(dataset->files, &checksum));
        const size_t count = dataset->files->paths.count;
        snprintf(text, sizeof text, "%zu file%s with the checksum %016" PRIx64, count,
                 count == 1 ? "" : "s", checksum ^ dataset->checksum);
    } else if (dataset->checksum || dataset->schema->columns->values) {
        checksum = dataset->checksum ? dataset->checksum : checksum_of_arrays(dataset);
        snprintf(text, sizeof text, "%s with the checksum %016" PRIx64,
                 describe_stage(dataset).text, checksum);
    } else {
        snprintf(text, sizeof text, "%s", describe_stage(dataset).text);
    }
    if (!dataset->input)
        names_add(content, text);
    for (int i = 0; i < dataset->part_count; i++)
        TRY(find_content(dataset->parts[i], content));
    return COH_OK;
}

coh_status dataset_identify(const coh_dataset *dataset, data_identity *identity) {
    if (dataset->strategy)
        dataset = dataset->parts[0];
    name_summary columns = {0}, classes = {0}, content = {0};
    find_names(dataset, &columns, &classes);
    TRY(find_content(dataset, &content));
    *identity = (data_identity){0};
    names_print(&columns, identity->columns);
    names_print(&classes, identity->classes);
    names_print(&content, identity->content);
    return COH_OK;
}

static uint64_t add_values(uint64_t checksum, coh_dtype dtype, const void *data, int64_t count) {
    return dtype_is_span(dtype) ? add_spans(checksum, dtype, data, count)
                                : checksum_add(checksum, data, count * coh_dtype_size(dtype));
}

static coh_status sample_start(coh_dataset *batches, uint64_t *of_row, uint64_t *of_batch) {
    coh_tensor element[COH_MAX_COLUMNS];
    TRY(coh_next(coh_iterate_with(batches, NULL), element));
    for (int i = 0; i < batches->schema->count; i++) {
        const tensor *values = tensor_get(element[i]);
        const int64_t count = shape_count(&values->spec.shape);
        if (!count)
            continue;
        const void *data = coh_data(element[i]);
        if (!data)
            return error_pending();
        *of_row = add_values(*of_row, values->spec.dtype, data, count / values->spec.shape.dims[0]);
        *of_batch = add_values(*of_batch, values->spec.dtype, data, count);
    }
    return COH_OK;
}

coh_status dataset_sample_start(coh_dataset *batches, uint64_t *of_row, uint64_t *of_batch) {
    const error_mark mark = error_mark_now();
    *of_row = *of_batch = 0;
    (void)IN_SCOPE(sample_start(batches, of_row, of_batch));
    return error_forgive(mark);
}
