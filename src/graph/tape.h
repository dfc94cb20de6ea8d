#ifndef COHORT_GRAPH_TAPE_H
#define COHORT_GRAPH_TAPE_H

#include "graph/op.h"

/* A tape sees the ops of the trace that it began in, or the eager ones if it began in none. */
coh_status tapes_record(const op *what, const tensor *const *inputs, int count,
                        const tensor *result);
bool tapes_are_recording(void);
/* A tape that also records the ops through which no gradient flows. */
coh_tape *tape_begin_log(void);
/* NULL past the end. The record of a custom gradient has no op and no result. */
const op_record *tape_record_at(const coh_tape *tape, size_t index);
/* Says that ops run unseen, so that the tapes refuse gradients and give no wrong ones. */
void tapes_note_gap(void);

/* The axes of a gradient along which a value of this shape was broadcast. */
coh_axes broadcast_axes(coh_tensor gradient, coh_shape shape);

#endif
