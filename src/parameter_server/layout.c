/* Which server holds which rows. */
#include "base/error.h"
#include "base/index_map.h"
#include "base/integers.h"
#include "base/json.h"
#include "parameter_server/job.h"
#include "tensor/tensor.h"

#include <cohort/layer.h>

#include <stdlib.h>

enum { SMALLEST_PIECE = 64 << 10 };

coh_tensor optimizer_state_of(const coh_optimizer *optimizer, size_t place, int kind) {
    const optimizer_state *state = &optimizer->states[place];
    if (state->average.id && kind-- == 0)
        return state->average;
    if (state->accumulator.id && kind-- == 0)
        return state->accumulator;
    return kind < state->slot_count ? state->slots[kind] : INVALID_TENSOR;
}

static coh_status add_state(job *self, coh_tensor variable, int optimizer, int weight, int kind) {
    const int index = job_add_variable(self, variable);
    if (index < 0)
        return COH_ERROR_MEMORY;
    shared *state = &self->shared.items[index];
    state->optimizer = optimizer;
    state->weight = weight;
    state->kind = kind;
    state->changes = true;
    return COH_OK;
}

/* The rate is left out, since the chief's counts. */
static coh_status note_settings(job *self, const coh_optimizer *optimizer) {
    json_object *json = optimizer_to_json(optimizer);
    if (!json)
        return error_pending();
    json_object_object_del(json_object_object_get(json, "config"), "learning_rate");
    const char *text = json_print(json, JSON_C_TO_STRING_SPACED);
    if (text)
        self->facts[FACT_OPTIMIZERS] = hash_bytes(self->facts[FACT_OPTIMIZERS], text, strlen(text));
    json_object_put(json);
    return text ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status add_optimizer(job *self, int number) {
    const coh_optimizer *optimizer = self->optimizers.items[number];
    TRY(add_state(self, optimizer->steps, number, -1, 0));
    TRY(add_state(self, optimizer->rate, number, -1, 1));
    if (optimizer->product.id)
        TRY(add_state(self, optimizer->product, number, -1, 2));
    for (size_t place = 0; place < optimizer->weights.count; place++) {
        const int weight = job_add_variable(self, optimizer->weights.items[place]);
        if (weight < 0)
            return COH_ERROR_MEMORY;
        self->shared.items[weight].changes = true; /* if only by taking on its moving average */
        for (int kind = 0; optimizer_state_of(optimizer, place, kind).id; kind++)
            TRY(add_state(self, optimizer_state_of(optimizer, place, kind), number, weight, kind));
    }
    return note_settings(self, optimizer);
}

static coh_status cut(job *self, int index) {
    shared *whole = &self->shared.items[index];
    const bool is_everywhere = whole->optimizer >= 0 && whole->weight < 0;
    const size_t row_bytes = whole->width * coh_dtype_size(whole->spec.dtype);
    /* A norm needs the whole weight, and the weight needs its state beside it. */
    const coh_constraint *constraint =
        &weight_settings_of(self->shared.items[whole->weight < 0 ? index : whole->weight].variable)
             ->constraint;
    bool stays_whole = constraint->kind && constraint->kind != COH_NON_NEG;
    for (size_t i = 0; i < self->optimizers.count; i++)
        stays_whole |= self->optimizers.items[i]->kind->needs_whole_weights;
    const int64_t fitting =
        stays_whole ? 1 : max64(1, (int64_t)(spec_bytes(&whole->spec) / SMALLEST_PIECE));
    if (constraint->kind)
        self->facts[FACT_OPTIMIZERS] = hash_bytes(
            self->facts[FACT_OPTIMIZERS],
            (double[]){index, constraint->kind, constraint->min_value, constraint->max_value},
            4 * sizeof(double));
    const int64_t count =
        is_everywhere ? self->servers : min64(min64(self->servers, fitting), whole->rows);
    /* A smaller embedding is not worth the extra round trip. */
    whole->travels_by_row = whole->changes && whole->is_read && !whole->is_used_whole &&
                            spec_bytes(&whole->spec) > SMALLEST_PIECE;
    whole->first_piece = self->pieces.count;
    whole->piece_count = count;
    for (int i = 0; i < count; i++) {
        const int64_t first = is_everywhere ? 0 : whole->rows * i / count;
        const int64_t rows = (is_everywhere ? whole->rows : whole->rows * (i + 1) / count) - first;
        TRY(LIST_PUSH(self->pieces,
                      (piece){index, i, first, rows, first * row_bytes, rows * row_bytes}));
    }
    return COH_OK;
}

static int larger_first(const void *a, const void *b) {
    const piece *first = *(piece *const *)a, *second = *(piece *const *)b;
    if (first->bytes != second->bytes)
        return first->bytes > second->bytes ? -1 : 1;
    return first < second ? -1 : 1;
}

/* Each piece, from the largest down, goes to the server with the least traffic so far. Pieces that
 * never change cost only memory, so they are balanced apart. */
static void balance(job *self, piece **order, size_t *loads) {
    for (size_t i = 0; i < self->pieces.count; i++)
        order[i] = &self->pieces.items[i];
    qsort((void *)order, self->pieces.count, sizeof(piece *), larger_first);
    for (size_t i = 0; i < self->pieces.count; i++) {
        const shared *whole = &self->shared.items[order[i]->shared];
        if (whole->optimizer >= 0)
            continue;
        size_t *load = loads + (whole->changes ? self->servers : 0);
        int lightest = 0;
        for (int server = 1; server < self->servers; server++)
            lightest = load[server] < load[lightest] ? server : lightest;
        order[i]->server = lightest;
        load[lightest] += order[i]->bytes;
    }
    for (const shared *each = self->shared.items; each < self->shared.items + self->shared.count;
         each++)
        for (size_t i = 0; each->weight >= 0 && i < each->piece_count; i++)
            self->pieces.items[each->first_piece + i].server =
                self->pieces.items[self->shared.items[each->weight].first_piece + i].server;
}

coh_status job_seal(job *self) {
    if (self->is_sealed)
        return COH_OK;
    for (size_t i = 0; i < self->optimizers.count; i++)
        TRY(add_optimizer(self, (int)i));
    self->pieces.count = 0;
    for (size_t i = 0; i < self->shared.count; i++) {
        const shape_text text = describe_spec(&self->shared.items[i].spec);
        self->facts[FACT_VARIABLES] =
            hash_bytes(self->facts[FACT_VARIABLES], text.text, strlen(text.text));
        TRY(cut(self, (int)i));
    }
    piece **order = scoped_memory(self->pieces.count, sizeof(piece *));
    size_t *loads = scoped_memory(self->servers, 2 * sizeof *loads);
    self->is_sealed = order && loads;
    if (self->is_sealed)
        balance(self, order, loads);
    return self->is_sealed ? COH_OK : COH_ERROR_MEMORY;
}

bool piece_is_wanted(const job *self, const piece *part, int64_t what) {
    const shared *whole = &self->shared.items[part->shared];
    if (what & WITHOUT_ROW_EMBEDDINGS && whole->travels_by_row)
        return false;
    what &= ~(int64_t)WITHOUT_ROW_EMBEDDINGS;
    return what == WANTED_STATE ||
           (whole->is_read && (what == WANTED_ALL || (what == WANTED_CHANGING && whole->changes)));
}

size_t wanted_bytes(const job *self, int server, int64_t what) {
    size_t bytes = 0;
    for (const piece *each = self->pieces.items; each < self->pieces.items + self->pieces.count;
         each++)
        bytes += each->server == server && piece_is_wanted(self, each, what) ? each->bytes : 0;
    return bytes;
}

static coh_status take_variable(const job *self, const shared *whole,
                                comm_message *const *from_servers) {
    const tensor *value = tensor_new(whole->spec.dtype, &whole->spec.shape);
    if (!value)
        return error_pending();
    for (size_t i = 0; i < whole->piece_count; i++) {
        const piece *part = &self->pieces.items[whole->first_piece + i];
        message_read(from_servers[part->server], (char *)value->storage->data + part->offset,
                     part->bytes);
    }
    return coh_assign(whole->variable, value->handle);
}

coh_status job_take_pieces(const job *self, comm_message *const *from_servers, int64_t what) {
    for (const shared *each = self->shared.items; each < self->shared.items + self->shared.count;
         each++) {
        if (!each->piece_count ||
            !piece_is_wanted(self, &self->pieces.items[each->first_piece], what))
            continue;
        TRY(IN_SCOPE(take_variable(self, each, from_servers)));
    }
    return COH_OK;
}
