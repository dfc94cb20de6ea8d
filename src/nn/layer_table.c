#include "nn/layer.h"

#include <string.h>

/* A row for each file in layers/, preprocessing/ and op_nodes/ whose classes a model file may name.
 */
#define FAMILIES(ROW)           \
    ROW(activation_layers)      \
    ROW(adaptive_pooling)       \
    ROW(attention)              \
    ROW(batch_normalization)    \
    ROW(bidirectional)          \
    ROW(border)                 \
    ROW(convnext)               \
    ROW(convolution)            \
    ROW(dense)                  \
    ROW(depthwise_convolution)  \
    ROW(discretization)         \
    ROW(dot_attention)          \
    ROW(dropout)                \
    ROW(einsum_dense)           \
    ROW(embedding)              \
    ROW(encoding)               \
    ROW(hashing)                \
    ROW(input)                  \
    ROW(lookup)                 \
    ROW(merging)                \
    ROW(noise)                  \
    ROW(normalization)          \
    ROW(op_activation)          \
    ROW(op_elementwise)         \
    ROW(op_index)               \
    ROW(op_product)             \
    ROW(op_reduce)              \
    ROW(op_shape)               \
    ROW(pooling)                \
    ROW(prelu)                  \
    ROW(random_pixels)          \
    ROW(random_warps)           \
    ROW(recurrent)              \
    ROW(rescaling)              \
    ROW(reshaping)              \
    ROW(resizing)               \
    ROW(rnn)                    \
    ROW(steps)                  \
    ROW(transposed_convolution) \
    ROW(up_sampling)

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
