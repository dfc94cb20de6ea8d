#include "backend/pjrt/hlo/lowering.h"
#include "backend/pjrt/hlo/window.h"

#include <math.h>

static void close_over(builder *b, const hlo_compound *outer, const hlo_window *slide) {
    hlo_close(b, outer, "window_dimensions = %s, window_strides = %s, padding = %s",
              hlo_array(slide->taps, slide->axes).text, hlo_array(slide->strides, slide->axes).text,
              hlo_window_padding(slide).text);
}

static hlo reduce_windows(builder *b, const char *name, hlo x, float identity,
                          const hlo_window *slide, coh_shape shape) {
    hlo result = hlo_type(HLO_F32, shape);
    hlo_compound outer = {(hlo[]){x, hlo_float(b, identity)}, 2, &result, 1, 0};
    hlo_open(b, "reduce_window", &outer);
    hlo_joining_region(b, &outer, name, HLO_F32);
    close_over(b, &outer, slide);
    return result;
}

hlo lower_max_pool(lowering *self, const node *n) {
    const hlo_window slide = hlo_window_over_all(&n->op.window, WINDOW_FORWARD);
    return reduce_windows(self->b, "maximum", operand_of(self, n, 0), -INFINITY, &slide,
                          result_type(self, n).shape);
}

/* One image with one channel. */
static coh_shape plane_of(coh_shape images) {
    images.dims[0] = images.dims[images.rank - 1] = 1;
    return images;
}

/* Numbers the pixels of each image. */
static hlo places_in(builder *b, coh_shape images) {
    const coh_shape plane = plane_of(images);
    const hlo places = hlo_iota(b, hlo_type(HLO_I32, COH_SHAPE(shape_count(&plane))), 0);
    return hlo_broadcast(b, hlo_reshape(b, places, plane), images);
}

/* The place of each window's winner, or if there are `values`, those at that place. */
static hlo at_winners(builder *b, const node *n, hlo x, const hlo *values, coh_shape shape) {
    const int count = values ? 3 : 2;
    hlo operands[6] = {x, places_in(b, x.shape), values ? *values : x};
    operands[count] = hlo_float(b, -INFINITY);
    operands[count + 1] = hlo_integer(b, HLO_I32, INT32_MAX);
    operands[count + 2] = hlo_float(b, 0);
    hlo results[] = {hlo_type(HLO_F32, shape), hlo_type(HLO_I32, shape), hlo_type(HLO_F32, shape)};
    hlo_compound outer = {operands, 2 * count, results, count, 0};
    hlo_open(b, "reduce_window", &outer);
    winner_region(b, &outer, results, count);
    const hlo_window slide = hlo_window_over_all(&n->op.window, WINDOW_FORWARD);
    close_over(b, &outer, &slide);
    return results[count - 1];
}

hlo lower_max_pool_pick(lowering *self, const node *n) {
    const hlo values = operand_of(self, n, 1);
    return at_winners(self->b, n, operand_of(self, n, 0), &values, result_type(self, n).shape);
}

/* Repeats each window's value for the pixels up to the next window. */
static hlo repeat_by_strides(builder *b, hlo x, const window *slide) {
    const int64_t *dims = x.shape.dims, down = slide->height.stride, across = slide->width.stride;
    const hlo apart = hlo_reshape(b, x, COH_SHAPE(dims[0], dims[1], 1, dims[2], 1, dims[3]));
    const hlo copies =
        hlo_broadcast(b, apart, COH_SHAPE(dims[0], dims[1], down, dims[2], across, dims[3]));
    return hlo_reshape(b, copies, COH_SHAPE(dims[0], dims[1] * down, dims[2] * across, dims[3]));
}

/* Each pixel asks the few windows that cover it whether it has won. StableHLO's select_and_scatter
 * is no use, because it does not say which of equal values wins. */
hlo lower_max_pool_grad(lowering *self, const node *n) {
    builder *b = self->b;
    const window *slide = &n->op.window;
    const window_axis *height = &slide->height, *width = &slide->width;
    const hlo x = operand_of(self, n, 0), upstream = operand_of(self, n, 1);
    const hlo winners = repeat_by_strides(b, at_winners(b, n, x, NULL, upstream.shape), slide);
    const hlo gradients = repeat_by_strides(b, upstream, slide), places = places_in(b, x.shape);
    const hlo zero = hlo_float(b, 0);
    hlo sum = {0};
    for (int64_t down = 0; down < height->taps; down += height->stride) {
        for (int64_t across = 0; across < width->taps; across += width->stride) {
            const int64_t before[4] = {0, down - height->padding, across - width->padding, 0};
            int64_t after[4], none[4] = {0};
            for (int axis = 0; axis < 4; axis++)
                after[axis] = x.shape.dims[axis] - winners.shape.dims[axis] - before[axis];
            const hlo wins = hlo_compare(b, "EQ", hlo_pad(b, winners, before, after, none), places);
            const hlo term = hlo_select(b, wins, hlo_pad(b, gradients, before, after, none), zero);
            sum = sum.number ? hlo_binary(b, "add", sum, term) : term;
        }
    }
    return sum;
}

/* Divides by how many elements of the input each window covers. */
static hlo per_element(builder *b, const node *n, hlo windows, const coh_shape *input) {
    const hlo_window slide = hlo_window_over_all(&n->op.window, WINDOW_FORWARD);
    hlo sizes = hlo_float(b, 1);
    for (int axis = 1; axis + 1 < slide.axes; axis++) {
        if (!slide.before[axis] && !slide.after[axis]) {
            sizes = hlo_with(b, "multiply", sizes, slide.taps[axis]);
            continue;
        }
        hlo first = hlo_iota(b, hlo_type(HLO_I32, plane_of(windows.shape)), axis);
        first = hlo_with(b, "multiply", first, slide.strides[axis]);
        first = hlo_with(b, "subtract", first, slide.before[axis]);
        const hlo end =
            hlo_with(b, "minimum", hlo_with(b, "add", first, slide.taps[axis]), input->dims[axis]);
        const hlo length = hlo_binary(b, "subtract", end, hlo_with(b, "maximum", first, 0));
        sizes = hlo_binary(b, "multiply", sizes, hlo_convert(b, length, HLO_F32));
    }
    return hlo_binary(b, "divide", windows, sizes);
}

hlo lower_average_pool(lowering *self, const node *n) {
    const hlo_window slide = hlo_window_over_all(&n->op.window, WINDOW_FORWARD);
    const hlo x = operand_of(self, n, 0);
    const hlo sums = reduce_windows(self->b, "add", x, 0, &slide, result_type(self, n).shape);
    return per_element(self->b, n, sums, &x.shape);
}

hlo lower_average_pool_grad(lowering *self, const node *n) {
    const hlo shares = per_element(self->b, n, operand_of(self, n, 0), &n->spec.shape);
    const hlo_window spread = hlo_window_over_all(&n->op.window, WINDOW_INPUT_GRAD);
    hlo_window slide = spread;
    int64_t between[COH_MAX_RANK] = {0};
    for (int axis = 0; axis < slide.axes; axis++) {
        between[axis] = spread.input_dilation[axis] - 1;
        slide.before[axis] = slide.after[axis] = 0;
    }
    const hlo padded = hlo_pad(self->b, shares, spread.before, spread.after, between);
    return reduce_windows(self->b, "add", padded, 0, &slide, result_type(self, n).shape);
}
