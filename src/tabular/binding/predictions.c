/* Predictions as a table for people. */
#include "tabular/binding/binding.h"
#include "train/compile.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/csv.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct predicted {
    const char *name;
    json_object *labels; /* the names that its values had in training, or NULL */
    json_object *classes;
    coh_dtype dtype;
    const void *values;
    int64_t width;
    bool is_class, is_logits;
} predicted;

typedef struct report {
    const coh_table *table;
    coh_dataset *rows;
    int64_t row_count;
    predicted *outputs;
    int output_count;
    int file_column, row_column; /* of `rows`, or -1 */
} report;

static coh_status describe_output(const coh_model *model, int index, coh_tensor values,
                                  predicted *self) {
    if (!(self->values = coh_data(values)))
        return error_pending();
    const coh_shape shape = coh_shape_of(values);
    self->name = coh_model_output_name(model, index);
    json_object *labels = noted_list(model, "labels", self->name);
    self->dtype = coh_dtype_of(values);
    self->width = shape_span(&shape, 1, shape.rank);
    self->labels = list_length(labels) == self->width ? labels : NULL;
    self->classes = noted_list(model, "classes", self->name);

    const label_use use = label_use_of(model, index);
    const bool is_softmax = model_output_activation(model, index) == COH_SOFTMAX;
    self->is_class =
        shape.rank <= 2 && self->width > 0 &&
        (self->classes || use == LABEL_SPARSE || use == LABEL_CATEGORICAL ||
         (use == LABEL_BINARY && self->width == 1) || (use == LABEL_UNUSED && is_softmax));
    self->is_logits = use != LABEL_VALUES && training_output_is_logits(model, index);
    return COH_OK;
}

static void write_title(FILE *stream, const report *self, const predicted *output,
                        const char *word) {
    char title[300];
    const bool has_prefix = self->output_count > 1 || !output->is_class;
    snprintf(title, sizeof title, "%s%s%s", has_prefix ? output->name : "",
             has_prefix && *word ? "_" : "", word);
    fputc(',', stream);
    csv_write_text(stream, title);
}

static void write_header(FILE *stream, const report *self) {
    const bool is_images = self->table->kind == COH_TABLE_IMAGES;
    fputs(is_images ? "file" : self->file_column >= 0 ? "file,row" : "row", stream);
    for (const predicted *each = self->outputs; each < self->outputs + self->output_count; each++) {
        for (int64_t i = 0; i < (each->is_class ? 2 : each->width); i++) {
            char number[24] = "";
            if (each->width > 1)
                snprintf(number, sizeof number, "%" PRId64, i);
            if (each->is_class || !each->labels) {
                write_title(stream, self, each,
                            !each->is_class ? number
                            : i             ? "probability"
                                            : "class");
            } else {
                fputc(',', stream);
                csv_write_text(stream, list_text(each->labels, (int)i));
            }
        }
    }
    fputc('\n', stream);
}

static double value_at(const predicted *self, int64_t row, int64_t index) {
    return element_load(self->dtype, self->values, row * self->width + index);
}

/* The likeliest class and its probability. One output stands for the second of two classes. */
static int64_t choose_class(const predicted *self, int64_t row, double *probability) {
    if (self->width == 1) {
        const double value = value_at(self, row, 0);
        const double second = self->is_logits ? 1 / (1 + exp(-value)) : value;
        *probability = second > 0.5 ? second : 1 - second;
        return second > 0.5;
    }
    int64_t best = 0;
    for (int64_t i = 1; i < self->width; i++)
        best = value_at(self, row, i) > value_at(self, row, best) ? i : best;
    double total = 0;
    for (int64_t i = 0; self->is_logits && i < self->width; i++)
        total += exp(value_at(self, row, i) - value_at(self, row, best));
    *probability = self->is_logits ? 1 / total : value_at(self, row, best);
    return best;
}

static void write_output(FILE *stream, const predicted *self, int64_t row) {
    for (int64_t i = 0; !self->is_class && i < self->width; i++)
        fprintf(stream, ",%s",
                describe_element(self->dtype, self->values, row * self->width + i).text);
    if (!self->is_class)
        return;
    double probability = 0;
    const int64_t chosen = choose_class(self, row, &probability);
    fputc(',', stream);
    if (chosen < list_length(self->classes))
        csv_write_text(stream, list_text(self->classes, (int)chosen));
    else
        fprintf(stream, "%" PRId64, chosen);
    fprintf(stream, ",%s", describe_element(COH_FLOAT32, &(float){(float)probability}, 0).text);
}

static coh_status write_origin(FILE *stream, const report *self, coh_iterator *iterator,
                               int64_t row) {
    if (!iterator && self->table->kind == COH_TABLE_IMAGES)
        csv_write_text(stream, text_show_path(self->table->images.items[row]).text);
    else if (!iterator)
        fprintf(stream, "%" PRId64, row + 1);
    if (!iterator)
        return COH_OK;
    coh_tensor element[COH_MAX_COLUMNS];
    const coh_status status = coh_next(iterator, element);
    if (status == COH_END)
        return coh_fail(COH_ERROR_SHAPE, "%s has fewer rows than predictions", self->table->path);
    TRY(status);
    if (self->file_column >= 0) {
        const char *file = coh_text(element[self->file_column], 0);
        if (!file)
            return error_pending();
        csv_write_text(stream, text_show_path(file).text);
    }
    if (self->row_column >= 0)
        fprintf(stream, "%s%.0f", self->file_column >= 0 ? "," : "",
                coh_item(element[self->row_column]));
    return COH_OK;
}

static coh_status write_report(FILE *stream, void *context) {
    const report *self = context;
    coh_iterator *iterator = NULL;
    if ((self->file_column >= 0 || self->row_column >= 0) && !(iterator = coh_iterate(self->rows)))
        return error_pending();
    write_header(stream, self);
    for (int64_t row = 0; row < self->row_count && !ferror(stream); row++) {
        const coh_scope scope = coh_scope_begin();
        const coh_status status = write_origin(stream, self, iterator, row);
        coh_scope_end(scope);
        TRY(status);
        for (int i = 0; i < self->output_count; i++)
            write_output(stream, &self->outputs[i], row);
        fputc('\n', stream);
    }
    return COH_OK;
}

static int find_origin(const coh_table *table, const coh_dataset *rows, const char *name) {
    for (int i = 0; rows != table->rows && i < coh_dataset_column_count(rows); i++)
        if (coh_dataset_column_role(rows, i) == COH_ROLE_BY_NAME &&
            strcmp(coh_dataset_column_name(rows, i), name) == 0)
            return i;
    return -1;
}

static coh_status prepare(report *self, const coh_model *model, const coh_tensor *outputs) {
    if (coh_dataset_batch_size(self->rows))
        return coh_fail(COH_ERROR_ARGUMENT, "save_predictions: give the rows before coh_batch");
    for (int i = 0; i < self->output_count; i++) {
        TRY(describe_output(model, i, outputs[i], &self->outputs[i]));
        const int64_t rows = coh_rank(outputs[i]) ? coh_dim(outputs[i], 0) : -1;
        const int64_t known = i ? self->row_count : coh_dataset_cardinality(self->rows);
        const bool lacks_images =
            self->table->kind == COH_TABLE_IMAGES && rows > (int64_t)self->table->images.count;
        if (rows < 0 || (known >= 0 && rows != known) || lacks_images)
            return coh_fail(COH_ERROR_SHAPE,
                            "save_predictions: output %d has no row for each of %s", i,
                            self->table->path);
        self->row_count = rows;
    }
    self->file_column = find_origin(self->table, self->rows, "file");
    self->row_column = find_origin(self->table, self->rows, "row");
    return COH_OK;
}

coh_status coh_save_predictions(const char *path, coh_model *model, const coh_table *table,
                                coh_dataset *rows, const coh_tensor *outputs) {
    if (!model || !table || !rows || !outputs)
        return error_invalid(!model ? "the model" : !outputs ? "the list of outputs" : "the data");
    report self = {.table = table, .rows = rows, .output_count = coh_model_output_count(model)};
    self.outputs = memory_new(self.output_count, sizeof *self.outputs);
    coh_status status = self.outputs ? prepare(&self, model, outputs) : COH_ERROR_MEMORY;
    const coh_scope scope = coh_scope_begin();
    if (status == COH_OK)
        status = file_replace_with(path, write_report, &self);
    coh_scope_end(scope);
    memory_free(self.outputs);
    return status;
}
