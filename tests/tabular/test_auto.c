/* What auto makes of tables of many kinds. */
#include "sheets.h"

#include <math.h>

typedef void (*row_writer)(FILE *file, int row);

/* The same for the same row and place, and evenly spread from -1 to 1. */
static double draw(int row, int place) {
    const double spread = sin(row * 12.9898 + place * 78.233) * 43758.5453;
    return 2 * (spread - floor(spread)) - 1;
}

static coh_table *table_of(const char *header, row_writer write_row, int rows) {
    FILE *file = fopen("made.csv", "w");
    assert_non_null(file);
    fprintf(file, "%s\n", header);
    for (int row = 0; row < rows; row++) {
        write_row(file, row);
        fputc('\n', file);
    }
    fclose(file);
    return coh_table_open("made.csv");
}

static void assert_says(const coh_plan *plan, const char *part) {
    if (!plan || !strstr(plan->description, part))
        fail_msg("no \"%s\" in:\n%s", part, plan ? plan->description : coh_error_message());
}

static void write_mixture(FILE *file, int row) {
    fprintf(file, "%d,K%d,7,same,,%d,%s,", row + 1, row, 1000 + row % 40, row % 3 ? "red" : "blue");
    if (row % 25)
        fprintf(file, "%.3f", draw(row, 0));
    else
        fputs(row % 2 ? "NA" : "unknown", file);
    fprintf(file, ",%d,%.3f,%d", 10 + 10 * (row % 3), draw(row, 1), row % 37);
}

static const char mixture[] = "n,key,seven,word,void,shopId,colour,km/h,code,amount,age";

TEST(each_column_gets_a_use_or_a_reason) {
    const coh_plan *plan =
        coh_auto(table_of(mixture, write_mixture, 200), .label = "code", .ignore = "age");
    static const char *const parts[] = {
        "\"n\": it is a row identifier", "\"key\": it is a row identifier",
        "\"seven\": it is constant",     "\"word\": it is constant",
        "\"void\": it is empty",         "\"shopId\": 40 categories",
        "\"colour\": 2 categories",      "line 2, column 8 (\"km/h\"): \"unknown\""};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_says(plan, parts[i]);
    assert_int_equal(coh_model_input_count(plan->model), 4);
    assert_string_equal(coh_model_class_name(plan->model, 0, 2), "30");
    assert_int_equal(coh_dataset_cardinality(plan->rows), 200);

    /* A word is a gap only where training met some. */
    sheet("new.csv", "shopId,colour,km/h,amount\n5,green,fast,\n1001,,1,much\n");
    assert_null(coh_table_for(coh_table_open("new.csv"), plan->model, COH_FOR_PREDICTION));
    assert_error(COH_ERROR_DATA, "line 3", "\"much\" is not a number");
}

TEST(the_label_tells_the_problem_unless_the_user_does) {
    coh_table *table = table_of(mixture, write_mixture, 200);
    assert_says(coh_auto(table, .label = "colour"), "Classification");
    assert_says(coh_auto(table, .label = "code"), "3 classes");
    assert_says(coh_auto(table, .label = "amount"), "Regression");
    assert_says(coh_auto(table, .label = "age"), "Regression");
    assert_says(coh_auto(table, .label = "age", .problem = COH_CLASSIFICATION), "37 classes");
    assert_says(coh_auto(table, .label = "code", .problem = COH_REGRESSION), "from 10 to 30");
}

TEST(what_cannot_be_learnt_is_explained) {
    coh_table *table = table_of(mixture, write_mixture, 200);
    assert_null(coh_auto(table, .label = "word"));
    assert_error(COH_ERROR_DATA, "made.csv has only one class", "\"same\"");
    assert_null(coh_auto(table, .label = "key"));
    assert_error(COH_ERROR_DATA, "too few rows for each class");
    assert_null(coh_auto(table, .label = "colour", .problem = COH_REGRESSION));
    assert_error(COH_ERROR_DATA, "holds text");
    assert_null(coh_auto(table, .label = "code", .ignore = "shopId,colour,km/h,amount,age"));
    assert_error(COH_ERROR_DATA, "no column to learn from", "row identifier");
    assert_null(coh_auto(table));
    assert_error(COH_ERROR_DATA, "--label");
    assert_null(coh_auto(table_of(mixture, write_mixture, 6), .label = "colour"));
    assert_error(COH_ERROR_DATA, "too few rows: 6");
}

static void write_slips(FILE *file, int row) {
    fprintf(file, "%.3f,%s", draw(row, 0), row < 2 ? "yse" : row % 2 ? "yes" : "no");
}

TEST(a_small_class_is_named) {
    assert_says(coh_auto(table_of("x,label", write_slips, 40)), "\"yse\" has under 5 rows");
}

static double unit;

static void write_line(FILE *file, int row) {
    fprintf(file, "%d,", row);
    if (row % 20)
        fprintf(file, "%g", unit * (300 + 2 * row));
}

TEST(a_number_is_learnt_in_any_units_and_rows_without_it_are_left_out) {
    for (int power = -8; power <= 8; power += 16) {
        unit = pow(10, power);
        const coh_plan *plan = coh_auto(table_of("x,y", write_line, 60), .label = "y");
        assert_true(coh_logs_get(coh_fit_plan(plan), "val_mean_absolute_error") < unit);
        assert_int_equal(coh_dataset_cardinality(plan->rows), 57);
        const coh_tensor x = coh_floats(COH_SHAPE(1, 1), &(float){20});
        assert_true(fabs(coh_item(coh_model_call(plan->model, x)) / unit - 340) < 1);
    }
}

static void write_amounts(FILE *file, int row) {
    const int off = row * 7 % 50, list = 1000 + 10 * row;
    fprintf(file, "\"$1,%03d\",%d %%,", list - 1000, off);
    fprintf(file, row % 2 ? "$%d," : "\u20ac%d,", row % 4);
    fprintf(file, row % 2 ? "(\u00a3%d.50)" : "-\u00a3%d.50", list - 10 * off);
}

TEST(amounts_are_numbers_unless_their_units_are_mixed) {
    const coh_plan *plan =
        coh_auto(table_of("list,off,fee,owed", write_amounts, 90), .label = "owed");
    assert_says(plan, "Regression: \"owed\" goes from -1840.5 to -580.5");
    assert_says(plan, "\"off\" is read without its %");
    assert_says(plan, "\"fee\": 4 categories");
    assert_non_null(coh_fit_plan(plan));
    coh_model_save(plan->model, "owed.keras");
    coh_model *model = coh_model_load("owed.keras");
    sheet("new.csv", "fee,off,list\n$1,20%,\"$1,500\"\n$1,20,1500\n");
    coh_dataset *rows = coh_table_for(coh_table_open("new.csv"), model, COH_FOR_PREDICTION);
    const float *owed = coh_data(coh_predict(model, coh_batch(rows, 2)));
    assert_non_null(owed);
    assert_float_equal(owed[0], owed[1], 0.01);
    assert_float_equal(owed[0], -1300.5, 30);

    static const char *const others[] = {"\u20ac1500", "1$500", "$", "$true"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        char text[64];
        snprintf(text, sizeof text, "fee,off,list\n$1,20%%,%s\n", others[i]);
        assert_null(
            coh_table_for(coh_table_open(sheet("new.csv", text)), model, COH_FOR_PREDICTION));
        assert_error(COH_ERROR_DATA, "line 2, column 3", others[i]);
    }
}

static void write_rare(FILE *file, int row) {
    const double a = draw(row, 0), b = draw(row, 1);
    fprintf(file, "%.3f,%.3f,%s", a, b, a + b + 0.3 * draw(row, 2) > 1.5 ? "rare" : "usual");
}

TEST(a_rare_class_is_found_and_the_best_weights_stay) {
    const coh_plan *plan = coh_auto(table_of("a,b,label", write_rare, 1000));
    assert_says(plan, "unbalanced");
    const coh_logs *best = coh_fit_plan(plan);
    assert_true(coh_logs_epoch(best) + 1 < coh_history_count(plan->model));
    coh_dataset *rest = NULL, *held_out = NULL;
    coh_random_split(plan->rows, plan->validation_split, &rest, &held_out);
    const coh_logs *again = coh_evaluate(plan->model, coh_batch(held_out, plan->batch_size));
    assert_true(coh_logs_get(again, "loss") == coh_logs_get(best, "val_loss"));

    const int64_t *counts = coh_data(coh_confusion_matrix(plan->model, coh_batch(plan->rows, 64)));
    assert_non_null(counts);
    assert_int_equal(counts[0] + counts[1] + counts[2] + counts[3], 1000);
    assert_true(counts[0] + counts[1] < 60 && counts[0] > 3 * counts[1] && counts[2] < 50);
}

static void write_wide(FILE *file, int row) {
    fputs(draw(row, 5) > 0 ? "up" : "down", file);
    for (int place = 0; place < 300; place++)
        fprintf(file, ",%.2f", draw(row, place));
}

TEST(one_useful_column_is_found_among_hundreds) {
    char header[2048] = "label";
    for (int place = 0; place < 300; place++)
        sprintf(header + strlen(header), ",p%d", place);
    const coh_plan *plan = coh_auto(table_of(header, write_wide, 400), .patience = 4);
    assert_says(plan, "300 numbers");
    assert_true(coh_logs_get(coh_fit_plan(plan), "val_accuracy") > 0.85);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_column_gets_a_use_or_a_reason),
        scratch_test(the_label_tells_the_problem_unless_the_user_does),
        scratch_test(what_cannot_be_learnt_is_explained),
        scratch_test(a_small_class_is_named),
        scratch_test(a_number_is_learnt_in_any_units_and_rows_without_it_are_left_out),
        scratch_test(amounts_are_numbers_unless_their_units_are_mixed),
        scratch_test(a_rare_class_is_found_and_the_best_weights_stay),
        scratch_test(one_useful_column_is_found_among_hundreds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
