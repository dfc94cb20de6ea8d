/* The library as a guest in a program that uses MPI itself. The even and the odd ranks each train a
 * model of their own, on rows that the ranks supply in unequal amounts. */
/* Processes: 5 */
#include "distribute/workers/models.h"

#include <mpi.h>

static MPI_Comm replica_group;
static int colour, rank, ranks;

static coh_strategy *replica_group_strategy(void) {
    return coh_guest_strategy(MPI_Comm_c2f(replica_group), .replicas = 2 * ranks, .timeout = 60);
}

/* At each step another rank has none, unless it is alone. */
static int rows_of(int member, int step) {
    return ranks > 1 && member == step % ranks ? 0 : 1 + (3 * member + step) % 5;
}

static coh_tensor cells_of(int member, int step) {
    return coh_div(numbers(colour + member + step, rows_of(member, step)), coh_scalar(8));
}

static coh_tensor all_cells(int step) {
    coh_tensor all = cells_of(0, step);
    for (int member = 1; member < ranks; member++)
        all = coh_concatenate((coh_tensor[]){all, cells_of(member, step)}, 2, 0);
    return all;
}

TEST(each_ranks_rows_count_once) {
    coh_strategy *strategy = replica_group_strategy();
    coh_model *model = line_model(strategy, coh_adam(.learning_rate = 0.1));
    coh_model *alone = line_model(coh_default_strategy(), coh_adam(.learning_rate = 0.1));
    coh_predictor *predictor = coh_predictor(model);
    for (int step = 0; step < 6; step++) {
        /* A message of the host's that is under way all through the step. */
        int sent = 100 * step + rank, received = -1;
        MPI_Request request;
        MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, replica_group, &request);

        const coh_tensor own = cells_of(rank, step), all = all_cells(step);
        const coh_tensor x = coh_strategy_split_local(strategy, own);
        const coh_tensor y = coh_strategy_split_local(strategy, coh_mul(own, coh_scalar(3)));
        const coh_tensor all_y = coh_mul(all, coh_scalar(3));
        assert_float_equal(coh_logs_get(coh_train_on_batch(model, &x, &y), "loss"),
                           coh_logs_get(coh_train_on_batch(alone, &all, &all_y), "loss"), 1e-5);
        assert_float_equal(coh_logs_get(coh_test_on_batch(model, &x, &y), "loss"),
                           coh_logs_get(coh_test_on_batch(alone, &all, &all_y), "loss"), 1e-5);
        assert_float_equal(slope(model), slope(alone), 1e-6);
        coh_tensor predicted;
        coh_predict_on_batch(model, &x, &predicted);
        assert_same_bits(predicted, coh_mul(own, coh_scalar(slope(model))));

        const uint64_t bytes = coh_strategy_bytes_sent(strategy);
        for (int call = 0; call < rank; call++) {
            double output = 0;
            assert_ok(coh_predict_doubles(predictor, &(double){2}, &output, 1));
            assert_true(output == 2 * slope(model));
        }
        assert_int_equal(coh_strategy_bytes_sent(strategy), bytes);

        MPI_Send(&sent, 1, MPI_INT, (rank + 1) % ranks, 0, replica_group);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        assert_int_equal(received, 100 * step + (rank + ranks - 1) % ranks);
    }
}

TEST(an_error_returns_on_every_rank_and_training_goes_on) {
    coh_strategy *strategy = replica_group_strategy();
    coh_model *model = line_model(strategy, coh_sgd(.learning_rate = 0.25));
    const bool last = rank == ranks - 1;
    const coh_tensor bad =
        coh_strategy_split_local(strategy, FLOATS(COH_SHAPE(1), last ? INFINITY : 1));
    const coh_tensor ones = coh_strategy_split_local(strategy, FLOATS(COH_SHAPE(1), 1));
    const coh_tensor zeros = coh_strategy_split_local(strategy, FLOATS(COH_SHAPE(1), 0));
    const coh_tensor none = coh_strategy_split_local(strategy, numbers(0, 0));
    assert_null(coh_train_on_batch(model, &bad, &zeros));
    assert_error(COH_ERROR_NUMERIC, "the loss has become");
    assert_null(coh_train_on_batch(model, &ones, last ? NULL : &zeros));
    assert_error(COH_ERROR_ARGUMENT, "the list of targets");
    assert_null(coh_train_on_batch(model, &none, &none));
    assert_error(COH_ERROR_SHAPE, "has no rows");
    assert_ok(coh_train_on_batch(model, &ones, &zeros));
    assert_float_equal(slope(model), 0.5, 1e-6);
}

static void count_up(const coh_tensor *inputs, coh_tensor *outputs, void *variable) {
    (void)inputs, (void)outputs;
    coh_assign_add(*(coh_tensor *)variable, coh_scalar(1));
}

TEST(a_variable_that_joins_another_replica_group_takes_its_chiefs_value) {
    coh_tensor counter = coh_variable(FLOATS(COH_SHAPE(1), 10 * colour));
    coh_function *step = coh_trace(count_up, .user = &counter);
    assert_ok(coh_strategy_run(replica_group_strategy(), step, NULL, NULL));
    assert_true(coh_item(counter) == 10 * colour + 1);
    assert_ok(coh_strategy_run(coh_guest_strategy(MPI_Comm_c2f(MPI_COMM_WORLD)), step, NULL, NULL));
    assert_true(coh_item(counter) == 2);
}

int main(void) {
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    colour = rank % 2;
    MPI_Comm_split(MPI_COMM_WORLD, colour, -rank, &replica_group);
    MPI_Comm_rank(replica_group, &rank);
    MPI_Comm_size(replica_group, &ranks);
    const struct CMUnitTest tests[] = {
        SCOPED(each_ranks_rows_count_once),
        SCOPED(an_error_returns_on_every_rank_and_training_goes_on),
        SCOPED(a_variable_that_joins_another_replica_group_takes_its_chiefs_value)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Comm_free(&replica_group);
    return MPI_Finalize() != MPI_SUCCESS || failures;
}
