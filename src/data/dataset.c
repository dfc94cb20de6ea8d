#include "data/dataset.h"

#include "base/error.h"
#include "base/random.h"
#include "data/buffer_pool.h"
#include "tensor/spans.h"

#include <stdarg.h>
#include <string.h>

/* Keeps the stages' random streams apart from the others of a seed. */
#define STAGE_STREAM UINT64_C(0x73687566666c65)

static void destroy_schema(void *pointer) {
    schema *self = pointer;
    coh_object_release(self->pool);
    for (int i = 0; i < self->count; i++) {
        memory_free(self->columns[i].name);
        coh_object_release(self->columns[i].values);
    }
}

schema *schema_new(int count) {
    if (count < 1 || count > COH_MAX_COLUMNS)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "a dataset has 1 to %d columns, not %d",
                         COH_MAX_COLUMNS, count);
    schema *self = object_new(sizeof *self + count * sizeof(column), destroy_schema);
    if (self)
        self->pool = buffer_pool_new();
    if (!self || !self->pool) {
        coh_object_release(self);
        return NULL;
    }
    for (; self->count < count; self->count++)
        self->columns[self->count].pool = self->pool;
    return self;
}

coh_status schema_label(schema *self, int index, coh_role role, const char *name) {
    name = name ? name : "";
    if ((unsigned)role > COH_ROLE_WEIGHT)
        return coh_fail(COH_ERROR_ARGUMENT, "column %d: %d is not a role", index, (int)role);
    if (role == COH_ROLE_BY_NAME && !*name)
        return coh_fail(COH_ERROR_ARGUMENT, "column %d needs a role or a name", index);
    for (int i = 0; *name && i < index; i++)
        if (self->columns[i].role == role && strcmp(self->columns[i].name, name) == 0)
            return coh_fail(COH_ERROR_DATA, "two columns are named \"%s\"", name);
    self->columns[index].role = role;
    self->columns[index].name = memory_copy_text(name);
    return self->columns[index].name ? COH_OK : COH_ERROR_MEMORY;
}

column_text describe_column(const column *self) {
    static const char *const roles[] = {
        [COH_ROLE_BY_NAME] = "array",
        [COH_ROLE_INPUT] = "input",
        [COH_ROLE_TARGET] = "target",
        [COH_ROLE_WEIGHT] = "sample weight",
    };
    column_text result;
    if (*self->name)
        snprintf(result.text, sizeof result.text, "the %s \"%.128s\"", roles[self->role],
                 self->name);
    else
        snprintf(result.text, sizeof result.text, "the %s", roles[self->role]);
    return result;
}

shape_text describe_rows(const column *self) {
    return describe_spec(
        &(coh_spec){self->row.dtype, shape_insert(&self->row.shape, 0, COH_BATCH)});
}

schema *schema_copy(const schema *original) {
    schema *self = schema_new(original->count);
    for (int i = 0; self && i < self->count; i++) {
        const column *from = &original->columns[i];
        self->columns[i] = *from;
        self->columns[i].name = memory_copy_text(from->name);
        self->columns[i].values = NULL;
        self->columns[i].pool = self->pool;
        if (!self->columns[i].name) {
            coh_object_release(self);
            return NULL;
        }
    }
    return self;
}

coh_status schema_check_same(const schema *first, const schema *other, const char *earlier) {
    if (first->count != other->count)
        return coh_fail(COH_ERROR_SHAPE, "it has %d columns, but %s has %d", other->count, earlier,
                        first->count);
    for (int i = 0; i < first->count; i++) {
        const column *a = &first->columns[i], *b = &other->columns[i];
        if (!spec_equal(&a->row, &b->row) || a->role != b->role || strcmp(a->name, b->name) != 0)
            return coh_fail(COH_ERROR_SHAPE, "column %d is %s, %s, but %s is %s, %s", i,
                            describe_column(b).text, describe_rows(b).text, earlier,
                            describe_column(a).text, describe_rows(a).text);
    }
    return COH_OK;
}

bool schema_varies(const schema *self) {
    for (int i = 0; i < self->count; i++)
        if (self->columns[i].varying)
            return true;
    return false;
}

static const char *stage_name(const coh_dataset *self) {
    const char *name = self->name ? self->name : self->stage->name;
    return name ? name : "";
}

column_text describe_stage(const coh_dataset *self) {
    column_text result;
    snprintf(result.text, sizeof result.text, "%s", *self->facts ? self->facts : stage_name(self));
    return result;
}

void dataset_set_facts(coh_dataset *self, const char *format, ...) {
    const int used = snprintf(self->facts, sizeof self->facts, "%.40s", stage_name(self));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->facts + used, sizeof self->facts - used, format, arguments);
    va_end(arguments);
}

void dataset_set_key(coh_dataset *self) {
    /* Shuffles count only each other, so that decoding data otherwise leaves its order alone. */
    const bool orders = self->input && self->stage->draw;
    uint64_t stream = STAGE_STREAM;
    for (const coh_dataset *part = self->input; part; part = part->input)
        stream += part->key && (!orders || part->stage == self->stage);
    self->key = random_fold(coh_seed(), orders ? stream : ~stream);
}

coh_dataset *dataset_set_schema(coh_dataset *self, schema *columns) {
    if (!self || !columns) {
        coh_object_release(columns);
        return NULL;
    }
    coh_object_release(self->schema);
    self->schema = columns;
    return self;
}

coh_status dataset_read(const coh_dataset *self, const row_ref *rows, int64_t count,
                        coh_tensor *values) {
    while (!self->stage->read)
        self = self->input;
    return self->stage->read(self, rows, count, values);
}

coh_status dataset_read_element(const coh_dataset *self, const row_ref *rows, int64_t count,
                                coh_tensor *element) {
    TRY(dataset_read(self, rows, count, element));
    return self->batch_size ? COH_OK : schema_take_row(self->schema, element, 0, element);
}

row_text dataset_place(const coh_dataset *self, const row_ref *row) {
    while (self->input && !self->stage->place)
        self = self->input;
    if (self->stage->place)
        return self->stage->place(self, row);
    row_text result;
    snprintf(result.text, sizeof result.text, "%.1000s: row %lld", self->description,
             (long long)row->position);
    return result;
}

tensor *column_new_rows(const column *self, int64_t rows) {
    const coh_shape shape = shape_insert(&self->row.shape, 0, rows);
    if (dtype_is_span(self->row.dtype) || !self->pool)
        return tensor_new_any(self->row.dtype, &shape);
    storage *values = shape_check(&shape, false) == COH_OK
                          ? buffer_pool_take(self->pool, rows * column_row_bytes(self))
                          : NULL;
    tensor *batch =
        values ? tensor_over(TENSOR_PLAIN, &(coh_spec){self->row.dtype, shape}, values) : NULL;
    coh_object_release(values);
    return batch;
}

tensor *column_view(const column *self, storage *values, int64_t first, const coh_shape *shape) {
    const size_t bytes = shape_count(shape) * coh_dtype_size(self->row.dtype);
    storage *part = storage_view(values, first * column_row_bytes(self), bytes);
    tensor *view =
        part ? tensor_over(TENSOR_PLAIN, &(coh_spec){self->row.dtype, *shape}, part) : NULL;
    coh_object_release(part);
    return view;
}

coh_status schema_no_rows(const schema *self, coh_tensor *element) {
    for (int i = 0; i < self->count; i++) {
        element[i] = tensor_handle(column_new_rows(&self->columns[i], 0));
        if (!element[i].id)
            return error_pending();
    }
    return COH_OK;
}

coh_status schema_take_row(const schema *self, const coh_tensor *stacked, int64_t row,
                           coh_tensor *element) {
    for (int i = 0; i < self->count; i++) {
        const column *part = &self->columns[i];
        const tensor *whole = tensor_get(stacked[i]);
        const tensor *view =
            whole ? column_view(part, whole->storage, row, &part->row.shape) : NULL;
        if (!view)
            return error_pending();
        element[i] = view->handle;
    }
    return COH_OK;
}

static void destroy_dataset(void *pointer) {
    coh_dataset *self = pointer;
    coh_object_release(self->input);
    coh_object_release(self->schema);
    coh_object_release(self->state);
    coh_object_release(self->files);
    memory_free(self->description);
    for (int i = 0; i < self->part_count; i++)
        coh_object_release(self->parts[i]);
    memory_free(self->parts);
    coh_object_release(self->strategy);
}

coh_status dataset_check_not_distributed(const coh_dataset *self) {
    if (!self->strategy)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%s is distributed already, and that must come last",
                    coh_dataset_description(self));
}

coh_dataset *dataset_after(coh_dataset *input, const stage *kind) {
    if (!check_given(input, "a dataset") || dataset_check_not_distributed(input) != COH_OK)
        return NULL;
    coh_dataset *self = scope_adopt(object_new(sizeof *self, destroy_dataset));
    if (!self)
        return NULL;
    self->stage = kind;
    self->input = coh_object_keep(input);
    self->schema = coh_object_keep(input->schema);
    self->cardinality = input->cardinality;
    self->batch_size = input->batch_size;
    self->walk = input->walk;
    return self;
}

coh_dataset *dataset_source(const stage *kind, schema *columns, const char *description) {
    coh_dataset *self = columns ? scope_adopt(object_new(sizeof *self, destroy_dataset)) : NULL;
    if (!self) {
        coh_object_release(columns);
        return NULL;
    }
    self->stage = kind;
    self->schema = columns;
    self->description = memory_copy_text(description);
    return self->description ? self : NULL;
}

coh_dataset *dataset_of_parts(const stage *kind, coh_strategy *strategy, int room) {
    if (!check_given(strategy, "the strategy"))
        return NULL;
    coh_dataset *self = scope_adopt(object_new(sizeof *self, destroy_dataset));
    if (!self)
        return NULL;
    self->stage = kind;
    self->strategy = coh_object_keep(strategy);
    self->all_parts = 1;
    self->parts = memory_new(room, sizeof(coh_dataset *));
    return self->parts ? self : NULL;
}

int64_t coh_dataset_cardinality(const coh_dataset *dataset) {
    return check_given(dataset, "a dataset") ? dataset->cardinality : 0;
}

int64_t coh_dataset_batch_size(const coh_dataset *dataset) {
    return check_given(dataset, "a dataset") ? dataset->batch_size : 0;
}

int64_t dataset_batch_rows(const coh_dataset *self) {
    while (self->input && self->input->batch_size)
        self = self->input;
    return self->batch_size ? self->count : 0;
}

const char *coh_dataset_description(const coh_dataset *dataset) {
    if (!check_given(dataset, "a dataset"))
        return NULL;
    if (dataset->strategy && dataset->part_count)
        dataset = dataset->parts[0];
    while (dataset->input)
        dataset = dataset->input;
    return dataset->description;
}

int coh_dataset_column_count(const coh_dataset *dataset) {
    return check_given(dataset, "a dataset") ? dataset->schema->count : 0;
}

static const column *column_at(const coh_dataset *dataset, int index) {
    if (!check_given(dataset, "a dataset"))
        return NULL;
    if (index >= 0 && index < dataset->schema->count)
        return &dataset->schema->columns[index];
    return FAIL_NULL(COH_ERROR_ARGUMENT, "%s has no column %d, only 0 to %d",
                     coh_dataset_description(dataset), index, dataset->schema->count - 1);
}

const char *coh_dataset_column_name(const coh_dataset *dataset, int index) {
    const column *found = column_at(dataset, index);
    return found ? found->name : NULL;
}

coh_role coh_dataset_column_role(const coh_dataset *dataset, int index) {
    const column *found = column_at(dataset, index);
    return found ? found->role : COH_ROLE_BY_NAME;
}

coh_spec coh_dataset_column_spec(const coh_dataset *dataset, int index) {
    const column *found = column_at(dataset, index);
    if (!found)
        return (coh_spec){0};
    coh_spec spec = found->row;
    if (dataset->batch_size)
        spec.shape = shape_insert(&spec.shape, 0, COH_BATCH);
    return spec;
}
