#include "nn/losses/samples.h"

#include "base/error.h"
#include "base/options.h"
#include "nn/arithmetic.h"
#include "tensor/shape.h"

DEFINE_OPTIONS(sample, .sample_weight = {0});

coh_tensor sample_weight_in(const coh_sample_options *options) {
    return sample_options(options).sample_weight;
}

samples samples_from(coh_tensor targets, coh_tensor predictions,
                     const coh_sample_options *options) {
    return (samples){targets, predictions, .weights = sample_weight_in(options)};
}

coh_status samples_prepare(samples *s) {
    if (!coh_is_valid(s->targets))
        return error_invalid("the tensor of targets");
    if (!coh_is_valid(s->predictions))
        return error_invalid("the tensor of predictions");
    if (coh_rank(s->targets) == 0 || coh_rank(s->predictions) == 0)
        return coh_fail(COH_ERROR_SHAPE, "targets and predictions need an axis of rows");
    if (coh_dtype_of(s->predictions) != COH_FLOAT32)
        s->predictions = as_float(s->predictions);
    return coh_is_valid(s->predictions) ? COH_OK : error_pending();
}

static coh_status mismatch(const samples *s, const char *advice) {
    const coh_shape targets = coh_shape_of(s->targets), predictions = coh_shape_of(s->predictions);
    return coh_fail(COH_ERROR_SHAPE, "targets of shape %s do not fit predictions of shape %s%s",
                    describe_shape(&targets).text, describe_shape(&predictions).text, advice);
}

/* Adds or drops a last axis of length 1 where that gives both one rank, and makes the targets
 * float32. */
static void samples_match_ranks(samples *s) {
    s->targets = as_float(s->targets);
    const int target_rank = coh_rank(s->targets), rank = coh_rank(s->predictions);
    if (target_rank == rank + 1 && coh_dim(s->targets, -1) == 1) {
        if (rank == 1)
            s->predictions = coh_expand_dims(s->predictions, -1);
        else
            s->targets = coh_squeeze(s->targets, -1);
    } else if (rank == target_rank + 1 && coh_dim(s->predictions, -1) == 1) {
        if (target_rank == 1)
            s->targets = coh_expand_dims(s->targets, -1);
        else
            s->predictions = coh_squeeze(s->predictions, -1);
    }
}

static bool same_shape(coh_tensor a, coh_tensor b) {
    const coh_shape first = coh_shape_of(a), second = coh_shape_of(b);
    return shape_equal(&first, &second);
}

coh_status samples_match_shapes(samples *s) {
    const error_mark mark = error_mark_now();
    const samples given = *s;
    samples_match_ranks(s);
    TRY(error_since(mark));
    if (!same_shape(s->targets, s->predictions))
        return mismatch(&given, samples_target_kind(&given) == TARGETS_SPARSE
                                    ? "; class numbers need a sparse loss or metric"
                                    : "");
    /* Without this axis, a mean over the last one would mix the rows. */
    if (coh_rank(s->targets) == 1) {
        s->targets = coh_expand_dims(s->targets, -1);
        s->predictions = coh_expand_dims(s->predictions, -1);
    }
    return error_since(mark);
}

coh_status samples_match_labels(samples *s, int axis) {
    const coh_shape predictions = coh_shape_of(s->predictions), targets = coh_shape_of(s->targets);
    TRY(shape_resolve_axis("the classes", &predictions, predictions.rank, &axis));
    if (axis == 0)
        return mismatch(s, ", which have no axis of classes");
    const coh_shape wanted = shape_remove(&predictions, axis);
    const coh_shape with_unit_axis = shape_insert(&wanted, axis, 1);
    if (shape_equal(&targets, &with_unit_axis))
        s->targets = coh_squeeze(s->targets, axis);
    else if (shape_equal(&targets, &predictions))
        return mismatch(s, "; one-hot targets need a loss or metric that is not sparse");
    else if (!shape_equal(&targets, &wanted))
        return mismatch(s, "; each vector of predictions needs one class number");
    return coh_is_valid(s->targets) ? COH_OK : error_pending();
}

target_kind samples_target_kind(const samples *s) {
    if (coh_rank(s->predictions) == 1 || coh_dim(s->predictions, -1) == 1)
        return TARGETS_BINARY;
    if (coh_rank(s->targets) < coh_rank(s->predictions) || coh_dim(s->targets, -1) == 1)
        return TARGETS_SPARSE;
    return TARGETS_CATEGORICAL;
}

/* Weights line up with the values' leading axes. */
static coh_status align_weights(coh_tensor values, coh_tensor *weights) {
    if (!coh_is_valid(*weights))
        return error_invalid("the tensor of sample weights");
    const coh_shape wanted = coh_shape_of(values), given = coh_shape_of(*weights);
    for (int axis = 0; axis < given.rank; axis++)
        if (given.dims[axis] != (axis < wanted.rank ? wanted.dims[axis] : 1) &&
            (axis == 0 || given.dims[axis] != 1))
            return coh_fail(COH_ERROR_SHAPE,
                            "sample weights of shape %s do not fit values of shape %s",
                            describe_shape(&given).text, describe_shape(&wanted).text);
    *weights = as_float(*weights);
    if (given.rank == 0)
        *weights = coh_broadcast_to(*weights, wanted);
    for (int rank = coh_rank(*weights); rank > wanted.rank; rank--)
        *weights = coh_squeeze(*weights, -1);
    for (int rank = coh_rank(*weights); rank < wanted.rank; rank++)
        *weights = coh_expand_dims(*weights, -1);
    return coh_is_valid(*weights) ? COH_OK : error_pending();
}

coh_status scores_restrict(scores *scored, coh_tensor mask) {
    if (!is_given(mask))
        return COH_OK;
    const error_mark mark = error_mark_now();
    if (align_weights(scored->values, &mask) == COH_OK) {
        mask = coh_broadcast_to(coh_cast(mask, COH_BOOL), coh_shape_of(scored->values));
        scored->mask = is_given(scored->mask) ? coh_logical_and(scored->mask, mask) : mask;
    }
    error_add_context(mark, "the output's mask");
    return error_since(mark);
}

coh_status scores_weights(const scores *scored, coh_tensor sample_weights, coh_tensor *weights) {
    *weights = sample_weights;
    if (is_given(*weights))
        TRY(align_weights(scored->values, weights));
    if (!is_given(scored->mask))
        return COH_OK;
    const coh_tensor counts = as_float(scored->mask);
    *weights = is_given(*weights) ? coh_mul(*weights, counts) : counts;
    return coh_is_valid(*weights) ? COH_OK : error_pending();
}

coh_status custom_score_call(const custom_score *custom, samples *s, scores *scored) {
    const error_mark mark = error_mark_now();
    samples_match_ranks(s);
    TRY(error_since(mark));
    const coh_tensor values = custom->function(s->targets, s->predictions, custom->user);
    if (!coh_is_valid(values))
        return error_invalid("the function's result");
    const coh_shape shape = coh_shape_of(values);
    /* A function that reduced the rows itself would see only its replica's share. */
    if (shape.rank == 0 || shape.dims[0] != coh_dim(s->predictions, 0))
        return coh_fail(COH_ERROR_SHAPE,
                        "the function must give a value for each row, not shape %s",
                        describe_shape(&shape).text);
    scored->values = as_float(values);
    return error_since(mark);
}

void custom_score_release(const custom_score *custom) {
    if (custom->release)
        custom->release(custom->user);
}
