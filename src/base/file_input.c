/* Reading files. */
#include "base/file.h"

#include "base/error.h"
#include "base/remote/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct file_input {
    char *path;
    int descriptor;
    remote_input *remote; /* instead of the descriptor, for a remote file */
    file_facts facts;
    uint64_t position;
};

/* Gives a descriptor, or -1. */
static int open_regular(const char *path, file_facts *found) {
    /* Without O_NONBLOCK a pipe that nobody writes to would hang here. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat facts;
    if (descriptor < 0 || fstat(descriptor, &facts) != 0) {
        file_fail(path, "open it");
    } else if (!S_ISREG(facts.st_mode)) {
        coh_fail(COH_ERROR_IO, "%s: is %s, not a file", path,
                 S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    } else {
        *found = file_facts_from(&facts);
        return descriptor;
    }
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

file_input *file_input_open(const char *path) {
    file_input *input = file_check_path(path) == COH_OK ? memory_new(1, sizeof *input) : NULL;
    if (!input)
        return NULL;
    input->path = memory_copy_text(path);
    input->descriptor = -1;
    if (input->path && file_is_remote(path))
        input->remote = remote_input_open(input->path, &input->facts);
    else if (input->path)
        input->descriptor = open_regular(path, &input->facts);
    if (input->remote || input->descriptor >= 0)
        return input;
    file_input_close(input);
    return NULL;
}

uint64_t file_input_size(const file_input *input) {
    return input->facts.size;
}

uint64_t file_input_version(const file_input *input) {
    return input->facts.version;
}

void file_input_seek(file_input *input, uint64_t offset) {
    input->position = offset;
}

static coh_status read_remote(file_input *input, void *to, size_t capacity, size_t *size) {
    const uint64_t left =
        input->position < input->facts.size ? input->facts.size - input->position : 0;
    const size_t wanted = capacity < left ? capacity : left;
    TRY(remote_input_read(input->remote, input->position, to, wanted));
    input->position += wanted;
    *size = wanted;
    return COH_OK;
}

coh_status file_input_read(file_input *input, void *to, size_t capacity, size_t *size) {
    *size = 0;
    if (input->remote)
        return read_remote(input, to, capacity, size);
    while (*size < capacity && input->position < INT64_MAX - capacity) {
        const ssize_t got =
            pread(input->descriptor, (char *)to + *size, capacity - *size, (off_t)input->position);
        if (got == 0)
            break;
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return file_fail(input->path, "read it");
        *size += got;
        input->position += got;
    }
    return COH_OK;
}

coh_status file_input_read_at(file_input *input, uint64_t offset, void *to, size_t capacity,
                              size_t *size) {
    file_input_seek(input, offset);
    return file_input_read(input, to, capacity, size);
}

void file_input_close(file_input *input) {
    if (!input)
        return;
    if (input->descriptor >= 0)
        close(input->descriptor);
    remote_input_close(input->remote);
    memory_free(input->path);
    memory_free(input);
}

/* The real cause of a failure is raised first, so it is the one that stays. */
static ssize_t stream_read(void *input, char *to, size_t capacity) {
    size_t size = 0;
    if (file_input_read(input, to, capacity, &size) == COH_OK)
        return (ssize_t)size;
    errno = EIO;
    return -1;
}

static int stream_seek(void *cookie, off64_t *offset, int whence) {
    file_input *input = cookie;
    const uint64_t base = whence == SEEK_SET   ? 0
                          : whence == SEEK_CUR ? input->position
                                               : input->facts.size;
    if (base + *offset > INT64_MAX) {
        errno = EINVAL;
        return -1;
    }
    input->position = base + *offset;
    *offset = (off64_t)input->position;
    return 0;
}

static int stream_close(void *input) {
    file_input_close(input);
    return 0;
}

static FILE *open_remote_stream(const char *path, uint64_t *size) {
    file_input *input = file_input_open(path);
    if (!input)
        return NULL;
    if (size)
        *size = input->facts.size;
    FILE *stream = fopencookie(
        input, "rb",
        (cookie_io_functions_t){.read = stream_read, .seek = stream_seek, .close = stream_close});
    if (!stream) {
        file_fail(path, "open it");
        file_input_close(input);
    }
    return stream;
}

FILE *file_open(const char *path, uint64_t *size) {
    if (file_check_path(path) != COH_OK)
        return NULL;
    if (file_is_remote(path))
        return open_remote_stream(path, size);
    file_facts facts = {0};
    const int descriptor = open_regular(path, &facts);
    if (size)
        *size = facts.size;
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "rb");
    if (!stream && descriptor >= 0) {
        file_fail(path, "open it");
        close(descriptor);
    }
    return stream;
}

coh_status file_read_start(const char *path, void *start, size_t capacity, size_t *size) {
    file_input *input = file_input_open(path);
    if (!input)
        return error_pending();
    const coh_status status = file_input_read(input, start, capacity, size);
    file_input_close(input);
    return status;
}

char *file_read(const char *path, size_t limit, size_t *size) {
    file_input *input = file_input_open(path);
    if (!input)
        return NULL;
    if (input->facts.size > limit)
        coh_fail(COH_ERROR_DATA, "%s: has %s, but the limit for such a file is %s", path,
                 describe_bytes((double)input->facts.size).text,
                 describe_bytes((double)limit).text);
    char *bytes = input->facts.size > limit ? NULL : memory_new(input->facts.size + 1, 1);
    if (bytes && file_input_read(input, bytes, input->facts.size, size) != COH_OK) {
        memory_free(bytes);
        bytes = NULL;
    }
    file_input_close(input);
    return bytes;
}
