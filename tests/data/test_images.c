/* Images in datasets, and damaged ones. Their values are compared with other decoders' in
 * tests/base/remote/test_images.py. */
#include "base/file.h"
#include "base/random.h"
#include "data/identity.h"
#include "scratch.h"
#include "tiny_images.h"

#ifndef COHORT_HAS_IMAGES
int main(void) {
    return 77;
}
#else
enum { ROWS = 200 };

static coh_span span_of(const file_bytes *file, size_t size) {
    return (coh_span){file->data, (int64_t)size};
}

static void put(const char *folder, const char *name, file_bytes file) {
    assert_int_equal(file_make_folder(folder), COH_OK);
    char *path = file_join(folder, name);
    write_file(path, file.data, file.size);
    memory_free(path);
}

static void a_cut_image_is_an_error_unless_all_its_pixels_are_there(void **state) {
    (void)state;
    const file_bytes files[] = {make_png(), make_jpeg(false), make_jpeg(true)};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const coh_tensor whole = coh_decode_image(span_of(&files[i], files[i].size));
        assert_no_error();
        for (size_t size = 0; size < files[i].size; size++) {
            const coh_tensor cut = coh_decode_image(span_of(&files[i], size));
            if (coh_is_valid(cut))
                assert_memory_equal(coh_data(cut), coh_data(whole), i ? 24 * 24 * 3 : PIXELS);
            else
                assert_error(COH_ERROR_DATA, size < 8 ? "" : "cut short");
        }
    }
}

static void any_changed_byte_gives_an_image_or_an_error(void **state) {
    (void)state;
    const file_bytes files[] = {make_png(), make_jpeg(false), make_jpeg(true)};
    for (uint64_t round = 0; round < 3000; round++) {
        file_bytes file = files[round % 3];
        file.data[random_below(1, round, file.size)] = (char)random_fold(2, round);
        const coh_tensor image = coh_decode_image(span_of(&file, file.size), .height = 5,
                                                  .width = 3, .channels = 1 + (int)(round % 4),
                                                  .antialias = round % 5 == 0, .max_pixels = 10000);
        if (coh_is_valid(image))
            assert_no_error();
        else
            assert_error(COH_ERROR_DATA, "image");
    }
}

static void too_many_pixels_are_refused(void **state) {
    (void)state;
    put(".", "small.png", make_png());
    coh_load_image("small.png", .max_pixels = PIXELS - 1);
    assert_error(COH_ERROR_DATA, "small.png", "8 pixels wide and 6 high", "limit is 47");
    file_bytes file = make_jpeg(true);
    char *frame = memmem(file.data, file.size, "\xff\xc2", 2);
    memset(frame + 5, 0xf0, 4);
    coh_decode_image(span_of(&file, file.size));
    assert_error(COH_ERROR_DATA, "61680 pixels wide", "limit is 134217728");
}

static void classes_are_sorted_and_strays_passed_over(void **state) {
    (void)state;
    assert_int_equal(file_make_folder("pets/bird"), COH_OK);
    assert_false(coh_has_images("pets"));
    assert_null(coh_image_folder("pets"));
    assert_error(COH_ERROR_DATA, "pets: has no JPEG, PNG");
    put("pets/dog", "b.JPG", make_jpeg(false));
    put("pets/dog", "._b.JPG", (file_bytes){0});
    put("pets/dog", "notes.txt", (file_bytes){0});
    put("pets/cat", "really-a-png.jpg", make_png());
    put("pets/__MACOSX", "b.jpg", (file_bytes){0});
    put("pets", "loose.png", make_png());
    assert_true(coh_has_images("pets"));
    coh_image_list *list = coh_list_images("pets");
    assert_int_equal(coh_image_list_count(list), 2);
    assert_int_equal(coh_image_list_class_count(list), 3);
    assert_string_equal(coh_image_list_path(list, 1), "pets/dog/b.JPG");
    assert_string_equal(coh_image_list_class_name(list, coh_image_list_label(list, 0)), "cat");
    assert_int_equal(coh_dataset_count(coh_skip_damaged(coh_image_dataset(list))), 2);
    assert_int_equal(symlink("..", "pets/dog/up"), 0);
    assert_null(coh_list_images("pets"));
    assert_error(COH_ERROR_DATA, "circular");
}

static void files_count_by_content_and_other_formats_are_named(void **state) {
    (void)state;
    put("a/x", "scan.dat", (file_bytes){.data = "II*\0\x08\0\0\0 and so on", .size = 18});
    assert_null(coh_load("a", NULL));
    assert_error(COH_ERROR_DATA, "a/x/scan.dat, which is TIFF");
    assert_null(coh_load("a/x/scan.dat", NULL));
    assert_error(COH_ERROR_DATA, "is TIFF");
    put("a/x", "no ending", make_png());
    put("a/x", "1.png.bak", make_png());
    put("a/y", "2.download", make_jpeg(false));
    put("a/y", "Thumbs.db", (file_bytes){.data = "anything", .size = 8});
    assert_int_equal(coh_dataset_count(coh_skip_damaged(coh_load("a", NULL))), 2);
}

static data_identity identity_of(const char *folder) {
    data_identity identity;
    assert_int_equal(dataset_identify(coh_image_folder(folder), &identity), COH_OK);
    return identity;
}

static void a_folder_is_known_by_its_images_and_their_classes(void **state) {
    (void)state;
    put("a/x", "1.png", make_png());
    put("a/x", "2.png", make_jpeg(false));
    put("a/y", "3.png", make_png());
    const data_identity first = identity_of("a");
    assert_string_equal(first.classes, "x, y");
    assert_int_equal(rename("a", "b"), 0);
    assert_string_equal(identity_of("b").content, first.content);
    assert_int_equal(rename("b/x/2.png", "b/y/2.png"), 0); /* the order stays */
    assert_string_not_equal(identity_of("b").content, first.content);

    coh_dataset *rows = coh_skip_damaged(coh_image_folder("b"));
    assert_int_equal(coh_dataset_count(rows), 3);
    put("b/y", "3.png", make_jpeg(false));
    coh_dataset_count(rows);
    assert_error(COH_ERROR_IO, "b/y/3.png: has changed");
}

static void a_damaged_file_is_named_or_skipped(void **state) {
    (void)state;
    for (char name[] = "0.png"; *name <= '9'; ++*name) {
        file_bytes file = make_png();
        file.size -= *name == '4' || *name == '8' ? 30 : 0;
        put("flat", name, file);
    }
    coh_tensor batch;
    coh_set_threads(3);
    assert_int_equal(coh_next(coh_iterate(coh_batch(coh_image_folder("flat"), 10)), &batch),
                     COH_ERROR_DATA);
    assert_error(COH_ERROR_DATA, "flat/4.png", "cut short");
    coh_iterator *iterator = coh_iterate(coh_batch(coh_skip_damaged(coh_image_folder("flat")), 10));
    assert_int_equal(coh_next(iterator, &batch), COH_OK);
    assert_int_equal(coh_shape_of(batch).dims[0], 8);
    assert_int_equal(coh_iterator_skipped(iterator), 2);
}

static coh_dataset *encoded_rows(void) {
    const file_bytes file = make_png();
    coh_span spans[ROWS];
    for (int i = 0; i < ROWS; i++)
        spans[i] = span_of(&file, file.size);
    return coh_dataset_from_inputs(coh_tensor_from_spans(COH_STRING, COH_SHAPE(ROWS), spans));
}

static coh_dataset *grey_rows(void) {
    return coh_decode_images(encoded_rows(), .height = HEIGHT, .width = WIDTH, .channels = 1);
}

static const uint8_t *all_rows(coh_dataset *rows, int64_t epoch, int threads) {
    coh_set_threads(threads);
    coh_tensor batch;
    coh_next(coh_iterate(coh_batch(rows, ROWS), .epoch = epoch), &batch);
    assert_no_error();
    return coh_data(batch);
}

static void crops_and_flips_move_each_pixel_where_it_belongs(void **state) {
    (void)state;
    const uint8_t *middle = all_rows(coh_crop_images(grey_rows(), 2, 3), 0, 1);
    const uint8_t *padded = all_rows(coh_crop_images(grey_rows(), 8, 10, .padding = 1), 0, 1);
    const uint8_t *mirrored = all_rows(coh_flip_images(grey_rows(), .always = true), 0, 1);
    const uint8_t *upturned =
        all_rows(coh_flip_images(grey_rows(), .always = true, .vertical = true), 0, 1);
    for (int i = 0; i < 6; i++)
        assert_int_equal(middle[i], pixel_at(2 + i / 3, 2 + i % 3));
    for (int i = 0; i < 80; i++) {
        const int y = i / 10 - 1, x = i % 10 - 1;
        assert_int_equal(padded[i],
                         y < 0 || x < 0 || y == HEIGHT || x == WIDTH ? 0 : pixel_at(y, x));
    }
    for (int i = 0; i < PIXELS; i++) {
        assert_int_equal(mirrored[i], pixel_at(i / WIDTH, WIDTH - 1 - i % WIDTH));
        assert_int_equal(upturned[i], pixel_at(HEIGHT - 1 - i / WIDTH, i % WIDTH));
    }
    assert_null(coh_crop_images(grey_rows(), 7, 8));
    assert_error(COH_ERROR_SHAPE, "cannot crop 7 by 8");
    assert_null(coh_flip_images(encoded_rows()));
    assert_error(COH_ERROR_SHAPE, "no column that holds images");
    assert_null(coh_decode_images(encoded_rows()));
    assert_error(COH_ERROR_ARGUMENT, "a height and a width");
}

static void floats_with_many_channels_are_resized(void **state) {
    (void)state;
    float values[2 * 4 * 5];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)i;
    coh_dataset *rows =
        coh_dataset_from_inputs(coh_tensor_from(COH_FLOAT32, COH_SHAPE(1, 2, 4, 5), values));
    const float *halved = (const void *)all_rows(coh_resize_images(rows, 1, 2), 0, 1);
    for (int x = 0; x < 2; x++)
        for (int c = 0; c < 5; c++)
            assert_true(halved[5 * x + c] == 12.5F + (float)(10 * x + c));
}

static int count_corners(const uint8_t *images, int64_t pixels) {
    bool seen[256] = {0};
    int count = 0;
    for (int64_t i = 0; i < ROWS; i++) {
        count += !seen[images[i * pixels]];
        seen[images[i * pixels]] = true;
    }
    return count;
}

static void random_choices_depend_on_the_epoch_and_not_on_threads(void **state) {
    (void)state;
    coh_dataset *crops = coh_crop_images(grey_rows(), 4, 4, .random = true);
    coh_dataset *flips = coh_flip_images(crops);
    coh_dataset *parts = coh_decode_images(encoded_rows(), .height = 4, .width = 4, .channels = 1,
                                           .random_area = 0.2);
    assert_int_equal(count_corners(all_rows(crops, 0, 1), 16), 3 * 5);
    assert_int_equal(count_corners(all_rows(flips, 0, 1), 16), 3 * WIDTH);
    assert_true(count_corners(all_rows(parts, 0, 1), 16) > 15);
    coh_dataset *const pipelines[] = {crops, flips, parts};
    for (size_t i = 0; i < COUNT_OF(pipelines); i++) {
        const uint8_t *first = all_rows(pipelines[i], 0, 1);
        assert_memory_equal(first, all_rows(pipelines[i], 0, 3), ROWS * 16);
        assert_memory_not_equal(first, all_rows(pipelines[i], 1, 1), ROWS * 16);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_cut_image_is_an_error_unless_all_its_pixels_are_there),
        scratch_test(any_changed_byte_gives_an_image_or_an_error),
        scratch_test(too_many_pixels_are_refused),
        scratch_test(classes_are_sorted_and_strays_passed_over),
        scratch_test(files_count_by_content_and_other_formats_are_named),
        scratch_test(a_folder_is_known_by_its_images_and_their_classes),
        scratch_test(a_damaged_file_is_named_or_skipped),
        scratch_test(crops_and_flips_move_each_pixel_where_it_belongs),
        scratch_test(floats_with_many_channels_are_resized),
        scratch_test(random_choices_depend_on_the_epoch_and_not_on_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#endif
