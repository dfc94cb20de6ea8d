/* Finding the images in a folder, and their classes. */
#include "base/error.h"
#include "base/file.h"
#include "base/notice.h"
#include "data/file_set.h"
#include "data/stages/image_transform.h"
#include "formats/image.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

/* Deeper than this, a link leads in a circle. */
enum { MAX_DEPTH = 24 };

struct coh_image_list {
    object base;
    char *root;
    file_names paths; /* while it is filled, and then in `files` */
    file_set *files;
    file_names classes;
    LIST(int) labels;
    int64_t unreadable;     /* images in other formats, */
    char *first_unreadable; /* such as "cats/1.tif, which is TIFF" */
    bool wants_any;         /* the search ends with COH_END at the first image */
    bool old_defaults;
    bool has_outputs; /* the latest class's folder holds checkpoints or logs */
};

static void destroy_list(void *pointer) {
    coh_image_list *self = pointer;
    file_names_free(&self->paths);
    file_names_free(&self->classes);
    memory_free(self->labels.items);
    memory_free(self->root);
    memory_free(self->first_unreadable);
    coh_object_release(self->files);
}

static bool ends_in(const char *name, const char *const *endings) {
    const char *dot = strrchr(name, '.');
    for (; dot && *endings; endings++)
        if (strcasecmp(dot + 1, *endings) == 0)
            return true;
    return false;
}

/* Backups and unfinished downloads have an image's content, but are no further rows. */
static bool is_copy(const char *name) {
    static const char *const endings[] = {"bak", "orig", "old", "tmp", "part", "crdownload", NULL};
    return ends_in(name, endings) || name[strlen(name) - 1] == '~';
}

/* A file that is named as an image counts unopened: that spares a read of each, and a damaged one
 * is then an error and not a row that vanishes. Its content picks the decoder later. */
static coh_status judge_file(coh_image_list *self, const char *path, bool *is_image) {
    static const char *const images[] = {"jpg", "jpeg", "jpe", "jfif", "png", "bmp",
                                         "gif", "webp", "pgm", "ppm",  NULL};
    static const char *const others[] = {"csv", "tsv", "txt", "json", "xml", "gz", "zip", NULL};
    static const char *const old_images[] = {"jpg", "jpeg", "jpe", "jfif", "png", NULL};
    const char *name = file_last_part(path);
    self->has_outputs |= strstr(name, ".safetensors") || strstr(name, ".tfevents.");
    *is_image = ends_in(name, self->old_defaults ? old_images : images);
    if (*is_image || self->old_defaults || ends_in(name, others) || strcasestr(name, ".tfrec") ||
        is_copy(name))
        return COH_OK;
    char start[IMAGE_START_BYTES];
    size_t size = 0;
    const error_mark mark = error_mark_now();
    /* A broken link or a locked file says nothing, but a bucket that fails must not lose rows. */
    const coh_status status = file_read_start(path, start, sizeof start, &size);
    if (status != COH_OK)
        return file_is_remote(path) ? status : error_forgive(mark);
    *is_image = image_recognise(start, size);
    const char *format = *is_image ? NULL : image_unread_format(start, size);
    if (!format || self->unreadable++)
        return COH_OK;
    self->first_unreadable = memory_format("%s, which is %s", path, format);
    return self->first_unreadable ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status add_files(coh_image_list *self, const char *folder, file_names *paths) {
    file_names names;
    coh_status status = file_list(folder, &names);
    for (size_t i = 0; i < names.count && status == COH_OK; i++) {
        char *path = file_join(folder, names.items[i]);
        bool is_image = false;
        status = path ? judge_file(self, path, &is_image) : COH_ERROR_MEMORY;
        if (status == COH_OK && is_image)
            status = self->wants_any ? COH_END : file_names_add(paths, path, strlen(path));
        memory_free(path);
    }
    file_names_free(&names);
    return status;
}

static coh_status add_tree(coh_image_list *self, const char *parent, const char *name, int depth,
                           file_names *paths) {
    if (depth > MAX_DEPTH)
        return coh_fail(COH_ERROR_DATA, "%s: folders lie more than %d deep; is a link circular?",
                        parent, MAX_DEPTH);
    char *folder = file_join(parent, name);
    file_names inner = {0};
    coh_status status = folder ? add_files(self, folder, paths) : COH_ERROR_MEMORY;
    if (status == COH_OK)
        status = file_list_folders(folder, &inner);
    for (size_t i = 0; i < inner.count && status == COH_OK; i++)
        status = add_tree(self, folder, inner.items[i], depth + 1, paths);
    file_names_free(&inner);
    memory_free(folder);
    return status;
}

/* A class without images keeps its number, so that a small validation set has the same ones. */
static coh_status add_class(coh_image_list *self, const char *root, const char *name) {
    /* Archives from macOS, and the roots of disks, have these. */
    if (strcmp(name, "__MACOSX") == 0 || strcmp(name, "lost+found") == 0)
        return COH_OK;
    const size_t before = self->paths.count;
    self->has_outputs = false;
    TRY(add_tree(self, root, name, 1, &self->paths));
    /* A run that writes beside its classes must find the same ones when it resumes. */
    if (self->paths.count == before && self->has_outputs && !self->old_defaults)
        return COH_OK;
    if (self->paths.count > before)
        file_names_sort(&(file_names){self->paths.items + before, self->paths.count - before, 0});
    while (self->labels.count < self->paths.count)
        TRY(LIST_PUSH(self->labels, (int)self->classes.count));
    return file_names_add(&self->classes, name, strlen(name));
}

static coh_status add_folder(coh_image_list *self, const char *root) {
    file_names loose = {0}, folders = {0};
    coh_status status = add_files(self, root, &loose);
    if (status == COH_OK)
        status = file_list_folders(root, &folders);
    for (size_t i = 0; i < folders.count && status == COH_OK; i++)
        status = add_class(self, root, folders.items[i]);
    file_names_free(&folders);
    if (!self->paths.count) {
        file_names_free(&self->classes);
        file_names_free(&self->paths);
        self->paths = loose;
        return status;
    }
    if (status == COH_OK && loose.count)
        notice_send("%s: passing over the images in no class's folder (%zu), such as %s", root,
                    loose.count, file_last_part(loose.items[0]));
    file_names_free(&loose);
    return status;
}

coh_status image_check_start(const char *path, const void *start, size_t size) {
    if (image_recognise(start, size))
        return COH_OK;
    const char *format = image_unread_format(start, size);
    if (!size)
        return coh_fail(COH_ERROR_DATA, "%s: is empty", path);
    return coh_fail(COH_ERROR_DATA, "%s: is %s%snot a " IMAGE_FORMATS " image", path,
                    format ? format : "", format ? ", " : "");
}

static coh_status find_images(coh_image_list *self, const char *path) {
    file_facts facts;
    TRY(file_inspect(path, &facts));
    if (facts.type == FILE_FOLDER)
        return add_folder(self, path);
    char start[IMAGE_START_BYTES];
    size_t size = 0;
    TRY(file_read_start(path, start, sizeof start, &size));
    TRY(image_check_start(path, start, size));
    return self->wants_any ? COH_END : file_names_add(&self->paths, path, strlen(path));
}

static coh_status fail_no_images(const coh_image_list *self, const char *path) {
    return coh_fail(COH_ERROR_DATA, "%s: has no " IMAGE_FORMATS " images%s%s", path,
                    self->unreadable ? ", only others such as " : "",
                    self->unreadable ? self->first_unreadable : "");
}

coh_status image_check_folder(const char *path) {
    coh_image_list search = {.wants_any = true};
    coh_status status = find_images(&search, path);
    if (status == COH_OK && search.unreadable)
        status = fail_no_images(&search, path);
    destroy_list(&search);
    return status == COH_END ? COH_OK : status;
}

bool coh_has_images(const char *path) {
    const error_mark mark = error_mark_now();
    coh_image_list search = {.wants_any = true};
    const bool found = find_images(&search, path) == COH_END;
    destroy_list(&search);
    error_forgive(mark);
    return found;
}

coh_image_list *image_list_open(const char *path, bool old_defaults) {
    coh_image_list *self = object_new(sizeof *self, destroy_list);
    if (!self)
        return NULL;
    self->old_defaults = old_defaults;
    coh_status status = find_images(self, path);
    if (status == COH_OK && !self->paths.count)
        status = fail_no_images(self, path);
    if (status != COH_OK || !(self->root = memory_copy_text(path)) ||
        !(self->files = file_set_new(&self->paths))) {
        coh_object_release(self);
        return NULL;
    }
    self->files->extra = checksum_add(0, self->labels.items, self->labels.count * sizeof(int));
    if (self->unreadable)
        notice_send("%s: passing over the images in formats that are not read (%" PRId64
                    "), such as %s",
                    path, self->unreadable, self->first_unreadable);
    return scope_adopt(self);
}

coh_image_list *coh_list_images(const char *path) {
    return image_list_open(path, false);
}

static bool has_item(const coh_image_list *list, const char *what, int64_t index, int64_t count) {
    if (list && (index < 0 || index >= count))
        coh_fail(COH_ERROR_ARGUMENT, "there is no %s %" PRId64 " among %" PRId64, what, index,
                 count);
    return list && index >= 0 && index < count;
}

const char *image_list_root(const coh_image_list *list) {
    return list->root;
}

file_set *image_list_files(const coh_image_list *list) {
    return list->files;
}

int64_t coh_image_list_count(const coh_image_list *list) {
    return check_given(list, "the list of images") ? (int64_t)list->files->paths.count : 0;
}

const char *coh_image_list_path(const coh_image_list *list, int64_t index) {
    return has_item(list, "image", index, coh_image_list_count(list))
               ? list->files->paths.items[index]
               : NULL;
}

int coh_image_list_label(const coh_image_list *list, int64_t index) {
    return has_item(list, "image", index, coh_image_list_count(list)) && list->classes.count
               ? list->labels.items[index]
               : -1;
}

int coh_image_list_class_count(const coh_image_list *list) {
    return check_given(list, "the list of images") ? (int)list->classes.count : 0;
}

const char *coh_image_list_class_name(const coh_image_list *list, int label) {
    return has_item(list, "class", label, coh_image_list_class_count(list))
               ? list->classes.items[label]
               : NULL;
}
