/* The source whose rows a user's function makes. */
#include "base/options.h"
#include "data/cursor.h"
#include "data/stages/each_row.h"
#include "data/user_code.h"

#include <inttypes.h>
#include <string.h>

typedef struct callback {
    user_code code;
    coh_row_function function;
} callback;

/* Where the length is unknown, only making a row shows that there is one. It is then held, so that
 * it is made once. A restored row holds nothing, and is made again. */
typedef struct made_row {
    object base;
    int count;
    coh_tensor values[];
} made_row;

DEFINE_OPTIONS(row, COH_ROW_DEFAULTS);

static void destroy_row(void *pointer) {
    made_row *self = pointer;
    for (int i = 0; i < self->count; i++)
        coh_release(self->values[i]);
}

static coh_status call(const coh_dataset *self, int64_t index, coh_tensor *row) {
    callback *state = self->state;
    const error_mark entered = user_code_enter(&state->code);
    const coh_status returned = state->function(index, row, state->code.user);
    coh_status status = user_code_leave(&state->code, entered);
    if (status == COH_OK && returned != COH_OK && returned != COH_END)
        status = coh_fail(returned, "it failed without a message");
    for (int i = 0; status == COH_OK && returned == COH_OK && i < self->schema->count; i++)
        status = column_check(&self->schema->columns[i], -1, row[i]);
    error_add_context(entered, "%s: row %" PRId64, self->description, index);
    return status == COH_OK ? returned : status;
}

static coh_status make_row(const row_request *request, int64_t index, coh_tensor *row) {
    const row_ref *wanted = &request->rows[index];
    const made_row *made = wanted->held;
    if (made) {
        memcpy(row, made->values, made->count * sizeof *row);
        return COH_OK;
    }
    const coh_status status = call(request->dataset, wanted->position, row);
    if (status != COH_END)
        return status;
    return coh_fail(COH_ERROR_DATA, "%s should exist, but the function gave COH_END",
                    request_place(request, index).text);
}

static coh_status read_request(const row_request *request) {
    return request_each_row(request, make_row,
                            ((const callback *)request->dataset->state)->code.parallel);
}

static coh_status read_rows(const coh_dataset *self, const row_ref *rows, int64_t count,
                            coh_tensor *values) {
    return read_request(&(row_request){self, rows, count, NULL, values});
}

static coh_status try_row(cursor *self, row_list *rows) {
    const int columns = self->dataset->schema->count;
    made_row *made =
        scope_adopt(object_new(sizeof *made + columns * sizeof(coh_tensor), destroy_row));
    if (!made)
        return COH_ERROR_MEMORY;
    const int64_t position = self->drawn * self->setup.shards + self->setup.shard;
    const coh_status status = call(self->dataset, position, made->values);
    self->drawn += status != COH_END;
    TRY(status);
    for (; made->count < columns; made->count++)
        coh_keep(made->values[made->count]);
    return rows_push(rows, (row_ref){position, self->epoch, coh_object_keep(made)});
}

static coh_status draw_row(cursor *self, row_list *rows) {
    bool *has_ended = self->work;
    while (!*has_ended) {
        const error_mark mark = error_mark_now();
        const coh_status status = IN_SCOPE(try_row(self, rows));
        *has_ended = status == COH_END;
        if (status != COH_ERROR_DATA || !self->setup.skips_damage)
            return status;
        damage_note(self->setup.damage, mark);
    }
    return COH_END;
}

static coh_status keep_nothing(const coh_dataset *self, iterator_state *positions, row_ref *row) {
    (void)self, (void)positions, (void)row;
    return COH_OK;
}

static const stage open_ended = {.name = "a callback's rows",
                                 .work_size = sizeof(bool),
                                 .draw = draw_row,
                                 .read = read_rows,
                                 .keep_row = keep_nothing};

static coh_status declare_columns(schema *columns, const coh_spec *specs,
                                  const coh_row_options *options) {
    for (int i = 0; i < columns->count; i++) {
        const coh_role by_place = i ? COH_ROLE_TARGET : COH_ROLE_INPUT;
        const coh_role usual = options->names ? COH_ROLE_BY_NAME : by_place;
        TRY(schema_label(columns, i, options->roles ? options->roles[i] : usual,
                         options->names ? options->names[i] : NULL));
        TRY(column_declare(&columns->columns[i], &specs[i]));
    }
    return COH_OK;
}

coh_dataset *coh_dataset_from_callback_with(coh_row_function function, const coh_spec *specs,
                                            int columns, const coh_row_options *given) {
    static const char description[] = "the callback's dataset";
    const coh_row_options options = row_options(given);
    const char *missing = specs ? NULL : "the list of specs";
    callback *state = user_code_new(sizeof *state, options.user, options.release,
                                    function ? missing : "the row function");
    if (!state)
        return NULL;
    state->function = function;
    state->code.parallel = options.parallel;
    coh_dataset *self = NULL;
    if (options.rows < COH_UNKNOWN_CARDINALITY) {
        coh_fail(COH_ERROR_ARGUMENT, "a dataset cannot have %" PRId64 " rows", options.rows);
    } else if (options.rows != COH_UNKNOWN_CARDINALITY) {
        self = source_indexed(read_request, coh_object_keep(state), schema_new(columns),
                              options.rows, description);
    } else {
        self = dataset_source(&open_ended, schema_new(columns), description);
        if (self) {
            self->state = coh_object_keep(state);
            self->cardinality = COH_UNKNOWN_CARDINALITY;
        }
    }
    return self && declare_columns(self->schema, specs, &options) == COH_OK ? self : NULL;
}
