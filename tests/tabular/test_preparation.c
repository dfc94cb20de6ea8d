/* A model gets later data as it got its training data, and predictions stream to a file. */
#include "sheets.h"

#include "formats/archive.h"

static coh_model *compiled(coh_model *model) {
    coh_compile(model, .loss = coh_mean_squared_error());
    assert_no_error();
    return model;
}

static coh_model *reloaded(coh_model *model) {
    coh_model_save(model, "m.keras");
    return coh_model_load("m.keras");
}

#define rows_of(text, ...) coh_table_for(coh_table_open(sheet("t.csv", text)), __VA_ARGS__)
#define assert_inputs(rows, ...) assert_same_bits(all_of(rows, COH_ROLE_INPUT), __VA_ARGS__)
#define assert_labels(rows, ...) assert_same_bits(all_of(rows, COH_ROLE_TARGET), __VA_ARGS__)

TEST(a_scale_is_remembered_and_applied_once) {
    const coh_tensor arrays[] = {INTS(COH_SHAPE(1, 2), 4, 8), FLOATS(COH_SHAPE(1), 8)};
    coh_save_npz("t.npz", ((const char *[]){"x", "y"}), arrays, 2);
    sheet("t.csv", "a,b,label\n4,8,8\n");
    for (int i = 0; i < 2; i++) {
        coh_table *table = coh_table_open(i ? "t.csv" : "t.npz");
        coh_model *model = compiled(coh_sequential(coh_input(2), coh_dense(1)));
        const coh_tensor scaled = FLOATS(COH_SHAPE(1, 2), 1, 2);
        assert_inputs(coh_table_for(table, model, .rescale = 0.25), scaled);
        model = reloaded(model);
        assert_inputs(coh_table_for(table, model, COH_FOR_PREDICTION), scaled);
        assert_inputs(coh_table_for(table, model, COH_FOR_EVALUATION, .rescale = 0.25), scaled);
        assert_inputs(coh_table_for(table, model, COH_FOR_EVALUATION, .rescale = 1),
                      FLOATS(COH_SHAPE(1, 2), 4, 8));
        assert_true(element(all_of(coh_table_for(table, model), COH_ROLE_TARGET), 0) == 8);
        assert_inputs(coh_table_for(table, reloaded(model), COH_FOR_PREDICTION), scaled);
    }
}

static coh_model *saved_by(coh_model *model, const char *metadata) {
    coh_model_save(model, "m.keras");
    archive *saved = archive_open("m.keras");
    archive_member members[] = {{.name = "config.json"},
                                {.name = "model.weights.h5"},
                                {"metadata.json", metadata, .size = strlen(metadata)}};
    for (int i = 0; i < 2; i++)
        members[i].data = archive_read(saved, members[i].name, 1 << 20, &members[i].size);
    archive_close(saved);
    archive_write("m.keras", members, 3);
    for (int i = 0; i < 2; i++)
        bulk_free((void *)members[i].data, members[i].size + 1);
    return coh_model_load("m.keras");
}

TEST(a_scale_that_the_model_has_is_not_repeated) {
    static const char text[] = "a,label\n8,1\n";
    coh_model *model = compiled(coh_sequential(coh_input(1), coh_rescaling(0.25), coh_dense(1)));
    assert_inputs(rows_of(text, model, .rescale = 0.25), FLOATS(COH_SHAPE(1, 1), 8));
    assert_inputs(rows_of(text, reloaded(model), COH_FOR_EVALUATION, .rescale = 0.25),
                  FLOATS(COH_SHAPE(1, 1), 8));
    model = compiled(coh_sequential(coh_input(1), coh_rescaling(0.25), coh_dense(1)));
    assert_inputs(rows_of(text, saved_by(model, "{}"), COH_FOR_EVALUATION, .rescale = 0.25),
                  FLOATS(COH_SHAPE(1, 1), 8));
    assert_inputs(rows_of(text, saved_by(model, "{\"saved_by\": \"cohort 0.1.0\"}"),
                          COH_FOR_EVALUATION, .rescale = 0.25),
                  FLOATS(COH_SHAPE(1, 1), 2));
    assert_inputs(rows_of(text, model, .rescale = 0.25, .old_defaults = true),
                  FLOATS(COH_SHAPE(1, 1), 2));
}

TEST(what_a_short_file_leaves_open_is_as_in_training) {
    coh_model *model = compiled(coh_sequential(coh_input(1), coh_dense(1)));
    rows_of("a;label\n0,5;1\n", model);
    assert_inputs(rows_of("a;label\n1.234;1\n", reloaded(model), COH_FOR_EVALUATION),
                  FLOATS(COH_SHAPE(1, 1), 1234));

    rows_of("k,a,label\nTotal,1,1\nAral,2,2\n", model, .ignore = "k");
    assert_inputs(
        rows_of("k,a\nA,1\nA,1\nA,1\nA,1\nTotal,4\n", reloaded(model), COH_FOR_PREDICTION),
        FLOATS(COH_SHAPE(5, 1), 1, 1, 1, 1, 4));

    model = compiled(coh_sequential(coh_input(2), coh_dense(1)));
    coh_table_for(coh_table_open(sheet("t.csv", "a,label\n1/2,1\n"), .list_separator = '/'), model);
    assert_inputs(rows_of("a,b\n3/4,0\n", reloaded(model), COH_FOR_PREDICTION),
                  FLOATS(COH_SHAPE(1, 2), 3, 4));

    model = compiled(coh_sequential(
        coh_input(1, .dtype = COH_STRING),
        coh_string_lookup(.vocabulary = coh_strings(COH_SHAPE(1), (const char *[]){"red"}),
                          .output_mode = COH_ONE_HOT),
        coh_dense(1)));
    rows_of("red,1\nblue,2\n", model, .label = "2");
    assert_int_equal(
        coh_dataset_cardinality(rows_of("green\nblue\nred\n", reloaded(model), COH_FOR_PREDICTION)),
        3);
}

TEST(missing_features_are_not_padded) {
    coh_model *model = compiled(coh_sequential(coh_input(COH_ANY, 3), coh_lstm(2), coh_dense(1)));
    assert_null(rows_of("a,label\n1.5,2\n", model));
    assert_error(COH_ERROR_DATA, "takes 3 values for each step, but a row has 1");
    all_of(rows_of("a,label\n1|2|3|4|5|6,2\n1|2,3\n", model), 0);
    assert_error(COH_ERROR_DATA, "line 3", "3 values for each step");
    assert_inputs(rows_of("a,label\n1|2|3|4|5|6,2\n1|2|3,3\n", model),
                  FLOATS(COH_SHAPE(2, 2, 3), 1, 2, 3, 4, 5, 6, 1, 2, 3, 0, 0, 0));
}

static const char series[] =
    "day,y,a\n2021-01-01,10,1\n2021-01-02,20,2\n2021-01-03,30,3\n2021-01-04,40,4\n";

static coh_model *forecaster(int features) {
    return compiled(
        coh_sequential(coh_input(2, features), coh_flatten(), coh_dense(1, .name = "out")));
}

TEST(windows_hold_earlier_rows_and_a_later_label) {
    coh_model *model = forecaster(2);
    coh_dataset *rows = rows_of(series, model, .label = "y", .window = 2);
    assert_inputs(rows, FLOATS(COH_SHAPE(2, 2, 2), 10, 1, 20, 2, 20, 2, 30, 3));
    assert_labels(rows, FLOATS(COH_SHAPE(2, 1), 30, 40));
    rows = rows_of(series, forecaster(1), .label = "y", .window = 2, .horizon = 2);
    assert_inputs(rows, FLOATS(COH_SHAPE(1, 2, 1), 1, 2));
    assert_labels(rows, FLOATS(COH_SHAPE(1, 1), 40));

    model = reloaded(model);
    coh_table *table = coh_table_open(sheet("t.csv", series));
    rows = coh_table_for(table, model, COH_FOR_PREDICTION, .id = "day");
    const coh_tensor values = FLOATS(COH_SHAPE(3, 1), 1, 2, 3);
    coh_save_predictions("out.csv", model, table, rows, &values);
    assert_no_error();
    assert_string_equal(read_file("out.csv").data,
                        "row,day,y\n2,2021-01-02,1\n3,2021-01-03,2\n4,2021-01-04,3\n");

    assert_null(rows_of("day,y,a\n2021-01-03,1,1\n2021-01-02,2,2\n2021-01-01,3,3\n", model));
    assert_error(COH_ERROR_DATA, "line 3", "time order");
    assert_null(rows_of("y,a\n1,1\n2,\n3,3\n4,4\n", model, .missing = COH_MISSING_SKIP));
    assert_error(COH_ERROR_DATA, "would span");
    assert_null(rows_of(series, model, .window = 3));
    assert_error(COH_ERROR_SHAPE, "(3, features)");
}

TEST(streamed_predictions_are_those_of_predict) {
    coh_symbol *x = coh_input(3);
    coh_model *model =
        coh_functional(COH_SYMBOLS(x), COH_SYMBOLS(coh_apply(coh_dense(2, .name = "p"), x),
                                                   coh_apply(coh_dense(1, .name = "q"), x)));
    coh_save_npy("x.npy",
                 coh_cos(coh_reshape(coh_cast(coh_range(210), COH_FLOAT32), COH_SHAPE(70, 3))));
    coh_table *table = coh_table_open("x.npy");
    coh_dataset *rows = coh_table_for(table, model, COH_FOR_PREDICTION);
    coh_tensor whole[2];
    coh_predict_many(model, coh_batch(rows, 32), whole);
    coh_predict_to_file(model, table, rows, "y.npz");
    coh_predict_to_file(model, table, rows, "y.csv");
    coh_save_csv("whole.csv", (const char *[]){"p", "q"}, whole, 2);
    assert_no_error();
    assert_same_bits(coh_load_npz("y.npz", "p"), whole[0]);
    assert_same_bits(coh_load_npz("y.npz", "q"), whole[1]);
    char *streamed = strdup(read_file("y.csv").data);
    assert_string_equal(streamed, read_file("whole.csv").data);
    free(streamed);
    coh_predict_to_file(model, table, rows, "none/y.csv");
    assert_error(COH_ERROR_IO, "none/y.csv");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_scale_is_remembered_and_applied_once),
        scratch_test(a_scale_that_the_model_has_is_not_repeated),
        scratch_test(what_a_short_file_leaves_open_is_as_in_training),
        scratch_test(missing_features_are_not_padded),
        scratch_test(windows_hold_earlier_rows_and_a_later_label),
        scratch_test(streamed_predictions_are_those_of_predict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
