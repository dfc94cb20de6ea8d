#include "parameter_server/batches.h"

#include "base/error.h"

static coh_status start_pass(batches *self, int64_t pass) {
    self->pass = pass;
    self->position = 0;
    return coh_iterator_restart(self->iterator, pass);
}

static coh_status read_named(batches *self, const assignment *task, coh_tensor *element) {
    if (task->pass != self->pass || task->position < self->position)
        TRY(start_pass(self, task->pass));
    const int64_t distance = task->position - self->position;
    self->position = task->position + 1;
    TRY(coh_iterator_skip(self->iterator, distance));
    return coh_next(self->iterator, element);
}

static coh_status read_own(batches *self, const coh_dataset *data, coh_tensor *element) {
    coh_status status = coh_next(self->iterator, element);
    if (status == COH_END && self->position > 0) {
        TRY(start_pass(self, self->pass + 1));
        status = coh_next(self->iterator, element);
    }
    self->position += status == COH_OK;
    return status == COH_END ? coh_fail(COH_ERROR_DATA, "%s is empty: it gives no batch",
                                        coh_dataset_description(data))
                             : status;
}

coh_status batches_read(batches *self, const routine *source, const assignment *task,
                        coh_tensor *inputs) {
    if (!source->data)
        return COH_OK;
    if (!self->iterator)
        self->iterator = coh_keep(coh_iterate(source->data));
    if (!self->iterator)
        return error_pending();
    coh_tensor element[COH_MAX_COLUMNS];
    const coh_status status = source->has_own_data ? read_own(self, source->data, element)
                                                   : read_named(self, task, element);
    for (int i = 0; status == COH_OK && i < source->column_count; i++)
        inputs[i] = element[source->columns[i]];
    return status;
}

void batches_close(batches *self) {
    coh_release(self->iterator);
}
