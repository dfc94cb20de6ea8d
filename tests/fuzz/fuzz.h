/* Fuzzers for the parsers. libFuzzer drives them under scripts/fuzz, and test_replay.c runs their
 * seeds and the inputs that once found a fault.
 *
 * An input is a series of parts, each of which starts with a line "--- NAME". */
#ifndef COHORT_TESTS_FUZZ_FUZZ_H
#define COHORT_TESTS_FUZZ_FUZZ_H

#include "base/error.h"
#include "base/file.h"
#include "base/object.h"

#include <cohort/cohort.h>

#include <stdlib.h>
#include <string.h>

enum { MOST_PARTS = 128 };

/* A zero follows the bytes. */
typedef struct part {
    const char *name, *data;
    size_t size;
} part;

typedef struct input {
    int count;
    part parts[MOST_PARTS];
} input;

typedef struct fuzzer {
    const char *name;
    /* Both run in a scope of their own, in an empty folder. The first gives the status of the
     * parser under test, and the second makes inputs for which that is COH_OK. */
    coh_status (*run)(const input *given);
    void (*sow)(void);
} fuzzer;

extern const fuzzer arrays_fuzzer, csv_fuzzer, records_fuzzer, keras_fuzzer, checkpoints_fuzzer,
    names_fuzzer, messages_fuzzer, images_fuzzer, safetensors_fuzzer, traced_fuzzer;

/* harness.c */

/* Ends with NULL. */
extern const fuzzer *const fuzzers[];
/* Moves into a temporary folder for the rest of the process. */
void fuzz_start(void);
/* Leaves the error of a refused input pending. */
coh_status fuzz_run(const fuzzer *self, const void *data, size_t size);
/* Gives each seed to `take`. */
typedef void (*seed_taker)(const void *data, size_t size, void *user);
void fuzz_sow(const fuzzer *self, seed_taker take, void *user);

/* Aborts, with the pending error, unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_abort(const char *condition, const char *file, int line);
/* Takes the outcome of a call, and requires a message of a failure. */
coh_status outcome(bool has_succeeded);
/* Takes what it is given and drops it. */
FILE *sink(void);
/* Reads every value of the first elements. */
coh_status drain(coh_iterator *iterator, const coh_dataset *dataset);

/* A seed is made part by part. In a text, ` stands for a double quote. */
void seed_part(const char *name, const void *data, size_t size);
void seed_text(const char *name, const char *format, ...) COH_PRINTF(2, 3);
void seed_file(const char *name, const char *path);
void seed_end(void);
/* The scope owns the result. */
const char *with_quotes(const char *text);

/* parts.c */

/* The scope owns the parts. */
void input_split(const void *data, size_t size, input *parts);
/* An empty part if there is none of that name. */
part input_part(const input *given, const char *name);
/* A part's first byte, or 0. */
int input_byte(const input *given, const char *name);

#define RECORD_BREAK "\n==\n"

/* Writes the parts whose names start with "./" as files, with the wrappers and checksums that a
 * fuzzer could not guess:
 *
 *   ./a.npz/x.npy   a member of a zip archive
 *   ./a+g           gzipped
 *   ./a+r           TFRecords, with RECORD_BREAK between them; also +rg, and +rz for zlib */
void input_lay_out(const input *given);

/* keras_seeds.c */
void sow_keras(void);

#endif
