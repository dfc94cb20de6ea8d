/* The geometry of a window that slides over images, as convolution and pooling use it. */
#ifndef COHORT_TENSOR_WINDOW_H
#define COHORT_TENSOR_WINDOW_H

#include <stdint.h>

/* Along one axis, tap t of output position p reads input position
 * p * stride + t * dilation - padding. A position outside the input is padding. */
typedef struct window_axis {
    int64_t input, output; /* extents */
    int64_t taps, stride, dilation;
    int64_t padding; /* before the input; what comes after follows from the extents */
} window_axis;

typedef struct window {
    window_axis height, width;
} window;

#endif
