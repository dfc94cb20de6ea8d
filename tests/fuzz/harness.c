/* What all fuzzers share. The linker sends some of the library's calls here: see CMakeLists.txt. */
#include "fuzz.h"

#include "base/machine.h"
#include "tensor/spans.h"

#include <ftw.h>
#include <stdarg.h>
#include <unistd.h>

/* A small machine, so that a model or array that would take long is refused. */
enum { MACHINE_BYTES = 64 << 20, LARGEST_TENSOR = 1 << 19, LARGEST_BUFFER = 16 << 20 };
enum { MOST_ELEMENTS = 40 };

const fuzzer *const fuzzers[] = {&arrays_fuzzer,
                                 &csv_fuzzer,
                                 &records_fuzzer,
                                 &keras_fuzzer,
                                 &checkpoints_fuzzer,
                                 &names_fuzzer,
                                 &messages_fuzzer,
                                 &images_fuzzer,
                                 &safetensors_fuzzer,
                                 &traced_fuzzer,
                                 NULL};

static char folder[256];
static size_t largest_block = LARGEST_BUFFER;
static LIST(char) seed;
static LIST(coh_span) seeds;

machine_memory __wrap_machine_memory_now(void) {
    return (machine_memory){MACHINE_BYTES, MACHINE_BYTES};
}

void *__real_bulk_new(size_t bytes);
void *__wrap_bulk_new(size_t bytes) {
    if (bytes <= largest_block)
        return __real_bulk_new(bytes);
    coh_fail(COH_ERROR_MEMORY, "out of memory: %zu bytes are too many to fuzz with", bytes);
    return NULL;
}

/* Of saved positions and caches. Those of TFRecords are checked within their own file, and stay. */
bool __wrap_masked_crc_follows(const void *data, size_t size) {
    (void)data, (void)size;
    return true;
}

int socket(int domain, int type, int protocol) {
    (void)domain, (void)type, (void)protocol;
    fuzz_abort("no socket is opened", __FILE__, __LINE__);
}

void fuzz_abort(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: expected %s; the error is \"%s\"\n", file, line, condition,
            coh_error_message());
    abort();
}

coh_status outcome(bool has_succeeded) {
    REQUIRE(has_succeeded == !*coh_error_message());
    return coh_error_status();
}

FILE *sink(void) {
    static FILE *stream;
    stream = stream ? stream : fopen("/dev/null", "w");
    REQUIRE(stream);
    return stream;
}

static void read_values(coh_dtype dtype, const void *values, int64_t count) {
    if (dtype_is_span(dtype)) {
        for (const coh_span *each = values; count-- > 0; each++)
            read_values(dtype == COH_STRING ? COH_UINT8 : coh_item_dtype(dtype), each->data,
                        each->count);
    } else if (count) {
        fwrite(values, coh_dtype_size(dtype), count, sink());
    }
}

coh_status drain(coh_iterator *iterator, const coh_dataset *dataset) {
    coh_status status = outcome(iterator);
    for (int i = 0; status == COH_OK && i < MOST_ELEMENTS; i++) {
        const coh_scope scope = coh_scope_begin();
        coh_tensor element[COH_MAX_COLUMNS];
        status = coh_next(iterator, element);
        for (int k = 0; status == COH_OK && k < coh_dataset_column_count(dataset); k++)
            read_values(coh_dtype_of(element[k]), coh_data(element[k]), coh_size(element[k]));
        coh_scope_end(scope);
    }
    return outcome(status <= COH_END);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind;
    return walk->level ? remove(path) : 0;
}

static void empty_folder(void) {
    REQUIRE(nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

static void remove_folder(void) {
    empty_folder();
    rmdir(folder);
}

void fuzz_start(void) {
    /* In memory, files cost no wait for the disk. */
    snprintf(folder, sizeof folder, "%s/cohort-fuzz-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    REQUIRE(mkdtemp(folder) && chdir(folder) == 0 && atexit(remove_folder) == 0);
    coh_set_threads(1);
}

coh_status fuzz_run(const fuzzer *self, const void *data, size_t size) {
    coh_error_clear();
    largest_block = self == &keras_fuzzer ? LARGEST_TENSOR : LARGEST_BUFFER;
    const coh_scope scope = coh_scope_begin();
    input given;
    input_split(data, size, &given);
    const coh_status status = self->run(&given);
    coh_scope_end(scope);
    empty_folder();
    return status;
}

void fuzz_sow(const fuzzer *self, seed_taker take, void *user) {
    coh_error_clear();
    largest_block = LARGEST_BUFFER;
    const coh_scope scope = coh_scope_begin();
    self->sow();
    coh_scope_end(scope);
    empty_folder();
    for (size_t i = 0; i < seeds.count; i++) {
        take(seeds.items[i].data, seeds.items[i].count, user);
        memory_free((void *)seeds.items[i].data);
    }
    seeds.count = 0;
}

static void append(const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        REQUIRE(LIST_PUSH(seed, ((const char *)data)[i]) == COH_OK);
}

void seed_part(const char *name, const void *data, size_t size) {
    const char *start = scope_adopt_text(memory_format("%s--- %s\n", seed.count ? "\n" : "", name));
    append(start, strlen(start));
    append(data, size);
}

const char *with_quotes(const char *text) {
    char *copy = memory_copy_text(text);
    for (char *at = copy; (at = strchr(at, '`'));)
        *at = '"';
    return scope_adopt_text(copy);
}

void seed_text(const char *name, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    REQUIRE(length >= 0);
    seed_part(name, with_quotes(text), length);
    free(text);
}

void seed_file(const char *name, const char *path) {
    size_t size = 0;
    const char *data = scope_adopt_text(file_read(path, 1 << 20, &size));
    REQUIRE(data);
    seed_part(name, data, size);
}

void seed_end(void) {
    REQUIRE(coh_error_status() == COH_OK);
    const coh_span made = {memory_copy(seed.items, seed.count), (int64_t)seed.count};
    REQUIRE(LIST_PUSH(seeds, made) == COH_OK);
    seed.count = 0;
}
