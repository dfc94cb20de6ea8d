/* The parts of the layer that coh_feature_embedding makes. */
#ifndef COHORT_NN_LAYERS_FEATURES_H
#define COHORT_NN_LAYERS_FEATURES_H

#include "base/vocabulary.h"
#include "nn/layer.h"

#include <cohort/layers/features.h>

#include <math.h>

/* These two own their names, and an embedding its optimizer. */

typedef struct embedding_matrix {
    coh_embedding_table given;
    vocabulary tokens;
    coh_dtype token_type; /* COH_STRING or COH_INT64 if it has a vocabulary */
} embedding_matrix;

typedef struct feature {
    coh_embedding_feature given;
    size_t embedding;
    int input; /* of its ids; the next one has its weights */
} feature;

typedef struct feature_embedding {
    coh_feature_embedding_options given; /* its lists last only until it is prepared */
    LIST(embedding_matrix) embeddings;
    LIST(feature) features;
} feature_embedding;

/* What the host pads lists with. */
enum { NO_ID = -1 };
#define NO_WEIGHT (-INFINITY)

/* They turn strings and ragged lists into arrays of row numbers and of weights. */
extern const host_hooks feature_host_hooks;

#endif
