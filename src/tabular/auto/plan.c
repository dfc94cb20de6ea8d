/* Puts the model together, and decides how it is trained. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"
#include "base/options.h"
#include "base/text.h"

#include <cohort/callbacks.h>

#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(auto, .label = NULL);

enum { MOST_CACHED_BYTES = 512 << 20, UNBALANCED = 3 };

void design_say(design *self, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    text_print_list(text, sizeof text, format, arguments);
    va_end(arguments);
    const size_t size = coh_printable(NULL, 0, text, true), used = self->description.count;
    if (LIST_RESERVE(self->description, used + size + 1) != COH_OK)
        return;
    coh_printable(self->description.items + used, size + 1, text, true);
    self->description.count += size;
}

/* Keras allows no slash in a name. It is free if no column but its own and no input has it. */
static const char *free_name(const design *self, const char *wish, int field) {
    for (int number = 1;; number++) {
        char *name = number > 1 ? memory_format("%s_%d", wish, number) : memory_copy_text(wish);
        for (char *slash = name; slash && (slash = strchr(slash, '/'));)
            *slash = '_';
        if (!scope_adopt_text(name))
            return NULL;
        const int owner = coh_table_find_column(self->table, name);
        if ((owner < 0 || owner == field) && !json_member(json_member(self->notes, "inputs"), name))
            return name;
    }
}

coh_symbol *design_input(design *self, int field, coh_spec row, const char **name) {
    coh_input_options options = {.size = sizeof options, .dtype = row.dtype};
    if (self->options.window)
        row.shape = shape_insert(&row.shape, 0, self->options.window);
    memcpy(options.shape, row.shape.dims, row.shape.rank * sizeof *options.shape);
    options.name = *name =
        free_name(self, field < 0 ? "numbers" : design_column(self, field)->name, field);
    coh_symbol *input = *name ? coh_input_with(&options) : NULL;
    return input && LIST_PUSH(self->inputs, input) == COH_OK ? input : NULL;
}

/* A column of $12 or 5% is one of numbers. Units that are mixed leave it text. */
static coh_status read_amounts(coh_table *table) {
    for (int i = 0; i < (int)table->columns.count; i++) {
        column_stats as_numbers = table->columns.items[i].stats;
        as_numbers.numbers += as_numbers.amounts;
        if (as_numbers.amounts && !table->columns.items[i].unit &&
            stats_are_numeric(&as_numbers, table->scanned))
            table_set_unit(table, i, as_numbers.unit);
    }
    return table_scan(table, true, NULL);
}

static coh_status note_units(design *self) {
    for (int i = 0; self->features && i < (int)self->table->columns.count; i++) {
        const table_column *each = design_column(self, i);
        if (!each->unit || (i != self->label && self->features[i].use == USE_NONE))
            continue;
        TRY(notes_append(json_member(self->notes, RAW_NOTES), "units", each->unit, each->name));
        design_say(self, "  \"%s\" is read without its %s\n", each->name, each->unit);
    }
    return COH_OK;
}

static coh_status judge(design *self) {
    coh_table *table = self->table;
    if (table->columns.count)
        TRY(table_scan(table, true, NULL));
    if (!table->scanned)
        return coh_fail(COH_ERROR_DATA, "%s is empty: it has no rows", table->path);
    if (self->options.window >= table->scanned)
        return coh_fail(COH_ERROR_DATA, "%s has %" PRId64 " rows, too few for the window",
                        table->path, table->scanned);
    TRY(read_amounts(table));
    const binding finder = {.table = table};
    column_list ignored = {0};
    bool *is_ignored = scoped_memory(table->columns.count, sizeof *is_ignored);
    self->features = memory_new(table->columns.count, sizeof *self->features);
    coh_status status = is_ignored && self->features ? COH_OK : COH_ERROR_MEMORY;
    if (status == COH_OK && self->options.ignore)
        status = binding_find_listed(&finder, self->options.ignore, "--ignore", &ignored);
    for (size_t i = 0; status == COH_OK && i < ignored.count; i++)
        is_ignored[ignored.items[i]] = true;
    memory_free(ignored.items);
    TRY(status);
    TRY(design_judge_label(self, is_ignored));
    return design_judge_columns(self, is_ignored);
}

static double label_deviation(const design *self) {
    return sqrt(moments_variance(&self->target));
}

/* A row far from all others would otherwise give a number far from any label. A trend needs more
 * room than a rule does. */
static coh_symbol *near_the_labels(const design *self, coh_symbol *x) {
    double margin = self->options.window ? 1 : 0.25;
    for (size_t i = 0; i < self->table->columns.count; i++)
        margin = self->features[i].use == USE_DATE ? 1 : margin;
    const moments *label = &self->target;
    const double deviation = label_deviation(self),
                 room = margin * fmax(label->greatest - label->least, deviation);
    return coh_apply(design_clip((label->least - room - label->mean) / deviation,
                                 (label->greatest + room - label->mean) / deviation),
                     x);
}

static coh_status compile(const design *self, coh_model *model, const char *output) {
    coh_optimizer *optimizer = coh_adamw(.learning_rate = self->image < 0 ? 3e-3 : 2e-3,
                                         .weight_decay = self->rows < 5000 ? 0.1 : 0.01);
    if (self->classifies)
        return coh_compile(model, .optimizer = optimizer, .metrics = "accuracy",
                           .loss = coh_sparse_categorical_crossentropy());
    TRY(coh_compile(model, .optimizer = optimizer, .loss = coh_mean_squared_error(),
                    .metrics = "mean_absolute_error,root_mean_squared_error"));
    /* So the loss and its gradients are those of a normalized label, whatever its units. */
    const double deviation = label_deviation(self);
    return coh_compile_output(model, output, .loss_weight = 1 / (deviation * deviation));
}

static coh_model *make_model(design *self) {
    self->notes = json_made(json_object_new_object());
    if (json_put(self->notes, RAW_NOTES, json_object_new_object()) != COH_OK ||
        json_put(self->notes, "has_header", json_object_new_boolean(self->table->has_header)) !=
            COH_OK ||
        note_units(self) != COH_OK)
        return NULL;
    coh_symbol *x = (self->image < 0 ? design_table_network : design_image_network)(self);
    const table_column *label = design_column(self, self->label);
    /* TensorFlow is strict about the name of a layer that computes. */
    const char *output = x ? free_name(self, "prediction", self->label) : NULL;
    if (!output)
        return NULL;
    const int classes = vocabulary_count(&self->classes);
    const coh_initializer zeros = {.kind = COH_ZEROS};
    if (self->classifies) {
        x = coh_apply(coh_dense(classes, COH_SOFTMAX, .kernel_initializer = zeros,
                                .kernel_regularizer = self->penalty, .name = output),
                      x);
    } else {
        x = coh_apply(
            coh_dense(1, .kernel_initializer = zeros, .kernel_regularizer = self->penalty), x);
        x = self->options.old_defaults ? x : near_the_labels(self, x);
        x = coh_apply(
            coh_rescaling(label_deviation(self), .offset = self->target.mean, .name = output), x);
    }
    const coh_symbols inputs = {(int)self->inputs.count, self->inputs.items};
    coh_model *model = coh_functional(inputs, COH_SYMBOLS(x), .name = "auto");
    coh_status status = model ? compile(self, model, output) : error_pending();
    if (status == COH_OK)
        status = notes_append(self->notes, "labels", output, label->name);
    if (status == COH_OK && vocabulary_count(&self->class_keys))
        status = json_put(json_member(self->notes, RAW_NOTES), "merges_classes",
                          json_object_new_boolean(true));
    for (int i = 0; status == COH_OK && i < classes; i++)
        status = notes_append(self->notes, "classes", output, vocabulary_text(&self->classes, i));
    if (status != COH_OK)
        return NULL;
    model_set_data_notes(model, self->notes);
    return model;
}

/* By the root of a class's rarity: between the most rows right and an equal say for each class. */
static coh_status weigh_classes(design *self, coh_plan *plan) {
    const int classes = vocabulary_count(&self->classes);
    const int64_t *rows = self->class_rows;
    int64_t fewest = INT64_MAX, most = 0, all = 0;
    double total = 0;
    for (int i = 0; i < classes; i++) {
        fewest = rows[i] ? min64(fewest, rows[i]) : fewest;
        most = max64(most, rows[i]);
        all += rows[i];
        total += sqrt((double)rows[i]);
    }
    if (!most || most <= UNBALANCED * fewest ||
        coh_table_find_column(self->table, "sample_weight") >= 0)
        return COH_OK;
    double *weights = scoped_memory(classes, sizeof *weights);
    if (!weights)
        return COH_ERROR_MEMORY;
    for (int i = 0; i < classes; i++)
        weights[i] = (double)all / total / sqrt((double)max64(rows[i], 1));
    plan->class_weight = (coh_numbers){.count = classes, .items = weights};
    design_say(self, "The classes are unbalanced, so rows of the rarest weigh %.1f times as much\n",
               sqrt((double)most / (double)fewest));
    return COH_OK;
}

static int64_t within(int64_t value, int64_t least, int64_t most) {
    return min64(max64(value, least), most);
}

/* Patience and limits are meant in steps, since an epoch may be one step or ten thousand. */
static void schedule(const design *self, coh_plan *plan) {
    const bool has_images = self->image >= 0;
    plan->validation_split = self->validation_split;
    plan->in_order = self->options.in_order || self->options.window;
    plan->batch_size = self->rows < 80 ? 8 : self->rows < 200 ? 16 : 32;
    while (plan->batch_size < (has_images ? 128 : 512) && self->rows > plan->batch_size * 300)
        plan->batch_size *= 2;
    if (self->options.batch_size)
        plan->batch_size = self->options.batch_size;
    const int64_t steps =
        ceil_div(llround((double)self->rows * (1 - design_usual_split(self))), plan->batch_size);
    plan->epochs = has_images ? within(3500 / steps, 8, 60) : within(30000 / steps, 10, 200);
    plan->patience = self->options.patience
                         ? self->options.patience
                         : within(600 / steps, has_images ? 3 : 5, has_images ? 16 : 24);
    plan->reduce_on_plateau = coh_reduce_on_plateau(.factor = 0.3, .min_learning_rate = 1e-4,
                                                    .patience = max64(plan->patience / 2, 1));
    plan->early_stopping = coh_early_stopping(.patience = plan->patience, .min_delta = 1e-4,
                                              .restore_best_weights = true);
}

static coh_status find_rows(const design *self, coh_plan *plan) {
    coh_table *table = self->table;
    plan->rows = coh_table_for(table, plan->model, .missing = self->options.missing,
                               .window = self->options.window, .horizon = self->options.horizon);
    plan->shuffle_buffer = coh_table_shuffle_buffer(table);
    if (plan->rows && table->kind != COH_TABLE_ARRAYS && !self->options.window &&
        self->row_bytes <= MOST_CACHED_BYTES / self->rows) {
        plan->rows = coh_cache(coh_prefetch(plan->rows));
        plan->shuffle_buffer = COH_SHUFFLE_ALL;
    }
    return plan->rows ? COH_OK : error_pending();
}

static coh_status make_plan(design *self, coh_plan *plan) {
    TRY(judge(self));
    plan->problem = self->classifies ? COH_CLASSIFICATION : COH_REGRESSION;
    if (!(plan->model = make_model(self)))
        return error_pending();
    TRY(weigh_classes(self, plan));
    schedule(self, plan);
    TRY(find_rows(self, plan));
    plan->description = scope_adopt_text(self->description.items);
    self->description.items = NULL;
    return COH_OK;
}

static void free_design(design *self) {
    for (size_t i = 0; self->features && i < self->table->columns.count; i++) {
        memory_free(self->features[i].values);
        vocabulary_free(&self->features[i].texts);
    }
    memory_free(self->features);
    memory_free(self->description.items);
    memory_free(self->inputs.items);
    vocabulary_free(&self->classes);
    vocabulary_free(&self->class_keys);
    memory_free(self->class_rows);
    json_object_put(self->notes);
}

const coh_plan *coh_auto_with(coh_table *table, const coh_auto_options *options) {
    design self = {.table = table, .options = auto_options(options)};
    if (!check_given(table, "a table"))
        return NULL;
    if ((unsigned)self.options.problem > COH_REGRESSION || self.options.batch_size < 0 ||
        self.options.patience < 0 || self.options.window < 0 || self.options.window > INT32_MAX ||
        self.options.horizon < 0 || self.options.horizon > INT32_MAX ||
        !(self.options.validation_split < 1))
        return FAIL_NULL(
            COH_ERROR_ARGUMENT,
            "auto: the problem, batch size, patience, window or split is out of range");
    const error_mark mark = error_mark_now();
    struct {
        object base;
        coh_plan plan;
    } *made = scope_adopt(object_new(sizeof *made, NULL));
    const bool is_made = made && make_plan(&self, &made->plan) == COH_OK;
    free_design(&self);
    return is_made && error_since(mark) == COH_OK ? &made->plan : NULL;
}

coh_logs *coh_fit_plan(const coh_plan *plan) {
    if (!check_given(plan, "the plan"))
        return NULL;
    const coh_scope scope = coh_scope_begin();
    coh_dataset *rows = plan->rows, *held_out = NULL;
    if (plan->validation_split)
        (plan->in_order ? coh_ordered_split : coh_random_split)(plan->rows, plan->validation_split,
                                                                &rows, &held_out);
    const coh_status status =
        coh_fit(plan->model, coh_batch(coh_shuffle(rows, plan->shuffle_buffer), plan->batch_size),
                .epochs = plan->epochs, .class_weight = plan->class_weight,
                .validation_data = held_out ? coh_batch(held_out, plan->batch_size) : NULL,
                .callbacks = COH_CALLBACKS(plan->reduce_on_plateau, plan->early_stopping));
    coh_scope_end(scope);
    return status == COH_OK ? coh_history(plan->model, (int)coh_best_epoch(plan->early_stopping))
                            : NULL;
}
