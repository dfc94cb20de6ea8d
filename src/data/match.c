/* Which column feeds which of a model's inputs and outputs. */
#include "data/dataset.h"

#include "base/error.h"

#include <string.h>

enum { NOT_FOUND = -1, LIST_SIZE = 1024 };

typedef struct matcher {
    const coh_dataset *dataset;
    const column *columns;
    int count;
    bool used[COH_MAX_COLUMNS];
} matcher;

static int find_named(const matcher *self, coh_role role, const char *name) {
    for (int i = 0; *name && i < self->count; i++)
        if (self->columns[i].role == role && strcmp(self->columns[i].name, name) == 0)
            return i;
    return NOT_FOUND;
}

/* Column `place` of a role, if the role has `wanted` free columns and order is all they have. */
static int find_in_order(const matcher *self, coh_role role, int place, int wanted) {
    int found = NOT_FOUND, seen = 0;
    for (int i = 0; i < self->count; i++) {
        const column *candidate = &self->columns[i];
        if (candidate->role != role || self->used[i] || (*candidate->name && wanted > 1))
            continue;
        if (seen++ == place)
            found = i;
    }
    return seen == wanted ? found : NOT_FOUND;
}

static int find(const matcher *self, coh_role role, const char *name, int place, int wanted) {
    int found = find_named(self, role, name);
    if (found == NOT_FOUND)
        found = find_named(self, COH_ROLE_BY_NAME, name);
    if (found == NOT_FOUND)
        found = find_in_order(self, role, place, wanted);
    if (found != NOT_FOUND)
        return found;
    /* A file calls its targets "y", but a model may have an input of that name. */
    found = find_named(self, role == COH_ROLE_INPUT ? COH_ROLE_TARGET : COH_ROLE_INPUT, name);
    return found != NOT_FOUND && !self->used[found] ? found : NOT_FOUND;
}

static coh_status fail_missing(const matcher *self, coh_role role, const char *name, int wanted) {
    char list[LIST_SIZE] = "";
    for (int i = 0; i < self->count; i++) {
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "",
                 describe_column(&self->columns[i]).text);
    }
    const bool is_input = role == COH_ROLE_INPUT;
    const char *usual = wanted > 1 ? "" : is_input ? "\"x\" or " : "\"y\" or ";
    return coh_fail(COH_ERROR_DATA,
                    "%s has no %s \"%s\", which would be named %s\"%s\"; it has only %s",
                    coh_dataset_description(self->dataset),
                    is_input ? "data for the model's input" : "target for the model's output", name,
                    usual, name, list);
}

static coh_status match_role(matcher *self, coh_role role, const char *const *names, int wanted,
                             int *found) {
    for (int i = 0; i < wanted; i++) {
        if (!names[i])
            return error_invalid("the name of an input or output");
        found[i] = find(self, role, names[i], i, wanted);
        if (found[i] == NOT_FOUND)
            return fail_missing(self, role, names[i], wanted);
    }
    for (int i = 0; i < wanted; i++)
        self->used[found[i]] = true;
    return COH_OK;
}

static coh_status match_weights(matcher *self, const char *const *outputs, int wanted, int *found) {
    int shared = NOT_FOUND, nameless = 0;
    for (int i = 0; i < self->count; i++) {
        if (self->columns[i].role == COH_ROLE_WEIGHT && !*self->columns[i].name)
            shared = nameless++ ? NOT_FOUND : i;
    }
    for (int i = 0; i < wanted; i++) {
        found[i] = find_named(self, COH_ROLE_WEIGHT, outputs[i]);
        if (found[i] == NOT_FOUND)
            found[i] = nameless > 1 ? find_in_order(self, COH_ROLE_WEIGHT, i, wanted) : shared;
    }
    for (int i = 0; i < wanted; i++)
        if (found[i] != NOT_FOUND)
            self->used[found[i]] = true;
    /* Training would go on without these weights, and nobody would notice. */
    for (int i = 0; wanted && i < self->count; i++)
        if (self->columns[i].role == COH_ROLE_WEIGHT && !self->used[i])
            return coh_fail(COH_ERROR_DATA, "%s: %s belongs to none of the model's outputs",
                            coh_dataset_description(self->dataset),
                            describe_column(&self->columns[i]).text);
    return COH_OK;
}

coh_status coh_dataset_match(const coh_dataset *dataset, const char *const *inputs, int input_count,
                             const char *const *outputs, int output_count, int *columns) {
    if (!dataset)
        return error_invalid("a dataset");
    if (!columns || input_count < 0 || output_count < 0 || (input_count && !inputs) ||
        (output_count && !outputs))
        return error_invalid("a list of names or columns");
    matcher self = {
        .dataset = dataset, .columns = dataset->schema->columns, .count = dataset->schema->count};
    int *targets = columns + input_count;
    TRY(match_role(&self, COH_ROLE_INPUT, inputs, input_count, columns));
    TRY(match_role(&self, COH_ROLE_TARGET, outputs, output_count, targets));
    return match_weights(&self, outputs, output_count, targets + output_count);
}
