/* Names for a model's weights that tell them apart. */
#include "base/index_map.h"
#include "nn/model/weights.h"

#include <string.h>

typedef struct naming {
    LIST(named_weight) found;
    index_map seen; /* the variables, since a shared layer is met more than once */
} naming;

/* A custom layer may give several weights one name. */
static const char *path_of(const coh_layer *layer, size_t index, const char *prefix) {
    const char *name = layer->weights.items[index].name;
    int earlier = 0;
    for (size_t i = 0; i < index; i++)
        earlier += strcmp(layer->weights.items[i].name, name) == 0;
    return scope_adopt_text(memory_format(earlier ? "%s%s_%d" : "%s%s", prefix, name, earlier));
}

static coh_status name_weights(naming *self, const coh_layer *layer, const char *prefix) {
    if (!prefix)
        return COH_ERROR_MEMORY;
    for (size_t i = 0; i < layer->weights.count; i++) {
        const coh_tensor variable = layer->weights.items[i].variable;
        if (index_map_get(&self->seen, variable.id) >= 0)
            continue;
        const named_weight weight = {path_of(layer, i, prefix), variable};
        TRY(weight.path ? LIST_PUSH(self->found, weight) : COH_ERROR_MEMORY);
        TRY(index_map_put(&self->seen, variable.id, 0));
    }
    for (size_t i = 0; i < layer->sublayers.count; i++) {
        const sublayer *member = &layer->sublayers.items[i];
        TRY(name_weights(self, member->layer,
                         scope_adopt_text(memory_format("%s%s/", prefix, member->name))));
    }
    return COH_OK;
}

const named_weight *weights_by_path(const coh_layer *root, size_t *count) {
    naming all = {0};
    const bool is_named = name_weights(&all, root, "") == COH_OK;
    const size_t bytes = all.found.count * sizeof(named_weight);
    const void *copy = is_named ? scope_adopt_text(memory_copy(all.found.items, bytes)) : NULL;
    *count = copy ? all.found.count : 0;
    memory_free(all.found.items);
    index_map_free(&all.seen);
    return copy;
}
