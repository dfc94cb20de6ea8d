#include "data/dataset.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"

#include <cohort/workers.h>

#include <inttypes.h>

DEFINE_OPTIONS(iterate, .epoch = 0);

void cursor_start(cursor *self, uint64_t epoch) {
    for (; self; self = self->input) {
        self->epoch = epoch;
        self->drawn = 0;
        if (self->dataset->stage->start) {
            self->dataset->stage->start(self);
            return;
        }
    }
}

int64_t cursor_draw(cursor *self, int64_t *positions) {
    while (!self->dataset->stage->draw)
        self = self->input;
    return self->dataset->stage->draw(self, positions);
}

coh_status dataset_read(const coh_dataset *self, const int64_t *positions, int64_t rows,
                        coh_tensor *values) {
    while (!self->stage->read)
        self = self->input;
    return self->stage->read(self, positions, rows, values);
}

static void destroy(void *pointer) {
    coh_iterator *self = pointer;
    for (int i = 0; self->parts && i < self->dataset->part_count; i++)
        coh_object_release(self->parts[i]);
    memory_free(self->parts);
    coh_object_release(self->dataset);
    coh_object_release(self->positions);
}

static storage *allocate_positions(const coh_dataset *dataset) {
    double count = (double)dataset_width(dataset);
    for (const coh_dataset *part = dataset; part; part = part->input)
        count += (double)part->buffer_size * (double)dataset_width(part);
    const error_mark mark = error_mark_now();
    storage *positions = NULL;
    if (count > (double)SHAPE_MAX_ELEMENTS)
        coh_fail(COH_ERROR_MEMORY, "they are too large for any memory");
    else
        positions = storage_new((size_t)count * sizeof(int64_t));
    error_add_context(mark, "%s: its batches and shuffle buffers",
                      coh_dataset_description(dataset));
    return positions;
}

static void link_cursors(coh_iterator *self) {
    int64_t *room = (int64_t *)self->positions->data + dataset_width(self->dataset);
    cursor *at = self->cursors;
    for (const coh_dataset *part = self->dataset; part; part = part->input, at++) {
        *at = (cursor){.dataset = part, .input = part->input ? at + 1 : NULL, .buffer = room};
        room += part->buffer_size * dataset_width(part);
    }
}

static coh_iterator *iterator_new(coh_dataset *dataset);

static coh_status add_parts(coh_iterator *self) {
    self->parts = memory_new(self->dataset->part_count, sizeof(coh_iterator *));
    if (!self->parts)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < self->dataset->part_count; i++) {
        self->parts[i] = coh_object_keep(iterator_new(self->dataset->parts[i]));
        if (!self->parts[i])
            return error_pending();
    }
    return COH_OK;
}

static coh_iterator *iterator_new(coh_dataset *dataset) {
    size_t stages = 1;
    for (const coh_dataset *part = dataset->input; part; part = part->input)
        stages++;
    coh_iterator *self = scope_adopt(object_new(sizeof *self + stages * sizeof(cursor), destroy));
    if (!self)
        return NULL;
    self->dataset = coh_object_keep(dataset);
    if (dataset->strategy)
        return iterator_settle(self, add_parts(self)) == COH_OK ? self : NULL;
    self->positions = allocate_positions(dataset);
    if (!self->positions)
        return NULL;
    link_cursors(self);
    return self;
}

coh_iterator *coh_iterate_with(coh_dataset *dataset, const coh_iterate_options *options) {
    if (!dataset) {
        error_invalid("a dataset");
        return NULL;
    }
    coh_iterator *self = iterator_new(dataset);
    return coh_iterator_restart(self, iterate_options(options).epoch) == COH_OK ? self : NULL;
}

coh_status coh_iterator_restart(coh_iterator *iterator, int64_t epoch) {
    if (!iterator)
        return error_invalid("an iterator");
    if (coh_is_tracing())
        return coh_fail(COH_ERROR_ARGUMENT, "iterate: a traced function would start the iterator "
                                            "only once, not at each call; start it outside");
    if (epoch < 0)
        return coh_fail(COH_ERROR_ARGUMENT, "iterate: epochs count from 0, not %" PRId64, epoch);
    if (!iterator->parts)
        cursor_start(iterator->cursors, epoch);
    for (int i = 0; iterator->parts && i < iterator->dataset->part_count; i++)
        cursor_start(iterator->parts[i]->cursors, epoch);
    return COH_OK;
}

coh_status iterator_settle(const coh_iterator *self, coh_status status) {
    if (status == COH_OK || status == COH_END || !self->dataset->strategy)
        return status;
    return coh_workers_settle(self->dataset->strategy, status);
}

static coh_status read_next(coh_iterator *self, coh_tensor *element) {
    if (coh_is_tracing())
        return coh_fail(COH_ERROR_ARGUMENT,
                        "next: a traced function would keep this one element for all its calls; "
                        "draw it outside and pass it as an argument, or use coh_loop");
    const coh_dataset *dataset = self->dataset;
    if (dataset->stage->next)
        return dataset->stage->next(self, element);
    int64_t *positions = self->positions->data;
    const int64_t rows = cursor_draw(self->cursors, positions);
    if (!rows)
        return COH_END;
    TRY(dataset_read(dataset, positions, rows, element));
    return dataset->batch_size ? COH_OK : schema_take_row(dataset->schema, element, 0, element);
}

coh_status coh_next(coh_iterator *iterator, coh_tensor *element) {
    if (!iterator || !element)
        return error_invalid(iterator ? "the place for an element" : "an iterator");
    const coh_status status = read_next(iterator, element);
    for (int i = 0; status != COH_OK && i < iterator->dataset->schema->count; i++)
        element[i] = INVALID_TENSOR;
    return iterator_settle(iterator, status);
}
