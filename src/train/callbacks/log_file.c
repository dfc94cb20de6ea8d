#include "train/callbacks/log_file.h"

#include "base/notice.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

coh_status log_file_open(log_file *self, const char *path) {
    log_file_close(self);
    if (!(self->path = memory_copy_text(path)))
        return COH_ERROR_MEMORY;
    if (file_is_remote(path))
        return COH_OK;
    struct stat facts;
    const bool is_new = lstat(path, &facts) != 0;
    if (!(self->stream = fopen(path, "ae")) || fstat(fileno(self->stream), &facts) != 0)
        return file_fail(path, "write it");
    if (S_ISREG(facts.st_mode) && flock(fileno(self->stream), LOCK_EX | LOCK_NB) != 0 &&
        errno == EWOULDBLOCK)
        return coh_fail(COH_ERROR_IO, "another run is writing %s; give this one its own log", path);
    self->is_new = is_new;
    return COH_OK;
}

coh_status log_file_cut(log_file *self, uint64_t kept) {
    file_facts facts = {0};
    if (kept || self->stream)
        TRY(file_inspect(self->path, &facts));
    if (facts.type != FILE_REGULAR)
        return COH_OK;
    self->size = kept < facts.size ? kept : facts.size;
    if (self->stream)
        return ftruncate(fileno(self->stream), (off_t)self->size) == 0
                   ? COH_OK
                   : file_fail(self->path, "write it");
    TRY(LIST_RESERVE(self->bytes, self->size));
    return self->size
               ? file_read_start(self->path, self->bytes.items, self->size, &self->bytes.count)
               : COH_OK;
}

coh_status log_file_flush(log_file *self) {
    const size_t count = self->bytes.count;
    if (!self->stream) {
        TRY(file_replace(self->path, self->bytes.items, count));
        self->size = count;
        return COH_OK;
    }
    if (count && (file_fault() || fwrite(self->bytes.items, 1, count, self->stream) != count ||
                  fflush(self->stream)))
        return file_fail(self->path, "write it");
    self->size += count;
    self->bytes.count = 0;
    return COH_OK;
}

void log_file_close(log_file *self) {
    if (self->is_new && !self->size)
        unlink(self->path);
    if (self->stream)
        fclose(self->stream);
    memory_free(self->path);
    memory_free(self->bytes.items);
    *self = (log_file){0};
}

coh_status log_shrug_off(error_mark mark, coh_status status, bool *given_up) {
    if (status != COH_ERROR_IO)
        return status;
    notice_send("warning: training goes on without its log: %s", coh_error_message());
    error_rewind(mark);
    *given_up = true;
    return COH_OK;
}
