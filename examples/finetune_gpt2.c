/* Fine-tunes a GPT-2 from Hugging Face, such as distilbert/distilgpt2, on a file of token ids.
 * Usage: [mpirun -n 4] finetune_gpt2 FOLDER TOKENS OUTPUT [STEPS [ROWS [LENGTH]]]
 *
 * FOLDER has config.json and the safetensors files. TOKENS is a .npy array, or text with spaces or
 * commas between the ids. OUTPUT becomes a folder that transformers loads. It also gets logits.npy,
 * the final model's logits for the first LENGTH tokens. */
#include <cohort/cohort.h>

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static char config[1 << 16];

typedef struct gpt2 {
    int vocabulary, positions, width, heads, blocks;
    double epsilon, embedding_dropout, attention_dropout, residual_dropout;
} gpt2;

/* The layers have the names that their weights have in the file. */

static coh_tensor normalize(coh_context *c, const gpt2 *g, const char *name, coh_tensor x) {
    return coh_layer_call(c, coh_layer_normalization(.epsilon = g->epsilon, .name = name), x);
}

static coh_tensor dense(coh_context *c, int units, const char *name, coh_tensor x) {
    return coh_layer_call(c, coh_dense(units, .name = name), x);
}

static coh_tensor attend(coh_context *c, const gpt2 *g, coh_tensor x) {
    const coh_shape heads = COH_SHAPE(coh_dim(x, 0), coh_dim(x, 1), g->heads, g->width / g->heads);
    coh_tensor all = dense(c, 3 * g->width, "attn.c_attn", x), parts[3];
    for (int64_t i = 0; i < 3; i++)
        parts[i] = coh_reshape(coh_slice(all, -1, i * g->width, (i + 1) * g->width), heads);
    coh_tensor seen =
        coh_attention(parts[0], parts[1], parts[2], .causal = true,
                      .dropout = coh_context_is_training(c) ? g->attention_dropout : 0,
                      .dropout_key = coh_context_random_key(c));
    return dense(c, g->width, "attn.c_proj", coh_reshape(seen, coh_shape_of(x)));
}

static void block(coh_context *c, const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const gpt2 *g = user;
    coh_layer *dropout = coh_dropout(g->residual_dropout);
    coh_tensor h = attend(c, g, normalize(c, g, "ln_1", inputs[0]));
    coh_tensor x = coh_add(inputs[0], coh_layer_call(c, dropout, h));
    h = coh_gelu_tanh(dense(c, 4 * g->width, "mlp.c_fc", normalize(c, g, "ln_2", x)));
    outputs[0] = coh_add(x, coh_layer_call(c, dropout, dense(c, g->width, "mlp.c_proj", h)));
}

static void transformer(coh_context *c, const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const gpt2 *g = user;
    /* The tied head reads the whole table, so workers gain nothing by splitting it. */
    coh_layer *tokens =
        coh_embedding(g->vocabulary, g->width, .split = COH_SPLIT_NEVER, .name = "wte");
    coh_layer *places = coh_embedding(g->positions, g->width, .name = "wpe");
    coh_tensor x = coh_layer_call(c, tokens, inputs[0]);
    x = coh_add(x, coh_layer_call(c, places, coh_range(coh_dim(x, 1))));
    x = coh_layer_call(c, coh_dropout(g->embedding_dropout), x);
    for (int i = 0; i < g->blocks; i++) {
        char name[16];
        snprintf(name, sizeof name, "h.%d", i);
        x = coh_layer_call(c, coh_custom_layer(block, .user = user, .name = name), x);
    }
    x = normalize(c, g, "ln_f", x);
    outputs[0] = coh_matmul_transposed(x, coh_layer_weights(tokens).items[0], false, true);
}

static const char *inside(const char *folder, const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static double setting(const char *key) {
    const char *at = strstr(config, key);
    if (at && (at = strchr(at, ':')))
        return strtod(at + 1, NULL);
    coh_fail(COH_ERROR_DATA, "config.json is missing, or lacks %s", key);
    return 1;
}

static gpt2 read_config(const char *folder) {
    FILE *file = fopen(inside(folder, "config.json"), "rb");
    if (file) {
        config[fread(config, 1, sizeof config - 1, file)] = '\0';
        fclose(file);
    }
    return (gpt2){(int)setting("\"vocab_size\""), (int)setting("\"n_positions\""),
                  (int)setting("\"n_embd\""),     (int)setting("\"n_head\""),
                  (int)setting("\"n_layer\""),    setting("\"layer_norm_epsilon\""),
                  setting("\"embd_pdrop\""),      setting("\"attn_pdrop\""),
                  setting("\"resid_pdrop\"")};
}

static coh_tensor read_tokens(const char *path) {
    if (strrchr(path, '.') && !strcmp(strrchr(path, '.'), ".npy"))
        return coh_reshape(coh_load_npy(path), COH_SHAPE(-1));
    static int32_t ids[1 << 26];
    int64_t count = 0;
    FILE *file = fopen(path, "r");
    char digits[10];
    while (file && count < 1 << 26 && fscanf(file, " %9[0-9]%*[, ]", digits) == 1)
        ids[count++] = (int32_t)strtol(digits, NULL, 10);
    const bool is_whole = file && feof(file);
    if (file)
        fclose(file);
    if (is_whole)
        return coh_ints(COH_SHAPE(count), ids);
    coh_fail(COH_ERROR_DATA, "%s: cannot read token %lld", path, (long long)count + 1);
    return (coh_tensor){0};
}

static coh_tensor rows_from(coh_tensor tokens, int64_t start, int64_t length) {
    const int64_t rows = (coh_size(tokens) - 1) / length;
    if (rows < 1)
        coh_fail(COH_ERROR_DATA, "there must be more than %lld tokens", (long long)length);
    return coh_reshape(coh_slice(tokens, 0, start, start + rows * length), COH_SHAPE(rows, length));
}

static double seconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void train(coh_model *model, coh_dataset *batches, int64_t steps, bool prints) {
    coh_iterator *iterator = coh_iterate(coh_repeat(batches));
    for (int64_t step = 1; step <= steps && coh_error_status() == COH_OK; step++) {
        coh_scope scope = coh_scope_begin();
        const double start = seconds();
        coh_tensor batch[2] = {{0}};
        coh_next(iterator, batch);
        coh_logs *logs = coh_train_on_batch(model, &batch[0], &batch[1]);
        if (logs && prints)
            printf("step %lld: loss %.4f, %.3f s\n", (long long)step, coh_logs_get(logs, "loss"),
                   seconds() - start);
        coh_scope_end(scope);
    }
}

static int64_t number(int argc, char **argv, int index, int64_t otherwise) {
    return index < argc ? strtoll(argv[index], NULL, 10) : otherwise;
}

int main(int argc, char **argv) {
    const int64_t steps = number(argc, argv, 4, 100), rows = number(argc, argv, 5, 4);
    const int64_t length = number(argc, argv, 6, 128);
    if (argc < 4 || length < 1)
        return fputs("usage: finetune_gpt2 FOLDER TOKENS OUTPUT [STEPS [ROWS [LENGTH]]]\n", stderr),
               2;
    coh_scope scope = coh_scope_begin();
    coh_strategy *strategy = coh_multi_worker_strategy();
    gpt2 sizes = read_config(argv[1]);
    coh_strategy_enter(strategy);
    coh_model *model =
        coh_sequential(coh_input(length, .dtype = COH_INT32),
                       coh_custom_layer(transformer, .user = &sizes, .name = "transformer"));
    coh_compile(model, .optimizer = coh_adamw(5e-5, .weight_decay = 0.01, .epsilon = 1e-8),
                .loss = coh_sparse_categorical_crossentropy(.from_logits = true));
    coh_strategy_exit(strategy);

    /* Some files leave out "transformer.", and some hold the causal mask or the tied head. */
    coh_scope look = coh_scope_begin();
    const bool is_bare = coh_safetensors_has(coh_safetensors_open(argv[1]), "wte.weight");
    coh_scope_end(look);
    coh_model_load_safetensors(
        model, argv[1], .rename = is_bare ? COH_TORCH_NAMES ",transformer=" : COH_TORCH_NAMES,
        .ignore = "*.attn.bias,*.attn.masked_bias,lm_head.weight");

    coh_tensor tokens = read_tokens(argv[2]), x = rows_from(tokens, 0, length);
    coh_dataset *all = coh_dataset_from(x, rows_from(tokens, 1, length));
    mkdir(argv[3], 0777);
    coh_check_writable(inside(argv[3], "model.safetensors"));
    train(model, coh_batch(coh_shuffle(all, COH_SHUFFLE_ALL), rows), steps, coh_is_chief(strategy));

    coh_tensor first = coh_slice(x, 0, 0, 1), logits;
    if (coh_error_status() == COH_OK && coh_predict_on_batch(model, &first, &logits) == COH_OK &&
        coh_model_save_safetensors(model, inside(argv[3], "model.safetensors"),
                                   .rename = COH_TORCH_NAMES) == COH_OK &&
        coh_is_chief(strategy)) {
        coh_save_bytes(inside(argv[3], "config.json"), config, strlen(config));
        coh_save_npy(inside(argv[3], "logits.npy"), logits);
    }
    coh_scope_end(scope);
    fputs(coh_error_message(), stderr);
    return coh_error_status() != COH_OK;
}
