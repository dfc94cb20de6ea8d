#include "backend/pjrt/plugin/cache.h"

#include "base/error.h"
#include "base/file.h"
#include "base/index_map.h"
#include "base/machine.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define SUFFIX ".program"
#define CACHE_LIMIT ((size_t)1 << 30)

/* A file is the key with its closing zero, the CRC-32 of the code, and the code. The key is kept
 * whole, so that two programs whose names collide cannot be confused. */
typedef uint32_t checksum;

static checksum checksum_of(const char *code, size_t size) {
    return (checksum)crc32_z(0, (const Bytef *)code, size);
}

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value ? value : "";
}

static char *cache_folder(void) {
    const char *chosen = variable("COHORT_PROGRAM_CACHE");
    if (*chosen)
        return strcmp(chosen, "off") == 0 || file_is_remote(chosen) ? NULL
                                                                    : memory_copy_text(chosen);
    if (*variable("XDG_CACHE_HOME") == '/')
        return file_join(variable("XDG_CACHE_HOME"), "cohort/programs");
    return *variable("HOME") == '/' ? file_join(variable("HOME"), ".cache/cohort/programs") : NULL;
}

/* XLA's CPU code uses all that this processor has, and a home folder may be shared with others. */
static uint64_t processor_hash(void) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[4096];
    bool is_found = false;
    while (file && !is_found && fgets(line, sizeof line, file))
        is_found = strncmp(line, "flags", strlen("flags")) == 0 ||
                   strncmp(line, "Features", strlen("Features")) == 0;
    if (file)
        fclose(file);
    const machine_identity machine = machine_identify();
    const char *text = is_found ? line : machine.text;
    return hash_bytes(0, text, strlen(text));
}

static char *key_for(const connection *owner, const char *text, const byte_list *options) {
    const pjrt_client *client = &owner->client;
    struct stat plugin_file = {0};
    stat(client->plugin_path, &plugin_file);
    uint64_t layout = client->platform == PLATFORM_XLA_CPU ? processor_hash() : 0;
    for (int i = 0; i < client->all_devices; i++) {
        const pjrt_device *device = &client->described[i];
        layout = hash_bytes(layout, device->kind, strlen(device->kind));
        layout = hash_bytes(layout, device->coordinates, sizeof device->coordinates);
    }
    return memory_format(
        "%s\n%jd bytes of %jd\ndevices %" PRIx64 "\noptions %" PRIx64 "\n%s\n%s\n%s",
        client->version, (intmax_t)plugin_file.st_size, (intmax_t)plugin_file.st_mtime, layout,
        hash_bytes(0, options->items, options->count), variable("XLA_FLAGS"),
        variable("LIBTPU_INIT_ARGS"), text);
}

cache_entry cache_entry_for(const connection *owner, const char *text, const byte_list *options) {
    const error_mark mark = error_mark_now();
    char *folder = cache_folder();
    cache_entry entry = {owner, NULL, folder ? key_for(owner, text, options) : NULL};
    if (entry.key)
        entry.path = memory_format("%s/%016" PRIx64 SUFFIX, folder,
                                   hash_bytes(0, entry.key, strlen(entry.key)));
    memory_free(folder);
    error_rewind(mark);
    return entry;
}

void cache_entry_free(cache_entry *entry) {
    memory_free(entry->path);
    memory_free(entry->key);
}

static PJRT_LoadedExecutable *load_bytes(const cache_entry *entry, const char *bytes, size_t size) {
    const size_t key_size = strlen(entry->key) + 1, start = key_size + sizeof(checksum);
    if (size <= start || memcmp(bytes, entry->key, key_size) != 0)
        return NULL;
    const checksum sum = checksum_of(bytes + start, size - start);
    if (memcmp(bytes + key_size, &sum, sizeof sum) != 0)
        return NULL;
    ARGUMENTS(load, Executable_DeserializeAndLoad, .client = entry->owner->handle,
              .serialized_executable = bytes + start, .serialized_executable_size = size - start);
    return ATTEMPT(entry->owner->plugin, Executable_DeserializeAndLoad, load)
               ? load->loaded_executable
               : NULL;
}

PJRT_LoadedExecutable *cache_load(const cache_entry *entry) {
    /* An entry is code that this process will run, so it must be the user's own. */
    struct stat facts;
    if (!entry->path || stat(entry->path, &facts) != 0 || facts.st_uid != geteuid() ||
        facts.st_mode & (S_IWGRP | S_IWOTH))
        return NULL;
    const error_mark mark = error_mark_now();
    size_t size = 0;
    char *bytes = file_read(entry->path, CACHE_LIMIT, &size);
    PJRT_LoadedExecutable *loaded = bytes ? load_bytes(entry, bytes, size) : NULL;
    if (loaded)
        utimensat(AT_FDCWD, entry->path, NULL, 0);
    memory_free(bytes);
    error_rewind(mark);
    return loaded;
}

typedef struct stored_file {
    char name[32];
    time_t used;
    size_t size;
} stored_file;

static int newest_first(const void *a, const void *b) {
    const time_t first = ((const stored_file *)a)->used, second = ((const stored_file *)b)->used;
    return (first < second) - (first > second);
}

/* Removes the entries that were used longest ago, down to the limit. */
static void prune(const char *path) {
    enum { NAME_LENGTH = 16 };
    DIR *folder = opendir(path);
    if (!folder)
        return;
    LIST(stored_file) files = {0};
    for (const struct dirent *each; (each = readdir(folder));) {
        struct stat facts;
        if (strspn(each->d_name, "0123456789abcdef") != NAME_LENGTH ||
            strcmp(each->d_name + NAME_LENGTH, SUFFIX) != 0 ||
            fstatat(dirfd(folder), each->d_name, &facts, 0) != 0)
            continue;
        stored_file file = {"", facts.st_mtime, (size_t)facts.st_size};
        memcpy(file.name, each->d_name, NAME_LENGTH + sizeof SUFFIX);
        if (LIST_PUSH(files, file) != COH_OK)
            break;
    }
    if (files.count)
        qsort(files.items, files.count, sizeof *files.items, newest_first);
    for (size_t i = 0, total = 0; i < files.count; i++) {
        total += files.items[i].size;
        if (total > CACHE_LIMIT)
            unlinkat(dirfd(folder), files.items[i].name, 0);
    }
    memory_free(files.items);
    closedir(folder);
}

static void write_entry(const cache_entry *entry, const char *code, size_t size) {
    static atomic_flag has_pruned = ATOMIC_FLAG_INIT;
    char *folder = file_beside(entry->path, ".");
    file_output *output =
        folder && file_make_folder(folder) == COH_OK ? file_output_open(entry->path) : NULL;
    if (output) {
        const checksum sum = checksum_of(code, size);
        file_output_write(output, entry->key, strlen(entry->key) + 1);
        file_output_write(output, &sum, sizeof sum);
        file_output_write(output, code, size);
        if (file_output_commit(output) == COH_OK)
            chmod(entry->path, S_IRUSR | S_IWUSR);
        if (!atomic_flag_test_and_set(&has_pruned))
            prune(folder);
    }
    memory_free(folder);
}

void cache_store(const cache_entry *entry, const PJRT_Executable *compiled) {
    ARGUMENTS(save, Executable_Serialize, .executable = compiled);
    if (!entry->path || !ATTEMPT(entry->owner->plugin, Executable_Serialize, save))
        return;
    const error_mark mark = error_mark_now();
    write_entry(entry, save->serialized_bytes, save->serialized_bytes_size);
    error_rewind(mark);
    save->serialized_executable_deleter(save->serialized_executable);
}

coh_status cache_dump_text(const char *text, int replicas) {
    const char *folder = variable("COHORT_DUMP_PROGRAMS");
    if (!*folder)
        return COH_OK;
    TRY(file_make_folder(folder));
    char *path = memory_format("%s/%d-replicas-%016" PRIx64 ".mlir", folder, replicas,
                               hash_bytes(0, text, strlen(text)));
    const coh_status status = path ? file_replace(path, text, strlen(text)) : COH_ERROR_MEMORY;
    memory_free(path);
    return status;
}
