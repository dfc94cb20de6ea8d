/* Files of records, whole and damaged. */
#include "checks.h"
#include "data/rows.h"
#include "data/sources/source.h"

#include <malloc.h>

#define S COH_SHAPE

/* Each of a few numbered rows makes a record of this size. */
enum { RECORD = 16 + 37 };

static const coh_compression compressions[] = {COH_COMPRESSION_NONE, COH_COMPRESSION_GZIP,
                                               COH_COMPRESSION_ZLIB};

typedef struct outcome {
    int rows, skipped;
    coh_status status;
} outcome;

static outcome drain(coh_dataset *dataset) {
    const coh_scope scope = coh_scope_begin();
    coh_iterator *iterator = coh_iterate(dataset);
    outcome result = {0};
    coh_tensor values[4];
    while ((result.status = coh_next(iterator, values)) == COH_OK)
        result.rows++;
    result.skipped = (int)coh_iterator_skipped(iterator);
    coh_scope_end(scope);
    return result;
}

static const char *first_batch(coh_dataset *rows, int column) {
    coh_tensor values[8];
    return coh_next(coh_iterate(coh_batch(rows, 100)), values) == COH_OK
               ? coh_format(values[column])
               : coh_error_message();
}

TEST(records_come_back_whatever_their_compression) {
    for (int i = 0; i < 3; i++)
        write_numbered((char[]){'a', (char)('0' + i), 0}, 600 * i, 600 * (i + 1), compressions[i]);
    write_file("a3", "", 0);
    write_numbered("a4", 0, 0, COH_COMPRESSION_ZLIB);
    assert_true(same_rows(walk(parse_numbered(coh_tfrecords("a?")), 0), walk(numbered(1800), 0)));
    assert_rows(coh_take(parse_numbered(coh_tfrecords("a[0-2]", .cycle = 2)), 4), 0, 600, 1, 601);
    assert_true(coh_is_tfrecord_file("a0") && coh_is_tfrecord_file("a2"));
    assert_false(coh_is_tfrecord_file("a3") || coh_is_tfrecord_file("none"));
    assert_string_equal(first_batch(coh_list_files("a[01]"), 0), "[\"a0\", \"a1\"] string (2)");
    assert_null(coh_tfrecords("b*"));
    assert_error(COH_ERROR_IO, "b*: no file matches");
}

TEST(joined_gzip_files_are_one) {
    write_numbered("a", 0, 2, COH_COMPRESSION_GZIP);
    file_bytes bytes = read_file("a");
    memcpy(bytes.data + bytes.size, bytes.data, bytes.size);
    write_file("a", bytes.data, 2 * bytes.size);
    assert_rows(parse_numbered(coh_tfrecords("a")), 0, 1, 0, 1);
}

TEST(shards_have_their_size_and_are_shuffled_anew) {
    int64_t files = 0, records = 0;
    coh_dataset *encoded = coh_encode_examples(numbered(100));
    coh_save_tfrecords("p", encoded, .shard_bytes = 500, .files = &files, .records = &records);
    assert_true(files == 10 && records == 100);
    coh_dataset *rows = parse_numbered(coh_tfrecords("p-*.tfrecord", .shuffle_files = true));
    assert_true(same_rows(walk(rows, 1), walk(rows, 1)));
    assert_false(same_rows(walk(rows, 0), walk(rows, 1)));
    assert_int_equal(walk(rows, 2).rows, 100);
    assert_int_equal(coh_save_tfrecords("p", encoded, .shard_bytes = 1000), COH_ERROR_IO);
    assert_error(COH_ERROR_IO, "p-00006.tfrecord is left from earlier");
    assert_true(same_rows(walk(parse_numbered(coh_tfrecords("p-*")), 0), walk(numbered(100), 0)));
}

TEST(a_series_can_be_made_from_the_one_that_it_replaces) {
    coh_save_tfrecords("p", coh_encode_examples(numbered(100)), .shard_bytes = 2000);
    assert_int_equal(coh_save_tfrecords("p", coh_tfrecords("p-*"), .shard_bytes = 500), COH_OK);
    assert_int_equal(coh_dataset_cardinality(coh_list_files("p-*")), 10);
    assert_true(same_rows(walk(parse_numbered(coh_tfrecords("p-*")), 0), walk(numbered(100), 0)));
}

TEST(a_series_that_fails_leaves_the_files_as_they_were) {
    write_numbered("in-a", 100, 400, COH_COMPRESSION_NONE);
    write_file("in-b", "damaged", 7);
    coh_save_tfrecords("old", coh_encode_examples(numbered(100)), .shard_bytes = 500);
    static const char *const prefixes[] = {"old", "new"};
    for (int i = 0; i < 2; i++) {
        coh_save_tfrecords(prefixes[i], coh_tfrecords("in-?"), .shard_bytes = 500);
        assert_error(COH_ERROR_DATA, "in-b");
    }
    assert_true(same_rows(walk(parse_numbered(coh_tfrecords("old-*")), 0), walk(numbered(100), 0)));
    assert_null(coh_list_files("new*"));
    assert_error(COH_ERROR_IO, "no file matches");
    assert_null(coh_list_files(".cohort*"));
    assert_error(COH_ERROR_IO, "no file matches");
}

TEST(a_prefix_names_its_own_series_alone) {
    static const char *const prefixes[] = {"p-2024", "p", "q[1]"};
    for (int i = 0; i < 3; i++)
        coh_save_tfrecords(prefixes[i], coh_encode_examples(numbered(20 + i)), .shard_bytes = 500);
    for (int i = 0; i < 3; i++)
        assert_int_equal(coh_dataset_count(coh_load(prefixes[i], NULL)), 20 + i);
}

TEST(two_epochs_have_two_orders_without_any_call) {
    write_numbered("a", 0, 100, COH_COMPRESSION_NONE);
    coh_dataset *rows = coh_shuffle(parse_numbered(coh_tfrecords("a")), COH_SHUFFLE_ALL);
    const sequence both = walk(coh_repeat(rows, .count = 2), 0);
    assert_int_equal(both.rows, 200);
    assert_memory_not_equal(both.row, both.row + 100, 100 * sizeof *both.row);
    assert_true(same_rows(walk(rows, 3), walk(coh_shuffle(numbered(100), 100), 3)));
}

TEST(a_file_cut_at_any_byte_ends_and_says_so) {
    for (int i = 0; i < 3; i++) {
        write_numbered("whole", 0, 3, compressions[i]);
        const file_bytes bytes = read_file("whole");
        for (size_t size = 1; size < bytes.size; size++) {
            write_file("cut", bytes.data, size);
            const outcome got = drain(coh_tfrecords("cut"));
            char place[32] = "at byte";
            if (i == 0) {
                assert_int_equal(got.rows, size / RECORD);
                snprintf(place, sizeof place, "at byte %zu:", size / RECORD * RECORD);
            }
            if (i == 0 && size % RECORD == 0) {
                assert_int_equal(got.status, COH_END);
                continue;
            }
            assert_error(COH_ERROR_DATA, "cut: ", place);
            const outcome lenient = drain(coh_skip_damaged(coh_tfrecords("cut")));
            assert_true(lenient.rows == got.rows && lenient.skipped == 1);
        }
    }
}

TEST(one_bad_record_of_ten_is_named_or_counted) {
    write_numbered("whole", 0, 10, COH_COMPRESSION_NONE);
    file_bytes bytes = read_file("whole");
    assert_int_equal(bytes.size, 10 * RECORD);
    for (size_t at = 0; at < bytes.size; at++) {
        bytes.data[at] ^= 0x10;
        write_file("bad", bytes.data, bytes.size);
        bytes.data[at] ^= 0x10;
        assert_int_equal(drain(coh_tfrecords("bad")).rows, at / RECORD);
        char place[32];
        snprintf(place, sizeof place, "at byte %zu:", at / RECORD * RECORD);
        assert_error(COH_ERROR_DATA, "bad: damaged record", place, "checksum");
        coh_dataset *rows = coh_skip_damaged(parse_numbered(coh_tfrecords("bad")));
        const outcome got = drain(at % 7 ? rows : coh_prefetch(rows));
        assert_true(got.status == COH_END && got.rows == 9 && got.skipped == 1);
    }
}

TEST(damage_to_packed_data_never_gives_a_wrong_row) {
    for (int i = 1; i < 3; i++) {
        write_numbered("whole", 0, 10, compressions[i]);
        file_bytes bytes = read_file("whole");
        for (size_t at = 0; at < bytes.size; at++) {
            bytes.data[at] ^= 0x04;
            write_file("bad", bytes.data, bytes.size);
            bytes.data[at] ^= 0x04;
            const outcome got = drain(coh_tfrecords("bad"));
            if (got.status == COH_END) /* such as in the header's time */
                assert_int_equal(got.rows, 10);
            else
                assert_error(COH_ERROR_DATA, "bad: ", "at byte");
            walk(coh_skip_damaged(parse_numbered(coh_tfrecords("bad"))), 0);
        }
    }
}

static void remember(const char *message, void *user) {
    snprintf((char *)user + strlen(user), 200, "%s\n", message);
}

TEST(a_record_that_is_no_example_is_named_or_counted) {
    write_numbered("a", 0, 2, COH_COMPRESSION_NONE);
    coh_save_tfrecords(
        "b", coh_dataset_from_inputs(coh_strings(S(2), (const char *[]){"\x0A\x7F", ""})));
    coh_dataset *rows = parse_numbered(coh_tfrecords("?"));
    assert_int_equal(drain(rows).rows, 2);
    assert_error(COH_ERROR_DATA, "b: the record at byte 0 is not a valid tf.Example");
    char notices[600] = "";
    coh_set_notice_handler(remember, notices);
    assert_int_equal(drain(coh_skip_damaged(rows)).skipped, 2);
    coh_set_notice_handler(NULL, NULL);
    assert_non_null(strstr(notices, "skipping damaged data: b: the record at byte 0"));
    assert_non_null(strstr(notices, "skipped 2 damaged rows\n"));
}

TEST(sizes_past_the_limit_are_refused) {
    coh_save_tfrecords(
        "a", coh_dataset_from_inputs(coh_strings(S(3), (const char *[]){"a", "longer", "b"})));
    coh_dataset *records = coh_tfrecords("a", .max_record_bytes = 5);
    assert_int_equal(drain(records).rows, 1);
    assert_error(COH_ERROR_DATA, "a: oversized record at byte 17", "limit is 5 bytes");
    assert_string_equal(first_batch(coh_skip_damaged(records), 0), "[\"a\", \"b\"] string (2)");

    write_file("t", "12345\r\n123456\nb", 15);
    coh_dataset *lines = coh_text_lines("t", .max_record_bytes = 5);
    assert_int_equal(drain(lines).rows, 1);
    assert_error(COH_ERROR_DATA, "t: line 2, at byte 7, is longer");
    assert_string_equal(first_batch(coh_skip_damaged(lines), 0), "[\"12345\", \"b\"] string (2)");
}

TEST(runs_of_records_have_a_known_length) {
    write_numbered("a", 0, 5, COH_COMPRESSION_GZIP);
    const record_file runs[] = {{"a", 3, 2}, {"a", 0, 0}, {"a", 0, 1}, {"a", 4, 2}};
    coh_dataset *rows = parse_numbered(source_records(&tfrecord_format, NULL, runs, 3, "a", NULL));
    assert_int_equal(coh_dataset_cardinality(rows), 3);
    assert_rows(rows, 3, 4, 0);
    drain(source_records(&tfrecord_format, NULL, runs, 4, "a", NULL));
    assert_error(COH_ERROR_DATA, "has 5 records, but should have at least 6");
}

TEST(lines_lose_their_endings) {
    static const char text[] = "\xEF\xBB\xBFx^ title\r\n\nsecond\nlast";
    write_file("t", text, strlen(text));
    assert_string_equal(first_batch(coh_text_lines("t"), 0),
                        "[\"x^ title\", \"\", \"second\", \"last\"] string (4)");
    assert_int_equal(coh_dataset_count(coh_text_lines("t", .header_records = 1)), 3);
    write_file("t", text + 3, strlen(text + 3)); /* it starts as zlib data does */
    assert_int_equal(coh_dataset_count(coh_text_lines("t")), 4);

    write_file("t", "\xFF\xFE\xE9\0\r\0\n\0\n\x01",
               10); /* UTF-16, ending in a letter with the byte 10 */
    coh_tensor wide;
    assert_int_equal(coh_next(coh_iterate(coh_batch(coh_text_lines("t"), 9)), &wide), COH_OK);
    assert_int_equal(coh_size(wide), 2);
    assert_string_equal(coh_text(wide, 0), "\xC3\xA9");
    assert_string_equal(coh_text(wide, 1), "\xC4\x8A");

    static char long_lines[700001];
    memset(long_lines, 'a', sizeof long_lines);
    long_lines[300000] = long_lines[700000] = '\n';
    write_file("t", long_lines, sizeof long_lines);
    coh_tensor batch;
    assert_int_equal(coh_next(coh_iterate(coh_batch(coh_text_lines("t"), 9)), &batch), COH_OK);
    assert_true(coh_size(batch) == 2 && strlen(coh_text(batch, 1)) == 399999);
}

TEST(fixed_records_lie_between_header_and_footer) {
    write_file("f", "HH\1\2\3\4\5\6F", 9);
    coh_dataset *rows = coh_fixed_records("f", 2, .header_bytes = 2, .footer_bytes = 1);
    assert_int_equal(coh_dataset_cardinality(rows), 3);
    assert_string_equal(first_batch(rows, 0), "[[1, 2],\n [3, 4],\n [5, 6]] uint8 (3, 2)");
    assert_int_equal(drain(coh_fixed_records("f", 4)).rows, 2);
    assert_error(COH_ERROR_DATA, "f: cut short in the record at byte 8");
}

static const char *parsed(coh_tensor record, coh_feature feature) {
    coh_dataset *records =
        coh_dataset_from_inputs(coh_tensor_from_spans(COH_STRING, S(1), coh_data(record)));
    return first_batch(coh_parse_examples(records, &feature, 1), 0);
}

#define PARSED(...) COH_CALL(parsed(record, (coh_feature){__VA_ARGS__}))

TEST(features_take_the_type_and_shape_that_is_asked_for) {
    const coh_column features[] = {
        {0, "n", INTS(S(2), -1, 300)},
        {0, "f", FLOATS(S(1), 0.5F)},
        {0, "s", coh_strings(S(2), (const char *[]){"ab", ""})},
        {0, "raw", coh_tensor_from(COH_UINT8, S(4), (uint8_t[]){1, 2, 0, 0})}};
    const coh_tensor record = coh_encode_example(features, 4);
    assert_string_equal(PARSED("n", 0, COH_FLOAT32, S(2)), "[[-1, 300]] float32 (1, 2)");
    assert_string_equal(PARSED("n", 0, COH_RAGGED_INT32), "[[-1, 300]] ragged int32 (1)");
    assert_string_equal(PARSED("s", 0, COH_RAGGED_STRING), "[[\"ab\", \"\"]] ragged string (1)");
    assert_string_equal(PARSED("raw", 0, COH_UINT8, S(4)), "[[1, 2, 0, 0]] uint8 (1, 4)");
    assert_string_equal(PARSED("raw", 0, COH_INT32, S(1)), "[[513]] int32 (1, 1)");
    assert_string_equal(PARSED("no", 0, COH_RAGGED_INT64), "[[]] ragged int64 (1)");
    assert_string_equal(PARSED("no", 0, COH_INT64, S(2), coh_scalar(7)), "[[7, 7]] int64 (1, 2)");
    assert_string_equal(PARSED("no", 0, COH_STRING, .default_value = coh_string("?")),
                        "[\"?\"] string (1)");
    PARSED("no", 0, COH_INT32);
    assert_error(COH_ERROR_DATA, "row 0: the feature \"no\" is missing", "has \"n\", \"f\"");
    PARSED("n", 0, COH_UINT8, S(2));
    assert_error(COH_ERROR_DATA, "value -1, which uint8 cannot hold");
    PARSED("n", 0, COH_INT64, S(3));
    assert_error(COH_ERROR_DATA, "has 2 values", "needs 3");
    PARSED("f", 0, COH_INT32);
    assert_error(COH_ERROR_DATA, "holds float32 values, not int32");
    PARSED("raw", 0, COH_FLOAT32);
    assert_error(COH_ERROR_DATA, "holds string values, not float32");
    PARSED("no", 0, COH_INT32, .default_value = coh_scalar(0.5));
    assert_error(COH_ERROR_SHAPE, "the default does not fit");

    int count = 0;
    const coh_column *all = coh_decode_example(*(const coh_span *)coh_data(record), &count);
    assert_int_equal(count, 4);
    assert_string_equal(all[1].name, "n");
    assert_prints(all[1].values, "[-1, 300] int64 (2)");

    /* Under the sanitizers, this shows that no change to a record makes the parser leave it. */
    const coh_span whole = *(const coh_span *)coh_data(record);
    dice d = {1, 0};
    for (int i = 0; i < 3000; i++) {
        const int size = roll(&d, 1, (int)whole.count);
        uint8_t *changed = memory_copy(whole.data, size);
        changed[roll(&d, 0, size - 1)] = (uint8_t)roll(&d, 0, 255);
        changed[size > 1] = (uint8_t)(size - 2);
        if (!coh_decode_example((coh_span){changed, size}, &count))
            assert_error(COH_ERROR_DATA, "not a valid tf.Example");
        memory_free(changed);
    }
}

/* Wraps the bytes as field `number` of a message. No length here needs a second byte. */
static const char *field(int number, const char *body, const char *after) {
    return scope_adopt_text(
        memory_format("%c%c%s%s", number << 3 | 2, (int)strlen(body), body, after));
}

static const char *integers(const char *bytes) {
    return field(3, field(1, bytes, ""), "");
}

static const char *entry(const char *name, const char *value) {
    return field(1, field(1, name, field(2, value, "")), "");
}

static coh_tensor parse_one(const char *record, coh_feature feature) {
    coh_dataset *records = coh_dataset_from_inputs(coh_strings(COH_SHAPE(1), &record));
    coh_tensor values = {0};
    coh_next(coh_iterate(coh_parse_examples(records, &feature, 1)), &values);
    return values;
}

TEST(feature_lists_are_features) {
    const char *steps = field(1, integers("\1\2"), field(1, integers("\3\4"), ""));
    const char *record = field(1, entry("id", integers("\7")), field(2, entry("s", steps), ""));
    const coh_feature wanted = {.name = "s", .dtype = COH_INT32, .shape = {2, {2, 2}}};
    assert_same_bits(parse_one(record, wanted), INTS(COH_SHAPE(2, 2), 1, 2, 3, 4));
    int count = 0;
    const coh_column *all = coh_decode_example((coh_span){record, (int64_t)strlen(record)}, &count);
    assert_int_equal(count, 2);
    assert_prints(all[1].values, "[1, 2, 3, 4] int64 (4)");

    parse_one(field(1, entry("s", integers("\7")), field(2, entry("s", steps), "")), wanted);
    assert_error(COH_ERROR_DATA, "row 0", "both a feature and a feature list named \"s\"");
    const char *mixed = field(1, integers("\1"), field(1, field(1, field(1, "a", ""), ""), ""));
    parse_one(field(2, entry("s", mixed), ""), wanted);
    assert_error(COH_ERROR_DATA, "not a valid");
}

TEST(records_of_other_messages_are_refused) {
    const char *example = field(1, entry("a", integers("\1")), "");
    const coh_feature wanted = {.name = "a", .dtype = COH_INT32, .default_value = coh_scalar(0)};
    const char *others[] = {field(1, example, field(1, example, "")), field(2, example, ""),
                            field(3, "brain.Event:2", ""), "\x08\x05",
                            field(1, field(2, "name", ""), "")};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        parse_one(others[i], wanted);
        assert_error(COH_ERROR_DATA, "not a valid tf.Example");
    }
    assert_int_equal(coh_item(parse_one(field(9, "added later", example), wanted)), 1);
    assert_int_equal(coh_item(parse_one("", wanted)), 0);
}

static size_t heap_in_use(void) {
    const struct mallinfo2 now = mallinfo2();
    return now.uordblks + now.hblkhd;
}

static size_t peak_of_streaming(int passes) {
    coh_save_tfrecords("big", coh_encode_examples(coh_repeat(numbered(2000), .count = passes)));
    const coh_scope scope = coh_scope_begin();
    const size_t before = heap_in_use();
    coh_iterator *iterator =
        coh_iterate(coh_batch(coh_shuffle(parse_numbered(coh_tfrecords("big")), 1000), 500));
    size_t peak = before;
    for (coh_status status = COH_OK; status == COH_OK;) {
        const coh_scope step = coh_scope_begin();
        status = coh_next(iterator, (coh_tensor[2]){0});
        peak = heap_in_use() > peak ? heap_in_use() : peak;
        coh_scope_end(step);
    }
    coh_scope_end(scope);
    return peak - before;
}

TEST(memory_is_flat_when_the_data_grows_tenfold) {
    const size_t small = peak_of_streaming(5);
    if (!small)
        skip(); /* a sanitizer has its own heap */
    assert_in_range(peak_of_streaming(50), 1, small + small / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(records_come_back_whatever_their_compression),
        scratch_test(joined_gzip_files_are_one),
        scratch_test(shards_have_their_size_and_are_shuffled_anew),
        scratch_test(a_series_can_be_made_from_the_one_that_it_replaces),
        scratch_test(a_series_that_fails_leaves_the_files_as_they_were),
        scratch_test(a_prefix_names_its_own_series_alone),
        scratch_test(two_epochs_have_two_orders_without_any_call),
        scratch_test(a_file_cut_at_any_byte_ends_and_says_so),
        scratch_test(one_bad_record_of_ten_is_named_or_counted),
        scratch_test(damage_to_packed_data_never_gives_a_wrong_row),
        scratch_test(a_record_that_is_no_example_is_named_or_counted),
        scratch_test(sizes_past_the_limit_are_refused),
        scratch_test(runs_of_records_have_a_known_length),
        scratch_test(lines_lose_their_endings),
        scratch_test(fixed_records_lie_between_header_and_footer),
        scratch_test(features_take_the_type_and_shape_that_is_asked_for),
        scratch_test(feature_lists_are_features),
        scratch_test(records_of_other_messages_are_refused),
        scratch_test(memory_is_flat_when_the_data_grows_tenfold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
