/* The stage that makes each run of consecutive rows one row, with a later row's targets. A window
 * is known by its number alone, so shuffling and saving it cost no more than for any row. */
#include "base/options.h"
#include "data/cursor.h"
#include "data/stages/each_row.h"

#include <inttypes.h>

DEFINE_OPTIONS(windows, COH_WINDOWS_DEFAULTS);

typedef struct window {
    object base;
    int64_t length, shift;
    int64_t target; /* its row, counted from the window's first */
} window;

static bool is_windowed(const column *self) {
    return self->role != COH_ROLE_TARGET && self->role != COH_ROLE_WEIGHT;
}

static bool has_targets(const schema *columns) {
    for (int i = 0; i < columns->count; i++)
        if (!is_windowed(&columns->columns[i]))
            return true;
    return false;
}

/* Reads `length` rows for each window, from its row `first` on. */
static coh_status read_runs(const coh_dataset *self, const row_ref *windows, int64_t count,
                            int64_t first, int64_t length, coh_tensor *values) {
    const window *state = self->state;
    row_ref *rows = scoped_memory(count * length, sizeof *rows);
    if (!rows)
        return COH_ERROR_MEMORY;
    for (int64_t i = 0; i < count * length; i++) {
        const row_ref *whole = &windows[i / length];
        rows[i] = (row_ref){whole->position * state->shift + first + i % length, whole->pass, NULL};
    }
    return dataset_read(self->input, rows, count * length, values);
}

static coh_status read_windows(const coh_dataset *self, const row_ref *rows, int64_t count,
                               coh_tensor *values) {
    const window *state = self->state;
    coh_tensor runs[COH_MAX_COLUMNS];
    TRY(read_runs(self, rows, count, 0, state->length, runs));
    if (has_targets(self->schema))
        TRY(read_runs(self, rows, count, state->target, 1, values));
    for (int i = 0; i < self->schema->count; i++) {
        const column *made = &self->schema->columns[i];
        if (!is_windowed(made))
            continue;
        const coh_shape shape = shape_insert(&made->row.shape, 0, count);
        values[i] = tensor_handle(column_view(made, tensor_get(runs[i])->storage, 0, &shape));
        if (!values[i].id)
            return error_pending();
    }
    return COH_OK;
}

static row_text place_window(const coh_dataset *self, const row_ref *row) {
    const window *state = self->state;
    return dataset_place(self->input, &(row_ref){row->position * state->shift, row->pass, NULL});
}

static const stage window_stage = {.name = "windows",
                                   .is_indexed = true,
                                   .draw = indexed_draw,
                                   .read = read_windows,
                                   .keep_row = indexed_keep_row,
                                   .place = place_window};

static bool is_indexed(const coh_dataset *rows) {
    while (!rows->stage->draw)
        rows = rows->input;
    return rows->stage->is_indexed;
}

static coh_status check(const coh_dataset *dataset, int64_t length,
                        const coh_windows_options *options) {
    if (!dataset)
        return error_invalid("a dataset");
    TRY(dataset_check_not_distributed(dataset));
    if (length < 1 || length > INT32_MAX || options->shift < 1 || options->horizon < 0 ||
        options->horizon > INT32_MAX)
        return coh_fail(COH_ERROR_ARGUMENT, "windows: the length and the shift must be at least 1, "
                                            "and the horizon at least 0");
    if (dataset->batch_size || dataset->cardinality == COH_ENDLESS)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "windows: it must come before coh_batch and an endless coh_repeat");
    return COH_OK;
}

static coh_status add_axis(column *self, int64_t length) {
    return column_declare(self,
                          &(coh_spec){self->row.dtype, shape_insert(&self->row.shape, 0, length)});
}

coh_dataset *coh_windows_with(coh_dataset *dataset, int64_t length,
                              const coh_windows_options *given) {
    const coh_windows_options options = windows_options(given);
    if (check(dataset, length, &options) != COH_OK)
        return NULL;
    coh_dataset *rows = is_indexed(dataset) ? dataset : coh_cache(dataset);
    coh_dataset *self = dataset_after(rows, &window_stage);
    window *state = self ? object_new(sizeof *state, NULL) : NULL;
    if (!state)
        return NULL;
    self->state = state;
    state->length = length;
    state->shift = options.shift;
    state->target = length - 1 + (has_targets(rows->schema) ? options.horizon : 0);
    if (rows->cardinality <= state->target)
        return FAIL_NULL(COH_ERROR_DATA, "%s has %" PRId64 " rows, but one window needs %" PRId64,
                         coh_dataset_description(rows), rows->cardinality, state->target + 1);
    self->cardinality = self->walk.units =
        (rows->cardinality - state->target - 1) / state->shift + 1;
    dataset_set_facts(self, "(%" PRId64 ", horizon %" PRId64 ", shift %" PRId64 ")", length,
                      options.horizon, options.shift);
    if (!dataset_set_schema(self, schema_copy(rows->schema)))
        return NULL;
    for (int i = 0; i < self->schema->count; i++)
        if (is_windowed(&self->schema->columns[i]) &&
            add_axis(&self->schema->columns[i], length) != COH_OK)
            return NULL;
    return self;
}
