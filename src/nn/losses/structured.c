/* The losses that look at whole images, whole sequences or pairs of rows. */
#include "base/options.h"
#include "graph/scan.h"
#include "nn/arithmetic.h"
#include "nn/formulas.h"
#include "nn/losses/loss.h"

#include <cohort/replica.h>

DEFINE_OPTIONS(overlap, COH_OVERLAP_DEFAULTS);
DEFINE_OPTIONS(circle, COH_CIRCLE_DEFAULTS);

/* Stands for the logarithm of zero, which would make gradients NaN. */
#define LOG_ZERO (-1e30)

enum { DICE, TVERSKY, CIRCLE };

/* Dice and Tversky */

static coh_tensor overlap_sum(coh_tensor x, coh_axes axes) {
    return axes.count < 0 ? coh_all_reduce(COH_REDUCE_SUM, sum_of_all(x)) : coh_sum(x, axes);
}

/* Dice's loss is Tversky's with both weights at a half, but for the size of epsilon. */
static coh_status score_overlap(const coh_loss *self, samples *s, scores *scored) {
    const loss_settings *settings = &self->settings;
    const bool is_dice = self->kind == &structured_losses[DICE];
    TRY(samples_match_shapes(s));
    const coh_tensor y = s->targets, p = s->predictions;
    const coh_axes axes = settings->axes;
    const coh_tensor both = overlap_sum(coh_mul(y, p), axes);
    const coh_tensor extra = coh_sub(overlap_sum(p, axes), both);
    const coh_tensor missed = coh_sub(overlap_sum(y, axes), both);
    const coh_tensor wrong = coh_add(times(extra, is_dice ? 0.5 : settings->alpha),
                                     times(missed, is_dice ? 0.5 : settings->beta));
    const coh_tensor all = plus(coh_add(both, wrong), is_dice ? KERAS_EPSILON / 2 : KERAS_EPSILON);
    scored->values = one_minus(coh_div(both, all));
    const coh_shape shape = coh_shape_of(p);
    scored->is_one_value = axes.count < 0;
    if (scored->is_one_value)
        scored->values = coh_broadcast_to(scored->values, shape_remove(&shape, shape.rank - 1));
    for (int i = 0; i < axes.count; i++)
        if (axes.axes[i] == 0 || axes.axes[i] == -shape.rank)
            return coh_fail(COH_ERROR_UNSUPPORTED, "an overlap must be of all axes or within rows");
    return COH_OK;
}

static void map_dice(config *c, loss_settings *settings) {
    config_int_list(c, "axis", settings->axes.axes, &settings->axes.count, COH_MAX_RANK);
}

static void map_tversky(config *c, loss_settings *settings) {
    config_number(c, "alpha", &settings->alpha);
    config_number(c, "beta", &settings->beta);
    map_dice(c, settings);
}

/* Circle */

/* The logarithm of the sum of the chosen pairs' exponentials. */
static coh_tensor pair_sum(coh_tensor chosen, coh_tensor weights, coh_tensor distances) {
    const coh_tensor terms = coh_mul(coh_relu(weights), distances);
    return coh_logsumexp(coh_where(chosen, terms, coh_scalar(LOG_ZERO)), COH_AXES(1));
}

/* Each of this replica's rows is paired with all rows of the global batch. */
static coh_status score_circle(const coh_loss *self, samples *s, scores *scored) {
    const double gamma = self->settings.gamma, margin = self->settings.margin;
    if (coh_rank(s->predictions) != 2)
        return coh_fail(COH_ERROR_SHAPE, "it needs predictions of shape (batch, features)");
    TRY(samples_match_labels(s, -1));
    const coh_tensor labels = coh_cast(s->targets, COH_INT32), all = coh_all_gather(labels, 0);
    const coh_tensor distances = coh_relu(one_minus(
        coh_matmul_transposed(s->predictions, coh_all_gather(s->predictions, 0), false, true)));
    const coh_tensor is_alike = coh_equal(coh_expand_dims(labels, 1), all);
    coh_tensor is_partner = is_alike;
    if (self->settings.remove_diagonal) {
        const coh_tensor before = coh_cast(coh_rows_before(), COH_INT32);
        const coh_tensor own = coh_expand_dims(coh_add(coh_range(coh_dim(labels, 0)), before), 1);
        is_partner = coh_logical_and(is_alike, coh_not_equal(own, coh_range(coh_dim(all, 0))));
    }
    const coh_tensor near =
        pair_sum(is_partner, plus(distances, margin), times(plus(distances, -margin), gamma));
    const coh_tensor far = pair_sum(coh_logical_not(is_alike), plus(coh_neg(distances), 1 + margin),
                                    times(plus(distances, margin - 1), -gamma));
    scored->values = coh_softplus(coh_add(near, far));
    scored->mask = coh_greater(scored->values, coh_scalar(0));
    return COH_OK;
}

static void map_circle(config *c, loss_settings *settings) {
    config_number(c, "gamma", &settings->gamma);
    config_number(c, "margin", &settings->margin);
    config_bool(c, "remove_diagonal", &settings->remove_diagonal);
}

/* Connectionist temporal classification. A row's states are its labels with a blank before, between
 * and after them. The forward algorithm carries the log-probability of having reached each. */

enum { REACHED, EMITTED, MAY_SKIP, NOWHERE };

static coh_tensor shifted_by(const coh_tensor *in, int64_t places) {
    const coh_tensor parts[] = {coh_slice(in[NOWHERE], 1, 0, places),
                                coh_slice(in[REACHED], 1, 0, -places)};
    return coh_concatenate(parts, 2, 1);
}

static coh_tensor log_add(coh_tensor a, coh_tensor b) {
    const coh_tensor most = coh_stop_gradient(coh_maximum(a, b));
    return coh_add(most, coh_log(coh_add(coh_exp(coh_sub(a, most)), coh_exp(coh_sub(b, most)))));
}

static coh_tensor ctc_step(const coh_tensor *in, coh_tensor *states, const void *user) {
    (void)user;
    const coh_tensor skipped = coh_where(in[MAY_SKIP], shifted_by(in, 2), in[NOWHERE]);
    const coh_tensor before = log_add(log_add(in[REACHED], shifted_by(in, 1)), skipped);
    return states[0] = coh_add(before, in[EMITTED]);
}

static coh_status score_ctc(const coh_loss *self, samples *s, scores *scored) {
    if (coh_rank(s->targets) != 2 || coh_rank(s->predictions) != 3 || coh_dim(s->targets, 1) < 1)
        return coh_fail(COH_ERROR_SHAPE, "it needs labels of shape (batch, length) and logits of "
                                         "shape (batch, steps, classes)");
    const coh_shape shape = coh_shape_of(s->predictions);
    const int64_t rows = shape.dims[0], count = 2 * coh_dim(s->targets, 1) + 1;
    coh_tensor labels = s->targets, counted = {0};
    TRY(loss_index_labels(self, &labels, shape.dims[2], &counted));
    const coh_tensor pairs = coh_stack((coh_tensor[]){coh_zeros_like(labels), labels}, 2, 2);
    const coh_tensor states = coh_pad(coh_reshape(pairs, COH_SHAPE(rows, count - 1)), 1, 0, 1, 0);
    const coh_tensor picks =
        coh_broadcast_to(coh_expand_dims(states, 1), COH_SHAPE(rows, shape.dims[1], count));
    const coh_tensor places = coh_range(count);
    const coh_tensor nowhere = coh_full(COH_FLOAT32, COH_SHAPE(rows, count), LOG_ZERO);
    const scan_input inputs[] = {
        {SCAN_STATE, coh_where(coh_equal(places, coh_scalar(0)), coh_scalar(0), nowhere)},
        {SCAN_SEQUENCE, coh_take_along_axis(coh_log_softmax(s->predictions, 2), picks, 2)},
        {SCAN_PER_ROW, coh_not_equal(states, coh_pad(coh_slice(states, 1, 0, -2), 1, 2, 0, 0))},
        {SCAN_PER_ROW, nowhere}};
    coh_tensor reached, each_step;
    TRY(scan(&(scan_request){inputs, COUNT_OF(inputs), .step = ctc_step}, &reached, &each_step));

    const coh_tensor is_label = coh_cast(coh_not_equal(labels, coh_scalar(0)), COH_INT32);
    const coh_tensor last = times(coh_sum(is_label, COH_KEPT_AXES(1)), 2);
    const coh_tensor is_end =
        coh_logical_or(coh_equal(places, last), coh_equal(plus(places, 1), last));
    scored->values = coh_neg(coh_logsumexp(coh_where(is_end, reached, nowhere), COH_AXES(1)));
    return coh_check(coh_logical_not(coh_greater(scored->values, coh_scalar(-LOG_ZERO / 2))),
                     scored->values, COH_ERROR_DATA,
                     "a row has too few steps for its labels: each takes one, and a repeat two");
}

/* clang-format off */
const loss_class structured_losses[] = {
    {"Dice", "dice", NULL, score_overlap, map_dice, NULL, TAKES_PROBABILITIES,
     .defaults = {.axes.count = -1}},
    {"Tversky", "tversky", NULL, score_overlap, map_tversky, NULL, TAKES_PROBABILITIES,
     .defaults = {COH_OVERLAP_DEFAULTS, .axes.count = -1}},
    {"Circle", "circle", NULL, score_circle, map_circle, .defaults = {COH_CIRCLE_DEFAULTS}},
    {"CTC", "ctc", .score = score_ctc},
    {0},
};
/* clang-format on */

static coh_loss *new_overlap(int index, const coh_overlap_options *options) {
    const coh_overlap_options full = overlap_options(options);
    coh_axes axes = full.axis.count ? full.axis : COH_ALL_AXES;
    axes.keep_dims = false;
    return loss_new(&structured_losses[index], (loss_settings){.reduction = full.reduction,
                                                               .axes = axes,
                                                               .alpha = full.alpha,
                                                               .beta = full.beta});
}

coh_loss *coh_dice_with(const coh_overlap_options *options) {
    return new_overlap(DICE, options);
}

coh_loss *coh_tversky_with(const coh_overlap_options *options) {
    return new_overlap(TVERSKY, options);
}

coh_loss *coh_circle_with(const coh_circle_options *options) {
    const coh_circle_options full = circle_options(options);
    return loss_new(&structured_losses[CIRCLE],
                    (loss_settings){.reduction = full.reduction,
                                    .gamma = full.gamma,
                                    .margin = full.margin,
                                    .remove_diagonal = full.remove_diagonal});
}

DEFINE_PLAIN_LOSS(ctc);
