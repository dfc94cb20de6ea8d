/* Layers that resize images, or change them at random in training. They take (batch, height, width,
 * channels). A row's draws depend on its place in the global batch, as dropout's do. */
#ifndef COHORT_LAYERS_IMAGES_H
#define COHORT_LAYERS_IMAGES_H

#include <cohort/layers/reshaping.h>

#include <math.h>

COH_BEGIN_DECLS

/* Brings images to this size. Integers stay integers. */
typedef struct coh_resizing_options {
    size_t size;
    int height, width;
    coh_interpolation interpolation; /* COH_BILINEAR by default */
    bool antialias;
    bool crop_to_aspect_ratio, pad_to_aspect_ratio; /* in place of stretching */
    double fill_value;                              /* of that padding */
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_resizing_options;
#define COH_RESIZING_DEFAULTS .trainable = true, .interpolation = COH_BILINEAR
COH_API void coh_resizing_defaults(coh_resizing_options *options, size_t size);
COH_API coh_layer *coh_resizing_with(const coh_resizing_options *options);

/* Cuts out a part of this size. A smaller image is enlarged. As in Keras, the random crop takes one
 * place for the whole batch, and outside training leaves the images as large as they are. */
typedef struct coh_crop_options {
    size_t size;
    int height, width;
    int64_t seed; /* of the random one */
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_crop_options;
COH_API void coh_crop_defaults(coh_crop_options *options, size_t size);
COH_API coh_layer *coh_center_crop_with(const coh_crop_options *options);
COH_API coh_layer *coh_random_crop_with(const coh_crop_options *options);

/* The directions in which an image may be mirrored. */
typedef enum coh_flip_mode {
    COH_HORIZONTAL_AND_VERTICAL,
    COH_HORIZONTAL,
    COH_VERTICAL,
} coh_flip_mode;

/* Mirrors a random half of the images, in each direction of `mode`. */
typedef struct coh_random_flip_options {
    size_t size;
    coh_flip_mode mode;
    int64_t seed;
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_random_flip_options;
COH_API void coh_random_flip_defaults(coh_random_flip_options *options, size_t size);
COH_API coh_layer *coh_random_flip_with(const coh_random_flip_options *options);

/* Below, a factor f stands for the range from -f to f, unless the range beside it is set. */

/* What lies beyond an image's edge. */
typedef enum coh_fill_mode {
    COH_FILL_REFLECT,
    COH_FILL_WRAP,
    COH_FILL_CONSTANT,
    COH_FILL_NEAREST,
} coh_fill_mode;

/* The options of the layers that rotate, zoom and translate. */
#define COH_WARP_OPTIONS                                                           \
    coh_fill_mode fill_mode;                                                       \
    double fill_value;                                                             \
    coh_interpolation interpolation; /* COH_BILINEAR by default, or COH_NEAREST */ \
    int64_t seed;                                                                  \
    coh_data_format data_format

/* Turns each image by a random angle. */
typedef struct coh_random_rotation_options {
    size_t size;
    double factor, factor_range[2]; /* of a whole turn, counterclockwise */
    COH_WARP_OPTIONS;
    COH_LAYER_OPTIONS;
} coh_random_rotation_options;
#define COH_RANDOM_ROTATION_DEFAULTS .trainable = true, .interpolation = COH_BILINEAR
COH_API void coh_random_rotation_defaults(coh_random_rotation_options *options, size_t size);
COH_API coh_layer *coh_random_rotation_with(const coh_random_rotation_options *options);

/* Shares of the image's size: to move it down and right by, or to zoom out by. Without a factor for
 * the width, a zoom keeps the proportions and a translation is vertical. */
typedef struct coh_random_move_options {
    size_t size;
    double height_factor, width_factor;
    double height_range[2], width_range[2];
    COH_WARP_OPTIONS;
    COH_LAYER_OPTIONS;
} coh_random_move_options;
#define COH_RANDOM_MOVE_DEFAULTS \
    .trainable = true, .interpolation = COH_BILINEAR, .width_factor = NAN
COH_API void coh_random_move_defaults(coh_random_move_options *options, size_t size);
COH_API coh_layer *coh_random_zoom_with(const coh_random_move_options *options);
COH_API coh_layer *coh_random_translation_with(const coh_random_move_options *options);

/* Brightness adds that share of the value range. Contrast is scaled by 1 - factor_range[0] up to
 * 1 + factor_range[1], and as in Keras a lone factor f is {0, f}. */
typedef struct coh_random_tone_options {
    size_t size;
    double factor, factor_range[2];
    double value_range[2]; /* results are clipped to it; {0, 255} by default */
    int64_t seed;
    coh_data_format data_format;
    COH_LAYER_OPTIONS;
} coh_random_tone_options;
#define COH_RANDOM_TONE_DEFAULTS .trainable = true, .value_range = {0, 255}
COH_API void coh_random_tone_defaults(coh_random_tone_options *options, size_t size);
COH_API coh_layer *coh_random_brightness_with(const coh_random_tone_options *options);
COH_API coh_layer *coh_random_contrast_with(const coh_random_tone_options *options);

COH_END_DECLS

#ifndef __cplusplus
#define coh_resizing(...)                                                      \
    COH_LAYER_(coh_resizing_with, coh_resizing_options, COH_RESIZING_DEFAULTS, \
               "iie:" #__VA_ARGS__, __VA_ARGS__)
#define coh_center_crop(...)                                                                    \
    COH_LAYER_(coh_center_crop_with, coh_crop_options, COH_LAYER_DEFAULTS, "iii:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_random_crop(...)                                                                    \
    COH_LAYER_(coh_random_crop_with, coh_crop_options, COH_LAYER_DEFAULTS, "iii:" #__VA_ARGS__, \
               __VA_ARGS__)
#define coh_random_flip(...)                                                      \
    COH_LAYER_(coh_random_flip_with, coh_random_flip_options, COH_LAYER_DEFAULTS, \
               "ei:" #__VA_ARGS__, __VA_ARGS__)
#define coh_random_rotation(...)                                      \
    COH_LAYER_(coh_random_rotation_with, coh_random_rotation_options, \
               COH_RANDOM_ROTATION_DEFAULTS, "n:" #__VA_ARGS__, __VA_ARGS__)
#define coh_random_zoom(...)                                                            \
    COH_LAYER_(coh_random_zoom_with, coh_random_move_options, COH_RANDOM_MOVE_DEFAULTS, \
               "nn:" #__VA_ARGS__, __VA_ARGS__)
#define coh_random_translation(...)                                                            \
    COH_LAYER_(coh_random_translation_with, coh_random_move_options, COH_RANDOM_MOVE_DEFAULTS, \
               "nn:" #__VA_ARGS__, __VA_ARGS__)
#define coh_random_brightness(...)                                                            \
    COH_LAYER_(coh_random_brightness_with, coh_random_tone_options, COH_RANDOM_TONE_DEFAULTS, \
               "n:" #__VA_ARGS__, __VA_ARGS__)
#define coh_random_contrast(...)                                                            \
    COH_LAYER_(coh_random_contrast_with, coh_random_tone_options, COH_RANDOM_TONE_DEFAULTS, \
               "n:" #__VA_ARGS__, __VA_ARGS__)
#endif

#endif
