#include "nn/layer.h"

#include <string.h>

/* A row for each file in layers/ whose classes a model file may name. */
#define FAMILIES(ROW) \
    ROW(convolution)  \
    ROW(dense)        \
    ROW(dropout)      \
    ROW(flatten)      \
    ROW(input)        \
    ROW(pooling)      \
    ROW(rescaling)

#define DECLARE_FAMILY(name) extern const layer_family name##_family;
#define LIST_FAMILY(name) &name##_family,

FAMILIES(DECLARE_FAMILY)

const layer_class *layer_class_named(const char *name, bool is_op) {
    static const layer_family *const families[] = {FAMILIES(LIST_FAMILY) NULL};
    for (const layer_family *const *family = families; *family; family++)
        for (size_t i = 0; i < (*family)->count; i++) {
            const layer_class *type = &(*family)->classes[i];
            if ((type->module != NULL) == is_op && strcmp(type->name, name) == 0)
                return type;
        }
    return NULL;
}
