/* Model files, as far as they can be checked without Keras. */
#include "scratch.h"

#include "base/memory.h"
#include "nn/keras/values.h"

static coh_model *nested_graph(void) {
    coh_layer *shared = coh_dense(2, COH_RELU, .kernel_regularizer.l1 = 0.5);
    coh_symbol *row = coh_input(2);
    coh_layer *inner =
        coh_as_layer(coh_functional(COH_SYMBOLS(row), COH_SYMBOLS(coh_apply(shared, row), row)));
    coh_layer *chain = coh_as_layer(coh_sequential(
        coh_input(3, 3, 1), coh_rescaling(.scales = coh_ones(COH_FLOAT32, COH_SHAPE(1))),
        coh_conv2d(2, 2, .bias_initializer = COH_VARIANCE_SCALING), coh_max_pooling2d(),
        coh_dropout(0.5, .noise_shape = COH_SHAPE(COH_ANY, 1, 1, 2)), coh_flatten()));
    coh_symbol *x = coh_input(3, 3, 1);
    coh_symbol *both = coh_apply(inner, coh_apply(chain, x));
    return coh_functional(COH_SYMBOLS(x),
                          COH_SYMBOLS(coh_apply(shared, coh_symbol_output(both, 1))));
}

static void an_architecture_reads_back_as_it_was(void **state) {
    (void)state;
    coh_model *model = nested_graph();
    const char *text = coh_model_to_json(model);
    coh_model *copy = coh_model_from_json(text);
    assert_string_equal(coh_error_message(), "");
    assert_string_equal(coh_model_to_json(copy), text);
    assert_int_equal(coh_model_weights(copy).count, 4);
    for (int i = 0; i < 4; i++)
        assert_string_equal(coh_format(coh_model_weights(copy).items[i]),
                            coh_format(coh_model_weights(model).items[i]));
}

static void text_that_is_no_model_is_an_error(void **state) {
    (void)state;
    assert_null(coh_model_from_json("{\"class_name\": \"Sequential\", }"));
    assert_error(COH_ERROR_DATA, "not JSON at byte 29");
    assert_null(coh_model_from_json("{\"class_name\": \"Flatten\", \"config\": {}}"));
    assert_error(COH_ERROR_DATA, "a layer, not a model");
    assert_null(coh_model_from_json(""));
    assert_error(COH_ERROR_DATA, "not JSON");
    assert_null(coh_model_from_json("7"));
    assert_error(COH_ERROR_DATA, "lacks its class_name");
}

static void an_architecture_may_have_been_through_other_programs(void **state) {
    (void)state;
    const char *text = coh_model_to_json(nested_graph());
    json_object *quoted = json_object_new_string(text);
    char *marked = memory_format("\xef\xbb\xbf\r\n%s\r\n", text);
    const char *forms[] = {marked, json_format(quoted)};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        write_file("model.json", forms[i], strlen(forms[i]));
        assert_string_equal(coh_model_to_json(coh_model_load("model.json")), text);
    }
    memory_free(marked);
    json_object_put(quoted);

    write_file("model.json", "\xff\xfe{\0}\0", 6);
    assert_null(coh_model_load("model.json"));
    assert_error(COH_ERROR_DATA, "model.json", "UTF-16");
    const char *old = "{\"class_name\": \"Model\", \"keras_version\": \"1.2.2\"}";
    write_file("model.json", old, strlen(old));
    assert_null(coh_model_load("model.json"));
    assert_error(COH_ERROR_UNSUPPORTED, "model.json", "from Keras 1");
}

typedef struct damage {
    json_object *root;
    int turn, loaded, refused;
} damage;

/* Whatever loads must also run and be written. */
static void try_loading(damage *self) {
    const coh_scope scope = coh_scope_begin();
    coh_model *model = coh_model_from_json(json_format(self->root));
    assert_int_equal(model == NULL, coh_error_status() != COH_OK);
    if (model) {
        assert_non_null(coh_model_to_json(model));
        coh_model_call(model, coh_ones(COH_FLOAT32, COH_SHAPE(2, 3, 3, 1)), .training = true);
    }
    ++*(model ? &self->loaded : &self->refused);
    coh_error_clear();
    coh_scope_end(scope);
}

static void put_child(json_object *parent, const char *key, size_t index, json_object *child) {
    if (key)
        json_object_object_add(parent, key, child);
    else
        json_object_array_put_idx(parent, index, child);
}

static void damage_children(damage *self, json_object *parent);

static void damage_child(damage *self, json_object *parent, const char *key, size_t index) {
    static const char *const junk[] = {"null",
                                       "-1",
                                       "0",
                                       "1",
                                       "7",
                                       "1e300",
                                       "NaN",
                                       "\"dense\"",
                                       "true",
                                       "[]",
                                       "{}",
                                       "[[0], 2]",
                                       "[\"dense\", 0, 0]",
                                       "{\"class_name\": \"__input__\", \"config\": 9}"};
    json_object *kept = json_object_get(key ? json_member(parent, key) : json_item(parent, index));
    for (int i = 0; i < 5; i++) {
        put_child(parent, key, index, json_tokener_parse(junk[self->turn++ % COUNT_OF(junk)]));
        try_loading(self);
    }
    put_child(parent, key, index, kept);
    damage_children(self, kept);
}

static void damage_children(damage *self, json_object *parent) {
    for (struct lh_entry *entry = json_entries(parent); entry; entry = lh_entry_next(entry))
        damage_child(self, parent, lh_entry_k(entry), 0);
    for (size_t i = 0; value_list(parent) && i < json_length(parent); i++)
        damage_child(self, parent, NULL, i);
}

static void any_value_of_a_config_may_be_wrong(void **state) {
    (void)state;
    const char *text = coh_model_to_json(nested_graph());
    damage self = {json_parse(text, strlen(text)), 0, 0, 0};
    damage_children(&self, self.root);
    json_object_put(self.root);
    assert_true(self.loaded > 100 && self.refused > 100);
}

static void weights_load_whole_or_not_at_all(void **state) {
    (void)state;
    coh_layer *ones = coh_dense(3, .kernel_initializer = COH_ONES);
    coh_model *source = coh_sequential(coh_input(2), ones, coh_dense(1));
    assert_int_equal(coh_model_save_weights(source, "a.weights.h5"), COH_OK);

    coh_model *misfit = coh_sequential(coh_input(2), coh_dense(3), coh_dense(2));
    const char *before = coh_format(coh_model_weights(misfit).items[0]);
    coh_model_load_weights(misfit, "a.weights.h5");
    assert_error(COH_ERROR_DATA, "a.weights.h5", "layers/dense_1/vars/0", "(3, 1)", "(3, 2)");
    assert_string_equal(coh_format(coh_model_weights(misfit).items[0]), before);

    /* Loaded weights are not drawn again by an outer model. */
    coh_model *target = coh_sequential(coh_input(2), coh_dense(3), coh_dense(1));
    assert_int_equal(coh_model_load_weights(target, "a.weights.h5"), COH_OK);
    coh_model *outer = coh_sequential(coh_input(2), coh_as_layer(target));
    assert_true(coh_item(coh_sum(coh_model_weights(outer).items[0], COH_ALL_AXES)) == 6);
}

static void unsavable(coh_context *context, const coh_tensor *inputs, coh_tensor *outputs,
                      void *user) {
    (void)context, (void)user;
    outputs[0] = coh_add(inputs[0], coh_cast(coh_replica_id(), COH_FLOAT32));
}

static void a_failed_save_leaves_the_old_file(void **state) {
    (void)state;
    write_file("model.keras", "old", 3);
    coh_model_save(coh_sequential(coh_input(2), coh_custom_layer(unsavable, .name = "mine")),
                   "model.keras");
    assert_error(COH_ERROR_UNSUPPORTED, "model.keras", "replica_id", "layer 'mine'");
    assert_string_equal(read_file("model.keras").data, "old");
    coh_model_save(nested_graph(), "absent/model.keras");
    assert_error(COH_ERROR_IO, "absent/model.keras");
}

static void two_loads_of_one_file_fit_into_one_model(void **state) {
    (void)state;
    coh_model_save(coh_sequential(coh_input(2), coh_dense(2)), "part.keras");
    coh_model *both = coh_sequential(coh_input(2), coh_as_layer(coh_model_load("part.keras")),
                                     coh_as_layer(coh_model_load("part.keras")));
    assert_int_equal(coh_model_save(both, "both.keras"), COH_OK);
    assert_int_equal(coh_model_parameter_count(coh_model_load("both.keras")), 12);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(an_architecture_reads_back_as_it_was),
        scratch_test(text_that_is_no_model_is_an_error),
        scratch_test(an_architecture_may_have_been_through_other_programs),
        scratch_test(any_value_of_a_config_may_be_wrong),
        scratch_test(weights_load_whole_or_not_at_all),
        scratch_test(a_failed_save_leaves_the_old_file),
        scratch_test(two_loads_of_one_file_fit_into_one_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
