/* MNIST and Fashion-MNIST, which are fetched into a cache as the IDX files that they come in. */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"
#include "data/dataset.h"
#include "formats/download.h"
#include "formats/idx.h"
#include "formats/image.h"

#include <cohort/records.h>

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10, IMAGES = 0, LABELS = 1 };

static const struct {
    const char *name, *files[2];
    int64_t rows;
} splits[] = {
    {"train", {"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"}, 60000},
    {"test", {"t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"}, 10000},
};

struct download_set {
    const char *name, *version, *address;
    const char *checksums[COUNT_OF(splits)][2];
    const char *classes[CLASSES];
};

static const download_set sets[] = {
    {"mnist",
     "3.0.1",
     "https://storage.googleapis.com/cvdf-datasets/mnist",
     {{"ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
       "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
      {"0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
       "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}},
     {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}},
    {"fashion_mnist",
     "3.0.1",
     "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
     {{"c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
       "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
      {"5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
       "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}},
     {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
      "Ankle boot"}},
};

const download_set *download_set_named(const char *name) {
    const char *colon = strchrnul(name, ':');
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (strncmp(sets[i].name, name, colon - name) == 0 && !sets[i].name[colon - name] &&
            (!*colon || fnmatch(colon + 1, sets[i].version, 0) == 0))
            return &sets[i];
    return NULL;
}

static char *cache_folder(const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache == '/')
        return memory_format("%s/cohort/datasets/%s", cache, name);
    if (home && *home)
        return memory_format("%s/.cache/cohort/datasets/%s", home, name);
    return FAIL_NULL(COH_ERROR_IO, "%s: has no place to be kept: set HOME or XDG_CACHE_HOME", name);
}

static coh_status fetch_file(tfds *self, size_t split, int kind, bool shows_progress) {
    const download_set *set = self->download;
    const char *name = splits[split].files[kind], *mirror = getenv("COHORT_DOWNLOAD_MIRROR");
    const char *base =
        mirror && *mirror ? tfds_own(self, file_join(mirror, set->name)) : set->address;
    const download file = {.from = base ? tfds_own(self, file_join(base, name)) : NULL,
                           .to = tfds_own(self, file_join(self->info.folder, name)),
                           .unpacked_bytes = kind == IMAGES ? 16 + splits[split].rows * PIXELS
                                                            : 8 + splits[split].rows,
                           .sha256 = set->checksums[split][kind],
                           .shows_progress = shows_progress};
    return file.from && file.to ? download_once(&file) : COH_ERROR_MEMORY;
}

coh_status download_set_fetch(tfds *self, const download_set *set, bool shows_progress) {
    self->download = set;
    self->info = (coh_tfds_info){.name = set->name,
                                 .version = set->version,
                                 .folder = tfds_own(self, cache_folder(set->name))};
    if (!self->info.folder)
        return error_pending();
    TRY(file_make_folder(self->info.folder));
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        TRY(fetch_file(self, i, IMAGES, shows_progress));
        TRY(fetch_file(self, i, LABELS, shows_progress));
        tfds_split *split = tfds_add_split(self, splits[i].name, 1);
        if (!split)
            return COH_ERROR_MEMORY;
        split->about.rows = split->file_rows[0] = splits[i].rows;
    }
    coh_tfds_feature *image = tfds_add_feature(self, "image"),
                     *label = tfds_add_feature(self, "label");
    if (!image || !label)
        return COH_ERROR_MEMORY;
    *image = (coh_tfds_feature){
        .name = image->name, .dtype = COH_UINT8, .shape = {3, {SIDE, SIDE, 1}}, .is_image = true};
    *label = (coh_tfds_feature){.name = label->name,
                                .dtype = COH_INT32,
                                .class_count = CLASSES,
                                .class_names = set->classes};
    tfds_finish(self, "image", "label");
    return COH_OK;
}

static const uint8_t *load_part(const tfds *self, const tfds_split *split, int kind) {
    const size_t index = strcmp(split->about.name, splits[0].name) != 0;
    const char *path = scope_adopt_text(file_join(self->info.folder, splits[index].files[kind]));
    const error_mark mark = error_mark_now();
    const tensor *values = path ? idx_load(path) : NULL;
    if (values && values->spec.dtype == COH_UINT8 &&
        shape_count(&values->spec.shape) == split->about.rows * (kind == IMAGES ? PIXELS : 1))
        return values->storage->data;
    if (values)
        coh_fail(COH_ERROR_DATA, "%s: has another shape or type than was downloaded", path);
    if (coh_error_status() == COH_ERROR_DATA)
        error_add_context(mark, "remove this file to download it again");
    return NULL;
}

static coh_status copy_slice(const tfds *self, tfds_slice slice, int channels, uint8_t *images,
                             int32_t *labels) {
    const uint8_t *pixels = load_part(self, slice.split, IMAGES);
    const uint8_t *classes = pixels ? load_part(self, slice.split, LABELS) : NULL;
    if (!classes)
        return error_pending();
    const int64_t rows = slice.end - slice.first;
    for (int c = 0; c < channels; c++) {
        const uint8_t opaque = channels % 2 == 0 && c == channels - 1 ? 255 : 0;
        for (int64_t i = 0; i < rows * PIXELS; i++)
            images[i * channels + c] = pixels[slice.first * PIXELS + i] | opaque;
    }
    for (int64_t i = 0; i < rows; i++)
        labels[i] = classes[slice.first + i];
    return COH_OK;
}

coh_dataset *download_set_rows(const tfds *self, const tfds_slices *slices,
                               const coh_tfds_options *options) {
    coh_image_options image = {.size = sizeof image,
                               .height = options->height,
                               .width = options->width,
                               .channels = options->channels},
                      checked;
    if (image_check_options(&image, &checked) != COH_OK)
        return NULL;
    const int channels = image.channels ? image.channels : 1;
    int64_t rows = 0;
    for (size_t i = 0; i < slices->count; i++)
        rows += slices->items[i].end - slices->items[i].first;
    const tensor *images = tensor_new(COH_UINT8, &(coh_shape){4, {rows, SIDE, SIDE, channels}});
    const tensor *labels = tensor_new(COH_INT32, &(coh_shape){1, {rows}});
    if (!images || !labels)
        return NULL;
    for (int64_t i = 0, row = 0; i < (int64_t)slices->count; i++) {
        if (IN_SCOPE(copy_slice(self, slices->items[i], channels,
                                (uint8_t *)images->storage->data + row * PIXELS * channels,
                                (int32_t *)labels->storage->data + row)) != COH_OK)
            return NULL;
        row += slices->items[i].end - slices->items[i].first;
    }
    const coh_column columns[] = {
        {options->supervised ? COH_ROLE_INPUT : COH_ROLE_BY_NAME, "image", images->handle},
        {options->supervised ? COH_ROLE_TARGET : COH_ROLE_BY_NAME, "label", labels->handle}};
    coh_dataset *dataset = dataset_of_columns(columns, 2, self->info.name);
    if (image.height && (image.height != SIDE || image.width != SIDE))
        dataset = coh_resize_images(dataset, image.height, image.width);
    return options->raw ? coh_encode_examples(dataset) : dataset;
}
