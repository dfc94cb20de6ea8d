/* The models that the command knows by name. Each classifies 28x28 grey images into ten classes. */
#ifndef COHORT_CLI_BUILT_IN_H
#define COHORT_CLI_BUILT_IN_H

#include <cohort/cohort.h>

/* The brightest pixel. A built-in model divides its input by this. */
#define BUILT_IN_PIXEL_RANGE 255.0

typedef struct built_in {
    const char *name;
    int64_t batch_size;
    coh_model *(*make)(const char *name); /* not yet compiled */
} built_in;

const char *built_in_name_at(int index);
/* NULL if there is none of that name. */
const built_in *built_in_find(const char *name);

#endif
