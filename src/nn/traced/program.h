/* The inside of a traced program: its ops, and the state of one replay. */
#ifndef COHORT_NN_TRACED_PROGRAM_H
#define COHORT_NN_TRACED_PROGRAM_H

#include "base/object.h"
#include "nn/traced/traced.h"

#include <cohort/ops.h>
#include <cohort/tape.h>

enum {
    TRACED_MAX_PROGRAMS = 256, /* of one part */
    TRACED_MAX_VALUES = 1 << 20,
    TRACED_MAX_NESTING = 8,       /* of bodies, and of expressions */
    TRACED_MAX_REPLAYED = 1 << 22 /* ops in one replay, with each trip of an unrolled loop */
};

/* An op call is [name, [results], arguments...]. */
enum { CALL_NAME, CALL_RESULTS, CALL_ARGUMENTS };

typedef struct replay {
    object base; /* a gradient rule outlives the run that met it */
    json_object *program;
    /* Only for a tape's sake: JSON's reference counts are not safe among threads that predict. */
    bool holds_program;
    LIST(coh_tensor) values; /* by number, and retained */
    coh_tape **tapes;        /* likewise */
    LIST(coh_tensor) variables;
    struct coh_context *context; /* of a layer's call, while that lasts */
    int64_t rows;  /* the inputs' batch extent, which is negative while it is symbolic */
    int64_t calls; /* so far */
    int muted;     /* inside a branch that is not taken, while ops run at once */
} replay;

/* The decoded arguments of a call. Each kind fills its array in order. */
typedef struct operands {
    replay *run;
    json_object *call;
    coh_tensor t[7];
    coh_tensor *lists[3];
    int counts[3];
    int64_t i[4];
    double f[3];
    coh_dtype dtype;
    coh_shape shape;
    coh_axes axes;
    coh_window_options window;
    const char *text;
} operands;

/* The letters of `arguments`:
 *
 *   t  a tensor        l  a list of tensors   v  a variable's index   p  a tape
 *   i  an integer      a  an axis             f  a number             n  a list of numbers
 *   d  a type          s  a shape             x  [axes, keep_dims]    w  a window's options
 *   c  a text          h  hexadecimal bytes   b  a body               B  a branch, whose values
 * stay o  a tensor or null
 */
typedef struct traced_op {
    const char *name, *arguments;
    /* Gives the one result. NULL for an op that has `perform`. */
    coh_tensor (*make)(const operands *o);
    coh_status (*perform)(const operands *o);
} traced_op;

/* Each list ends with an op that has no name. */
extern const traced_op traced_plain_ops[], traced_control_ops[];
/* NULL, with no error, if there is none. */
const traced_op *traced_op_named(const char *name);
/* Whether a call has as many results, and its bodies as many inputs and outputs, as its op needs.
 */
bool traced_counts_agree(const traced_op *called, json_object *call);
/* COH_NO_DTYPE unless it names a type of numbers. */
coh_dtype traced_dtype(json_object *name);

static inline size_t traced_index(json_object *list, size_t place) {
    return (size_t)json_object_get_int(json_item(list, place));
}

static inline json_object *call_argument(json_object *call, size_t place) {
    return json_item(call, CALL_ARGUMENTS + place);
}

/* The scope owns the result. */
replay *replay_new(json_object *program, const coh_tensor *variables, size_t count);
/* Ends the program's tapes, which may hold the replay through its rules. */
void replay_end(replay *self);
/* Gives a value its tensor, which may be the zero handle. */
void replay_set(replay *self, size_t number, coh_tensor value);
/* Runs the "ops" of a program or a body. */
coh_status replay_ops(replay *self, json_object *body);
double replay_number(const replay *self, json_object *expression);
coh_status replay_shape(const replay *self, json_object *list, coh_shape *shape);

#endif
