/* Layers that shift and scale values to a mean of 0 and a variance of 1. */
#ifndef COHORT_LAYERS_NORMALIZATION_H
#define COHORT_LAYERS_NORMALIZATION_H

#include <cohort/layers/core.h>

#include <math.h>

COH_BEGIN_DECLS

/* The learned gamma and beta, which `scale` and `center` turn on. Both are true by default, and
 * epsilon is 1e-3. */
#define COH_GAMMA_BETA_OPTIONS                           \
    double epsilon;                                      \
    bool center, scale;                                  \
    coh_initializer beta_initializer, gamma_initializer; \
    coh_regularizer beta_regularizer, gamma_regularizer; \
    coh_constraint beta_constraint, gamma_constraint
#define COH_GAMMA_BETA_DEFAULTS .epsilon = 1e-3, .center = true, .scale = true

/* Training uses the statistics of the global batch. A frozen layer uses its moving ones. */
typedef struct coh_batch_normalization_options {
    size_t size;
    int axis;        /* that of the features; -1 by default */
    double momentum; /* 0.99 by default */
    COH_GAMMA_BETA_OPTIONS;
    coh_initializer moving_mean_initializer, moving_variance_initializer;
    /* Each replica uses its own rows' statistics, so results depend on the replica count. A Keras
     * file cannot hold this option. */
    bool per_replica;
    bool renorm;
    double renorm_momentum;  /* 0.99 by default */
    double rmin, rmax, dmax; /* Keras's renorm_clipping; no limits by default */
    COH_LAYER_OPTIONS;
} coh_batch_normalization_options;
#define COH_BATCH_NORMALIZATION_DEFAULTS                                      \
    .trainable = true, COH_GAMMA_BETA_DEFAULTS, .axis = -1, .momentum = 0.99, \
    .renorm_momentum = 0.99, .rmax = INFINITY, .dmax = INFINITY
COH_API void coh_batch_normalization_defaults(coh_batch_normalization_options *options,
                                              size_t size);
COH_API coh_layer *coh_batch_normalization_with(const coh_batch_normalization_options *options);

/* Normalizes each row by its own mean and variance over the axes. */
typedef struct coh_layer_normalization_options {
    size_t size;
    int axis[COH_MAX_LIST]; /* -1 by default */
    COH_GAMMA_BETA_OPTIONS;
    bool rms_scaling; /* divides by the deviation but leaves the mean; gamma alone is learned */
    COH_LAYER_OPTIONS;
} coh_layer_normalization_options;
#define COH_LAYER_NORMALIZATION_DEFAULTS .trainable = true, COH_GAMMA_BETA_DEFAULTS, .axis = {-1}
COH_API void coh_layer_normalization_defaults(coh_layer_normalization_options *options,
                                              size_t size);
COH_API coh_layer *coh_layer_normalization_with(const coh_layer_normalization_options *options);

/* Normalizes each group of a row's features by that group's mean and variance. */
typedef struct coh_group_normalization_options {
    size_t size;
    int groups; /* 32 by default; -1 is one for each feature */
    int axis;   /* that of the features; -1 by default */
    COH_GAMMA_BETA_OPTIONS;
    COH_LAYER_OPTIONS;
} coh_group_normalization_options;
#define COH_GROUP_NORMALIZATION_DEFAULTS \
    .trainable = true, COH_GAMMA_BETA_DEFAULTS, .groups = 32, .axis = -1
COH_API void coh_group_normalization_defaults(coh_group_normalization_options *options,
                                              size_t size);
COH_API coh_layer *coh_group_normalization_with(const coh_group_normalization_options *options);

/* Divides each row by its root mean square over the axes, and multiplies it by a learned scale. */
typedef struct coh_rms_normalization_options {
    size_t size;
    int axis[COH_MAX_LIST]; /* -1 by default */
    double epsilon;         /* 1e-6 by default */
    COH_LAYER_OPTIONS;
} coh_rms_normalization_options;
#define COH_RMS_NORMALIZATION_DEFAULTS .trainable = true, .axis = {-1}, .epsilon = 1e-6
COH_API void coh_rms_normalization_defaults(coh_rms_normalization_options *options, size_t size);
COH_API coh_layer *coh_rms_normalization_with(const coh_rms_normalization_options *options);

/* Gives each row a Euclidean length of 1 over the axes. */
typedef struct coh_unit_normalization_options {
    size_t size;
    int axis[COH_MAX_LIST]; /* -1 by default */
    COH_LAYER_OPTIONS;
} coh_unit_normalization_options;
#define COH_UNIT_NORMALIZATION_DEFAULTS .trainable = true, .axis = {-1}
COH_API void coh_unit_normalization_defaults(coh_unit_normalization_options *options, size_t size);
COH_API coh_layer *coh_unit_normalization_with(const coh_unit_normalization_options *options);

/* (x - mean) / sqrt(variance), with statistics that training leaves alone. */
typedef struct coh_normalization_options {
    size_t size;
    int axis[COH_MAX_LIST]; /* those along which the statistics vary; -1 by default, 0 for none */
    coh_tensor mean, variance; /* without them, both are weights that start as 0 and 1 */
    bool invert;
    COH_LAYER_OPTIONS;
} coh_normalization_options;
#define COH_NORMALIZATION_DEFAULTS .trainable = true, .axis = {-1}
COH_API void coh_normalization_defaults(coh_normalization_options *options, size_t size);
COH_API coh_layer *coh_normalization_with(const coh_normalization_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_batch_normalization(...)                                          \
    COH_LAYER_(coh_batch_normalization_with, coh_batch_normalization_options, \
               COH_BATCH_NORMALIZATION_DEFAULTS, "innbb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_layer_normalization(...)                                          \
    COH_LAYER_(coh_layer_normalization_with, coh_layer_normalization_options, \
               COH_LAYER_NORMALIZATION_DEFAULTS, "lnbb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_group_normalization(...)                                          \
    COH_LAYER_(coh_group_normalization_with, coh_group_normalization_options, \
               COH_GROUP_NORMALIZATION_DEFAULTS, "iinbb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_rms_normalization(...)                                        \
    COH_LAYER_(coh_rms_normalization_with, coh_rms_normalization_options, \
               COH_RMS_NORMALIZATION_DEFAULTS, "ln:" #__VA_ARGS__, __VA_ARGS__)
#define coh_unit_normalization(...)                                         \
    COH_LAYER_(coh_unit_normalization_with, coh_unit_normalization_options, \
               COH_UNIT_NORMALIZATION_DEFAULTS, "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_normalization(...)                                                                \
    COH_LAYER_(coh_normalization_with, coh_normalization_options, COH_NORMALIZATION_DEFAULTS, \
               "lxx:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
