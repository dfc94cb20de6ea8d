/* The command on tables and records. */
#include "shell.h"

static int enter(void **state) {
    if (shell_enter(state) != 0)
        return -1;
    FILE *table = fopen("rows.csv", "w");
    fputs("id,a,b,c,d,e,kind\n", table);
    for (int i = 0; i < 10; i++)
        fprintf(table, "%d,%d.5,%d,1,%d,0,%s\n", i, i % 3, i % 2, i % 4, i % 3 ? "fig" : "plum");
    fclose(table);
    shell_run(0, "cohort data convert rows.csv --output rows");
    assert_contains(shell_out, "10 records to 1 file");
    return 0;
}

static void usage_is_checked(void **state) {
    (void)state;
    assert_refused(2, "cohort data", "needs an action");
    assert_refused(2, "cohort data infos rows.csv", "did you mean 'info'?");
    assert_refused(2, "cohort data convert rows.csv", "needs --output");
    assert_refused(2, "cohort data info rows.csv rows.npz", "put a pattern in quotes");
    assert_refused(2, "cohort data info rows.csv --split tset", "did you mean 'test'?");
    assert_refused(2, "cohort train net.keras --data rows.csv --validation-split 20", "between 0");
    assert_refused(1, "cohort data info 'none-*.csv'", "no file matches");
    assert_refused(1, "cohort train net.keras --data rows.csv --label knd", "it has \"id\", \"a\"");
}

static void info_shows_schema_counts_and_ranges(void **state) {
    (void)state;
    static const char *const paths[] = {"rows.csv", "rows"};
    for (int i = 0; i < 2; i++) {
        shell_run(0, "cohort data info %s | tr -s ' '", paths[i]);
        assert_contains(shell_out, "10 rows, 7 columns");
        assert_contains(shell_out, "a float32 1 0 0.5 to 2.5, mean 1.4");
        assert_contains(shell_out, "kind string 1 0 2 different: fig (6), plum (4)");
    }
    shell_run(0, "cohort data dump rows.npz --limit 2");
    assert_int_equal(count_lines(shell_out), 2);
}

static void a_table_and_its_records_train_alike(void **state) {
    (void)state;
    static const char flags[] = "--label kind --ignore id --validation-split 0.3 --epochs 2";
    shell_run(0, "cohort train net.keras --data rows.csv %s --history a.jsonl", flags);
    assert_contains(shell_err, "on 7 rows");
    assert_contains(shell_out, "val_loss");
    shell_run(0, "cohort train net.keras --data 'rows-*' %s --history b.jsonl --threads 1", flags);
    shell_run(0, "cmp a.jsonl b.jsonl");
}

static void a_damaged_record_is_named_or_skipped_and_counted(void **state) {
    (void)state;
    file_bytes bytes = read_file("rows-00000.tfrecord");
    uint64_t first = 0;
    memcpy(&first, bytes.data, sizeof first);
    const size_t second = first + 16;
    bytes.data[second + 20] ^= 1;
    write_file("bad.tfrecord", bytes.data, bytes.size);
    char place[32];
    snprintf(place, sizeof place, "byte %zu", second);

    static const char train[] = "cohort train net.keras --label kind --ignore id --data";
    shell_run(1, "%s bad.tfrecord", train);
    assert_contains(shell_err, "bad.tfrecord");
    assert_contains(shell_err, place);
    shell_run(0, "%s bad.tfrecord --skip-damaged --output m.keras", train);
    assert_int_equal(count_of(shell_err, "skipped 1 damaged row"), 1);
    assert_contains(shell_err, "on 9 rows");
    shell_run(0, "cohort data dump bad.tfrecord --skip-damaged");
    assert_int_equal(count_lines(shell_out), 9);
    assert_int_equal(count_of(shell_err, "skipped 1 damaged row"), 1);
    shell_run(0, "cohort predict m.keras --data bad.tfrecord --skip-damaged --output p.csv && "
                 "cut -d, -f1 p.csv | xargs");
    assert_string_equal(shell_out, "row 1 3 4 5 6 7 8 9 10\n");
}

static void records_cut_anywhere_fail_unless_between_two(void **state) {
    (void)state;
    const file_bytes bytes = read_file("rows-00000.tfrecord");
    size_t boundary = 0;
    for (int64_t size = 0, records = 0; records < 3; size++) {
        write_file("cut.tfrecord", bytes.data, size);
        const coh_scope scope = coh_scope_begin();
        const int64_t rows = coh_table_row_count(coh_table_open("cut.tfrecord"));
        coh_scope_end(scope);
        if ((size_t)size != boundary) {
            assert_error(COH_ERROR_DATA, "cut.tfrecord", "byte");
            continue;
        }
        assert_no_error();
        assert_int_equal(rows, records++);
        uint64_t length = 0;
        memcpy(&length, bytes.data + boundary, sizeof length);
        boundary += length + 16;
    }
}

static void a_feature_that_first_comes_late_is_kept(void **state) {
    (void)state;
    shell_run(0, "(echo a,rare; seq -f %%g, 1500; echo 7,42) >late.csv && "
                 "cohort data convert late.csv --output late && "
                 "cohort data convert late --output again && cohort data dump again | tail -1");
    assert_contains(shell_out, "{\"a\": [7], \"rare\": [42]}");
}

static void files_are_dealt_to_replicas_and_the_buffer_is_set(void **state) {
    (void)state;
    shell_run(0, "for i in 1 2 3 4; do (head -1 rows.csv; sed -n \"$((i + 1)),\\$p\" rows.csv) "
                 ">dealt-$i.csv; done");
    static const char train[] = "cohort train net.keras --label kind --ignore id --batch-size 4 "
                                "--replicas 2 --data";
    shell_run(0, "%s 'dealt-*' --output rows.keras", train);
    shell_run(0, "%s 'dealt-*' --output files.keras --shard-by-files", train);
    shell_run(0, "%s 'dealt-*' --output alone.keras --shard-by-files --threads 1", train);
    shell_run(0, "cmp files.keras alone.keras && ! cmp files.keras rows.keras");

    shell_run(0, "%s rows.csv --output mixed.keras --shard-by-files", train);
    assert_contains(shell_err, "by rows");
    shell_run(0, "%s rows.csv --output one.keras --shuffle-buffer 1", train);
    shell_run(0, "%s rows.csv --output none.keras --no-shuffle", train);
    shell_run(0, "cmp one.keras none.keras && ! cmp one.keras mixed.keras");
}

static void what_lies_beside_the_data_is_not_read_as_more_rows(void **state) {
    (void)state;
    shell_run(0, "mkdir shards sheets && cp rows-00000.tfrecord shards && cp rows.csv sheets && "
                 "for f in shards/* sheets/*; do gzip -k $f; cp $f $f.bak; cp $f $f~; "
                 "echo 0 61 >$f.idx; done; cp rows-00000.tfrecord sheets/events.out.tfevents.1; "
                 "touch shards/preview.png");
    static const char *const paths[] = {"shards", "shards/rows", "sheets"};
    for (int i = 0; i < 3; i++) {
        shell_run(0, "cohort data info %s", paths[i]);
        assert_contains(shell_out, "10 rows, 7 columns");
    }
    write_file("rows.csv.zst", "\x28\xb5\x2f\xfd\0\0\0\0", 8);
    assert_refused(1, "cohort data info rows.csv.zst", "unpack it first");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(usage_is_checked),
        cmocka_unit_test(info_shows_schema_counts_and_ranges),
        cmocka_unit_test(a_table_and_its_records_train_alike),
        cmocka_unit_test(a_damaged_record_is_named_or_skipped_and_counted),
        cmocka_unit_test(records_cut_anywhere_fail_unless_between_two),
        cmocka_unit_test(a_feature_that_first_comes_late_is_kept),
        cmocka_unit_test(files_are_dealt_to_replicas_and_the_buffer_is_set),
        cmocka_unit_test(what_lies_beside_the_data_is_not_read_as_more_rows),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
