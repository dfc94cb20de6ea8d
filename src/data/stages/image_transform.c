#include "data/stages/image_transform.h"

#include "base/error.h"
#include "data/cursor.h"

#include <string.h>

typedef struct batch_job {
    const row_request *request;
    const char *from;
    char *to;
    size_t from_bytes, to_bytes; /* of a row */
} batch_job;

static coh_status make_row(void *context, int64_t index) {
    const batch_job *job = context;
    const image_transform *self = job->request->dataset->state;
    return self->make(self, job->request, index,
                      job->from ? job->from + index * job->from_bytes : NULL,
                      job->to + index * job->to_bytes);
}

coh_status image_transform_fill(const row_request *request, bool is_costly) {
    const image_transform *self = request->dataset->state;
    const column *made = &request->dataset->schema->columns[self->column];
    const tensor *values = column_new_rows(made, request->count);
    if (!values)
        return error_pending();
    request->values[self->column] = values->handle;
    batch_job job = {
        .request = request, .to = values->storage->data, .to_bytes = column_row_bytes(made)};
    if (!self->list) {
        job.from = coh_data(request->inputs[self->column]);
        job.from_bytes = column_row_bytes(&(column){.row = self->from});
        if (!job.from)
            return error_pending();
    }
    return parallel_try(is_costly ? coh_threads() : 1, request->count, make_row, &job);
}

int image_transform_column(const coh_dataset *dataset, const char *name,
                           bool (*fits)(const coh_spec *), const char *wanted) {
    if (!check_given(dataset, "the dataset"))
        return -1;
    for (int i = 0; i < dataset->schema->count; i++)
        if ((!name || strcmp(coh_dataset_column_name(dataset, i), name) == 0) &&
            fits(&dataset->schema->columns[i].row))
            return i;
    coh_fail(COH_ERROR_SHAPE, "%s: has no column%s%s%s that holds %s",
             coh_dataset_description(dataset), name ? " \"" : "", name ? name : "",
             name ? "\"" : "", wanted);
    return -1;
}

static void destroy_stage(void *self) {
    coh_object_release(((image_transform *)self)->list);
}

image_transform *image_transform_new(const image_transform *settings) {
    image_transform *self = object_new(sizeof *self, destroy_stage);
    if (!self)
        return NULL;
    const size_t start = offsetof(image_transform, make);
    memcpy((char *)self + start, (const char *)settings + start, sizeof *self - start);
    self->options.column = NULL;
    coh_object_keep(self->list);
    return self;
}

static coh_status read_changed(const row_request *request) {
    const image_transform *self = request->dataset->state;
    memcpy(request->values, request->inputs, request->dataset->schema->count * sizeof(coh_tensor));
    return image_transform_fill(request, self->from.dtype == COH_STRING);
}

coh_dataset *image_transform_add(coh_dataset *input, const char *name, image_transform settings,
                                 coh_spec row) {
    settings.from = input->schema->columns[settings.column].row;
    image_transform *self = image_transform_new(&settings);
    schema *columns = self ? schema_copy(input->schema) : NULL;
    if (columns)
        columns->columns[settings.column].row = row;
    coh_dataset *changed = source_decoder(input, name, read_changed, self, columns);
    if (changed)
        changed->walk.is_random |= settings.is_random || settings.options.random_area > 0;
    return changed;
}
