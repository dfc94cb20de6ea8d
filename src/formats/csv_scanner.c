#include "formats/csv_scanner.h"

#include "base/error.h"
#include "formats/csv_cell.h"
#include "formats/text_reader.h"

#include <inttypes.h>
#include <string.h>

/* libcsv grows its buffer by this much at a time. */
enum { CELL_GROWTH = 1 << 16 };
/* A quote in the middle of a cell, as in 5" nail, is just a letter. */
enum { LENIENT = CSV_STRICT_FINI | CSV_EMPTY_IS_NULL };

void csv_scanner_start(csv_scanner *self, const char *name, char delimiter, char quote,
                       char *buffer, size_t size, reader *more) {
    *self = (csv_scanner){.name = name, .size = size, .capacity = size, .more = more, .line = 1};
    self->buffer = buffer;
    self->by_spaces = delimiter == ' ';
    csv_init(&self->parser, LENIENT);
    csv_set_delim(&self->parser, delimiter);
    csv_set_quote(&self->parser, quote);
    csv_set_blk_size(&self->parser, CELL_GROWTH);
}

bool csv_scanner_restart(csv_scanner *self, int64_t offset, int64_t line) {
    csv_set_opts(&self->parser, 0);
    csv_fini(&self->parser, NULL, NULL, NULL);
    self->line = line;
    self->after_return = false;
    const bool is_at_hand = offset >= self->offset && offset - self->offset <= (int64_t)self->size;
    self->at = is_at_hand ? (size_t)(offset - self->offset) : 0;
    if (!is_at_hand) {
        self->size = 0;
        self->offset = offset;
        self->capacity = self->capacity < TEXT_SMALL_READ ? self->capacity : TEXT_SMALL_READ;
    }
    return is_at_hand;
}

void csv_scanner_free(csv_scanner *self) {
    csv_free(&self->parser);
    memory_free(self->text.items);
}

static void add_cell(void *bytes, size_t size, void *context) {
    csv_scanner *self = context;
    const char *text = bytes;
    if (!text && self->by_spaces) /* libcsv sees an empty cell between any two spaces */
        return;
    size = size ? cell_trim(&text, size) : 0;
    const size_t needed = self->text.count + size + 1;
    if (self->status == COH_OK && needed > self->text.capacity)
        self->status = LIST_RESERVE(self->text, needed);
    if (self->status != COH_OK)
        return;
    self->row.count++;
    if (size) {
        memcpy(self->text.items + self->text.count, text, size);
        self->row.reach = self->row.count;
        self->row.filled++;
    }
    self->text.items[needed - 1] = '\0';
    self->text.count = needed;
}

static void end_row(int last, void *context) {
    (void)last;
    ((csv_scanner *)context)->row_is_done = true;
}

static coh_status fail_parse(csv_scanner *self) {
    if (csv_error(&self->parser) != CSV_EPARSE)
        return coh_fail(COH_ERROR_MEMORY, "%s: out of memory", self->name);
    return coh_fail(COH_ERROR_DATA,
                    "%s: line %" PRId64 ", column %d: the quote that opens this cell is not closed",
                    self->name, self->row.line, self->row.count + 1);
}

static void start_row(csv_scanner *self, int64_t blank_lines) {
    self->row = (csv_cells){
        .line = self->line, .offset = self->offset + (int64_t)self->at, .blank_lines = blank_lines};
    self->text.count = 0;
    self->row_is_done = false;
    csv_set_opts(&self->parser, LENIENT);
}

static bool parse(csv_scanner *self, const char *text, size_t size) {
    return csv_parse(&self->parser, text, size, add_cell, end_row, self) == size;
}

/* libcsv knows one delimiter, so it gets a space for each tab that stands between cells. */
static bool parse_line(csv_scanner *self, const char *text, size_t size) {
    for (const char *tab; self->by_spaces && (tab = memchr(text, '\t', size)); text = tab + 1) {
        if (!parse(self, text, tab - text))
            return false;
        const bool is_inside = self->parser.quoted && (tab == text || tab[-1] != '"');
        if (!parse(self, is_inside ? "\t" : " ", 1))
            return false;
        size -= tab + 1 - text;
    }
    return parse(self, text, size);
}

/* libcsv gets no more than a line at a time, so that it ends one row at most. */
static coh_status feed_line(csv_scanner *self) {
    const char *start = self->buffer + self->at, *limit = self->buffer + self->size, *end = start;
    while (end < limit && *end != '\n' && *end != '\r')
        end++;
    const bool ends_line = end < limit;
    const size_t size = end - start + ends_line;
    self->at += size;
    if (self->offset + (int64_t)self->at - self->row.offset > CSV_MAX_ROW_BYTES)
        return coh_fail(COH_ERROR_DATA,
                        "%s: line %" PRId64 ": the row is longer than the limit of %s%s",
                        self->name, self->row.line, describe_bytes(CSV_MAX_ROW_BYTES).text,
                        self->line > self->row.line ? "; is a quote not closed?" : "");
    if (!parse_line(self, start, size))
        return fail_parse(self);
    self->line += ends_line && !(self->after_return && *start == '\n');
    self->after_return = ends_line && *end == '\r';
    if (!ends_line)
        return self->status;
    if (!self->row.count && !self->parser.quoted)
        start_row(self, self->row.blank_lines + self->line - self->row.line);
    else /* past its first line, a stray quote would swallow other rows without a trace */
        csv_set_opts(&self->parser, LENIENT | CSV_STRICT);
    return self->status;
}

coh_status csv_scanner_next(csv_scanner *self, csv_cells *row) {
    start_row(self, 0);
    while (!self->row_is_done) {
        if (self->at == self->size && self->more && self->capacity) {
            self->offset += (int64_t)self->size;
            self->at = self->size = 0;
            TRY(reader_some(self->more, self->buffer, self->capacity, &self->size));
        }
        if (self->at < self->size) {
            TRY(feed_line(self));
            continue;
        }
        csv_set_opts(&self->parser, LENIENT | CSV_STRICT); /* or it forgives an open quote */
        if (csv_fini(&self->parser, add_cell, end_row, self) != 0)
            return fail_parse(self);
        TRY(self->status);
        if (!self->row.count)
            return COH_END;
        break;
    }
    *row = self->row;
    row->text = self->text.items;
    row->size = self->text.count;
    return COH_OK;
}
