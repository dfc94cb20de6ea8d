/* The fuzzer of saved state: a fit resumes from a checkpoint, an iterator from a position, and a
 * cache from its file. The part "pipeline" is a digit that picks the data. */
#include "fuzz.h"

#include "checkpoint/format.h"

#define CHECKPOINT "run/checkpoint-000001-step-1.safetensors"

enum { ROWS = 6, WIDTH = 2, PIPELINES = 6, MOST_DATA = 1 << 16 };

static coh_dataset *arrays(void) {
    return coh_dataset_from(coh_ones(COH_FLOAT32, COH_SHAPE(ROWS, WIDTH)),
                            coh_zeros(COH_INT32, COH_SHAPE(ROWS)));
}

static coh_dataset *open_arrays(const coh_tensor *element, void *user) {
    (void)element, (void)user;
    return coh_shuffle(coh_take(arrays(), 3), 2);
}

static bool keep_all(const coh_tensor *element, void *user) {
    (void)element, (void)user;
    return true;
}

static coh_dataset *records(void) {
    const coh_feature features[] = {{"x", COH_ROLE_INPUT, COH_FLOAT32, {1, {WIDTH}}},
                                    {"y", COH_ROLE_TARGET, COH_INT32}};
    coh_save_tfrecords("rows", coh_encode_examples(arrays()), .shard_bytes = 100);
    coh_dataset *files = coh_tfrecords("rows-*", .shuffle_files = true, .cycle = 2);
    return coh_skip_damaged(coh_parse_examples(files, features, 2));
}

static coh_dataset *table(void) {
    static const char text[] = "a,b\n1,x\n2,yy\n3,z\n4,x\n5,x\n";
    file_replace("t.csv", text, strlen(text));
    return coh_load("t.csv", NULL);
}

static coh_dataset *pipeline(int kind) {
    switch (kind % PIPELINES) {
    case 0:
        return coh_batch(coh_shuffle(arrays(), 4), 2);
    case 1:
        return coh_batch(coh_shuffle(records(), 3), 2);
    case 2:
        return coh_batch(coh_interleave(coh_take(arrays(), 3), open_arrays, .cycle = 2), 2);
    case 3:
        return coh_shuffle(coh_batch(coh_cache(coh_filter(arrays(), keep_all)), 2), 2);
    case 4:
        return coh_batch(coh_repeat(coh_shuffle(coh_skip(table(), 1), 2)), 2);
    default: {
        coh_dataset *parts[] = {coh_shard(arrays(), 2, 1), coh_shuffle(table(), 2)};
        return coh_batch(coh_shuffle(coh_repeat(coh_zip(parts, 2), .count = 3), 2), 2);
    }
    }
}

static coh_status fit(int kind, int epochs) {
    coh_model *model = coh_sequential(coh_input(WIDTH), coh_dense(2, COH_SOFTMAX));
    coh_compile(model, .optimizer = coh_adam(), .loss = coh_sparse_categorical_crossentropy(),
                .metrics = "accuracy");
    coh_checkpoints *saved = coh_checkpoints_in("run", .keep = 1, .memory_budget = 0);
    return coh_fit(model, pipeline(kind), .epochs = epochs, .steps_per_epoch = 2,
                   .checkpoints = saved,
                   .callbacks = COH_CALLBACKS(coh_early_stopping(.monitor = "loss", .patience = 5),
                                              coh_reduce_on_plateau(.monitor = "loss")));
}

/* The data is cut or padded to the size that the header gives it. */
static coh_status write_checkpoint(part json, part data) {
    const uint64_t length = json.size;
    char *start = memory_new(SAFETENSORS_LENGTH_BYTES + length, 1);
    memcpy(mempcpy(start, &length, SAFETENSORS_LENGTH_BYTES), json.data, length);
    const header *decoded =
        header_decode(scope_adopt_text(start), SAFETENSORS_LENGTH_BYTES + length);
    outcome(decoded);
    coh_error_clear();
    const size_t size = decoded && decoded->data_bytes < MOST_DATA ? decoded->data_bytes : 0;
    char *values = memory_new(size, 1);
    memcpy(values, data.data, data.size < size ? data.size : size);
    format_writer writer;
    file_make_folder("run");
    coh_status status =
        format_writer_open(&writer, CHECKPOINT, start, SAFETENSORS_LENGTH_BYTES + length);
    if (status == COH_OK)
        status = format_write(&writer, values, size);
    memory_free(values);
    return format_writer_close(&writer, status);
}

static coh_status restore_position(int kind, part position) {
    coh_dataset *batches = pipeline(kind);
    coh_iterator *iterator = coh_iterate(batches);
    const coh_tensor bytes =
        coh_tensor_from(COH_UINT8, COH_SHAPE((int64_t)position.size), position.data);
    TRY(outcome(coh_iterator_restore(iterator, bytes) == COH_OK));
    TRY(outcome(coh_iterator_skip(iterator, 1) <= COH_END));
    TRY(drain(iterator, batches));
    return outcome(coh_is_valid(coh_iterator_save(iterator)));
}

static coh_dataset *cached(int kind) {
    return coh_cache(kind % 2 ? table() : coh_batch(table(), 2), .path = "cache");
}

static coh_status run_checkpoints(const input *given) {
    input_lay_out(given);
    const int kind = input_byte(given, "pipeline");
    if (file_exists("cache")) {
        coh_dataset *rows = cached(kind);
        return drain(coh_iterate(rows), rows);
    }
    if (input_part(given, "position").size)
        return restore_position(kind, input_part(given, "position"));
    if (!file_exists(CHECKPOINT))
        TRY(write_checkpoint(input_part(given, "header"), input_part(given, "data")));
    return outcome(fit(kind, 2) == COH_OK);
}

static void seed_checkpoint(int kind) {
    file_names found = {0};
    REQUIRE(fit(kind, 1) == COH_OK && file_glob("run/*.safetensors", &found) == COH_OK);
    size_t size = 0;
    const char *bytes = scope_adopt_text(file_read(found.items[0], MOST_DATA, &size));
    uint64_t length = 0;
    memcpy(&length, bytes, SAFETENSORS_LENGTH_BYTES);
    seed_text("pipeline", "%d", kind);
    seed_part("header", bytes + SAFETENSORS_LENGTH_BYTES, length);
    seed_part("data", bytes + SAFETENSORS_LENGTH_BYTES + length,
              size - SAFETENSORS_LENGTH_BYTES - length);
    seed_end();
    if (kind == 0) {
        seed_part("./" CHECKPOINT, bytes, size);
        seed_end();
    }
    file_remove(found.items[0]);
    file_names_free(&found);
}

static void sow_checkpoints(void) {
    for (int kind = 0; kind < 2; kind++) {
        seed_checkpoint(kind);
        cached(kind);
        seed_text("pipeline", "%d", kind);
        seed_file("./cache", "cache");
        seed_end();
    }
    for (int kind = 0; kind < PIPELINES; kind++) {
        coh_iterator *iterator = coh_iterate(pipeline(kind));
        coh_iterator_skip(iterator, 1);
        const coh_tensor position = coh_iterator_save(iterator);
        REQUIRE(coh_is_valid(position));
        seed_text("pipeline", "%d", kind);
        seed_part("position", coh_data(position), coh_size(position));
        seed_end();
    }
}

const fuzzer checkpoints_fuzzer = {"checkpoints", run_checkpoints, sow_checkpoints};
