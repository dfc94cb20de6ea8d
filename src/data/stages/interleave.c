/* The stage that makes a dataset of each row, and draws from several of those in turn. */
#include "base/options.h"
#include "base/random.h"
#include "data/cursor.h"
#include "data/iterator_state.h"
#include "data/user_code.h"
#include "tensor/spans.h"

#include <inttypes.h>

enum { MAX_CYCLE = 1024 };

DEFINE_OPTIONS(interleave, COH_INTERLEAVE_DEFAULTS);

typedef struct opener {
    user_code code;
    coh_dataset_opener open;
    uint64_t seed; /* the maker's, since another thread may open a dataset */
    int64_t cycle, block;
} opener;

/* A row of the input, and the dataset that was made of it. */
typedef struct branch {
    object base;
    row_ref origin;
    coh_dataset *dataset;
} branch;

/* What each of the stage's rows holds. */
typedef struct leaf {
    object base;
    branch *branch;
    row_ref row;
} leaf;

typedef struct lane {
    branch *branch;
    cursor *cursor;
} lane;

typedef struct interleave_work {
    int64_t turn, given; /* which lane's it is, and the rows that it has given in it */
    row_list drawn;
    lane lanes[MAX_CYCLE];
} interleave_work;

static void destroy_branch(void *pointer) {
    branch *self = pointer;
    coh_release(self->dataset);
    coh_object_release(self->origin.held);
}

static void destroy_leaf(void *pointer) {
    leaf *self = pointer;
    coh_object_release(self->row.held);
    coh_object_release(self->branch);
}

/* The stage has its input's columns until its first branch is open. */
static coh_status call_opener(const coh_dataset *self, branch *added) {
    opener *state = self->state;
    coh_tensor element[COH_MAX_COLUMNS];
    TRY(dataset_read_element(self->input, &added->origin, 1, element));
    const uint64_t seed = coh_seed();
    random_switch_seed(state->seed);
    const error_mark entered = user_code_enter(&state->code);
    added->dataset = coh_keep(state->open(element, state->code.user));
    const coh_status status = user_code_leave(&state->code, entered);
    random_switch_seed(seed);
    TRY(status);
    if (!added->dataset)
        return error_invalid("the dataset");
    if (added->dataset->batch_size)
        return coh_fail(COH_ERROR_ARGUMENT, "its dataset is batched; batch after interleaving");
    if (self->schema == self->input->schema)
        return COH_OK;
    return schema_check_same(self->schema, added->dataset->schema, "the first dataset's");
}

static coh_status open_branch(const coh_dataset *self, branch *added) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    const coh_status status = call_opener(self, added);
    coh_scope_end(scope);
    if (status != COH_OK)
        error_add_context(mark, "interleaving %s", dataset_place(self->input, &added->origin).text);
    return status;
}

/* Drawing */

static void close_lane(lane *self) {
    cursor_free(self->cursor);
    coh_object_release(self->branch);
    *self = (lane){0};
}

static void stop_interleave(cursor *self) {
    interleave_work *work = self->work;
    for (int64_t i = 0; i < ((const opener *)self->dataset->state)->cycle; i++)
        close_lane(&work->lanes[i]);
    rows_free(&work->drawn);
}

static coh_status start_lane(const cursor *self, lane *opened) {
    cursor_setup setup = self->setup;
    setup.shard = 0;
    setup.shards = 1;
    opened->cursor = cursor_new(opened->branch->dataset, &setup);
    if (!opened->cursor)
        return COH_ERROR_MEMORY;
    cursor_start(opened->cursor, opened->branch->origin.pass);
    return COH_OK;
}

/* Draws a row from the lane or from the input, and takes it off the list. */
static coh_status draw_one(cursor *self, cursor *from, row_ref *row) {
    row_list *drawn = &((interleave_work *)self->work)->drawn;
    TRY(cursor_draw(from, drawn));
    *row = drawn->items[--drawn->count];
    return COH_OK;
}

static coh_status fill_lane(cursor *self, lane *empty) {
    empty->branch = object_new(sizeof(branch), destroy_branch);
    coh_status status =
        empty->branch ? draw_one(self, self->input, &empty->branch->origin) : COH_ERROR_MEMORY;
    if (status == COH_OK)
        status = open_branch(self->dataset, empty->branch);
    if (status == COH_OK)
        status = start_lane(self, empty);
    if (status != COH_OK)
        close_lane(empty);
    return status;
}

static coh_status draw_leaf(cursor *self, const lane *from, row_list *rows) {
    leaf *added = object_new(sizeof *added, destroy_leaf);
    const coh_status status = added ? draw_one(self, from->cursor, &added->row) : COH_ERROR_MEMORY;
    if (status != COH_OK) {
        coh_object_release(added);
        return status;
    }
    added->branch = coh_object_keep(from->branch);
    const uint64_t position = random_fold(from->branch->origin.position, added->row.position);
    return rows_push(rows, (row_ref){(int64_t)(position >> 1), added->row.pass, added});
}

static coh_status draw_interleaved(cursor *self, row_list *rows) {
    const opener *state = self->dataset->state;
    interleave_work *work = self->work;
    for (int64_t idle = 0; idle < state->cycle; idle++) {
        lane *next = &work->lanes[work->turn];
        coh_status status = next->branch ? COH_OK : fill_lane(self, next);
        if (status == COH_OK) {
            status = draw_leaf(self, next, rows);
            idle = -1;
        }
        if (status != COH_OK || ++work->given == state->block) {
            work->turn = (work->turn + 1) % state->cycle;
            work->given = 0;
        }
        if (status != COH_END)
            return status;
        close_lane(next);
    }
    return COH_END;
}

/* Reading */

/* Reads all the rows of the branch that row `first` is of. */
static coh_status read_branch(const coh_dataset *self, const row_ref *rows, int64_t count,
                              int64_t first, row_ref *own, bool *is_done,
                              const coh_tensor *values) {
    const branch *from = ((const leaf *)rows[first].held)->branch;
    int64_t found = 0;
    for (int64_t row = first; row < count; row++)
        if (((const leaf *)rows[row].held)->branch == from)
            own[found++] = ((const leaf *)rows[row].held)->row;
    coh_tensor read[COH_MAX_COLUMNS];
    TRY(dataset_read(from->dataset, own, found, read));
    for (int64_t row = first, at = 0; row < count; row++) {
        if (((const leaf *)rows[row].held)->branch != from)
            continue;
        for (int i = 0; i < self->schema->count; i++) {
            const int64_t width = shape_count(&self->schema->columns[i].row.shape);
            TRY(tensor_copy_elements(tensor_get(values[i]), row * width, tensor_get(read[i]),
                                     at * width, width));
        }
        is_done[row] = true;
        at++;
    }
    return COH_OK;
}

static coh_status read_interleaved(const coh_dataset *self, const row_ref *rows, int64_t count,
                                   coh_tensor *values) {
    for (int i = 0; i < self->schema->count; i++) {
        values[i] = tensor_handle(column_new_rows(&self->schema->columns[i], count));
        if (!values[i].id)
            return error_pending();
    }
    row_ref *own = memory_new(count, sizeof *own);
    bool *is_done = memory_new(count, sizeof *is_done);
    coh_status status = own && is_done ? COH_OK : COH_ERROR_MEMORY;
    for (int64_t row = 0; status == COH_OK && row < count; row++) {
        const coh_scope scope = coh_scope_begin();
        if (!is_done[row])
            status = read_branch(self, rows, count, row, own, is_done, values);
        coh_scope_end(scope);
    }
    memory_free(own);
    memory_free(is_done);
    return status;
}

static row_text place_leaf(const coh_dataset *self, const row_ref *row) {
    (void)self;
    const leaf *held = row->held;
    return dataset_place(held->branch->dataset, &held->row);
}

/* Saved positions */

/* A branch is written out where it is first met, and later by its index. */
static coh_status keep_branch(const coh_dataset *self, iterator_state *positions, branch **kept) {
    const int64_t known = (int64_t)positions->shared.count;
    int64_t index = 0;
    while (index < known && positions->shared.items[index] != *kept)
        index++;
    TRY(iterator_state_number(positions, &index, known));
    if (positions->restores)
        *kept = index < known ? coh_object_keep(positions->shared.items[index])
                              : object_new(sizeof(branch), destroy_branch);
    if (!*kept)
        return COH_ERROR_MEMORY;
    if (index < known)
        return (*kept)->dataset ? COH_OK : iterator_state_fail();
    TRY(LIST_PUSH(positions->shared, *kept));
    coh_object_keep(*kept);
    TRY(iterator_state_row(positions, self->input, &(*kept)->origin));
    if (positions->restores && (*kept)->origin.held)
        TRY(iterator_state_read_records(positions));
    if (positions->restores)
        TRY(open_branch(self, *kept));
    return iterator_state_order(positions, (*kept)->dataset);
}

static coh_status keep_leaf(const coh_dataset *self, iterator_state *positions, row_ref *row) {
    if (!row->held)
        row->held = object_new(sizeof(leaf), destroy_leaf);
    leaf *held = row->held;
    TRY(held ? keep_branch(self, positions, &held->branch) : COH_ERROR_MEMORY);
    return iterator_state_row(positions, held->branch->dataset, &held->row);
}

static coh_status keep_interleave(cursor *self, iterator_state *positions) {
    const opener *state = self->dataset->state;
    interleave_work *work = self->work;
    TRY(iterator_state_number(positions, &work->turn, state->cycle - 1));
    TRY(iterator_state_number(positions, &work->given, state->block - 1));
    for (lane *at = work->lanes; at < work->lanes + state->cycle; at++) {
        int64_t is_open = at->branch != NULL;
        TRY(iterator_state_number(positions, &is_open, 1));
        if (!is_open)
            continue;
        TRY(keep_branch(self->dataset, positions, &at->branch));
        if (positions->restores)
            TRY(start_lane(self, at));
        TRY(cursor_keep(at->cursor, positions));
    }
    return COH_OK;
}

static const stage interleave = {.name = "interleave",
                                 .work_size = sizeof(interleave_work),
                                 .draw = draw_interleaved,
                                 .stop = stop_interleave,
                                 .keep = keep_interleave,
                                 .read = read_interleaved,
                                 .keep_row = keep_leaf,
                                 .place = place_leaf};

static coh_status learn_columns(coh_dataset *self) {
    damage skipped = {0};
    cursor *walk = cursor_new(self, &(cursor_setup){.damage = &skipped, .shards = 1});
    if (!walk)
        return COH_ERROR_MEMORY;
    cursor_start(walk, 0);
    lane *first = ((interleave_work *)walk->work)->lanes;
    coh_status status = fill_lane(walk, first);
    if (status == COH_END)
        status = coh_fail(COH_ERROR_DATA, "interleave: %s is empty", coh_dataset_description(self));
    if (first->branch && !dataset_set_schema(self, schema_copy(first->branch->dataset->schema)))
        status = COH_ERROR_MEMORY;
    cursor_free(walk);
    return status;
}

coh_dataset *coh_interleave_with(coh_dataset *dataset, coh_dataset_opener open,
                                 const coh_interleave_options *given) {
    const coh_interleave_options options = interleave_options(given);
    opener *state = user_code_new(sizeof *state, options.user, options.release,
                                  open ? NULL : "the function that opens datasets");
    coh_dataset *self = state ? dataset_after(dataset, &interleave) : NULL;
    if (!self)
        return NULL;
    if (options.cycle < 1 || options.cycle > MAX_CYCLE || options.block < 1 || dataset->batch_size)
        return FAIL_NULL(
            COH_ERROR_ARGUMENT,
            "interleave: needs rows that are not batched, a cycle of 1 to %d and a block of at "
            "least 1",
            MAX_CYCLE);
    state->open = open;
    state->seed = coh_seed();
    state->cycle = options.cycle;
    state->block = options.block;
    self->state = coh_object_keep(state);
    self->cardinality = dataset->cardinality == COH_ENDLESS ? COH_ENDLESS : COH_UNKNOWN_CARDINALITY;
    self->walk.streams = true;
    dataset_set_facts(self, "(%" PRId64 ", %" PRId64 ")", options.cycle, options.block);
    return learn_columns(self) == COH_OK ? self : NULL;
}
