/* Recognises the epilogues that a micro-kernel can carry out by itself. */
#include "backend/cpu/passes/fused_loop_parts.h"

/* The length of the row that an operand repeats, or 0 if it does not. */
static int64_t repeated_row(const operand *o, const bound_operand *bound) {
    if (o->kind != IN_SPREAD)
        return o->period;
    const strided *layout = &bound->layout;
    return layout->rank == 2 && layout->strides[0] == 0 && layout->strides[1] == 1 ? layout->dims[1]
                                                                                   : 0;
}

static bool take_addend(const bound_fused_loop *bound, int index, plain_store *to) {
    const operand *o = &bound->fused_loop->operands.items[index];
    const int64_t row = repeated_row(o, &bound->operands[index]);
    if (to->addend_count == PLAIN_ADDENDS || to->rectifies || to->gate ||
        (row ? to->row && to->row != row : o->kind != IN_MEMORY))
        return false;
    to->row = row ? row : to->row;
    to->addends[to->addend_count++] =
        (struct plain_addend){(const float *)bound->operands[index].data, row > 0};
    return true;
}

static bool is_zero(const bound_fused_loop *bound, int index) {
    const operand *o = &bound->fused_loop->operands.items[index];
    return o->kind == IN_TILE && o->period == 1 && o->item == sizeof(float) &&
           *(const uint32_t *)bound->operands[index].data == 0;
}

/* The two steps of a ReLU's gradient: where(0 < gate, held, 0). */
static bool take_gate(const bound_fused_loop *bound, const step *s, int held, plain_store *to) {
    const operand *operands = bound->fused_loop->operands.items;
    if (to->gate || s[1].float_op != OP_WHERE || s[1].in[0] != s->out || s[1].in[1] != held ||
        operands[s->out].kind != IN_REGISTER || operands[s->in[1]].kind != IN_MEMORY ||
        !is_zero(bound, s->in[0]) || !is_zero(bound, s[1].in[2]))
        return false;
    to->gate = (const float *)bound->operands[s->in[1]].data;
    return true;
}

/* `held` is the operand with the value so far, and `spread` the step before if that spreads one. */
static bool take_step(const bound_fused_loop *bound, const step *s, int held, const step *spread,
                      plain_store *to) {
    if (s->in[0] != held && s->in[1] != held)
        return false;
    const int other = s->in[s->in[0] == held];
    if (s->float_op == OP_ADD)
        return take_addend(bound, spread && spread->out == other ? spread->in[0] : other, to);
    to->rectifies |= s->float_op == OP_RELU;
    return s->float_op == OP_RELU ||
           s->loop == bound->fused_loop->loops->cast[COH_FLOAT32][COH_FLOAT32];
}

plain_store fused_loop_plain_store(const bound_fused_loop *bound) {
    const fused_loop *self = bound->fused_loop;
    const operand *operands = self->operands.items;
    plain_store found = {0};
    int held = 0;
    while (held < (int)self->operands.count && operands[held].kind != IN_STREAM)
        held++;
    const step *spread = NULL, *end = self->steps.items + self->steps.count;
    for (const step *s = self->steps.items; s < end; s++) {
        const bool gates =
            s->float_op == OP_LESS && s + 1 < end && take_gate(bound, s, held, &found);
        s += gates;
        const bool is_last = s + 1 == end;
        if (operands[s->out].kind != (is_last ? IN_MEMORY : IN_REGISTER) ||
            (s->loop && !gates && !take_step(bound, s, held, spread, &found)))
            return (plain_store){0};
        spread = s->loop ? NULL : s;
        held = s->loop ? s->out : held;
    }
    if (bound->own.first == 0 && !operands[held].is_watched)
        found.result = (float *)bound->operands[held].data;
    return found;
}
