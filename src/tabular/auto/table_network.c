/* The layers that encode a table's columns, and those that learn from them. */
#include "tabular/auto/design.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/text.h"
#include "nn/keras/layer_json.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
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
    json_object *json = value_parse(text, strlen(text));
    json_session session = {0};
    coh_layer *made = value_hand_to_scope(json) == COH_OK ? layer_from_json(&session, json) : NULL;
    json_session_free(&session);
    return made;
}

static coh_layer *op(const char *name) {
    return op_with(name, "");
}

static coh_symbol *zero_where(coh_symbol *is_gap, coh_symbol *x) {
    return coh_apply(op("Where"), is_gap, coh_apply(op("ZerosLike"), x), x);
}

static coh_status add_statistics(encoder *self, const moments *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        TRY(LIST_PUSH(self->means, (float)values[i].mean));
        TRY(LIST_PUSH(self->variances, (float)fmin(moments_variance(&values[i]), FLT_MAX)));
    }
    return COH_OK;
}

/* Nothing says that code 2 lies between 1 and 3, so each also gets a place of its own. */
static coh_status add_codes(encoder *self, const coh_column_facts *facts, coh_symbol *x) {
    const int64_t count = facts->distinct - 1;
    float *bounds = memory_new(count, sizeof *bounds);
    for (int64_t i = 0; bounds && i < count; i++)
        bounds[i] =
            (float)((text_to_double(facts->values[i]) + text_to_double(facts->values[i + 1])) / 2);
    coh_layer *bins =
        bounds ? coh_discretization(.output_mode = COH_ONE_HOT,
                                    .bin_boundaries = coh_floats(COH_SHAPE(count), bounds))
               : NULL;
    memory_free(bounds);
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
    return add_statistics(self, each->values, each->width);
}

static coh_status add_number(encoder *self, int field) {
    design *job = self->job;
    const feature *each = &job->features[field];
    const table_column *subject = design_column(job, field);
    const char *name = NULL;
    const coh_shape shape = subject->shape.rank > 1 ? subject->shape : COH_SHAPE(each->width);
    coh_symbol *x = design_input(job, field, (coh_spec){COH_FLOAT32, shape}, &name);
    TRY(push(&self->numbers, shape.rank > 1 ? coh_apply(coh_flatten(), x) : x));
    TRY(note_number(self, field, name));
    if (each->is_skewed) {
        TRY(push(&self->numbers, coh_apply(op("Log1p"), coh_apply(op("Absolute"), x))));
        TRY(add_statistics(self, &each->logarithms, 1));
    }
    if (each->is_coded)
        TRY(add_codes(self, &subject->stats.facts, x));
    design_say(job, "  \"%s\": %s, normalized%s%s%s\n", subject->name,
               each->width > 1 ? "a list of numbers" : "a number",
               each->is_skewed ? ", and its logarithm" : "", each->is_coded ? ", and one-hot" : "",
               each->has_gaps ? "; gaps are marked and get the mean" : "");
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
    for (int i = 0; i < columns; i++)
        if (job->features[i].use == USE_NUMBER)
            TRY(note_number(self, i, name));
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
    coh_layer *clip = op_with("Clip", "\"x_min\": -10, \"x_max\": 10");
    TRY(push(&self->parts, coh_apply(clip, zero_where(is_gap, x))));
    if (!self->has_gaps)
        return COH_OK;
    return push(&self->parts, coh_apply(op_with("Cast", "\"dtype\": \"float32\""), is_gap));
}

static coh_symbol *text_input(design *job, int field) {
    const feature *each = &job->features[field];
    const char *name = NULL;
    coh_symbol *x = design_input(job, field, (coh_spec){COH_STRING, COH_SHAPE(1)}, &name);
    job->row_bytes += (int64_t)sizeof(coh_span) + each->bytes / job->table->scanned;
    return x && notes_append(job->notes, "inputs", name, design_column(job, field)->name) == COH_OK
               ? x
               : NULL;
}

/* Values that occur once are left to the unknown bucket, which learns from them. Keras keeps a
 * vocabulary as lines of text. */
static coh_tensor vocabulary_of(const vocabulary *texts) {
    const char **kept = memory_new(vocabulary_count(texts), sizeof *kept);
    int64_t count = 0;
    for (int i = 0; kept && i < vocabulary_count(texts); i++) {
        const char *text = vocabulary_text(texts, i);
        if (texts->counts.items[i] > 1 && text_is_utf8(text) && !strpbrk(text, "\r\n") &&
            strcmp(text, "[UNK]") != 0)
            kept[count++] = text;
    }
    const coh_tensor tokens = kept ? coh_strings(COH_SHAPE(count), kept) : (coh_tensor){0};
    memory_free(kept);
    return tokens;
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
    const coh_feature wanted = {.name = name, .dtype = COH_STRING};
    TRY(coh_adapt(words, coh_table_select(job->table, &wanted, 1, COH_MISSING_DEFAULT)));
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
        texts += job->features[i].use == USE_CATEGORY || job->features[i].use == USE_TEXT;
    }
    if (texts > MOST_INPUTS)
        return coh_fail(
            COH_ERROR_UNSUPPORTED,
            "%s has %d columns of text, and auto takes %d; leave some out with --ignore",
            job->table->path, texts, MOST_INPUTS);
    if (used > MOST_INPUTS)
        TRY(add_numbers_as_one(self));
    for (int i = 0; i < columns; i++) {
        const column_use use = job->features[i].use;
        if (use == USE_NUMBER && used <= MOST_INPUTS)
            TRY(add_number(self, i));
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
    if (numbers > MANY_NUMBERS && (int64_t)numbers * ROWS_FOR_A_NUMBER > job->rows)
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
