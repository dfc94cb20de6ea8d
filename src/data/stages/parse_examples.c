/* The decoder that turns tf.Example records into columns, straight into the batch's tensors. */
#include "base/error.h"
#include "data/identity.h"
#include "data/sources/records.h"
#include "data/stages/each_row.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum { MAX_UNPACKED_BYTES = 256 << 20 };

typedef struct wanted {
    int64_t name_length, width;
    uint64_t name_end; /* see last_bytes: it tells most names apart in one comparison */
    storage *fallback; /* a whole row, or NULL */
    feature_encoding encoding;
} wanted;

typedef struct parser {
    object base;
    int count;
    wanted features[];
} parser;

/* One feature of one record, and where it goes. */
typedef struct cell {
    const row_request *request;
    int64_t row;
    const column *column;
    const wanted *wanted;
    const example_feature *found;
    tensor *batch;
    /* This room serves all cells. */
    LIST(int64_t) integers; /* that change type */
    LIST(coh_span) strings; /* of an encoded feature, */
    LIST(uint8_t) bytes;    /* and what they unpack to, one after the other */
} cell;

static void destroy(void *pointer) {
    parser *self = pointer;
    for (int i = 0; i < self->count; i++)
        coh_object_release(self->features[i].fallback);
}

static coh_status fail_record(const row_request *request, int64_t row) {
    return coh_fail(COH_ERROR_DATA, "%s is not a valid tf.Example or tf.SequenceExample",
                    request_place(request, row).text);
}

COH_PRINTF(2, 3) static coh_status fail_cell(const cell *self, const char *format, ...) {
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return coh_fail(COH_ERROR_DATA, "%s: the feature \"%s\" %s",
                    request_place(self->request, self->row).text, self->column->name, cause);
}

static coh_status get_values(const cell *self, void *values, int64_t room, int64_t *count) {
    return example_values(self->found, values, room, count) == COH_OK
               ? COH_OK
               : fail_record(self->request, self->row);
}

static coh_status convert(const cell *self, coh_dtype dtype, void *to, int64_t count) {
    const int64_t *from = self->integers.items;
    const int64_t lowest = dtype == COH_INT32 ? INT32_MIN : 0;
    const int64_t highest = dtype == COH_INT32 ? INT32_MAX : dtype == COH_UINT8 ? UINT8_MAX : 1;
    for (int64_t i = 0; i < count; i++) {
        if (dtype == COH_FLOAT32)
            ((float *)to)[i] = (float)from[i];
        else if (from[i] < lowest || from[i] > highest)
            return fail_cell(self, "has the value %" PRId64 ", which %s cannot hold", from[i],
                             coh_dtype_name(dtype));
        else if (dtype == COH_INT32)
            ((int32_t *)to)[i] = (int32_t)from[i];
        else
            ((uint8_t *)to)[i] = (uint8_t)from[i];
    }
    return COH_OK;
}

static coh_status get_raw(const cell *self, coh_dtype dtype, void *to, int64_t room,
                          int64_t *count) {
    coh_span raw = {0};
    TRY(get_values(self, &raw, 1, count));
    const int64_t size = (int64_t)coh_dtype_size(dtype);
    if (*count > 1 || raw.count % size)
        return fail_cell(self, "holds strings, not %s", coh_dtype_name(dtype));
    *count = raw.count / size;
    if (*count == room && room)
        memcpy(to, raw.data, raw.count);
    for (int64_t i = 0; dtype == COH_BOOL && *count == room && i < room; i++)
        ((uint8_t *)to)[i] = ((uint8_t *)to)[i] != 0;
    return COH_OK;
}

static coh_status append_unpacked(cell *self, reader *from) {
    for (size_t got = 1; got; self->bytes.count += got) {
        if (self->bytes.count > MAX_UNPACKED_BYTES)
            return coh_fail(COH_ERROR_DATA, "it unpacks to more than the limit of %s",
                            describe_bytes(MAX_UNPACKED_BYTES).text);
        TRY(LIST_RESERVE(self->bytes, self->bytes.count + 1));
        const size_t room = self->bytes.capacity - self->bytes.count;
        TRY(reader_some(from, self->bytes.items + self->bytes.count,
                        room < 1 << 20 ? room : 1 << 20, &got));
    }
    return COH_OK;
}

static coh_status unpack(cell *self) {
    int64_t count = 0;
    self->bytes.count = 0;
    if (self->found->kind != COH_STRING)
        return COH_OK;
    TRY(get_values(self, NULL, 0, &count));
    TRY(LIST_RESERVE(self->strings, count));
    TRY(get_values(self, self->strings.items, count, &count));
    for (int64_t i = 0; i < count; i++) {
        const error_mark mark = error_mark_now();
        const coh_span value = self->strings.items[i];
        reader *from = reader_over(self->column->name, value.data, value.count);
        if (self->wanted->encoding.is_zlib)
            from = reader_unpacking(from, COH_COMPRESSION_ZLIB);
        const coh_status status = from ? append_unpacked(self, from) : error_pending();
        reader_close(from);
        if (status == COH_ERROR_DATA)
            error_add_context(mark, "%s", request_place(self->request, self->row).text);
        TRY(status);
        if (self->bytes.count % self->wanted->encoding.type.size)
            return fail_cell(self, "has bytes that are no whole number of its declared values");
    }
    return COH_OK;
}

static coh_status get_encoded(cell *self, coh_dtype dtype, void *to, int64_t room, int64_t *count) {
    const number_type type = self->wanted->encoding.type;
    *count = (int64_t)self->bytes.count / type.size;
    if (*count != room)
        return COH_OK;
    const bool is_direct = dtype == (type.kind >= NUMBER_FLOAT ? COH_FLOAT32 : COH_INT64);
    if (!is_direct)
        TRY(LIST_RESERVE(self->integers, room));
    if (!numbers_convert(type, self->bytes.items, room, is_direct ? to : self->integers.items))
        return fail_cell(self, "has a value that int64 cannot hold");
    return is_direct ? COH_OK : convert(self, dtype, to, room);
}

/* Counts the values, and stores them if there are just `room`. */
static coh_status get_as(cell *self, coh_dtype dtype, void *to, int64_t room, int64_t *count) {
    const coh_dtype kind = self->found->kind;
    *count = 0;
    if (!kind)
        return COH_OK;
    if (kind == dtype)
        return get_values(self, to, room, count);
    if (kind == COH_STRING && self->wanted->encoding.type.size)
        return get_encoded(self, dtype, to, room, count);
    /* A lone number is never raw, or a word of the right length would pass for one. */
    if (kind == COH_STRING && (self->column->row.shape.rank || dtype != self->column->row.dtype))
        return get_raw(self, dtype, to, room, count);
    if (kind != COH_INT64 || dtype == COH_STRING)
        return fail_cell(self, "holds %s values, not %s", coh_dtype_name(kind),
                         coh_dtype_name(dtype));
    TRY(LIST_RESERVE(self->integers, room));
    TRY(get_values(self, self->integers.items, room, count));
    return *count == room ? convert(self, dtype, to, room) : COH_OK;
}

static coh_status fill_list(cell *self) {
    const coh_dtype item = coh_item_dtype(self->column->row.dtype);
    int64_t count = 0;
    TRY(get_as(self, item, NULL, 0, &count));
    if (!count)
        return COH_OK;
    void *items = spans_allocate(self->batch, count * coh_dtype_size(item));
    if (!items)
        return COH_ERROR_MEMORY;
    TRY(get_as(self, item, items, count, &count));
    if (!self->wanted->encoding.is_label || item != COH_INT64 || count > 1 ||
        *(int64_t *)items != -1)
        ((coh_span *)self->batch->storage->data)[self->row] = (coh_span){items, count};
    return COH_OK;
}

static coh_status fail_absent(const cell *self) {
    if (self->found->kind)
        return fail_cell(self, "is empty, and has no default");
    const coh_span *records = coh_data(self->request->inputs[0]);
    example_reader features = example_open(records[self->row]);
    char names[300] = "";
    for (example_feature next; example_next(&features, &next) == COH_OK;) {
        const size_t used = strlen(names);
        if (next.kind)
            snprintf(names + used, sizeof names - used, "%s\"%.*s\"", used ? ", " : "",
                     (int)(next.name.count < 60 ? next.name.count : 60),
                     (const char *)next.name.data);
    }
    return fail_cell(self, "is missing, and has no default; the record has %s",
                     *names ? names : "none");
}

static coh_status fill_row(cell *self) {
    const coh_dtype dtype = self->column->row.dtype;
    const int64_t width = self->wanted->width;
    const size_t bytes = width * coh_dtype_size(dtype);
    char *to = (char *)self->batch->storage->data + self->row * bytes;
    int64_t count = 0;
    TRY(get_as(self, dtype, to, width, &count));
    if (count == width)
        return COH_OK;
    if (count)
        return fail_cell(self, "has %" PRId64 " values, but the shape %s needs %" PRId64, count,
                         describe_shape(&self->column->row.shape).text, width);
    if (!self->wanted->fallback)
        return fail_absent(self);
    memcpy(to, self->wanted->fallback->data, bytes);
    return COH_OK;
}

static uint64_t last_bytes(coh_span name) {
    uint64_t bytes = 0;
    for (int64_t i = name.count > 8 ? name.count - 8 : 0; i < name.count; i++)
        bytes = bytes << 8 | ((const uint8_t *)name.data)[i];
    return bytes;
}

static coh_status check_twins(const row_request *request, int64_t row,
                              const example_feature *earlier, const example_feature *later) {
    const error_mark mark = error_mark_now();
    const coh_status status = examples_check_twins(earlier, later);
    if (status != COH_OK)
        error_add_context(mark, "%s", request_place(request, row).text);
    return status;
}

/* Records of one file mostly list their features alike, so the search starts where the feature at
 * this place was found in the record before. */
static coh_status find_features(const row_request *request, int64_t row, coh_span record,
                                uint8_t *guesses, example_feature *found) {
    const parser *self = request->dataset->state;
    const column *columns = request->dataset->schema->columns;
    for (int i = 0; i < self->count; i++)
        found[i].kind = COH_NO_DTYPE;
    example_reader features = example_open(record);
    example_feature next;
    coh_status status = COH_OK;
    for (uint8_t place = 0; (status = example_next(&features, &next)) == COH_OK; place++) {
        const uint64_t name_end = last_bytes(next.name);
        for (int tried = 0, i = guesses[place]; tried < self->count; tried++) {
            if (self->features[i].name_length == next.name.count &&
                self->features[i].name_end == name_end &&
                (next.name.count <= (int64_t)sizeof name_end ||
                 memcmp(columns[i].name, next.name.data, next.name.count) == 0)) {
                if (found[i].kind)
                    TRY(check_twins(request, row, &found[i], &next));
                found[i] = next;
                guesses[place] = (uint8_t)i;
                break;
            }
            i = i + 1 < self->count ? i + 1 : 0;
        }
    }
    return status == COH_END ? COH_OK : fail_record(request, row);
}

static coh_status parse_rows(const row_request *request, tensor *const *batches, int count,
                             example_feature *found, cell *at) {
    const parser *self = request->dataset->state;
    const coh_span *records = coh_data(request->inputs[0]);
    uint8_t guesses[UINT8_MAX + 1] = {0};
    for (at->row = 0; at->row < request->count; at->row++) {
        TRY(find_features(request, at->row, records[at->row], guesses, found));
        for (int i = 0; i < count; i++) {
            at->column = &request->dataset->schema->columns[i];
            at->wanted = &self->features[i];
            at->found = &found[i];
            at->batch = batches[i];
            if (at->wanted->encoding.type.size)
                TRY(unpack(at));
            TRY(at->column->row.dtype > COH_STRING ? fill_list(at) : fill_row(at));
        }
    }
    return COH_OK;
}

static coh_status parse(const row_request *request) {
    const parser *self = request->dataset->state;
    const int count = self->count;
    tensor *batches[COH_MAX_COLUMNS];
    for (int i = 0; i < count; i++) {
        batches[i] = column_new_rows(&request->dataset->schema->columns[i], request->count);
        if (!batches[i])
            return error_pending();
        request->values[i] = batches[i]->handle;
        const coh_dtype dtype = batches[i]->spec.dtype;
        if (dtype == COH_STRING || dtype == COH_RAGGED_STRING) /* they stay in their records */
            TRY(spans_hold(batches[i], tensor_get(request->inputs[0])->storage));
        if (dtype == COH_STRING && self->features[i].fallback)
            TRY(spans_hold(batches[i], self->features[i].fallback));
    }
    cell at = {.request = request};
    example_feature found[COH_MAX_COLUMNS];
    const coh_status status = parse_rows(request, batches, count, found, &at);
    memory_free(at.integers.items);
    memory_free(at.strings.items);
    memory_free(at.bytes.items);
    return status;
}

static coh_status set_default(wanted *self, const column *output, coh_tensor given) {
    const coh_dtype dtype = output->row.dtype, has = coh_dtype_of(given);
    const void *values = coh_data(given);
    tensor *row = values ? column_new_rows(output, 1) : NULL;
    if (!row)
        return error_pending();
    const int64_t count = coh_size(given);
    bool fits = !coh_item_dtype(dtype) && (count == 1 || count == self->width) &&
                (has == dtype || (!dtype_is_span(has) && !dtype_is_span(dtype)));
    for (int64_t i = 0; fits && i < self->width; i++) {
        if (has == dtype) {
            TRY(tensor_copy_elements(row, i, tensor_get(given), i % count, 1));
            continue;
        }
        const double value = element_load(has, values, i % count);
        fits = dtype_holds(dtype, value);
        element_store(dtype, row->storage->data, i, fits ? value : 0);
    }
    if (!fits)
        return coh_fail(COH_ERROR_SHAPE, "the default does not fit %s",
                        describe_spec(&output->row).text);
    self->fallback = coh_object_keep(row->storage);
    return COH_OK;
}

static coh_status add_feature(coh_dataset *self, int index, const coh_feature *feature) {
    column *output = &self->schema->columns[index];
    wanted *added = &((parser *)self->state)->features[index];
    if (!feature->name || !*feature->name)
        return coh_fail(COH_ERROR_ARGUMENT, "it needs a name");
    for (int i = 0; i < index; i++)
        if (strcmp(self->schema->columns[i].name, feature->name) == 0)
            return coh_fail(COH_ERROR_ARGUMENT, "\"%s\" is asked for twice", feature->name);
    TRY(schema_label(self->schema, index, feature->role, feature->name));
    TRY(column_declare(output, &(coh_spec){feature->dtype, feature->shape}));
    if (coh_item_dtype(feature->dtype) && feature->shape.rank)
        return coh_fail(COH_ERROR_SHAPE, "a ragged feature is one list, and has no shape");
    dataset_name_column(self, feature->name);
    added->name_length = (int64_t)strlen(feature->name);
    added->name_end = last_bytes((coh_span){feature->name, added->name_length});
    added->width = shape_count(&feature->shape);
    return feature->default_value.id ? set_default(added, output, feature->default_value) : COH_OK;
}

coh_dataset *coh_parse_examples_with(coh_dataset *records, const coh_feature *features, int count,
                                     size_t feature_size) {
    if (!check_given(features, "the list of features") ||
        records_check_strings(records, "parse_examples") != COH_OK)
        return NULL;
    schema *columns = schema_new(count);
    parser *state = columns ? object_new(sizeof *state + count * sizeof(wanted), destroy) : NULL;
    if (state)
        state->count = count;
    else
        coh_object_release(columns);
    coh_dataset *self =
        state ? source_decoder(records, "parse_examples", parse, state, columns) : NULL;
    for (int i = 0; self && i < count; i++) {
        coh_feature feature = {0};
        memcpy(&feature, (const char *)features + i * feature_size,
               feature_size < sizeof feature ? feature_size : sizeof feature);
        const error_mark mark = error_mark_now();
        if (add_feature(self, i, &feature) != COH_OK)
            self = NULL;
        error_add_context(mark, "parse_examples: feature %d", i);
    }
    return self;
}

void examples_set_encoding(coh_dataset *parsed, int index, feature_encoding encoding) {
    if (parsed)
        ((parser *)parsed->state)->features[index].encoding = encoding;
}
