/* Columns to inputs, labels to classes, and predictions back to a table. */
#include "sheets.h"

static coh_model *net(int inputs, int units, const char *loss) {
    coh_model *model = coh_sequential(coh_input(inputs), coh_dense(units, .name = "out"));
    coh_compile(model, .loss = coh_loss_named(loss), .from_logits = strstr(loss, "entropy"));
    assert_no_error();
    return model;
}

static coh_model *classifier(int inputs, int classes) {
    return net(inputs, classes, "sparse_categorical_crossentropy");
}

#define rows_of(text, ...) coh_table_for(coh_table_open(sheet("t.csv", text)), __VA_ARGS__)
#define assert_inputs(rows, ...) assert_same_bits(all_of(rows, COH_ROLE_INPUT), __VA_ARGS__)
#define assert_labels(rows, ...) assert_same_bits(all_of(rows, COH_ROLE_TARGET), __VA_ARGS__)

static const char fruit[] = "id,b,kind,a\n7,1,plum,2\n8,3,fig,4\n9,5,date,6\n";

TEST(labels_suit_the_loss) {
    coh_dataset *rows = rows_of(fruit, classifier(2, 3), .label = "Kind", .ignore = "id");
    assert_inputs(rows, FLOATS(COH_SHAPE(3, 2), 1, 2, 3, 4, 5, 6));
    assert_labels(rows, INTS(COH_SHAPE(3), 2, 1, 0));
    assert_labels(rows_of(fruit, net(3, 3, "categorical_crossentropy"), .label = "kind"),
                  FLOATS(COH_SHAPE(3, 3), 0, 0, 1, 0, 1, 0, 1, 0, 0));
    assert_labels(rows_of(fruit, net(1, 2, "mse"), .label = "a,b", .ignore = "kind"),
                  FLOATS(COH_SHAPE(3, 2), 2, 1, 4, 3, 6, 5));
    assert_labels(rows_of(fruit, classifier(2, 3), .label = "id", .ignore = "kind"),
                  INTS(COH_SHAPE(3), 0, 1, 2));
    assert_labels(rows_of("x,label\n1,2.0\n2,0\n", classifier(1, 5)), INTS(COH_SHAPE(2), 2, 0));
    static const char *const pairs[] = {"x,label\n1,yes\n2,no\n", "x,label\n1,TRUE\n2,FALSE\n",
                                        "x,label\n1,1\n2,-1\n", "x,label\n1,1\n2,0\n"};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_labels(rows_of(pairs[i], net(1, 1, "bce")), FLOATS(COH_SHAPE(2, 1), 1, 0));
}

TEST(a_saved_model_keeps_columns_classes_and_means) {
    coh_model *model = classifier(2, 3);
    rows_of(fruit, model, .label = "kind", .ignore = "id", .missing = COH_MISSING_MEAN);
    coh_model_save(model, "m.keras");
    model = coh_model_load("m.keras");
    assert_int_equal(coh_model_class_count(model, 0), 3);
    assert_string_equal(coh_model_class_name(model, 0, 2), "plum");

    static const char later[] = "A,note,KIND,B\n10,x,plum,NA\n30,y,fig,40\n";
    coh_dataset *rows = rows_of(later, model, .purpose = COH_FOR_EVALUATION);
    assert_inputs(rows, FLOATS(COH_SHAPE(2, 2), 3, 10, 40, 30));
    assert_labels(rows, INTS(COH_SHAPE(2), 2, 1));
    assert_inputs(rows_of("8,9.5\n", model, .purpose = COH_FOR_PREDICTION, .label = NULL),
                  FLOATS(COH_SHAPE(1, 2), 8, 9.5F));

    assert_null(rows_of(later, model, .purpose = COH_FOR_EVALUATION, .missing = COH_MISSING_ERROR));
    assert_error(COH_ERROR_DATA, "t.csv: line 2, column 4 (\"B\")", "missing");
    assert_null(rows_of("a,c\n1,2\n", model, .purpose = COH_FOR_PREDICTION));
    assert_error(COH_ERROR_DATA, "no column \"b\", which the model was trained on");
    all_of(rows_of("a,b,kind\n1,2,fig\n1,2,kiwi\n", model, .purpose = COH_FOR_EVALUATION), 0);
    assert_error(COH_ERROR_DATA, "line 3, column 3", "\"kiwi\"", "\"date\", \"fig\", \"plum\"");
}

TEST(several_inputs_and_outputs_go_by_name) {
    coh_symbol *user = coh_input(1, .name = "user", .dtype = COH_INT32);
    coh_symbol *rest = coh_input(2, .name = "numbers");
    coh_symbol *seen = coh_apply(coh_flatten(), coh_apply(coh_embedding(9, 2), user));
    coh_model *model = coh_functional(COH_SYMBOLS(user, rest),
                                      COH_SYMBOLS(coh_apply(coh_dense(1, .name = "price"), seen),
                                                  coh_apply(coh_dense(1, .name = "age"), rest)));
    coh_compile(model, .loss = coh_mean_squared_error());
    coh_dataset *rows = rows_of("age,p,User,q,price,sample_weight\n30,1,8,2,99,0.5\n", model);
    assert_inputs(rows, INTS(COH_SHAPE(1, 1), 8));
    assert_labels(rows, FLOATS(COH_SHAPE(1, 1), 99));
    assert_same_bits(all_of(rows, COH_ROLE_WEIGHT), FLOATS(COH_SHAPE(1), 0.5F));
    assert_int_equal(coh_fit(model, coh_batch(rows, 1)), COH_OK);

    all_of(rows_of("age,p,user,q,price\n30,1,8.5,2,99\n", model), 0);
    assert_error(COH_ERROR_DATA, "line 2, column 3", "8.5 does not fit the type int32");
}

TEST(mistakes_name_their_place) {
    static const char *const cases[][2] = {
        {"a,b,label\n1,2,0\n3,4x,1\n", "line 3, column 2 (\"b\"): \"4x\" is not a number"},
        {"a,b,label\n1,,0\n", "line 2, column 2 (\"b\"): the value is missing"},
        {"a,b,label\n1,2,0\n1,-,0\n", "line 3, column 2"},
        {"a,b,label\n1,2,fig\n1,2,NA\n", "line 3, column 3"},
        {"a,b,label\n1,1e39,0\n", "does not fit the type float32"},
        {"a,b,label\n1,2,0\n1,2,7\n", "line 3, column 3 (\"label\"): the label 7"},
        {"a,b,label\n1,red,0\n", "--ignore"},
        {"a,b,c,label\n1,2,3,0\n", "takes 2 values a row, but there are 3"},
        {"a,b,kind\n1,2,0\n", "--label; it has \"a\", \"b\", \"kind\""},
        {"a,b,label\n1,2,p\n1,2,q\n1,2,r\n1,2,s\n", "has 4 classes"},
        {"a,b,label\n", "no rows"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        all_of(rows_of(cases[i][0], classifier(2, 3)), 0);
        assert_error(COH_ERROR_DATA, "t.csv", cases[i][1]);
    }
}

TEST(gaps_and_damage_are_skipped_only_when_asked) {
    static const char gaps[] = "a,b,label\n1,NA,0\n2,4,1\n3,8,\n4,6,2\n";
    coh_dataset *rows = rows_of(gaps, classifier(2, 3), .missing = COH_MISSING_SKIP);
    assert_int_equal(coh_dataset_cardinality(rows), 2);
    assert_inputs(rows, FLOATS(COH_SHAPE(2, 2), 2, 4, 4, 6));
    assert_inputs(rows_of(gaps, classifier(2, 3), .missing = COH_MISSING_MEAN),
                  FLOATS(COH_SHAPE(3, 2), 1, 6, 2, 4, 4, 6));

    coh_model *model = net(2, 1, "mse");
    coh_table *table =
        coh_table_open(sheet("d.csv", "a,b\n1,2\n3\n4,oops\n5,6\n7,8\n"), .skip_damaged = true);
    rows = coh_table_for(table, model, .purpose = COH_FOR_PREDICTION);
    assert_inputs(rows, FLOATS(COH_SHAPE(3, 2), 1, 2, 5, 6, 7, 8));
    const coh_tensor values = FLOATS(COH_SHAPE(3, 1), 0.5F, 2, -3);
    coh_save_predictions("out.csv", model, table, rows, &values);
    assert_string_equal(read_file("out.csv").data, "row,out\n1,0.5\n4,2\n5,-3\n");
}

TEST(predictions_cannot_be_formulas) {
    coh_model *model = classifier(1, 4);
    coh_table *table =
        coh_table_open(sheet("t.csv", "x,label\n1,=1+1\n2,\"@a,\"\"b\"\n3,-1\n4,c;+d\n"));
    coh_table_for(table, model);
    const float high = logf(7);
    const coh_tensor logits =
        FLOATS(COH_SHAPE(4, 4), high, 0, 0, 0, 0, high, 0, 0, 0, 0, high, 0, 0, 0, 0, high);
    coh_save_predictions("out.csv", model, table,
                         coh_table_for(table, model, .purpose = COH_FOR_PREDICTION), &logits);
    assert_no_error();
    assert_string_equal(read_file("out.csv").data, "row,class,probability\n1,-1,0.7\n2,'=1+1,0.7\n"
                                                   "3,\"'@a,\"\"b\",0.7\n4,c;'+d,0.7\n");
}

TEST(cells_fill_lists_and_strings_before_and_after_conversion) {
    sheet("films-1.csv", "title,genres,ids,year\n\"Up, up\",Comedy|Drama,3|4|5,NA\n");
    sheet("films-2.csv", "Year;Ids;Genres;Title\n1999;6;;NA\n");
    coh_save_tfrecords("films.tfrecord", coh_table_examples(coh_table_open("films-*.csv")));
    const coh_feature features[] = {
        {.name = "title", .dtype = COH_STRING},
        {.name = "genres", .dtype = COH_RAGGED_STRING},
        {.name = "ids", .dtype = COH_RAGGED_INT64},
        {.name = "year", .dtype = COH_INT32, .default_value = coh_scalar(-1)}};
    for (int converted = 0; converted < 2; converted++) {
        coh_table *table = coh_table_open(converted ? "films.tfrecord" : "films-*.csv");
        coh_tensor batch[4];
        coh_next(coh_iterate(coh_batch(coh_table_select(table, features, 4, 0), 2)), batch);
        assert_no_error();
        assert_string_equal(coh_text(batch[0], 0), "Up, up");
        assert_string_equal(coh_text(batch[0], 1), "");
        assert_string_equal(coh_text(coh_ragged_values(batch[1]), 1), "Drama");
        assert_int_equal(element(coh_ragged_lengths(batch[1]), 1), 0);
        assert_same_bits(coh_cast(coh_ragged_to_dense(batch[2], 3, 0), COH_INT32),
                         INTS(COH_SHAPE(2, 3), 3, 4, 5, 6, 0, 0));
        assert_same_bits(batch[3], INTS(COH_SHAPE(2), -1, 1999));
    }
    coh_model *model =
        coh_sequential(coh_input(COH_ANY, .dtype = COH_INT32, .name = "ids"), coh_embedding(9, 2));
    assert_inputs(
        coh_table_for(coh_table_open("films-*.csv"), model, .purpose = COH_FOR_PREDICTION),
        INTS(COH_SHAPE(2, 3), 3, 4, 5, 6, 0, 0));
}

static coh_table *sorted_table(int rows) {
    FILE *file = fopen("sorted.csv", "w");
    fputs("n,label\n", file);
    for (int i = 0; i < rows; i++)
        fprintf(file, "%d,%s\n", i, i < rows / 2 ? "low" : "high");
    fclose(file);
    return coh_table_open("sorted.csv");
}

TEST(a_random_split_holds_each_row_once) {
    enum { ROWS = 1000 };
    coh_dataset *rows = coh_table_for(sorted_table(ROWS), classifier(1, 2));
    double hundredth[2];
    for (int seed = 0; seed < 2; seed++) {
        coh_set_seed(seed);
        coh_dataset *parts[2];
        coh_random_split(coh_shuffle(rows, 5), 0.2, &parts[0], &parts[1]);
        int seen[ROWS] = {0}, low = 0;
        for (int part = 0; part < 2; part++) {
            coh_tensor batch[2];
            coh_next(coh_iterate(coh_batch(parts[part], ROWS), .epoch = 3 * part), batch);
            assert_int_equal(coh_dim(batch[0], 0), part ? 200 : 800);
            for (int64_t i = 0; i < coh_dim(batch[0], 0); i++) {
                assert_int_equal(seen[(int)element(batch[0], i)]++, 0);
                low += part && element(batch[0], i) < ROWS / 2.0;
            }
            hundredth[seed] = element(batch[0], 100);
        }
        assert_in_range(low, 75, 125);
    }
    coh_set_seed(0);
    assert_true(hundredth[0] != hundredth[1]);
}

TEST(sorted_rows_are_mixed_as_a_whole) {
    coh_table *table = sorted_table(150000);
    coh_dataset *rows = coh_table_for(table, classifier(1, 2));
    rows = coh_shuffle(rows, coh_table_shuffle_buffer(table));
    coh_tensor batch[2];
    assert_int_equal(coh_next(coh_iterate(coh_batch(rows, 1000)), batch), COH_OK);
    assert_in_range(coh_item(coh_mean(batch[0], COH_AXES(0, 1))), 70000, 80000);
}

TEST(a_saved_position_goes_on_with_the_next_row) {
    coh_dataset *rest, *held;
    coh_random_split(coh_table_for(sorted_table(300), classifier(1, 2)), 0.1, &rest, &held);
    coh_dataset *batches = coh_batch(coh_shuffle(rest, 50), 40);
    coh_iterator *first = coh_iterate(batches, .epoch = 1), *second = coh_iterate(batches);
    coh_tensor wanted[2], got[2];
    coh_next(first, wanted);
    coh_iterator_restore(second, coh_iterator_save(first));
    while (coh_next(first, wanted) == COH_OK) {
        coh_next(second, got);
        assert_same_bits(got[0], wanted[0]);
    }
    assert_int_equal(coh_next(second, got), COH_END);
}

TEST(facts_and_coh_load_give_each_column_its_type) {
    coh_table *table = coh_table_open(sheet("t.csv", "n,x,s\n1,2,b\n3,4.5,a\n3,-,b\n"));
    const coh_column_facts *x = coh_table_facts(table, 1), *s = coh_table_facts(table, 2);
    assert_true(x->dtype == COH_FLOAT32 && x->missing == 1 && x->mean == 3.25 &&
                x->deviation == 1.25 && x->least == 2 && x->greatest == 4.5);
    assert_true(s->dtype == COH_STRING && s->distinct == 2 && s->counts[1] == 2);
    assert_string_equal(s->values[0], "a");

    mkdir("parts", 0700);
    sheet("parts/train.csv", "n,s\n1,b\n3,a\n");
    sheet("parts/test.csv", "n,s\n5,c\n");
    sheet("parts/README", "Nothing, really\n");
    assert_int_equal(coh_dataset_cardinality(coh_load("parts", NULL)), 2);
    coh_tensor row[2];
    coh_next(coh_iterate(coh_load("parts", "validation")), row);
    assert_prints(coh_cast(row[0], COH_INT32), coh_format(INTS(COH_SCALAR_SHAPE, 5)));
    assert_string_equal(coh_text(row[1], 0), "c");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(labels_suit_the_loss),
        scratch_test(a_saved_model_keeps_columns_classes_and_means),
        scratch_test(several_inputs_and_outputs_go_by_name),
        scratch_test(mistakes_name_their_place),
        scratch_test(gaps_and_damage_are_skipped_only_when_asked),
        scratch_test(predictions_cannot_be_formulas),
        scratch_test(cells_fill_lists_and_strings_before_and_after_conversion),
        scratch_test(a_random_split_holds_each_row_once),
        scratch_test(sorted_rows_are_mixed_as_a_whole),
        scratch_test(a_saved_position_goes_on_with_the_next_row),
        scratch_test(facts_and_coh_load_give_each_column_its_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
