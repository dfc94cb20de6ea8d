/* A physics-informed network inside an MPI program. It solves Poisson's equation on the unit
 * square,
 *
 *     -(u_xx + u_yy) = 2 pi^2 sin(pi x) sin(pi y),   u = 0 on the boundary,
 *
 * in float64 with L-BFGS. Each rank owns some columns of the grid, and they never leave it.
 * Usage: mpirun -n 2 pinn [ITERATIONS] */
#include <cohort/cohort.h>

#include <math.h>
#include <mpi.h>
#include <stdlib.h>

enum { SIDE = 12, CHECKED_SIDE = 41, UNITS = 16 };
static const double pi = 3.14159265358979323846;

/* The factor in front meets the boundary condition exactly. */
static coh_tensor solution(coh_model *model, coh_tensor x, coh_tensor y) {
    coh_tensor bump = coh_mul(coh_sub(x, coh_square(x)), coh_sub(y, coh_square(y)));
    coh_tensor centred = coh_sub(coh_concatenate((coh_tensor[]){x, y}, 2, 1), coh_scalar(0.5));
    return coh_mul(coh_mul(bump, coh_scalar(16)), coh_model_call(model, coh_add(centred, centred)));
}

/* The inputs are x, y and the right-hand side. The outer tape records the inner one's gradients. */
static void residual(const coh_tensor *inputs, coh_tensor *outputs, void *model) {
    coh_tape *outer = coh_tape_begin(), *inner = coh_tape_begin();
    coh_tensor slopes[2];
    coh_gradients(inner, solution(model, inputs[0], inputs[1]), inputs, 2, slopes);
    coh_tensor u_xx = coh_gradient(outer, slopes[0], inputs[0]);
    coh_tensor u_yy = coh_gradient(outer, slopes[1], inputs[1]);
    outputs[0] = coh_compute_average_loss(coh_square(coh_add(coh_add(u_xx, u_yy), inputs[2])));
}

typedef struct grid {
    coh_tensor x, y, exact;
} grid;

/* This rank's columns. Chebyshev's spacing puts more points near the boundary. */
static grid own_points(int side, int rank, int ranks) {
    static double x[CHECKED_SIDE * CHECKED_SIDE], y[CHECKED_SIDE * CHECKED_SIDE];
    static double exact[CHECKED_SIDE * CHECKED_SIDE];
    int count = 0;
    for (int i = rank; i < side; i += ranks)
        for (int j = 0; j < side; j++, count++) {
            x[count] = (1 - cos(pi * (i + 0.5) / side)) / 2;
            y[count] = (1 - cos(pi * (j + 0.5) / side)) / 2;
            exact[count] = sin(pi * x[count]) * sin(pi * y[count]);
        }
    const coh_shape shape = COH_SHAPE(count, 1);
    return (grid){coh_tensor_from(COH_FLOAT64, shape, x), coh_tensor_from(COH_FLOAT64, shape, y),
                  coh_tensor_from(COH_FLOAT64, shape, exact)};
}

int main(int argc, char **argv) {
    int threading = 0, rank = 0, ranks = 1;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    coh_scope scope = coh_scope_begin();
    coh_strategy *strategy = coh_guest_strategy(MPI_Comm_c2f(MPI_COMM_WORLD));
    coh_strategy_enter(strategy);
    coh_model *model = coh_sequential(
        coh_input(2, .dtype = COH_FLOAT64),
        coh_dense(UNITS, COH_TANH, .bias_initializer = {COH_RANDOM_NORMAL, .stddev = 0.5}),
        coh_dense(UNITS, COH_TANH), coh_dense(1));
    coh_strategy_exit(strategy);

    const grid own = own_points(SIDE, rank, ranks);
    coh_tensor inputs[] = {own.x, own.y, coh_mul(own.exact, coh_scalar(2 * pi * pi))};
    for (int i = 0; i < 3; i++)
        inputs[i] = coh_strategy_split_local(strategy, inputs[i]);
    double loss = NAN, error = 0;
    int64_t iterations = 0;
    coh_lbfgs(coh_trace(residual, .inputs = 3, .outputs = 1, .user = model), inputs,
              coh_model_trainable_weights(model), .history = 300, .strategy = strategy,
              .max_iterations = argc > 1 ? strtoll(argv[1], NULL, 10) : 3000, .loss = &loss,
              .iterations = &iterations);

    /* The error is measured at other points than those it was trained on. */
    const grid checked = own_points(CHECKED_SIDE, rank, ranks);
    coh_tensor errors = coh_abs(coh_sub(solution(model, checked.x, checked.y), checked.exact));
    const double own_error = coh_item(coh_max(errors, COH_ALL_AXES));
    MPI_Reduce(&own_error, &error, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0 && coh_error_status() == COH_OK)
        printf("%lld iterations, mean squared residual %.1e, largest error %.1e\n",
               (long long)iterations, loss, error);
    coh_scope_end(scope); /* lets go of the strategy while MPI still runs */
    fputs(coh_error_message(), stderr);
    MPI_Finalize();
    return coh_error_status() != COH_OK;
}
