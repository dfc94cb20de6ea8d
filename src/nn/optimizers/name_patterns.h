/* Keras picks weights by regular expressions on their names. The usual ones are taken here: text
 * with ".", ".*", "\.", "\d", "[...]", "^" and "$". Matching one always takes little time. */
#ifndef COHORT_NN_OPTIMIZERS_NAME_PATTERNS_H
#define COHORT_NN_OPTIMIZERS_NAME_PATTERNS_H

#include "nn/config.h"

/* Zero matches nothing. */
typedef struct name_patterns {
    char text[512]; /* with '|' between them */
} name_patterns;

/* `text` has '|' or commas between its patterns, and may be NULL. */
coh_status name_patterns_add(name_patterns *self, const char *text);
/* Whether one is found in the variable's name, "LAYER/WEIGHT", or in the part after the slash. */
bool name_patterns_match(const name_patterns *self, coh_tensor variable);
/* As a list of strings. */
void name_patterns_map(config *c, const char *key, name_patterns *self);

#endif
