/* Values keep their meaning on the way into a model from auto, and held-out rows stay unseen. */
#include "sheets.h"

#include "formats/csv_date.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>

static FILE *start_sheet(const char *header) {
    FILE *file = fopen("t.csv", "w");
    fprintf(file, "%s\n", header);
    return file;
}

static coh_table *end_sheet(FILE *file) {
    fclose(file);
    return coh_table_open("t.csv");
}

static void assert_says(const coh_plan *plan, const char *part) {
    if (!plan || !strstr(plan->description, part))
        fail_msg("no \"%s\" in:\n%s", part, plan ? plan->description : coh_error_message());
}

static coh_model *trained_and_loaded(const coh_plan *plan) {
    assert_non_null(coh_fit_plan(plan));
    coh_model_save(plan->model, "m.keras");
    return coh_model_load("m.keras");
}

static coh_dataset *later_rows(coh_model *model, const char *text) {
    return coh_table_for(coh_table_open(sheet("new.csv", text)), model, COH_FOR_PREDICTION);
}

static coh_tensor predicted(coh_model *model, const char *text) {
    const coh_tensor values = coh_predict(model, coh_batch(later_rows(model, text), 8));
    assert_no_error();
    return values;
}

TEST(long_integers_stay_apart) {
    FILE *file = start_sheet("user,huge,reading,label");
    for (int i = 0; i < 200; i++)
        fprintf(file, "%" PRId64 ",987654321098765432101%d,%" PRId64 ",%s\n",
                INT64_C(1234567890123456700) + i % 4, i % 3, INT64_C(5000000000) + i * 7 % 600,
                i % 4 < 2 ? "a" : "b");
    coh_table *table = end_sheet(file);
    assert_non_null(
        strstr(dump_of(table), "[1234567890123456701], \"huge\": [\"9876543210987654321011\"]"));
    const coh_plan *plan = coh_auto(table);
    assert_says(plan, "\"user\": 4 categories");
    assert_says(plan, "\"huge\": 3 categories");
    assert_says(plan, "counted from 50000000");
    assert_true(coh_logs_get(coh_fit_plan(plan), "val_accuracy") == 1);
    coh_tensor batch[3];
    coh_next(
        coh_iterate(coh_batch(
            later_rows(plan->model, "user,huge,reading\n1,2,5000000001\n1,2,5000000004\n"), 2)),
        batch);
    assert_true(element(batch[2], 1) - element(batch[2], 0) == 3);
}

TEST(spellings_of_a_category_or_class_are_one) {
    static const char *const towns[] = {"S\u00e3o Paulo", "Gie\u00dfen",           "S\u00e3o Paulo",
                                        "GIESSEN",        "sa\u0303o\u00a0 paulo", "Gie\u00dfen"};
    FILE *file = start_sheet("town,label");
    for (int i = 0; i < 120; i++)
        fprintf(file, "%s,%s\n", towns[i % 6], i % 2 ? "no" : i % 10 ? "yes" : "YES");
    const coh_plan *plan = coh_auto(end_sheet(file));
    assert_says(plan, "\"town\": 2 categories");
    assert_says(plan, "no (60), yes (60)");
    coh_model *model = trained_and_loaded(plan);
    sheet("new.csv", "town,label\nS\u00c3O\u3000PAULO,Yes\n\uff47iessen,NO\nSao Paulo,no\n");
    coh_dataset *rows = coh_table_for(coh_table_open("new.csv"), model, COH_FOR_VALIDATION);
    const coh_tensor texts = all_of(rows, COH_ROLE_INPUT);
    assert_string_equal(coh_text(texts, 0), towns[0]);
    assert_string_equal(coh_text(texts, 1), towns[1]);
    assert_string_equal(coh_text(texts, 2), "Sao Paulo");
    assert_same_bits(all_of(rows, COH_ROLE_TARGET), INTS(COH_SHAPE(3), 1, 0, 0));

    file = start_sheet("x,label");
    for (int i = 0; i < 160; i++)
        fprintf(file, "%d.5,%c\n", i, "abcdefghABCDEFGH"[i % 16]);
    assert_says(coh_auto(end_sheet(file)), "16 classes");
}

static struct tm day_at(time_t seconds) {
    struct tm day;
    gmtime_r(&seconds, &day);
    return day;
}

#pragma GCC diagnostic ignored "-Wformat-nonliteral"

TEST(dates_are_read_as_strftime_writes_them) {
    static const struct {
        const char *format;
        date_order order;
        int unit;
    } forms[] = {{"%Y-%m-%d", DATE_MDY, 86400},       {"%Y%m%d", DATE_DMY, 86400},
                 {"%d/%m/%Y", DATE_DMY, 86400},       {"%m/%d/%y", DATE_MDY, 86400},
                 {"%y-%m-%d", DATE_YMD, 86400},       {"%d.%m.%Y %H:%M", DATE_DMY, 60},
                 {"%d-%b-%y", DATE_MDY, 86400},       {"%A, %B %e, %Y", DATE_DMY, 86400},
                 {"%Y-%m-%dT%H:%M:%SZ", DATE_DMY, 1}, {"%Y-%m-%d %H:%M:%S.250+02:00", DATE_DMY, 1},
                 {"%m/%d/%Y %I:%M %p", DATE_MDY, 60}, {"%a, %d %b %Y %H:%M:%S GMT", DATE_DMY, 1},
                 {"%a %b %e %T UTC %Y", DATE_DMY, 1}, {"%Y\u5e74%m\u6708%d\u65e5", DATE_DMY, 86400},
                 {"%Y%m%d%H%M%S", DATE_DMY, 1},       {"%d/%b/%Y:%T +0200", DATE_DMY, 1}};
    dice d = {.seed = 3};
    for (int i = 0; i < 3000; i++) {
        const int form = i % (int)COUNT_OF(forms);
        const time_t seconds =
            (time_t)(roll(&d, 0, 2000000000) / forms[form].unit) * forms[form].unit;
        const struct tm day = day_at(seconds);
        char text[64];
        const size_t size = strftime(text, sizeof text, forms[form].format, &day);
        if (!(fabs(date_read(text, size).days[forms[form].order] * 86400 - (double)seconds) < 0.01))
            fail_msg("%s is misread", text);
    }
    static const char *const others[] = {"2021-02-30",  "31/31/2021", "12345678", "10:30:00",
                                         "192.168.1.1", "555-1234",   "May I",    "2021.05",
                                         "21-Apr",      "Apr 21"};
    assert_true(date_read("Feb-70", 6).days[DATE_DMY] == 31);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(date_read(others[i], strlen(others[i])).is_date);
}

enum { NEW_YEAR_2021 = 1609459200 };

static double sales_on(int day) {
    return 100 + day / 8.0 + 30 * sin(2 * M_PI * day / 365.25) + (day % 7 == 1 ? 20 : 0);
}

static coh_table *sales_table(const char *format, int days, int step) {
    FILE *file = start_sheet("date,sales");
    for (int i = 0; i < days; i++) {
        const struct tm day = day_at(NEW_YEAR_2021 + (time_t)86400 * i * step);
        char text[40];
        strftime(text, sizeof text, format ? format : "", &day);
        if (!format)
            snprintf(text, sizeof text, "%d000", NEW_YEAR_2021 + 86400 * i * step);
        fprintf(file, "%s,%.1f\n", text, sales_on(i * step));
    }
    return end_sheet(file);
}

TEST(a_date_gives_a_trend_a_season_and_a_weekday) {
    coh_model *model =
        trained_and_loaded(coh_auto(sales_table("%m/%d/%Y", 730, 1), .label = "sales"));
    /* The order is the one from training, unless the new dates show another. */
    static const char *const later[] = {"date\n02/04/2022\n02/05/2022\n",
                                        "date\n2022-02-04\n5 Feb 2022\n",
                                        "date\n04/02/2022\n05/02/2022\n13/02/2022\n"};
    for (size_t i = 0; i < COUNT_OF(later); i++)
        for (int row = 0; row < 2; row++)
            assert_float_equal(element(predicted(model, later[i]), row), sales_on(399 + row), 4);
    all_of(later_rows(model, "date\n2022-02-04\nsoon\n"), 0);
    assert_error(COH_ERROR_DATA, "line 3", "\"soon\" is not a date");
    assert_says(coh_auto(sales_table(NULL, 50, 1), .label = "sales"), "a date, as a trend and");
    assert_says(coh_auto(sales_table("%Y%m%d", 50, 9), .label = "sales"),
                "a date, as a trend, the season");
}

TEST(day_and_month_are_not_guessed) {
    assert_null(coh_auto(sales_table("%d/%m/%Y", 12, 1), .label = "sales"));
    assert_error(COH_ERROR_DATA, "line 3", "02/01/2021", "--date-order");
    assert_says(coh_auto(coh_table_open("t.csv", .date_order = "dmy"), .label = "sales"),
                "order dmy");
    assert_null(coh_auto(sales_table("%y/%m/%d", 60, 1), .label = "sales"));
    assert_error(COH_ERROR_DATA, "--date-order");
    assert_says(coh_auto(sales_table("%d/%m/%y", 60, 1), .label = "sales"), "order dmy");
    assert_null(coh_auto(coh_table_open("t.csv", .date_order = "mdy"), .label = "sales"));
    assert_error(COH_ERROR_DATA, "line 14", "no date in the order mdy");
}

TEST(a_far_out_row_neither_spoils_nor_throws_a_regression) {
    FILE *file = start_sheet("a,b,y");
    for (int i = 0; i < 300; i++)
        fprintf(file, "%d,%d,%d.5\n", i == 7 ? -1000000000 : i % 50, i % 37, i % 50 + i % 37);
    coh_model *model =
        trained_and_loaded(coh_auto(end_sheet(file), .label = "y", .in_order = true));
    const coh_tensor values = predicted(model, "a,b\n40,3\n1e6,1e6\n-1e6,-1e6\n");
    assert_float_equal(element(values, 0), 43.5, 3);
    assert_true(element(values, 1) < 110 && element(values, 2) > -25);
}

/* `odd` marks the rows that are to have values of their own. */
static char *model_for(const bool *odd, bool in_order, bool *held) {
    enum { ROWS = 200 };
    FILE *file = start_sheet("n,code,colour,note,y");
    for (int i = 0; i < ROWS; i++) {
        fprintf(file, "%d.5,%d,%s,a %s day %d,", odd[i] ? 1000 + i : i, odd[i] ? 9 : i % 4,
                odd[i]  ? "odd"
                : i % 3 ? "red"
                        : "blue",
                odd[i] ? "strange" : "fine", i);
        fprintf(file, i % 19 ? "%d.25\n" : "\n", odd[i] ? 5000 : i);
    }
    const coh_plan *plan = coh_auto(end_sheet(file), .label = "y", .in_order = in_order);
    assert_no_error();
    coh_dataset *rest, *held_out;
    (in_order ? coh_ordered_split : coh_random_split)(plan->rows, plan->validation_split, &rest,
                                                      &held_out);
    const coh_tensor numbers = all_of(held_out, COH_ROLE_INPUT);
    for (int64_t i = 0; i < coh_size(numbers); i++)
        held[(int)element(numbers, i) % 1000] = true;
    char *text = NULL;
    assert_true(asprintf(&text, "%s%s", coh_model_to_json(plan->model),
                         strchr(plan->description, '\n')) > 0);
    return text;
}

TEST(held_out_rows_do_not_shape_the_model) {
    for (int in_order = 0; in_order < 2; in_order++) {
        bool none[200] = {0}, held[200] = {0}, again[200] = {0};
        char *plain = model_for(none, in_order, held), *changed = model_for(held, in_order, again);
        assert_string_equal(plain, changed);
        assert_true(!in_order || (held[199] && !held[150]));
        none[held[1] ? 2 : 1] = true;
        char *other = model_for(none, in_order, again);
        assert_string_not_equal(plain, other);
        free(plain), free(changed), free(other);
    }
}

/* A checkpoint holds a run to its model's layers. */
TEST(old_defaults_take_all_rows_and_no_dates) {
    FILE *file = start_sheet("day,n,colour,y");
    for (int i = 0; i < 28; i++)
        fprintf(file, "2021-02-%02d,%d.5,%s,%d.5\n", i + 1, i, i % 2 ? "red" : "Red", i);
    const coh_plan *plan = coh_auto(end_sheet(file), .label = "y", .old_defaults = true);
    assert_says(plan, "left out \"day\"");
    assert_says(plan, "\"colour\": 2 categories");
    assert_true(element(predicted(plan->model, "n,colour\n3,red\n"), 0) == 14);
    const int layers = coh_model_layer_count(plan->model);
    assert_string_equal(coh_layer_class(coh_model_layer(plan->model, layers - 2)), "Dense");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(long_integers_stay_apart),
        scratch_test(spellings_of_a_category_or_class_are_one),
        scratch_test(dates_are_read_as_strftime_writes_them),
        scratch_test(a_date_gives_a_trend_a_season_and_a_weekday),
        scratch_test(day_and_month_are_not_guessed),
        scratch_test(a_far_out_row_neither_spoils_nor_throws_a_regression),
        scratch_test(held_out_rows_do_not_shape_the_model),
        scratch_test(old_defaults_take_all_rows_and_no_dates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
