/* No row of a CSV file disappears: it comes back, is named in a notice, or the file is refused. */
#include "sheets.h"

#include "formats/csv_reader.h"

static char told[1024];

static void listen(const char *line, void *user) {
    (void)user;
    snprintf(told + strlen(told), sizeof told - strlen(told), "%s\n", line);
}

TEST(lines_that_are_passed_over_are_counted_and_named_once) {
    coh_set_notice_handler(listen, NULL);
    coh_table *table = coh_table_open(sheet(
        "a.csv",
        "Fruit\n# in May\nkind,a,b\n,cm,g\nfig,1,2\n,,\n# x\nkind,a,b\nyew,3,4\nTotal,4,6\n"));
    assert_int_equal(count_of_lines(dump_of(table)), 2);
    assert_string_equal(told, "a.csv: passed over 2 lines above the table (from line 1), 1 comment "
                              "(line 7), 1 row of units (line 4), 1 repeated header (line 8), 1 "
                              "empty row (line 6), 1 row of totals (line 10)\n");
    coh_set_notice_handler(NULL, NULL);
}

TEST(total_is_a_name_unless_it_ends_the_file_with_sums) {
    static const char *const texts[] = {"k,a,b\nx,1,2\ny,3,4\nTotal,5,7\n",
                                        "k,a,b\nx,1,2\ny,3,4\nTotal,4,6\nz,1,1\n",
                                        "k,a\nx,1\ny,2\nTotal,3\n", "k,a\nx,u\nTotal,v\n"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_int_equal(coh_table_row_count(coh_table_open(sheet("a.csv", texts[i]))),
                         count_of_lines(texts[i]) - 1);
    assert_int_equal(coh_table_row_count(coh_table_open("a.csv", .old_defaults = true)), 1);
    assert_int_equal(
        coh_table_row_count(coh_table_open(sheet("a.csv", "k,a\n1,u\n2,v\n3,u\n4,v\nTotal,\n"))),
        4);
}

TEST(skipping_damage_does_not_drop_the_rest_of_a_file) {
    assert_int_equal(coh_table_row_count(coh_table_open(sheet("a.csv", "a,b\n1,2\n3,4\n5,\"cu\n"),
                                                        .skip_damaged = true)),
                     2);
    coh_table_row_count(
        coh_table_open(sheet("a.csv", "a,b\n1,2\n3,\"open\n4,5\n6,7\n"), .skip_damaged = true));
    assert_error(COH_ERROR_UNSUPPORTED, "line 3", "quote");
    FILE *file = fopen("a.csv", "w");
    for (int i = 0; i < 40000; i++)
        fputs(i == 39000 ? "1,b\xe4r\n" : "1,2\n", file);
    fclose(file);
    coh_table_row_count(coh_table_open("a.csv", .skip_damaged = true));
    assert_error(COH_ERROR_UNSUPPORTED, "line 39001", "--encoding");
}

static int64_t rows_in(const char *text) {
    return coh_table_row_count(coh_table_open(sheet("a.csv", text)));
}

TEST(a_file_that_ends_inside_quotes_was_cut_short) {
    rows_in("a,b\n1,\"one\"\n2,\"tw");
    assert_error(COH_ERROR_DATA, "line 3", "quote");
    assert_int_equal(coh_table_row_count(coh_table_open("a.csv", .skip_damaged = true)), 1);
    assert_int_equal(rows_in("a,b\n1,\"one\"\n2,\"two\""), 2);
}

TEST(quotes_in_text_between_tabs_swallow_no_rows) {
#define UNQUOTED "1\t\"Hi\" she said\n2\t\"and then\n3\tnothing\n4\tmore\"\n5\tend\n"
    assert_int_equal(rows_in("n\ttext\n" UNQUOTED), 5);
    assert_non_null(strstr(dump_of(coh_table_open("a.csv")), "\\\"Hi\\\" she said"));
    assert_int_equal(rows_in("n\ttext\n1\t\"two\nlines\"\n2\t\"a\tb\"\n3\tc\n"), 3);
    /* Beyond the start of the file, by which it is judged. */
    FILE *file = fopen("a.csv", "w");
    for (int i = 0; i < 20000; i++)
        fputs(i == 19000 ? "2\t\"and then\n3\tnothing\n4\tmore\"\n" : "1\tplain\n", file);
    fclose(file);
    coh_table_row_count(coh_table_open("a.csv"));
    assert_error(COH_ERROR_DATA, "line 19001", "whole rows");
}

TEST(a_short_row_is_not_taken_for_a_header) {
    rows_in("1.5,2\n3,4,5\n6,7,8\n9,1,2\n");
    assert_error(COH_ERROR_DATA, "line 1", "3 cells");
    rows_in("text,label\nhi,x\nwell, hi,y\nso, no,x\noh, yes,y\nah, me,x\n");
    assert_error(COH_ERROR_DATA, "line 2", "3 cells");
}

TEST(a_dash_may_stand_among_units) {
    assert_int_equal(rows_in("n,t,kind\n-,degC,-\n1,2,a\n3,4,b\n"), 2);
    assert_int_equal(rows_in("n,t,kind\n,-,\n1,2,a\n3,4,b\n"), 2);
    assert_int_equal(rows_in("n,t,kind\n,kg,\n1,2,a\n3,4,b\n"), 2);
    assert_int_equal(rows_in("n,t,kind\n,-,b\n1,2,a\n3,4,b\n"), 3);
}

TEST(names_that_rise_in_even_steps_are_a_header) {
    assert_int_equal(rows_in("land,1990,1995,2000\nA,1,5,2\nB,3,1,4\n"), 2);
    assert_int_equal(rows_in("kind,400,410,420\nA,1,5,2\nA,3,1,4\n"), 2);
    assert_int_equal(rows_in("A,10,20,30\nB,1,5,2\nA,3,1,4\n"), 3);
    assert_int_equal(rows_in("1,2,3\n4,5,6\n7,8,9\n"), 3);
}

enum { MOST_ROWS = 260, MOST_COLUMNS = 7, CELL_ROOM = 32 };
enum { DIGIT, WHOLE, REAL, CATEGORY, DATE, PHRASE, KINDS };

typedef struct made {
    int rows, columns;
    bool has_header;
    char cells[MOST_ROWS][MOST_COLUMNS][CELL_ROOM];
    int64_t offsets[MOST_ROWS], lines[MOST_ROWS];
} made;

static void make_cell(dice *d, int kind, char *cell) {
    static const char *const names[] = {"Total", "red", "#7", "dark blue", "b\u00e4r"};
    static const char *const joints[] = {" ", ", ", "; ", "\n", " \"", "|", "\t"};
    const int a = roll(d, 0, 9999), b = roll(d, 1, 12);
    if (kind <= WHOLE)
        snprintf(cell, CELL_ROOM, "%d", kind == DIGIT ? b % 3 : a - 500);
    else if (kind == REAL)
        snprintf(cell, CELL_ROOM, "%d.%02d", a - 5000, b);
    else if (kind == CATEGORY)
        snprintf(cell, CELL_ROOM, "%s", names[a % 5]);
    else if (kind == DATE)
        snprintf(cell, CELL_ROOM, "2021-%02d-%02d", b, 1 + a % 28);
    else
        snprintf(cell, CELL_ROOM, "w%d%sv%d", a, joints[b % 7], b);
}

static void make_table(dice *d, made *table) {
    table->rows = roll(d, 0, 7) ? roll(d, 2, 40) : roll(d, 200, MOST_ROWS);
    table->columns = roll(d, 2, MOST_COLUMNS);
    table->has_header = roll(d, 0, 2);
    /* Nothing tells a line of words that never come again from a header. */
    const int plain = table->has_header ? -1 : roll(d, 0, table->columns - 1);
    for (int column = 0; column < table->columns; column++) {
        const int kind = roll(d, 0, column == plain ? REAL : KINDS - 1);
        const bool has_gaps = column && column != plain && !roll(d, 0, 2);
        for (int row = 0; row < table->rows; row++) {
            make_cell(d, kind, table->cells[row][column]);
            if (has_gaps && !roll(d, 0, 2))
                *table->cells[row][column] = '\0';
        }
    }
}

static void write_cell(FILE *file, const char *cell, char delimiter, bool quotes_all) {
    const bool is_quoted = quotes_all || strpbrk(cell, "\"\n") || strchr(cell, delimiter) ||
                           (delimiter == ' ' && (!*cell || strchr(cell, '\t')));
    fputs(is_quoted ? "\"" : "", file);
    for (; *cell; cell++)
        fprintf(file, *cell == '"' ? "\"\"" : "%c", *cell);
    fputs(is_quoted ? "\"" : "", file);
}

static void write_table(dice *d, const made *table) {
    const char delimiter = ",;\t| "[roll(d, 0, 4)];
    const char *end = (const char *[]){"\n", "\r\n", "\r"}[roll(d, 0, 2)];
    const bool quotes_all = !roll(d, 0, 4), pads = delimiter == ' ' || !roll(d, 0, 5);
    const int blanks = delimiter == ' ' || roll(d, 0, 4) ? 0 : roll(d, 1, 6);
    FILE *file = fopen("a.csv", "w");
    fputs(roll(d, 0, 4) ? "" : "\ufeff", file);
    if (!roll(d, 0, 5))
        fprintf(file, "# one two three four five six seven eight%s", end);
    else if (table->has_header && table->rows > 2 && !roll(d, 0, 5))
        fprintf(file, "Title%s%s", end, end);
    for (int row = -table->has_header; row < table->rows; row++) {
        for (int column = 0; column < table->columns + blanks; column++) {
            const char name[] = {'c', (char)('a' + column), '\0'};
            if (column)
                fprintf(file, pads ? "%c  " : "%c", delimiter);
            if (column < table->columns)
                write_cell(file, row < 0 ? name : table->cells[row][column], delimiter, quotes_all);
        }
        for (int i = roll(d, 0, 20) ? 1 : 2; i-- && (row + 1 < table->rows || roll(d, 0, 1));)
            fputs(end, file);
    }
    fclose(file);
}

static bool is_row(const made *table, int index, const csv_cells *row) {
    const char *cell = row->text;
    for (int i = 0; i < table->columns; i++, cell = csv_next_cell(cell))
        if (index >= table->rows || i >= row->count || strcmp(cell, table->cells[index][i]) != 0)
            return false;
    return true;
}

/* Gives false if the file is refused. */
static bool check_table(dice *d, made *table, csv_reader *csv) {
    csv_cells row;
    bool is_damaged = false;
    int count = 0;
    for (; csv && csv_reader_next(csv, &row, &is_damaged) == COH_OK; count++) {
        if (!is_row(table, count, &row))
            fail_msg("row %d is wrong in\n%.700s", count + 1, read_file("a.csv").data);
        table->offsets[count] = row.offset;
        table->lines[count] = row.line;
    }
    if (coh_error_status() != COH_OK) {
        assert_error(COH_ERROR_DATA, "a.csv", "line");
        return false;
    }
    if (count != table->rows)
        fail_msg("only %d rows in\n%.700s", count, read_file("a.csv").data);
    for (int i = 0; i < 5; i++) {
        const int index = roll(d, 0, count - 1);
        assert_int_equal(csv_reader_seek(csv, table->offsets[index], table->lines[index]), COH_OK);
        assert_int_equal(csv_reader_next(csv, &row, &is_damaged), COH_OK);
        assert_true(is_row(table, index, &row) && row.line == table->lines[index]);
    }
    return true;
}

TEST(random_tables_in_random_dialects_come_back_whole) {
    enum { TABLES = 1500 };
    static made table;
    dice d = {.seed = 17};
    int refused = 0;
    for (int i = 0; i < TABLES; i++) {
        make_table(&d, &table);
        write_table(&d, &table);
        csv_reader *csv = csv_reader_open("a.csv", &(csv_hints){0});
        refused += !check_table(&d, &table, csv);
        csv_reader_close(csv);
    }
    assert_in_range(refused, 0, TABLES / 50);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(lines_that_are_passed_over_are_counted_and_named_once),
        scratch_test(total_is_a_name_unless_it_ends_the_file_with_sums),
        scratch_test(skipping_damage_does_not_drop_the_rest_of_a_file),
        scratch_test(a_file_that_ends_inside_quotes_was_cut_short),
        scratch_test(quotes_in_text_between_tabs_swallow_no_rows),
        scratch_test(a_short_row_is_not_taken_for_a_header),
        scratch_test(a_dash_may_stand_among_units),
        scratch_test(names_that_rise_in_even_steps_are_a_header),
        scratch_test(random_tables_in_random_dialects_come_back_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
