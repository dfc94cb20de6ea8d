#include "train/results.h"

#include "nn/arithmetic.h"
#include "nn/traced/training.h"
#include "train/logs.h"

#include <string.h>

static bool is_taken(const results *self, const char *name) {
    for (size_t i = 0; i < self->count; i++)
        if (!strcmp(self->items[i].name, name))
            return true;
    return false;
}

/* A name that is taken gains "weighted_" if that tells the two apart, and else a number. */
static char *free_name(const results *self, const char *output, const char *name, bool weighted) {
    const char *joint = *output ? "_" : "", *marker = "";
    char *candidate = memory_format("%s%s%s", output, joint, name);
    if (candidate && weighted && is_taken(self, candidate)) {
        marker = "weighted_";
        memory_free(candidate);
        candidate = memory_format("%s%s%s%s", output, joint, marker, name);
    }
    for (int number = 1; candidate && is_taken(self, candidate); number++) {
        memory_free(candidate);
        candidate = memory_format("%s%s%s%s_%d", output, joint, marker, name, number);
    }
    return candidate;
}

static coh_status add(results *self, const coh_model *model, result entry) {
    const bool named = entry.output >= 0 && coh_model_output_count(model) > 1 &&
                       !traced_metric_is_models(entry.metric);
    entry.model = model;
    entry.name = free_name(self, named ? coh_model_output_name(model, entry.output) : "",
                           entry.metric ? entry.metric->name : "loss", entry.weighted);
    if (entry.name && LIST_PUSH(*self, entry) == COH_OK)
        return COH_OK;
    memory_free(entry.name);
    return error_pending();
}

static bool has_own_loss(const output_settings *output) {
    return output->loss.object && !traced_loss_is_models(output->loss.object);
}

coh_status results_init(results *self, const coh_model *model, const compile_settings *settings) {
    TRY(add(self, model, (result){.output = -1}));
    int losses = 0;
    for (int i = 0; i < settings->output_count; i++)
        losses += has_own_loss(&settings->outputs[i]);
    for (int i = 0; losses > 1 && i < settings->output_count; i++)
        if (has_own_loss(&settings->outputs[i]))
            TRY(add(self, model, (result){.output = i}));

    for (int group = 0; group < METRIC_GROUPS; group++) {
        for (int i = 0; i < settings->output_count; i++) {
            const part_list *metrics = &settings->outputs[i].metrics[group];
            for (size_t m = 0; m < metrics->count; m++)
                TRY(add(self, model,
                        (result){.output = i,
                                 .metric = metrics->items[m].object,
                                 .weighted = group == WEIGHTED_METRICS}));
        }
    }
    return COH_OK;
}

void results_free(results *self) {
    for (size_t i = 0; i < self->count; i++) {
        memory_free(self->items[i].name);
        tally_release(&self->items[i].sums);
    }
    memory_free(self->items);
}

coh_status results_update(results *self, coh_tensor loss, const coh_tensor *output_parts,
                          const samples *outputs, coh_tensor rows) {
    const coh_tensor count = coh_all_reduce(COH_REDUCE_SUM, as_float(coh_extent(rows, 0)));
    for (result *entry = self->items; entry < self->items + self->count; entry++) {
        if (traced_metric_is_models(entry->metric)) {
            TRY(traced_metric_update(entry->metric, &entry->sums, &(samples){0}, entry->model));
            continue;
        }
        if (entry->metric) {
            samples seen = outputs[entry->output];
            if (!entry->weighted)
                seen.weights = (coh_tensor){0};
            TRY(metric_update(entry->metric, &entry->sums, seen));
            continue;
        }
        const coh_tensor value =
            entry->output < 0 ? loss : coh_all_reduce(COH_REDUCE_SUM, output_parts[entry->output]);
        TRY(tally_add(&entry->sums, tally_pair(coh_mul(value, count), count)));
    }
    return COH_OK;
}

coh_status results_reset(results *self) {
    for (size_t i = 0; i < self->count; i++)
        TRY(tally_reset(&self->items[i].sums));
    return COH_OK;
}

coh_status results_log(const results *self, const char *prefix, coh_logs *logs) {
    const error_mark mark = error_mark_now();
    for (size_t i = 0; i < self->count; i++) {
        const result *entry = &self->items[i];
        const double value =
            entry->metric ? metric_result(entry->metric, &entry->sums) : tally_mean(&entry->sums);
        TRY(logs_add(logs, prefix, entry->name, value));
    }
    return error_since(mark);
}
