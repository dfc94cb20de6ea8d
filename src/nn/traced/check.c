/* Checks a part's programs when they are read, so that a replay can trust their form. Types and
 * shapes are checked by the ops themselves. */
#include "nn/traced/program.h"
#include "tensor/shape.h"

#include <string.h>

typedef enum value_kind { VALUE_TENSOR, VALUE_TAPE, VALUE_OUT_OF_REACH } value_kind;

typedef struct checker {
    LIST(unsigned char) values; /* the kind of each one so far */
    size_t variables;
    int depth;
} checker;

static bool is_list(json_object *json) {
    return json_object_is_type(json, json_type_array);
}

static bool is_below(json_object *json, size_t bound) {
    return json_object_is_type(json, json_type_int) && json_object_get_int64(json) >= 0 &&
           (uint64_t)json_object_get_int64(json) < bound;
}

static bool is_value(const checker *self, json_object *json, value_kind kind) {
    return is_below(json, self->values.count) &&
           self->values.items[json_object_get_int(json)] == kind;
}

static bool is_among(const char *text, const char *const *names) {
    while (text && *names && strcmp(*names, text) != 0)
        names++;
    return text && *names;
}

static bool is_expression(const checker *self, json_object *json, int depth) {
    static const char *const specials[] = {"inf", "-inf", "nan", NULL};
    static const char *const operators[] = {"+", "*", "/", "//", "min", "max", "pow", NULL};
    if (json_is_number(json) || is_among(json_text(json), specials))
        return true;
    const char *name = json_text(json_item(json, 0));
    if (!name || json_length(json) != 3 || depth >= TRACED_MAX_NESTING)
        return false;
    if (strcmp(name, "dim") == 0)
        return is_value(self, json_item(json, 1), VALUE_TENSOR) &&
               is_below(json_item(json, 2), COH_MAX_RANK);
    return is_among(name, operators) && is_expression(self, json_item(json, 1), depth + 1) &&
           is_expression(self, json_item(json, 2), depth + 1);
}

static bool are_expressions(const checker *self, json_object *list, size_t most, bool or_null) {
    bool all = is_list(list) && json_length(list) <= most;
    for (size_t i = 0; all && i < json_length(list); i++)
        all = json_item(list, i) ? is_expression(self, json_item(list, i), 0) : or_null;
    return all;
}

static bool are_tensors(const checker *self, json_object *list, bool or_null) {
    bool all = is_list(list) && json_length(list) <= TRACED_MAX_VALUES;
    for (size_t i = 0; all && i < json_length(list); i++)
        all = json_item(list, i) ? is_value(self, json_item(list, i), VALUE_TENSOR) : or_null;
    return all;
}

static bool is_hexadecimal(json_object *json) {
    const size_t length = (size_t)json_object_get_string_len(json);
    return json_text(json) && length % 2 == 0 &&
           strspn(json_text(json), "0123456789abcdef") == length;
}

static bool is_argument(const checker *self, char kind, json_object *json) {
    enum { MOST_NUMBERS = 64, WINDOW_NUMBERS = 11, LONGEST_TEXT = 1024 };
    switch (kind) {
    case 't':
        return is_value(self, json, VALUE_TENSOR);
    case 'o':
        return !json || is_value(self, json, VALUE_TENSOR);
    case 'p':
        return is_value(self, json, VALUE_TAPE);
    case 'l':
        return are_tensors(self, json, false);
    case 'v':
        return is_below(json, self->variables);
    case 'n':
        return are_expressions(self, json, MOST_NUMBERS, false);
    case 'd':
        return traced_dtype(json) != COH_NO_DTYPE;
    case 's':
        return are_expressions(self, json, COH_MAX_RANK, false);
    case 'x':
        return json_length(json) == 2 && is_below(json_item(json, 1), 2) &&
               are_expressions(self, json_item(json, 0), COH_MAX_RANK, false);
    case 'w':
        return json_length(json) == WINDOW_NUMBERS &&
               are_expressions(self, json, WINDOW_NUMBERS, false);
    case 'c':
        return json_text(json) && json_object_get_string_len(json) <= LONGEST_TEXT;
    case 'h':
        return is_hexadecimal(json);
    default:
        return is_expression(self, json, 0);
    }
}

static coh_status add_value(checker *self, value_kind kind) {
    if (self->values.count >= TRACED_MAX_VALUES)
        return coh_fail(COH_ERROR_UNSUPPORTED, "a program can have at most %d values",
                        TRACED_MAX_VALUES);
    return LIST_PUSH(self->values, (unsigned char)kind);
}

static coh_status define(checker *self, json_object *numbers, value_kind kind) {
    if (!is_list(numbers))
        return coh_fail(COH_ERROR_DATA, "a list of new values is missing");
    for (size_t i = 0; i < json_length(numbers); i++) {
        if (!is_below(json_item(numbers, i), self->values.count + 1) ||
            traced_index(numbers, i) != self->values.count)
            return coh_fail(COH_ERROR_DATA, "the next value must have the number %zu",
                            self->values.count);
        TRY(add_value(self, kind));
    }
    return COH_OK;
}

static coh_status check_ops(checker *self, json_object *body);

static coh_status check_body(checker *self, json_object *body, bool values_stay) {
    if (++self->depth > TRACED_MAX_NESTING)
        return coh_fail(COH_ERROR_UNSUPPORTED, "branches and loops can be nested at most %d deep",
                        TRACED_MAX_NESTING);
    const size_t first = self->values.count;
    TRY(define(self, json_member(body, "inputs"), VALUE_TENSOR));
    TRY(check_ops(self, body));
    for (size_t i = first; !values_stay && i < self->values.count; i++)
        self->values.items[i] = VALUE_OUT_OF_REACH;
    self->depth--;
    return COH_OK;
}

static coh_status check_call(checker *self, json_object *call) {
    const char *name = json_text(json_item(call, CALL_NAME));
    const traced_op *op = traced_op_named(name);
    if (!op)
        return coh_fail(COH_ERROR_DATA, "there is no op '%.80s'", name ? name : "");
    if (json_length(call) != CALL_ARGUMENTS + strlen(op->arguments) ||
        !traced_counts_agree(op, call))
        return coh_fail(COH_ERROR_DATA, "%s has the wrong number of arguments or results", name);
    for (size_t i = 0; op->arguments[i]; i++) {
        const char kind = op->arguments[i];
        if (kind == 'b' || kind == 'B')
            TRY(check_body(self, call_argument(call, i), kind == 'B'));
        else if (!is_argument(self, kind, call_argument(call, i)))
            return coh_fail(COH_ERROR_DATA, "argument %zu of %s is not valid", i + 1, name);
    }
    return define(self, json_item(call, CALL_RESULTS),
                  strcmp(name, "tape_begin") == 0 ? VALUE_TAPE : VALUE_TENSOR);
}

static coh_status check_ops(checker *self, json_object *body) {
    json_object *calls = json_member(body, "ops");
    if (!is_list(calls) || json_length(calls) > TRACED_MAX_REPLAYED)
        return coh_fail(COH_ERROR_DATA, "the list of ops is missing or too long");
    for (size_t i = 0; i < json_length(calls); i++) {
        const error_mark mark = error_mark_now();
        const coh_status status = check_call(self, json_item(calls, i));
        error_add_context(mark, "op %zu", i);
        TRY(status);
    }
    return are_tensors(self, json_member(body, "outputs"), true)
               ? COH_OK
               : coh_fail(COH_ERROR_DATA, "the outputs are not a list of values");
}

/* The inputs are the first values, and their masks the next. */
static coh_status check_inputs(checker *self, json_object *inputs) {
    for (size_t i = 0; i < json_length(inputs); i++)
        TRY(add_value(self, json_item(inputs, i) ? VALUE_TENSOR : VALUE_OUT_OF_REACH));
    for (size_t i = 0; i < json_length(inputs); i++) {
        json_object *spec = json_item(inputs, i), *shape = json_member(spec, "shape");
        json_object *mask = json_member(spec, "mask");
        if (spec && (!traced_dtype(json_member(spec, "dtype")) ||
                     !are_expressions(self, shape, COH_MAX_RANK, true) ||
                     (mask && !is_below(mask, json_length(shape) + 1))))
            return coh_fail(COH_ERROR_DATA, "input %zu lacks a valid type, shape or mask", i);
    }
    for (size_t i = 0; i < json_length(inputs); i++) {
        const bool has_mask = json_member(json_item(inputs, i), "mask");
        TRY(add_value(self, has_mask ? VALUE_TENSOR : VALUE_OUT_OF_REACH));
    }
    return COH_OK;
}

static coh_status check_results(const checker *self, json_object *results, size_t count) {
    bool is_valid = json_length(results) == count;
    for (size_t i = 0; is_valid && i < count; i++) {
        json_object *spec = json_item(results, i);
        is_valid =
            !spec || (traced_dtype(json_member(spec, "dtype")) &&
                      are_expressions(self, json_member(spec, "shape"), COH_MAX_RANK, false));
    }
    return is_valid ? COH_OK : coh_fail(COH_ERROR_DATA, "a result lacks a valid type or shape");
}

static coh_status check_program(checker *self, json_object *program, size_t inputs,
                                size_t outputs) {
    if (json_length(json_member(program, "inputs")) != inputs ||
        json_length(json_member(program, "outputs")) != outputs)
        return coh_fail(COH_ERROR_DATA, "it must have %zu inputs and %zu outputs", inputs, outputs);
    TRY(check_inputs(self, json_member(program, "inputs")));
    TRY(check_results(self, json_member(program, "results"), outputs));
    TRY(check_ops(self, program));
    json_object *masks = json_member(program, "masks"), *count = json_member(program, "values");
    if (json_length(masks) != outputs || !are_tensors(self, masks, true))
        return coh_fail(COH_ERROR_DATA, "it must have a mask or null for each output");
    if (!is_below(count, self->values.count + 1) || is_below(count, self->values.count))
        return coh_fail(COH_ERROR_DATA, "its count of values must be %zu", self->values.count);
    return COH_OK;
}

coh_status traced_check(json_object *part, const char *key, size_t inputs, size_t outputs,
                        size_t variables) {
    const int version = json_object_get_int(json_member(part, "version"));
    if (version > TRACED_VERSION)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "it is traced in version %d of the format, and this release reads up to "
                        "%d: upgrade cohort",
                        version, TRACED_VERSION);
    json_object *programs = json_member(part, key);
    if (version < 1 || !is_list(programs) || json_length(programs) > TRACED_MAX_PROGRAMS)
        return coh_fail(COH_ERROR_DATA, "a traced part needs a version and at most %d %s",
                        TRACED_MAX_PROGRAMS, key);
    for (size_t i = 0; i < json_length(programs); i++) {
        const error_mark mark = error_mark_now();
        checker self = {.variables = variables};
        const coh_status status = check_program(&self, json_item(programs, i), inputs, outputs);
        memory_free(self.values.items);
        error_add_context(mark, "%s %zu", key, i);
        TRY(status);
    }
    return COH_OK;
}

coh_status traced_read_spec(json_object *json, coh_spec *spec) {
    json_object *shape = json_member(json, "shape");
    *spec = (coh_spec){.dtype = traced_dtype(json_member(json, "dtype"))};
    bool is_valid = spec->dtype && is_list(shape) && json_length(shape) <= COH_MAX_RANK;
    for (size_t i = 0; is_valid && i < json_length(shape); i++)
        is_valid = json_to_integer(json_item(shape, i), &spec->shape.dims[spec->shape.rank++]);
    return is_valid ? shape_check(&spec->shape, false)
                    : coh_fail(COH_ERROR_DATA, "a variable lacks a valid type or shape");
}

json_object *traced_config(json_object *json) {
    const char *module = json_member_text(json, "module");
    const char *name = json_member_text(json, "class_name");
    return module && name && !strcmp(module, TRACED_MODULE) && !strcmp(name, TRACED_CLASS)
               ? json_member(json, "config")
               : NULL;
}
