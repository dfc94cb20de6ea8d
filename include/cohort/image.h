/* Images: files, folders of them, and datasets of pixels.
 *
 *     coh_flip_images(coh_shuffle(coh_image_folder("pets", .height = 224, .width = 224), 10000))
 *
 * An image is a uint8 tensor of the shape (height, width, channels). Nothing is rescaled. */
#ifndef COHORT_IMAGE_H
#define COHORT_IMAGE_H

#include <cohort/dataset.h>
#include <cohort/ragged.h>

COH_BEGIN_DECLS

typedef struct coh_image_options {
    size_t size;
    int64_t height, width; /* to resize to, bilinearly; both or neither */
    /* 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA. By default one image keeps its own,
     * and those of a dataset get 3. */
    int channels;
    bool antialias;     /* in shrinking, averages all the pixels that a new one covers */
    bool keep_aspect;   /* cuts two sides off evenly, where resizing would stretch the image */
    bool as_stored;     /* does not turn the image upright by its EXIF tag */
    int64_t max_pixels; /* a larger image is refused unread; by default 2^27 */
    /* In a dataset: resizes a random part, with at least this share of the area and an aspect ratio
     * from 3/4 to 4/3. Each epoch has its own. */
    double random_area;
    const char *column; /* for coh_decode_images; by default the first that holds strings */
    /* For going on with a run of version 0.1: a folder gives only the files that it gave then. */
    int64_t old_defaults;
} coh_image_options;
COH_API void coh_image_defaults(coh_image_options *options, size_t size);

/* One image, from a file or from the bytes of one. 16-bit values keep their high byte. */
COH_API coh_tensor coh_load_image_with(const char *path, const coh_image_options *options);
COH_API coh_tensor coh_decode_image_with(coh_span bytes, const coh_image_options *options);
/* Whether the bytes start as a JPEG, PNG, BMP, GIF, WebP, PGM or PPM file does. The first 32 tell.
 */
COH_API bool coh_is_image(coh_span bytes);

/* Folders. A path is a folder with a subfolder for each class, a flat folder, or one image. Files
 * count by their endings or else by their first bytes. Classes are sorted by name, and files by
 * class and then by path. */

/* The image files under a path, with their classes. */
typedef struct coh_image_list coh_image_list;

/* Whether coh_list_images would find any. Only lack of memory is an error. */
COH_API bool coh_has_images(const char *path);
/* Lists the images under a path. Finding none is an error. The strings below live as long as the
 * list. */
COH_API coh_image_list *coh_list_images(const char *path);
/* The number of files, and the path of each. */
COH_API int64_t coh_image_list_count(const coh_image_list *list);
COH_API const char *coh_image_list_path(const coh_image_list *list, int64_t index);
/* A file's class; -1 if there are none. */
COH_API int coh_image_list_label(const coh_image_list *list, int64_t index);
/* The number of classes, and the name of each. */
COH_API int coh_image_list_class_count(const coh_image_list *list);
COH_API const char *coh_image_list_class_name(const coh_image_list *list, int label);

/* A row for each file: the input "image" and, if there are classes, the int32 target "label". The
 * size is by default that of the first image. Only the rows that are used get read. */
COH_API coh_dataset *coh_image_dataset_with(coh_image_list *list, const coh_image_options *options);
/* The same from a path. */
COH_API coh_dataset *coh_image_folder_with(const char *path, const coh_image_options *options);

/* Transformations. Each changes one column, before or after coh_batch. */

/* Decodes a column of strings. It needs `height` and `width`. */
COH_API coh_dataset *coh_decode_images_with(coh_dataset *dataset, const coh_image_options *options);

/* The three below take the first column with two or three axes, unless `column` names another.
 * Their random choices depend on what coh_seed is now, the epoch and the row alone. */

typedef struct coh_resize_images_options {
    size_t size;
    const char *column;
    bool antialias, keep_aspect; /* as above */
} coh_resize_images_options;
COH_API void coh_resize_images_defaults(coh_resize_images_options *options, size_t size);

/* Brings images to this size. They are uint8 or float32, and stay so. */
COH_API coh_dataset *coh_resize_images_with(coh_dataset *dataset, int64_t height, int64_t width,
                                            const coh_resize_images_options *options);

typedef struct coh_crop_images_options {
    size_t size;
    const char *column;
    bool random;     /* takes any part, not the middle */
    int64_t padding; /* zeros that are first put around the image */
} coh_crop_images_options;
COH_API void coh_crop_images_defaults(coh_crop_images_options *options, size_t size);

/* Cuts a part of this size out of each image. */
COH_API coh_dataset *coh_crop_images_with(coh_dataset *dataset, int64_t height, int64_t width,
                                          const coh_crop_images_options *options);

typedef struct coh_flip_images_options {
    size_t size;
    const char *column;
    bool vertical; /* swaps top and bottom, not left and right */
    bool always;   /* flips every image, not a random half */
} coh_flip_images_options;
COH_API void coh_flip_images_defaults(coh_flip_images_options *options, size_t size);

/* Mirrors images: by default a random half of them, from left to right. */
COH_API coh_dataset *coh_flip_images_with(coh_dataset *dataset,
                                          const coh_flip_images_options *options);

COH_END_DECLS

#ifndef __cplusplus
/* coh_load_image("cat.jpg", .height = 224, .width = 224, .channels = 3) */
#define coh_load_image(...) COH_IMAGE_CALL_(coh_load_image_with, __VA_ARGS__, )
#define coh_decode_image(...) COH_IMAGE_CALL_(coh_decode_image_with, __VA_ARGS__, )
#define coh_image_dataset(...) COH_IMAGE_CALL_(coh_image_dataset_with, __VA_ARGS__, )
#define coh_image_folder(...) COH_IMAGE_CALL_(coh_image_folder_with, __VA_ARGS__, )
#define coh_decode_images(...) COH_IMAGE_CALL_(coh_decode_images_with, __VA_ARGS__, )
#define COH_IMAGE_CALL_(function, source, ...) \
    COH_CALL(function(source, COH_OPTIONS(coh_image_options, __VA_ARGS__)))

/* coh_resize_images(dataset, 64, 64, .antialias = true) */
#define coh_resize_images(...) COH_RESIZE_IMAGES_(__VA_ARGS__, )
#define COH_RESIZE_IMAGES_(dataset, height, width, ...)     \
    COH_CALL(coh_resize_images_with(dataset, height, width, \
                                    COH_OPTIONS(coh_resize_images_options, __VA_ARGS__)))

/* coh_crop_images(dataset, 32, 32, .random = true, .padding = 4) */
#define coh_crop_images(...) COH_CROP_IMAGES_(__VA_ARGS__, )
#define COH_CROP_IMAGES_(dataset, height, width, ...)     \
    COH_CALL(coh_crop_images_with(dataset, height, width, \
                                  COH_OPTIONS(coh_crop_images_options, __VA_ARGS__)))

/* coh_flip_images(dataset) */
#define coh_flip_images(...) COH_FLIP_IMAGES_(__VA_ARGS__, )
#define COH_FLIP_IMAGES_(dataset, ...) \
    COH_CALL(coh_flip_images_with(dataset, COH_OPTIONS(coh_flip_images_options, __VA_ARGS__)))
#endif

#endif
