/* Text files in any encoding, read as UTF-8. */
#ifndef COHORT_FORMATS_TEXT_READER_H
#define COHORT_FORMATS_TEXT_READER_H

#include "formats/reader.h"

/* Whether a file that starts with these bytes may be text. */
bool text_recognise(const void *start, size_t size);

/* Whether they are the byte order mark of UTF-16 or UTF-32. */
bool text_has_wide_mark(const void *start, size_t size);

/* `encoding` is a name that iconv knows. If it is NULL, a byte order mark decides, or else the text
 * must be UTF-8. Reading gives valid UTF-8 without zero bytes, or an error with the line. */
reader *text_reader_open(const char *path, const char *encoding);
/* Whether that was the cause of its error. */
bool text_reader_is_misencoded(const reader *self);

/* A reader that has been moved takes this many bytes at a time, since it will soon move again. */
enum { TEXT_SMALL_READ = 1 << 12 };
/* Only a UTF-8 file that is not compressed can seek. */
bool text_reader_can_seek(const reader *self);
/* Goes to text that an earlier pass has read. Checking it again would cost more than parsing the
 * one row that is wanted, so from then on the bytes come as they are. */
coh_status text_reader_seek(reader *base, uint64_t offset);

#endif
