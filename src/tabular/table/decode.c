/* Turns the values of a batch of rows into the columns that a selection asks for. */
#include "tabular/table/selection.h"

#include "base/error.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The room for one row of one pick. Errors here give the cause; the caller adds the place. */
typedef struct slot {
    const selection *chosen;
    const pick *pick;
    tensor *whole;
    coh_dtype dtype; /* of an item */
    char *items;
    int64_t room, used;
} slot;

static coh_status fail_cell(coh_span text, cell_kind kind) {
    return coh_fail(COH_ERROR_DATA, "%s", value_fault(text, kind).text);
}

static coh_status check_room(const slot *self, int64_t count) {
    if (count <= self->room - self->used)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA, "there are more values than the %" PRId64 " that \"%s\" takes",
                    self->room, self->pick->name);
}

static coh_status put_number(slot *self, cell_value number) {
    TRY(check_room(self, 1));
    number.real = value_from_origin(number, self->pick->origin);
    if (self->pick->is_binary && !(number.real >= 0 && number.real <= 1))
        return coh_fail(COH_ERROR_DATA, "the label %.15g is not between 0 and 1", number.real);
    if (self->dtype == COH_FLOAT32 && fabs(number.real) <= FLT_MAX)
        ((float *)self->items)[self->used++] = (float)number.real;
    else if (self->dtype == COH_INT64 && number.kind == CELL_INTEGER)
        ((int64_t *)self->items)[self->used++] = number.integer;
    else if (self->dtype != COH_FLOAT32 && dtype_holds(self->dtype, number.real))
        element_store(self->dtype, self->items, self->used++, number.real);
    else
        return coh_fail(COH_ERROR_DATA, "%.15g does not fit the type %s, which \"%s\" has",
                        number.real, coh_dtype_name(self->dtype), self->pick->name);
    return COH_OK;
}

static coh_status put_fill(slot *self, double fill) {
    if (isfinite(fill) || self->dtype != COH_FLOAT32)
        return put_number(self, (cell_value){CELL_REAL, 0, fill});
    TRY(check_room(self, 1));
    ((float *)self->items)[self->used++] = NAN;
    return COH_OK;
}

static coh_status put_string(slot *self, coh_span text) {
    TRY(check_room(self, 1));
    int category = -1;
    TRY(spellings_find(&self->pick->categories, &self->pick->keys, text, &category));
    if (category >= 0 && category < vocabulary_count(&self->pick->categories))
        text = vocabulary_token(&self->pick->categories, category);
    char *copy = spans_allocate(self->whole, text.count);
    if (!copy)
        return COH_ERROR_MEMORY;
    ((coh_span *)self->items)[self->used++] =
        (coh_span){memcpy(copy, text.data, text.count), text.count};
    return COH_OK;
}

static coh_status put_text(slot *self, coh_span text, decimal_mark decimal, double fill) {
    if (self->dtype == COH_STRING)
        return put_string(self, text);
    const cell_value number = cell_read(text.data, text.count, decimal);
    if (number.kind == CELL_INTEGER || number.kind == CELL_REAL)
        return put_number(self, number);
    if (number.kind == CELL_MISSING ? !isnan(fill)
                                    : number.kind == CELL_TEXT && fill == FILL_NAN_FOR_WORDS)
        return put_fill(self, fill);
    return fail_cell(text, number.kind);
}

/* Images and other long arrays come this way. */
static bool put_array(slot *self, const table_value *value) {
    const int64_t count = value->count;
    if (count > self->room - self->used || self->pick->is_binary || self->pick->origin)
        return false;
    float *floats = self->dtype == COH_FLOAT32 ? (float *)self->items + self->used : NULL;
    if (value->dtype == self->dtype && value->dtype != COH_FLOAT32) {
        const size_t size = coh_dtype_size(self->dtype);
        memcpy(self->items + self->used * size, value->items, count * size);
    } else if (floats && value->dtype == COH_UINT8) {
        for (int64_t i = 0; i < count; i++)
            floats[i] = ((const uint8_t *)value->items)[i];
    } else if (floats && value->dtype == COH_INT64) {
        for (int64_t i = 0; i < count; i++)
            floats[i] = (float)((const int64_t *)value->items)[i];
    } else if (floats && value->dtype == COH_FLOAT32) {
        memcpy(floats, value->items, count * sizeof *floats);
        int unusual = 0;
        for (int64_t i = 0; i < count; i++)
            unusual |= !(fabsf(floats[i]) <= FLT_MAX);
        if (unusual)
            return false;
    } else {
        return false;
    }
    self->used += count;
    return true;
}

/* Bytes that stand for numbers are uint8, or else the little-endian items of the slot's type. */
static coh_status put_raw(slot *self, coh_span bytes) {
    const bool is_alone = self->pick->columns.count == 1 && self->room > 1;
    if (is_alone && bytes.count == self->room * (int64_t)coh_dtype_size(self->dtype)) {
        memcpy(self->items, bytes.data, bytes.count);
        self->used = self->room;
        return COH_OK;
    }
    if (!is_alone)
        return put_text(self, bytes, DECIMAL_POINT, NAN);
    if (bytes.count != self->room)
        return coh_fail(COH_ERROR_DATA,
                        "its %" PRId64 " bytes are neither an image nor the %" PRId64
                        " raw values that \"%s\" takes",
                        bytes.count, self->room, self->pick->name);
    const table_value raw = {.dtype = COH_UINT8, .items = bytes.data, .count = bytes.count};
    if (!put_array(self, &raw))
        for (int64_t i = 0; i < raw.count; i++)
            TRY(put_number(self, value_number(&raw, i)));
    return COH_OK;
}

static coh_status put_item(slot *self, const table_value *value, int64_t index, double fill) {
    if (value->dtype == COH_STRING)
        return (self->dtype == COH_STRING ? put_string : put_raw)(self, value_bytes(value, index));
    const cell_value number = value_number(value, index);
    if (self->dtype == COH_STRING) {
        const element_text name = value_number_name(number, value->dtype);
        return put_string(self, text_token(name.text));
    }
    return number.kind == CELL_MISSING ? put_text(self, (coh_span){"", 0}, DECIMAL_POINT, fill)
                                       : put_number(self, number);
}

/* A cell, or a string that is read as a list of strings or numbers. */
static bool is_listed_text(const slot *self, const table_value *value) {
    const bool varies = self->pick->step || coh_item_dtype(self->pick->row.dtype);
    return pick_reads_list(self->pick) &&
           (value->dtype == COH_NO_DTYPE ||
            (varies && value->dtype == COH_STRING && value->count == 1));
}

static coh_status put_value(slot *self, const table_value *value, double fill) {
    if (is_listed_text(self, value)) {
        const char separator = self->chosen->table->options.list_separator;
        coh_span rest = value_is_missing(value, true) ? (coh_span){"", 0} : value_bytes(value, 0);
        for (coh_span item; list_take(&rest, separator, &item);)
            TRY(put_text(self, item, value->decimal, NAN));
    } else if (value->dtype == COH_NO_DTYPE) {
        const bool is_blank = self->dtype == COH_STRING && value_is_missing(value, true);
        TRY(put_text(self, is_blank ? (coh_span){"", 0} : value_bytes(value, 0), value->decimal,
                     fill));
    } else if (!value->count && !pick_reads_list(self->pick)) {
        TRY(put_text(self, (coh_span){"", 0}, DECIMAL_POINT, fill));
    } else if (value->count && (value->dtype == COH_STRING || !put_array(self, value))) {
        for (int64_t i = 0; i < value->count; i++)
            TRY(put_item(self, value, i, fill));
    }
    const bool takes_fill = !self->used && !isnan(fill) && self->dtype != COH_STRING;
    while (takes_fill && self->used < self->room)
        TRY(put_fill(self, fill));
    return COH_OK;
}

static coh_status put_image(slot *self, const table_row *row, int64_t position,
                            const table_value *value) {
    const int64_t *size = self->pick->image.dims;
    if (value_is_missing(value, true))
        return fail_cell((coh_span){"", 0}, CELL_MISSING);
    self->used = self->room;
    if (row->table->kind == COH_TABLE_IMAGES)
        return table_read_image(row->table, position, size, (uint8_t *)self->items);
    return table_decode_image(value_bytes(value, 0), size, (uint8_t *)self->items);
}

static coh_status put_date(slot *self, const table_value *value, double fill) {
    const double days = value_date(value, self->pick->date);
    const bool is_gap = value_is_missing(value, value->dtype == COH_STRING);
    element_text room;
    if (isnan(days) && is_gap && isnan(fill))
        return fail_cell(value_as_text(value, &room), CELL_MISSING);
    if (isnan(days) && !is_gap && fill != FILL_NAN_FOR_WORDS)
        return coh_fail(COH_ERROR_DATA, "\"%s\" is not a date",
                        describe_text(value_as_text(value, &room)).text);
    date_features(days, self->pick->origin, (float *)self->items);
    self->used = self->room;
    return COH_OK;
}

static coh_status put_class(slot *self, const table_column *source, const table_value *value) {
    int64_t chosen = 0;
    TRY(pick_find_class(self->pick, source, value, &chosen));
    if (self->pick->kind == PICK_CLASS)
        return put_number(self, (cell_value){CELL_INTEGER, chosen, (double)chosen});
    memset(self->items, 0, self->room * sizeof(float));
    ((float *)self->items)[chosen] = 1;
    self->used = self->room;
    return COH_OK;
}

/* Gives a ragged row room for its items. */
static coh_status start_list(slot *self, const table_value *value, coh_span *list) {
    self->dtype = coh_item_dtype(self->pick->row.dtype);
    self->room = value->count;
    if (is_listed_text(self, value)) {
        self->room = 0;
        const char separator = self->chosen->table->options.list_separator;
        for (coh_span rest = value_bytes(value, 0), item; list_take(&rest, separator, &item);)
            self->room++;
    }
    self->items = spans_allocate(self->whole, self->room * coh_dtype_size(self->dtype));
    list->data = self->items;
    return self->items ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status finish(slot *self, coh_span *list) {
    const size_t size = coh_dtype_size(self->dtype);
    if (list)
        list->count = self->used;
    else if (self->pick->step && self->used % self->pick->step)
        return coh_fail(COH_ERROR_DATA,
                        "\"%s\" takes %" PRId64 " values for each step, but gets %" PRId64
                        " in all",
                        self->pick->name, self->pick->step, self->used);
    else if (self->pick->step)
        memset(self->items + self->used * size, 0, (self->room - self->used) * size);
    else if (!self->used)
        return fail_cell((coh_span){"", 0}, CELL_MISSING);
    else if (self->used < self->room)
        return coh_fail(COH_ERROR_DATA, "\"%s\" takes %" PRId64 " values, but gets %" PRId64,
                        self->pick->name, self->room, self->used);
    return COH_OK;
}

static coh_status put_origin(slot *self, const table_row *row, const row_request *request,
                             int64_t index) {
    int64_t number = row->number;
    const char *file = row->file;
    if (row->table->kind == COH_TABLE_EXAMPLES) {
        file = request_file(request, index, &number);
        number++;
    } else if (row->table->kind != COH_TABLE_CSV) {
        number = request->rows[index].position + 1;
    }
    if (self->pick->kind == PICK_ROW)
        return put_number(self, (cell_value){CELL_INTEGER, number, (double)number});
    return put_string(self, text_token(file));
}

static coh_status fill(slot *self, const table_row *row, const row_request *request,
                       int64_t index) {
    const pick *each = self->pick;
    if (each->kind == PICK_ROW || each->kind == PICK_FILE)
        return put_origin(self, row, request, index);
    int field = each->columns.items[0];
    coh_span *list = coh_item_dtype(self->dtype) ? (coh_span *)self->items : NULL;
    const error_mark mark = error_mark_now();
    coh_status status = list ? start_list(self, &row->values[field], list) : COH_OK;
    for (size_t i = 0; status == COH_OK && i < each->columns.count; i++) {
        field = each->columns.items[i];
        const table_value *value = &row->values[field];
        if (each->kind == PICK_VALUES)
            status = put_value(self, value, list ? NAN : self->chosen->fills[field]);
        else if (each->kind == PICK_DATE)
            status = put_date(self, value, self->chosen->fills[field]);
        else if (each->kind == PICK_ID)
            status = put_string(self, value_as_text(value, &(element_text){""}));
        else if (each->kind == PICK_IMAGE)
            status = put_image(self, row, request->rows[index].position, value);
        else
            status = put_class(self, &row->table->columns.items[field], value);
    }
    if (status == COH_OK)
        status = finish(self, list);
    /* An image file's errors name it already. */
    if (status != COH_OK && !(each->kind == PICK_IMAGE && row->file))
        error_add_context(mark, "%s", table_row_place(row, field, request, index).text);
    return status;
}

static coh_status decode_rows(const row_request *request, table_row *row) {
    const selection *self = request->dataset->state;
    const size_t count = self->picks.count;
    tensor *outputs[COH_MAX_COLUMNS];
    for (size_t i = 0; i < count; i++) {
        const coh_spec *spec = &self->picks.items[i].row;
        const coh_shape shape = shape_insert(&spec->shape, 0, request->count);
        if (!(outputs[i] = tensor_new_any(spec->dtype, &shape)))
            return error_pending();
        request->values[i] = outputs[i]->handle;
    }
    for (int64_t index = 0; index < request->count; index++) {
        TRY(table_row_read(row, index));
        for (size_t i = 0; i < count; i++) {
            const pick *each = &self->picks.items[i];
            const int64_t width = shape_count(&each->row.shape);
            char *items =
                (char *)outputs[i]->storage->data + index * width * coh_dtype_size(each->row.dtype);
            slot place = {self, each, outputs[i], each->row.dtype, items, width, 0};
            TRY(fill(&place, row, request, index));
        }
    }
    return COH_OK;
}

coh_status selection_decode(const row_request *request) {
    const selection *self = request->dataset->state;
    table_row row;
    coh_status status = table_row_start(&row, self->table, request->inputs);
    if (status == COH_OK)
        status = decode_rows(request, &row);
    table_row_free(&row);
    return status;
}
