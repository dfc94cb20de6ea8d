#include "nn/constraint.h"

#include "nn/arithmetic.h"
#include "nn/formulas.h"
#include "nn/weight_settings.h"

#include <string.h>

static const struct {
    const char *class_name, *short_name;
    double usual_max;
} kinds[] = {
    [COH_MAX_NORM] = {"MaxNorm", "max_norm", 2},
    [COH_MIN_MAX_NORM] = {"MinMaxNorm", "min_max_norm", 1},
    [COH_NON_NEG] = {"NonNeg", "non_neg", 0},
    [COH_UNIT_NORM] = {"UnitNorm", "unit_norm", 0},
};

static coh_constraint with_defaults(coh_constraint self) {
    self.max_value = self.max_value != 0 ? self.max_value : kinds[self.kind].usual_max;
    self.rate = self.rate != 0 ? self.rate : 1;
    self.axis = self.axis.count ? self.axis : COH_AXES(0);
    return self;
}

/* Null is all axes. */
static void map_axes(config *c, coh_axes *axes) {
    if (c->writing && axes->count < 0)
        config_put_null(c, "axis");
    else if (c->writing && axes->count == 1)
        config_int(c, "axis", axes->axes);
    else
        config_int_list(c, "axis", axes->axes, &axes->count, COH_MAX_RANK);
    if (config_is_null(c, "axis"))
        *axes = COH_ALL_AXES;
}

static void map_settings(config *c, coh_constraint *self) {
    if (self->kind == COH_MIN_MAX_NORM) {
        config_number(c, "min_value", &self->min_value);
        config_number(c, "rate", &self->rate);
    }
    if (kinds[self->kind].usual_max != 0)
        config_number(c, "max_value", &self->max_value);
    if (self->kind != COH_NON_NEG)
        map_axes(c, &self->axis);
}

static void read_constraint(config *c, const config_object *opened, coh_constraint *constraint) {
    for (size_t kind = COH_MAX_NORM; kind < COUNT_OF(kinds) && !opened->is_custom; kind++) {
        if (strcmp(opened->class_name, kinds[kind].class_name) != 0 &&
            strcmp(opened->class_name, kinds[kind].short_name) != 0)
            continue;
        *constraint = with_defaults((coh_constraint){.kind = (coh_constraint_kind)kind});
        config inner = config_reader(opened->config, c->refused, "%s", c->owner);
        map_settings(&inner, constraint);
        config_finish(&inner);
        if (constraint->rate == 0 || (constraint->max_value == 0 && kinds[kind].usual_max != 0))
            config_refuse(c, "constraint %s with a rate or max_value of 0", opened->class_name);
        return;
    }
    config_refuse(c, "constraint %s", opened->class_name);
}

void constraint_map(config *c, const char *key, coh_constraint *constraint) {
    config_object opened;
    if (config_take_object(c, key, "a constraint", &opened))
        read_constraint(c, &opened, constraint);
    if (!c->writing)
        return;
    if (constraint->kind == COH_UNCONSTRAINED || (size_t)constraint->kind >= COUNT_OF(kinds)) {
        config_put_null(c, key);
        return;
    }
    coh_constraint full = with_defaults(*constraint);
    config inner = config_writer();
    map_settings(&inner, &full);
    config_put(c, key,
               config_written_object(&inner, "keras.constraints", kinds[full.kind].class_name));
}

coh_status constraint_attach(coh_tensor variable, coh_constraint constraint) {
    if (constraint.kind == COH_UNCONSTRAINED)
        return COH_OK;
    if ((size_t)constraint.kind >= COUNT_OF(kinds) || constraint.axis.count > COH_MAX_RANK)
        return coh_fail(COH_ERROR_ARGUMENT, "a constraint's kind or axes are wrong");
    constraint = with_defaults(constraint);
    if (!(constraint.min_value >= 0 && constraint.min_value <= constraint.max_value &&
          constraint.rate > 0 && constraint.rate <= 1))
        return coh_fail(COH_ERROR_ARGUMENT,
                        "a constraint needs 0 <= min_value <= max_value and a rate up to 1");
    weight_settings *settings = weight_settings_to_change(variable);
    if (!settings)
        return error_pending();
    const coh_shape shape = coh_shape_of(variable);
    for (int i = 0; constraint.kind != COH_NON_NEG && i < constraint.axis.count; i++)
        TRY(shape_resolve_axis("the constraint", &shape, shape.rank, &constraint.axis.axes[i]));
    constraint.axis.keep_dims = true;
    settings->constraint = constraint;
    return COH_OK;
}

static coh_tensor constrained(const coh_constraint *self, coh_tensor weight) {
    if (self->kind == COH_NON_NEG)
        return coh_relu(weight);
    const coh_tensor norms = coh_sqrt(coh_sum(coh_square(weight), self->axis));
    if (self->kind == COH_UNIT_NORM)
        return coh_div(weight, plus(norms, KERAS_EPSILON));
    coh_tensor wanted = coh_clip(norms, coh_scalar(self->min_value), coh_scalar(self->max_value));
    if (self->rate != 1)
        wanted = coh_add(times(wanted, self->rate), times(norms, 1 - self->rate));
    return coh_mul(weight, coh_div(wanted, plus(norms, KERAS_EPSILON)));
}

coh_status constraint_enforce(coh_tensor variable) {
    const coh_constraint *self = &weight_settings_of(variable)->constraint;
    return self->kind ? coh_assign(variable, constrained(self, variable)) : COH_OK;
}
