/* Finding the images in a folder, and their classes. */
#include "base/error.h"
#include "base/file.h"
#include "base/notice.h"
#include "base/shortage.h"
#include "data/file_set.h"
#include "data/stages/image_stage.h"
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
    int64_t unreadable; /* images in other formats */
    bool wants_any;     /* the search ends with COH_END at the first image */
};

static void destroy_list(void *pointer) {
    coh_image_list *self = pointer;
    file_names_free(&self->paths);
    file_names_free(&self->classes);
    memory_free(self->labels.items);
    memory_free(self->root);
    coh_object_release(self->files);
}

static bool ends_in(const char *name, const char *const *endings) {
    const char *dot = strrchr(name, '.');
    for (; dot && *endings; endings++)
        if (strcasecmp(dot + 1, *endings) == 0)
            return true;
    return false;
}

static coh_status add_files(coh_image_list *self, const char *folder, file_names *paths) {
    static const char *const ours[] = {"jpg", "jpeg", "jpe", "jfif", "png", NULL};
    static const char *const others[] = {"bmp", "gif", "webp", "tif", "tiff", "heic", "avif", NULL};
    file_names names;
    coh_status status = file_list(folder, &names);
    for (size_t i = 0; i < names.count && status == COH_OK; i++) {
        self->unreadable += ends_in(names.items[i], others);
        if (!ends_in(names.items[i], ours))
            continue;
        char *path = file_join(folder, names.items[i]);
        status = !path             ? COH_ERROR_MEMORY
                 : self->wants_any ? COH_END
                                   : file_names_add(paths, path, strlen(path));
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
    TRY(add_tree(self, root, name, 1, &self->paths));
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

static coh_status find_images(coh_image_list *self, const char *path) {
    TRY(file_check_path(path));
    if (file_is_folder(path))
        return add_folder(self, path);
    char start[8];
    size_t size = 0;
    TRY(file_read_start(path, start, sizeof start, &size));
    if (!image_recognise(start, size))
        return coh_fail(COH_ERROR_DATA, "%s: not a JPEG or PNG image", path);
    return self->wants_any ? COH_END : file_names_add(&self->paths, path, strlen(path));
}

bool coh_has_images(const char *path) {
    const error_mark mark = error_mark_now();
    coh_image_list search = {.wants_any = true};
    const bool found = find_images(&search, path) == COH_END;
    destroy_list(&search);
    error_forgive(mark);
    return found;
}

coh_image_list *coh_list_images(const char *path) {
    coh_image_list *self = object_new(sizeof *self, destroy_list);
    coh_status status = self ? find_images(self, path) : COH_ERROR_MEMORY;
    if (status == COH_OK && !self->paths.count)
        status = coh_fail(COH_ERROR_DATA, "%s: has no JPEG or PNG images%s", path,
                          self->unreadable ? ", only some in other formats" : "");
    if (status != COH_OK || !(self->root = memory_copy_text(path)) ||
        !(self->files = file_set_new(&self->paths))) {
        coh_object_release(self);
        return NULL;
    }
    self->files->extra = checksum_add(0, self->labels.items, self->labels.count * sizeof(int));
    if (self->unreadable)
        notice_send("%s: passing over the images that are neither JPEG nor PNG (%" PRId64 ")", path,
                    self->unreadable);
    return scope_adopt(self);
}

static bool is_given(const coh_image_list *list) {
    if (!list)
        error_invalid("the list of images");
    return list != NULL;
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
    return is_given(list) ? (int64_t)list->files->paths.count : 0;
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
    return is_given(list) ? (int)list->classes.count : 0;
}

const char *coh_image_list_class_name(const coh_image_list *list, int label) {
    return has_item(list, "class", label, coh_image_list_class_count(list))
               ? list->classes.items[label]
               : NULL;
}
