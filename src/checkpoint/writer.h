/* What a checkpoint records of the run that wrote it: all that decides the last bits of a result.
 */
#ifndef COHORT_CHECKPOINT_WRITER_H
#define COHORT_CHECKPOINT_WRITER_H

#include <cohort/strategy.h>

#include <json-c/json.h>

coh_status writer_describe(json_object *writer, const coh_strategy *strategy);
/* Sends a notice if this run can go on only to rounding. */
coh_status writer_compare(json_object *saved, const coh_strategy *strategy);

#endif
