/* Writing an object. A small one goes in one request. A larger one goes in chunks through a
 * session, which after a failure tells how much it has. Either appears only when it is whole.
 * If the server loses the session, a new one starts from a local copy of the earlier chunks. */
#include "base/remote/remote.h"

#include "base/error.h"
#include "base/remote/service.h"

#include <inttypes.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Cloud Storage wants a multiple of 256 KiB. */
enum { CHUNK = 8 << 20, INCOMPLETE = 308, MAX_RESTARTS = 3 };
static const uint64_t MAX_COPY = UINT64_C(4) << 30;

#define BINARY_TYPE "Content-Type: application/octet-stream"

struct upload {
    const char *path;
    char *url;
    char *session; /* its address is a secret: it lets anyone write the object */
    byte_list chunk;
    uint64_t chunk_start;
    FILE *copy; /* the bytes before chunk_start; NULL if there was no room for them */
    int restarts;
};

typedef struct piece {
    const uint8_t *data;
    uint64_t start, end; /* in the object */
    bool is_last;
} piece;

/* With these statuses Cloud Storage asks for the whole upload again. */
static bool is_lost(const http_reply *reply) {
    return !*reply->trouble && (reply->status == 404 || reply->status == 410);
}

upload *upload_begin(const char *path) {
    upload *self = memory_new(1, sizeof *self);
    if (self && (self->url = service_upload_url(path))) {
        self->path = path;
        return self;
    }
    memory_free(self);
    return NULL;
}

static coh_status post(upload *self, const char *type, http_request request, http_reply *reply) {
    char *url = memory_format("%s&uploadType=%s", self->url, type);
    request.method = "POST";
    request.url = url;
    coh_status status = url ? service_insist(self->path, request, reply) : COH_ERROR_MEMORY;
    while (status == COH_OK && is_lost(reply) && self->restarts++ < MAX_RESTARTS)
        status = service_insist(self->path, request, reply);
    if (status == COH_OK && !http_succeeded(reply))
        status = service_fail(self->path, "write it", reply);
    memory_free(url);
    return status;
}

static coh_status open_session(upload *self) {
    http_reply reply = {0};
    const http_request request = {
        .headers = {"Content-Type: application/json"}, .body = "{}", .body_size = 2};
    coh_status status = post(self, "resumable", request, &reply);
    if (status == COH_OK && !reply.location)
        status = coh_fail(COH_ERROR_IO, "%s: the server began no upload", self->path);
    if (status == COH_OK) {
        self->session = reply.location;
        reply.location = NULL;
    }
    http_reply_free(&reply);
    return status;
}

/* Sends the piece from `from` on. With nothing to send, this asks what the server has. */
static coh_status put(const upload *self, piece next, uint64_t from, http_reply *reply) {
    const uint64_t end = next.end;
    char part[48] = "*", total[24] = "*", range[128];
    if (from < end)
        snprintf(part, sizeof part, "%" PRIu64 "-%" PRIu64, from, end - 1);
    if (next.is_last)
        snprintf(total, sizeof total, "%" PRIu64, end);
    snprintf(range, sizeof range, "Content-Range: bytes %s/%s", part, total);
    const http_request request = {.method = "PUT",
                                  .url = self->session,
                                  .headers = {range, BINARY_TYPE},
                                  .body = from < end ? next.data + (from - next.start) : NULL,
                                  .body_size = end - from};
    return http_send(&request, reply);
}

/* Gives COH_END if the session is lost. */
static coh_status deliver(const upload *self, piece next, http_reply *reply) {
    const uint64_t end = next.end;
    uint64_t stored = next.start, from = stored;
    for (int failures = 0;;) {
        TRY(put(self, next, from, reply));
        if (next.is_last && http_succeeded(reply))
            return COH_OK;
        if (is_lost(reply))
            return COH_END;
        if (reply->status != INCOMPLETE || *reply->trouble) {
            if (!http_should_retry(reply, &failures))
                return service_fail(self->path, "write it", reply);
            from = end;
            continue;
        }
        const uint64_t has = reply->stored;
        if (has < stored || has > end)
            return COH_END;
        if (has == end && !next.is_last)
            return COH_OK;
        if (has > stored) {
            failures = 0;
        } else if (from == stored) {
            snprintf(reply->trouble, sizeof reply->trouble, "the server takes no more of it");
            if (!http_should_retry(reply, &failures))
                return service_fail(self->path, "write it", reply);
        }
        from = stored = has;
    }
}

static coh_status deliver_copy(const upload *self, http_reply *reply) {
    uint8_t *data = memory_new(CHUNK, 1);
    coh_status status = data ? COH_OK : COH_ERROR_MEMORY;
    for (uint64_t at = 0; status == COH_OK && at < self->chunk_start; at += CHUNK)
        status = pread(fileno(self->copy), data, CHUNK, (off_t)at) == CHUNK
                     ? deliver(self, (piece){data, at, at + CHUNK, false}, reply)
                     : file_fail(self->path, "read its temporary copy");
    memory_free(data);
    return status;
}

/* The upload can do without the copy, so that takes at most half of the disk's free space. */
static void copy_chunk(upload *self) {
    const error_mark mark = error_mark_now();
    if (!self->chunk_start)
        self->copy = file_open_scratch(self->path);
    error_rewind(mark);
    const uint64_t size = self->chunk_start + CHUNK;
    struct statvfs disk;
    if (!self->copy || (size <= MAX_COPY && fstatvfs(fileno(self->copy), &disk) == 0 &&
                        size <= (uint64_t)disk.f_bavail * disk.f_frsize &&
                        write(fileno(self->copy), self->chunk.items, CHUNK) == CHUNK))
        return;
    fclose(self->copy);
    self->copy = NULL;
}

static coh_status try_chunk(upload *self, bool is_last, http_reply *reply) {
    if (!self->session) {
        TRY(open_session(self));
        if (self->chunk_start)
            TRY(deliver_copy(self, reply));
    }
    const uint64_t end = self->chunk_start + self->chunk.count;
    return deliver(self, (piece){self->chunk.items, self->chunk_start, end, is_last}, reply);
}

static coh_status send_chunk(upload *self, bool is_last) {
    http_reply reply = {0};
    coh_status status = COH_OK;
    while ((status = try_chunk(self, is_last, &reply)) == COH_END) {
        memory_free(self->session);
        self->session = NULL;
        if ((self->chunk_start && !self->copy) || self->restarts++ >= MAX_RESTARTS)
            break;
    }
    if (status == COH_END)
        status = coh_fail(COH_ERROR_IO, "%s: cannot write it: the server lost the upload (%ld)",
                          self->path, reply.status);
    http_reply_free(&reply);
    if (status == COH_OK && !is_last)
        copy_chunk(self);
    self->chunk_start += self->chunk.count;
    self->chunk.count = 0;
    return status;
}

coh_status upload_write(upload *self, const void *data, size_t size) {
    while (size) {
        /* A full chunk waits for the next byte, so that the last chunk is never empty. */
        if (self->chunk.count == CHUNK)
            TRY(send_chunk(self, false));
        const size_t room = CHUNK - self->chunk.count, taken = size < room ? size : room;
        TRY(bytes_append(&self->chunk, data, taken));
        data = (const char *)data + taken;
        size -= taken;
    }
    return COH_OK;
}

coh_status upload_finish(upload *self) {
    /* Some emulators take an empty object only through a session. */
    if (self->session || !self->chunk.count) {
        TRY(send_chunk(self, true));
        memory_free(self->session);
        self->session = NULL;
        return COH_OK;
    }
    http_reply reply = {0};
    const http_request request = {
        .headers = {BINARY_TYPE}, .body = self->chunk.items, .body_size = self->chunk.count};
    const coh_status status = post(self, "media", request, &reply);
    http_reply_free(&reply);
    return status;
}

void upload_close(upload *self) {
    if (!self)
        return;
    if (self->session) {
        /* A failure does no harm, because the server drops an unfinished session after a week. */
        const error_mark mark = error_mark_now();
        http_reply reply = {0};
        http_send(&(http_request){.method = "DELETE", .url = self->session}, &reply);
        http_reply_free(&reply);
        error_rewind(mark);
    }
    if (self->copy)
        fclose(self->copy);
    memory_free(self->session);
    memory_free(self->chunk.items);
    memory_free(self->url);
    memory_free(self);
}

coh_status upload_check(const char *path) {
    upload *self = upload_begin(path);
    const coh_status status = self ? open_session(self) : error_pending();
    upload_close(self);
    return status;
}
