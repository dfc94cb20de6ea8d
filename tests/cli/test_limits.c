/* What docs/limits.md promises: a small file that asks for too much is refused by name, in a
 * gigabyte of address space. */
#include "base/file.h"
#include "base/random.h"
#include "formats/archive.h"
#include "formats/tfrecord.h"
#include "shell.h"

#include <zlib.h>

enum { MIB = 1 << 20 };

static void assert_capped(const char *arguments, const char *cause) {
    char line[256];
    /* The processor time turns a walk without end into a failure. */
    snprintf(line, sizeof line, "ulimit -v 1000000; ulimit -t 60; cohort %s", arguments);
    assert_refused(1, line, cause);
}

/* Gzipped: the start, and then so many MiB of a repeated filling. */
static void write_bomb(const char *path, const void *start, size_t size, const char *filling,
                       int count) {
    gzFile file = gzopen(path, "wb");
    gzwrite(file, start, (unsigned)size);
    gzclose(file);
    char *block = malloc(MIB);
    for (size_t i = 0, period = strlen(filling); i < MIB; i++)
        block[i] = filling[i % period];
    file = gzopen("block", "wb");
    gzwrite(file, block, MIB);
    gzclose(file);
    free(block);
    shell_run(0, "yes block | head -%d | xargs cat >>%s", count, path);
}

static void write_npy(const char *path, const char *shape) {
    char bytes[256] = "\x93NUMPY\x01";
    bytes[8] = (char)sprintf(bytes + 10, "{'descr':'<f4','fortran_order':False,'shape':%s}", shape);
    write_file(path, bytes, 10 + bytes[8]);
}

static void arrays_are_bounded(void **state) {
    (void)state;
    write_npy("a.npy", "(100000,100000,1000)");
    assert_capped("data info a.npy", "a.npy: cut short or damaged");
    write_npy("a.npy", "(1,1,1,1,1,1,1,1,1)");
    assert_capped("data info a.npy", "more than 8 axes");
    write_npy("a.npy", "(100000000000000,0)");
    assert_capped("data info a.npy", "a.npy: its rows have no values");
    write_bomb("a.gz", "\0\0\x08\x01\x50\0\0\0", 8, "a", 0x500);
    assert_capped("data info a.gz", "a.gz: out of memory: 1.2 GiB");
}

static void records_and_rows_are_bounded(void **state) {
    (void)state;
    const uint64_t length = 300 * MIB;
    const uint32_t head[] = {length, 0, masked_crc(&length, sizeof length)};
    write_bomb("r.gz", head, sizeof head, "a", 301);
    assert_capped("data info r.gz", "it has 300.0 MiB, and the limit is 256.0 MiB");
    write_bomb("long.csv.gz", "a,b\n1,\"", 7, "a", 2000);
    assert_capped("data info long.csv.gz", "line 2: the row is longer than the limit of 16.0 MiB");
    shell_run(0, "for row in 1 2; do yes a | head -300000 | paste -sd,; done >wide.csv");
    assert_capped("data info wide.csv", "has 300000 columns, and the limit is 65536");
}

static void images_are_bounded(void **state) {
    (void)state;
    unsigned char png[] =
        "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\1\0\0\0\1\0\0\x08\0\0\0\0sum!\0\0\0\1IDAT";
    const uint32_t sum = __builtin_bswap32((uint32_t)crc32(0, png + 12, 17));
    memcpy(png + 29, &sum, sizeof sum);
    write_file("giant.png", png, sizeof png);
    assert_capped("predict mlp --data giant.png --output p.npy",
#ifdef COHORT_HAS_IMAGES
                  "the limit is 134217728 pixels"
#else
                  "reads no images"
#endif
    );
}

/* Its directory gives the config a size that a megabyte could unpack to. */
static void write_zip_bomb(const char *path) {
    uint64_t *noise = malloc(MIB);
    for (size_t i = 0; i < MIB / sizeof *noise; i++)
        noise[i] = random_fold(1, i) & 0x3F3F3F3F3F3F3F3F;
    archive_write(path, &(archive_member){"config.json", noise, MIB, .compress = true}, 1);
    free(noise);
    size_t size = 0;
    char *bytes = file_read(path, 2 * MIB, &size);
    char *entry = memmem(bytes + size - 200, 200, "PK\1\2", 4);
    memcpy(entry + 24, &(uint32_t){600 * MIB}, sizeof(uint32_t));
    write_file(path, bytes, size);
    memory_free(bytes);
}

/* A Sequential that calls the one inside it `uses` times, to this depth. */
static void write_nested(FILE *to, int depth, int uses) {
    fprintf(to, "{\"shared_object_id\":%d,\"class_name\":", depth);
    if (!depth) {
        fputs("\"Identity\",\"config\":{}}", to);
        return;
    }
    fputs("\"Sequential\",\"config\":{\"layers\":[{\"class_name\":\"InputLayer\",\"config\":{"
          "\"batch_shape\":[null,1]}},",
          to);
    write_nested(to, depth - 1, uses);
    for (int use = 1; use < uses; use++)
        fprintf(to, ",{\"shared_object_id\":%d,\"class_name\":\"\",\"config\":{}}", depth - 1);
    fputs("]}}", to);
}

static void write_model(int depth, int uses) {
    FILE *file = fopen("m.json", "w");
    write_nested(file, depth, uses);
    fclose(file);
}

static void models_are_bounded(void **state) {
    (void)state;
    write_zip_bomb("bomb.keras");
    assert_capped("summary bomb.keras", "config.json: has 600.0 MiB, but the limit");
    shell_run(0, "yes '{\"a\":' | head -100000 >m.json");
    assert_capped("summary m.json", "nesting too deep");
    shell_run(0, "echo '{\"a\":[' >m.json; yes {}, | head -3000000 >>m.json");
    assert_capped("summary m.json",
                  "m.json: the JSON opens 3000002 objects and lists, but the limit");
    write_model(50, 1);
    shell_run(0, "cohort summary m.json");
    write_model(51, 1);
    assert_capped("summary m.json", "nested at most 50 deep");
    write_model(20, 20);
    assert_capped("summary m.json", "at most 100000 layers");
}

int main(void) {
    if (strstr(COMPILER, "-fsanitize="))
        return 77; /* a sanitizer reserves terabytes of addresses */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arrays_are_bounded), cmocka_unit_test(records_and_rows_are_bounded),
        cmocka_unit_test(images_are_bounded), cmocka_unit_test(models_are_bounded)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
