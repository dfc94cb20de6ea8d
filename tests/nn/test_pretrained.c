/* Weights in safetensors files. */
#include "checks.h"
#include "scratch.h"

/* Backquotes stand for double quotes. `extra` is added to the header's true length. */
static void write_raw(const char *path, const char *header, int64_t extra, const void *data,
                      size_t size) {
    char bytes[1024];
    const uint64_t length = strlen(header), claimed = length + (uint64_t)extra;
    memcpy(bytes, &claimed, 8);
    for (size_t i = 0; i < length; i++)
        bytes[8 + i] = (char)(header[i] == '`' ? '"' : header[i]);
    memcpy(bytes + 8 + length, data, size);
    write_file(path, bytes, 8 + length + size);
}

static void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

static coh_model *linear(void) {
    return coh_sequential(coh_input(3), coh_dense(2, .name = "fc"));
}

TEST(shards_of_narrow_floats_are_assigned_by_name) {
    /* 1 to 6 in float16, and 0.5 and -2 in bfloat16. Neither header is padded. */
    write_raw("a.safetensors", "{`fc.weight`:{`dtype`:`F16`,`shape`:[2,3],`data_offsets`:[0,12]}}",
              0, (uint16_t[]){0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600}, 12);
    write_raw("b.safetensors", "{`fc.bias`:{`dtype`:`BF16`,`shape`:[2],`data_offsets`:[0,4]}} ", 0,
              (uint16_t[]){0x3f00, 0xc000}, 4);
    assert_null(coh_safetensors_open("."));
    assert_error(COH_ERROR_IO, "no model.safetensors");
    write_text(
        "model.safetensors.index.json",
        "{\"weight_map\": {\"fc.weight\": \"a.safetensors\", \"fc.bias\": \"b.safetensors\"}}");
    coh_model *model = linear();
    coh_model_load_safetensors(model, ".", .rename = COH_TORCH_NAMES, .transpose = "fc.*");
    assert_same_bits(coh_model_call(model, FLOATS(COH_SHAPE(1, 3), 1, 10, 100)),
                     FLOATS(COH_SHAPE(1, 2), 321.5F, 652));

    write_text("b.json", "{\"weight_map\": {\"fc.bias\": \"a.safetensors\"}}");
    assert_null(coh_safetensors_open("b.json"));
    assert_error(COH_ERROR_DATA, "'fc.bias' in a.safetensors, which lacks it");
    write_text("b.json", "{\"weight_map\": {\"fc.bias\": \"../b.safetensors\"}}");
    assert_null(coh_safetensors_open("b.json"));
    assert_error(COH_ERROR_DATA, "no file in its folder");
}

TEST(tensors_are_mapped_and_training_leaves_the_file_alone) {
    coh_model *model = linear();
    coh_model_save_safetensors(model, "w");
    const file_bytes before = read_file("w");
    const coh_scope scope = coh_scope_begin();
    const coh_safetensors *file = coh_safetensors_open("w");
    assert_int_equal(coh_safetensors_count(file), 2);
    assert_string_equal(coh_safetensors_name(file, 1), "fc.bias");
    coh_tensor kernel = coh_safetensors_tensor(file, "fc.kernel");
    assert_ptr_equal(coh_data(kernel), coh_data(coh_safetensors_tensor(file, "fc.kernel")));
    kernel = coh_scope_return(scope, kernel);
    assert_same_bits(kernel, coh_model_weights(model).items[0]);

    coh_model_load_safetensors(model, "w");
    const coh_tensor x = FLOATS(COH_SHAPE(1, 3), 1, 2, 3), y = FLOATS(COH_SHAPE(1, 2), 1, 2);
    coh_compile(model, coh_sgd(), coh_mean_squared_error());
    assert_non_null(coh_train_on_batch(model, &x, &y));
    assert_memory_equal(read_file("w").data, before.data, before.size);
    assert_int_equal(coh_model_save_safetensors(model, "w"), COH_OK);
    assert_memory_not_equal(read_file("w").data, before.data, before.size);
}

TEST(kernels_are_written_as_pytorch_lays_them_out) {
    coh_model *model = coh_sequential(coh_input(5, 5, 4), coh_conv2d(6, {2, 3}, .name = "conv"));
    const coh_tensor variable = coh_model_weights(model).items[0];
    const coh_tensor rounded = coh_cast(variable, COH_BFLOAT16);
    coh_model_save_safetensors(model, "w", COH_TORCH_NAMES, "*", .dtype = COH_BFLOAT16);
    assert_same_bits(coh_safetensors_tensor(coh_safetensors_open("w"), "conv.weight"),
                     coh_transpose(rounded, COH_AXES(3, 2, 0, 1)));
    coh_model_load_safetensors(model, "w", COH_TORCH_NAMES, "*");
    assert_same_bits(variable, coh_cast(rounded, COH_FLOAT32));

    coh_assign(variable, coh_full(COH_FLOAT32, coh_shape_of(variable), 1e6));
    coh_model_save_safetensors(model, "w", .dtype = COH_FLOAT16);
    assert_error(COH_ERROR_NUMERIC, "'conv.kernel' is not finite as float16");
    assert_true(coh_safetensors_has(coh_safetensors_open("w"), "conv.weight"));
}

TEST(what_does_not_fit_is_named_and_changes_nothing) {
    coh_model *model = linear();
    const coh_tensor variable = coh_model_weights(model).items[0], before = coh_read(variable);
    const coh_tensor ones = coh_ones_like(variable), both[] = {ones, ones};
    coh_save_safetensors("w", (const char *[]){"fc.kernel", "mask"}, both, 2);
    coh_model_load_safetensors(model, "w");
    assert_error(COH_ERROR_DATA, "'fc.bias' is missing", "'mask' is not in the model");
    coh_model_load_safetensors(model, "w", .transpose = "*", .ignore = "m*", .optional = "*.bias");
    assert_error(COH_ERROR_DATA, "'fc.kernel' is float32", "but the model needs float32");
    coh_model_load_safetensors(model, "w", .rename = "bias=kernel");
    assert_error(COH_ERROR_ARGUMENT, "would both be named 'fc.kernel'");
    assert_same_bits(variable, before);
    coh_model_load_safetensors(model, "w", .ignore = "m*", .optional = "*.bias");
    assert_same_bits(variable, ones);
}

TEST(headers_that_lie_are_refused) {
#define ENTRY(name, shape, ends) \
    "`" name "`:{`dtype`:`F32`,`shape`:" shape ",`data_offsets`:" ends "}"
    static const struct {
        const char *header;
        int64_t extra;
        const char *cause;
    } lies[] = {
        {"{" ENTRY("a", "[2]", "[0,8]") "}", 99000000, "header claims"},
        {"{" ENTRY("a", "[2]", "[0,8]") "}", INT64_MIN, "header claims"},
        {"{" ENTRY("a", "[1000000000]", "[0,4000000000]") "}", 0, "but it has 8"},
        {"{" ENTRY("a", "[1]", "[0,4]") "}", 0, "but it has 8"},
        {"{" ENTRY("a", "[3]", "[0,8]") "}", 0, "no valid 'a'"},
        {"{" ENTRY("a", "[-2]", "[0,8]") "}", 0, "no valid 'a'"},
        {"{" ENTRY("a", "[4294967296,4294967296]", "[0,0]") "}", 0, "no valid 'a'"},
        {"{" ENTRY("a", "[1]", "[4,8]") "}", 0, "no valid 'a'"},
        {"{" ENTRY("a", "[2]", "[0,8]") "," ENTRY("b", "[1]", "[4,8]") "}", 0, "no valid 'b'"},
        {"[1]", 0, "not a safetensors file"},
    };
    for (size_t i = 0; i < COUNT_OF(lies); i++) {
        write_raw("lie", lies[i].header, lies[i].extra, "12345678", 8);
        assert_null(coh_safetensors_open("lie"));
        assert_error(COH_ERROR_DATA, "lie: ", lies[i].cause);
    }
    write_text("lie", "version https://git-lfs.github.com/spec/v1\n");
    assert_null(coh_safetensors_open("lie"));
    assert_error(COH_ERROR_DATA, "Git LFS pointer");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(shards_of_narrow_floats_are_assigned_by_name),
        scratch_test(tensors_are_mapped_and_training_leaves_the_file_alone),
        scratch_test(kernels_are_written_as_pytorch_lays_them_out),
        scratch_test(what_does_not_fit_is_named_and_changes_nothing),
        scratch_test(headers_that_lie_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
