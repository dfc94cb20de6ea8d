/* Calls the ops of a program that has been checked. */
#include "nn/traced/program.h"
#include "tensor/tensor.h"

#include <math.h>
#include <string.h>

void replay_end(replay *self) {
    self->context = NULL;
    for (size_t i = self->values.count; self->tapes && i-- > 0;) {
        coh_tape *tape = self->tapes[i];
        self->tapes[i] = NULL;
        coh_object_release(tape);
    }
}

static void destroy_replay(void *released) {
    replay *self = released;
    for (size_t i = 0; i < self->values.count; i++)
        replay_set(self, i, INVALID_TENSOR);
    for (size_t i = 0; i < self->variables.count; i++)
        coh_tensor_release(self->variables.items[i]);
    memory_free(self->values.items);
    memory_free(self->variables.items);
    memory_free((void *)self->tapes);
    if (self->holds_program)
        json_object_put(self->program);
}

replay *replay_new(json_object *program, const coh_tensor *variables, size_t count) {
    replay *self = scope_adopt(object_new(sizeof *self, destroy_replay));
    if (!self)
        return NULL;
    const size_t values = (size_t)json_object_get_int(json_member(program, "values"));
    self->values.items = memory_new(values, sizeof(coh_tensor));
    self->variables.items = memory_new(count, sizeof(coh_tensor));
    self->tapes = (coh_tape **)memory_new(values, sizeof(coh_tape *));
    if (!self->values.items || !self->variables.items || !self->tapes)
        return NULL;
    self->program = program;
    self->values.count = values;
    for (; self->variables.count < count; self->variables.count++)
        self->variables.items[self->variables.count] = coh_tensor_keep(*variables++);
    return self;
}

void replay_set(replay *self, size_t number, coh_tensor value) {
    const coh_tensor old = self->values.items[number];
    self->values.items[number] = value.id ? coh_tensor_keep(value) : value;
    if (old.id)
        coh_tensor_release(old);
}

double replay_number(const replay *self, json_object *expression) {
    const char *name = json_text(expression);
    if (name)
        return *name == 'n' ? NAN : *name == '-' ? -INFINITY : INFINITY;
    if (!(name = json_text(json_item(expression, 0))))
        return json_object_get_double(expression);
    if (*name == 'd')
        return (double)coh_dim(self->values.items[traced_index(expression, 1)],
                               (int)traced_index(expression, 2));
    const double a = replay_number(self, json_item(expression, 1));
    const double b = replay_number(self, json_item(expression, 2));
    if (*name == '/')
        return b == 0 ? NAN : name[1] ? floor(a / b) : a / b;
    if (*name == 'm')
        return name[1] == 'i' ? fmin(a, b) : fmax(a, b);
    return *name == '+' ? a + b : *name == '*' ? a * b : pow(a, b);
}

/* No extent or index comes near this, and sums of a few such numbers cannot overflow. */
#define LARGEST_INTEGER 0x1p40

static coh_status to_integer(double number, double largest, int64_t *integer) {
    const bool is_valid = number >= -largest - 1 && number <= largest && number == floor(number);
    *integer = is_valid ? (int64_t)number : 0;
    return is_valid ? COH_OK : coh_fail(COH_ERROR_SHAPE, "%g is no whole number in range", number);
}

static coh_status to_int(const replay *self, json_object *expression, int *small) {
    int64_t integer = 0;
    TRY(to_integer(replay_number(self, expression), INT32_MAX, &integer));
    *small = (int)integer;
    return COH_OK;
}

coh_status replay_shape(const replay *self, json_object *list, coh_shape *shape) {
    *shape = (coh_shape){.rank = (int)json_length(list)};
    for (int axis = 0; axis < shape->rank; axis++) {
        const double extent = replay_number(self, json_item(list, (size_t)axis));
        TRY(to_integer(extent < 0 ? -extent * (double)self->rows : extent, LARGEST_INTEGER,
                       &shape->dims[axis]));
    }
    return COH_OK;
}

static coh_status read_axes(const replay *self, json_object *json, coh_axes *axes) {
    json_object *list = json_item(json, 0);
    *axes = (coh_axes){.count = (int)json_length(list), .keep_dims = traced_index(json, 1)};
    for (int i = 0; i < axes->count; i++)
        TRY(to_int(self, json_item(list, (size_t)i), &axes->axes[i]));
    return COH_OK;
}

static coh_status read_window(const replay *self, json_object *list, coh_window_options *window) {
    coh_window_defaults(window, sizeof *window);
    int *const pairs[] = {window->window, window->strides, window->dilation, window->pad_before,
                          window->pad_after};
    int padding = 0;
    TRY(to_int(self, json_item(list, 0), &padding));
    window->padding = (coh_padding)padding;
    for (size_t i = 0; i < 2 * COUNT_OF(pairs); i++)
        TRY(to_int(self, json_item(list, i + 1), &pairs[i / 2][i % 2]));
    return COH_OK;
}

static coh_status read_list(const replay *self, json_object *list, coh_tensor **items, int *count) {
    *count = (int)json_length(list);
    if (!(*items = scoped_tensors((size_t)*count)))
        return COH_ERROR_MEMORY;
    for (int i = 0; i < *count; i++)
        (*items)[i] = self->values.items[traced_index(list, (size_t)i)];
    return COH_OK;
}

static coh_status read_operands(const char *kinds, operands *o) {
    const replay *self = o->run;
    int tensors = 0, lists = 0, integers = 0, numbers = 0;
    for (size_t place = 0; kinds[place]; place++) {
        json_object *json = call_argument(o->call, place);
        const char kind = kinds[place];
        if (kind == 't' || kind == 'o') {
            o->t[tensors++] = json ? self->values.items[json_object_get_int(json)] : INVALID_TENSOR;
        } else if (kind == 'l') {
            TRY(read_list(self, json, &o->lists[lists], &o->counts[lists]));
            lists++;
        } else if (kind == 'i' && replay_number(self, json) == (double)COH_OPEN) {
            o->i[integers++] = COH_OPEN;
        } else if (strchr("iavp", kind)) {
            TRY(to_integer(replay_number(self, json), kind == 'i' ? LARGEST_INTEGER : INT32_MAX,
                           &o->i[integers++]));
        } else if (kind == 'f') {
            o->f[numbers++] = replay_number(self, json);
        } else if (kind == 'd') {
            o->dtype = traced_dtype(json);
        } else if (kind == 's') {
            TRY(replay_shape(self, json, &o->shape));
        } else if (kind == 'x') {
            TRY(read_axes(self, json, &o->axes));
        } else if (kind == 'w') {
            TRY(read_window(self, json, &o->window));
        } else if (kind == 'c' || kind == 'h') {
            o->text = json_text(json);
        }
    }
    return COH_OK;
}

static coh_status replay_call(replay *self, json_object *call) {
    const error_mark mark = error_mark_now();
    const traced_op *op = traced_op_named(json_text(json_item(call, CALL_NAME)));
    operands o = {.run = self, .call = call};
    TRY(read_operands(op->arguments, &o));
    TRY(error_since(mark));
    if (op->make)
        replay_set(self, traced_index(json_item(call, CALL_RESULTS), 0), op->make(&o));
    else
        TRY(op->perform(&o));
    return error_since(mark);
}

coh_status replay_ops(replay *self, json_object *body) {
    json_object *calls = json_member(body, "ops");
    self->calls += 1 + (int64_t)json_length(calls);
    if (self->calls > TRACED_MAX_REPLAYED)
        return coh_fail(COH_ERROR_UNSUPPORTED, "a traced part can make at most %d op calls",
                        TRACED_MAX_REPLAYED);
    for (size_t i = 0; i < json_length(calls); i++)
        TRY(replay_call(self, json_item(calls, i)));
    return COH_OK;
}
