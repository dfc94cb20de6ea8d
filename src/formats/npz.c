#include "formats/npz.h"

#include "base/error.h"
#include "base/options.h"
#include "formats/npy.h"

#include <cohort/files.h>

#include <string.h>

#define EXTENSION ".npy"
/* Where macOS's archiver puts a file of attributes for each member. */
#define ATTRIBUTES_FOLDER "__MACOSX/"

DEFINE_OPTIONS(npz, .compress = false);

coh_status npz_list(const archive *zip, file_names *names) {
    *names = (file_names){0};
    for (int64_t i = 0; i < archive_count(zip); i++) {
        const char *member = archive_name(zip, i);
        const char *extension = strrchr(member, '.');
        if (!extension || strcmp(extension, EXTENSION) != 0 ||
            strncmp(member, ATTRIBUTES_FOLDER, strlen(ATTRIBUTES_FOLDER)) == 0)
            continue;
        if (file_names_add(names, member, extension - member) != COH_OK) {
            file_names_free(names);
            return COH_ERROR_MEMORY;
        }
    }
    return COH_OK;
}

tensor *npz_load(archive *zip, const char *name) {
    char *member = memory_format("%s" EXTENSION, name);
    tensor *result = member ? npy_load(archive_reader(zip, member)) : NULL;
    memory_free(member);
    return result;
}

coh_tensor coh_load_npz(const char *path, const char *name) {
    if (!check_given(name, "an array's name"))
        return INVALID_TENSOR;
    archive *zip = archive_open(path);
    const tensor *result = zip ? npz_load(zip, name) : NULL;
    archive_close(zip);
    return tensor_handle(result);
}

static coh_status describe_member(const char *name, coh_tensor x, npy_image *image,
                                  archive_member *member) {
    if (!name)
        return error_invalid("an array's name");
    TRY(npy_describe(x, -1, image));
    *member = (archive_member){.name = memory_format("%s" EXTENSION, name),
                               .head = image->header,
                               .head_size = image->header_size,
                               .data = image->data,
                               .size = image->data_size};
    return member->name ? COH_OK : COH_ERROR_MEMORY;
}

coh_status coh_save_npz_with(const char *path, const char *const *names, const coh_tensor *tensors,
                             int count, const coh_npz_options *options) {
    if (!names || !tensors)
        return error_invalid("the list of names or tensors");
    if (count < 1)
        return coh_fail(COH_ERROR_ARGUMENT, "save_npz: needs at least one tensor, not %d", count);
    npy_image *images = memory_new(count, sizeof *images);
    archive_member *members = memory_new(count, sizeof *members);
    coh_status status = images && members ? COH_OK : COH_ERROR_MEMORY;
    for (int i = 0; status == COH_OK && i < count; i++) {
        status = describe_member(names[i], tensors[i], &images[i], &members[i]);
        members[i].compress = npz_options(options).compress;
    }
    if (status == COH_OK)
        status = archive_write(path, members, count);
    for (int i = 0; members && i < count; i++)
        memory_free((char *)members[i].name);
    memory_free(members);
    memory_free(images);
    return status;
}
