#include "formats/csv_layout.h"

#include "base/error.h"
#include "formats/csv_date.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SAMPLE_ROWS = 200 };

/* The first rows that are not empty, as one delimiter splits them. */
typedef struct sample {
    char *text;
    size_t size;
    bool is_whole;
    char delimiter, quote;
    csv_cells rows[SAMPLE_ROWS], *end;
    int width, agreeing; /* the commonest count of cells above 1, and how many rows have it */
    int quotes;          /* rows in which a cell has one left */
    char cells[];
} sample;

static bool is_comment(const sample *self, const csv_cells *row) {
    return row->text[0] == '#' &&
           (row->text[1] ? strchr(" #", row->text[1]) != NULL : self->delimiter == ' ');
}

/* Text between tabs is often written unquoted. All its lines then have as many tabs, and a good
 * part of the cells that start with a quote do not end with one. */
static bool is_unquoted(const sample *self) {
    int64_t width = 0, cells = 0, lines = 0, closed = 0, open = 0;
    for (const char *at = self->text, *cell = at; at < self->text + self->size; at++) {
        if (*at != '\t' && *at != '\n' && *at != '\r')
            continue;
        if (*cell == '"')
            ++*(at - cell > 1 && at[-1] == '"' ? &closed : &open);
        cells += *at == '\t' || cells || at > cell;
        cell = at + 1;
        if (*at == '\t' || !cells)
            continue;
        if (cells == 1 || (lines++ && cells != width))
            return false;
        width = cells, cells = 0;
    }
    return 4 * open > closed && 2 * open < lines;
}

/* A row that cannot be split ends the sample, and is reported when it is read. Of a run of
 * comments only the last is kept, since it alone may be the header. */
static coh_status sample_take(sample *self, char delimiter) {
    self->delimiter = delimiter;
    self->quote = delimiter == '\t' && is_unquoted(self) ? '\0' : '"';
    self->end = self->rows;
    csv_scanner scanner;
    csv_scanner_start(&scanner, "", delimiter, self->quote, self->text, self->size, NULL);
    const error_mark mark = error_mark_now();
    csv_cells row;
    while (self->end < self->rows + SAMPLE_ROWS && csv_scanner_next(&scanner, &row) == COH_OK &&
           (self->is_whole || scanner.at < self->size)) {
        row.text = memcpy(self->cells + row.offset, row.text, row.size);
        if (self->end > self->rows && is_comment(self, &row) && is_comment(self, self->end - 1))
            self->end--;
        if (row.filled)
            *self->end++ = row;
    }
    csv_scanner_free(&scanner);
    self->width = 1;
    self->agreeing = self->quotes = 0;
    for (const csv_cells *each = self->rows; each < self->end; each++) {
        self->quotes += self->quote && memchr(each->text, '"', each->size);
        int agreeing = 0;
        for (const csv_cells *other = each; other < self->end; other++)
            agreeing += other->count == each->count && !is_comment(self, other);
        if (each->count > 1 && agreeing > self->agreeing) {
            self->agreeing = agreeing;
            self->width = each->count;
        }
    }
    return error_forgive(mark);
}

typedef enum content { GAP, NUMBER, DATE, WORD } content;

static content content_of(const char *cell, double *number) {
    const cell_value value = cell_read(cell, strlen(cell), DECIMAL_UNKNOWN);
    *number = value.real;
    if (value.kind == CELL_TEXT)
        return date_read(cell, strlen(cell)).is_date ? DATE : WORD;
    return value.kind == CELL_MISSING ? GAP : NUMBER;
}

/* Counts of a row's cells, by how each compares with the column below it. */
typedef struct evidence {
    int names;          /* words above numbers or dates, and dates above numbers */
    int values;         /* the other numbers and dates */
    int typical;        /* those of them that lie within their column's range */
    int counting;       /* those that rise in even steps */
    double first, step; /* of that series */
    int recurring;      /* cells that come again in their column */
    int strangers;      /* words that do not, though the word below them does */
    int dashes;
} evidence;

static evidence weigh(const sample *self, const csv_cells *row) {
    const char *below[SAMPLE_ROWS], *cell = row->text;
    int rows = 0, copies = 0;
    for (const csv_cells *other = row + 1; other < self->end; other++) {
        if (other->size == row->size && memcmp(other->text, row->text, row->size) == 0)
            copies++;
        else if (other->count == self->width)
            below[rows++] = other->text;
    }
    evidence found = {0};
    double number = 0, other = 0;
    for (int column = 0; column < row->count; column++, cell = csv_next_cell(cell)) {
        const content own = content_of(cell, &number);
        bool recurs = false, others_do = false, has_less = false, has_more = false;
        int seen[WORD + 1] = {0};
        for (int i = column < self->width ? rows : 0; i--; below[i] = csv_next_cell(below[i])) {
            const content kind = content_of(below[i], &other);
            seen[kind]++;
            has_less |= kind == own && other <= number;
            has_more |= kind == own && other >= number;
            recurs |= strcmp(below[i], cell) == 0;
            others_do |= i && strcmp(below[i], below[0]) == 0;
        }
        const bool is_name =
            own >= DATE && !recurs && seen[NUMBER] + (own == WORD ? seen[DATE] : 0) > seen[own];
        /* A header comes again where files were joined, but not on every twentieth line. */
        recurs |= copies > 1 && copies * 20 > rows && !is_name;
        if (own == NUMBER && !found.values)
            found.first = number;
        if (own == NUMBER && found.values == 1)
            found.step = number - found.first;
        found.counting += own == NUMBER && number == found.first + found.values * found.step &&
                          (found.step > 0 || !found.values);
        found.names += is_name;
        found.values += !is_name && (own == NUMBER || own == DATE);
        found.typical += own != WORD && own != GAP && has_less && has_more;
        found.recurring += own != GAP && recurs;
        found.strangers += own == WORD && !recurs && others_do;
        found.dashes += strcmp(cell, "-") == 0;
    }
    return found;
}

static csv_verdict judge(const sample *self, const csv_cells *row) {
    const evidence found = weigh(self, row);
    /* pandas names columns 0, 1, 2. Others are named by year, or beside a label by wavelength. */
    const bool are_names = (found.first == 0 && (found.step == 1 || found.values == 1)) ||
                           fabs(found.first - 2000) < 100 ||
                           (found.strangers && !found.recurring && found.values > 2);
    const bool counts_up =
        are_names && found.counting == found.values && found.values > (*row->text ? 2 : 0);
    if (counts_up && (found.recurring < found.values || found.values > 5))
        return CSV_IS_HEADER;
    if (found.names)
        return found.typical >= found.names && 2 * found.typical > found.values ? CSV_IS_IN_DOUBT
                                                                                : CSV_IS_HEADER;
    if (found.values || (found.recurring && !found.strangers))
        return CSV_IS_DATA;
    return 3 * found.recurring > found.strangers ? CSV_IS_IN_DOUBT : CSV_IS_WORDS;
}

/* The right delimiter splits the most rows alike, and leaves the fewest quotes. Commas come late,
 * since they may be decimal, and bars that the first line lacks are more likely those of lists.
 * Spaces occur in any text, so they must bring out numbers, or stand in runs. */
static coh_status choose_delimiter(sample *self, char *chosen) {
    int best = 0, width = 0, quotes = 0;
    for (const char *each = "\t;,| "; *each; each++) {
        TRY(sample_take(self, *each));
        if (!self->agreeing)
            continue;
        const csv_cells *first = self->rows + is_comment(self, self->rows), *top = first;
        while (top->count != self->width)
            top++;
        const bool is_usual = 2L * self->agreeing > self->end - first;
        const bool starts_well = top == first || top->line > top[-1].line + 1 ||
                                 (first->count > 1 && first->count == self->width - 1) ||
                                 judge(self, top) == CSV_IS_HEADER;
        bool wins = (self->agreeing > best || (self->agreeing == best && self->quotes < quotes)) &&
                    (first->count > 1 || (is_usual && (starts_well || *each != '|')));
        if (*each == ' ') {
            const int values = weigh(self, self->end - 1).values;
            const char *line = self->text + top->offset;
            const bool is_aligned = values || *line == '"' || memmem(line, top->size - 1, "  ", 2);
            const bool is_numeric = 2 * values > self->width && self->width > width;
            wins = (wins && is_usual && starts_well && is_aligned) ||
                   (is_numeric && first->count > 1 && self->agreeing >= best &&
                    (!best || *chosen == '\t'));
        }
        if (wins)
            *chosen = *each, best = self->agreeing, width = self->width, quotes = self->quotes;
    }
    return COH_OK;
}

static decimal_mark find_decimal(const sample *self, const csv_cells *row) {
    bool points = false, commas = false;
    for (; row < self->end; row++) {
        for (const char *at = row->text; at < row->text + row->size; at = csv_next_cell(at)) {
            const bool point = cell_read(at, strlen(at), DECIMAL_POINT).kind != CELL_TEXT;
            const bool comma = cell_read(at, strlen(at), DECIMAL_COMMA).kind != CELL_TEXT;
            points |= point && !comma;
            commas |= comma && !point;
        }
    }
    if (points != commas)
        return points ? DECIMAL_POINT : DECIMAL_COMMA;
    return commas || self->delimiter == ';' ? DECIMAL_UNKNOWN : DECIMAL_LIKELY_POINT;
}

/* A spreadsheet pads a title with empty cells, so its width alone does not tell it apart. */
static bool is_padded_title(const sample *self, const csv_cells *row) {
    int64_t fuller = 0;
    for (const csv_cells *other = row; other < self->end; other++)
        fuller += other->filled >= 2 * (row->filled + !*row->text);
    return 2 * fuller >= self->end - row && judge(self, row) != CSV_IS_DATA;
}

/* The table starts at the first full row, or at the line above if that is its header: a comment,
 * as NumPy writes it, or a line that is one name short, as R does. */
static coh_status find_start(const sample *self, const char *name, csv_header said,
                             csv_layout *found, const csv_cells **start) {
    const csv_cells *row = self->rows;
    while (row < self->end && (row->count < found->columns || is_comment(self, row) ||
                               (said != CSV_HEADER_NO && is_padded_title(self, row))))
        row++;
    *start = row = row < self->end ? row : self->rows;
    found->verdict = judge(self, row);
    found->has_header = said ? said == CSV_HEADER_YES : found->verdict != CSV_IS_DATA;
    const csv_cells *above = row - (row > self->rows);
    const bool is_marked = is_comment(self, above);
    const bool is_apart = is_marked || above->reach == 1 || row->line > above->line + 1;
    if (above < row && said != CSV_HEADER_NO && found->verdict != CSV_IS_HEADER &&
        (found->verdict == CSV_IS_DATA || !is_apart)) {
        const int shift = is_marked ? -!above->text[1] : above->count < found->columns;
        /* Names that are one short stand alone, and are no numbers. Other lines are short rows. */
        const bool may_name =
            is_marked || (above->count > 1 && !weigh(self, above).values &&
                          (above == self->rows || above[-1].count != above->count ||
                           is_comment(self, above - 1)));
        if (is_marked || shift ? above->filled + shift == found->columns && may_name
                               : above->reach > 1) {
            found->verdict = CSV_IS_HEADER, found->has_header = true, found->first_named = shift;
            *start = above;
        } else if (!said && !is_marked) {
            return coh_fail(COH_ERROR_DATA,
                            "%s: line %" PRId64
                            " has %d name%s, but the rows below it have %d cells; "
                            "if it is no header, give --header no, and if '%c' does not part "
                            "cells, --delimiter",
                            name, above->line, above->filled, above->filled == 1 ? "" : "s",
                            found->columns, self->delimiter);
        }
    }
    if (found->verdict == CSV_IS_IN_DOUBT && !said)
        return coh_fail(COH_ERROR_DATA,
                        "%s: line %" PRId64 " may be a header or data, since only some of its "
                        "cells are like those below; give --header yes or --header no",
                        name, row->line);
    return COH_OK;
}

static coh_status find_layout(sample *self, const char *name, const csv_hints *hints,
                              csv_layout *found) {
    *found = (csv_layout){hints->delimiter ? hints->delimiter : ',', .columns = 1};
    if (!hints->delimiter)
        TRY(choose_delimiter(self, &found->delimiter));
    TRY(sample_take(self, found->delimiter));
    found->quote = self->quote;
    if (self->end == self->rows)
        return COH_OK;
    /* One stray delimiter does not make one column into several. */
    if (self->end > self->rows + 2 && self->rows[0].count == 1 && self->agreeing < 2)
        self->width = 1;
    const csv_cells *row = self->rows;
    for (; row < self->end; row++)
        if (row->count == self->width && row->reach > found->columns)
            found->columns = row->reach;
    TRY(find_start(self, name, hints->header, found, &row));
    found->first_line = row->line;
    if (found->has_header && row->reach + found->first_named > found->columns)
        found->columns = row->reach + found->first_named;
    if (found->has_header && ++row < self->end) {
        /* Words or dashes above numbers, and nothing else, cannot be a row of several columns. */
        const evidence units = weigh(self, row);
        if (found->columns > 1 && units.names + units.dashes == row->filled)
            found->units_line = row->line;
    }
    found->decimal = find_decimal(self, row);
    return COH_OK;
}

coh_status csv_layout_find(const char *name, char *text, size_t size, bool is_whole,
                           const csv_hints *hints, csv_layout *found) {
    sample *self = memory_new(1, sizeof *self + size + 1);
    if (!self)
        return COH_ERROR_MEMORY;
    self->text = text, self->size = size, self->is_whole = is_whole;
    const coh_status status = find_layout(self, name, hints, found);
    memory_free(self);
    return status;
}
