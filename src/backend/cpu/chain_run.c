#include "backend/cpu/chain_parts.h"

#include "base/integers.h"
#include "base/threads.h"

#include <string.h>

/* Elements times steps: the least that is worth a thread's while. */
enum { BLOCK_WORK = 1 << 16 };

static void fill_tile(char *tile, const char *values, size_t period_bytes, size_t bytes) {
    memcpy(tile, values, period_bytes);
    for (size_t filled = period_bytes; filled < bytes; filled *= 2)
        memcpy(tile + filled, tile, filled < bytes - filled ? filled : bytes - filled);
}

static void lay_out_spread(operand *spread, const plan *whole, int64_t rows) {
    const coh_shape own = shape_with_rows(&plan_node(whole, spread->node)->spec.shape, rows);
    const coh_shape full = shape_with_rows(&plan_node(whole, spread->reader)->spec.shape, rows);
    spread->layout = (strided){.item = spread->item};
    for (int axis = 0; axis < full.rank; axis++) {
        const int own_axis = axis - (full.rank - own.rank);
        const bool repeats = own_axis < 0 || own.dims[own_axis] == 1;
        strided_add_axis(&spread->layout, full.dims[axis],
                         repeats ? 0 : shape_span(&own, own_axis + 1, own.rank));
    }
}

void chain_bind(chain *self, const plan *whole, const part *p, char *arena) {
    const int64_t count =
        shape_count_with_rows(&plan_node(whole, self->last_node)->spec.shape, p->rows);
    self->own = own_elements(whole, self->last_node, p->rows);
    self->registers = arena;
    self->thread_stride = whole->register_bytes;
    for (size_t i = 0; i < self->operands.count; i++) {
        operand *o = &self->operands.items[i];
        if (o->kind == IN_REGISTER || o->kind == IN_STREAM)
            continue;
        o->data = part_data(whole, o->node, p);
        const value *stored = &whole->values[o->node];
        o->origin = stored->is_sliced && !stored->is_collected ? self->own.first : 0;
        if (o->kind == IN_SPREAD)
            lay_out_spread(o, whole, p->rows);
        if (o->kind == IN_TILE) {
            char *tile = arena + whole->tiles_offset + o->offset;
            fill_tile(tile, o->data, o->period * o->item,
                      min64(count, o->period + CHUNK) * o->item);
            o->data = tile;
        }
    }
}

typedef struct chunk {
    char *registers;
    const char *stream;
    int64_t first;
} chunk;

static inline char *address(const operand *o, const chunk *at) {
    switch (o->kind) {
    case IN_REGISTER:
        return at->registers + o->offset;
    case IN_STREAM:
        return (char *)at->stream;
    case IN_MEMORY:
        return o->data + (at->first - o->origin) * o->item;
    case IN_TILE:
        return o->period == 1 ? o->data : o->data + at->first % o->period * o->item;
    default:
        return o->data;
    }
}

/* Gives the next step to run. */
static const step *run_step(const chain *self, const step *s, const chunk *at, int64_t length) {
    const operand *operands = self->operands.items;
    if (s->covers && length % FORMULA_BLOCK == 0) {
        float *arrays[FORMULA_ARRAYS];
        for (int i = 0; i < s->array_count; i++)
            arrays[i] = (float *)address(&operands[self->arrays.items[s->first_array + i]], at);
        self->run_formula(&self->code.items[s->first_instruction], arrays, length);
        return s + s->covers;
    }
    char *out = address(&operands[s->out], at);
    const operand *a = &operands[s->in[0]];
    if (s->loop)
        s->loop(out, address(a, at), address(&operands[s->in[1]], at),
                address(&operands[s->in[2]], at), length);
    else
        strided_read(&a->layout, out, a->data, at->first, length);
    return s + 1;
}

static void run_elements(void *context, int thread, const float *values, int64_t first,
                         int64_t count) {
    const chain *self = context;
    chunk at = {self->registers + thread * self->thread_stride, NULL, first};
    for (; at.first < first + count; at.first += CHUNK) {
        at.stream = values ? (const char *)values + (at.first - first) * self->stream_item : NULL;
        for (const step *s = self->steps.items; s < self->steps.items + self->steps.count;)
            s = run_step(self, s, &at, min64(CHUNK, first + count - at.first));
    }
}

sink chain_sink(chain *self) {
    return (sink){run_elements, self};
}

static int64_t block_elements(const chain *self) {
    return round_up(BLOCK_WORK / (int64_t)self->steps.count, CHUNK);
}

static void run_block(void *context, int64_t block, int thread) {
    const chain *self = context;
    const int64_t first = self->own.first + block * block_elements(self);
    run_elements(context, thread, NULL, first, min64(block_elements(self), self->own.end - first));
}

void chain_run(chain *self, int threads) {
    parallel_for(threads, ceil_div(self->own.end - self->own.first, block_elements(self)),
                 run_block, self);
}
