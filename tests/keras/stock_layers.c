/* The C side of test_stock_layers.py: saves a model with one output for each layer. */
#include <cohort/cohort.h>

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    const coh_scope scope = coh_scope_begin();
    coh_symbol *x = coh_input(5, 3);
    coh_layer *adapted = coh_dense(2, .name = "case_6");
    coh_symbols outputs = COH_SYMBOLS(
        coh_apply(coh_rms_normalization(.name = "case_0"), x),
        coh_apply(coh_unit_normalization(.name = "case_1"), x),
        coh_apply(coh_adaptive_max_pooling1d(2, .name = "case_2"), x),
        coh_apply(coh_adaptive_average_pooling1d(3, .name = "case_3"), x),
        coh_apply(coh_layer_scale(0.5, .name = "case_4"), x),
        coh_apply(coh_stochastic_depth(0.25, .name = "case_5"), x), coh_apply(adapted, x),
        coh_apply(coh_attention_layer(.score_mode = COH_SCORE_CONCAT, .name = "case_7"), x, x),
        coh_apply(coh_additive_attention(.use_causal_mask = true, .name = "case_8"), x, x, x),
        coh_apply(coh_group_query_attention(4, 2, .num_key_value_heads = 2, .name = "case_9"), x,
                  x),
        coh_apply_reversed(coh_reversible_embedding(7, 3, .logit_soft_cap = 2, .name = "case_10"),
                           x));
    coh_model *model = coh_functional(COH_SYMBOLS(x), outputs);
    coh_layer_enable_lora(adapted, 1, 3);
    coh_model_save(model, argv[1]);
    coh_scope_end(scope);
    fputs(coh_error_message(), stderr);
    return coh_error_status() != COH_OK;
}
