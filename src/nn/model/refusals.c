#include "nn/config.h"

#include <stdarg.h>
#include <string.h>

coh_status refusals_add(refusals *list, const char *owner, const char *format, ...) {
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].what, what) == 0) {
            list->items[i].others += strcmp(list->items[i].owner, owner) != 0;
            return COH_OK;
        }
    const refusal added = {memory_copy_text(what), memory_copy_text(owner), 0};
    if (added.what && added.owner && LIST_PUSH(*list, added) == COH_OK)
        return COH_OK;
    memory_free(added.what);
    memory_free(added.owner);
    return COH_ERROR_MEMORY;
}

coh_status refusals_raise(const refusals *list) {
    if (list->count == 0)
        return COH_OK;
    /* The room left after the last entry that surely fits is for the count of the rest. */
    enum { ENTRY_SIZE = 512, TEXT_SIZE = 3456 };
    char text[TEXT_SIZE];
    size_t used = 0, shown = 0;
    for (; shown < list->count && used + ENTRY_SIZE < sizeof text; shown++) {
        const refusal *entry = &list->items[shown];
        char others[32] = "";
        if (entry->others)
            snprintf(others, sizeof others, " and %d more", entry->others);
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%s (%.160s%s)",
                                 shown ? "; " : "", entry->what, entry->owner, others);
    }
    if (shown < list->count)
        snprintf(text + used, sizeof text - used, "; and %zu more", list->count - shown);
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "not supported: %s. Such parts can be saved as traced ops, in Python: "
                    "import keras_cohort; keras_cohort.save(model, \"model.keras\")",
                    text);
}

void refusals_free(refusals *list) {
    for (size_t i = 0; i < list->count; i++) {
        memory_free(list->items[i].what);
        memory_free(list->items[i].owner);
    }
    memory_free(list->items);
    *list = (refusals){0};
}
