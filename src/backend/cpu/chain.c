#include "backend/cpu/chain.h"

#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/strided.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/threads.h"

#include <string.h>

enum {
    CHUNK = 512,
    /* The spare line keeps registers from sharing cache sets. */
    REGISTER_BYTES = CHUNK * sizeof(int64_t) + 64,
    MAX_PERIOD = 4096,
    BLOCK_WORK = 1 << 16, /* elements times loops: the least that is worth a thread's while */
};

typedef enum operand_kind {
    IN_REGISTER,
    IN_STREAM, /* what the kernel has just made */
    IN_MEMORY, /* a stored value with the chain's own elements */
    IN_TILE,   /* a scalar or bias, repeated before the run so that any chunk can point into it */
    IN_SPREAD, /* any other broadcast value, which a step gathers into a register */
} operand_kind;

typedef struct operand {
    operand_kind kind;
    int node, reader; /* the reader gives a spread value the shape to fill */
    size_t item;
    size_t offset; /* among the registers or tiles */
    int64_t period;
    int last_step;
    char *data;     /* while bound, */
    int64_t origin; /* with the number of the element that it points to */
    strided layout;
} operand;

typedef struct step {
    elementwise_loop loop; /* NULL to gather a spread value */
    int out, in[3];
} step;

struct chain {
    LIST(operand) operands;
    LIST(step) steps;
    int last_node;
    size_t stream_item;
    size_t register_bytes, tile_bytes;

    element_range own; /* while bound */
    char *registers;
    size_t thread_stride;
};

static int find_operand(const chain *self, operand_kind kind, int index) {
    for (int i = (int)self->operands.count - 1; i >= 0; i--)
        if (self->operands.items[i].kind == kind && self->operands.items[i].node == index)
            return i;
    return NONE;
}

static int add_operand(chain *self, const plan *whole, operand_kind kind, int index) {
    const coh_spec *spec = &plan_node(whole, index)->spec;
    operand added = {.kind = kind, .node = index, .item = coh_dtype_size(spec->dtype)};
    if (kind == IN_TILE) {
        added.period = shape_count(&spec->shape);
        added.offset = self->tile_bytes;
        self->tile_bytes += round_up((added.period + CHUNK) * (int64_t)added.item, BULK_ALIGNMENT);
    }
    return LIST_PUSH(self->operands, added) == COH_OK ? (int)self->operands.count - 1 : NONE;
}

static int shared_operand(chain *self, const plan *whole, operand_kind kind, int index) {
    const int found = find_operand(self, kind, index);
    return found != NONE ? found : add_operand(self, whole, kind, index);
}

/* Unused inputs repeat the first. */
static coh_status add_step(chain *self, elementwise_loop loop, int out, const int *in, int count) {
    step added = {loop, out, {in[0], in[count > 1], in[count > 2 ? 2 : 0]}};
    if (out == NONE || added.in[0] == NONE || added.in[1] == NONE || added.in[2] == NONE)
        return COH_ERROR_MEMORY;
    for (int k = 0; k < count; k++)
        self->operands.items[in[k]].last_step = (int)self->steps.count;
    return LIST_PUSH(self->steps, added);
}

/* Where a node of this task is, or is to be put. */
static int own_operand(chain *self, const plan *whole, const task *t, int index) {
    if (index == t->streamed)
        return shared_operand(self, whole, IN_STREAM, index);
    const bool is_stored = whole->values[index].place != PLACE_NOWHERE;
    return shared_operand(self, whole, is_stored ? IN_MEMORY : IN_REGISTER, index);
}

/* True if broadcasting only repeats the whole of `small`. */
static bool repeats_whole(const coh_shape *small, const coh_shape *full) {
    int axis = 0;
    while (axis < small->rank && small->dims[axis] == 1)
        axis++;
    return memcmp(small->dims + axis, full->dims + full->rank - small->rank + axis,
                  (small->rank - axis) * sizeof(int64_t)) == 0;
}

static int input_operand(chain *self, const plan *whole, const task *t, int reader, int input) {
    const node *n = plan_node(whole, reader);
    const int index = n->inputs[input], source = whole->values[index].source;
    const coh_shape *shape = &plan_node(whole, index)->spec.shape;
    if (whole->values[source].task == whole->values[reader].task)
        return own_operand(self, whole, t, source);
    if (shape_same_size(shape, &n->spec.shape))
        return shared_operand(self, whole, IN_MEMORY, source);
    if (repeats_whole(shape, &n->spec.shape) && !shape_batch_axes(shape) &&
        shape_count(shape) <= MAX_PERIOD)
        return shared_operand(self, whole, IN_TILE, source);
    const int spread = add_operand(self, whole, IN_SPREAD, index);
    const int gathered = add_operand(self, whole, IN_REGISTER, index);
    if (add_step(self, NULL, gathered, &spread, 1) != COH_OK)
        return NONE;
    self->operands.items[spread].reader = reader;
    return gathered;
}

static coh_status add_member(chain *self, const plan *whole, const task *t, int index) {
    const elementwise_loops *loops = ISA_PICK(whole->set, elementwise);
    const node *n = plan_node(whole, index);
    int in[3] = {NONE, NONE, NONE};
    for (int k = 0; k < n->input_count; k++)
        in[k] = input_operand(self, whole, t, index, k);
    const coh_dtype from = plan_node(whole, n->inputs[n->input_count - 1])->spec.dtype;
    const bool copies = node_kind(n) == OP_CAST || node_kind(n) == OP_BROADCAST;
    return add_step(self,
                    copies ? loops->cast[from][n->spec.dtype] : loops->of_op[node_kind(n)][from],
                    own_operand(self, whole, t, index), in, n->input_count);
}

static coh_status store_stream(chain *self, const plan *whole, const task *t) {
    const coh_dtype dtype = plan_node(whole, t->streamed)->spec.dtype;
    const int stream = own_operand(self, whole, t, t->streamed);
    return add_step(self, ISA_PICK(whole->set, elementwise)->cast[dtype][dtype],
                    add_operand(self, whole, IN_MEMORY, t->streamed), &stream, 1);
}

/* Gives each result the first register that no earlier one, still to be read, is in. */
static void assign_registers(chain *self) {
    for (int at = 0; at < (int)self->steps.count; at++) {
        operand *result = &self->operands.items[self->steps.items[at].out];
        if (result->kind != IN_REGISTER)
            continue;
        for (int earlier = 0; earlier < at; earlier++) {
            const operand *other = &self->operands.items[self->steps.items[earlier].out];
            if (other->kind == IN_REGISTER && other->last_step >= at &&
                other->offset == result->offset) {
                result->offset += REGISTER_BYTES;
                earlier = -1;
            }
        }
        if (self->register_bytes <= result->offset)
            self->register_bytes = result->offset + REGISTER_BYTES;
    }
}

chain *chain_new(const plan *whole, const task *t) {
    chain *self = memory_new(1, sizeof *self);
    coh_status status = self ? COH_OK : COH_ERROR_MEMORY;
    if (self && t->streamed != NONE && whole->values[t->streamed].place != PLACE_NOWHERE)
        status = store_stream(self, whole, t);
    for (size_t i = 0; status == COH_OK && i < t->members.count; i++)
        status = add_member(self, whole, t, t->members.items[i]);
    if (status != COH_OK) {
        chain_free(self);
        return NULL;
    }
    self->last_node = t->last;
    if (t->streamed != NONE)
        self->stream_item = coh_dtype_size(plan_node(whole, t->streamed)->spec.dtype);
    assign_registers(self);
    return self;
}

void chain_free(chain *self) {
    if (!self)
        return;
    memory_free(self->operands.items);
    memory_free(self->steps.items);
    memory_free(self);
}

size_t chain_register_bytes(const chain *self) {
    return self->register_bytes;
}

size_t chain_tile_bytes(const chain *self) {
    return self->tile_bytes;
}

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

static void run_elements(void *context, int thread, const float *values, int64_t first,
                         int64_t count) {
    const chain *self = context;
    const operand *operands = self->operands.items;
    chunk at = {self->registers + thread * self->thread_stride, NULL, first};
    for (; at.first < first + count; at.first += CHUNK) {
        const int64_t length = min64(CHUNK, first + count - at.first);
        at.stream = values ? (const char *)values + (at.first - first) * self->stream_item : NULL;
        for (const step *s = self->steps.items; s < self->steps.items + self->steps.count; s++) {
            char *out = address(&operands[s->out], &at);
            const operand *a = &operands[s->in[0]];
            if (s->loop)
                s->loop(out, address(a, &at), address(&operands[s->in[1]], &at),
                        address(&operands[s->in[2]], &at), length);
            else
                strided_read(&a->layout, out, a->data, at.first, length);
        }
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
