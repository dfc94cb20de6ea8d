#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "train/callbacks/log_file.h"
#include "train/run.h"

#include <cohort/callbacks.h>
#include <cohort/files.h>

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(csv_logger, COH_CSV_LOGGER_DEFAULTS);

typedef struct csv_logger {
    coh_csv_logger_options options;
    char *path;
    file_names columns;
    log_file file;
    bool idle;    /* on workers other than the chief, and after a failure */
    int rows;     /* the epochs of the history that have been written; -1 before the header */
    int64_t kept; /* the bytes of other runs at the start of the file */
} csv_logger;

static void release(void *user) {
    csv_logger *self = user;
    log_file_close(&self->file);
    file_names_free(&self->columns);
    memory_free(self->path);
    memory_free(self);
}

static coh_status find_columns(csv_logger *self, const coh_run *run) {
    const results *logged = step_results(run->worker);
    file_names_free(&self->columns);
    self->columns = (file_names){0};
    for (size_t i = 0; i < logged->count * (1 + run->is_validated); i++) {
        const char *name = scope_adopt_text(memory_format("%s%s", i < logged->count ? "" : "val_",
                                                          logged->items[i % logged->count].name));
        TRY(name ? file_names_add(&self->columns, name, strlen(name)) : COH_ERROR_MEMORY);
    }
    file_names_sort(&self->columns);
    return COH_OK;
}

static coh_status begin(coh_run *run, void *user) {
    csv_logger *self = user;
    self->rows = -1;
    self->idle = !coh_is_chief(run_strategy(run->model));
    if (self->idle)
        return COH_OK;
    TRY(coh_check_writable(self->path));
    TRY(log_file_open(&self->file, self->path));
    file_facts facts = {0};
    if (self->options.append)
        TRY(file_inspect(self->path, &facts));
    self->kept = facts.type == FILE_REGULAR ? (int64_t)facts.size : 0;
    return find_columns(self, run);
}

static coh_status write_cell(csv_logger *self, const char *text, bool is_last) {
    byte_list *out = &self->file.bytes;
    const bool quoted = strchr(text, self->options.separator) || strpbrk(text, "\"\r\n");
    TRY(bytes_append(out, "\"", quoted));
    for (; *text; text++)
        TRY(bytes_append(out, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1));
    TRY(bytes_append(out, "\"", quoted));
    return bytes_append(out, is_last ? "\n" : &self->options.separator, 1);
}

static coh_status write_row(csv_logger *self, const coh_logs *logs) {
    char text[32];
    snprintf(text, sizeof text, "%" PRId64, coh_logs_epoch(logs));
    TRY(write_cell(self, text, false));
    for (size_t i = 0; i < self->columns.count; i++) {
        snprintf(text, sizeof text, "NA");
        for (int j = 0; j < coh_logs_count(logs); j++)
            if (strcmp(coh_logs_name(logs, j), self->columns.items[i]) == 0)
                text_print(text, sizeof text, "%.9g", coh_logs_value(logs, j));
        TRY(write_cell(self, text, i + 1 == self->columns.count));
    }
    return COH_OK;
}

static coh_status start_file(csv_logger *self) {
    self->rows = 0;
    TRY(log_file_cut(&self->file, (uint64_t)self->kept));
    if (self->file.size)
        return COH_OK;
    TRY(write_cell(self, "epoch", false));
    for (size_t i = 0; i < self->columns.count; i++)
        TRY(write_cell(self, self->columns.items[i], i + 1 == self->columns.count));
    return COH_OK;
}

static coh_status write_history(csv_logger *self, const coh_model *model) {
    if (self->rows < 0)
        TRY(start_file(self));
    for (; self->rows < coh_history_count(model); self->rows++)
        TRY(write_row(self, coh_history(model, self->rows)));
    return log_file_flush(&self->file);
}

static coh_status catch_up(coh_run *run, void *user) {
    csv_logger *self = user;
    const error_mark mark = error_mark_now();
    return self->idle ? COH_OK : log_shrug_off(mark, write_history(self, run->model), &self->idle);
}

static coh_status finish(void *user) {
    log_file_close(&((csv_logger *)user)->file);
    return COH_OK;
}

coh_callback *coh_csv_logger_with(const char *path, const coh_csv_logger_options *given) {
    const coh_csv_logger_options options = csv_logger_options(given);
    if (strchr("\"\r\n", options.separator))
        return FAIL_NULL(COH_ERROR_ARGUMENT,
                         "the CSV log's separator cannot be a quote, a line end or zero");
    csv_logger *self = file_check_path(path) == COH_OK ? memory_new(1, sizeof *self) : NULL;
    if (!self || !(self->path = memory_copy_text(path))) {
        memory_free(self);
        return NULL;
    }
    self->options = options;
    coh_callback *callback =
        coh_callback(.user = self, .release = release, .on_train_begin = begin,
                     .on_resume = catch_up, .on_epoch_end = catch_up, .name = "csv_logger",
                     .state = &self->kept, .state_size = sizeof self->kept);
    if (callback)
        callback->finish = finish;
    return callback;
}
