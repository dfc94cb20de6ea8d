/* The examples of language models and of a solver. bench/finetune.py compares with transformers. */
#include "launch.h"

#define EXAMPLE(name) "'" BUILD_DIR "/examples/" name "'"

static double number_after(const char *text, const char *words) {
    assert_contains(text, words);
    return strtod(strstr(text, words) + strlen(words), NULL);
}

static void the_small_gpt_learns_a_text_in_100_lines(void **state) {
    (void)state;
    shell_run(0, "test $(wc -l <'" SOURCE_DIR "/examples/gpt.c') -le 100");
    shell_run(0, "yes abcdefghijk | head -n 11 >text && " EXAMPLE("gpt") " text 40");
    assert_contains(shell_out, "abcdefghijk\n");
    assert_true(coh_safetensors_has(coh_safetensors_open("gpt.safetensors"),
                                    "gpt.custom_layer_3.dense_1.kernel"));
}

/* With the names of a file that has no "transformer." in front. */
static void write_tiny_gpt2(void) {
    static const struct {
        const char *name;
        int rows, columns;
    } parts[] = {{"wte", 12, 8},
                 {"wpe", 8, 8},
                 {"ln_f", 0, 8},
                 {"h.0.ln_1", 0, 8},
                 {"h.0.ln_2", 0, 8},
                 {"h.0.attn.c_attn", 8, 24},
                 {"h.0.attn.c_proj", 8, 8},
                 {"h.0.mlp.c_fc", 8, 32},
                 {"h.0.mlp.c_proj", 32, 8}};
    char texts[18][32];
    const char *names[18];
    coh_tensor values[18];
    int count = 0;
    for (int i = 0; i < 9; i++)
        for (int bias = 0; bias < 1 + (i > 1); bias++, count++) {
            snprintf(texts[count], 32, "%s.%s", parts[i].name, bias ? "bias" : "weight");
            names[count] = texts[count];
            const coh_shape shape = bias || !parts[i].rows
                                        ? COH_SHAPE(parts[i].columns)
                                        : COH_SHAPE(parts[i].rows, parts[i].columns);
            values[count] = coh_random_normal(coh_random_key((uint64_t)count), shape, 0, 0.5);
        }
    assert_int_equal(mkdir("tiny", 0777), 0);
    assert_int_equal(coh_save_safetensors("tiny/model.safetensors", names, values, count), COH_OK);
    static const char config[] = "{\"vocab_size\": 12, \"n_positions\": 8, \"n_embd\": 8, "
                                 "\"n_head\": 2, \"n_layer\": 1, \"layer_norm_epsilon\": 1e-05, "
                                 "\"embd_pdrop\": 0.1, \"attn_pdrop\": 0.1, \"resid_pdrop\": 0.1}";
    write_file("tiny/config.json", config, strlen(config));
}

static double largest_difference(const char *first, const char *second) {
    const coh_tensor gap = coh_sub(coh_load_npy(first), coh_load_npy(second));
    return coh_item(coh_max(coh_abs(gap), COH_ALL_AXES));
}

static void gpt2_is_fine_tuned_alike_alone_and_on_workers(void **state) {
    (void)state;
    write_tiny_gpt2();
    shell_run(0, "for i in 1 2 3; do seq 0 11; done >ids");
    shell_run(0, EXAMPLE("finetune_gpt2") " tiny ids before 0 4 8");
    shell_run(0, EXAMPLE("finetune_gpt2") " tiny ids one 20 4 8");
    shell_run(0, MPIRUN "-n 2 " EXAMPLE("finetune_gpt2") " tiny ids two 20 4 8");
    shell_run(0, EXAMPLE("finetune_gpt2") " two ids again 0 4 8");
    assert_true(largest_difference("before/logits.npy", "one/logits.npy") > 1e-3);
    assert_true(largest_difference("one/logits.npy", "two/logits.npy") < 1e-4);
    assert_true(largest_difference("two/logits.npy", "again/logits.npy") < 1e-6);
}

static void the_network_solves_poissons_equation(void **state) {
    (void)state;
    shell_run(0, MPIRUN "-n 2 " EXAMPLE("pinn"));
    assert_true(number_after(shell_out, "largest error ") < 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_small_gpt_learns_a_text_in_100_lines),
        cmocka_unit_test(gpt2_is_fine_tuned_alike_alone_and_on_workers),
        cmocka_unit_test(the_network_solves_poissons_equation),
    };
    return cmocka_run_group_tests(tests, launch_enter, scratch_leave);
}
