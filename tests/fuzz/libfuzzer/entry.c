/* libFuzzer's way in. COHORT_FUZZER names the fuzzer, whose seeds go into the folder COHORT_SEEDS
 * if that is set. Paths must be absolute. */
#include "fuzz/fuzz.h"

#include "base/random.h"

#include <ctype.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static const fuzzer *chosen;

static void write_seed(const void *data, size_t size, void *folder) {
    static int count;
    char *path = memory_format("%s/seed-%d", (const char *)folder, count++);
    REQUIRE(file_replace(path, data, size) == COH_OK);
    memory_free(path);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    const char *name = getenv("COHORT_FUZZER");
    for (const fuzzer *const *each = fuzzers; *each; each++) {
        if (!name)
            puts((*each)->name);
        else if (strcmp(name, (*each)->name) == 0)
            chosen = *each;
    }
    if (!name)
        exit(0);
    REQUIRE(chosen);
    fuzz_start();
    if (getenv("COHORT_SEEDS"))
        fuzz_sow(chosen, write_seed, getenv("COHORT_SEEDS"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_run(chosen, data, size);
    return 0;
}

/* Changed bytes nearly always break the syntax of JSON, so most changes replace a whole value. */

static const char *const extremes[] = {"0",
                                       "1",
                                       "2",
                                       "3",
                                       "7",
                                       "9",
                                       "-1",
                                       "-2",
                                       "-3",
                                       "-9",
                                       "300",
                                       "65536",
                                       "1073741824",
                                       "2147483647",
                                       "-2147483647",
                                       "4294967296",
                                       "281474976710656",
                                       "9007199254740992",
                                       "-9007199254740992",
                                       "9223372036854775807",
                                       "-9223372036854775808",
                                       "0.5",
                                       "-0.5",
                                       "1e-40",
                                       "1e300",
                                       "NaN",
                                       "Infinity",
                                       "null",
                                       "true",
                                       "false",
                                       "[]",
                                       "{}",
                                       "[0]",
                                       "[1,1]",
                                       "[-1,2]",
                                       "[[1,2],[3,4]]",
                                       "[null,null,2]",
                                       "[1,1,1,1,1,1,1,2]",
                                       "\"\"",
                                       "\"same\"",
                                       "\"channels_first\"",
                                       "\"int64\"",
                                       "\"bool\"",
                                       "\"uint8\"",
                                       "\"string\"",
                                       "\"one_hot\"",
                                       "\"int\"",
                                       "\"softmax\""};

static bool is_in_word(uint8_t letter) {
    return isalnum(letter) || letter == '-' || letter == '.';
}

/* The length of the number, word, string or bracketed value that starts here, or 0. */
static size_t value_length(const uint8_t *at, const uint8_t *end) {
    const uint8_t *next = at;
    int depth = 0;
    if (*at == '"') {
        next = memchr(at + 1, '"', end - at - 1);
        return next && (next + 1 == end || next[1] != ':') ? next + 1 - at : 0;
    }
    for (; next < end && (depth || next == at || is_in_word(*at)); next++) {
        if (!depth && !is_in_word(*next) && (next > at || (*at != '[' && *at != '{')))
            break;
        depth += (*next == '[' || *next == '{') - (*next == ']' || *next == '}');
    }
    return next - at;
}

/* Prefers numbers, which are the most likely to be trusted. */
static coh_span pick_value(const uint8_t *data, size_t size, uint64_t key) {
    for (uint64_t i = 0; size > 1 && i < 400; i++) {
        const uint8_t *at = data + 1 + random_below(key, i, size - 1);
        const size_t length = value_length(at, data + size);
        if (length && at[-1] && strchr(":,[( \n", at[-1]) && (key % 3 || isdigit(*at)))
            return (coh_span){at, (int64_t)length};
    }
    return (coh_span){0};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    const uint64_t key = random_fold(0, seed);
    const bool has_json = memmem(data, size, "\":", 2);
    const coh_span old = pick_value(data, size, random_fold(key, 1));
    coh_span fresh = pick_value(data, size, random_fold(key, 2));
    if (random_below(key, 0, 4)) {
        const char *text = extremes[random_below(key, 1, COUNT_OF(extremes))];
        fresh = (coh_span){text, (int64_t)strlen(text)};
    }
    if (random_below(key, 2, 10) >= (has_json ? 8 : 2) || !old.count || !fresh.count ||
        size - old.count + fresh.count > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    void *copy = memory_copy(fresh.data, fresh.count);
    uint8_t *at = (uint8_t *)old.data;
    memmove(at + fresh.count, at + old.count, data + size - at - old.count);
    memcpy(at, copy, fresh.count);
    memory_free(copy);
    return size - old.count + fresh.count;
}
