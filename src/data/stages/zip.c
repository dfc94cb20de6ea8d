/* Datasets side by side. Each of its rows holds one of each of theirs. */
#include "base/integers.h"
#include "data/cursor.h"
#include "data/iterator_state.h"

typedef struct tuple {
    object base;
    int count;
    row_ref rows[];
} tuple;

static void destroy_tuple(void *pointer) {
    tuple *self = pointer;
    for (int i = 0; i < self->count; i++)
        coh_object_release(self->rows[i].held);
}

static tuple *tuple_new(const coh_dataset *zipped) {
    const int count = zipped->part_count + 1;
    tuple *self = object_new(sizeof *self + count * sizeof(row_ref), destroy_tuple);
    if (self)
        self->count = count;
    return self;
}

static const coh_dataset *side(const coh_dataset *self, int index) {
    return index ? self->parts[index - 1] : self->input;
}

static void stop_zip(cursor *self) {
    rows_free(self->work);
}

/* Moves the rows that a side has drawn into the tuples from `first` on. The first side makes those,
 * and a shorter batch of a later one drops some. */
static coh_status take_side(cursor *self, int index, row_list *rows, size_t first) {
    row_list *drawn = self->work;
    rows_cut(drawn, 0);
    TRY(cursor_draw(index ? self->parts[index - 1] : self->input, drawn));
    for (size_t i = 0; !index && i < drawn->count; i++) {
        tuple *added = tuple_new(self->dataset);
        TRY(added
                ? rows_push(rows, (row_ref){drawn->items[i].position, drawn->items[i].pass, added})
                : COH_ERROR_MEMORY);
    }
    rows_cut(rows, first + drawn->count);
    for (size_t i = 0; first + i < rows->count; i++) {
        ((tuple *)rows->items[first + i].held)->rows[index] = drawn->items[i];
        drawn->items[i].held = NULL;
    }
    return COH_OK;
}

static coh_status draw_zipped(cursor *self, row_list *rows) {
    const size_t first = rows->count;
    coh_status status = COH_OK;
    for (int i = 0; status == COH_OK && i <= self->dataset->part_count; i++)
        status = take_side(self, i, rows, first);
    if (status != COH_OK)
        rows_cut(rows, first);
    return status;
}

static coh_status read_zipped(const coh_dataset *self, const row_ref *rows, int64_t count,
                              coh_tensor *values) {
    row_ref *own = scoped_memory(count, sizeof *own);
    coh_status status = own ? COH_OK : COH_ERROR_MEMORY;
    for (int i = 0; status == COH_OK && i <= self->part_count; i++) {
        for (int64_t row = 0; row < count; row++)
            own[row] = ((const tuple *)rows[row].held)->rows[i];
        status = dataset_read(side(self, i), own, count, values);
        values += side(self, i)->schema->count;
    }
    return status;
}

static coh_status keep_tuple(const coh_dataset *self, iterator_state *positions, row_ref *row) {
    if (!row->held)
        row->held = tuple_new(self);
    tuple *held = row->held;
    for (int i = 0; held && i < held->count; i++)
        TRY(iterator_state_row(positions, side(self, i), &held->rows[i]));
    return held ? COH_OK : COH_ERROR_MEMORY;
}

static row_text place_tuple(const coh_dataset *self, const row_ref *row) {
    return dataset_place(self->input, ((const tuple *)row->held)->rows);
}

static const stage zip = {.name = "zip",
                          .work_size = sizeof(row_list),
                          .draw = draw_zipped,
                          .stop = stop_zip,
                          .read = read_zipped,
                          .keep_row = keep_tuple,
                          .place = place_tuple};

static int64_t shorter(int64_t a, int64_t b) {
    if (a == COH_ENDLESS || b == COH_ENDLESS)
        return a == COH_ENDLESS ? b : a;
    return a == 0 || b == 0 ? 0 : min64(a, b); /* unknown is the least */
}

static coh_status add_side(coh_dataset *self, coh_dataset *other) {
    if (!other)
        return error_invalid("a dataset");
    TRY(dataset_check_not_distributed(other));
    if (dataset_batch_rows(other) != dataset_batch_rows(self->input))
        return coh_fail(COH_ERROR_SHAPE,
                        "zip: the datasets are batched differently; zip them first");
    self->parts[self->part_count++] = coh_keep(other);
    self->cardinality = shorter(self->cardinality, other->cardinality);
    self->batch_size = min64(self->batch_size, other->batch_size);
    self->walk.whole_batches |= other->walk.whole_batches;
    self->walk.ahead = (int)max64(self->walk.ahead, other->walk.ahead);
    return COH_OK;
}

static coh_status join_columns(coh_dataset *self) {
    int count = 0;
    for (int i = 0; i <= self->part_count; i++)
        count += side(self, i)->schema->count;
    if (!dataset_set_schema(self, schema_new(count)))
        return error_pending();
    for (int i = 0, at = 0; i <= self->part_count; i++) {
        const schema *columns = side(self, i)->schema;
        for (const column *from = columns->columns; from < columns->columns + columns->count;
             from++) {
            TRY(schema_label(self->schema, at, from->role, from->name));
            self->schema->columns[at].row = from->row;
            self->schema->columns[at++].varying = from->varying;
        }
    }
    return COH_OK;
}

coh_dataset *coh_zip(coh_dataset *const *datasets, int count) {
    if (!datasets || count < 1 || count > COH_MAX_COLUMNS)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "zip: needs a list of 1 to %d datasets",
                         COH_MAX_COLUMNS);
    coh_dataset *self = dataset_after(datasets[0], &zip);
    if (!self)
        return NULL;
    self->walk.units = 0;
    self->parts = memory_new(count, sizeof(coh_dataset *));
    coh_status status = self->parts ? COH_OK : COH_ERROR_MEMORY;
    for (int i = 1; status == COH_OK && i < count; i++)
        status = add_side(self, datasets[i]);
    return status == COH_OK && join_columns(self) == COH_OK ? self : NULL;
}
