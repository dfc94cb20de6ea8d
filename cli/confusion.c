#include "confusion.h"

#include "messages.h"

#include <inttypes.h>
#include <math.h>

enum { WIDEST_MATRIX = 30 };

typedef struct class_score {
    const char *name; /* NULL if the class has only its number */
    int64_t rows;
    double precision, recall; /* NaN without rows to judge by */
} class_score;

static class_score score_of(const coh_model *model, coh_tensor matrix, int index) {
    const int64_t *counts = coh_data(matrix), classes = coh_dim(matrix, 0);
    int64_t rows = 0, guesses = 0;
    for (int64_t other = 0; other < classes; other++) {
        rows += counts[index * classes + other];
        guesses += counts[other * classes + index];
    }
    const double right = (double)counts[index * classes + index];
    const bool is_named = index < coh_model_class_count(model, 0);
    return (class_score){is_named ? coh_model_class_name(model, 0, index) : NULL, rows,
                         guesses ? right / (double)guesses : NAN,
                         rows ? right / (double)rows : NAN};
}

static void print_share(double share, int width) {
    if (isnan(share))
        printf("  %*s", width, "-");
    else
        printf("  %*.4f", width, share);
}

/* Names come last, so that the columns line up whatever their letters are. */
static void end_with_name(const char *name) {
    printf("%s%s\n", name ? "  " : "", printable(name).text);
}

static void print_matrix(const coh_model *model, coh_tensor matrix) {
    const int64_t *counts = coh_data(matrix), classes = coh_dim(matrix, 0);
    int width = 2;
    for (int64_t i = 0; i < classes * classes; i++) {
        const int digits = snprintf(NULL, 0, "%" PRId64, counts[i]);
        width = digits > width ? digits : width;
    }
    printf("\nConfusion matrix: a row for each true class, a column for each predicted one\n%5s",
           "");
    for (int guess = 0; guess < classes; guess++)
        printf("  %*d", width, guess);
    putchar('\n');
    for (int truth = 0; truth < classes; truth++) {
        printf("%5d", truth);
        for (int guess = 0; guess < classes; guess++)
            printf("  %*" PRId64, width, counts[truth * classes + guess]);
        end_with_name(score_of(model, matrix, truth).name);
    }
}

void confusion_print(const coh_model *model, coh_tensor matrix) {
    const int64_t classes = coh_dim(matrix, 0);
    if (classes <= WIDEST_MATRIX)
        print_matrix(model, matrix);
    else
        printf("\nThe confusion matrix is too wide to show; --json --per-class has it\n");
    printf("\nclass  precision  recall  %8s\n", "rows");
    for (int i = 0; i < classes; i++) {
        const class_score score = score_of(model, matrix, i);
        printf("%5d", i);
        print_share(score.precision, 9);
        print_share(score.recall, 6);
        printf("  %8" PRId64, score.rows);
        end_with_name(score.name);
    }
}

void confusion_add_to_json(json_line *line, const coh_model *model, coh_tensor matrix) {
    const int64_t *counts = coh_data(matrix), classes = coh_dim(matrix, 0);
    json_line_key(line, "confusion_matrix");
    for (int64_t i = 0; i < classes * classes; i++)
        fprintf(line->stream, "%s%" PRId64, !i ? "[[" : i % classes ? ", " : "], [", counts[i]);
    fputs("]]", line->stream);
    json_line_key(line, "classes");
    for (int i = 0; i < classes; i++) {
        const class_score score = score_of(model, matrix, i);
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        json_line entry = {.stream = line->stream};
        fputs(i ? "}, " : "[", line->stream);
        json_line_text(&entry, "name", score.name ? score.name : number);
        json_line_number(&entry, "precision", score.precision);
        json_line_number(&entry, "recall", score.recall);
        json_line_integer(&entry, "rows", score.rows);
    }
    fputs("}]", line->stream);
}
