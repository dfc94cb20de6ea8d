/* Dense layers, embeddings, dropout, noise and rescaling. */
#ifndef COHORT_LAYERS_CORE_H
#define COHORT_LAYERS_CORE_H

#include <cohort/layer.h>

COH_BEGIN_DECLS

/* Whether the channels are a row's last axis or its first. */
typedef enum coh_data_format { COH_CHANNELS_LAST, COH_CHANNELS_FIRST } coh_data_format;

/* An option that lists axes or extents ends at its first zero: .axis = -1, or .axis = {1, 2}. */
#define COH_MAX_LIST (COH_MAX_RANK - 1)

/* For the layers that have no options of their own. */
typedef struct coh_layer_options {
    size_t size;
    COH_LAYER_OPTIONS;
} coh_layer_options;
COH_API void coh_layer_defaults(coh_layer_options *options, size_t size);
/* Gives its input as it is. */
COH_API coh_layer *coh_identity_with(const coh_layer_options *options);

/* activation(x * kernel + bias) along the last axis: coh_dense(10, COH_SOFTMAX). */
typedef struct coh_dense_options {
    size_t size;
    int units;
    coh_activation activation;
    bool use_bias; /* true by default */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    coh_constraint kernel_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
} coh_dense_options;
#define COH_DENSE_DEFAULTS .trainable = true, .use_bias = true
COH_API void coh_dense_defaults(coh_dense_options *options, size_t size);
COH_API coh_layer *coh_dense_with(const coh_dense_options *options);

/* coh_einsum of the input and a kernel: coh_einsum_dense("abc,cd->abd", {COH_ANY, 64}). */
typedef struct coh_einsum_dense_options {
    size_t size;
    const char *equation;
    int output_shape[COH_MAX_LIST]; /* without the batch axis and those that "..." stands for */
    coh_activation activation;
    const char *bias_axes; /* letters of the output; NULL for no bias */
    coh_initializer kernel_initializer, bias_initializer;
    coh_regularizer kernel_regularizer, bias_regularizer;
    coh_constraint kernel_constraint, bias_constraint;
    COH_LAYER_OPTIONS;
} coh_einsum_dense_options;
COH_API void coh_einsum_dense_defaults(coh_einsum_dense_options *options, size_t size);
COH_API coh_layer *coh_einsum_dense_with(const coh_einsum_dense_options *options);

/* Whether the workers of the strategy under which a model is made share out a table's rows. */
typedef enum coh_split { COH_SPLIT_IF_LARGE, COH_SPLIT_ALWAYS, COH_SPLIT_NEVER } coh_split;

/* Looks up a row for each id. An id outside 0 to input_dim - 1 is an error. */
typedef struct coh_embedding_options {
    size_t size;
    int input_dim, output_dim;
    bool mask_zero; /* id 0 is padding: see coh_mask_of */
    coh_initializer embeddings_initializer;
    coh_regularizer embeddings_regularizer;
    coh_constraint embeddings_constraint;
    coh_split split;
    COH_LAYER_OPTIONS;
    /* These two are for the reversible one. */
    double logit_soft_cap; /* unless zero, the logits are cap * tanh(logits / cap) */
    bool tie_weights;      /* both ways use one matrix; true by default */
} coh_embedding_options;
#define COH_EMBEDDING_DEFAULTS .trainable = true, .tie_weights = true
COH_API void coh_embedding_defaults(coh_embedding_options *options, size_t size);
COH_API coh_layer *coh_embedding_with(const coh_embedding_options *options);
/* The same, which coh_apply_reversed also applies the other way: from vectors to logits. */
COH_API coh_layer *coh_reversible_embedding_with(const coh_embedding_options *options);

/* In training, zeroes the share `rate` of the values and scales the rest up: coh_dropout(0.2). */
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

/* Drops whole channels. */
typedef struct coh_spatial_dropout_options {
    size_t size;
    double rate;
    coh_data_format data_format; /* not 1D */
    int64_t seed;
    COH_LAYER_OPTIONS;
} coh_spatial_dropout_options;
COH_API void coh_spatial_dropout_defaults(coh_spatial_dropout_options *options, size_t size);
COH_API coh_layer *coh_spatial_dropout1d_with(const coh_spatial_dropout_options *options);
COH_API coh_layer *coh_spatial_dropout2d_with(const coh_spatial_dropout_options *options);
COH_API coh_layer *coh_spatial_dropout3d_with(const coh_spatial_dropout_options *options);

/* In training, zeroes whole rows of a residual branch and scales the rest up, as in ConvNeXt. */
typedef struct coh_stochastic_depth_options {
    size_t size;
    double drop_path_rate;
    COH_LAYER_OPTIONS;
} coh_stochastic_depth_options;
COH_API void coh_stochastic_depth_defaults(coh_stochastic_depth_options *options, size_t size);
COH_API coh_layer *coh_stochastic_depth_with(const coh_stochastic_depth_options *options);

/* Multiplies each feature by a weight that starts at `init_values`, as in ConvNeXt. */
typedef struct coh_layer_scale_options {
    size_t size;
    double init_values;
    COH_LAYER_OPTIONS;
} coh_layer_scale_options;
COH_API void coh_layer_scale_defaults(coh_layer_scale_options *options, size_t size);
COH_API coh_layer *coh_layer_scale_with(const coh_layer_scale_options *options);

/* Adds normal noise in training. */
typedef struct coh_gaussian_noise_options {
    size_t size;
    double stddev;
    int64_t seed;
    COH_LAYER_OPTIONS;
} coh_gaussian_noise_options;
COH_API void coh_gaussian_noise_defaults(coh_gaussian_noise_options *options, size_t size);
COH_API coh_layer *coh_gaussian_noise_with(const coh_gaussian_noise_options *options);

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
#define COH_LAYER_(make, type, defaults, written, ...) \
    COH_CHECKED_(written, NULL,                        \
                 COH_CALL(make(&(type){defaults, .size = sizeof(type), __VA_ARGS__})))
/* For layers whose sizes are often named constants. A second line has the text with its macros
 * expanded, which tells such a constant from a macro that holds named options. */
#define COH_SIZED_(make, type, defaults, written, ...) \
    COH_CHECKED_(written "\n" #__VA_ARGS__, NULL,      \
                 COH_CALL(make(&(type){defaults, .size = sizeof(type), __VA_ARGS__})))

#define coh_identity(...)                                                                   \
    COH_LAYER_(coh_identity_with, coh_layer_options, COH_LAYER_DEFAULTS, "*:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_dense(...)                                                                       \
    COH_LAYER_(coh_dense_with, coh_dense_options, COH_DENSE_DEFAULTS, "iebss:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_einsum_dense(...)                                                       \
    COH_LAYER_(coh_einsum_dense_with, coh_einsum_dense_options, COH_LAYER_DEFAULTS, \
               "*le*:" #__VA_ARGS__, __VA_ARGS__)
#define coh_embedding(...)                                                        \
    COH_LAYER_(coh_embedding_with, coh_embedding_options, COH_EMBEDDING_DEFAULTS, \
               "iib:" #__VA_ARGS__, __VA_ARGS__)
#define coh_reversible_embedding(...)                                                        \
    COH_LAYER_(coh_reversible_embedding_with, coh_embedding_options, COH_EMBEDDING_DEFAULTS, \
               "iib:" #__VA_ARGS__, __VA_ARGS__)
#define coh_layer_scale(...)                                                      \
    COH_LAYER_(coh_layer_scale_with, coh_layer_scale_options, COH_LAYER_DEFAULTS, \
               "n:" #__VA_ARGS__, __VA_ARGS__)
#define coh_stochastic_depth(...)                                                           \
    COH_LAYER_(coh_stochastic_depth_with, coh_stochastic_depth_options, COH_LAYER_DEFAULTS, \
               "n:" #__VA_ARGS__, __VA_ARGS__)
#define coh_dropout(...)                                                                       \
    COH_LAYER_(coh_dropout_with, coh_dropout_options, COH_LAYER_DEFAULTS, "nxi:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_spatial_dropout1d(...)                                                          \
    COH_LAYER_(coh_spatial_dropout1d_with, coh_spatial_dropout_options, COH_LAYER_DEFAULTS, \
               "nei:" #__VA_ARGS__, __VA_ARGS__)
#define coh_spatial_dropout2d(...)                                                          \
    COH_LAYER_(coh_spatial_dropout2d_with, coh_spatial_dropout_options, COH_LAYER_DEFAULTS, \
               "nei:" #__VA_ARGS__, __VA_ARGS__)
#define coh_spatial_dropout3d(...)                                                          \
    COH_LAYER_(coh_spatial_dropout3d_with, coh_spatial_dropout_options, COH_LAYER_DEFAULTS, \
               "nei:" #__VA_ARGS__, __VA_ARGS__)
#define coh_gaussian_noise(...)                                                         \
    COH_LAYER_(coh_gaussian_noise_with, coh_gaussian_noise_options, COH_LAYER_DEFAULTS, \
               "ni:" #__VA_ARGS__, __VA_ARGS__)
#define coh_rescaling(...)                                                        \
    COH_LAYER_(coh_rescaling_with, coh_rescaling_options, COH_RESCALING_DEFAULTS, \
               "nn:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
