/* What all convolutions share. Their classes' variant is the number of spatial axes. */
#ifndef COHORT_NN_LAYERS_CONVOLVING_H
#define COHORT_NN_LAYERS_CONVOLVING_H

#include "nn/layers/affine.h"
#include "nn/layers/spatial.h"

typedef struct convolving {
    int *kernel_size, *strides, *dilation_rate;
    coh_padding *padding;
    coh_data_format *data_format;
    affine affine;
} convolving;

/* The fields of those names in any struct of options. `stem` is that of the last kernel. */
#define CONVOLVING_OF(options, stem)                                                    \
    ((convolving){(options)->kernel_size, (options)->strides, (options)->dilation_rate, \
                  &(options)->padding, &(options)->data_format, AFFINE_WITH_STEM(options, stem)})

void convolving_map(coh_layer *self, config *c, convolving parts);
coh_status convolving_prepare(coh_layer *self, convolving parts, bool may_be_causal);
/* Fails if there are both strides and dilation, as Keras does for all but the depthwise kinds. */
coh_status convolving_check_dilation(const coh_layer *self, convolving parts);

/* For `build`. */
coh_status convolving_channels(const coh_layer *self, convolving parts, const coh_spec *input,
                               int64_t *channels);
/* The window's extents, followed by these two. */
coh_shape convolving_kernel_shape(const coh_layer *self, const int *window, int64_t first,
                                  int64_t second);
/* Adds the last kernel and the bias, and builds the activation. */
coh_status convolving_add_weights(coh_layer *self, convolving parts, const char *kernel_name,
                                  coh_shape kernel, int64_t filters);

/* For `call`. The input with its channels last; invalid unless there are that many. */
coh_tensor convolving_input(convolving parts, coh_tensor x, int64_t channels);
coh_tensor convolving_slide(convolving parts, coh_tensor x, coh_tensor kernel);
/* Adds the bias, restores the data format and applies the activation. */
coh_tensor convolving_output(coh_context *context, convolving parts, coh_tensor product);

#endif
