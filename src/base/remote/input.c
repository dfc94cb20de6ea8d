/* Reading a remote file, one range at a time. Each range is taken in full, so no connection waits
 * for a slow reader, and ranges grow for as long as the reading goes straight on. */
#include "base/remote/remote.h"

#include "base/error.h"
#include "base/remote/service.h"

#include <inttypes.h>
#include <string.h>

enum { FIRST_WINDOW = 512 << 10, SMALLEST_WINDOW = 64 << 10, LARGEST_WINDOW = 8 << 20 };

struct remote_input {
    const char *path;
    char *url;
    int64_t size; /* -1 until the first reply */
    char version[sizeof((http_reply){0}.version)];
    char *window;
    size_t window_size, window_capacity;
    uint64_t window_start;
    FILE *copy; /* the whole file, if the server gives no ranges */
};

/* A range on its way. */
typedef struct transfer {
    remote_input *input;
    char *to;
    uint64_t start;
    size_t size, done;
    uint64_t received, most_copied; /* in this attempt, and in the best one */
    bool is_copying;                /* this attempt brings the whole file */
} transfer;

static coh_status check_unchanged(remote_input *self, const http_reply *reply, int64_t size) {
    if ((self->size >= 0 && size >= 0 && size != self->size) ||
        (*self->version && *reply->version && strcmp(self->version, reply->version) != 0))
        return coh_fail(COH_ERROR_IO, "%s: was replaced while it was being read", self->path);
    if (size >= 0)
        self->size = size;
    memcpy(self->version, reply->version, sizeof self->version);
    return COH_OK;
}

static void drop_copy(remote_input *self) {
    if (self->copy)
        fclose(self->copy);
    self->copy = NULL;
}

static coh_status start_copy(remote_input *self) {
    drop_copy(self);
    self->copy = file_open_scratch(self->path);
    return self->copy ? COH_OK : error_pending();
}

static coh_status begin_body(transfer *job, const http_reply *reply) {
    remote_input *self = job->input;
    if (reply->status == 206) {
        if (reply->total < 0 || (uint64_t)reply->first != job->start + job->done)
            return coh_fail(COH_ERROR_IO, "%s: the server sent another range than was asked for",
                            self->path);
        return check_unchanged(self, reply, reply->total);
    }
    TRY(check_unchanged(self, reply, reply->length));
    /* Files are often opened just to recognise them, and their first bytes come without ranges too.
     */
    job->done = 0;
    job->is_copying = job->start || reply->length < 0;
    return job->is_copying ? start_copy(self) : COH_OK;
}

static coh_status receive(void *context, const http_reply *reply, const char *data, size_t size) {
    transfer *job = context;
    if (!job->received)
        TRY(begin_body(job, reply));
    job->received += size;
    if (job->is_copying)
        return fwrite(data, 1, size, job->input->copy) == size
                   ? COH_OK
                   : file_fail(job->input->path, "write a temporary copy of it");
    const size_t room = job->size - job->done, taken = size < room ? size : room;
    memcpy(job->to + job->done, data, taken);
    job->done += taken;
    return taken == size ? COH_OK : COH_END;
}

/* COH_END once the range is in, or the file has ended, or all of it has been copied. */
static coh_status attempt(transfer *job, http_reply *reply) {
    remote_input *self = job->input;
    char range[64];
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-%" PRIu64, job->start + job->done,
             job->start + job->size - 1);
    job->received = 0;
    job->is_copying = false;
    const http_request request = {
        .url = self->url, .headers = {range}, .receive = receive, .context = job};
    TRY(service_send(self->path, request, reply));
    if (http_succeeded(reply) && reply->status != 206 && (job->is_copying || !job->received)) {
        TRY(check_unchanged(self, reply, (int64_t)job->received));
        return self->copy && fflush(self->copy) != 0
                   ? file_fail(self->path, "write a temporary copy of it")
                   : COH_END;
    }
    drop_copy(self);
    /* An empty file has no range to give. */
    if (reply->status == 416 || (reply->status == 206 && reply->total == 0)) {
        TRY(check_unchanged(self, reply, 0));
        return COH_END;
    }
    const bool is_done = job->done == job->size || job->start + job->done == (uint64_t)self->size;
    return is_done ? COH_END : COH_OK;
}

static coh_status fetch(transfer *job) {
    http_reply reply = {0};
    coh_status status = COH_OK;
    for (int failures = 0; (status = attempt(job, &reply)) == COH_OK;) {
        /* Only attempts that make no progress count against the retries. */
        if (reply.status == 206 ? job->received > 0 : job->received > job->most_copied)
            failures = 0;
        if (reply.status != 206 && job->received > job->most_copied)
            job->most_copied = job->received;
        if (!(http_succeeded(&reply) && job->received) && !http_should_retry(&reply, &failures)) {
            status = service_fail(job->input->path, job->start ? "read it" : "open it", &reply);
            break;
        }
    }
    http_reply_free(&reply);
    if (status != COH_END)
        drop_copy(job->input);
    return status == COH_END ? COH_OK : status;
}

static coh_status fill_window(remote_input *self, uint64_t start, size_t size) {
    self->window_size = 0;
    TRY(memory_reserve(&self->window, &self->window_capacity, size, 1));
    transfer job = {.input = self, .to = self->window, .start = start, .size = size};
    TRY(fetch(&job));
    self->window_start = start;
    self->window_size = job.done;
    return COH_OK;
}

remote_input *remote_input_open(const char *path, file_facts *facts) {
    remote_input *self = memory_new(1, sizeof *self);
    if (!self)
        return NULL;
    *self = (remote_input){.path = path, .url = service_content_url(path), .size = -1};
    if (!self->url || fill_window(self, 0, FIRST_WINDOW) != COH_OK) {
        remote_input_close(self);
        return NULL;
    }
    *facts = remote_facts(self->size, self->version);
    return self;
}

static size_t next_window(const remote_input *self, uint64_t offset, size_t wanted) {
    const bool goes_on = offset == self->window_start + self->window_size;
    uint64_t size = goes_on ? 4 * self->window_size : 0;
    size = size < wanted ? wanted : size;
    size = size < SMALLEST_WINDOW ? SMALLEST_WINDOW : size > LARGEST_WINDOW ? LARGEST_WINDOW : size;
    return size < self->size - offset ? size : self->size - offset;
}

coh_status remote_input_read(remote_input *self, uint64_t offset, void *to, size_t size) {
    while (size && !self->copy) {
        const uint64_t within = offset - self->window_start;
        if (offset >= self->window_start && within < self->window_size) {
            const size_t left = self->window_size - within, taken = size < left ? size : left;
            memcpy(to, self->window + within, taken);
            to = (char *)to + taken;
            offset += taken;
            size -= taken;
        } else if (size > LARGEST_WINDOW) {
            TRY(fetch(&(transfer){.input = self, .to = to, .start = offset, .size = size}));
            size = self->copy ? size : 0;
        } else {
            TRY(fill_window(self, offset, next_window(self, offset, size)));
        }
    }
    if (size && (fseeko(self->copy, (off_t)offset, SEEK_SET) != 0 ||
                 fread(to, 1, size, self->copy) != size))
        return file_fail(self->path, "read the temporary copy of it");
    return COH_OK;
}

void remote_input_close(remote_input *self) {
    if (!self)
        return;
    drop_copy(self);
    memory_free(self->window);
    memory_free(self->url);
    memory_free(self);
}
