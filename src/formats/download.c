#include "formats/download.h"

#include "base/error.h"
#include "base/file.h"
#include "base/remote/crypto.h"
#include "formats/reader.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { PIECE = 256 << 10, BAR_WIDTH = 20, PACKING_OVERHEAD = 1 << 20 };

/* A log gets only the finished bar. */
static void show_progress(const download *file, size_t done, size_t size) {
    const bool is_terminal = isatty(STDERR_FILENO);
    if (!file->shows_progress || (!is_terminal && done < size))
        return;
    fprintf(stderr, "%sDownloading %s [%-*.*s] %3zu%% of %s%s", is_terminal ? "\r" : "",
            file_last_part(file->to), BAR_WIDTH, (int)(BAR_WIDTH * done / size),
            "====================", 100 * done / size, describe_bytes((double)size).text,
            done == size ? "\n" : "");
}

static coh_status receive(const download *file, file_input *input, char *packed, size_t size) {
    for (size_t done = 0, got = 1; done < size && got; done += got) {
        const size_t wanted = size - done < PIECE ? size - done : PIECE;
        const coh_status status = file_input_read(input, packed + done, wanted, &got);
        if (status != COH_OK && done && file->shows_progress && isatty(STDERR_FILENO))
            fputc('\n', stderr);
        TRY(status);
        show_progress(file, done + got, size);
    }
    return COH_OK;
}

static coh_status verify(const download *file, const char *packed, size_t size) {
    reader *from = reader_unpacking(reader_over(file->from, packed, size), COH_COMPRESSION_GZIP);
    char *content = from ? memory_new(file->unpacked_bytes + 1, 1) : NULL;
    sha256_text digest;
    coh_status status =
        content ? reader_some(from, content, file->unpacked_bytes + 1, &size) : COH_ERROR_MEMORY;
    if (status == COH_OK)
        status = crypto_sha256(content, size, &digest);
    memory_free(content);
    reader_close(from);
    TRY(status);
    if (strcmp(digest.text, file->sha256) != 0)
        return coh_fail(COH_ERROR_DATA, "%s: its content has the SHA-256 checksum %s, not %s",
                        file->from, digest.text, file->sha256);
    return COH_OK;
}

static coh_status fetch(const download *file) {
    file_input *input = file_input_open(file->from);
    if (!input)
        return error_pending();
    const uint64_t size = file_input_size(input);
    if (size > file->unpacked_bytes + PACKING_OVERHEAD) {
        file_input_close(input);
        return coh_fail(COH_ERROR_DATA, "%s: has %s, far more than was expected", file->from,
                        describe_bytes((double)size).text);
    }
    char *packed = memory_new(size, 1);
    coh_status status = packed ? receive(file, input, packed, size) : COH_ERROR_MEMORY;
    file_input_close(input);
    if (status == COH_OK)
        status = verify(file, packed, size);
    if (status == COH_OK)
        status = file_replace(file->to, packed, size);
    memory_free(packed);
    return status;
}

coh_status download_once(const download *file) {
    if (file_exists(file->to))
        return COH_OK;
    char *folder = file_beside(file->to, ".");
    if (!folder)
        return COH_ERROR_MEMORY;
    /* Where locks do not work, the only harm is a second download. */
    const int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    memory_free(folder);
    if (lock >= 0)
        flock(lock, LOCK_EX);
    const coh_status status = file_exists(file->to) ? COH_OK : fetch(file);
    if (lock >= 0)
        close(lock);
    return status;
}
