#include "tabular/binding/predictions.h"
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

static void write_title(FILE *stream, const prediction_report *self, const predicted *output,
                        const char *word) {
    char title[300];
    const bool has_prefix = coh_model_output_count(self->model) > 1 || !output->is_class;
    snprintf(title, sizeof title, "%s%s%s", has_prefix ? output->name : "",
             has_prefix && *word ? "_" : "", word);
    fputc(',', stream);
    csv_write_text(stream, title);
}

static void write_header(FILE *stream, const prediction_report *self, const predicted *outputs,
                         int count) {
    const bool is_images = self->table->kind == COH_TABLE_IMAGES;
    fputs(is_images ? "file" : self->file_column >= 0 ? "file,row" : "row", stream);
    if (self->id) {
        fputc(',', stream);
        csv_write_text(stream, self->id);
    }
    for (const predicted *each = outputs; each < outputs + count; each++) {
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
    if (isnan(probability)) { /* as from a NaN among the inputs, which has no likeliest class */
        fputs(",nan", stream);
        return;
    }
    if (chosen < list_length(self->classes))
        csv_write_text(stream, list_text(self->classes, (int)chosen));
    else
        fprintf(stream, "%" PRId64, chosen);
    fprintf(stream, ",%s", describe_element(COH_FLOAT32, &(float){(float)probability}, 0).text);
}

/* A window goes by its last row. */
static const char *last_text(coh_tensor texts) {
    return coh_text(texts, coh_size(texts) - 1);
}

static coh_status write_origin(FILE *stream, const prediction_report *self) {
    const coh_table *table = self->table;
    coh_tensor element[COH_MAX_COLUMNS];
    const coh_status status = self->origins ? coh_next(self->origins, element) : COH_OK;
    const bool is_images = table->kind == COH_TABLE_IMAGES;
    if (status == COH_END || (is_images && self->written >= (int64_t)table->images.count))
        return coh_fail(COH_ERROR_SHAPE, "%s has fewer rows than predictions", table->path);
    TRY(status);
    const char *file = self->file_column >= 0 ? last_text(element[self->file_column])
                       : is_images            ? table->images.items[self->written]
                                              : "";
    const char *id = self->id ? last_text(element[self->id_column]) : "";
    const int64_t *numbers =
        self->row_column >= 0 ? coh_data(element[self->row_column]) : &self->written;
    if (!file || !id || !numbers)
        return error_pending();
    if (*file)
        csv_write_text(stream, text_show_path(file).text);
    if (!is_images)
        fprintf(stream, "%s%" PRId64, *file ? "," : "",
                self->row_column >= 0 ? numbers[coh_size(element[self->row_column]) - 1]
                                      : self->written + 1);
    if (self->id) {
        fputc(',', stream);
        csv_write_text(stream, id);
    }
    return COH_OK;
}

coh_status prediction_report_add(prediction_report *self, FILE *stream, const coh_tensor *outputs) {
    predicted described[COH_MAX_COLUMNS];
    const int count = coh_model_output_count(self->model);
    for (int i = 0; i < count; i++)
        TRY(describe_output(self->model, i, outputs[i], &described[i]));
    if (!self->written)
        write_header(stream, self, described, count);
    for (int64_t row = 0; row < coh_dim(outputs[0], 0) && !ferror(stream); row++, self->written++) {
        TRY(IN_SCOPE(write_origin(stream, self)));
        for (int i = 0; i < count; i++)
            write_output(stream, &described[i], row);
        fputc('\n', stream);
    }
    return COH_OK;
}

static int find_origin(const coh_dataset *rows, const char *start) {
    for (int i = 0; i < rows->schema->count; i++)
        if (strncmp(rows->schema->columns[i].name, start, strlen(start)) == 0 &&
            rows->schema->columns[i].role == COH_ROLE_BY_NAME)
            return i;
    return -1;
}

coh_status prediction_report_start(prediction_report *self, const coh_model *model,
                                   const coh_table *table, coh_dataset *rows) {
    *self = (prediction_report){model,
                                table,
                                rows,
                                find_origin(rows, ORIGIN_FILE),
                                find_origin(rows, ORIGIN_ROW),
                                find_origin(rows, ORIGIN_ID),
                                NULL,
                                NULL,
                                0};
    if (coh_model_output_count(model) > COH_MAX_COLUMNS)
        return coh_fail(COH_ERROR_UNSUPPORTED, "the model has over %d outputs", COH_MAX_COLUMNS);
    if (coh_dataset_batch_size(rows))
        return coh_fail(COH_ERROR_ARGUMENT, "give the rows of the predictions before coh_batch");
    if (self->id_column >= 0)
        self->id = rows->schema->columns[self->id_column].name + strlen(ORIGIN_ID);
    if (self->file_column < 0 && self->row_column < 0 && !self->id)
        return COH_OK;
    self->origins = coh_iterate(rows);
    return self->origins ? COH_OK : error_pending();
}

typedef struct whole_report {
    prediction_report report;
    const coh_tensor *outputs;
} whole_report;

static coh_status write_whole(FILE *stream, void *context) {
    whole_report *self = context;
    int64_t rows = coh_dataset_cardinality(self->report.rows);
    for (int i = 0; i < coh_model_output_count(self->report.model); i++) {
        const coh_tensor output = self->outputs[i];
        if (!coh_data(output))
            return error_pending();
        if (!coh_rank(output) || (rows >= 0 && coh_dim(output, 0) != rows))
            return coh_fail(COH_ERROR_SHAPE,
                            "save_predictions: output %d has no row for each of %s", i,
                            self->report.table->path);
        rows = coh_dim(output, 0);
    }
    return prediction_report_add(&self->report, stream, self->outputs);
}

coh_status coh_save_predictions(const char *path, coh_model *model, const coh_table *table,
                                coh_dataset *rows, const coh_tensor *outputs) {
    if (!model || !table || !rows || !outputs)
        return error_invalid(!model ? "the model" : !outputs ? "the list of outputs" : "the data");
    whole_report self = {.outputs = outputs};
    const coh_scope scope = coh_scope_begin();
    coh_status status = prediction_report_start(&self.report, model, table, rows);
    if (status == COH_OK)
        status = file_replace_with(path, write_whole, &self);
    coh_scope_end(scope);
    return status;
}
