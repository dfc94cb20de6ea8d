/* Choosing layers to freeze or unfreeze by their names, classes or places. */
#include "nn/model/topology.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

typedef struct selection {
    const char *item;
    const char *scope, *start, *stop; /* if the item is a slice; `scope` is NULL for the root */
    bool trainable;
    bool is_dry_run;
} selection;

static bool names(const char *pattern, const char *name, const char *path) {
    return !strcmp(pattern, name) || !fnmatch(pattern, name, 0) ||
           (strchr(pattern, '/') && !fnmatch(pattern, path, 0));
}

/* One end of a slice, among the layers that coh_model_layer counts. -1 for an unknown name. */
static long bound_of(const coh_model *model, const char *text, bool is_stop) {
    const long count = coh_model_layer_count(model);
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (!*end)
        return !*text            ? is_stop * count
               : number >= 0     ? number
               : number < -count ? 0
                                 : number + count;
    long place = 0;
    for (size_t i = 0; i < model->layer.sublayers.count; i++) {
        const sublayer *member = &model->layer.sublayers.items[i];
        if (!fnmatch(text, member->name, 0))
            return place;
        place += model_lists_layer(member->layer);
    }
    return -1;
}

/* Counts the chosen layers inside one that has this name and path. */
static int apply_inside(const selection *chosen, coh_layer *outer, const char *name,
                        const char *path) {
    const coh_model *model = model_of(outer);
    const bool is_sliced = model && chosen->start &&
                           (chosen->scope ? *path && names(chosen->scope, name, path) : !*path);
    const long start = is_sliced ? bound_of(model, chosen->start, false) : -1;
    const long stop = is_sliced ? bound_of(model, chosen->stop, true) : -1;
    int found = 0;
    for (long i = 0, place = 0; i < (long)outer->sublayers.count; i++) {
        const sublayer *member = &outer->sublayers.items[i];
        coh_layer *layer = member->layer;
        if (!model_lists_layer(layer))
            continue;
        const char *own = model ? member->name : coh_layer_name(layer);
        char own_path[512];
        snprintf(own_path, sizeof own_path, "%s%s%s", path, *path ? "/" : "", own);
        if ((start >= 0 && place >= start && place < stop) || names(chosen->item, own, own_path) ||
            !strcmp(chosen->item, layer->type->name) || !strcmp(chosen->item, "all")) {
            found++;
            if (!chosen->is_dry_run)
                coh_layer_set_trainable(layer, chosen->trainable);
        } else if (model_of(layer) || !strcmp(layer->type->name, "TimeDistributed") ||
                   !strcmp(layer->type->name, "CustomLayer")) {
            found += apply_inside(chosen, layer, own, own_path);
        }
        place++;
    }
    /* Keras trains nothing inside a frozen model, whatever the layers there say. */
    outer->trainable |= found && chosen->trainable && !chosen->is_dry_run;
    return found;
}

static coh_status fail_unmatched(const coh_model *model, const char *item) {
    enum { SHOWN = 12 };
    char known[1024] = "";
    const int count = coh_model_layer_count(model);
    for (int i = 0, used = 0; i < count && i < SHOWN; i++)
        used += snprintf(known + used, sizeof known - used, "%s%.60s", i ? ", " : "",
                         coh_layer_name(coh_model_layer(model, i)));
    return coh_fail(COH_ERROR_ARGUMENT, "'%s' matches no layer; the model has %s%s", item, known,
                    count > SHOWN ? ", ..." : "");
}

static coh_status apply_items(coh_model *model, const char *items, selection chosen) {
    for (const char *at = items; *(at += strspn(at, ", ")); at += strcspn(at, ",")) {
        char item[256], parts[sizeof item];
        int length = (int)strcspn(at, ",");
        while (at[length - 1] == ' ')
            length--;
        snprintf(item, sizeof item, "%.*s", length, at);
        char *slash = strrchr(memcpy(parts, item, sizeof item), '/');
        char *start = slash ? slash + 1 : parts, *colon = strchr(start, ':');
        if (slash)
            *slash = '\0';
        if (colon)
            *colon = '\0';
        chosen.item = item;
        chosen.scope = slash ? parts : NULL;
        chosen.start = colon ? start : NULL;
        chosen.stop = colon ? colon + 1 : NULL;
        if (!apply_inside(&chosen, &model->layer, "", ""))
            return fail_unmatched(model, item);
    }
    return COH_OK;
}

coh_status coh_model_set_trainable(coh_model *model, const char *layers, bool trainable) {
    if (!model || !layers)
        return error_invalid(model ? "the list of layers" : "the model");
    TRY(apply_items(model, layers, (selection){.is_dry_run = true}));
    return apply_items(model, layers, (selection){.trainable = trainable});
}
