/* One table, saved in the ways that people save it. */
#include "sheets.h"

#include "formats/csv_cell.h"

#include <iconv.h>
#include <zlib.h>

static const char clean[] = "kind,length,mass\nplum,0.5,1200\nb\u00e4r,-1.25,3\n";
static const char rows[] = "{\"kind\": [\"plum\"], \"length\": [0.5], \"mass\": [1200]}\n"
                           "{\"kind\": [\"b\u00e4r\"], \"length\": [-1.25], \"mass\": [3]}\n";

static void assert_reads_clean(const char *path) {
    const char *got = dump_of(coh_table_open(path));
    if (strcmp(got, rows) != 0)
        fail_msg("%s\ngave\n%s%s", read_file(path).data, got, coh_error_message());
    /* A shuffle reads the same rows by their positions. */
    coh_tensor batch[3];
    coh_next(coh_iterate(coh_batch(coh_shuffle(coh_load(path, NULL), COH_SHUFFLE_AUTO), 9)), batch);
    assert_no_error();
    const int plum = strcmp(coh_text(batch[0], 0), "plum") != 0;
    assert_int_equal(coh_size(batch[1]), 2);
    assert_true(element(batch[1], plum) == 0.5 && element(batch[1], !plum) == -1.25);
}

TEST(layouts_give_the_clean_result) {
    static const char *const forms[] = {
        clean,
        "\ufeffkind,length,mass\r\nplum,0.5,1200\r\nb\u00e4r,-1.25,3",
        "kind,length,mass\rplum,0.5,1200\rb\u00e4r,-1.25,3\r\x1a",
        "kind\tlength\tmass\nplum\t0.5\t1200\nb\u00e4r\t-1.25\t3\n",
        "kind;length;mass\nplum;0,5;1.200\nb\u00e4r;\u22121,25;3\n",
        "sep=;\r\nkind;length;mass\r\nplum;0,5;1 200\r\nb\u00e4r;-1,25;3\r\n",
        "kind|length|mass\nplum|.5|1200\nb\u00e4r|-125E-2|+3\n",
        "\"kind\",\"length\",\"mass\"\n\"plum\",\"0.5\",\"1,200\"\n\"b\u00e4r\",\"-1.25\",\"3\"\n",
        "kind,length,mass\nplum,\"0,5\",1200\nb\u00e4r,\"-1,25\",3\n",
        "kind , length , mass\n plum\u00a0, 0.5 , 1200\nb\u00e4r , \"-1.25\", 3 \n",
        "\n\nkind,length,mass\n\nplum,0.5,1200\n,,\n  \nb\u00e4r,-1.25,3\n,,\n\n",
        "Fruit, as weighed in May\n\nkind,length,mass\nplum,0.5,1200\nb\u00e4r,-1.25,3\n",
        "Fruit;;\n;;\nkind;length;mass\nplum;0,5;1200\nb\u00e4r;-1,25;3\n",
        "# made by a, b, c\n# kind,length,mass\nplum,0.5,1200\n# more\nb\u00e4r,-1.25,3\n",
        ",kind,length,mass\n0,plum,0.5,1200\n1,b\u00e4r,-1.25,3\n",
        ",Unnamed: 0,kind,length,mass\n0,0,plum,0.5,1200\n1,1,b\u00e4r,-1.25,3\n",
        "kind,length,mass\n\"1\",plum,0.5,1200\n\"2\",b\u00e4r,-1.25,3\n",
        "kind,length,mass,\nplum,0.5,1200,\nb\u00e4r,-1.25,3,\n",
        "kind,length,mass\nplum,0.5,1200,\nb\u00e4r,-1.25,3,\n",
        "kind,length,mass\nplum,0.5,1200\n\ufeffkind,length,mass\nb\u00e4r,-1.25,3\n",
        "kind,length,mass\nplum,0.5,1200\nb\u00e4r,-1.25,3\n\nTotal,-0.75,1203\n",
        "kind,length,mass\nplum,0.5,1200\nb\u00e4r,(1.25),3\n",
        "kind;length;mass\nplum;0,5;1200\nb\u00e4r;1,25-;3\n",
        "kind,length,mass\nplum,\uff10\uff0e\uff15,1200\nb\u00e4r,\uff0d1.25,\uff13\n",
        "kind,length,mass\n,cm,(g)\nplum,0.5,1200\nb\u00e4r,-1.25,3\n",
        "kind,length,mass\n-,-,g\nplum,0.5,1200\nb\u00e4r,-1.25,3\n",
        "kind,length,mass\n,-,-\nplum,0.5,1200\nb\u00e4r,-1.25,3\n",
        "kind   length  mass\nplum     0.5   1200\nb\u00e4r    -1.25      3\n",
        "# kind length mass\n  plum 0.5\t1200 \n  \"b\u00e4r\" -1.25\t3\n",
        "kind,length,mass,,,,,\nplum,0.5,1200,,,,,\nb\u00e4r,-1.25,3,,,,,\n",
        "```csv\nkind,length,mass\nplum,0.5,1200\nb\u00e4r,-1.25,3\n```\n",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        assert_reads_clean(sheet("any name", forms[i]));
}

static void write_encoded(const char *path, const char *encoding, const char *mark) {
    char text[256], bytes[1024], *from = text, *to = bytes;
    size_t left = snprintf(text, sizeof text, "%s%s", mark, clean), room = sizeof bytes;
    iconv_t converter = iconv_open(encoding, "UTF-8");
    assert_int_equal(iconv(converter, &from, &left, &to, &room), 0);
    iconv_close(converter);
    write_file(path, bytes, to - bytes);
}

TEST(encodings_are_told_or_asked_for) {
    static const char *const wide[] = {"UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};
    for (size_t i = 0; i < COUNT_OF(wide); i++) {
        write_encoded("wide.csv", wide[i], "\ufeff");
        assert_reads_clean("wide.csv");
        write_encoded("wide.csv", wide[i], "");
        assert_null(coh_table_open("wide.csv"));
        assert_error(COH_ERROR_DATA, "wide.csv", "--encoding");
        assert_string_equal(dump_of(coh_table_open("wide.csv", .encoding = wide[i])), rows);
    }
    write_encoded("old.csv", "windows-1252", "");
    assert_null(coh_table_open("old.csv"));
    assert_error(COH_ERROR_DATA, "old.csv: line 3", "--encoding");
    assert_string_equal(dump_of(coh_table_open("old.csv", .encoding = "windows-1252")), rows);

    gzFile packed = gzopen("packed", "wb");
    gzputs(packed, clean);
    gzclose(packed);
    assert_reads_clean("packed");
}

TEST(what_is_wrong_or_in_doubt_is_named) {
    static const char *const cases[][2] = {
        {"a;b\n1,234;5\n", "line 2, column 1 (\"a\"): \"1,234\" may be a fraction or thousands"},
        {"a;b\n5;1.234\n", "line 2, column 2"},
        {"a,b,c\n1,2,3\r\n\r\n\"x\ny\",2,3\n4,5\n6,7,8\n",
         "line 6 has 2 cells, but the table has 3"},
        {"a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"},
        {"a,b,\n1,2,\n3,4,5,\n6,7,\n", "line 3 has 3 cells"},
        {"a,b\n1,2\n3,\"open\n4,5\n", "line 3, column 2: the quote"},
        {"a,b\n1,\"open\n2,x\n3,\"y\"\n", "line 2, column 2: the quote"},
        {"a,b,a\n1,2,3\n", "columns 1 and 3 are both named \"a\""},
        {"x\n1,5\n2,5\n3,25\n", "--delimiter"},
        {"A7,2.5,1\n12,3.5,0\n13,1.5,2\n", "line 1 may be a header or data"},
        {"red,odd\nred,big\nblue,big\n", "--header yes or --header no"},
        {"{\"a\": 1, \"b\": 2}\n", "is JSON"},
        {"\n \n,,\n\n\n\n\n\n\n\n\n\n", "is empty"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(dump_of(coh_table_open(sheet("bad.csv", cases[i][0]))), "");
        assert_error(COH_ERROR_DATA, "bad.csv", cases[i][1]);
    }
    assert_string_equal(dump_of(coh_table_open(sheet("a.csv", cases[0][0]), .decimal = ',')),
                        "{\"a\": [1.234], \"b\": [5]}\n");
}

TEST(headers_are_told_from_data) {
    static const char *const cases[][2] = {
        {"1.5,2,plum\n3,4,fig\n", "{\"1\": [1.5], \"2\": [2], \"3\": [\"plum\"]}\n{\"1\": [3.0]"},
        {"0,1,2\n5,6,7\n", "{\"0\": [5], \"1\": [6], \"2\": [7]}\n"},
        {"label,2019,2020\n1,6,7\n", "{\"label\": [1], \"2019\": [6], \"2020\": [7]}\n"},
        {"kind,a,b\nfig,low,low\nplum,1,2\nyew,3,4\n", "{\"kind\": [\"fig\"], \"a\": [\"low\"]"},
        {"ham,hi there\nspam,win\nham,bye\n", "{\"1\": [\"ham\"], \"2\": [\"hi there\"]}"},
        {"2021-03-04,a\n2021-03-05,b\n", "{\"1\": [\"2021-03-04\"]"},
        {"land,1/22/20,1/23/20\nPeru,5,6\n", "{\"land\": [\"Peru\"], \"1/22/20\": [5]"},
        {"id,400.5,401\n1,0.3,0.2\n2,0.1,0.6\n", "{\"id\": [1], \"400.5\": [0.3]"},
        {"full name\nAda King\nAl Bo\n", "{\"full name\": [\"Ada King\"]}"},
        {"a,b\n1,#DIV/0!\n2,3\n", "{\"a\": [1], \"b\": []}\n"},
        {"text\nab, cd\nef\ngh\nij\n", ""},
        {"genres\nA|B\nC\nD|E\nF|G\n", "{\"genres\": [\"A|B\"]}\n{\"genres\": [\"C\"]}\n"},
        {"kind,n\nTotal,1\nring,2\nTotal,3\n",
         "{\"kind\": [\"Total\"], \"n\": [1]}\n{\"kind\": [\"ring\"], \"n\": [2]}\n{\"kind\""},
        {"a,b\n5\" nail,\"say \"\"hi\"\"\"\n",
         "{\"a\": [\"5\\\" nail\"], \"b\": [\"say \\\"hi\\\"\"]}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *got = dump_of(coh_table_open(sheet("a.csv", cases[i][0])));
        if (strncmp(got, cases[i][1], strlen(cases[i][1])) != 0 || !*got != !*cases[i][1])
            fail_msg("%s\ngave\n%s%s", cases[i][0], got, coh_error_message());
        coh_error_clear();
    }
}

TEST(a_row_past_the_limit_is_refused) {
    FILE *file = fopen("long.csv", "w");
    fputs("a,b\n1,2\n3,\"", file);
    for (int i = 0; i < 17 << 10; i++)
        fprintf(file, "%1023d\n", i);
    fclose(file);
    assert_string_equal(dump_of(coh_table_open("long.csv")), "");
    assert_error(COH_ERROR_DATA, "line 3", "limit of 16");
}

TEST(numbers_round_as_strtod_rounds) {
    dice d = {.seed = 5};
    for (int i = 0; i < 20000; i++) {
        char text[64];
        const double number = (roll(&d, 0, 2000000000) - 1e9) / pow(7, roll(&d, 0, 12));
        const int size =
            snprintf(text, sizeof text, i % 4 ? "%.*f" : "%.*e", roll(&d, 0, 17), number);
        assert_true(cell_read(text, size, DECIMAL_POINT).real == strtod(text, NULL));
    }
    assert_int_equal(cell_read("9007199254740993", 16, DECIMAL_POINT).integer, 9007199254740993);
    static const char *const words[] = {"1e", "1.2.3", "0x10", "inf", "12%", "1,23", "--1", "1 2"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        assert_int_equal(cell_read(words[i], strlen(words[i]), DECIMAL_POINT).kind, CELL_TEXT);
}

TEST(any_bytes_give_rows_or_an_error_with_the_path) {
    static const char pieces[] = "a1,,;\t\n\n\r\"\". #-|\xc3";
    dice d = {.seed = 9};
    for (int i = 0; i < 120; i++) {
        char text[80];
        const int size = roll(&d, 1, sizeof text);
        for (int at = 0; at < size; at++)
            text[at] = pieces[roll(&d, 0, (int)sizeof pieces - (i % 8 ? 3 : 2))];
        write_file("noise.csv", text, size);
        const coh_scope scope = coh_scope_begin();
        coh_table *table = coh_table_open("noise.csv", .skip_damaged = i % 2);
        const int lines = count_of_lines(dump_of(table));
        if (coh_error_status() == COH_OK)
            assert_int_equal(lines, coh_table_row_count(table));
        else
            assert_error(i % 2 && coh_error_status() == COH_ERROR_UNSUPPORTED
                             ? COH_ERROR_UNSUPPORTED
                             : COH_ERROR_DATA,
                         "noise.csv");
        coh_scope_end(scope);
    }
}

/* Each row has its number twice, the second time after a line end in a quoted cell. */
static void write_part(const char *path, int first, int end, const char *start, const char *eol) {
    FILE *file = fopen(path, "w");
    fprintf(file, "%sn,text%s", start, eol);
    for (int i = first; i < end; i++)
        fprintf(file, "%d,\"\u00e4%*s\n%d\"%s%s", i, i % 1000 ? i % 50 : 9000, "", i, eol,
                i % 7 ? "" : eol);
    fclose(file);
}

TEST(large_files_are_shuffled_and_resumed_by_position) {
    enum { ROWS = 70000, BATCH = 5000 };
    write_part("a.csv", 0, 100, "A title\n", "\n");
    write_part("b.csv", 100, ROWS, "\ufeff", "\r\n");
    coh_dataset *all = coh_shuffle(coh_load("?.csv", NULL), COH_SHUFFLE_AUTO);
    coh_iterator *iterator = coh_iterate(coh_prefetch(coh_batch(all, BATCH), .elements = 1));
    static bool seen[ROWS];
    for (int done = 0; done < ROWS; done += BATCH) {
        coh_tensor batch[2];
        assert_int_equal(coh_next(iterator, batch), COH_OK);
        for (int i = 0; i < BATCH; i++) {
            const int number = (int)element(batch[0], i);
            assert_int_equal(strtol(strchr(coh_text(batch[1], i), '\n'), NULL, 10), number);
            assert_false(seen[number]);
            seen[number] = true;
        }
        if (done == BATCH) {
            const coh_tensor position = coh_iterator_save(iterator);
            assert_in_range(coh_size(position), 1, 25 * BATCH);
            assert_int_equal(coh_iterator_restore(iterator, position), COH_OK);
        }
    }
    assert_int_equal(coh_next(iterator, (coh_tensor[2]){0}), COH_END);
}

TEST(rows_before_skipped_damage_can_be_read_by_position) {
    write_part("a.csv", 0, 9000, "", "\n");
    FILE *file = fopen("a.csv", "a");
    fputs("9000,\"cut sho\n", file);
    fclose(file);
    const coh_feature number = {.name = "n", .dtype = COH_INT32};
    coh_dataset *good = coh_table_select(coh_table_open("a.csv", .skip_damaged = true), &number, 1,
                                         COH_MISSING_ERROR);
    coh_tensor all;
    coh_next(coh_iterate(coh_batch(coh_shuffle(good, COH_SHUFFLE_AUTO), 9999)), &all);
    assert_no_error();
    assert_int_equal(coh_size(all), coh_dataset_cardinality(good));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(layouts_give_the_clean_result),
        scratch_test(encodings_are_told_or_asked_for),
        scratch_test(what_is_wrong_or_in_doubt_is_named),
        scratch_test(headers_are_told_from_data),
        scratch_test(large_files_are_shuffled_and_resumed_by_position),
        scratch_test(rows_before_skipped_damage_can_be_read_by_position),
        scratch_test(a_row_past_the_limit_is_refused),
        scratch_test(numbers_round_as_strtod_rounds),
        scratch_test(any_bytes_give_rows_or_an_error_with_the_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
