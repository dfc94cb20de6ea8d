/* The layers that encode a table's columns, and those that learn from them. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/text.h"
#include "nn/keras/layer_json.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

enum { MOST_INPUTS = 200, MOST_ONE_HOT = 64, EMBEDDING_WIDTH = 16, MOST_WORDS = 10000 };

typedef LIST(coh_symbol *) symbol_list;

typedef struct encoder {
    design *job;
    symbol_list parts;   /* that are ready for the network */
    symbol_list numbers; /* that are not normalized yet, and their statistics */
    LIST(float) means, variances;
    bool has_gaps;
} encoder;

static coh_status push(symbol_list *list, coh_symbol *symbol) {
    return symbol ? LIST_PUSH(*list, symbol) : error_pending();
}

static coh_symbol *joined(const symbol_list *list) {
    if (list->count == 1)
        return list->items[0];
    return coh_apply_to(coh_concatenate_layer(), (coh_symbols){(int)list->count, list->items});
}

/* One of keras.ops. Keras has no layer that fills gaps, but saves and loads these. */
static coh_layer *op_with(const char *name, const char *settings) {
    const layer_class *type = layer_class_named(name, true);
    char text[256];
    snprintf(text, sizeof text, "{\"module\": \"%s\", \"class_name\": \"%s\", \"config\": {%s}}",
             type->module, name, settings);
    json_object *json = json_parse(text, strlen(text));
    json_session session = {0};
    coh_layer *made = json_hand_to_scope(json) == COH_OK ? layer_from_json(&session, json) : NULL;
    json_session_free(&session);
    return made;
}

static coh_layer *op(const char *name) {
    return op_with(name, "");
}

coh_layer *design_clip(double least, double greatest) {
    char settings[80];
    text_print(settings, sizeof settings, "\"x_min\": %.6g, \"x_max\": %.6g", least, greatest);
    return op_with("Clip", settings);
}

static coh_symbol *zero_where(coh_symbol *is_gap, coh_symbol *x) {
    return coh_apply(op("Where"), is_gap, coh_apply(op("ZerosLike"), x), x);
}

static coh_status add_statistics(encoder *self, const moments *values, int64_t count) {
    for (int64_t i = 0; i < count * max64(self->job->options.window, 1); i++) {
        TRY(LIST_PUSH(self->means, (float)values[i % count].mean));
        TRY(LIST_PUSH(self->variances, (float)fmin(moments_variance(&values[i % count]), FLT_MAX)));
    }
    return COH_OK;
}

/* Nothing says that code 2 lies between 1 and 3, so each also gets a place of its own. */
static coh_status add_codes(encoder *self, const vocabulary *codes, coh_symbol *x) {
    const int count = vocabulary_count(codes) - 1;
    float *bounds = scoped_memory(count, sizeof *bounds);
    for (int i = 0; bounds && i < count; i++)
        bounds[i] = (float)((text_to_double(vocabulary_text(codes, i)) +
                             text_to_double(vocabulary_text(codes, i + 1))) /
                            2);
    coh_layer *bins =
        bounds ? coh_discretization(.output_mode = COH_ONE_HOT,
                                    .bin_boundaries = coh_floats(COH_SHAPE(count), bounds))
               : NULL;
    return push(&self->parts, coh_apply(bins, zero_where(coh_apply(op("Isnan"), x), x)));
}

static coh_status note_number(encoder *self, int field, const char *input) {
    const feature *each = &self->job->features[field];
    const char *name = design_column(self->job, field)->name;
    self->has_gaps |= each->has_gaps;
    self->job->row_bytes += each->width * (int64_t)sizeof(float);
    TRY(notes_append(self->job->notes, "inputs", input, name));
    if (each->has_words)
        TRY(notes_append(self->job->notes, RAW_NOTES, "words_are_gaps", name));
    json_object *raw = json_member(self->job->notes, RAW_NOTES);
    if (each->origin)
        TRY(json_put(notes_part(raw, "origins"), name, json_object_new_double(each->origin)));
    return COH_OK;
}

/* A calendar's features need no scaling. One that training cannot teach, such as the season in less
 * than a year, gets a variance that makes it zero. */
static coh_status add_date(encoder *self, int field) {
    enum { MOST_OF_A_YEAR = 330 };
    design *job = self->job;
    const feature *each = &job->features[field];
    const table_column *subject = design_column(job, field);
    const char *name = NULL;
    TRY(push(&self->numbers,
             design_input(job, field, (coh_spec){COH_FLOAT32, COH_SHAPE(DATE_FEATURES)}, &name)));
    TRY(note_number(self, field, name));
    TRY(add_statistics(self, each->values, 1));
    const bool has_seasons = each->values->greatest - each->values->least >= MOST_OF_A_YEAR;
    for (int i = 1; i < DATE_FEATURES; i++) {
        const bool is_used =
            each->values[i].least < each->values[i].greatest && (has_seasons || i >= DATE_WEEKDAY);
        TRY(add_statistics(
            self,
            &(moments){.count = 1, .mean = each->values[i].mean, .squares = is_used ? 1 : FLT_MAX},
            1));
    }
    json_object *notes =
        notes_part(notes_part(json_member(job->notes, RAW_NOTES), "dates"), subject->name);
    const bool has_order =
        subject->stats.dates.order_matters || job->table->date_order < DATE_ORDERS;
    TRY(json_put(notes, "per_day", json_object_new_double(each->date.per_day)));
    if (has_order)
        TRY(json_put_text(notes, "order", date_order_names[each->date.order]));
    design_say(job, "  \"%s\": a date%s%s, as a trend%s and the calendar%s\n", subject->name,
               has_order ? " in the order " : "",
               has_order ? date_order_names[each->date.order] : "",
               has_seasons ? ", the season" : "",
               each->has_words ? "; cells that are no dates count as gaps" : "");
    return COH_OK;
}

static coh_status add_number(encoder *self, int field) {
    design *job = self->job;
    const feature *each = &job->features[field];
    const table_column *subject = design_column(job, field);
    const char *name = NULL;
    const coh_shape shape = subject->shape.rank > 1 ? subject->shape : COH_SHAPE(each->width);
    coh_symbol *x = design_input(job, field, (coh_spec){COH_FLOAT32, shape}, &name);
    x = shape.rank > 1 || job->options.window ? coh_apply(coh_flatten(), x) : x;
    TRY(push(&self->numbers, x));
    TRY(note_number(self, field, name));
    TRY(add_statistics(self, each->values, each->width));
    if (each->is_skewed) {
        TRY(push(&self->numbers, coh_apply(op("Log1p"), coh_apply(op("Absolute"), x))));
        TRY(add_statistics(self, &each->logarithms, 1));
    }
    if (each->is_coded)
        TRY(add_codes(self, &each->texts, x));
    design_say(job, "  \"%s\": %s, normalized%s%s%s\n", subject->name,
               each->width > 1 ? "a list of numbers" : "a number",
               each->is_skewed ? ", and its logarithm" : "", each->is_coded ? ", and one-hot" : "",
               each->has_gaps ? "; gaps are marked and get the mean" : "");
    if (each->origin)
        design_say(job, "    it is counted from %.0f, so that float32 holds it\n", each->origin);
    if (each->has_words && subject->stats.first_text)
        design_say(job, "    its few words count as gaps: %s\n", subject->stats.first_text);
    return COH_OK;
}

/* A dataset has room for only so many columns. */
static coh_status add_numbers_as_one(encoder *self) {
    design *job = self->job;
    const int columns = (int)job->table->columns.count;
    int64_t width = 0;
    for (int i = 0; i < columns; i++)
        width += job->features[i].use == USE_NUMBER ? job->features[i].width : 0;
    if (!width)
        return COH_OK;
    const char *name = NULL;
    TRY(push(&self->numbers,
             design_input(job, -1, (coh_spec){COH_FLOAT32, COH_SHAPE(width)}, &name)));
    for (int i = 0; i < columns; i++) {
        feature *each = &job->features[i];
        if (each->use != USE_NUMBER)
            continue;
        /* Only an input of its own has an origin. */
        each->values->mean += each->origin;
        each->origin = 0;
        TRY(note_number(self, i, name));
        TRY(add_statistics(self, each->values, each->width));
    }
    design_say(job, "  %" PRId64 " numbers, normalized, side by side in the input \"%s\"\n", width,
               name);
    return COH_OK;
}

/* A gap becomes the mean, and no outlier lies more than ten deviations from it. */
static coh_status normalize(encoder *self) {
    if (!self->numbers.count)
        return COH_OK;
    const coh_shape shape = COH_SHAPE((int64_t)self->means.count);
    coh_symbol *x =
        coh_apply(coh_normalization(.mean = coh_floats(shape, self->means.items),
                                    .variance = coh_floats(shape, self->variances.items)),
                  joined(&self->numbers));
    coh_symbol *is_gap = coh_apply(op("Isnan"), x);
    TRY(push(&self->parts, coh_apply(design_clip(-10, 10), zero_where(is_gap, x))));
    if (!self->has_gaps)
        return COH_OK;
    return push(&self->parts, coh_apply(op_with("Cast", "\"dtype\": \"float32\""), is_gap));
}

static coh_symbol *text_input(design *job, int field) {
    const feature *each = &job->features[field];
    const char *name = NULL;
    coh_symbol *x = design_input(job, field, (coh_spec){COH_STRING, COH_SHAPE(1)}, &name);
    job->row_bytes += (int64_t)sizeof(coh_span) + each->bytes / max64(job->training_rows, 1);
    return x && notes_append(job->notes, "inputs", name, design_column(job, field)->name) == COH_OK
               ? x
               : NULL;
}

/* Values that occur once are left to the unknown bucket, which learns from them. Keras keeps a
 * vocabulary as lines of text. */
static coh_tensor vocabulary_of(const vocabulary *texts) {
    const char **kept = scoped_memory(vocabulary_count(texts), sizeof *kept);
    int64_t count = 0;
    for (int i = 0; kept && i < vocabulary_count(texts); i++) {
        const char *text = vocabulary_text(texts, i);
        if (texts->counts.items[i] > 1 && text_is_utf8(text) && !strpbrk(text, "\r\n") &&
            strcmp(text, "[UNK]") != 0)
            kept[count++] = text;
    }
    return kept ? coh_strings(COH_SHAPE(count), kept) : (coh_tensor){0};
}

static coh_status add_category(encoder *self, int field) {
    design *job = self->job;
    const char *name = design_column(job, field)->name;
    const coh_tensor tokens = vocabulary_of(&job->features[field].texts);
    if (!coh_is_valid(tokens))
        return error_pending();
    const int count = (int)coh_size(tokens);
    if (!count) {
        design_say(job, "  left out \"%s\": its values are not lines of text\n", name);
        return COH_OK;
    }
    for (int i = 0; i < count && !job->options.old_defaults; i++) {
        const char *text = coh_text(tokens, i);
        TRY(text ? notes_append(json_member(job->notes, RAW_NOTES), "categories", name, text)
                 : error_pending());
    }
    const bool embeds = count > MOST_ONE_HOT;
    coh_symbol *x = coh_apply(
        coh_string_lookup(.vocabulary = tokens, .output_mode = embeds ? COH_IDS : COH_ONE_HOT),
        text_input(job, field));
    if (embeds)
        x = coh_apply(coh_flatten(), coh_apply(coh_embedding(count + 1, EMBEDDING_WIDTH), x));
    design_say(job, "  \"%s\": %d categor%s, %s\n", name, count, count == 1 ? "y" : "ies",
               embeds ? "embedded" : "one-hot");
    return push(&self->parts, x);
}

static coh_status add_text(encoder *self, int field) {
    design *job = self->job;
    const char *name = design_column(job, field)->name;
    const bool by_letter = job->features[field].has_no_spaces;
    coh_layer *words =
        coh_text_vectorization(.max_tokens = MOST_WORDS, .output_mode = COH_MULTI_HOT,
                               .split = by_letter ? COH_CHARACTERS : COH_WHITESPACE);
    selection *chosen = selection_new(job->table);
    pick *text = chosen ? selection_add(chosen, name, COH_ROLE_INPUT) : NULL;
    if (!text)
        return COH_ERROR_MEMORY;
    text->row.dtype = COH_STRING;
    TRY(LIST_PUSH(text->columns, field));
    coh_dataset *rows = selection_over(chosen, job->training);
    TRY(coh_adapt(words, job->table->options.skip_damaged ? coh_skip_damaged(rows) : rows));
    design_say(job, "  \"%s\": free text, as which of %d %s it has\n", name,
               coh_layer_vocabulary_size(words) - 1, by_letter ? "characters" : "words");
    /* Keras expects one more axis here than the layer gives, and would refuse to join it. */
    return push(&self->parts, coh_apply(coh_flatten(), coh_apply(words, text_input(job, field))));
}

static coh_status encode(encoder *self) {
    const design *job = self->job;
    const int columns = (int)job->table->columns.count;
    int used = 0, texts = 0;
    for (int i = 0; i < columns; i++) {
        used += job->features[i].use != USE_NONE;
        texts += job->features[i].use > USE_NUMBER;
    }
    if (texts > MOST_INPUTS)
        return coh_fail(
            COH_ERROR_UNSUPPORTED,
            "%s has %d columns of text, and auto takes %d; leave some out with --ignore",
            job->table->path, texts, MOST_INPUTS);
    if (used > MOST_INPUTS && job->options.window)
        return coh_fail(
            COH_ERROR_UNSUPPORTED,
            "%s has %d columns, and auto takes windows of %d; leave some out with --ignore",
            job->table->path, used, MOST_INPUTS);
    if (used > MOST_INPUTS)
        TRY(add_numbers_as_one(self));
    for (int i = 0; i < columns; i++) {
        const column_use use = job->features[i].use;
        if (use == USE_NUMBER && used <= MOST_INPUTS)
            TRY(add_number(self, i));
        else if (use == USE_DATE)
            TRY(add_date(self, i));
        else if (use == USE_CATEGORY || use == USE_TEXT)
            TRY((use == USE_TEXT ? add_text : add_category)(self, i));
    }
    TRY(normalize(self));
    if (!self->parts.count)
        return coh_fail(COH_ERROR_DATA, "%s has no column to learn from", job->table->path);
    return COH_OK;
}

/* The output also reads the columns themselves, so that a linear rule needs few rows. */
static coh_symbol *learn_from(design *job, coh_symbol *features, size_t numbers) {
    enum { MANY_NUMBERS = 30, ROWS_FOR_A_NUMBER = 50 };
    /* With few rows for each, some numbers fit the label by chance. The penalty drops those. */
    if (numbers > MANY_NUMBERS && !job->options.window &&
        (int64_t)numbers * ROWS_FOR_A_NUMBER > job->rows)
        job->penalty.l1 = 0.1 / sqrt((double)job->rows);
    const int units = job->rows < 5000 ? 64 : job->rows < 100000 ? 128 : 256;
    coh_symbol *x = features;
    for (int i = 0; i < 2; i++) {
        x = coh_apply(
            coh_dense(units, COH_RELU, .kernel_regularizer = {.l1 = i ? 0 : job->penalty.l1}), x);
        if (job->classifies)
            x = coh_apply(coh_dropout(0.1), x);
    }
    design_say(job, "Network: two dense layers of %d units, beside a direct path%s\n", units,
               job->penalty.l1 ? ", with an L1 penalty" : "");
    return coh_apply(coh_concatenate_layer(), features, x);
}

coh_symbol *design_table_network(design *self) {
    encoder work = {.job = self};
    coh_symbol *result =
        encode(&work) == COH_OK ? learn_from(self, joined(&work.parts), work.means.count) : NULL;
    memory_free(work.parts.items);
    memory_free(work.numbers.items);
    memory_free(work.means.items);
    memory_free(work.variances.items);
    return result;
}
