/* Bytes to be read from start to end: a file, a gzipped file or a member of an archive. */
#ifndef COHORT_FORMATS_READER_H
#define COHORT_FORMATS_READER_H

#include <cohort/records.h>

/* Deflate cannot shrink data by more than this factor. */
enum { DEFLATE_MAX_RATIO = 1032 };

typedef struct reader reader;

/* The first member of each kind of reader. */
struct reader {
    /* Sets `got` to zero only at the end. `size` is positive and fits an int. */
    coh_status (*read)(reader *self, void *to, size_t size, size_t *got);
    void (*close)(reader *self); /* releases the parts, not the struct itself; may be NULL */
    char *name;                  /* for messages */
    uint64_t offset;             /* of the next byte, after decompression */
    uint64_t limit;              /* there are no more bytes than this */
    bool limit_is_size;
};

/* For the makers: takes over `name`, which may be NULL after a failure. `size` is the struct's. */
void *reader_new(size_t size, char *name, coh_status (*read)(reader *, void *, size_t, size_t *),
                 void (*close)(reader *));

/* Decompresses the file if it is gzipped. */
reader *reader_open(const char *path);
/* The file's own bytes. There is no buffer, so ask for large pieces. */
reader *reader_open_plain(const char *path);
/* Borrows the bytes. */
reader *reader_over(const char *name, const void *bytes, size_t size);
/* Decompresses gzip or zlib data. Takes over `packed`, which may be NULL after a failure. */
reader *reader_unpacking(reader *packed, coh_compression compression);
/* Accepts NULL. */
void reader_close(reader *self);

/* Only a plain file can seek. */
coh_status reader_seek(reader *self, uint64_t offset);
/* Reads `size` bytes, or all that are left. */
coh_status reader_some(reader *self, void *to, size_t size, size_t *got);
/* Reads exactly `size` bytes, which `what` names if they are not all there. */
coh_status reader_exact(reader *self, void *to, size_t size, const char *what);
/* Fails if `size` more bytes cannot be there, so that no memory is taken for a false size. */
coh_status reader_expect(const reader *self, uint64_t size, const char *what);
/* Fails unless all has been read. Only this verifies a checksum. */
coh_status reader_finish(reader *self);

#endif
