#include "formats/csv_reader.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/text.h"
#include "formats/text_reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_SAMPLE = 1 << 16, SAMPLE_LINES = 20, NUMBER_ROOM = 8 };

void csv_reader_pause(csv_reader *self) {
    csv_scanner_free(&self->scanner);
    reader_close(self->file);
    memory_free(self->buffer);
    self->scanner = (csv_scanner){0};
    self->file = NULL;
    self->buffer = NULL;
}

static void start_scanner(csv_reader *self, size_t size) {
    csv_scanner_start(&self->scanner, self->file->name, self->layout.delimiter, self->layout.quote,
                      self->buffer, size, self->file);
}

coh_status csv_reader_resume(csv_reader *self, const char *path) {
    self->file = text_reader_open(path, self->hints.encoding);
    self->buffer = self->file ? memory_new(TEXT_SMALL_READ, 1) : NULL;
    if (!self->buffer)
        return error_pending();
    size_t size = 0;
    TRY(reader_some(self->file, self->buffer, TEXT_SMALL_READ, &size));
    start_scanner(self, size);
    return COH_OK;
}

void csv_reader_close(csv_reader *self) {
    if (!self)
        return;
    csv_reader_pause(self);
    memory_free((char *)self->header.text);
    memory_free(self->names);
    memory_free(self);
}

/* Reads enough lines to judge the file by, however long they are. */
static coh_status read_sample(csv_reader *self, size_t *size, bool *is_whole) {
    size_t capacity = 0, lines = 0;
    for (size_t wanted = FIRST_SAMPLE; lines < SAMPLE_LINES && !*is_whole; wanted *= 2) {
        if (wanted > CSV_MAX_ROW_BYTES)
            break;
        size_t got = 0;
        TRY(memory_reserve(&self->buffer, &capacity, wanted, 1));
        TRY(reader_some(self->file, self->buffer + *size, wanted - *size, &got));
        for (; got; got--, ++*size)
            lines += self->buffer[*size] == '\n' || self->buffer[*size] == '\r';
        *is_whole = *size < wanted;
    }
    return COH_OK;
}

static coh_status number_columns(csv_reader *self) {
    char *text = memory_new(self->layout.columns, NUMBER_ROOM);
    self->header.text = text;
    for (int i = 0; text && i < self->layout.columns; i++, text += NUMBER_ROOM) {
        snprintf(text, NUMBER_ROOM, "%u", (unsigned)i % CSV_MAX_COLUMNS + 1);
        self->names[i] = text;
    }
    return text ? COH_OK : COH_ERROR_MEMORY;
}

static void pass_over(csv_reader *self, csv_extra kind, int64_t line, int64_t count) {
    if (!self->extras[kind].count)
        self->extras[kind].first_line = line;
    self->extras[kind].count += count;
    self->number += kind == CSV_EMPTY_ROW ? count : 0;
}

static coh_status read_header(csv_reader *self) {
    csv_cells row;
    do {
        TRY(csv_scanner_next(&self->scanner, &row));
        if (row.line < self->layout.first_line)
            pass_over(self, CSV_TITLE, row.line, 1);
    } while (row.line < self->layout.first_line);
    self->header = row;
    const char *cell = self->header.text = memory_copy(row.text, row.size);
    if (!cell)
        return COH_ERROR_MEMORY;
    /* NumPy writes its header as a comment. */
    if (strncmp(cell, "# ", 2) == 0 || self->layout.first_named < 0)
        cell += 2;
    for (int i = 0; i < self->layout.columns; i++) {
        self->names[i] = "";
        if (cell == self->header.text + row.size || i < self->layout.first_named)
            continue;
        /* What pandas calls an index that it has read back. */
        if (strncmp(cell, "Unnamed: ", strlen("Unnamed: ")) != 0)
            self->names[i] = cell;
        self->header_has_words |=
            i > 0 && cell_read(cell, strlen(cell), DECIMAL_UNKNOWN).kind == CELL_TEXT;
        cell = csv_next_cell(cell);
    }
    return COH_OK;
}

static coh_status find_layout(csv_reader *self, const char *path, size_t size, bool is_whole) {
    csv_hints hints = self->hints;
    char *text = self->buffer;
    /* Excel's own way to name the delimiter. */
    if (size > 5 && memcmp(text, "sep=", 4) == 0 && strchr("\r\n", text[5])) {
        hints.delimiter = text[4];
        memset(text, ' ', 5);
    }
    TRY(csv_layout_find(path, text, size, is_whole, &hints, &self->layout));
    if (!hints.decimal && self->layout.decimal < DECIMAL_POINT)
        hints.decimal = hints.usual_decimal;
    if (hints.decimal)
        self->layout.decimal = hints.decimal == ',' ? DECIMAL_COMMA : DECIMAL_POINT;
    return COH_OK;
}

static coh_status start(csv_reader *self, const char *path, const csv_hints *hints) {
    self->hints = *hints;
    self->file = text_reader_open(path, hints->encoding);
    if (!self->file)
        return error_pending();
    size_t size = 0;
    bool is_whole = false;
    TRY(read_sample(self, &size, &is_whole));
    TRY(find_layout(self, path, size, is_whole));
    if (self->layout.columns > CSV_MAX_COLUMNS)
        return coh_fail(COH_ERROR_DATA, "%s: has %d columns, and the limit is %d", path,
                        self->layout.columns, CSV_MAX_COLUMNS);
    start_scanner(self, size);
    self->names = memory_new(self->layout.columns, sizeof *self->names);
    if (!self->names)
        return COH_ERROR_MEMORY;
    /* Without a first row, reading on finds the reason. */
    for (csv_cells row; !self->layout.first_line;) {
        const coh_status status = csv_scanner_next(&self->scanner, &row);
        if (status == COH_END || (status == COH_OK && row.filled))
            return coh_fail(COH_ERROR_DATA, "%s: is empty%s", path,
                            status == COH_OK ? " for too many lines to find its columns" : "");
        TRY(status);
    }
    return self->layout.has_header ? read_header(self) : number_columns(self);
}

csv_reader *csv_reader_open(const char *path, const csv_hints *hints) {
    csv_reader *self = memory_new(1, sizeof *self);
    if (!self || start(self, path, hints) == COH_OK)
        return self;
    csv_reader_close(self);
    return NULL;
}

static bool says_total(const char *cell) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
    for (size_t i = 0; strchr("tTgGsS", *cell) && i < COUNT_OF(words); i++)
        if (text_names_alike(cell, words[i]))
            return true;
    return false;
}

enum { FEWEST_TERMS = 4 };

typedef struct column_sum {
    double value;
    int64_t terms; /* that are not zero */
    bool has_words;
} column_sum;

/* Counts the terms of the sums that the row on this line holds, if it is the last. */
static coh_status count_summed(csv_reader *again, int64_t line, column_sum *sums, int64_t *terms) {
    const double ROUNDING = 0.002;
    for (csv_cells row = {0};;) {
        const error_mark mark = error_mark_now();
        bool is_damaged = false;
        const coh_status status = csv_reader_next(again, &row, &is_damaged);
        if (status == COH_END)
            return COH_OK;
        if (is_damaged)
            error_rewind(mark);
        if ((status != COH_OK && !is_damaged) || row.line > line) {
            *terms = 0;
            return error_forgive(mark);
        }
        const char *cell = row.text;
        for (column_sum *sum = sums; sum < sums + min64(row.count, again->layout.columns); sum++) {
            const cell_value read = cell_read(cell, strlen(cell), again->layout.decimal);
            const double value = read.real;
            if (row.line < line)
                *sum = (column_sum){sum->value + value, sum->terms + (value != 0),
                                    sum->has_words || read.kind == CELL_TEXT};
            else if (again->hints.old_defaults || (sum == sums && !sum->has_words))
                *terms += again->hints.old_defaults ? FEWEST_TERMS : sum->terms;
            else if (sum->terms > 1 && fabs(value - sum->value) < ROUNDING * fabs(value))
                *terms += sum->terms;
            cell = csv_next_cell(cell);
        }
    }
}

/* "Total" may be a name like any other, so the row must come last and hold sums of more terms than
 * add up by chance, or stand below numbers. Only the first such row is checked, by reading the file
 * again. */
static coh_status holds_sums(csv_reader *self, int64_t line, bool *found) {
    self->hints.keeps_totals = true;
    csv_reader *again = csv_reader_open(self->file->name, &self->hints);
    column_sum *sums = again ? memory_new(again->layout.columns, sizeof *sums) : NULL;
    int64_t terms = 0;
    const coh_status status = sums ? count_summed(again, line, sums, &terms) : error_pending();
    *found = terms >= FEWEST_TERMS;
    self->has_total = !*found;
    csv_reader_close(again);
    memory_free(sums);
    return status;
}

/* CSV_EXTRA_KINDS for data. */
static csv_extra kind_of(const csv_reader *self, const csv_cells *row) {
    const char *text = row->text;
    if (row->line < self->layout.first_line)
        return CSV_TITLE;
    if (!row->filled)
        return CSV_EMPTY_ROW;
    if (row->line == self->layout.units_line)
        return CSV_UNITS;
    const bool is_remark = text[0] == '#' || strcmp(text, "```") == 0;
    if (is_remark && (row->count < self->layout.columns ||
                      (self->scanner.by_spaces && text[0] == '#' && !text[1])))
        return CSV_COMMENT;
    const bool is_header = self->header_has_words && row->size == self->header.size &&
                           memcmp(text, self->header.text, row->size) == 0;
    return is_header ? CSV_HEADER_AGAIN : CSV_EXTRA_KINDS;
}

static coh_status next_data(csv_reader *self, csv_cells *row) {
    for (;;) {
        TRY(csv_scanner_next(&self->scanner, row));
        /* In a single column, a blank line is all that an empty row leaves. */
        if (self->layout.columns == 1 && row->blank_lines && row->line > self->layout.first_line)
            pass_over(self, CSV_EMPTY_ROW, row->line - row->blank_lines, row->blank_lines);
        csv_extra kind = kind_of(self, row);
        bool is_sums = false;
        if (kind == CSV_EXTRA_KINDS && !self->hints.keeps_totals && says_total(row->text))
            TRY(holds_sums(self, row->line, &is_sums));
        if (kind == CSV_EXTRA_KINDS && !is_sums)
            return COH_OK;
        pass_over(self, is_sums ? CSV_TOTALS : kind, row->line, 1);
    }
}

/* Text between tabs is often written unquoted, so two of its quotes can pair up across rows. */
static coh_status check_quoted_lines(const csv_reader *self, const csv_cells *row) {
    int64_t tabs = 0, lines = 0;
    for (const char *at = row->text; at < row->text + row->size; at++) {
        if (!*at && tabs && tabs == lines * (self->layout.columns - 1))
            return coh_fail(COH_ERROR_DATA,
                            "%s: line %" PRId64 ": a quote opens a cell that holds whole rows; if "
                            "it is part of the text, double it and quote the cell",
                            self->file->name, row->line);
        tabs = *at ? tabs + (*at == '\t') : 0;
        lines = *at ? lines + (*at == '\n') : 0;
    }
    return COH_OK;
}

coh_status csv_reader_next(csv_reader *self, csv_cells *row, bool *can_go_on) {
    *can_go_on = false;
    TRY(next_data(self, row));
    if (self->layout.delimiter == '\t' && self->scanner.line > row->line + 1)
        TRY(check_quoted_lines(self, row));
    self->number++;
    const int columns = self->layout.columns;
    /* The header may end with blank names, for which a row may have cells. */
    if (row->count >= columns &&
        (row->reach <= columns || row->count == self->header.count + self->layout.first_named))
        return COH_OK;
    *can_go_on = true;
    const bool is_long = row->count > columns;
    return coh_fail(
        COH_ERROR_DATA, "%s: line %" PRId64 " has %d cell%s, but the table has %d%s",
        self->file->name, row->line, is_long ? row->reach : row->count, row->count == 1 ? "" : "s",
        columns, is_long ? " columns; a cell that holds the delimiter needs quotes" : " columns");
}

coh_status csv_reader_seek(csv_reader *self, int64_t offset, int64_t line) {
    self->hints.keeps_totals = true;
    return csv_scanner_restart(&self->scanner, offset, line) ? COH_OK
                                                             : text_reader_seek(self->file, offset);
}
