#include "data/file_set.h"

#include "base/integers.h"
#include "data/cursor.h"

#include <isa-l/crc64.h>
#include <stdatomic.h>

/* Checkpoints store checksums, so these numbers must stay. */
enum { WHOLE_BYTES = 1 << 30, SAMPLES = 256, SAMPLE_BYTES = 1 << 16 };

enum { FILES_AT_A_TIME = 1024 };

uint64_t checksum_add(uint64_t checksum, const void *bytes, size_t size) {
    return size ? crc64_ecma_refl(checksum, bytes, size) : checksum;
}

/* Where sample `index` of `count` starts. The first and the last lie at the two ends. */
static uint64_t sample_start(uint64_t size, int64_t index, int64_t count) {
    const uint64_t last = size - SAMPLE_BYTES;
    return index == count - 1 ? last : last / (count - 1) * index;
}

uint64_t checksum_add_part(uint64_t checksum, const void *bytes, size_t size, uint64_t total) {
    if (total <= WHOLE_BYTES || size <= (size_t)SAMPLES * SAMPLE_BYTES)
        return checksum_add(checksum, bytes, size);
    for (int i = 0; i < SAMPLES; i++)
        checksum = checksum_add(checksum, (const char *)bytes + sample_start(size, i, SAMPLES),
                                SAMPLE_BYTES);
    return checksum;
}

static void destroy(void *self) {
    file_names_free(&((file_set *)self)->paths);
}

file_set *file_set_new(file_names *paths) {
    file_set *self = object_new(sizeof *self + paths->count * sizeof *self->versions, destroy);
    if (self)
        self->paths = *paths;
    else
        file_names_free(paths);
    *paths = (file_names){0};
    return self;
}

static coh_status check_version(const char *path, _Atomic uint64_t *known, uint64_t version) {
    uint64_t first = 0;
    if (atomic_compare_exchange_strong(known, &first, version) || first == version)
        return COH_OK;
    return coh_fail(COH_ERROR_IO,
                    "%s: has %s since it was first read; data must stay as it is during a run",
                    path, version ? "changed" : "gone");
}

static coh_status inspect(file_set *self, int64_t index, file_facts *facts) {
    TRY(file_inspect(self->paths.items[index], facts));
    return check_version(self->paths.items[index], &self->versions[index].inspected,
                         facts->version);
}

coh_status file_set_check(file_set *self, int64_t index) {
    return inspect(self, index, &(file_facts){0});
}

static file_input *open_checked(file_set *self, int64_t index) {
    const char *path = self->paths.items[index];
    file_input *file = file_input_open(path);
    if (!file ||
        check_version(path, &self->versions[index].opened, file_input_version(file)) == COH_OK)
        return file;
    file_input_close(file);
    return NULL;
}

char *file_set_read(file_set *self, int64_t index, size_t limit, size_t *size) {
    file_input *file = open_checked(self, index);
    if (!file)
        return NULL;
    const uint64_t length = file_input_size(file);
    char *bytes = length <= limit ? memory_new(length + 1, 1) : NULL;
    if (length > limit)
        coh_fail(COH_ERROR_DATA, "%s: has %s, and the limit is %s", self->paths.items[index],
                 describe_bytes((double)length).text, describe_bytes((double)limit).text);
    if (bytes && file_input_read(file, bytes, length, size) != COH_OK) {
        memory_free(bytes);
        bytes = NULL;
    }
    file_input_close(file);
    return bytes;
}

/* Threads share up to FILES_AT_A_TIME files, since each may take a request. */
typedef struct job {
    file_set *files;
    int64_t first;   /* among those that count, */
    int64_t counted; /* which are all, or a spread */
    int64_t samples; /* of each file, or 0 for all of it */
    uint64_t results[FILES_AT_A_TIME];
} job;

static coh_status find_size(void *context, int64_t index) {
    job *self = context;
    file_facts facts = {0};
    TRY(inspect(self->files, self->first + index, &facts));
    self->results[index] = facts.size;
    return COH_OK;
}

static coh_status add_pieces(file_input *file, int64_t samples, char *piece, uint64_t *checksum) {
    const uint64_t size = file_input_size(file);
    const bool is_whole = !samples || size <= (uint64_t)samples * SAMPLE_BYTES;
    const int64_t pieces = is_whole ? ceil_div((int64_t)size, SAMPLE_BYTES) : samples;
    *checksum = checksum_add(0, &size, sizeof size);
    for (int64_t i = 0; i < pieces; i++) {
        size_t got = 0;
        const uint64_t start =
            is_whole ? (uint64_t)i * SAMPLE_BYTES : sample_start(size, i, samples);
        TRY(file_input_read_at(file, start, piece, SAMPLE_BYTES, &got));
        *checksum = checksum_add(*checksum, piece, got);
    }
    return COH_OK;
}

static coh_status find_checksum(void *context, int64_t index) {
    job *self = context;
    const int64_t last = (int64_t)self->files->paths.count - 1;
    file_input *file =
        open_checked(self->files, (self->first + index) * last / max64(self->counted - 1, 1));
    char *piece = file ? memory_new(SAMPLE_BYTES, 1) : NULL;
    const coh_status status =
        piece ? add_pieces(file, self->samples, piece, &self->results[index]) : error_pending();
    memory_free(piece);
    file_input_close(file);
    return status;
}

coh_status file_set_checksum(file_set *self, uint64_t *checksum) {
    *checksum = self->checksum;
    if (*checksum)
        return COH_OK;
    job work = {self, .counted = (int64_t)self->paths.count};
    uint64_t total = 0;
    for (; work.first < work.counted && total <= WHOLE_BYTES; work.first += FILES_AT_A_TIME) {
        const int64_t count = min64(work.counted - work.first, FILES_AT_A_TIME);
        TRY(parallel_try(coh_threads(), count, find_size, &work));
        for (int64_t i = 0; i < count; i++)
            total += work.results[i];
    }
    if (total > WHOLE_BYTES) {
        work.counted = min64(work.counted, SAMPLES);
        work.samples = max64(SAMPLES / work.counted, 3);
    }
    *checksum = self->extra;
    for (work.first = 0; work.first < work.counted; work.first += FILES_AT_A_TIME) {
        const int64_t count = min64(work.counted - work.first, FILES_AT_A_TIME);
        TRY(parallel_try(coh_threads(), count, find_checksum, &work));
        *checksum = checksum_add(*checksum, work.results, count * sizeof *work.results);
    }
    self->checksum = *checksum;
    return COH_OK;
}
