/* The fuzzer of pretrained weights. The part "header" gets its length in front and the part "data"
 * behind, as the file "a.safetensors". Other parts are files, such as an index. */
#include "fuzz.h"

static void write_framed(const input *given) {
    const part header = input_part(given, "header"), data = input_part(given, "data");
    const uint64_t length = header.size;
    FILE *file = header.size ? fopen("a.safetensors", "wb") : NULL;
    if (!file)
        return;
    fwrite(&length, sizeof length, 1, file);
    fwrite(header.data, 1, header.size, file);
    fwrite(data.data, 1, data.size, file);
    fclose(file);
}

static coh_status run_safetensors(const input *given) {
    input_lay_out(given);
    write_framed(given);
    const coh_safetensors *file = coh_safetensors_open(".");
    TRY(outcome(file));
    for (int i = 0; i < coh_safetensors_count(file); i++)
        TRY(outcome(coh_print(sink(), coh_safetensors_tensor(
                                          file, coh_safetensors_name(file, i))) == COH_OK));
    coh_model *model = coh_sequential(coh_input(2), coh_dense(1, .name = "d"));
    return outcome(coh_model_load_safetensors(model, ".", .rename = COH_TORCH_NAMES,
                                              .transpose = "*.weight", .ignore = "x*",
                                              .optional = "*.bias") == COH_OK);
}

static void sow_safetensors(void) {
    for (int has_index = 0; has_index < 2; has_index++) {
        seed_text("header", "{`__metadata__`:{`format`:`pt`},"
                            "`d.weight`:{`dtype`:`F32`,`shape`:[1,2],`data_offsets`:[0,8]},"
                            "`d.bias`:{`dtype`:`BF16`,`shape`:[1],`data_offsets`:[8,10]},"
                            "`x`:{`dtype`:`F16`,`shape`:[],`data_offsets`:[10,12]},"
                            "`x0`:{`dtype`:`I64`,`shape`:[0,3],`data_offsets`:[12,12]}}");
        seed_text("data", "0123456789ab");
        if (has_index)
            seed_text("./model.safetensors.index.json",
                      "{`weight_map`:{`d.weight`:`a.safetensors`,`x`:`a.safetensors`}}");
        seed_end();
    }
    const coh_tensor weight = coh_ones(COH_FLOAT16, COH_SHAPE(1, 2));
    REQUIRE(coh_save_safetensors("whole", (const char *[]){"d.weight"}, &weight, 1) == COH_OK);
    seed_file("./model.safetensors", "whole");
    seed_end();
}

const fuzzer safetensors_fuzzer = {"safetensors", run_safetensors, sow_safetensors};
