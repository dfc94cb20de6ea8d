/* What makes data the same, and data that changes while it is in use. */
#include "checks.h"
#include "data/identity.h"
#include "data/rows.h"

#include <fcntl.h>

static data_identity identity_of(const coh_dataset *dataset) {
    assert_no_error();
    data_identity identity;
    assert_int_equal(dataset_identify(dataset, &identity), COH_OK);
    return identity;
}

static bool same_content(const coh_dataset *a, const coh_dataset *b) {
    return strcmp(identity_of(a).content, identity_of(b).content) == 0;
}

static coh_dataset *named(const char *first, const char *second, int label, const char *word) {
    const coh_column columns[] = {
        {.name = first, .values = INTS(COH_SHAPE(2), 1, label)},
        {.name = second, .values = coh_strings(COH_SHAPE(2), (const char *[]){"a", word})}};
    return coh_dataset_from_columns(columns, 2);
}

TEST(arrays_are_known_by_names_and_values) {
    coh_dataset *rows = named("n", "w", 2, "b");
    assert_string_equal(identity_of(rows).columns, "n, w");
    assert_string_equal(identity_of(rows).classes, "none");
    assert_string_equal(identity_of(named("w", "n", 2, "b")).columns, "w, n");
    assert_string_not_equal(identity_of(named("a, b", "c", 2, "b")).columns,
                            identity_of(named("a", "b, c", 2, "b")).columns);
    assert_true(same_content(rows, coh_batch(coh_shuffle(named("n", "w", 2, "b"), 2), 2)));
    assert_false(same_content(rows, named("n", "w", 3, "b")));
    assert_false(same_content(rows, named("n", "w", 2, "c")));
    assert_false(same_content(coh_cache(rows), coh_cache(named("n", "w", 2, "c"))));
    assert_false(same_content(coh_zip((coh_dataset *[]){numbered(2), rows}, 2),
                              coh_zip((coh_dataset *[]){numbered(2), named("n", "w", 3, "b")}, 2)));
}

/* Checkpoints hold these texts. The value is the CRC-64/XZ of the run's bounds and of the file's
 * own checksum, which covers its size and bytes. */
TEST(a_stored_identity_stays_as_it_is) {
    write_file("a", "123456789", 9);
    assert_string_equal(identity_of(coh_text_lines("a")).content,
                        "1 file with the checksum 75ecad9683a2ccdc");
}

TEST(files_are_known_by_content_and_not_by_path) {
    write_numbered("a0", 0, 50, COH_COMPRESSION_NONE);
    write_numbered("a1", 50, 90, COH_COMPRESSION_NONE);
    write_numbered("b0", 0, 50, COH_COMPRESSION_NONE);
    write_numbered("b1", 50, 90, COH_COMPRESSION_NONE);
    assert_true(same_content(coh_tfrecords("a?"), coh_tfrecords("b?")));
    assert_true(same_content(coh_list_files("a?"), coh_list_files("b?")));
    assert_string_equal(identity_of(parse_numbered(coh_tfrecords("a?"))).columns, "x, y");
    write_numbered("b1", 51, 91, COH_COMPRESSION_NONE);
    assert_false(same_content(coh_tfrecords("a?"), coh_tfrecords("b?")));
    assert_false(same_content(coh_list_files("a?"), coh_list_files("b?")));
}

/* A file of zeros that takes no room on the disk, with a one at `offset`. */
static coh_dataset *sparse(const char *path, off_t size, off_t offset) {
    const int file = open(path, O_CREAT | O_WRONLY, 0600);
    assert_int_equal(ftruncate(file, size), 0);
    assert_int_equal(pwrite(file, "\1", 1, offset), 1);
    close(file);
    return coh_tfrecords(path);
}

TEST(large_files_are_sampled_up_to_their_ends) {
    const off_t large = (off_t)1 << 36, small = 40 << 20;
    assert_false(same_content(sparse("a", small, 100000), sparse("b", small, 100001)));
    assert_true(same_content(sparse("c", large, 100000), sparse("d", large, 100001)));
    assert_false(same_content(sparse("e", large, large - 1), sparse("f", large, large - 2)));
}

TEST(a_cache_file_of_other_content_is_written_anew) {
    write_numbered("a", 1, 4, COH_COMPRESSION_NONE);
    assert_rows(coh_cache(parse_numbered(coh_tfrecords("a")), .path = "cache"), 1, 2, 3);
    write_numbered("a", 2, 5, COH_COMPRESSION_NONE);
    assert_rows(coh_cache(parse_numbered(coh_tfrecords("a")), .path = "cache"), 2, 3, 4);
}

TEST(a_file_that_changes_is_an_error_that_is_not_skipped) {
    write_numbered("a", 0, 2000, COH_COMPRESSION_NONE);
    coh_dataset *rows = coh_skip_damaged(coh_tfrecords("a"));
    assert_int_equal(coh_dataset_count(rows), 2000);
    write_numbered("a", 0, 1999, COH_COMPRESSION_NONE);
    coh_dataset_count(rows);
    assert_error(COH_ERROR_IO, "a: has changed");

    coh_iterator *open = coh_iterate(coh_skip_damaged(coh_tfrecords("a")));
    assert_int_equal(coh_iterator_skip(open, 1), COH_OK);
    assert_int_equal(truncate("a", 10001), 0);
    coh_iterator_skip(open, 1998);
    assert_error(COH_ERROR_IO, "a: has changed");

    unlink("a");
    coh_dataset_count(rows);
    assert_error(COH_ERROR_IO, "a: has gone");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(arrays_are_known_by_names_and_values),
        scratch_test(a_stored_identity_stays_as_it_is),
        scratch_test(files_are_known_by_content_and_not_by_path),
        scratch_test(large_files_are_sampled_up_to_their_ends),
        scratch_test(a_cache_file_of_other_content_is_written_anew),
        scratch_test(a_file_that_changes_is_an_error_that_is_not_skipped)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
