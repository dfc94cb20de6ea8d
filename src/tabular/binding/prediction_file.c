/* Predictions that go to a file batch by batch, so that memory does not grow with the rows. */
#include "tabular/binding/predictions.h"

#include "base/error.h"
#include "base/options.h"
#include "data/cursor.h"
#include "formats/archive.h"
#include "formats/csv.h"
#include "formats/npy.h"

#include <cohort/train.h>

#include <inttypes.h>

DEFINE_OPTIONS(predict_to_file, .batches = NULL);

enum { USUAL_BATCH = 32 };

typedef struct writer {
    coh_model *model;
    const char *path;
    coh_predict_to_file_options options;
    int count;
    const char *names[COH_MAX_COLUMNS];
    FILE *streams[COH_MAX_COLUMNS]; /* one for each output of an .npz, and else just one */
    coh_shape shapes[COH_MAX_COLUMNS];
    coh_prediction_function take;
    prediction_report report;
    int64_t rows, written;
    bool has_run;
} writer;

static coh_status check_streams(const writer *self) {
    for (int i = 0; i < self->count && self->streams[i]; i++)
        if (ferror(self->streams[i]))
            return file_fail(self->path, "write it");
    return COH_OK;
}

/* Counts the batch's rows. */
static coh_status check_shapes(writer *self, const coh_tensor *outputs) {
    for (int i = 0; i < self->count; i++) {
        coh_shape shape = coh_shape_of(outputs[i]);
        shape.dims[0] = self->rows;
        if (self->written && !shape_equal(&shape, &self->shapes[i]))
            return coh_fail(COH_ERROR_SHAPE, "the output \"%s\" differs in shape between batches",
                            self->names[i]);
        self->shapes[i] = shape;
    }
    self->written += coh_dim(outputs[0], 0);
    return check_streams(self);
}

static coh_status take_arrays(const coh_tensor *outputs, void *user) {
    writer *self = user;
    const bool is_first = !self->written;
    TRY(check_shapes(self, outputs));
    for (int i = 0; i < self->count; i++) {
        npy_image image;
        TRY(npy_describe(outputs[i], self->rows, &image));
        fwrite(image.header, 1, is_first ? image.header_size : 0, self->streams[i]);
        fwrite(image.data, 1, image.data_size, self->streams[i]);
    }
    return COH_OK;
}

static coh_status take_numbers(const coh_tensor *outputs, void *user) {
    writer *self = user;
    const bool has_header = !self->written && self->count > 1;
    TRY(check_shapes(self, outputs));
    return csv_write_tensors(self->streams[0], has_header ? self->names : NULL, outputs,
                             self->count);
}

static coh_status take_report(const coh_tensor *outputs, void *user) {
    writer *self = user;
    TRY(check_shapes(self, outputs));
    return prediction_report_add(&self->report, self->streams[0], outputs);
}

static coh_status take_nothing(const coh_tensor *outputs, void *user) {
    (void)outputs;
    const failure *earlier = user;
    return failure_raise(earlier);
}

static coh_status predict(writer *self, coh_prediction_function take, void *user) {
    self->has_run = true;
    return coh_predict_each(self->model, self->options.batches, take, user,
                            .verbose = self->options.verbose);
}

static coh_status write_all(FILE *stream, void *context) {
    writer *self = context;
    self->streams[0] = stream;
    TRY(predict(self, self->take, self));
    if (!self->written || (self->rows >= 0 && self->written != self->rows))
        return coh_fail(COH_ERROR_DATA, "%s gave %" PRId64 " rows to predict",
                        self->report.table->path, self->written);
    return COH_OK;
}

/* A zip holds one array after the other, so each is collected in a file of its own first. */
static coh_status write_npz(writer *self) {
    archive_member members[COH_MAX_COLUMNS];
    coh_status status = COH_OK;
    for (int i = 0; status == COH_OK && i < self->count; i++) {
        members[i] =
            (archive_member){.name = scope_adopt_text(memory_format("%s.npy", self->names[i])),
                             .file = self->streams[i] = file_open_scratch(self->path)};
        status = members[i].name && members[i].file ? COH_OK : error_pending();
    }
    if (status == COH_OK)
        status = write_all(self->streams[0], self);
    for (int i = 0; status == COH_OK && i < self->count; i++)
        if (fflush(self->streams[i]) != 0 || ferror(self->streams[i]))
            status = file_fail(self->path, "write a temporary file for it");
    if (status == COH_OK)
        status = archive_write(self->path, members, self->count);
    for (int i = 0; i < self->count && self->streams[i]; i++)
        fclose(self->streams[i]);
    return status;
}

static bool ends_with(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, ending) == 0;
}

static coh_status write_file(writer *self) {
    if (ends_with(self->path, ".csv")) {
        /* Arrays go in and arrays come out, unless there are names to give. */
        const bool is_plain = self->report.table->kind == COH_TABLE_ARRAYS && !self->report.id &&
                              !coh_model_class_count(self->model, 0);
        self->take = is_plain ? take_numbers : take_report;
        return file_replace_with(self->path, write_all, self);
    }
    const bool is_npz = ends_with(self->path, ".npz");
    if (!is_npz && (self->count > 1 || !ends_with(self->path, ".npy")))
        return coh_fail(COH_ERROR_ARGUMENT,
                        "%s: predictions go to a .csv, an .npz or, of one output, a .npy",
                        self->path);
    self->take = take_arrays;
    if ((self->rows = coh_dataset_count(self->report.rows)) < 0)
        return error_pending();
    return is_npz ? write_npz(self) : file_replace_with(self->path, write_all, self);
}

coh_status coh_predict_to_file_with(coh_model *model, const coh_table *table, coh_dataset *rows,
                                    const char *path, const coh_predict_to_file_options *options) {
    if (!model || !table || !rows)
        return error_invalid(model ? "the data" : "the model");
    writer *self = memory_new(1, sizeof *self);
    if (!self)
        return COH_ERROR_MEMORY;
    *self = (writer){model, path, predict_to_file_options(options), coh_model_output_count(model),
                     .rows = -1};
    const coh_scope scope = coh_scope_begin();
    const error_mark mark = error_mark_now();
    if (!self->options.batches)
        self->options.batches = coh_batch(rows, USUAL_BATCH);
    coh_status status = prediction_report_start(&self->report, model, table, rows);
    for (int i = 0; status == COH_OK && i < self->count; i++)
        self->names[i] = coh_model_output_name(model, i);
    if (status == COH_OK && path)
        status = write_file(self);
    /* The other workers wait in this call, and learn of a failure through it. */
    if (!self->has_run) {
        failure earlier = {0};
        failure_take(&earlier, status, mark);
        status = predict(self, take_nothing, &earlier);
        status = status == COH_OK ? failure_raise(&earlier) : status;
    }
    coh_scope_end(scope);
    memory_free(self);
    return status;
}
