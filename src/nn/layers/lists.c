#include "nn/layers/lists.h"

#include <string.h>

int list_length(const int list[COH_MAX_LIST]) {
    int length = 0;
    while (length < COH_MAX_LIST && list[length])
        length++;
    return length;
}

void list_map_optional(config *c, const char *key, int list[COH_MAX_LIST]) {
    json_object *json = NULL;
    const bool is_read = !c->writing && json_object_object_get_ex(c->json, key, &json);
    if (is_read)
        memset(list, 0, COH_MAX_LIST * sizeof *list);
    int length = list_length(list);
    config_int_list(c, key, list, &length, COH_MAX_LIST);
    if (length != list_length(list) && error_since(c->start) == COH_OK)
        config_refuse_value(c, key);
}

void list_map(config *c, const char *key, int list[COH_MAX_LIST]) {
    if (c->writing && list_length(list) == 0)
        config_put(c, key, json_object_new_array());
    else
        list_map_optional(c, key, list);
}

coh_status list_resolve_axes(int rank, const int list[COH_MAX_LIST], unsigned *selected) {
    *selected = 0;
    for (int i = 0; i < list_length(list); i++) {
        int axis = list[i];
        TRY(layer_resolve_axis(rank, &axis));
        if (*selected >> axis & 1)
            return coh_fail(COH_ERROR_SHAPE, "axis %d is given twice", axis);
        *selected |= 1U << axis;
    }
    return COH_OK;
}

coh_axes kept_axes(unsigned selected) {
    coh_axes axes = {.keep_dims = true};
    for (int axis = 0; axis < COH_MAX_RANK; axis++)
        if (selected >> axis & 1)
            axes.axes[axes.count++] = axis;
    return axes;
}
