/* What the sources and stages of images share: one column, which is made row by row. */
#ifndef COHORT_DATA_STAGES_IMAGE_TRANSFORM_H
#define COHORT_DATA_STAGES_IMAGE_TRANSFORM_H

#include "data/sources/source.h"

#include <cohort/image.h>

typedef struct image_transform image_transform;

/* Fills in `to`, the row `index` of the request. Any thread may run it. */
typedef coh_status (*image_maker)(const image_transform *self, const row_request *request,
                                  int64_t index, const void *from, void *to);

struct image_transform {
    object base;
    image_maker make;
    int column;
    coh_spec from;             /* of a row of that column in the input */
    coh_image_options options; /* the size and channels that it makes, and how */
    coh_image_list *list;      /* of a source */
    int64_t padding;
    bool is_random, is_vertical;
};

/* Makes the stage's column for all rows of a request. Threads share them if `is_costly`. */
coh_status image_transform_fill(const row_request *request, bool is_costly);

/* The index of the column of this name, or else of the first that `fits`; or -1 with an error,
 * which says that `wanted` is needed. */
int image_transform_column(const coh_dataset *dataset, const char *name,
                           bool (*fits)(const coh_spec *), const char *wanted);

/* A copy of `settings`. The caller owns the reference. */
image_transform *image_transform_new(const image_transform *settings);
/* Adds a stage, after which the rows of its column are as `row` says. */
coh_dataset *image_transform_add(coh_dataset *input, const char *name, image_transform settings,
                                 coh_spec row);

/* Fails unless a file that starts so is an image that can be read, and names any other format. */
coh_status image_check_start(const char *path, const void *start, size_t size);
/* Fails, and names their format, if a folder's only images are of one that is not read. */
coh_status image_check_folder(const char *path);

/* coh_list_images, or with `old_defaults` only the files named as JPEG or PNG, as in version 0.1.
 */
coh_image_list *image_list_open(const char *path, bool old_defaults);
/* The path that was listed. */
const char *image_list_root(const coh_image_list *list);
/* Its files, with their labels as the extra checksum. */
struct file_set *image_list_files(const coh_image_list *list);

#endif
