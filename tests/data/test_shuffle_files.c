/* COH_SHUFFLE_AUTO over files. */
#include "checks.h"
#include "data/rows.h"

#include <malloc.h>

/* Line i holds the number i. More than about 50,000 of them are read in several chunks. */
static void write_lines(const char *path, int first, int end) {
    FILE *file = fopen(path, "w");
    for (int i = first; i < end; i++)
        fprintf(file, "%d\n", i);
    fclose(file);
}

static int number_in(coh_span text) {
    int number = 0;
    for (int64_t i = 0; i < text.count; i++)
        number = 10 * number + ((const char *)text.data)[i] - '0';
    return number;
}

static size_t heap_in_use(void) {
    const struct mallinfo2 now = mallinfo2();
    return now.uordblks + now.hblkhd;
}

/* Checks that each of `count` numbers comes once, and that every batch is a fair sample: its mean
 * lies within five standard errors. Gives the most memory that was in use. */
static size_t check_mix(coh_dataset *numbers, int count) {
    enum { BATCH = 1000 };
    char *seen = calloc(count, 1);
    const size_t before = heap_in_use();
    size_t peak = before;
    const coh_scope whole = coh_scope_begin();
    coh_iterator *iterator = coh_iterate(coh_batch(coh_shuffle(numbers, COH_SHUFFLE_AUTO), BATCH));
    for (int done = 0; done < count; done += BATCH) {
        const coh_scope scope = coh_scope_begin();
        coh_tensor batch;
        assert_int_equal(coh_next(iterator, &batch), COH_OK);
        const coh_span *texts = coh_data(batch);
        double sum = 0;
        for (int i = 0; i < BATCH; i++) {
            sum += number_in(texts[i]);
            assert_false(seen[number_in(texts[i])]++);
        }
        assert_true(fabs(sum / BATCH / count - 0.5) < 5 / sqrt(12 * BATCH));
        peak = done % 50000 == 0 && heap_in_use() > peak ? heap_in_use() : peak;
        coh_scope_end(scope);
    }
    assert_int_equal(coh_next(iterator, &(coh_tensor){0}), COH_END);
    coh_scope_end(whole);
    free(seen);
    return peak - before;
}

TEST(sorted_files_are_mixed_as_a_whole_in_little_memory) {
    write_lines("a", 0, 1000);
    write_lines("b", 1000, 1000);
    write_lines("c", 1000, 200000);
    write_lines("d", 200000, 600000);
    const size_t small = check_mix(coh_text_lines("[abc]"), 200000);
    const size_t large = check_mix(coh_text_lines("?", .cycle = 3, .shuffle_files = true), 600000);
    assert_true(large <= small + (size_t)4 * 400000); /* a sanitizer's heap shows as 0 */
}

TEST(a_compressed_file_that_fits_the_buffer_is_mixed_as_a_whole) {
    write_lines("a", 0, 100000);
    coh_save_tfrecords("b", coh_text_lines("a"), .compression = COH_COMPRESSION_GZIP);
    check_mix(coh_tfrecords("b"), 100000);
}

/* Short records are the worst case, since most of their memory is not their bytes. */
TEST(compressed_files_take_no_more_than_512_mib) {
    if (!heap_in_use()) /* under a sanitizer */
        skip();
    write_lines("a", 0, 50000);
    coh_save_tfrecords("b", coh_text_lines("a"), .compression = COH_COMPRESSION_GZIP);
    for (int i = 0; i < 200; i++) /* ten million records */
        assert_int_equal(symlink("b", scope_adopt_text(memory_format("part-%d", i))), 0);
    const size_t before = heap_in_use();
    coh_iterator *iterator = coh_iterate(coh_shuffle(coh_tfrecords("part-*"), COH_SHUFFLE_AUTO));
    assert_int_equal(coh_next(iterator, &(coh_tensor){0}), COH_OK);
    assert_in_range(heap_in_use() - before, 256 << 20, 512 << 20);
}

TEST(all_orders_are_equally_likely) {
    write_numbered("a", 0, 3, COH_COMPRESSION_NONE);
    coh_dataset *rows = coh_shuffle(parse_numbered(coh_tfrecords("a")), COH_SHUFFLE_AUTO);
    int counts[9] = {0};
    for (int epoch = 0; epoch < 1200; epoch++) {
        const sequence seen = walk(rows, epoch);
        counts[3 * seen.row[0] + seen.row[1]]++;
    }
    for (int i = 0; i < 9; i++)
        if (i % 4)
            assert_in_range(counts[i], 150, 250);
}

static bool is_odd(const coh_tensor *values, void *user) {
    (void)user;
    return *(const int32_t *)coh_data(values[1]) % 2;
}

static bool have_same_rows(sequence a, sequence b) {
    int counts[MAX_ROWS] = {0};
    for (int i = 0; i < a.rows; i++)
        counts[a.row[i]]++;
    for (int i = 0; i < b.rows; i++)
        if (counts[b.row[i]]-- != 1)
            return false;
    return a.rows == b.rows;
}

TEST(the_stages_before_it_choose_the_same_rows) {
    write_numbered("a", 0, 150, COH_COMPRESSION_NONE);
    write_numbered("b", 150, 400, COH_COMPRESSION_NONE);
    coh_dataset *all = parse_numbered(coh_tfrecords("?", .cycle = 2, .shuffle_files = true));
    coh_dataset *parts[] = {coh_filter(all, is_odd), coh_take(all, 99), coh_shard(all, 3, 1), 0, 0};
    coh_random_split(all, 0.3, &parts[3], &parts[4]);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        coh_dataset *shuffled = coh_shuffle(parts[i], COH_SHUFFLE_AUTO);
        for (int epoch = 0; epoch < 4; epoch++) {
            assert_true(have_same_rows(walk(shuffled, epoch), walk(parts[i], epoch)));
            assert_false(same_rows(walk(shuffled, epoch), walk(shuffled, epoch + 1)));
        }
    }
}

TEST(a_position_is_a_counter_and_goes_on_in_any_chunk) {
    write_lines("a", 0, 150000);
    coh_dataset *batches = coh_batch(coh_shuffle(coh_text_lines("a"), COH_SHUFFLE_AUTO), 7001);
    coh_iterator *first = coh_iterate(batches, .epoch = 2), *second = coh_iterate(batches);
    assert_int_equal(coh_iterator_skip(first, 10), COH_OK);
    const coh_tensor position = coh_iterator_save(first);
    assert_in_range(coh_size(position), 1, 300);
    assert_int_equal(coh_iterator_restore(second, position), COH_OK);
    for (coh_tensor a, b; coh_next(first, &a) == COH_OK;) {
        assert_int_equal(coh_next(second, &b), COH_OK);
        assert_string_equal(coh_format(a), coh_format(b));
    }
    assert_int_equal(coh_next(second, &(coh_tensor){0}), COH_END);
}

TEST(a_run_that_was_saved_with_a_buffer_keeps_it) {
    write_numbered("a", 0, 60, COH_COMPRESSION_NONE);
    coh_dataset *rows = parse_numbered(coh_tfrecords("a"));
    coh_iterator *old = coh_iterate(coh_shuffle(rows, 5));
    coh_iterator_skip(old, 9);
    coh_tensor position = coh_iterator_save(old);
    for (int64_t epoch = 1; epoch < 4; epoch++) {
        coh_iterator *resumed = coh_iterate(coh_shuffle(rows, COH_SHUFFLE_AUTO));
        assert_int_equal(coh_iterator_restore(resumed, position), COH_OK);
        for (coh_tensor a[2], b[2]; coh_next(old, a) == COH_OK;) {
            assert_int_equal(coh_next(resumed, b), COH_OK);
            assert_same_bits(a[1], b[1]);
        }
        coh_iterator_restart(old, epoch);
        coh_iterator_restart(resumed, epoch);
        position = coh_iterator_save(resumed);
    }
}

TEST(a_file_that_changes_gives_no_row) {
    write_lines("a", 0, 100);
    coh_dataset *rows = coh_shuffle(coh_text_lines("a"), COH_SHUFFLE_AUTO);
    assert_int_equal(coh_dataset_count(rows), 100);
    write_lines("a", 1, 101);
    coh_next(coh_iterate(rows), &(coh_tensor){0});
    assert_error(COH_ERROR_IO, "a: has changed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(sorted_files_are_mixed_as_a_whole_in_little_memory),
        scratch_test(a_compressed_file_that_fits_the_buffer_is_mixed_as_a_whole),
        scratch_test(compressed_files_take_no_more_than_512_mib),
        scratch_test(all_orders_are_equally_likely),
        scratch_test(the_stages_before_it_choose_the_same_rows),
        scratch_test(a_position_is_a_counter_and_goes_on_in_any_chunk),
        scratch_test(a_run_that_was_saved_with_a_buffer_keeps_it),
        scratch_test(a_file_that_changes_gives_no_row)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
