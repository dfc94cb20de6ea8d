/* How many rows each class has, and which classes a classifier takes for which. */
#include "tabular/binding/binding.h"

#include "base/error.h"

#include <cohort/train.h>

int64_t coh_confusion_class_count(const coh_model *model) {
    if (coh_model_output_count(model) != 1)
        return 0;
    const coh_shape shape = coh_model_output_spec(model, 0).shape;
    const int64_t units = shape.rank == 2 ? shape.dims[1] : shape.rank == 1;
    const label_use use = label_use_of(model, 0);
    if (use == LABEL_BINARY)
        return units == 1 ? 2 : 0;
    return (use == LABEL_SPARSE || use == LABEL_CATEGORICAL) && units > 1 ? units : 0;
}

typedef struct tally {
    coh_model *model;
    int columns[COH_MAX_COLUMNS + 2];
    int64_t classes;
    bool predicts; /* so that there is a count for each pair of classes */
    int64_t *counts;
} tally;

static int64_t place_of_greatest(const float *values, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

/* Gives -1 for a class that the loss ignores. */
static int64_t true_class(const tally *self, const float *labels, int64_t row) {
    const label_use use = label_use_of(self->model, 0);
    if (use == LABEL_CATEGORICAL)
        return place_of_greatest(labels + row * self->classes, self->classes);
    if (use == LABEL_BINARY)
        return labels[row] > 0.5F;
    return labels[row] >= 0 && labels[row] < (float)self->classes ? (int64_t)labels[row] : -1;
}

static coh_status add_batch(const tally *self, coh_iterator *iterator) {
    coh_tensor batch[COH_MAX_COLUMNS], inputs[COH_MAX_COLUMNS], output;
    TRY(coh_next(iterator, batch));
    const int input_count = coh_model_input_count(self->model);
    for (int i = 0; i < input_count; i++)
        inputs[i] = batch[self->columns[i]];
    const coh_tensor target = batch[self->columns[input_count]];
    if (self->predicts)
        TRY(coh_predict_on_batch(self->model, inputs, &output));
    const float *labels = coh_data(coh_cast(target, COH_FLOAT32));
    const float *scores = self->predicts ? coh_data(coh_cast(output, COH_FLOAT32)) : labels;
    if (!scores || !labels)
        return error_pending();

    const int64_t rows = coh_dim(target, 0), classes = self->classes;
    const label_use use = label_use_of(self->model, 0);
    if (coh_size(target) != rows * (use == LABEL_CATEGORICAL ? classes : 1))
        return coh_fail(COH_ERROR_SHAPE, "the labels do not suit the loss");
    const float threshold = model_output_may_be_probabilities(self->model, 0) ? 0.5F : 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t truth = true_class(self, labels, row);
        if (truth >= 0 && !self->predicts)
            self->counts[truth]++;
        else if (truth >= 0)
            self->counts[truth * classes +
                         (use == LABEL_BINARY
                              ? scores[row] > threshold
                              : place_of_greatest(scores + row * classes, classes))]++;
    }
    return COH_OK;
}

static coh_status add_all(tally *self, coh_dataset *data) {
    const int input_count = coh_model_input_count(self->model);
    if (input_count > COH_MAX_COLUMNS || !coh_dataset_batch_size(data) ||
        coh_dataset_cardinality(data) == COH_ENDLESS)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "counting classes needs batches that end, and %d inputs at most",
                        COH_MAX_COLUMNS);
    const char *inputs[COH_MAX_COLUMNS] = {0}, *output = coh_model_output_name(self->model, 0);
    for (int i = 0; i < input_count; i++)
        inputs[i] = coh_model_input_name(self->model, i);
    TRY(coh_dataset_match(data, inputs, input_count, &output, 1, self->columns));
    coh_iterator *iterator = coh_iterate(data);
    coh_status status = iterator ? COH_OK : error_pending();
    while (status == COH_OK)
        status = IN_SCOPE(add_batch(self, iterator));
    return status == COH_END ? COH_OK : status;
}

coh_tensor coh_confusion_matrix(coh_model *model, coh_dataset *data) {
    tally self = {.model = model, .classes = coh_confusion_class_count(model), .predicts = true};
    if (!model || !data)
        error_invalid(model ? "the dataset" : "the model");
    else if (!self.classes)
        coh_fail(COH_ERROR_ARGUMENT, "confusion_matrix: the model is not compiled as a classifier "
                                     "with one label for each row");
    else
        self.counts = memory_new(self.classes * self.classes, sizeof *self.counts);
    const coh_scope scope = coh_scope_begin();
    coh_tensor matrix = {0};
    if (self.counts && add_all(&self, data) == COH_OK)
        matrix = coh_tensor_from(COH_INT64, COH_SHAPE(self.classes, self.classes), self.counts);
    memory_free(self.counts);
    return coh_scope_return(scope, matrix);
}

coh_numbers coh_balanced_class_weights(coh_model *model, coh_dataset *data) {
    tally self = {.model = model, .classes = coh_confusion_class_count(model)};
    if (!model || !data)
        error_invalid(model ? "the dataset" : "the model");
    else if (!self.classes)
        coh_fail(COH_ERROR_ARGUMENT, "class weights need a classifier with one label for each row");
    else
        self.counts = memory_new(self.classes, sizeof *self.counts);
    double *weights = self.counts ? scoped_memory(self.classes, sizeof *weights) : NULL;
    const bool is_counted = weights && IN_SCOPE(add_all(&self, data)) == COH_OK;
    double rows = 0, present = 0;
    for (int64_t i = 0; is_counted && i < self.classes; i++) {
        rows += (double)self.counts[i];
        present += self.counts[i] > 0;
    }
    for (int64_t i = 0; is_counted && i < self.classes; i++)
        weights[i] = self.counts[i] ? rows / present / (double)self.counts[i] : 1;
    memory_free(self.counts);
    return is_counted ? (coh_numbers){(int)self.classes, weights} : (coh_numbers){0};
}
