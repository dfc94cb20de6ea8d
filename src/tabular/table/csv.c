/* CSV files as a source of records. A reader turns each file into a stream of framed rows, whose
 * cells are split, decoded and in the order of the first file's columns, but not yet interpreted.
 */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/cursor.h"
#include "formats/csv_reader.h"
#include "formats/text_reader.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

/* The start of a record. The cells follow, each with a zero after it, or else an error message.
 * Saved positions count these bytes, so the size is frozen. */
typedef struct frame {
    int64_t line, number; /* see csv_reader */
    uint32_t size, file;
    uint64_t offset : 48; /* of the row in its file */
    uint64_t decimal : 8, is_damaged : 1, can_seek : 1;
} frame;
_Static_assert(sizeof(frame) == 32, "saved positions count the bytes of frames");

typedef struct csv_files {
    object base;
    csv_hints hints;
    char *encoding;
    vocabulary paths, names;
    int *places; /* of each column in the first file, from 1 */
    csv_layout first;
    /* Readers on any thread set these. */
    atomic_bool *is_told; /* for each file, whether its extra lines have been reported */
    atomic_int notices;
    atomic_bool has_total; /* as a row's first value */
} csv_files;

typedef struct frame_reader {
    reader base;
    csv_files *files;
    csv_reader *csv;
    int *sources;       /* the file's column for each of the table's */
    const char **cells; /* where each of a row's starts, and where the last ends */
    frame head;
    LIST(char) bytes;
    size_t at;
} frame_reader;

static void destroy_files(void *pointer) {
    csv_files *self = pointer;
    memory_free(self->encoding);
    vocabulary_free(&self->paths);
    vocabulary_free(&self->names);
    memory_free(self->places);
    memory_free(self->is_told);
}

static void append(frame_reader *self, const void *bytes, size_t size) {
    memcpy(self->bytes.items + self->bytes.count, bytes, size);
    self->bytes.count += size;
}

static coh_status make_room(frame_reader *self, size_t size) {
    self->at = 0;
    self->bytes.count = sizeof(frame);
    return LIST_RESERVE(self->bytes, sizeof(frame) + size);
}

static coh_status put_cells(frame_reader *self, const csv_cells *row) {
    TRY(make_room(self, row->size));
    const int columns = self->csv->layout.columns, wanted = vocabulary_count(&self->files->names);
    bool is_in_order = wanted == row->count;
    for (int i = 0; is_in_order && i < wanted; i++)
        is_in_order = self->sources[i] == i;
    if (is_in_order) {
        append(self, row->text, row->size);
        return COH_OK;
    }
    self->cells[0] = row->text;
    for (int i = 0; i < columns; i++)
        self->cells[i + 1] = self->cells[i] + strlen(self->cells[i]) + 1;
    for (int i = 0; i < wanted; i++) {
        const char **cell = self->cells + self->sources[i];
        append(self, cell[0], cell[1] - cell[0]);
    }
    return COH_OK;
}

/* A row of the wrong length fails only when it is decoded, where it can be skipped like any other.
 */
static coh_status put_fault(frame_reader *self, error_mark mark) {
    const size_t size = strlen(coh_error_message()) + 1;
    TRY(make_room(self, size));
    append(self, coh_error_message(), size);
    error_rewind(mark);
    return COH_OK;
}

/* The first pass over a file reports them, though it may be one that mutes other notices. */
static void tell_extras(const frame_reader *self) {
    enum { MOST_NOTICES = 20 };
    static const char *const names[CSV_EXTRA_KINDS][2] = {
        {"line above the table", "lines above the table"},
        {"comment", "comments"},
        {"row of units"},
        {"repeated header", "repeated headers"},
        {"empty row", "empty rows"},
        {"row of totals"}};
    const csv_reader *csv = self->csv;
    csv_files *files = self->files;
    if (csv->has_total)
        files->has_total = true;
    char list[CSV_EXTRA_KINDS * 96];
    int used = 0;
    for (int i = 0; i < CSV_EXTRA_KINDS; i++) {
        const int64_t count = csv->extras[i].count;
        if (count)
            used +=
                snprintf(list + used, sizeof list - used, "%s%" PRId64 " %s (%sline %" PRId64 ")",
                         used ? ", " : "", count, names[i][count > 1], count > 1 ? "from " : "",
                         csv->extras[i].first_line);
    }
    if (!used || atomic_exchange(&files->is_told[self->head.file], true))
        return;
    const int earlier = files->notices++;
    const bool was_muted = notice_mute(false);
    if (earlier <= MOST_NOTICES)
        notice_send("%s: passed over %s%s", self->base.name, list,
                    earlier == MOST_NOTICES ? "; further files are not listed" : "");
    notice_mute(was_muted);
}

static coh_status next_frame(frame_reader *self) {
    const error_mark mark = error_mark_now();
    csv_cells row;
    bool is_damaged = false;
    const coh_status status = csv_reader_next(self->csv, &row, &is_damaged);
    if (status != COH_OK && !is_damaged)
        return status;
    TRY(is_damaged ? put_fault(self, mark) : put_cells(self, &row));
    self->head.line = row.line;
    self->head.offset = row.offset;
    self->head.number = self->csv->number;
    self->head.size = (uint32_t)self->bytes.count;
    self->head.is_damaged = is_damaged;
    memcpy(self->bytes.items, &self->head, sizeof(frame));
    return COH_OK;
}

static coh_status read_frames(reader *base, void *to, size_t size, size_t *got) {
    frame_reader *self = (frame_reader *)base;
    *got = 0;
    if (self->at == self->bytes.count) {
        const coh_status status = next_frame(self);
        if (status == COH_END)
            tell_extras(self);
        if (status != COH_OK)
            return status == COH_END ? COH_OK : status;
    }
    *got = size < self->bytes.count - self->at ? size : self->bytes.count - self->at;
    memcpy(to, self->bytes.items + self->at, *got);
    self->at += *got;
    return COH_OK;
}

static void close_frames(reader *base) {
    frame_reader *self = (frame_reader *)base;
    csv_reader_close(self->csv);
    memory_free(self->sources);
    memory_free(self->cells);
    memory_free(self->bytes.items);
}

static int find_source(const csv_reader *csv, const char *name, int likely) {
    if (likely < csv->layout.columns && strcmp(csv->names[likely], name) == 0)
        return likely;
    for (int i = 0; i < csv->layout.columns; i++)
        if (strcmp(csv->names[i], name) == 0)
            return i;
    for (int i = 0; i < csv->layout.columns; i++)
        if (text_names_alike(csv->names[i], name))
            return i;
    return -1;
}

static coh_status start_frames(frame_reader *self) {
    const csv_files *files = self->files;
    const char *path = self->base.name;
    self->csv = csv_reader_open(path, &files->hints);
    if (!self->csv)
        return error_pending();
    self->head.file = vocabulary_find(&files->paths, text_token(path));
    self->head.decimal = self->csv->layout.decimal;
    self->head.can_seek = text_reader_can_seek(self->csv->file);
    self->sources = memory_new(vocabulary_count(&files->names), sizeof *self->sources);
    self->cells = memory_new(self->csv->layout.columns + 1, sizeof *self->cells);
    if (!self->sources || !self->cells)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < vocabulary_count(&files->names); i++) {
        self->sources[i] =
            find_source(self->csv, vocabulary_text(&files->names, i), files->places[i] - 1);
        if (self->sources[i] < 0)
            return coh_fail(COH_ERROR_DATA, "%s: has no column \"%s\", which %s has", path,
                            vocabulary_text(&files->names, i), vocabulary_text(&files->paths, 0));
    }
    return COH_OK;
}

static reader *open_frames(const char *path, const void *state) {
    frame_reader *self =
        reader_new(sizeof *self, memory_copy_text(path), read_frames, close_frames);
    if (!self)
        return NULL;
    self->files = (csv_files *)state;
    if (start_frames(self) == COH_OK)
        return &self->base;
    reader_close(&self->base);
    return NULL;
}

/* Skipping goes on with the next file, which is right only for one that was cut short. After an
 * open quote or a wrong encoding, it would drop good rows and count them as one. */
static coh_status refuse_to_skip(const csv_reader *csv, error_mark mark) {
    const csv_scanner *scanner = &csv->scanner;
    if (!text_reader_is_misencoded(csv->file) && scanner->at == scanner->size &&
        scanner->line <= scanner->row.line + 1)
        return COH_ERROR_DATA;
    failure cause;
    failure_take(&cause, COH_ERROR_DATA, mark);
    return coh_fail(COH_ERROR_UNSUPPORTED, "%s. --skip-damaged cannot read on from there",
                    cause.message);
}

static coh_status next_record(record_input *self, coh_span *record) {
    frame head;
    const error_mark mark = error_mark_now();
    const coh_status status = byte_stream_fill(self->stream, sizeof head);
    if (status == COH_ERROR_DATA && self->skips)
        return refuse_to_skip(((frame_reader *)self->stream->source)->csv, mark);
    TRY(status);
    if (self->stream->size < sizeof head)
        return COH_END;
    memcpy(&head, self->stream->data, sizeof head);
    TRY(byte_stream_fill(self->stream, head.size));
    if (self->stream->size < head.size)
        return coh_fail(COH_ERROR_IO, "%s: changed while it was read", self->stream->path);
    *record = (coh_span){self->stream->data, head.size};
    byte_stream_advance(self->stream, head.size);
    return COH_OK;
}

static bool locate_record(coh_span record, record_place *place) {
    frame head;
    memcpy(&head, record.data, sizeof head);
    *place = (record_place){place->file, head.offset, head.line, head.number};
    return head.can_seek;
}

static coh_status fetch_record(record_input *input, const record_place *place, coh_span *record) {
    frame_reader *self = (frame_reader *)input->stream->source;
    if (!self->csv->file)
        TRY(csv_reader_resume(self->csv, self->base.name));
    if (!self->head.can_seek)
        return COH_END;
    TRY(csv_reader_seek(self->csv, place->offset, place->line));
    self->csv->number = place->number - 1;
    TRY(next_frame(self));
    *record = (coh_span){self->bytes.items, (int64_t)self->bytes.count};
    return COH_OK;
}

static void pause_file(record_input *input) {
    csv_reader_pause(((frame_reader *)input->stream->source)->csv);
}

static const record_format csv_format = {.name = "csv",
                                         .open = open_frames,
                                         .next = next_record,
                                         .locate = locate_record,
                                         .fetch = fetch_record,
                                         .pause = pause_file};

void table_set_unit(coh_table *self, int field, const char *unit) {
    if (self->kind != COH_TABLE_CSV || self->columns.items[field].unit == unit)
        return;
    self->columns.items[field].unit = unit;
    self->has_stats = false;
}

/* The first call for a row makes room for all its cells, so that none moves. */
static coh_status drop_unit(table_row *row, table_value *cell, const char *unit, size_t row_size) {
    TRY(LIST_RESERVE(row->amounts, row_size));
    char *number = row->amounts.items + row->amounts.count;
    const size_t size = cell_drop_unit(cell->items, cell->count, cell->decimal, unit, number);
    if (!size)
        return COH_OK;
    row->amounts.count += size + 1;
    cell->items = number;
    cell->count = (int64_t)size;
    /* Money has no thousandths to speak of, so $1,234 is not in doubt. */
    if (cell->decimal == DECIMAL_LIKELY_POINT && *unit != '%' && memchr(number, ',', size) &&
        cell_read(number, size, cell->decimal).kind == CELL_AMBIGUOUS)
        cell->decimal = DECIMAL_POINT;
    return COH_OK;
}

coh_status csv_read_row(table_row *row, coh_span record) {
    const csv_files *files = row->table->csv;
    frame head;
    memcpy(&head, record.data, sizeof head);
    const char *cell = (const char *)record.data + sizeof head;
    row->file = vocabulary_text(&files->paths, head.file);
    row->line = head.line;
    row->number = head.number;
    if (head.is_damaged)
        return coh_fail(COH_ERROR_DATA, "%s", cell);
    row->amounts.count = 0;
    for (size_t i = 0; i < row->table->columns.count; i++) {
        const size_t size = strlen(cell);
        row->values[i] = (table_value){COH_NO_DTYPE, head.decimal, cell, (int64_t)size};
        cell += size + 1;
        const char *unit = row->table->columns.items[i].unit;
        if (unit)
            TRY(drop_unit(row, &row->values[i], unit, record.count));
    }
    return COH_OK;
}

row_text table_row_place(const table_row *self, int field, const row_request *request,
                         int64_t index) {
    const coh_table *table = self->table;
    const char *name = table->columns.items[field].name;
    row_text place;
    if (table->kind == COH_TABLE_CSV)
        snprintf(place.text, sizeof place.text, "%.900s: line %" PRId64 ", column %d (\"%.100s\")",
                 self->file, self->line, table->csv->places[field], name);
    else if (table->kind == COH_TABLE_IMAGES)
        snprintf(place.text, sizeof place.text, "%s", self->file);
    else
        snprintf(place.text, sizeof place.text, "%.1000s, feature \"%.100s\"",
                 request ? request_place(request, index).text : table->path, name);
    return place;
}

static coh_status add_columns(coh_table *self, const csv_reader *csv) {
    csv_files *files = self->csv;
    const char *path = csv->file->name;
    files->places = memory_new(csv->layout.columns, sizeof *files->places);
    if (!files->places)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < csv->layout.columns; i++) {
        const char *name = csv->names[i];
        const int twin = vocabulary_find(&files->names, text_token(name));
        if (twin >= 0)
            return coh_fail(COH_ERROR_DATA,
                            "%s: line %" PRId64 ": columns %d and %d are both named \"%s\"", path,
                            csv->layout.first_line, files->places[twin], i + 1, name);
        if (!*name) {
            notice_send("%s: column %d has no name, and is left out", path, i + 1);
            continue;
        }
        files->places[self->columns.count] = i + 1;
        TRY(vocabulary_tally(&files->names, text_token(name), 1));
        if (!table_add_column(self, name, COH_NO_DTYPE))
            return COH_ERROR_MEMORY;
    }
    if (!self->columns.count)
        return coh_fail(COH_ERROR_DATA, "%s: none of its columns has a name", path);
    self->has_header = csv->layout.has_header;
    if (!self->has_header && !files->hints.header)
        notice_send("%s: line %" PRId64 " looks like data, so the columns are called 1 to %d; "
                    "--header yes makes it the header",
                    path, csv->layout.first_line, csv->layout.columns);
    files->first = csv->layout;
    /* Later files have no header if the first has none. */
    if (!self->has_header)
        files->hints.header = CSV_HEADER_NO;
    return COH_OK;
}

coh_status table_of_csv(coh_table *self, const file_names *paths) {
    static const csv_header headers[] = {[COH_HEADER_AUTO] = CSV_HEADER_GUESS,
                                         [COH_HEADER_YES] = CSV_HEADER_YES,
                                         [COH_HEADER_NO] = CSV_HEADER_NO};
    const coh_table_options *options = &self->options;
    self->kind = COH_TABLE_CSV;
    csv_files *files = self->csv = object_new(sizeof *files, destroy_files);
    if (!files || (options->encoding && !(files->encoding = memory_copy_text(options->encoding))) ||
        !(files->is_told = memory_new(paths->count, sizeof *files->is_told)))
        return COH_ERROR_MEMORY;
    files->hints = (csv_hints){.encoding = files->encoding,
                               .delimiter = options->delimiter,
                               .decimal = options->decimal,
                               .old_defaults = options->old_defaults,
                               .header = headers[options->header]};
    for (size_t i = 0; i < paths->count; i++)
        TRY(vocabulary_tally(&files->paths, text_token(paths->items[i]), 1));

    csv_reader *first = csv_reader_open(paths->items[0], &files->hints);
    const coh_status status = first ? add_columns(self, first) : error_pending();
    csv_reader_close(first);
    TRY(status);
    return table_set_rows(self, table_records(self, &csv_format, files, paths));
}

csv_habits table_csv_habits(const coh_table *self) {
    const csv_layout *first = &self->csv->first;
    const char marks[] = {[DECIMAL_POINT] = '.', [DECIMAL_COMMA] = ','};
    return (csv_habits){first->delimiter, marks[first->decimal], self->has_header,
                        self->csv->has_total};
}

static coh_status number_columns(coh_table *self) {
    csv_files *files = self->csv;
    files->hints.header = CSV_HEADER_NO;
    self->has_header = self->has_stats = false;
    vocabulary_free(&files->names);
    vocabulary_free(&self->names);
    for (size_t i = 0; i < self->columns.count; i++) {
        char *name = memory_format("%d", files->places[i]);
        if (!name)
            return COH_ERROR_MEMORY;
        memory_free(self->columns.items[i].name);
        self->columns.items[i].name = name;
        TRY(vocabulary_tally(&files->names, text_token(name), 1));
    }
    return names_add_all(&self->names, &files->names);
}

coh_status table_csv_follow(coh_table *self, csv_habits habits) {
    csv_files *files = self->csv;
    csv_hints *hints = &files->hints;
    if (habits.decimal && habits.delimiter == files->first.delimiter &&
        files->first.decimal < DECIMAL_POINT && hints->usual_decimal != habits.decimal) {
        hints->usual_decimal = habits.decimal;
        self->has_stats = false;
    }
    if (habits.has_total && !files->has_total) {
        files->has_total = hints->keeps_totals = true;
        self->has_stats = false;
    }
    const bool is_guess = !hints->header && files->first.verdict == CSV_IS_WORDS;
    return is_guess && !habits.has_header ? number_columns(self) : COH_OK;
}
