/* Layers that change the shape of each row. */
#ifndef COHORT_LAYERS_RESHAPING_H
#define COHORT_LAYERS_RESHAPING_H

#include <cohort/layers/core.h>

COH_BEGIN_DECLS

/* Makes each row a vector. */
typedef struct coh_flatten_options {
    size_t size;
    coh_data_format data_format; /* channels that come first are moved last beforehand */
    COH_LAYER_OPTIONS;
} coh_flatten_options;
COH_API void coh_flatten_defaults(coh_flatten_options *options, size_t size);
COH_API coh_layer *coh_flatten_with(const coh_flatten_options *options);

/* Gives each row another shape: coh_reshape_layer(7, 7, -1). */
typedef struct coh_reshape_options {
    size_t size;
    int target_shape[COH_MAX_LIST]; /* of one row; one extent may be -1, for whatever is left */
    COH_LAYER_OPTIONS;
} coh_reshape_options;
COH_API void coh_reshape_defaults(coh_reshape_options *options, size_t size);
COH_API coh_layer *coh_reshape_layer_with(const coh_reshape_options *options);

/* Reorders the axes of each row: coh_permute(2, 1). */
typedef struct coh_permute_options {
    size_t size;
    int dims[COH_MAX_LIST]; /* the input's axes from 1 up, in their new order */
    COH_LAYER_OPTIONS;
} coh_permute_options;
COH_API void coh_permute_defaults(coh_permute_options *options, size_t size);
COH_API coh_layer *coh_permute_with(const coh_permute_options *options);

/* Cells to add or cut off: coh_zero_padding2d(3), or coh_cropping2d(.before = {1, 0}). With none of
 * the three set, it is 1 at each end, or 0 for coh_cropping2d. */
typedef struct coh_border_options {
    size_t size;
    int cells;                   /* at both ends of every spatial axis */
    int before[3], after[3];     /* on top of that, for each spatial axis */
    coh_data_format data_format; /* not for coh_cropping1d */
    COH_LAYER_OPTIONS;
} coh_border_options;
#define COH_BORDER_DEFAULTS .trainable = true, .cells = COH_ANY
COH_API void coh_border_defaults(coh_border_options *options, size_t size);
COH_API coh_layer *coh_zero_padding1d_with(const coh_border_options *options);
COH_API coh_layer *coh_zero_padding2d_with(const coh_border_options *options);
COH_API coh_layer *coh_zero_padding3d_with(const coh_border_options *options);
COH_API coh_layer *coh_cropping1d_with(const coh_border_options *options);
COH_API coh_layer *coh_cropping2d_with(const coh_border_options *options);
COH_API coh_layer *coh_cropping3d_with(const coh_border_options *options);

/* How the values between an image's pixels are found. */
typedef enum coh_interpolation {
    COH_NEAREST,
    COH_BILINEAR,
    COH_BICUBIC,
    COH_LANCZOS3,
    COH_LANCZOS5,
    COH_AREA,
} coh_interpolation;

/* Enlarges the spatial axes by whole factors. */
typedef struct coh_up_sampling_options {
    size_t size;
    int factor[3]; /* Keras's size: for each spatial axis, or one for all; 2 by default */
    coh_interpolation interpolation; /* 2D only */
    coh_data_format data_format;     /* not 1D */
    COH_LAYER_OPTIONS;
} coh_up_sampling_options;
COH_API void coh_up_sampling_defaults(coh_up_sampling_options *options, size_t size);
COH_API coh_layer *coh_up_sampling1d_with(const coh_up_sampling_options *options);
COH_API coh_layer *coh_up_sampling2d_with(const coh_up_sampling_options *options);
COH_API coh_layer *coh_up_sampling3d_with(const coh_up_sampling_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_flatten(...)                                                                     \
    COH_LAYER_(coh_flatten_with, coh_flatten_options, COH_LAYER_DEFAULTS, "e:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_reshape_layer(...)                                                                     \
    COH_LAYER_(coh_reshape_layer_with, coh_reshape_options, COH_LAYER_DEFAULTS, "+:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_permute(...)                                                                     \
    COH_LAYER_(coh_permute_with, coh_permute_options, COH_LAYER_DEFAULTS, "+:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_zero_padding1d(...)                                                  \
    COH_LAYER_(coh_zero_padding1d_with, coh_border_options, COH_BORDER_DEFAULTS, \
               "i:" #__VA_ARGS__, __VA_ARGS__)
#define coh_zero_padding2d(...)                                                  \
    COH_LAYER_(coh_zero_padding2d_with, coh_border_options, COH_BORDER_DEFAULTS, \
               "i:" #__VA_ARGS__, __VA_ARGS__)
#define coh_zero_padding3d(...)                                                  \
    COH_LAYER_(coh_zero_padding3d_with, coh_border_options, COH_BORDER_DEFAULTS, \
               "i:" #__VA_ARGS__, __VA_ARGS__)
#define coh_cropping1d(...)                                                                     \
    COH_LAYER_(coh_cropping1d_with, coh_border_options, COH_BORDER_DEFAULTS, "i:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_cropping2d(...)                                                                     \
    COH_LAYER_(coh_cropping2d_with, coh_border_options, COH_BORDER_DEFAULTS, "i:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_cropping3d(...)                                                                     \
    COH_LAYER_(coh_cropping3d_with, coh_border_options, COH_BORDER_DEFAULTS, "i:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_up_sampling1d(...)                                                      \
    COH_LAYER_(coh_up_sampling1d_with, coh_up_sampling_options, COH_LAYER_DEFAULTS, \
               "le:" #__VA_ARGS__, __VA_ARGS__)
#define coh_up_sampling2d(...)                                                      \
    COH_LAYER_(coh_up_sampling2d_with, coh_up_sampling_options, COH_LAYER_DEFAULTS, \
               "le:" #__VA_ARGS__, __VA_ARGS__)
#define coh_up_sampling3d(...)                                                      \
    COH_LAYER_(coh_up_sampling3d_with, coh_up_sampling_options, COH_LAYER_DEFAULTS, \
               "le:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
