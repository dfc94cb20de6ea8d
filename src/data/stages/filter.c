/* The stages that must read an element to know whether it stays. They pass on its rows and not its
 * values, so that buffers stay small and positions can be saved. */
#include "base/options.h"
#include "data/cursor.h"
#include "data/user_code.h"

typedef struct filter {
    user_code code;
    coh_predicate keep;
} filter;

DEFINE_OPTIONS(filter, .user = NULL);

static coh_status judge(cursor *self, const row_ref *rows, int64_t count, bool *stays) {
    filter *test = self->dataset->state;
    coh_tensor element[COH_MAX_COLUMNS];
    TRY(dataset_read_element(self->dataset, rows, count, element));
    *stays = true;
    if (!test)
        return COH_OK;
    const error_mark entered = user_code_enter(&test->code);
    *stays = test->keep(element, test->code.user);
    const coh_status status = user_code_leave(&test->code, entered);
    if (status != COH_OK)
        error_add_context(entered, "filtering %s", dataset_place(self->dataset, rows).text);
    return status;
}

static coh_status draw_judged(cursor *self, row_list *rows) {
    const size_t first = rows->count;
    for (;;) {
        TRY(cursor_draw(self->input, rows));
        bool stays = false;
        const error_mark mark = error_mark_now();
        const coh_status status =
            IN_SCOPE(judge(self, rows->items + first, (int64_t)(rows->count - first), &stays));
        if (status == COH_ERROR_DATA && self->input->setup.skips_damage)
            damage_note(self->setup.damage, mark);
        else if (status != COH_OK || stays)
            return status;
        rows_cut(rows, first);
    }
}

static const stage filter_stage = {
    .name = "filter", .selects = SELECTS_BY_VALUE, .draw = draw_judged};
const stage skip_damaged_stage = {
    .name = "skip_damaged", .selects = SELECTS_ALIKE, .draw = draw_judged};

static coh_dataset *thinned(coh_dataset *dataset, const stage *kind) {
    coh_dataset *self = dataset_after(dataset, kind);
    if (self && self->cardinality > 0)
        self->cardinality = COH_UNKNOWN_CARDINALITY;
    return self;
}

coh_dataset *coh_filter_with(coh_dataset *dataset, coh_predicate keep,
                             const coh_filter_options *given) {
    const coh_filter_options options = filter_options(given);
    filter *state = user_code_new(sizeof *state, options.user, options.release,
                                  keep ? NULL : "a filter's callback");
    coh_dataset *self = state ? thinned(dataset, &filter_stage) : NULL;
    if (self) {
        state->keep = keep;
        self->state = coh_object_keep(state);
    }
    return self;
}

coh_dataset *coh_skip_damaged(coh_dataset *dataset) {
    if (!dataset || !dataset->batch_size)
        return thinned(dataset, &skip_damaged_stage);
    return FAIL_NULL(COH_ERROR_ARGUMENT, "skip_damaged: it must come before coh_batch");
}
