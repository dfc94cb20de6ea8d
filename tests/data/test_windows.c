/* Windows over a series, and holding out its end. */
#include "checks.h"
#include "data/rows.h"

TEST(the_last_rows_are_held_out_as_keras_counts_them) {
    coh_dataset *rest = NULL, *held = NULL;
    coh_ordered_split(numbered(7), 0.3, &rest, &held); /* floor(4.9) rows stay */
    assert_rows(rest, 0, 1, 2, 3);
    assert_rows(held, 4, 5, 6);
    write_numbered("a", 0, 5, COH_COMPRESSION_GZIP);
    coh_ordered_split(parse_numbered(coh_tfrecords("a")), 0.2, &rest, &held);
    assert_rows(rest, 0, 1, 2, 3);
    assert_rows(held, 4);
    coh_ordered_split(numbered(1), 0.5, &rest, &held);
    assert_error(COH_ERROR_DATA, "none to train on");
}

static void check_windows(coh_dataset *rows, int count, int length, int horizon, int shift) {
    coh_dataset *windows = coh_windows(rows, length, .horizon = horizon, .shift = shift);
    coh_iterator *iterator = coh_iterate(coh_batch(coh_shuffle(windows, COH_SHUFFLE_ALL), 3));
    bool seen[MAX_ROWS] = {0};
    coh_tensor batch[2];
    while (coh_next(iterator, batch) == COH_OK) {
        assert_int_equal(coh_dim(batch[0], 1), length);
        for (int64_t i = 0; i < coh_dim(batch[0], 0); i++) {
            const int first = (int)element(batch[1], i) - horizon - length + 1;
            for (int64_t step = 0; step < length; step++)
                assert_int_equal(element(batch[0], 3 * (i * length + step)), first + step);
            assert_false(seen[first]);
            seen[first] = true;
        }
        assert_int_equal(coh_iterator_restore(iterator, coh_iterator_save(iterator)), COH_OK);
    }
    assert_no_error();
    for (int first = 0; first < count; first++)
        assert_int_equal(seen[first], first % shift == 0 && first + length + horizon <= count);
}

TEST(each_window_comes_once_with_its_later_target) {
    write_numbered("a", 0, 20, COH_COMPRESSION_NONE);
    dice d = {1, 0};
    for (int i = 0; i < 40; i++) {
        const int length = roll(&d, 1, 16), horizon = roll(&d, 0, 4), shift = roll(&d, 1, 5);
        check_windows(i % 2 ? numbered(20) : parse_numbered(coh_tfrecords("a")), 20, length,
                      horizon, shift);
    }
}

TEST(without_targets_windows_reach_the_last_row) {
    const coh_tensor words = coh_strings(COH_SHAPE(3), (const char *[]){"a", "b", "c"});
    coh_tensor batch;
    coh_next(coh_iterate(coh_batch(coh_windows(coh_dataset_from_inputs(words), 2), 9)), &batch);
    assert_same_spec(batch, coh_strings(COH_SHAPE(2, 2), (const char *[]){"", "", "", ""}));
    assert_string_equal(coh_text(batch, 3), "c");
    assert_null(coh_windows(numbered(4), 4));
    assert_error(COH_ERROR_DATA, "has 4 rows, but one window needs 5");
    assert_null(coh_windows(numbered(4), 0));
    assert_error(COH_ERROR_ARGUMENT, "at least 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_last_rows_are_held_out_as_keras_counts_them),
        scratch_test(each_window_comes_once_with_its_later_target),
        scratch_test(without_targets_windows_reach_the_last_row)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
