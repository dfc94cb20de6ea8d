/* Einstein's summation, as transposes and reshapes around matrix products. */
#include "graph/einsum.h"

#include "base/error.h"
#include "graph/op.h"

#include <string.h>

/* A set of labels has a bit for each. */
typedef uint64_t label_set;
enum { LABELS = 62 };

static int label_index(char label) {
    return label >= 'a' ? 36 + label - 'a' : label >= 'A' ? 10 + label - 'A' : label & 0xf;
}

static bool set_has(label_set set, char label) {
    return set >> label_index(label) & 1;
}

static label_set set_of(const einsum_labels *labels) {
    label_set set = 0;
    for (const char *at = labels->text; *at; at++)
        set |= UINT64_C(1) << label_index(*at);
    return set;
}

typedef struct factor {
    coh_tensor x;
    einsum_labels labels;
} factor;

static int rank_of(const einsum_labels *labels) {
    return (int)strlen(labels->text);
}

static void remove_label(einsum_labels *labels, int axis) {
    memmove(labels->text + axis, labels->text + axis + 1, COH_MAX_RANK - axis);
}

/* The caller makes sure that they fit. */
static einsum_labels join(einsum_labels first, einsum_labels second) {
    memcpy(first.text + rank_of(&first), second.text, rank_of(&second) + 1);
    return first;
}

/* Those of the factor's labels that are in the set. A batch axis comes first, since only there can
 * it be merged with the others. */
static einsum_labels pick(const factor *from, label_set set) {
    const coh_shape shape = coh_shape_of(from->x);
    einsum_labels picked = {0};
    int count = 0;
    for (int batch = 1; batch >= 0; batch--)
        for (int axis = 0; axis < shape.rank; axis++)
            if (set_has(set, from->labels.text[axis]) && (shape.dims[axis] < 0) == batch)
                picked.text[count++] = from->labels.text[axis];
    return picked;
}

/* Puts the axes in this order, with a new one of length 1 for each label that the factor lacks. */
static coh_tensor arrange(const factor *from, einsum_labels order) {
    coh_axes axes = {0};
    for (const char *at = order.text; *at; at++)
        if (einsum_axis(&from->labels, *at) >= 0)
            axes.axes[axes.count++] = einsum_axis(&from->labels, *at);
    coh_tensor x = coh_transpose(from->x, axes);
    for (int axis = 0; order.text[axis]; axis++)
        if (einsum_axis(&from->labels, order.text[axis]) < 0)
            x = coh_expand_dims(x, axis);
    return x;
}

static factor sum_all_but(factor f, label_set kept) {
    coh_axes summed = {0};
    for (int axis = rank_of(&f.labels) - 1; axis >= 0; axis--)
        if (!set_has(kept, f.labels.text[axis])) {
            summed.axes[summed.count++] = axis;
            remove_label(&f.labels, axis);
        }
    f.x = coh_sum(f.x, summed);
    return f;
}

/* Appends the extents of the labels, one each or merged into one. */
static void append_extents(coh_shape *shape, const int64_t *extents, einsum_labels labels,
                           bool merged) {
    if (merged)
        shape->dims[shape->rank++] = 1;
    for (const char *at = labels.text; *at; at++) {
        const int64_t extent = extents[label_index(*at)];
        if (merged)
            shape->dims[shape->rank - 1] *= extent;
        else
            shape->dims[shape->rank++] = extent;
    }
}

/* The factor as a stack of matrices. If its columns come first already, they stay there, and the
 * product takes it as transposed. */
static coh_tensor as_matrices(const factor *from, const int64_t *extents, einsum_labels stack,
                              einsum_labels rows, einsum_labels columns, bool *transposed) {
    const int first_row = einsum_axis(&from->labels, rows.text[0]);
    *transposed =
        rows.text[0] && columns.text[0] && einsum_axis(&from->labels, columns.text[0]) < first_row;
    const einsum_labels outer = *transposed ? columns : rows, inner = *transposed ? rows : columns;
    coh_shape shape = {0};
    append_extents(&shape, extents, stack, false);
    append_extents(&shape, extents, outer, true);
    append_extents(&shape, extents, inner, true);
    return coh_reshape(arrange(from, join(stack, join(outer, inner))), shape);
}

/* Multiplies two factors, and sums over the labels that are not `kept`. */
static factor contract(factor a, factor b, const int64_t *extents, label_set kept) {
    a = sum_all_but(a, kept | set_of(&b.labels));
    b = sum_all_but(b, kept | set_of(&a.labels));
    const label_set in_a = set_of(&a.labels), in_b = set_of(&b.labels);
    if (__builtin_popcountll((in_a | in_b) & kept) > COH_MAX_RANK)
        return (factor){.x = OP_FAIL("a product has more than %d axes", COH_MAX_RANK)};
    const einsum_labels stack = pick(&a, in_a & in_b & kept), summed = pick(&a, ~kept);
    const einsum_labels left = pick(&a, ~in_b), right = pick(&b, ~in_a);
    if (!summed.text[0] || in_a == in_b) {
        const einsum_labels all = join(a.labels, right);
        return sum_all_but((factor){coh_mul(arrange(&a, all), arrange(&b, all)), all}, kept);
    }
    if (rank_of(&stack) + 2 > COH_MAX_RANK)
        return (factor){.x = OP_FAIL("a product has more than %d axes", COH_MAX_RANK)};
    bool transpose_a = false, transpose_b = false;
    const coh_tensor lefts = as_matrices(&a, extents, stack, left, summed, &transpose_a);
    const coh_tensor rights = as_matrices(&b, extents, stack, summed, right, &transpose_b);
    const einsum_labels labels = join(stack, join(left, right));
    coh_shape shape = {0};
    append_extents(&shape, extents, labels, false);
    return (factor){
        coh_reshape(coh_matmul_transposed(lefts, rights, transpose_a, transpose_b), shape), labels};
}

static coh_tensor take_diagonal(coh_tensor x, int first, int second) {
    coh_shape shape = coh_shape_of(x);
    const int64_t length = shape.dims[first];
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == first ? length : 1;
    const coh_tensor places = coh_reshape(coh_range(length), shape);
    const coh_tensor on_it = coh_equal(places, coh_move_axis(places, first, second));
    return coh_sum(coh_where(on_it, x, coh_scalar(0)), COH_AXES(second));
}

/* Leaves each label once, and only where the axis has its full extent. */
static factor simplify(factor f, const int64_t *extents) {
    for (int axis = rank_of(&f.labels) - 1; axis >= 0; axis--) {
        const char label = f.labels.text[axis];
        const int first = einsum_axis(&f.labels, label);
        if (first < axis)
            f.x = take_diagonal(f.x, first, axis);
        else if (coh_dim(f.x, axis) != extents[label_index(label)])
            f.x = coh_squeeze(f.x, axis);
        else
            continue;
        remove_label(&f.labels, axis);
    }
    return f;
}

static coh_status find_extents(const coh_tensor *operands, const einsum_labels *labels, int count,
                               int64_t *extents) {
    int owners[LABELS] = {0};
    for (int i = 0; i < LABELS; i++)
        extents[i] = 1;
    for (int i = 0; i < count; i++) {
        const coh_shape shape = coh_shape_of(operands[i]);
        for (int axis = 0; axis < shape.rank; axis++) {
            const char label = labels[i].text[axis];
            const int index = label_index(label);
            const int64_t extent = shape.dims[axis];
            if (extent != shape.dims[einsum_axis(&labels[i], label)])
                return coh_fail(COH_ERROR_SHAPE, "'%c' has two lengths in shape %s", label,
                                describe_shape(&shape).text);
            if (extents[index] == 1) {
                extents[index] = extent;
                owners[index] = i;
            } else if (extent != 1 && extent != extents[index]) {
                const coh_shape other = coh_shape_of(operands[owners[index]]);
                return coh_fail(COH_ERROR_SHAPE, "shapes %s and %s differ along '%.*s'",
                                describe_shape(&other).text, describe_shape(&shape).text,
                                einsum_is_elided(label) ? 3 : 1,
                                einsum_is_elided(label) ? "..." : &label);
            }
        }
    }
    return COH_OK;
}

static coh_status evaluate(const char *equation, const coh_tensor *operands, int count,
                           coh_tensor *result) {
    const error_mark mark = error_mark_now();
    int *ranks = scoped_memory(count, sizeof *ranks);
    einsum_labels *labels = scoped_memory((size_t)count + 1, sizeof *labels);
    if (!ranks || !labels)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < count; i++) {
        const tensor *operand = op_operand(operands[i]);
        TRY(operand ? op_require_float("an operand", operand) : error_pending());
        ranks[i] = operand->spec.shape.rank;
    }
    int64_t extents[LABELS];
    TRY(einsum_parse(equation, ranks, count, labels));
    TRY(find_extents(operands, labels, count, extents));
    factor product = simplify((factor){operands[0], labels[0]}, extents);
    for (int i = 1; i < count; i++) {
        label_set kept = 0;
        for (int later = i + 1; later <= count; later++)
            kept |= set_of(&labels[later]);
        product =
            contract(product, simplify((factor){operands[i], labels[i]}, extents), extents, kept);
        TRY(error_since(mark));
    }
    product = sum_all_but(product, set_of(&labels[count]));
    *result = arrange(&product, labels[count]);
    return COH_OK;
}

coh_tensor coh_einsum(const char *equation, const coh_tensor *operands, int count) {
    if (!equation || !operands || count < 1)
        return FAIL_TENSOR(COH_ERROR_ARGUMENT,
                           "einsum: needs an equation and at least one operand");
    const error_mark mark = error_mark_now();
    coh_tensor result = INVALID_TENSOR;
    evaluate(equation, operands, count, &result);
    error_add_context(mark, "einsum \"%.80s\"", equation);
    return result;
}
