#include "samples.h"

#include "scratch.h"

#include <arpa/inet.h>

enum { SIDE = 28, DIGITS = 10, FEATURES = 5, CLASSES = 3, MOST_ROWS = 100 };

static FILE *begin_idx(const char *folder, const char *split, const char *kind, int rank,
                       int rows) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte", folder, split, kind, rank);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    const uint32_t header[] = {htonl(0x800 + rank), htonl(rows), htonl(SIDE), htonl(SIDE)};
    fwrite(header, sizeof *header, 1 + rank, file);
    return file;
}

static void write_split(const char *folder, const char *split, int rows) {
    FILE *images = begin_idx(folder, split, "images", 3, rows);
    FILE *labels = begin_idx(folder, split, "labels", 1, rows);
    for (int row = 0; row < rows; row++) {
        const int label = row % DIGITS;
        fputc(label, labels);
        for (int pixel = 0; pixel < SIDE * SIDE; pixel++)
            fputc((pixel / SIDE / 2 == label + 2 ? 200 : 0) + rand() % 50, images);
    }
    assert_int_equal(fclose(images) | fclose(labels), 0);
}

void write_images(const char *folder, int training_rows, int test_rows) {
    assert_int_equal(mkdir(folder, 0700), 0);
    write_split(folder, "train", training_rows);
    write_split(folder, "t10k", test_rows);
}

static void assert_ok(coh_status status) {
    if (status != COH_OK)
        fail_msg("%s", coh_error_message());
}

void write_rows(const char *path, int rows, int first_label) {
    float x[MOST_ROWS][FEATURES] = {{0}};
    int32_t y[MOST_ROWS] = {0};
    assert_in_range(rows, 0, MOST_ROWS);
    for (int row = 0; row < rows; row++) {
        y[row] = first_label + row % CLASSES;
        for (int i = 0; i < FEATURES; i++)
            x[row][i] = (float)(i == row % CLASSES) + (float)(rand() % 100) / 200;
    }
    const char *const names[] = {"x", "y"};
    const coh_tensor arrays[] = {coh_floats(COH_SHAPE(rows, FEATURES), x[0]),
                                 coh_ints(COH_SHAPE(rows), y)};
    assert_ok(coh_save_npz(path, names, arrays, 2));
}

void write_classifier(const char *keras_path, const char *json_path) {
    coh_model *model = coh_sequential(coh_input(FEATURES), coh_flatten(), coh_dense(17, COH_RELU),
                                      coh_dropout(0.3), coh_dense(CLASSES));
    const char *json = coh_model_to_json(model);
    assert_ok(coh_compile(model, .optimizer = coh_sgd(.learning_rate = 0.1), .metrics = "accuracy",
                          .loss = coh_sparse_categorical_crossentropy(.from_logits = true)));
    assert_ok(coh_model_save(model, keras_path));
    write_file(json_path, json, strlen(json));
}
