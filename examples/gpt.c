/* Trains a small GPT on the bytes of a text file, saves it, and samples from it.
 * Usage: [mpirun -n 4] gpt TEXT [STEPS] */
#include <cohort/cohort.h>

#include <stdlib.h>

enum { BYTES = 256, CONTEXT = 64, WIDTH = 128, HEADS = 4, BLOCKS = 4, ROWS = 16, SAMPLED = 200 };

/* The layers that a callback makes and calls become parts of its own layer, with their weights. */
static void block(coh_context *c, const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    coh_layer *attention = coh_multi_head_attention(HEADS, WIDTH / HEADS, .use_causal_mask = true);
    coh_tensor h = coh_layer_call(c, coh_layer_normalization(), inputs[0]);
    coh_tensor x = coh_add(inputs[0], coh_layer_call(c, attention, h, h));
    h = coh_layer_call(c, coh_layer_normalization(), x);
    h = coh_layer_call(c, coh_dense(4 * WIDTH, COH_GELU), h);
    outputs[0] = coh_add(x, coh_layer_call(c, coh_dense(WIDTH), h));
}

static void gpt(coh_context *c, const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    (void)user;
    coh_layer *tokens = coh_embedding(BYTES, WIDTH);
    coh_tensor x = coh_layer_call(c, tokens, inputs[0]);
    x = coh_add(x, coh_layer_call(c, coh_embedding(CONTEXT, WIDTH), coh_range(coh_dim(x, 1))));
    for (int i = 0; i < BLOCKS; i++)
        x = coh_layer_call(c, coh_custom_layer(block), x);
    x = coh_layer_call(c, coh_layer_normalization(), x);
    outputs[0] = coh_matmul_transposed(x, coh_layer_weights(tokens).items[0], false, true);
}

/* Rows of CONTEXT bytes, each with the byte that follows as its target. */
static coh_dataset *read_rows(const char *path) {
    static uint8_t text[1 << 28];
    FILE *file = fopen(path, "rb");
    const int64_t size = file ? (int64_t)fread(text, 1, sizeof text, file) : 0;
    if (!file || fclose(file) != 0 || size <= CONTEXT || size == sizeof text) {
        coh_fail(COH_ERROR_IO, "%s must be a readable text of 65 bytes to 256 MiB", path);
        return NULL;
    }
    const coh_shape shape = COH_SHAPE((size - 1) / CONTEXT, CONTEXT);
    return coh_dataset_from(coh_tensor_wrap(COH_UINT8, shape, text, NULL, NULL),
                            coh_tensor_wrap(COH_UINT8, shape, text + 1, NULL, NULL));
}

/* The window keeps its length, so one program serves every step. */
static void sample(coh_model *model, FILE *stream) {
    int32_t text[CONTEXT + SAMPLED] = {'\n'};
    for (int i = 1; i <= SAMPLED && coh_error_status() == COH_OK; i++) {
        coh_scope scope = coh_scope_begin();
        const int start = i > CONTEXT ? i - CONTEXT : 0;
        coh_tensor window = coh_ints(COH_SHAPE(1, CONTEXT), text + start), logits;
        coh_predict_on_batch(model, &window, &logits);
        logits = coh_slice(logits, 1, i - start - 1, i - start);
        const int32_t *drawn = coh_data(coh_random_top_k(coh_random_key(i), logits, 10));
        text[i] = drawn ? *drawn : '\n';
        if (stream)
            fputc(text[i], stream);
        coh_scope_end(scope);
    }
}

int main(int argc, char **argv) {
    if (argc < 2)
        return fputs("usage: gpt TEXT [STEPS]\n", stderr), 2;
    coh_scope scope = coh_scope_begin();
    coh_strategy *strategy = coh_multi_worker_strategy();
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(coh_input(COH_ANY, .dtype = COH_INT32),
                                      coh_custom_layer(gpt, .name = "gpt"));
    coh_compile(model, .optimizer = coh_adamw(2e-3, .global_clipnorm = 1),
                .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    coh_strategy_exit(strategy);

    coh_dataset *batches = coh_batch(coh_shuffle(read_rows(argv[1]), COH_SHUFFLE_ALL), ROWS);
    const int64_t steps = argc > 2 ? strtoll(argv[2], NULL, 10) : 2000;
    if (coh_fit(model, batches, .steps_per_epoch = steps, .verbose = true) == COH_OK &&
        coh_model_save_safetensors(model, "gpt.safetensors") == COH_OK)
        sample(model, coh_is_chief(strategy) ? stdout : NULL);
    coh_scope_end(scope);
    fputs(coh_error_message(), stderr);
    return coh_error_status() != COH_OK;
}
