/* The C side of test_training.py: reads a JSON list of cases, and prints a list of their results.
 */
#include "nn/keras/values.h"
#include "nn/metrics/metric.h"
#include "nn/optimizers/optimizer.h"
#include "nn/optimizers/schedule.h"

#include <cohort/cohort.h>

#include <stdlib.h>
#include <string.h>

enum { MOST = 8 };

static coh_strategy *strategy;
static refusals refused;

static int length(json_object *list) {
    return (int)json_object_array_length(list);
}

static coh_tensor tensor_at(json_object *list, int index) {
    return value_to_tensor(json_object_array_get_idx(list, index), COH_NO_DTYPE);
}

/* A batch is targets, predictions and perhaps sample weights. */
static void run_batch(coh_function_body body, void *user, json_object *batch, int outputs,
                      coh_tensor *results) {
    coh_tensor inputs[MOST];
    for (int i = 0; i < length(batch); i++)
        inputs[i] = coh_strategy_split(strategy, tensor_at(batch, i));
    coh_function *function =
        coh_trace(body, .inputs = length(batch), .outputs = outputs, .user = user);
    coh_strategy_run(strategy, function, inputs, results);
}

typedef struct scoring {
    void *scorer;
    const char *activation;
    bool weighted;
} scoring;

static coh_tensor activated(const scoring *how, coh_tensor x) {
    if (!how->activation)
        return x;
    return strcmp(how->activation, "softmax") == 0 ? coh_softmax(x, -1) : coh_sigmoid(x);
}

static void loss_step(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const scoring *how = user;
    coh_tape *tape = coh_tape_begin();
    outputs[0] = coh_loss_call(how->scorer, inputs[0], activated(how, inputs[1]),
                               .sample_weight = how->weighted ? inputs[2] : (coh_tensor){0});
    outputs[1] = coh_gradient(tape, outputs[0], inputs[1]);
}

static void run_loss(json_object *task, json_object *result) {
    json_object *batch = json_member(task, "batch");
    scoring how = {loss_from_json(json_member(task, "config"), &refused),
                   json_text(json_member(task, "activation")), length(batch) > 2};
    if (!how.scorer)
        return;
    coh_tensor outputs[2];
    run_batch(loss_step, &how, batch, 2, outputs);
    json_put(result, "value",
             value_from_tensor(coh_strategy_reduce(strategy, COH_REDUCE_SUM, outputs[0])));
    json_put(result, "gradient", value_from_tensor(coh_strategy_gather(strategy, outputs[1], 0)));
    json_put(result, "config", loss_to_json(how.scorer));
}

static void metric_step(const coh_tensor *inputs, coh_tensor *outputs, void *user) {
    const scoring *how = user;
    (void)outputs;
    coh_metric_update(how->scorer, inputs[0], inputs[1],
                      .sample_weight = how->weighted ? inputs[2] : (coh_tensor){0});
}

static void run_metric(json_object *task, json_object *result) {
    json_object *batches = json_member(task, "batches");
    coh_metric *metric = metric_from_json(json_member(task, "config"), &refused);
    if (!metric)
        return;
    for (int i = 0; i < length(batches); i++) {
        json_object *batch = json_object_array_get_idx(batches, i);
        run_batch(metric_step, &(scoring){metric, NULL, length(batch) > 2}, batch, 0, NULL);
    }
    json_put(result, "value", json_object_new_double(coh_metric_result(metric)));
    json_put(result, "values", value_from_tensor(coh_metric_results(metric)));
    json_put(result, "config", metric_to_json(metric));
}

static void run_schedule(json_object *task, json_object *result) {
    const coh_schedule *schedule = schedule_from_json(json_member(task, "config"), &refused);
    if (!schedule)
        return;
    json_object *steps = json_member(task, "steps"), *rates = json_object_new_array();
    for (int i = 0; i < length(steps); i++)
        json_append(rates, value_from_tensor(coh_schedule_call(schedule, tensor_at(steps, i))));
    json_put(result, "value", rates);
    json_put(result, "config", schedule_to_json(schedule));
}

typedef struct updating {
    coh_optimizer *optimizer;
    coh_tensor weights[MOST];
    int count;
} updating;

/* Each replica brings its share of the gradients. */
static void optimizer_step(const coh_tensor *gradients, coh_tensor *outputs, void *user) {
    const updating *how = user;
    coh_tensor shares[MOST];
    (void)outputs;
    for (int i = 0; i < how->count; i++)
        shares[i] = coh_sum(gradients[i], COH_AXES(0));
    coh_apply_gradients(how->optimizer, shares, how->weights, how->count);
}

static void run_optimizer(json_object *task, json_object *result) {
    json_object *weights = json_member(task, "weights"), *steps = json_member(task, "gradients");
    updating how = {optimizer_from_json(json_member(task, "config"), &refused),
                    .count = length(weights)};
    if (!how.optimizer)
        return;
    for (int i = 0; i < how.count; i++)
        how.weights[i] = coh_variable(tensor_at(weights, i),
                                      .name = json_text(json_item(json_member(task, "names"), i)));
    if (json_member(task, "undecayed"))
        coh_optimizer_exclude_from_weight_decay(how.optimizer, json_member_text(task, "undecayed"));
    for (int step = 0; step < length(steps); step++)
        run_batch(optimizer_step, &how, json_object_array_get_idx(steps, step), 0, NULL);

    json_object *values = json_object_new_array();
    for (int i = 0; i < how.count; i++)
        json_append(values, value_from_tensor(how.weights[i]));
    for (int i = 0; i < coh_optimizer_variable_count(how.optimizer); i++)
        json_append(values, value_from_tensor(coh_optimizer_variable(how.optimizer, i)));
    json_put(result, "value", values);
    json_put(result, "config", optimizer_to_json(how.optimizer));
}

static void run_fit(json_object *task, json_object *result) {
    coh_strategy_enter(strategy);
    coh_model *model = coh_model_load(json_text(json_member(task, "model")));
    coh_strategy_exit(strategy);
    coh_dataset *data = coh_batch(coh_load(json_text(json_member(task, "data")), NULL),
                                  json_object_get_int(json_member(task, "batch_size")));
    json_object *given = json_member(task, "class_weight");
    double weights[MOST];
    const int classes = given ? length(given) : 0;
    for (int i = 0; i < classes; i++)
        weights[i] = json_object_get_double(json_object_array_get_idx(given, i));
    coh_fit(model, data, .epochs = 2, .validation_data = data, .class_weight = {classes, weights});
    coh_model_save(model, json_text(json_member(task, "output")));
    const coh_logs *logs = coh_history(model, -1);
    for (int i = 0; i < coh_logs_count(logs); i++)
        json_put(result, coh_logs_name(logs, i), json_object_new_double(coh_logs_value(logs, i)));
}

/* What the C constructors make, in the order of test_constructors. */
static void run_constructors(json_object *task, json_object *result) {
    (void)task;
    const coh_optimizer *optimizers[] = {
        coh_sgd(),
        coh_adam(),
        coh_adamw(),
        coh_rmsprop(),
        coh_adagrad(),
        coh_sgd(.learning_rate = 0.5, .momentum = 0.25, .nesterov = true, .clipnorm = 2),
        coh_adam(.beta_1 = 0.5, .beta_2 = 0.75, .epsilon = 0.125, .amsgrad = true, .clipvalue = 2),
        coh_adamw(.weight_decay = 0, .global_clipnorm = 2, .gradient_accumulation_steps = 3),
        coh_rmsprop(.rho = 0.5, .momentum = 0.25, .centered = true, .weight_decay = 0.125),
        coh_adagrad(.initial_accumulator_value = 0.5, .use_ema = true, .ema_momentum = 0.75,
                    .ema_overwrite_frequency = 4),
    };
    const coh_schedule *schedules[] = {
        coh_exponential_decay(0.5, 10, 0.25, .staircase = true),
        coh_inverse_time_decay(0.5, 10, 0.25),
        coh_polynomial_decay(0.5, 10),
        coh_polynomial_decay(0.5, 10, .end_learning_rate = 0, .power = 2, .cycle = true),
        coh_cosine_decay(0.5, 10),
        coh_cosine_decay(0, 10, .alpha = 0.25, .warmup_target = 0.5, .warmup_steps = 3),
        coh_cosine_decay_restarts(0.5, 10),
        coh_cosine_decay_restarts(0.5, 10, .t_mul = 1, .m_mul = 0.75, .alpha = 0.25),
        coh_piecewise_constant_decay((int64_t[]){3, 7}, (double[]){1, 0.5, 0.25}, 2),
    };
    const coh_loss *losses[] = {
        coh_sparse_categorical_crossentropy(),
        coh_sparse_categorical_crossentropy(.from_logits = true, .ignore_class = 0),
        coh_categorical_crossentropy(.label_smoothing = 0.25, .axis = 1),
        coh_binary_crossentropy(.from_logits = true, .reduction = COH_SUM),
        coh_mean_squared_error(.reduction = COH_MEAN_WITH_SAMPLE_WEIGHT),
        coh_mean_absolute_error(),
        coh_huber(.delta = 2),
    };
    const coh_metric *metrics[] = {
        coh_accuracy(),
        coh_binary_accuracy(.threshold = 0, .name = "sign"),
        coh_categorical_accuracy(),
        coh_sparse_categorical_accuracy(),
        coh_top_k_categorical_accuracy(),
        coh_sparse_top_k_categorical_accuracy(.k = 2),
        coh_precision(),
        coh_recall(.threshold = 0.25, .top_k = 2, .class_id = 0),
        coh_auc(),
        coh_auc(.thresholds = COH_NUMBERS(0.25, 0.75), .curve = COH_PR,
                .summation_method = COH_MINORING, .multi_label = true, .from_logits = true),
        coh_root_mean_squared_error(),
        coh_loss_metric(coh_mean_absolute_error()),
        coh_loss_metric(coh_binary_crossentropy(.from_logits = true)),
    };
    if (coh_error_status() != COH_OK)
        return;
    json_object *configs = json_object_new_array();
    for (size_t i = 0; i < COUNT_OF(optimizers); i++)
        json_append(configs, optimizer_to_json(optimizers[i]));
    for (size_t i = 0; i < COUNT_OF(schedules); i++)
        json_append(configs, schedule_to_json(schedules[i]));
    for (size_t i = 0; i < COUNT_OF(losses); i++)
        json_append(configs, loss_to_json(losses[i]));
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        json_append(configs, metric_to_json(metrics[i]));
    json_put(result, "configs", configs);
}

/* The same for test_stock_parts.py. */
static void run_more_constructors(json_object *task, json_object *result) {
    (void)task;
    const coh_optimizer *optimizers[] = {
        coh_nadam(),
        coh_adamax(),
        coh_lamb(),
        coh_lion(),
        coh_adadelta(),
        coh_ftrl(),
        coh_schedule_free_adamw(),
        coh_adafactor(),
        coh_muon(.exclude_layers = "head, ^out"),
    };
    const coh_loss *losses[] = {
        coh_mean_absolute_percentage_error(),
        coh_mean_squared_logarithmic_error(),
        coh_log_cosh(),
        coh_poisson(),
        coh_hinge(),
        coh_squared_hinge(),
        coh_categorical_hinge(),
        coh_kl_divergence(),
        coh_ctc(),
        coh_cosine_similarity(),
        coh_dice(),
        coh_circle(),
        coh_generalized_crossentropy(),
        coh_binary_focal_crossentropy(),
        coh_sparse_categorical_focal_crossentropy(),
        coh_categorical_focal_crossentropy(.class_alphas = COH_NUMBERS(0.25, 0.5)),
        coh_tversky(.axis = COH_AXES(1, 2), .alpha = 0.25),
    };
    const coh_metric *metrics[] = {
        coh_true_positives(),
        coh_false_positives(),
        coh_true_negatives(),
        coh_false_negatives(.thresholds = COH_NUMBERS(0.25, 0.5)),
        coh_f_score(),
        coh_f_score(COH_MACRO, 2, 0.5),
        coh_r2_score(),
        coh_cosine_similarity_metric(),
        coh_pearson_correlation(),
        coh_concordance_correlation(),
        coh_precision_at_recall(0.5),
        coh_recall_at_precision(0.5),
        coh_sensitivity_at_specificity(0.5),
        coh_specificity_at_sensitivity(0.5),
        coh_binary_iou(),
        coh_mean_iou(3, .target_class_ids = COH_NUMBERS(0, 2)),
    };
    if (coh_error_status() != COH_OK)
        return;
    json_object *configs = json_object_new_array();
    for (size_t i = 0; i < COUNT_OF(optimizers); i++)
        json_append(configs, optimizer_to_json(optimizers[i]));
    for (size_t i = 0; i < COUNT_OF(losses); i++)
        json_append(configs, loss_to_json(losses[i]));
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        json_append(configs, metric_to_json(metrics[i]));
    json_put(result, "configs", configs);
}

int main(int argc, char **argv) {
    static const struct {
        const char *kind;
        void (*run)(json_object *task, json_object *result);
    } runners[] = {{"loss", run_loss},
                   {"metric", run_metric},
                   {"schedule", run_schedule},
                   {"optimizer", run_optimizer},
                   {"fit", run_fit},
                   {"constructors", run_constructors},
                   {"more constructors", run_more_constructors}};
    json_object *tasks = argc == 2 ? json_object_from_file(argv[1]) : NULL;
    if (!tasks)
        return 2;
    json_object *results = json_object_new_array();
    for (int i = 0; i < length(tasks) && coh_error_status() == COH_OK; i++) {
        json_object *task = json_object_array_get_idx(tasks, i), *result = json_object_new_object();
        const coh_scope scope = coh_scope_begin();
        const int replicas = json_object_get_int(json_member(task, "replicas"));
        strategy = coh_mirrored_strategy(.replicas = replicas ? replicas : 1 + i % 4);
        for (size_t r = 0; r < COUNT_OF(runners); r++)
            if (strcmp(runners[r].kind, json_text(json_member(task, "kind"))) == 0)
                runners[r].run(task, result);
        coh_scope_end(scope);
        json_append(results, result);
        if (refusals_raise(&refused) != COH_OK || coh_error_status() != COH_OK)
            fprintf(stderr, "%s: %s\n", json_object_to_json_string(json_member(task, "config")),
                    coh_error_message());
    }
    puts(json_object_to_json_string(results));
    json_object_put(results);
    json_object_put(tasks);
    refusals_free(&refused);
    return coh_error_status() != COH_OK;
}
