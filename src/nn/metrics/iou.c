/* Intersection over union. The tally has, for each class, the weight of the cells that have it in
 * both target and prediction, and then that of the cells that have it in either. */
#include "base/options.h"
#include "nn/metrics/metric.h"
#include "tensor/shape.h"

#include <math.h>

DEFINE_OPTIONS(mean_iou, COH_MEAN_IOU_DEFAULTS);
DEFINE_OPTIONS(binary_iou, COH_BINARY_IOU_DEFAULTS);

/* A class's variant is a set of these. */
enum { HAS_IDS = 1, ONE_HOT = 2, BINARY = 4 };

static int class_count(const coh_metric *self) {
    return self->kind->variant & BINARY ? 2 : self->iou.num_classes;
}

static double threshold_of(const coh_metric *self) {
    return isnan(self->threshold) ? binary_iou_options(NULL).threshold : self->threshold;
}

/* Leaves class numbers in the targets and the values, and masks the cells that do not count. */
static coh_status score_iou(const coh_metric *self, samples *s, scores *scored) {
    const iou_settings *iou = &self->iou;
    const bool is_binary = self->kind->variant & BINARY;
    if (is_binary)
        s->predictions = coh_greater_equal(s->predictions, coh_scalar(threshold_of(self)));
    const coh_tensor given[] = {s->targets, s->predictions};
    const bool is_sparse[] = {is_binary || iou->sparse_y_true, is_binary || iou->sparse_y_pred};
    coh_tensor classes[2];
    for (int i = 0; i < 2; i++)
        classes[i] =
            is_sparse[i] ? coh_cast(given[i], COH_INT32) : coh_argmax(given[i], self->axis);
    const coh_shape targets = coh_shape_of(classes[0]), predictions = coh_shape_of(classes[1]);
    if (!shape_same_size(&targets, &predictions))
        return coh_fail(COH_ERROR_SHAPE,
                        "classes of shape %s do not fit predicted ones of shape %s; for a score "
                        "for each class, set sparse_y_pred to false",
                        describe_shape(&targets).text, describe_shape(&predictions).text);
    s->targets = classes[0];
    scored->values = classes[1] = coh_reshape(classes[1], targets);
    scored->mask = coh_not_equal(classes[0], coh_full(COH_INT32, COH_SCALAR_SHAPE, self->class_id));
    for (int i = 0; i < 2; i++) {
        const coh_tensor from_first = coh_greater_equal(classes[i], coh_scalar(0));
        const coh_tensor is_known =
            coh_logical_and(from_first, coh_less(classes[i], coh_scalar(class_count(self))));
        scored->mask = coh_logical_and(scored->mask, is_known);
    }
    return COH_OK;
}

static coh_tensor sum_by_class(const coh_metric *self, const scores *scored, coh_tensor classes,
                               coh_tensor weights) {
    return coh_scatter_add(weights, coh_where(scored->mask, classes, coh_scalar(0)),
                           class_count(self));
}

static coh_tensor count_cells(const coh_metric *self, const samples *s, const scores *scored) {
    coh_tensor weights;
    if (scores_weights(scored, s->weights, &weights) != COH_OK)
        return (coh_tensor){0};
    const coh_tensor hits =
        coh_where(coh_equal(s->targets, scored->values), weights, coh_scalar(0));
    const coh_tensor both = sum_by_class(self, scored, s->targets, hits);
    const coh_tensor wanted = sum_by_class(self, scored, s->targets, weights);
    const coh_tensor wrongly = sum_by_class(self, scored, scored->values, coh_sub(weights, hits));
    return tally_pair(both, coh_add(wanted, wrongly));
}

/* Classes that have not come up are left out. */
static int64_t finish_iou(const coh_metric *self, double *both, int64_t count) {
    const number_list *ids = &self->iou.target_class_ids;
    const double *either = both + count / 2;
    double total = 0, seen = 0;
    for (int64_t i = 0; i < (ids->count ? ids->count : count / 2); i++) {
        const int64_t id = ids->count ? (int64_t)ids->items[i] : i;
        total += ratio_or_zero(both[id], either[id]);
        seen += either[id] != 0;
    }
    both[0] = ratio_or_zero(total, seen);
    return 1;
}

static void map_ids(config *c, coh_metric *self) {
    const char *key = "target_class_ids";
    number_list *ids = &self->iou.target_class_ids;
    if (!c->writing) {
        number_list_map(c, key, ids);
        return;
    }
    json_object *list = json_object_new_array();
    for (int i = 0; i < (ids->count ? ids->count : class_count(self)); i++)
        json_append(list, json_object_new_int(ids->count ? (int)ids->items[i] : i));
    config_put(c, key, list);
}

static void map_iou(config *c, coh_metric *self) {
    iou_settings *iou = &self->iou;
    const int traits = self->kind->variant;
    if (traits & HAS_IDS)
        map_ids(c, self);
    if (traits & BINARY) {
        self->threshold = threshold_of(self);
        config_number(c, "threshold", &self->threshold);
        return;
    }
    if (!c->writing)
        iou->sparse_y_true = iou->sparse_y_pred = !(traits & ONE_HOT);
    config_int(c, "num_classes", &iou->num_classes);
    config_optional_int(c, "ignore_class", &self->class_id, COH_NO_CLASS);
    if (!(traits & ONE_HOT))
        config_bool(c, "sparse_y_true", &iou->sparse_y_true);
    config_bool(c, "sparse_y_pred", &iou->sparse_y_pred);
    config_int(c, "axis", &self->axis);
}

static coh_status check_iou(const coh_metric *self) {
    const number_list *ids = &self->iou.target_class_ids;
    TRY(setting_in_range(self->name, "num_classes", class_count(self), 1, 1 << 24));
    for (int i = 0; i < ids->count; i++)
        TRY(setting_in_range(self->name, "each of target_class_ids", ids->items[i], 0,
                             class_count(self) - 1));
    return COH_OK;
}

#define IOU(TRAITS)                                                                   \
    score_iou, count_cells, finish_iou, map_iou, check_iou, true, !((TRAITS)&BINARY), \
        .variant = (TRAITS)

const metric_class iou_metrics[] = {
    {"MeanIoU", "mean_io_u", IOU(0)},
    {"IoU", "io_u", IOU(HAS_IDS)},
    {"OneHotMeanIoU", "one_hot_mean_io_u", IOU(ONE_HOT)},
    {"OneHotIoU", "one_hot_io_u", IOU(ONE_HOT | HAS_IDS)},
    {"BinaryIoU", "binary_io_u", IOU(BINARY | HAS_IDS)},
    {0},
};

static coh_metric *new_iou(const char *class_name, const char *name, coh_numbers ids) {
    coh_metric *self = metric_new(metric_class_named(class_name), name);
    return self && number_list_copy(&self->iou.target_class_ids, ids.items, ids.count) == COH_OK
               ? self
               : NULL;
}

coh_metric *coh_mean_iou_with(const coh_mean_iou_options *options) {
    const coh_mean_iou_options full = mean_iou_options(options);
    coh_metric *self =
        new_iou(full.target_class_ids.count ? "IoU" : "MeanIoU", full.name, full.target_class_ids);
    if (self) {
        self->iou.num_classes = full.num_classes;
        self->iou.sparse_y_true = full.sparse_y_true;
        self->iou.sparse_y_pred = full.sparse_y_pred;
        self->axis = full.axis;
        self->class_id = full.ignore_class;
    }
    return metric_checked(self);
}

coh_metric *coh_binary_iou_with(const coh_binary_iou_options *options) {
    const coh_binary_iou_options full = binary_iou_options(options);
    coh_metric *self = new_iou("BinaryIoU", full.name, full.target_class_ids);
    if (self)
        self->threshold = full.threshold;
    return metric_checked(self);
}
