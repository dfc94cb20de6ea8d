/* L-BFGS. A traced function gives the loss and its gradient. The search runs on the host in double,
 * and alike on every worker, since all get the same sums. */
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "tensor/tensor.h"

#include <cohort/weights.h>

#include <math.h>
#include <string.h>

DEFINE_OPTIONS(lbfgs, COH_LBFGS_DEFAULTS);

enum { MAX_TRIALS = 30, MAX_HISTORY = 100000 };

typedef struct point {
    double *x, *gradient, loss;
} point;

typedef struct search {
    coh_lbfgs_options options;
    coh_function *loss, *traced;
    const coh_tensor *inputs;
    coh_weights weights;
    int64_t size; /* of all weights */
    point here, trial;
    double *direction;
    /* Rings of the latest steps, the changes of the gradient, their dot products, and room. */
    double *steps, *changes, *curvatures, *shares;
    int64_t remembered;
} search;

static void loss_and_gradients(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const search *self = user;
    coh_tape *tape = coh_tape_begin();
    if (coh_call(self->loss, inputs, outputs) != COH_OK)
        return;
    if (coh_size(outputs[0]) != 1) {
        coh_fail(COH_ERROR_SHAPE, "L-BFGS needs a loss that is one number");
        return;
    }
    coh_gradients(tape, outputs[0], self->weights.items, self->weights.count, outputs + 1);
    for (int i = 0; i <= self->weights.count; i++)
        outputs[i] = coh_all_reduce(COH_REDUCE_SUM, outputs[i]);
}

static coh_status read_into(coh_tensor x, double **to) {
    const double *values = coh_data(coh_cast(x, COH_FLOAT64));
    if (!values)
        return error_pending();
    *to = mempcpy(*to, values, (size_t)coh_size(x) * sizeof *values);
    return COH_OK;
}

static coh_status assign_weights(const search *self, const double *x) {
    for (int i = 0; i < self->weights.count; i++) {
        const coh_tensor weight = self->weights.items[i];
        const coh_tensor values = coh_tensor_from(COH_FLOAT64, coh_shape_of(weight), x);
        TRY(coh_assign(weight, coh_cast(values, coh_dtype_of(weight))));
        x += coh_size(weight);
    }
    return COH_OK;
}

static coh_status run_at(const search *self, point *at) {
    coh_strategy *strategy = self->options.strategy;
    coh_tensor *outputs = scoped_tensors((size_t)self->weights.count + 1);
    if (!outputs)
        return COH_ERROR_MEMORY;
    if (at != &self->here)
        TRY(assign_weights(self, at->x));
    TRY(coh_strategy_run(strategy, self->traced, self->inputs, outputs));
    double *loss = &at->loss, *gradient = at->gradient;
    for (int i = 0; i <= self->weights.count; i++)
        TRY(read_into(coh_strategy_local_result(strategy, outputs[i], 0), i ? &gradient : &loss));
    return COH_OK;
}

static coh_status evaluate(const search *self, point *at) {
    const coh_scope scope = coh_scope_begin();
    const coh_status status = run_at(self, at);
    coh_scope_end(scope);
    return status;
}

static double dot(const search *self, const double *a, const double *b) {
    double sum = 0;
    for (int64_t i = 0; i < self->size; i++)
        sum += a[i] * b[i];
    return sum;
}

/* to = a + factor * b */
static void add_scaled(const search *self, double *to, const double *a, double factor,
                       const double *b) {
    for (int64_t i = 0; i < self->size; i++)
        to[i] = a[i] + factor * b[i];
}

/* The two-loop recursion. With no history, the direction is the steepest one, of length 1 at most.
 */
static void choose_direction(search *self) {
    const int64_t history = self->options.history, size = self->size, end = self->remembered;
    const int64_t first = end > history ? end - history : 0;
    double *d = memcpy(self->direction, self->here.gradient, (size_t)size * sizeof *d);
    double scale = fmin(1, 1 / sqrt(dot(self, d, d)));
    for (int64_t k = end - 1; k >= first; k--) {
        const int64_t at = k % history;
        const double *change = self->changes + at * size;
        self->shares[at] = dot(self, self->steps + at * size, d) / self->curvatures[at];
        add_scaled(self, d, d, -self->shares[at], change);
        if (k == end - 1)
            scale = self->curvatures[at] / dot(self, change, change);
    }
    for (int64_t i = 0; i < size; i++)
        d[i] *= -scale;
    for (int64_t k = first; k < end; k++) {
        const int64_t at = k % history;
        const double share = dot(self, self->changes + at * size, d) / self->curvatures[at];
        add_scaled(self, d, d, -self->shares[at] - share, self->steps + at * size);
    }
}

/* The loss along the direction. */
typedef struct probe {
    double length, loss, slope;
} probe;

static coh_status try_length(search *self, double length, probe *found) {
    add_scaled(self, self->trial.x, self->here.x, length, self->direction);
    TRY(evaluate(self, &self->trial));
    *found = (probe){length, self->trial.loss, dot(self, self->trial.gradient, self->direction)};
    return COH_OK;
}

/* The minimum of the cubic through both, kept away from the ends. */
static double interpolate(probe a, probe b) {
    const double width = b.length - a.length;
    const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
    const double root = copysign(sqrt(bend * bend - a.slope * b.slope), width);
    const double share = 1 - (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
    return a.length + width * (isfinite(share) ? fmin(fmax(share, 0.1), 0.9) : 0.5);
}

/* Leaves `trial` at a point that meets the strong Wolfe conditions, or else at the lowest one. */
static coh_status search_line(search *self, bool *is_lower) {
    const probe start = {0, self->here.loss, dot(self, self->here.gradient, self->direction)};
    probe low = start, high = {.length = INFINITY}, now = start;
    for (int i = 0; i < MAX_TRIALS && start.slope < 0; i++) {
        TRY(try_length(self, isinf(high.length) ? fmax(1, 4 * low.length) : interpolate(low, high),
                       &now));
        if (!isfinite(now.loss + now.slope) || now.loss >= low.loss ||
            now.loss > start.loss + 1e-4 * now.length * start.slope) {
            high = now;
            continue;
        }
        if (now.slope * (high.length - low.length) >= 0)
            high = low;
        low = now;
        if (fabs(now.slope) <= -0.9 * start.slope)
            break;
    }
    *is_lower = low.length > 0;
    return *is_lower && now.length != low.length ? try_length(self, low.length, &now) : COH_OK;
}

static void move_to_trial(search *self) {
    const point old = self->here;
    self->here = self->trial;
    self->trial = old;
    add_scaled(self, old.x, self->here.x, -1, old.x);
    add_scaled(self, old.gradient, self->here.gradient, -1, old.gradient);
    const double curvature = dot(self, old.x, old.gradient);
    if (!(curvature > 0))
        return;
    const int64_t at = self->remembered++ % self->options.history;
    memcpy(self->steps + at * self->size, old.x, (size_t)self->size * sizeof(double));
    memcpy(self->changes + at * self->size, old.gradient, (size_t)self->size * sizeof(double));
    self->curvatures[at] = curvature;
}

static bool has_converged(const search *self) {
    for (int64_t i = 0; i < self->size; i++)
        if (fabs(self->here.gradient[i]) > self->options.tolerance)
            return false;
    return true;
}

static coh_status descend(search *self, int64_t *iterations) {
    if (!isfinite(self->here.loss + dot(self, self->here.gradient, self->here.gradient)))
        return coh_fail(COH_ERROR_NUMERIC, "L-BFGS: the first loss or its gradient is not finite");
    while (*iterations < self->options.max_iterations && !has_converged(self)) {
        bool is_lower = false;
        choose_direction(self);
        TRY(search_line(self, &is_lower));
        if (is_lower) {
            move_to_trial(self);
            ++*iterations;
        } else if (self->remembered) {
            self->remembered = 0;
        } else {
            break;
        }
    }
    return COH_OK;
}

static coh_status check_problem(search *self) {
    const coh_lbfgs_options *options = &self->options;
    if (!self->loss || self->weights.count < 1 || !self->weights.items)
        return error_invalid(self->loss ? "the list of weights" : "the loss function");
    if (coh_is_tracing() || coh_function_output_count(self->loss) != 1)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "L-BFGS takes a function with one output, and cannot be traced itself");
    if (options->max_iterations < 0 || options->history < 1 || options->history > MAX_HISTORY ||
        !(options->tolerance >= 0))
        return coh_fail(COH_ERROR_ARGUMENT,
                        "L-BFGS: max_iterations and tolerance must not be negative, and history "
                        "must be from 1 to %d",
                        MAX_HISTORY);
    for (int i = 0; i < self->weights.count; i++) {
        const coh_tensor weight = self->weights.items[i];
        if (!coh_is_variable(weight) ||
            (coh_dtype_of(weight) != COH_FLOAT32 && coh_dtype_of(weight) != COH_FLOAT64))
            return coh_fail(COH_ERROR_ARGUMENT,
                            "L-BFGS: tensor %d is no float32 or float64 variable", i);
        self->size += coh_size(weight);
    }
    return COH_OK;
}

/* Workers may have drawn other weights. The first run gives all of them the chief's. */
static coh_status start_from_weights(search *self) {
    TRY(evaluate(self, &self->here));
    double *x = self->here.x;
    for (int i = 0; i < self->weights.count; i++)
        TRY(read_into(self->weights.items[i], &x));
    return COH_OK;
}

static coh_status solve(search *self) {
    TRY(check_problem(self));
    const int64_t size = self->size, history = self->options.history;
    const coh_tensor room =
        tensor_handle(tensor_new(COH_FLOAT64, &COH_SHAPE(5 + 2 * history, size + 1)));
    self->traced = coh_trace(loss_and_gradients, .inputs = coh_function_input_count(self->loss),
                             .outputs = self->weights.count + 1, .user = self, .name = "L-BFGS");
    if (!room.id || !self->traced)
        return error_pending();
    double *next = tensor_get(room)->storage->data;
    self->here = (point){next, next + size, NAN};
    self->trial = (point){next + 2 * size, next + 3 * size, NAN};
    self->direction = next + 4 * size;
    self->steps = next + 5 * size;
    self->changes = self->steps + history * size;
    self->curvatures = self->changes + history * size;
    self->shares = self->curvatures + history;
    TRY(start_from_weights(self));

    int64_t iterations = 0;
    const coh_status status = descend(self, &iterations);
    if (self->options.loss)
        *self->options.loss = self->here.loss;
    if (self->options.iterations)
        *self->options.iterations = iterations;
    TRY(assign_weights(self, self->here.x));
    return status;
}

coh_status coh_lbfgs_with(coh_function *loss, const coh_tensor *inputs, coh_weights weights,
                          const coh_lbfgs_options *options) {
    search self = {lbfgs_options(options), loss, .inputs = inputs, .weights = weights};
    const coh_scope scope = coh_scope_begin();
    if (!self.options.strategy)
        self.options.strategy = coh_current_strategy();
    const coh_status status = solve(&self);
    coh_scope_end(scope);
    return status;
}
