/* Saving and restoring an iterator. */
#include "checks.h"
#include "data/rows.h"

static void write_parts(void) {
    for (int i = 0; i < 4; i++)
        write_numbered((char[]){'p', (char)('0' + i), 0}, 2 * i * i, 2 * (i + 1) * (i + 1),
                       (coh_compression)i);
    write_numbered("r", 10, 30, COH_COMPRESSION_NONE);
    file_bytes bytes = read_file("p1");
    bytes.data[70] ^= 1;
    write_file("q", bytes.data, bytes.size);
}

static coh_dataset *open_part(const coh_tensor *path, void *user) {
    (void)user;
    return coh_shuffle(parse_numbered(coh_tfrecords(coh_text(path[0], 0))), 3);
}

static bool is_not_seven(const coh_tensor *values, void *user) {
    (void)user;
    return *(const int32_t *)coh_data(values[1]) != 7;
}

static coh_status make_row(int64_t index, coh_tensor *row, void *user) {
    (void)user;
    row[0] = coh_zeros(COH_FLOAT32, COH_SHAPE(3));
    row[1] = INTS(COH_SCALAR_SHAPE, (int)index);
    return index < 20 ? COH_OK : COH_END;
}

static coh_dataset *random_source(dice *d) {
    const coh_spec specs[] = {{COH_FLOAT32, {1, {3}}}, {COH_INT32, {0}}};
    const int first = roll(d, 1, 3), second = roll(d, 1, 2);
    switch (roll(d, 0, 8)) {
    case 0:
        return numbered(25);
    case 1:
        return coh_interleave(coh_shuffle(coh_list_files("p?"), 4), open_part, .cycle = first,
                              .block = second);
    case 2:
        write_file("list", "p3\np0\np2\n", 9);
        return coh_interleave(coh_text_lines("list"), open_part, .cycle = first);
    case 3:
        return coh_skip_damaged(parse_numbered(coh_tfrecords("[pq]*", .cycle = first)));
    case 4:
        return coh_dataset_from_callback(make_row, specs, 2);
    case 5:
    case 6: /* these are not compressed */
        return coh_skip_damaged(
            parse_numbered(coh_tfrecords("[qr]", .cycle = first, .shuffle_files = second > 1)));
    default:
        return parse_numbered(coh_tfrecords("p?", .cycle = first, .shuffle_files = second > 1));
    }
}

static coh_dataset *random_stage(dice *d, coh_dataset *input) {
    const bool is_batched = coh_dataset_batch_size(input) > 0;
    const int number = roll(d, 2, 5);
    switch (roll(d, 0, 12)) {
    case 0:
        return coh_dataset_cardinality(input) ? coh_repeat(input, .count = 2) : input;
    case 1:
        return is_batched ? input : coh_batch(input, number, .drop_remainder = number % 2);
    case 2:
        return coh_take(input, INT64_C(6) * number);
    case 3:
        return coh_skip(input, number / 3);
    case 4:
        return coh_shard(input, 2, number % 2);
    case 5:
        return coh_filter(input, is_not_seven);
    case 6:
        return coh_cache(input);
    case 7: {
        coh_dataset *other = coh_repeat(coh_shuffle(coh_tfrecords("p2"), 4));
        return is_batched ? input : coh_zip((coh_dataset *[]){input, other}, 2);
    }
    case 8:
    case 9:
        return coh_shuffle(input, COH_SHUFFLE_AUTO, .same_each_epoch = number == 3);
    default:
        return coh_shuffle(input, (int64_t)number * number, .same_each_epoch = number == 3);
    }
}

static coh_status assert_same_next(coh_iterator *actual, coh_iterator *expected, int columns) {
    coh_tensor a[8], b[8];
    const coh_status status = coh_next(expected, b);
    assert_int_equal(coh_next(actual, a), status);
    assert_no_error();
    for (int i = 1; status == COH_OK && i < columns; i++)
        assert_string_equal(coh_format(a[i]), coh_format(b[i]));
    assert_int_equal(coh_iterator_skipped(actual), coh_iterator_skipped(expected));
    return status;
}

/* One iterator is saved and replaced again and again, with and without prefetching. */
TEST(any_pipeline_goes_on_where_it_was_saved) {
    write_parts();
    for (uint64_t seed = 0; seed < 200; seed++) {
        const coh_scope scope = coh_scope_begin();
        dice d = {seed, 0};
        coh_dataset *data = random_source(&d);
        for (int stages = roll(&d, 0, 4); stages > 0; stages--)
            data = random_stage(&d, data);
        coh_iterator *unbroken = coh_iterate(data, .epoch = 3);
        coh_iterator *resumed = coh_iterate(data, .epoch = 3);
        for (int ends = 0; ends < 2;) {
            if (roll(&d, 0, 2) == 0) {
                const coh_tensor position = coh_iterator_save(resumed);
                const int ahead = roll(&d, -2, 3);
                resumed = coh_iterate(ahead > 0 ? coh_prefetch(data, .elements = ahead) : data);
                coh_iterator_restore(resumed, position);
            }
            ends += assert_same_next(resumed, unbroken, coh_dataset_column_count(data)) == COH_END;
        }
        coh_scope_end(scope);
    }
}

static void count_rows(const coh_tensor *in, coh_tensor *out, void *user) {
    (void)in, (void)out;
    ++*(int *)user;
}

static coh_iterator *iterate_counting(const char *path, int *decoded) {
    const coh_spec specs[] = {{COH_FLOAT32, {1, {3}}}, {COH_INT32, {0}}};
    coh_dataset *rows =
        coh_map(parse_numbered(coh_tfrecords(path)), count_rows, .user = decoded, .specs = specs);
    return coh_iterate(coh_batch(coh_shuffle(rows, 8), 5));
}

TEST(resuming_neither_reads_nor_decodes_what_came_before) {
    write_numbered("a", 0, 70, COH_COMPRESSION_NONE);
    int decoded = 0;
    coh_iterator *first = iterate_counting("a", &decoded);
    file_bytes bytes = read_file("a");
    const size_t record = bytes.size / 70;
    coh_tensor batch[2];
    for (int step = 0; step < 8; step++) {
        assert_int_equal(coh_next(first, batch), COH_OK);
        for (int i = 0; i < 5; i++)
            memset(bytes.data + (size_t)element(batch[1], i) * record, 0xFF, record);
    }
    const coh_tensor position = coh_iterator_save(first);
    write_file("b", bytes.data, bytes.size);
    coh_iterator *second = iterate_counting("b", &decoded);
    decoded = 0;
    assert_int_equal(coh_iterator_restore(second, position), COH_OK);
    assert_int_equal(decoded, 0);
    while (assert_same_next(second, first, 2) == COH_OK)
        continue;
    assert_int_equal(decoded, 2 * 30);
}

TEST(a_position_of_other_data_is_refused_by_name) {
    const coh_tensor position = coh_iterator_save(coh_iterate(coh_batch(numbered(10), 2)));
    coh_iterator_restore(coh_iterate(coh_batch(numbered(11), 2)), position);
    assert_error(COH_ERROR_DATA, "saved with 10 rows, but now there is 11 rows");
    coh_iterator_restore(coh_iterate(coh_batch(numbered(10), 3)), position);
    assert_error(COH_ERROR_DATA, "batch(2)", "batch(3)");
    coh_iterator_restore(coh_iterate(coh_take(coh_batch(numbered(10), 2), 1)), position);
    assert_error(COH_ERROR_DATA, "no further transformation", "take(1)");

    coh_iterator *iterator = coh_iterate(coh_batch(numbered(10), 2));
    for (int64_t at = 0; at < coh_size(position); at++) {
        uint8_t bytes[200];
        memcpy(bytes, coh_data(position), coh_size(position));
        bytes[at] ^= 1;
        coh_iterator_restore(iterator, coh_tensor_from(COH_UINT8, coh_shape_of(position), bytes));
        assert_error(COH_ERROR_DATA, "damaged");
        coh_iterator_restore(iterator, coh_tensor_from(COH_UINT8, COH_SHAPE(at), bytes));
        assert_error(COH_ERROR_DATA, "damaged");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_pipeline_goes_on_where_it_was_saved),
        scratch_test(resuming_neither_reads_nor_decodes_what_came_before),
        scratch_test(a_position_of_other_data_is_refused_by_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
