/* Activations as layers of their own. */
#ifndef COHORT_LAYERS_ACTIVATION_H
#define COHORT_LAYERS_ACTIVATION_H

#include <cohort/layers/core.h>

#include <math.h>

COH_BEGIN_DECLS

/* Applies one of Keras's activations. */
typedef struct coh_activation_options {
    size_t size;
    coh_activation activation;
    COH_LAYER_OPTIONS;
} coh_activation_options;
COH_API void coh_activation_defaults(coh_activation_options *options, size_t size);
COH_API coh_layer *coh_activation_layer_with(const coh_activation_options *options);

/* x from the threshold up to max_value, and negative_slope * (x - threshold) below it. */
typedef struct coh_relu_options {
    size_t size;
    double max_value; /* no limit by default */
    double negative_slope, threshold;
    COH_LAYER_OPTIONS;
} coh_relu_options;
#define COH_RELU_DEFAULTS .trainable = true, .max_value = INFINITY
COH_API void coh_relu_defaults(coh_relu_options *options, size_t size);
COH_API coh_layer *coh_relu_layer_with(const coh_relu_options *options);

/* x where it is positive, and negative_slope * x elsewhere. */
typedef struct coh_leaky_relu_options {
    size_t size;
    double negative_slope; /* 0.3 by default */
    COH_LAYER_OPTIONS;
} coh_leaky_relu_options;
#define COH_LEAKY_RELU_DEFAULTS .trainable = true, .negative_slope = 0.3
COH_API void coh_leaky_relu_defaults(coh_leaky_relu_options *options, size_t size);
COH_API coh_layer *coh_leaky_relu_layer_with(const coh_leaky_relu_options *options);

/* A leaky ReLU whose slopes are learned: one for each element of a row. */
typedef struct coh_prelu_options {
    size_t size;
    int shared_axes[COH_MAX_LIST]; /* along which one slope serves */
    coh_initializer alpha_initializer;
    coh_regularizer alpha_regularizer;
    coh_constraint alpha_constraint;
    COH_LAYER_OPTIONS;
} coh_prelu_options;
COH_API void coh_prelu_defaults(coh_prelu_options *options, size_t size);
COH_API coh_layer *coh_prelu_layer_with(const coh_prelu_options *options);

/* x where it is positive, and alpha * (exp(x) - 1) elsewhere. */
typedef struct coh_elu_options {
    size_t size;
    double alpha; /* 1 by default */
    COH_LAYER_OPTIONS;
} coh_elu_options;
#define COH_ELU_DEFAULTS .trainable = true, .alpha = 1
COH_API void coh_elu_defaults(coh_elu_options *options, size_t size);
COH_API coh_layer *coh_elu_layer_with(const coh_elu_options *options);

/* Turns scores into probabilities that add up to 1 over the axes. */
typedef struct coh_softmax_options {
    size_t size;
    int axis[COH_MAX_LIST]; /* -1 by default */
    COH_LAYER_OPTIONS;
} coh_softmax_options;
#define COH_SOFTMAX_DEFAULTS .trainable = true, .axis = {-1}
COH_API void coh_softmax_defaults(coh_softmax_options *options, size_t size);
COH_API coh_layer *coh_softmax_layer_with(const coh_softmax_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_activation_layer(...)                                                     \
    COH_LAYER_(coh_activation_layer_with, coh_activation_options, COH_LAYER_DEFAULTS, \
               "e:" #__VA_ARGS__, __VA_ARGS__)
#define coh_relu_layer(...)                                                                   \
    COH_LAYER_(coh_relu_layer_with, coh_relu_options, COH_RELU_DEFAULTS, "nnn:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_leaky_relu_layer(...)                                                          \
    COH_LAYER_(coh_leaky_relu_layer_with, coh_leaky_relu_options, COH_LEAKY_RELU_DEFAULTS, \
               "n:" #__VA_ARGS__, __VA_ARGS__)
#define coh_prelu_layer(...)                                                                   \
    COH_LAYER_(coh_prelu_layer_with, coh_prelu_options, COH_LAYER_DEFAULTS, "l:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_elu_layer(...)                                                               \
    COH_LAYER_(coh_elu_layer_with, coh_elu_options, COH_ELU_DEFAULTS, "n:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_softmax_layer(...)                                                    \
    COH_LAYER_(coh_softmax_layer_with, coh_softmax_options, COH_SOFTMAX_DEFAULTS, \
               "l:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
