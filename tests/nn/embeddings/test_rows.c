/* Updates by row, against the dense formulas that an eager step runs. */
#include "backend/cpu/kernels/row_prefetcher.h"
#include "nn/embeddings/recommender.h"
#include "scratch.h"

#include <sys/mman.h>

static coh_model *alone(coh_optimizer *optimizer) {
    return recommender(coh_mirrored_strategy(.replicas = 1), optimizer, COH_SPLIT_IF_LARGE, 0);
}

TEST(every_optimizer_gives_what_its_dense_formula_gives) {
    for (int i = 0; i < OPTIMIZERS; i++) {
        coh_model *eager = alone(optimizer_number(i)), *traced = alone(optimizer_number(i));
        coh_model *several = recommender(coh_mirrored_strategy(.replicas = 4), optimizer_number(i),
                                         COH_SPLIT_IF_LARGE, 0);
        coh_compile(eager, .optimizer = optimizer_number(i), .loss = coh_mean_squared_error(),
                    .run_eagerly = true);
        coh_fit(eager, ratings(), .epochs = 2);
        coh_fit(traced, ratings(), .epochs = 2);
        coh_fit(several, ratings(), .epochs = 2);
        assert_alike(traced, eager, 2e-5);
        assert_alike(several, eager, 2e-5);
    }
}

static coh_model *bare_embedding(int rows, int width, coh_optimizer *optimizer) {
    coh_model *model =
        coh_sequential(coh_input(1, .dtype = COH_INT32),
                       coh_embedding(rows, width, .embeddings_initializer = {COH_ONES}));
    coh_compile(model, .optimizer = optimizer, .loss = coh_mean_absolute_error());
    return model;
}

static void pull_down(coh_model *model, int first, int second) {
    const coh_tensor zeros =
        coh_zeros(COH_FLOAT32, COH_SHAPE(2, 1, coh_dim(embedding_of(model), 1)));
    coh_fit(model, coh_batch(coh_dataset_from(INTS(COH_SHAPE(2, 1), first, second), zeros), 2));
}

TEST(an_id_that_comes_twice_is_summed_before_it_is_squared) {
    coh_model *model =
        bare_embedding(3, 1, coh_adagrad(.learning_rate = 0.5, .initial_accumulator_value = 3));
    pull_down(model, 1, 1); /* two gradients of 1/2 */
    assert_near(embedding_of(model), FLOATS(COH_SHAPE(3, 1), 1, 0.75F, 1), 1e-6);
}

TEST(lazy_adam_leaves_other_rows_alone_and_adam_does_not) {
    coh_model *lazy = bare_embedding(3, 1, coh_lazy_adam(.learning_rate = 0.1));
    coh_model *plain = bare_embedding(3, 1, coh_adam(.learning_rate = 0.1));
    pull_down(lazy, 0, 1);
    pull_down(plain, 0, 1);
    assert_same_bits(embedding_of(lazy), embedding_of(plain));
    assert_no_error();
    coh_model_save(lazy, "lazy.keras");
    lazy = coh_model_load("lazy.keras");
    pull_down(lazy, 1, 2);
    pull_down(plain, 1, 2);
    assert_near(coh_slice(embedding_of(lazy), 0, 0, 1), FLOATS(COH_SHAPE(1, 1), 0.9F), 1e-5);
    assert_true(element(embedding_of(plain), 0) < 0.85);
    assert_same_bits(coh_slice(embedding_of(lazy), 0, 1, 3),
                     coh_slice(embedding_of(plain), 0, 1, 3));
}

TEST(lazy_adam_stays_lazy_where_it_goes_over_the_whole_embedding) {
    coh_optimizer *optimizers[] = {coh_lazy_adam(.weight_decay = 0.5),
                                   coh_lazy_adam(.amsgrad = true), coh_lazy_adam(.clipnorm = 0.1)};
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        coh_model *model = bare_embedding(3, 1, optimizers[i]);
        pull_down(model, 0, 1);
        const double first = element(embedding_of(model), 0),
                     second = element(embedding_of(model), 1);
        pull_down(model, 1, 1);
        assert_true(element(embedding_of(model), 0) == first &&
                    element(embedding_of(model), 1) < second);
        assert_true(element(embedding_of(model), 2) == 1);
    }
}

TEST(a_value_read_earlier_keeps_its_rows_and_a_bad_id_changes_none) {
    coh_model *model = bare_embedding(3, 1, coh_sgd(.learning_rate = 1));
    const coh_tensor before = coh_read(embedding_of(model));
    pull_down(model, 0, 2);
    assert_same_bits(before, FLOATS(COH_SHAPE(3, 1), 1, 1, 1));
    pull_down(model, 1, 3);
    assert_error(COH_ERROR_DATA, "the id 3", "from 0 to 2");
    assert_same_bits(embedding_of(model), FLOATS(COH_SHAPE(3, 1), 0.5F, 1, 0.5F));
}

TEST(a_embedding_that_is_fetched_in_bursts_gives_the_bits_of_a_small_one) {
    enum { WIDTH = 3, USED = 200, ROWS = PREFETCHER_BURSTS_ABOVE / WIDTH + 1, COUNT = 150 };
    const coh_tensor ids = coh_random_integers(coh_random_key(1), COH_SHAPE(COUNT, 1), 0, USED);
    const coh_tensor y = coh_random_uniform(coh_random_key(2), COH_SHAPE(COUNT, 1, WIDTH), 0, 2);
    coh_model *small = bare_embedding(USED, WIDTH, coh_sgd()),
              *large = bare_embedding(ROWS, WIDTH, coh_sgd());
    coh_fit(small, coh_batch(coh_dataset_from(ids, y), COUNT), .epochs = 2);
    coh_fit(large, coh_batch(coh_dataset_from(coh_add(ids, coh_scalar(ROWS - USED)), y), COUNT),
            .epochs = 2);
    assert_same_bits(coh_slice(embedding_of(large), 0, ROWS - USED, ROWS), embedding_of(small));
}

/* Cost is shown without a clock: all but the batch's rows are made unreadable. */

typedef struct own_loop {
    coh_model *model;
    coh_optimizer *optimizer;
    int updates;
} own_loop;

static void own_step(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const own_loop *self = user;
    const coh_tensor table = embedding_of(self->model);
    for (int i = 0; i < self->updates; i++) {
        coh_tape *tape = coh_tape_begin();
        outputs[0] = coh_sum(coh_model_call(self->model, inputs[0]), COH_ALL_AXES);
        const coh_tensor gradient = coh_gradient(tape, outputs[0], table);
        coh_apply_gradients(self->optimizer, &gradient, &table, 1);
    }
}

static void guard(coh_tensor variable, int protection) {
    enum { OPEN_BYTES = 1 << 16 };
    const storage *held = tensor_get(variable)->storage;
    assert_int_equal(mprotect((char *)held->data + OPEN_BYTES,
                              (held->bytes / OPEN_BYTES - 1) * OPEN_BYTES, protection),
                     0);
}

TEST(a_step_touches_no_other_row_however_large_the_embedding) {
    for (int i = 0; i < ROW_WISE_OPTIMIZERS; i++) {
        own_loop loop = {bare_embedding(100000, 8, coh_sgd()), optimizer_number(i), 1};
        coh_function *step = coh_trace(own_step, .inputs = 1, .outputs = 1, .user = &loop);
        const coh_tensor table = embedding_of(loop.model), ids = INTS(COH_SHAPE(2, 1), 5, 9);
        coh_tensor sums[2];
        coh_call(step, &ids, &sums[0]);
        assert_no_error();
        for (int turn = 0; turn < 2; turn++) {
            guard(table, turn ? PROT_READ | PROT_WRITE : PROT_NONE);
            for (int k = 0; k < coh_optimizer_variable_count(loop.optimizer); k++)
                if (coh_rank(coh_optimizer_variable(loop.optimizer, k)))
                    guard(coh_optimizer_variable(loop.optimizer, k),
                          turn ? PROT_READ | PROT_WRITE : PROT_NONE);
            coh_call(step, &ids, &sums[1]);
        }
        assert_true(coh_item(sums[1]) < coh_item(sums[0]));
    }
}

TEST(a_second_update_in_one_step_sees_the_first) {
    own_loop loop = {bare_embedding(3, 1, coh_sgd()), coh_sgd(.learning_rate = 0.25), 2};
    const coh_tensor ids = INTS(COH_SHAPE(2, 1), 2, 2);
    coh_tensor sum;
    coh_call(coh_trace(own_step, .inputs = 1, .outputs = 1, .user = &loop), &ids, &sum);
    assert_true(coh_item(sum) == 1);
    assert_same_bits(embedding_of(loop.model), FLOATS(COH_SHAPE(3, 1), 1, 1, 0));
}

/* The second term of the loss has a gradient for every row. */
static void step_with_dense_use(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const own_loop *self = user;
    const coh_tensor table = embedding_of(self->model);
    coh_tape *tape = coh_tape_begin();
    outputs[0] = coh_add(coh_sum(coh_model_call(self->model, inputs[0]), COH_ALL_AXES),
                         coh_sum(table, COH_ALL_AXES));
    const coh_tensor gradient = coh_gradient(tape, outputs[0], table);
    coh_apply_gradients(self->optimizer, &gradient, &table, 1);
}

TEST(a_embedding_that_is_also_used_whole_gets_both_gradients) {
    own_loop loop = {bare_embedding(3, 1, coh_sgd()), coh_sgd(.learning_rate = 0.25), 1};
    const coh_tensor ids = INTS(COH_SHAPE(2, 1), 2, 2);
    coh_tensor loss;
    coh_call(coh_trace(step_with_dense_use, .inputs = 1, .outputs = 1, .user = &loop), &ids, &loss);
    assert_same_bits(embedding_of(loop.model), FLOATS(COH_SHAPE(3, 1), 0.75F, 0.75F, 0.25F));
}

static void step_between_reads(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const coh_tensor table = embedding_of(((const own_loop *)user)->model);
    outputs[1] = coh_read(table);
    own_step(inputs, outputs, user);
    outputs[2] = coh_read(table);
}

TEST(a_step_may_give_the_embedding_from_before_and_after_its_update) {
    own_loop loop = {bare_embedding(3, 1, coh_sgd()), coh_sgd(.learning_rate = 0.25), 1};
    const coh_tensor ids = INTS(COH_SHAPE(2, 1), 2, 2);
    coh_tensor got[3];
    coh_call(coh_trace(step_between_reads, .inputs = 1, .outputs = 3, .user = &loop), &ids, got);
    assert_same_bits(got[1], FLOATS(COH_SHAPE(3, 1), 1, 1, 1));
    assert_same_bits(got[2], FLOATS(COH_SHAPE(3, 1), 1, 1, 0.5F));
    assert_same_bits(embedding_of(loop.model), got[2]);
}

TEST(a_embedding_that_cannot_fit_is_refused_with_its_size) {
    bare_embedding(2000000000, 4096, coh_sgd());
    assert_error(COH_ERROR_MEMORY, "29.8 TiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED(every_optimizer_gives_what_its_dense_formula_gives),
        SCOPED(an_id_that_comes_twice_is_summed_before_it_is_squared),
        scratch_test(lazy_adam_leaves_other_rows_alone_and_adam_does_not),
        SCOPED(lazy_adam_stays_lazy_where_it_goes_over_the_whole_embedding),
        SCOPED(a_value_read_earlier_keeps_its_rows_and_a_bad_id_changes_none),
        SCOPED(a_embedding_that_is_fetched_in_bursts_gives_the_bits_of_a_small_one),
        SCOPED(a_step_touches_no_other_row_however_large_the_embedding),
        SCOPED(a_second_update_in_one_step_sees_the_first),
        SCOPED(a_embedding_that_is_also_used_whole_gets_both_gradients),
        SCOPED(a_step_may_give_the_embedding_from_before_and_after_its_update),
        SCOPED(a_embedding_that_cannot_fit_is_refused_with_its_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
