/* A fit's history in a checkpoint. It is kept as bytes that only grow, so that a save does not
 * encode all earlier epochs again. docs/checkpoints.md defines them. */
#ifndef COHORT_TRAIN_HISTORY_H
#define COHORT_TRAIN_HISTORY_H

#include "train/compile.h"

/* Zero is the empty one. Free `bytes.items`. */
typedef struct encoded_history {
    LIST(uint8_t) bytes;
    size_t epochs;
} encoded_history;

/* Adds the epochs that `self` lacks, and gives a copy of its bytes. */
coh_tensor history_encode(encoded_history *self, const training_state *training);
/* These replace the history. The second reads the JSON list that version 0.1 saved. */
coh_status history_decode(training_state *training, coh_tensor bytes);
coh_status history_from_json(training_state *training, json_object *list);

#endif
