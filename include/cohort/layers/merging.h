/* Layers that join several inputs: coh_apply(coh_add_layer(), a, b). */
#ifndef COHORT_LAYERS_MERGING_H
#define COHORT_LAYERS_MERGING_H

#include <cohort/layers/core.h>

COH_BEGIN_DECLS

/* These go element by element. Inputs broadcast, and one of lower rank gets new axes right after
 * the batch axis. Subtracting takes two. */
COH_API coh_layer *coh_add_layer_with(const coh_layer_options *options);
COH_API coh_layer *coh_subtract_layer_with(const coh_layer_options *options);
COH_API coh_layer *coh_multiply_layer_with(const coh_layer_options *options);
COH_API coh_layer *coh_average_layer_with(const coh_layer_options *options);
COH_API coh_layer *coh_maximum_layer_with(const coh_layer_options *options);
COH_API coh_layer *coh_minimum_layer_with(const coh_layer_options *options);

/* Joins its inputs along an axis. */
typedef struct coh_concatenate_options {
    size_t size;
    int axis; /* -1 by default */
    COH_LAYER_OPTIONS;
} coh_concatenate_options;
#define COH_CONCATENATE_DEFAULTS .trainable = true, .axis = -1
COH_API void coh_concatenate_defaults(coh_concatenate_options *options, size_t size);
COH_API coh_layer *coh_concatenate_layer_with(const coh_concatenate_options *options);

/* For each row, the product of two inputs along one axis of each. */
typedef struct coh_dot_options {
    size_t size;
    int axes[2];    /* one number serves both; -1 by default */
    bool normalize; /* gives the cosine */
    COH_LAYER_OPTIONS;
} coh_dot_options;
#define COH_DOT_DEFAULTS .trainable = true, .axes = {-1}
COH_API void coh_dot_defaults(coh_dot_options *options, size_t size);
COH_API coh_layer *coh_dot_layer_with(const coh_dot_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_add_layer(...)                                                                   \
    COH_LAYER_(coh_add_layer_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_subtract_layer(...)                                                                   \
    COH_LAYER_(coh_subtract_layer_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_multiply_layer(...)                                                                   \
    COH_LAYER_(coh_multiply_layer_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_average_layer(...)                                                                   \
    COH_LAYER_(coh_average_layer_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_maximum_layer(...)                                                                   \
    COH_LAYER_(coh_maximum_layer_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_minimum_layer(...)                                                                   \
    COH_LAYER_(coh_minimum_layer_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_concatenate_layer(...)                                                            \
    COH_LAYER_(coh_concatenate_layer_with, coh_concatenate_options, COH_CONCATENATE_DEFAULTS, \
               "i:" #__VA_ARGS__, __VA_ARGS__)
#define coh_dot_layer(...)                                                                \
    COH_LAYER_(coh_dot_layer_with, coh_dot_options, COH_DOT_DEFAULTS, "lb:" #__VA_ARGS__, \
               __VA_ARGS__)
#endif

#endif
