#include "nn/optimizers/schedule.h"

#include "base/error.h"
#include "base/object.h"
#include "base/options.h"
#include "nn/arithmetic.h"
#include "nn/model/settings.h"
#include "nn/traced/training.h"

#include <math.h>
#include <string.h>

typedef struct schedule_class {
    const char *class_name;
    coh_tensor (*rate)(const coh_schedule *self, coh_tensor step);
    void (*map)(config *c, coh_schedule *self);
    coh_status (*check)(const coh_schedule *self);
} schedule_class;

/* Keras takes fractions for its counts of steps too. */
struct coh_schedule {
    object base;
    const schedule_class *kind;
    double initial_rate, decay_steps;
    double decay_rate, end_rate, power, alpha, warmup_target, warmup_steps, t_mul, m_mul;
    bool staircase, cycle;
    number_list boundaries, values;
    coh_schedule_function function;
    void *user;
    void (*release)(void *user);
};

DEFINE_OPTIONS(decay, .staircase = false);
DEFINE_OPTIONS(polynomial_decay, COH_POLYNOMIAL_DECAY_DEFAULTS);
DEFINE_OPTIONS(cosine_decay, COH_COSINE_DECAY_DEFAULTS);
DEFINE_OPTIONS(cosine_decay_restarts, COH_COSINE_DECAY_RESTARTS_DEFAULTS);
DEFINE_OPTIONS(custom_schedule, .user = NULL);

static coh_tensor periods_done(const coh_schedule *self, coh_tensor step) {
    const coh_tensor periods = over(step, self->decay_steps);
    return self->staircase ? coh_floor(periods) : periods;
}

static coh_tensor exponential_rate(const coh_schedule *self, coh_tensor step) {
    const coh_tensor decay = coh_pow(coh_scalar(self->decay_rate), periods_done(self, step));
    return times(decay, self->initial_rate);
}

static coh_tensor inverse_time_rate(const coh_schedule *self, coh_tensor step) {
    const coh_tensor divisor = plus(times(periods_done(self, step), self->decay_rate), 1);
    return coh_div(coh_scalar(self->initial_rate), divisor);
}

static coh_tensor polynomial_rate(const coh_schedule *self, coh_tensor step) {
    coh_tensor span = coh_scalar(self->decay_steps);
    if (self->cycle)
        span = coh_mul(span, coh_maximum(coh_ceil(coh_div(step, span)), coh_scalar(1)));
    const coh_tensor left = one_minus(coh_div(coh_minimum(step, span), span));
    const coh_tensor decay = coh_pow(left, coh_scalar(self->power));
    return plus(times(decay, self->initial_rate - self->end_rate), self->end_rate);
}

/* Falls from 1 to 0 as `fraction` goes from 0 to 1. */
static coh_tensor half_cosine(coh_tensor fraction) {
    return times(plus(coh_cos(times(fraction, M_PI)), 1), 0.5);
}

static coh_tensor above_floor(const coh_schedule *self, coh_tensor decay, double peak) {
    return times(plus(times(decay, 1 - self->alpha), self->alpha), peak);
}

static coh_tensor cosine_from(const coh_schedule *self, coh_tensor step, double peak) {
    const coh_tensor fraction = coh_minimum(over(step, self->decay_steps), coh_scalar(1));
    return above_floor(self, half_cosine(fraction), peak);
}

static coh_tensor cosine_rate(const coh_schedule *self, coh_tensor step) {
    if (self->warmup_target < 0)
        return cosine_from(self, step, self->initial_rate);
    const coh_tensor rise =
        times(over(step, self->warmup_steps), self->warmup_target - self->initial_rate);
    return coh_where(coh_less(step, coh_scalar(self->warmup_steps)), plus(rise, self->initial_rate),
                     cosine_from(self, plus(step, -self->warmup_steps), self->warmup_target));
}

static coh_tensor restarts_rate(const coh_schedule *self, coh_tensor step) {
    const coh_tensor elapsed = over(step, self->decay_steps);
    coh_tensor restarts = coh_floor(elapsed), fraction = coh_sub(elapsed, restarts);
    if (self->t_mul != 1) {
        /* The periods' lengths form a geometric series. */
        const coh_tensor ratio = coh_scalar(self->t_mul), rest = one_minus(ratio);
        restarts = coh_floor(coh_div(coh_log(one_minus(coh_mul(elapsed, rest))), coh_log(ratio)));
        const coh_tensor length = coh_pow(ratio, restarts);
        fraction = coh_div(coh_sub(elapsed, coh_div(one_minus(length), rest)), length);
    }
    const coh_tensor height = coh_pow(coh_scalar(self->m_mul), restarts);
    return above_floor(self, coh_mul(height, half_cosine(fraction)), self->initial_rate);
}

static coh_tensor piecewise_rate(const coh_schedule *self, coh_tensor step) {
    coh_tensor rate = coh_scalar(self->values.items[0]);
    for (int i = 0; i < self->boundaries.count; i++)
        rate = coh_where(coh_greater(step, coh_scalar(self->boundaries.items[i])),
                         coh_scalar(self->values.items[i + 1]), rate);
    return rate;
}

static coh_tensor custom_rate(const coh_schedule *self, coh_tensor step) {
    const coh_tensor rate = self->function(step, self->user);
    if (coh_is_valid(rate) && coh_rank(rate) == 0 && coh_dtype_of(rate) == COH_FLOAT32)
        return rate;
    coh_fail(COH_ERROR_SHAPE, "a custom schedule must give a float32 scalar");
    return (coh_tensor){0};
}

static void map_start(config *c, coh_schedule *self, const char *steps_key) {
    config_number(c, "initial_learning_rate", &self->initial_rate);
    config_number(c, steps_key, &self->decay_steps);
}

static void map_decay(config *c, coh_schedule *self) {
    map_start(c, self, "decay_steps");
    config_number(c, "decay_rate", &self->decay_rate);
    config_bool(c, "staircase", &self->staircase);
}

static void map_polynomial(config *c, coh_schedule *self) {
    map_start(c, self, "decay_steps");
    config_number(c, "end_learning_rate", &self->end_rate);
    config_number(c, "power", &self->power);
    config_bool(c, "cycle", &self->cycle);
}

static void map_cosine(config *c, coh_schedule *self) {
    map_start(c, self, "decay_steps");
    config_number(c, "alpha", &self->alpha);
    config_optional_number(c, "warmup_target", &self->warmup_target, -1);
    config_number(c, "warmup_steps", &self->warmup_steps);
}

static void map_restarts(config *c, coh_schedule *self) {
    map_start(c, self, "first_decay_steps");
    config_number(c, "t_mul", &self->t_mul);
    config_number(c, "m_mul", &self->m_mul);
    config_number(c, "alpha", &self->alpha);
}

static void map_piecewise(config *c, coh_schedule *self) {
    number_list_map(c, "boundaries", &self->boundaries);
    number_list_map(c, "values", &self->values);
}

static coh_status check_not_negative(const coh_schedule *self, const char *name, double value) {
    return setting_in_range(self->kind->class_name, name, value, 0, SETTING_UNBOUNDED);
}

/* The fields that a class does not have hold values that pass. */
static coh_status check_decay(const coh_schedule *self) {
    const char *owner = self->kind->class_name;
    TRY(check_not_negative(self, "the initial rate", self->initial_rate));
    TRY(setting_positive(owner, "the number of steps", self->decay_steps));
    TRY(check_not_negative(self, "decay_rate", self->decay_rate));
    TRY(check_not_negative(self, "end_learning_rate", self->end_rate));
    TRY(check_not_negative(self, "power", self->power));
    TRY(check_not_negative(self, "alpha", self->alpha));
    TRY(check_not_negative(self, "warmup_target", fabs(self->warmup_target)));
    TRY(check_not_negative(self, "warmup_steps", self->warmup_steps));
    TRY(setting_positive(owner, "t_mul", self->t_mul));
    return check_not_negative(self, "m_mul", self->m_mul);
}

static coh_status check_piecewise(const coh_schedule *self) {
    if (self->boundaries.count < 1 || self->values.count != self->boundaries.count + 1)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "%s needs at least one boundary, and one value more than boundaries",
                        self->kind->class_name);
    for (int i = 1; i < self->boundaries.count; i++)
        if (self->boundaries.items[i] < self->boundaries.items[i - 1])
            return coh_fail(COH_ERROR_ARGUMENT, "%s: the boundaries must be in rising order",
                            self->kind->class_name);
    for (int i = 0; i < self->values.count; i++)
        TRY(check_not_negative(self, "each value", self->values.items[i]));
    return COH_OK;
}

enum { EXPONENTIAL, INVERSE_TIME, POLYNOMIAL, COSINE, RESTARTS, PIECEWISE };

static const schedule_class classes[] = {
    [EXPONENTIAL] = {"ExponentialDecay", exponential_rate, map_decay, check_decay},
    [INVERSE_TIME] = {"InverseTimeDecay", inverse_time_rate, map_decay, check_decay},
    [POLYNOMIAL] = {"PolynomialDecay", polynomial_rate, map_polynomial, check_decay},
    [COSINE] = {"CosineDecay", cosine_rate, map_cosine, check_decay},
    [RESTARTS] = {"CosineDecayRestarts", restarts_rate, map_restarts, check_decay},
    [PIECEWISE] = {"PiecewiseConstantDecay", piecewise_rate, map_piecewise, check_piecewise},
};

static const schedule_class custom_class = {.class_name = "custom_schedule", .rate = custom_rate};

static void destroy_schedule(void *schedule) {
    coh_schedule *self = schedule;
    memory_free(self->boundaries.items);
    memory_free(self->values.items);
    if (self->release)
        self->release(self->user);
}

static coh_schedule *new_schedule(const schedule_class *kind, double initial_rate,
                                  int64_t decay_steps) {
    coh_schedule *self = scope_adopt(object_new(sizeof *self, destroy_schedule));
    if (!self)
        return NULL;
    self->kind = kind;
    self->initial_rate = initial_rate;
    self->decay_steps = (double)decay_steps;
    self->end_rate = polynomial_decay_options(NULL).end_learning_rate;
    self->power = polynomial_decay_options(NULL).power;
    self->warmup_target = cosine_decay_options(NULL).warmup_target;
    self->t_mul = cosine_decay_restarts_options(NULL).t_mul;
    self->m_mul = cosine_decay_restarts_options(NULL).m_mul;
    return self;
}

static coh_schedule *checked(coh_schedule *self) {
    return self->kind->check(self) == COH_OK ? self : NULL;
}

static coh_schedule *new_decay(int kind, double initial_rate, int64_t decay_steps,
                               double decay_rate, const coh_decay_options *options) {
    coh_schedule *self = new_schedule(&classes[kind], initial_rate, decay_steps);
    if (!self)
        return NULL;
    self->decay_rate = decay_rate;
    self->staircase = decay_options(options).staircase;
    return checked(self);
}

coh_schedule *coh_exponential_decay_with(double initial_rate, int64_t decay_steps,
                                         double decay_rate, const coh_decay_options *options) {
    return new_decay(EXPONENTIAL, initial_rate, decay_steps, decay_rate, options);
}

coh_schedule *coh_inverse_time_decay_with(double initial_rate, int64_t decay_steps,
                                          double decay_rate, const coh_decay_options *options) {
    return new_decay(INVERSE_TIME, initial_rate, decay_steps, decay_rate, options);
}

coh_schedule *coh_polynomial_decay_with(double initial_rate, int64_t decay_steps,
                                        const coh_polynomial_decay_options *options) {
    const coh_polynomial_decay_options full = polynomial_decay_options(options);
    coh_schedule *self = new_schedule(&classes[POLYNOMIAL], initial_rate, decay_steps);
    if (!self)
        return NULL;
    self->end_rate = full.end_learning_rate;
    self->power = full.power;
    self->cycle = full.cycle;
    return checked(self);
}

coh_schedule *coh_cosine_decay_with(double initial_rate, int64_t decay_steps,
                                    const coh_cosine_decay_options *options) {
    const coh_cosine_decay_options full = cosine_decay_options(options);
    coh_schedule *self = new_schedule(&classes[COSINE], initial_rate, decay_steps);
    if (!self)
        return NULL;
    self->alpha = full.alpha;
    self->warmup_target = full.warmup_target < 0 ? -1 : full.warmup_target;
    self->warmup_steps = (double)full.warmup_steps;
    return checked(self);
}

coh_schedule *coh_cosine_decay_restarts_with(double initial_rate, int64_t first_decay_steps,
                                             const coh_cosine_decay_restarts_options *options) {
    const coh_cosine_decay_restarts_options full = cosine_decay_restarts_options(options);
    coh_schedule *self = new_schedule(&classes[RESTARTS], initial_rate, first_decay_steps);
    if (!self)
        return NULL;
    self->t_mul = full.t_mul;
    self->m_mul = full.m_mul;
    self->alpha = full.alpha;
    return checked(self);
}

coh_schedule *coh_piecewise_constant_decay(const int64_t *boundaries, const double *values,
                                           int count) {
    coh_schedule *self = new_schedule(&classes[PIECEWISE], 0, 0);
    if (!self)
        return NULL;
    if (boundaries && count > 0 && count < INT32_MAX) {
        self->boundaries.items = memory_new(count, sizeof *self->boundaries.items);
        if (!self->boundaries.items || number_list_copy(&self->values, values, count + 1) != COH_OK)
            return NULL;
        self->boundaries.count = count;
        for (int i = 0; i < count; i++)
            self->boundaries.items[i] = (double)boundaries[i];
    }
    return checked(self);
}

coh_schedule *coh_custom_schedule_with(coh_schedule_function function,
                                       const coh_custom_schedule_options *given) {
    const coh_custom_schedule_options options = custom_schedule_options(given);
    if (!function)
        error_invalid("the schedule's function");
    coh_schedule *self = function ? new_schedule(&custom_class, 0, 0) : NULL;
    if (self) {
        self->function = function;
        self->user = options.user;
        self->release = options.release;
    } else if (options.release) {
        options.release(options.user);
    }
    return self;
}

coh_tensor coh_schedule_call(const coh_schedule *schedule, coh_tensor step) {
    if (!check_given(schedule, "the schedule"))
        return (coh_tensor){0};
    const coh_scope scope = coh_scope_begin();
    return coh_scope_return(scope, schedule->kind->rate(schedule, as_float(step)));
}

coh_schedule *schedule_from_json(json_object *json, refusals *refused) {
    if (traced_config(json))
        return traced_schedule_new(json);
    config_object opened;
    if (!setting_open(json, "schedule", refused, &opened))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (strcmp(opened.class_name, classes[i].class_name))
            continue;
        coh_schedule *self = new_schedule(&classes[i], 0, 0);
        if (!self)
            return NULL;
        config c = config_reader(opened.config, refused, "schedule %s", opened.class_name);
        config_take(&c, "name");
        self->kind->map(&c, self);
        return config_finish(&c) == COH_OK ? checked(self) : NULL;
    }
    return setting_refuse("schedule", &opened, refused);
}

json_object *schedule_to_json(const coh_schedule *schedule) {
    if (schedule->function == traced_schedule_rate)
        return json_object_get(schedule->user);
    if (!schedule->kind->map)
        return setting_custom_to_json(schedule->kind->class_name);
    coh_schedule fields = *schedule;
    config c = config_writer();
    fields.kind->map(&c, &fields);
    return config_written_object(&c, "keras.optimizers.schedules", fields.kind->class_name);
}
