/* Pooling along one, two or three axes. */
#ifndef COHORT_LAYERS_POOLING_H
#define COHORT_LAYERS_POOLING_H

#include <cohort/layers/core.h>

COH_BEGIN_DECLS

/* Takes each window's maximum or mean. The arrays have a number for each spatial axis, or one that
 * serves them all. */
typedef struct coh_pooling_options {
    size_t size;
    int pool_size[3]; /* 2 by default */
    int strides[3];   /* the pool's size by default */
    coh_padding padding;
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_pooling_options;
COH_API void coh_pooling_defaults(coh_pooling_options *options, size_t size);
COH_API coh_layer *coh_max_pooling1d_with(const coh_pooling_options *options);
COH_API coh_layer *coh_max_pooling2d_with(const coh_pooling_options *options);
COH_API coh_layer *coh_max_pooling3d_with(const coh_pooling_options *options);
COH_API coh_layer *coh_average_pooling1d_with(const coh_pooling_options *options);
COH_API coh_layer *coh_average_pooling2d_with(const coh_pooling_options *options);
COH_API coh_layer *coh_average_pooling3d_with(const coh_pooling_options *options);

/* Takes each channel's maximum or mean over all spatial axes. */
typedef struct coh_global_pooling_options {
    size_t size;
    coh_data_format data_format;
    bool keepdims; /* leaves the spatial axes with length 1 */
    COH_LAYER_OPTIONS;
} coh_global_pooling_options;
COH_API void coh_global_pooling_defaults(coh_global_pooling_options *options, size_t size);
COH_API coh_layer *coh_global_max_pooling1d_with(const coh_global_pooling_options *options);
COH_API coh_layer *coh_global_max_pooling2d_with(const coh_global_pooling_options *options);
COH_API coh_layer *coh_global_max_pooling3d_with(const coh_global_pooling_options *options);
COH_API coh_layer *coh_global_average_pooling1d_with(const coh_global_pooling_options *options);
COH_API coh_layer *coh_global_average_pooling2d_with(const coh_global_pooling_options *options);
COH_API coh_layer *coh_global_average_pooling3d_with(const coh_global_pooling_options *options);

/* Takes the maximum or mean of as many windows as give `output_size`, whatever the input's size. */
typedef struct coh_adaptive_pooling_options {
    size_t size;
    int output_size[3];
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_adaptive_pooling_options;
COH_API void coh_adaptive_pooling_defaults(coh_adaptive_pooling_options *options, size_t size);
COH_API coh_layer *coh_adaptive_max_pooling1d_with(const coh_adaptive_pooling_options *options);
COH_API coh_layer *coh_adaptive_max_pooling2d_with(const coh_adaptive_pooling_options *options);
COH_API coh_layer *coh_adaptive_max_pooling3d_with(const coh_adaptive_pooling_options *options);
COH_API coh_layer *coh_adaptive_average_pooling1d_with(const coh_adaptive_pooling_options *options);
COH_API coh_layer *coh_adaptive_average_pooling2d_with(const coh_adaptive_pooling_options *options);
COH_API coh_layer *coh_adaptive_average_pooling3d_with(const coh_adaptive_pooling_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_adaptive_max_pooling1d(...)                                                           \
    COH_SIZED_(coh_adaptive_max_pooling1d_with, coh_adaptive_pooling_options, COH_LAYER_DEFAULTS, \
               "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_adaptive_max_pooling2d(...)                                                           \
    COH_SIZED_(coh_adaptive_max_pooling2d_with, coh_adaptive_pooling_options, COH_LAYER_DEFAULTS, \
               "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_adaptive_max_pooling3d(...)                                                           \
    COH_SIZED_(coh_adaptive_max_pooling3d_with, coh_adaptive_pooling_options, COH_LAYER_DEFAULTS, \
               "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_adaptive_average_pooling1d(...)                                       \
    COH_SIZED_(coh_adaptive_average_pooling1d_with, coh_adaptive_pooling_options, \
               COH_LAYER_DEFAULTS, "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_adaptive_average_pooling2d(...)                                       \
    COH_SIZED_(coh_adaptive_average_pooling2d_with, coh_adaptive_pooling_options, \
               COH_LAYER_DEFAULTS, "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_adaptive_average_pooling3d(...)                                       \
    COH_SIZED_(coh_adaptive_average_pooling3d_with, coh_adaptive_pooling_options, \
               COH_LAYER_DEFAULTS, "l:" #__VA_ARGS__, __VA_ARGS__)
#define coh_max_pooling1d(...)                                                  \
    COH_SIZED_(coh_max_pooling1d_with, coh_pooling_options, COH_LAYER_DEFAULTS, \
               "lle:" #__VA_ARGS__, __VA_ARGS__)
#define coh_max_pooling2d(...)                                                  \
    COH_SIZED_(coh_max_pooling2d_with, coh_pooling_options, COH_LAYER_DEFAULTS, \
               "lle:" #__VA_ARGS__, __VA_ARGS__)
#define coh_max_pooling3d(...)                                                  \
    COH_SIZED_(coh_max_pooling3d_with, coh_pooling_options, COH_LAYER_DEFAULTS, \
               "lle:" #__VA_ARGS__, __VA_ARGS__)
#define coh_average_pooling1d(...)                                                  \
    COH_SIZED_(coh_average_pooling1d_with, coh_pooling_options, COH_LAYER_DEFAULTS, \
               "lle:" #__VA_ARGS__, __VA_ARGS__)
#define coh_average_pooling2d(...)                                                  \
    COH_SIZED_(coh_average_pooling2d_with, coh_pooling_options, COH_LAYER_DEFAULTS, \
               "lle:" #__VA_ARGS__, __VA_ARGS__)
#define coh_average_pooling3d(...)                                                  \
    COH_SIZED_(coh_average_pooling3d_with, coh_pooling_options, COH_LAYER_DEFAULTS, \
               "lle:" #__VA_ARGS__, __VA_ARGS__)
#define coh_global_max_pooling1d(...)                                                         \
    COH_LAYER_(coh_global_max_pooling1d_with, coh_global_pooling_options, COH_LAYER_DEFAULTS, \
               "eb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_global_max_pooling2d(...)                                                         \
    COH_LAYER_(coh_global_max_pooling2d_with, coh_global_pooling_options, COH_LAYER_DEFAULTS, \
               "eb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_global_max_pooling3d(...)                                                         \
    COH_LAYER_(coh_global_max_pooling3d_with, coh_global_pooling_options, COH_LAYER_DEFAULTS, \
               "eb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_global_average_pooling1d(...)                                                         \
    COH_LAYER_(coh_global_average_pooling1d_with, coh_global_pooling_options, COH_LAYER_DEFAULTS, \
               "eb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_global_average_pooling2d(...)                                                         \
    COH_LAYER_(coh_global_average_pooling2d_with, coh_global_pooling_options, COH_LAYER_DEFAULTS, \
               "eb:" #__VA_ARGS__, __VA_ARGS__)
#define coh_global_average_pooling3d(...)                                                         \
    COH_LAYER_(coh_global_average_pooling3d_with, coh_global_pooling_options, COH_LAYER_DEFAULTS, \
               "eb:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
