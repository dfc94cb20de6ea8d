/* Sources that can be read in any order, and decoders. */
#include "data/sources/source.h"

#include "base/random.h"
#include "data/cursor.h"
#include "data/iterator_state.h"

#include <inttypes.h>

coh_status indexed_draw(cursor *self, row_list *rows) {
    const int64_t position = self->drawn * self->setup.shards + self->setup.shard;
    if (self->dataset->cardinality != COH_ENDLESS && position >= self->dataset->cardinality)
        return COH_END;
    self->drawn++;
    return rows_push(rows, (row_ref){position, self->epoch, NULL});
}

coh_status indexed_keep_row(const coh_dataset *self, iterator_state *positions, row_ref *row) {
    (void)positions;
    return self->cardinality < 0 || row->position < self->cardinality ? COH_OK
                                                                      : iterator_state_fail();
}

static coh_status read_request(const coh_dataset *self, const row_ref *rows, int64_t count,
                               coh_tensor *values) {
    coh_tensor inputs[COH_MAX_COLUMNS];
    if (self->input)
        TRY(dataset_read(self->input, rows, count, inputs));
    const row_request request = {self, rows, count, self->input ? inputs : NULL, values};
    return ((row_reader)self->reader)(&request);
}

static const stage indexed = {
    .is_indexed = true, .draw = indexed_draw, .read = read_request, .keep_row = indexed_keep_row};
static const stage decoder = {.read = read_request};

static coh_dataset *with_reader(coh_dataset *self, row_reader read, void *state) {
    if (!self) {
        coh_object_release(state);
        return NULL;
    }
    self->reader = (void (*)(void))read;
    self->state = state;
    dataset_set_key(self);
    return self;
}

coh_dataset *source_indexed(row_reader read, void *state, schema *columns, int64_t rows,
                            const char *description) {
    coh_dataset *self = with_reader(dataset_source(&indexed, columns, description), read, state);
    if (!self)
        return NULL;
    self->cardinality = rows;
    self->walk.units = rows > 0 ? rows : 0;
    if (rows == COH_ENDLESS)
        dataset_set_facts(self, "rows without end");
    else
        dataset_set_facts(self, "%" PRId64 " rows", rows);
    return self;
}

coh_dataset *source_decoder(coh_dataset *input, const char *name, row_reader read, void *state,
                            schema *columns) {
    coh_dataset *self = columns ? dataset_after(input, &decoder) : NULL;
    self = with_reader(dataset_set_schema(self, columns), read, state);
    if (self)
        self->name = name;
    return self;
}

uint64_t request_key(const row_request *request, int64_t index) {
    const row_ref *row = &request->rows[index];
    return random_fold(random_fold(request->dataset->key, row->pass), row->position);
}

row_text request_place(const row_request *request, int64_t index) {
    return dataset_place(request->dataset, &request->rows[index]);
}
