/* An optimizer as part of a run's state.
 *
 * Its learning rate is both state, which callbacks change, and a setting, which the user may change
 * between two starts. To tell them apart, a checkpoint keeps the rate that the run began with. */
#include "base/error.h"
#include "base/notice.h"
#include "checkpoint/parts.h"
#include "nn/optimizers/optimizer.h"

typedef struct optimizer_part {
    state_part part;
    json_object *settings;    /* without the rate */
    json_object *first_rate;  /* a number or a schedule */
    int64_t first_step;       /* the optimizer's count when it had that rate */
    LIST(coh_tensor) trained; /* the weights whose state is saved, or empty for all */
} optimizer_part;

static coh_status list_weight_state(const coh_optimizer *optimizer, const char *name, size_t place,
                                    size_t number, contents *all) {
    const optimizer_common *common = &optimizer->options.common;
    if (common->use_ema)
        TRY(contents_add_variable(all, contents_name(name, "%zu/average", number),
                                  optimizer->states[place].average));
    if (common->gradient_accumulation_steps)
        TRY(contents_add_variable(all, contents_name(name, "%zu/accumulator", number),
                                  optimizer->states[place].accumulator));
    for (int slot = 0; slot < optimizer->states[place].slot_count; slot++)
        TRY(contents_add_variable(all, contents_name(name, "%zu/slot_%d", number, slot),
                                  optimizer->states[place].slots[slot]));
    return COH_OK;
}

static coh_status list_counts(const coh_optimizer *optimizer, const char *name, contents *all) {
    if (optimizer->product.id)
        TRY(contents_add_variable(all, contents_name(name, "product"), optimizer->product));
    return contents_add_variable(all, contents_name(name, "steps"), optimizer->steps);
}

/* An embedding's own optimizer. Nothing changes its rate. */
static coh_status list_delegate(const coh_optimizer *optimizer, const char *name, contents *all) {
    TRY(list_counts(optimizer, name, all));
    return list_weight_state(optimizer, name, 0, 0, all);
}

/* A saved model has no state for frozen weights, so a run that is to resume from its own output
 * must not count them. Version 0.1 did. */
static coh_status list_states(const optimizer_part *self, contents *all) {
    const coh_optimizer *optimizer = self->part.subject;
    const char *name = self->part.name;
    const bool skips_frozen =
        self->trained.count &&
        (!all->saved ||
         json_member(json_member(all->saved->sections[SECTION_STATE], name), "skips_frozen"));
    const size_t count = skips_frozen ? self->trained.count : optimizer->weights.count;
    for (size_t i = 0, number = 0; i < count; i++) {
        const int place =
            skips_frozen ? optimizer_place_of(optimizer, self->trained.items[i], i) : (int)i;
        if (place >= 0)
            TRY(list_weight_state(optimizer, name, place, number++, all));
    }
    return COH_OK;
}

static coh_status list_optimizer(state_part *part, contents *all) {
    const optimizer_part *self = (optimizer_part *)part;
    const coh_optimizer *optimizer = part->subject;
    TRY(contents_add_setting(all, contents_name(part->name, "class"),
                             json_member(self->settings, "class_name"), true));
    TRY(contents_add_setting(all, part->name, json_member(self->settings, "config"), false));
    TRY(list_counts(optimizer, part->name, all));
    if (all->saved || !optimizer->options.common.schedule)
        TRY(contents_add_value(all, contents_name(part->name, "learning_rate"),
                               coh_read(optimizer->rate)));
    TRY(list_states(self, all));
    for (size_t i = 0; i < optimizer->delegates.count; i++)
        TRY(list_delegate(optimizer->delegates.items[i], contents_name(part->name, "table_%zu", i),
                          all));
    if (all->saved)
        return COH_OK;
    json_object *state = contents_new_state(all, part->name);
    if (self->trained.count)
        TRY(json_put(state, "skips_frozen", json_object_new_boolean(true)));
    TRY(json_put(state, "first_rate", json_object_get(self->first_rate)));
    return json_put(state, "first_step", json_object_new_int64(self->first_step));
}

static coh_status accept_optimizer(state_part *part, const contents *all) {
    optimizer_part *self = (optimizer_part *)part;
    json_object *state = contents_saved_state(all, part->name);
    const char *name = contents_name(part->name, "learning_rate");
    if (!state || !name)
        return error_pending();
    json_object *first_rate = json_member(state, "first_rate");
    const int64_t first_step = json_object_get_int64(json_member(state, "first_step"));
    bool is_same = true;
    if (first_step == self->first_step)
        TRY(setting_is_same(first_rate, self->first_rate, &is_same));
    if (!is_same) {
        notice_send("the learning rate is not the one that the run began with, so the new one "
                    "holds from here on");
        return COH_OK;
    }
    if (first_rate) {
        json_object_put(self->first_rate);
        self->first_rate = json_object_get(first_rate);
        self->first_step = first_step;
    }
    const coh_tensor rate = contents_value(all, name);
    return rate.id ? coh_optimizer_set_learning_rate(part->subject, coh_item(rate)) : COH_OK;
}

static void destroy_optimizer_part(state_part *part) {
    json_object_put(((optimizer_part *)part)->settings);
    json_object_put(((optimizer_part *)part)->first_rate);
    memory_free(((optimizer_part *)part)->trained.items);
}

coh_status checkpoints_add_optimizer(coh_checkpoints *self, const char *name,
                                     coh_optimizer *optimizer, coh_weights variables,
                                     bool skips_others) {
    static const state_part_class kind = {list_optimizer, accept_optimizer,
                                          .destroy = destroy_optimizer_part};
    TRY(coh_optimizer_build(optimizer, variables.items, variables.count));
    const int64_t *steps = coh_data(optimizer->steps);
    json_object *settings = steps ? optimizer_to_json(optimizer) : NULL;
    optimizer_part *made =
        settings ? checkpoints_add(self, name, &kind, sizeof *made, optimizer) : NULL;
    if (!made) {
        json_object_put(settings);
        return error_pending();
    }
    made->settings = settings;
    made->first_step = *steps;
    made->first_rate =
        json_object_get(json_member(json_member(settings, "config"), "learning_rate"));
    json_object_object_del(json_member(settings, "config"), "learning_rate");
    for (int i = 0; skips_others && i < variables.count; i++)
        TRY(LIST_PUSH(made->trained, variables.items[i]));
    return COH_OK;
}

coh_status coh_checkpoints_add_optimizer(coh_checkpoints *self, const char *name,
                                         coh_optimizer *optimizer, coh_weights variables) {
    return checkpoints_add_optimizer(self, name, optimizer, variables, false);
}
