/* Convolutions along one, two or three axes. */
#ifndef COHORT_LAYERS_CONVOLUTION_H
#define COHORT_LAYERS_CONVOLUTION_H

#include <cohort/layers/core.h>

COH_BEGIN_DECLS

/* The arrays have a number for each spatial axis, or one that serves them all. Strides and dilation
 * are 1 by default. Only coh_conv1d takes COH_CAUSAL. */
#define COH_KERNEL_OPTIONS            \
    int kernel_size[3];               \
    int strides[3], dilation_rate[3]; \
    coh_padding padding;              \
    coh_data_format data_format

/* Slides `filters` kernels over the spatial axes: coh_conv2d(32, 3). */
typedef struct coh_convolution_options {
    size_t size;
    int filters;
    COH_KERNEL_OPTIONS;
    int groups; /* 1 by default */
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    coh_constraint kernel_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
} coh_convolution_options;
#define COH_CONVOLUTION_DEFAULTS .trainable = true, .use_bias = true, .groups = 1
COH_API void coh_convolution_defaults(coh_convolution_options *options, size_t size);
COH_API coh_layer *coh_conv1d_with(const coh_convolution_options *options);
COH_API coh_layer *coh_conv2d_with(const coh_convolution_options *options);
COH_API coh_layer *coh_conv3d_with(const coh_convolution_options *options);

/* Each channel has filters of its own. */
typedef struct coh_depthwise_convolution_options {
    size_t size;
    COH_KERNEL_OPTIONS;
    int depth_multiplier; /* how many; 1 by default */
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer depthwise_initializer, bias_initializer;
    coh_regularizer depthwise_regularizer, bias_regularizer;
    coh_constraint depthwise_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
} coh_depthwise_convolution_options;
#define COH_DEPTHWISE_CONVOLUTION_DEFAULTS \
    .trainable = true, .use_bias = true, .depth_multiplier = 1
COH_API void coh_depthwise_convolution_defaults(coh_depthwise_convolution_options *options,
                                                size_t size);
COH_API coh_layer *coh_depthwise_conv1d_with(const coh_depthwise_convolution_options *options);
COH_API coh_layer *coh_depthwise_conv2d_with(const coh_depthwise_convolution_options *options);

/* A depthwise convolution, then a pointwise one. */
typedef struct coh_separable_convolution_options {
    size_t size;
    int filters;
    COH_KERNEL_OPTIONS;
    int depth_multiplier; /* 1 by default */
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer depthwise_initializer, pointwise_initializer, bias_initializer;
    coh_regularizer depthwise_regularizer, pointwise_regularizer, bias_regularizer;
    coh_constraint depthwise_constraint, pointwise_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
} coh_separable_convolution_options;
#define COH_SEPARABLE_CONVOLUTION_DEFAULTS \
    .trainable = true, .use_bias = true, .depth_multiplier = 1
COH_API void coh_separable_convolution_defaults(coh_separable_convolution_options *options,
                                                size_t size);
COH_API coh_layer *coh_separable_conv1d_with(const coh_separable_convolution_options *options);
COH_API coh_layer *coh_separable_conv2d_with(const coh_separable_convolution_options *options);

/* The transpose of a convolution, whose strides enlarge the spatial axes. */
typedef struct coh_transposed_convolution_options {
    size_t size;
    int filters;
    COH_KERNEL_OPTIONS;
    int output_padding[3]; /* below the strides; COH_ANY, the default, is Keras's None */
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    coh_constraint kernel_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
} coh_transposed_convolution_options;
#define COH_TRANSPOSED_CONVOLUTION_DEFAULTS \
    .trainable = true, .use_bias = true, .output_padding = {COH_ANY, COH_ANY, COH_ANY}
COH_API void coh_transposed_convolution_defaults(coh_transposed_convolution_options *options,
                                                 size_t size);
COH_API coh_layer *coh_conv1d_transpose_with(const coh_transposed_convolution_options *options);
COH_API coh_layer *coh_conv2d_transpose_with(const coh_transposed_convolution_options *options);
COH_API coh_layer *coh_conv3d_transpose_with(const coh_transposed_convolution_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_conv1d(...)                                                            \
    COH_SIZED_(coh_conv1d_with, coh_convolution_options, COH_CONVOLUTION_DEFAULTS, \
               "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_conv2d(...)                                                            \
    COH_SIZED_(coh_conv2d_with, coh_convolution_options, COH_CONVOLUTION_DEFAULTS, \
               "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_conv3d(...)                                                            \
    COH_SIZED_(coh_conv3d_with, coh_convolution_options, COH_CONVOLUTION_DEFAULTS, \
               "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_depthwise_conv1d(...)                                            \
    COH_SIZED_(coh_depthwise_conv1d_with, coh_depthwise_convolution_options, \
               COH_DEPTHWISE_CONVOLUTION_DEFAULTS, "ll:" #__VA_ARGS__, __VA_ARGS__)
#define coh_depthwise_conv2d(...)                                            \
    COH_SIZED_(coh_depthwise_conv2d_with, coh_depthwise_convolution_options, \
               COH_DEPTHWISE_CONVOLUTION_DEFAULTS, "ll:" #__VA_ARGS__, __VA_ARGS__)
#define coh_separable_conv1d(...)                                            \
    COH_SIZED_(coh_separable_conv1d_with, coh_separable_convolution_options, \
               COH_SEPARABLE_CONVOLUTION_DEFAULTS, "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_separable_conv2d(...)                                            \
    COH_SIZED_(coh_separable_conv2d_with, coh_separable_convolution_options, \
               COH_SEPARABLE_CONVOLUTION_DEFAULTS, "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_conv1d_transpose(...)                                             \
    COH_SIZED_(coh_conv1d_transpose_with, coh_transposed_convolution_options, \
               COH_TRANSPOSED_CONVOLUTION_DEFAULTS, "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_conv2d_transpose(...)                                             \
    COH_SIZED_(coh_conv2d_transpose_with, coh_transposed_convolution_options, \
               COH_TRANSPOSED_CONVOLUTION_DEFAULTS, "ill:" #__VA_ARGS__, __VA_ARGS__)
#define coh_conv3d_transpose(...)                                             \
    COH_SIZED_(coh_conv3d_transpose_with, coh_transposed_convolution_options, \
               COH_TRANSPOSED_CONVOLUTION_DEFAULTS, "ill:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
