/* The built-in layers. Their options and defaults are Keras's. In C the first options need no name:
 * coh_conv2d(32, 3, .activation = COH_RELU). */
#ifndef COHORT_LAYERS_H
#define COHORT_LAYERS_H

#include <cohort/layer.h>

COH_BEGIN_DECLS

typedef enum coh_data_format { COH_CHANNELS_LAST, COH_CHANNELS_FIRST } coh_data_format;

typedef struct coh_dense_options {
    size_t size;
    int units;
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    COH_LAYER_OPTIONS;
} coh_dense_options;
#define COH_DENSE_DEFAULTS .trainable = true, .use_bias = true
COH_API void coh_dense_defaults(coh_dense_options *options, size_t size);
COH_API coh_layer *coh_dense_with(const coh_dense_options *options);

/* The arrays have a number for each spatial axis, or one that serves them all. */
typedef struct coh_convolution_options {
    size_t size;
    int filters;
    int kernel_size[3];
    int strides[3], dilation_rate[3]; /* 1 by default */
    coh_padding padding;
    coh_data_format data_format;
    int groups; /* 1 by default */
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    COH_LAYER_OPTIONS;
} coh_convolution_options;
#define COH_CONVOLUTION_DEFAULTS .trainable = true, .use_bias = true, .groups = 1
COH_API void coh_convolution_defaults(coh_convolution_options *options, size_t size);
COH_API coh_layer *coh_conv2d_with(const coh_convolution_options *options);

typedef struct coh_pooling_options {
    size_t size;
    int pool_size[3]; /* 2 by default */
    int strides[3];   /* the pool's size by default */
    coh_padding padding;
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_pooling_options;
COH_API void coh_pooling_defaults(coh_pooling_options *options, size_t size);
COH_API coh_layer *coh_max_pooling2d_with(const coh_pooling_options *options);

typedef struct coh_flatten_options {
    size_t size;
    coh_data_format data_format; /* channels that come first are moved last beforehand */
    COH_LAYER_OPTIONS;
} coh_flatten_options;
COH_API void coh_flatten_defaults(coh_flatten_options *options, size_t size);
COH_API coh_layer *coh_flatten_with(const coh_flatten_options *options);

typedef struct coh_dropout_options {
    size_t size;
    double rate;
    /* The mask's shape, with the batch axis. COH_ANY is the input's extent, and 1 shares a draw. */
    coh_shape noise_shape;
    int64_t seed; /* unless zero, it takes the place of the model's seed */
    COH_LAYER_OPTIONS;
} coh_dropout_options;
COH_API void coh_dropout_defaults(coh_dropout_options *options, size_t size);
COH_API coh_layer *coh_dropout_with(const coh_dropout_options *options);

/* x * scale + offset, as float32. */
typedef struct coh_rescaling_options {
    size_t size;
    double scale; /* 1 by default */
    double offset;
    coh_tensor scales, offsets; /* arrays that broadcast, in place of the two numbers */
    COH_LAYER_OPTIONS;
} coh_rescaling_options;
#define COH_RESCALING_DEFAULTS .trainable = true, .scale = 1
COH_API void coh_rescaling_defaults(coh_rescaling_options *options, size_t size);
COH_API coh_layer *coh_rescaling_with(const coh_rescaling_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define COH_LAYER_(make, type, defaults, ...) \
    COH_CALL(make(&(type){defaults, .size = sizeof(type), __VA_ARGS__}))

#define coh_dense(...) \
    COH_LAYER_(coh_dense_with, coh_dense_options, COH_DENSE_DEFAULTS, __VA_ARGS__)
#define coh_conv2d(...) \
    COH_LAYER_(coh_conv2d_with, coh_convolution_options, COH_CONVOLUTION_DEFAULTS, __VA_ARGS__)
#define coh_max_pooling2d(...) \
    COH_LAYER_(coh_max_pooling2d_with, coh_pooling_options, COH_LAYER_DEFAULTS, __VA_ARGS__)
#define coh_flatten(...) \
    COH_LAYER_(coh_flatten_with, coh_flatten_options, COH_LAYER_DEFAULTS, __VA_ARGS__)
#define coh_dropout(...) \
    COH_LAYER_(coh_dropout_with, coh_dropout_options, COH_LAYER_DEFAULTS, __VA_ARGS__)
#define coh_rescaling(...) \
    COH_LAYER_(coh_rescaling_with, coh_rescaling_options, COH_RESCALING_DEFAULTS, __VA_ARGS__)
#endif

#endif
