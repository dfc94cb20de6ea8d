#include "base/text.h"
#include "nn/model/topology.h"
#include "nn/model/weights.h"

#include <cohort/notice.h>

#include <errno.h>
#include <string.h>

enum { LAYER, SHAPE, PARAMETERS, SOURCES, COLUMNS };

/* A text, whose count leaves out the zero at its end. */
typedef LIST(char) cell;

typedef struct summary_row {
    cell cells[COLUMNS];
} summary_row;

typedef LIST(summary_row) summary_rows;

shape_text describe_open_shape(const coh_shape *shape) {
    shape_text result = {"("};
    size_t used = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        char extent[24] = "None";
        if (shape->dims[axis] >= 0)
            snprintf(extent, sizeof extent, "%lld", (long long)shape->dims[axis]);
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%s",
                                 axis ? ", " : "", extent);
    }
    result.text[used] = ')';
    return result;
}

typedef struct count_text {
    char text[32];
} count_text;

/* With commas between the thousands, whatever the locale. */
static count_text describe_count(int64_t count) {
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    count_text result = {""};
    for (int i = 0, used = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            result.text[used++] = ',';
        result.text[used++] = digits[i];
    }
    return result;
}

static coh_status append_text(cell *self, const char *text) {
    const size_t length = coh_printable(NULL, 0, text, false);
    TRY(memory_reserve(&self->items, &self->capacity, self->count + length + 1, 1));
    coh_printable(self->items + self->count, length + 1, text, false);
    self->count += length;
    return COH_OK;
}

static coh_status append_item(cell *self, const char *item) {
    TRY(append_text(self, self->count ? ", " : ""));
    return append_text(self, item);
}

static coh_status start_row(const sublayer *member, summary_row *row) {
    weight_counts counts;
    TRY(weights_count(member->layer, &counts));
    TRY(append_item(&row->cells[PARAMETERS], describe_count(counts.all).text));
    const char *const pieces[] = {member->name, " (", member->layer->type->name, ")"};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        TRY(append_text(&row->cells[LAYER], pieces[i]));
    return COH_OK;
}

/* A shared layer shows the shapes of its first call, and the sources of all. */
static coh_status add_call(const coh_model *model, const model_node *node, summary_row *row) {
    for (int i = 0; node->call == 0 && i < model_member(model, node)->layer->outputs; i++)
        TRY(append_item(&row->cells[SHAPE],
                        describe_open_shape(&model->specs[node->first_value + i].shape).text));
    for (int i = 0; i < node->link_count; i++) {
        const int source = model->links.items[node->first_link + i].node;
        TRY(append_item(&row->cells[SOURCES],
                        model_member(model, &model->nodes.items[source])->name));
    }
    return row->cells[SOURCES].count ? COH_OK : append_item(&row->cells[SOURCES], "-");
}

static coh_status fill_rows(const coh_model *model, summary_rows *rows) {
    static const char *const titles[] = {"Layer (type)", "Output Shape", "Param #", "Connected to"};
    TRY(LIST_PUSH(*rows, (summary_row){0}));
    for (int column = 0; column < COLUMNS; column++)
        TRY(append_item(&rows->items[0].cells[column], titles[column]));
    const bool is_chain = model->layer.type == &sequential_class;
    for (int member = is_chain; member < (int)model->layer.sublayers.count; member++) {
        TRY(LIST_PUSH(*rows, (summary_row){0}));
        TRY(start_row(&model->layer.sublayers.items[member], &rows->items[rows->count - 1]));
    }
    for (size_t i = 0; i < model->nodes.count; i++) {
        const model_node *node = &model->nodes.items[i];
        if (node->member >= is_chain)
            TRY(add_call(model, node, &rows->items[1 + node->member - is_chain]));
    }
    return COH_OK;
}

static void print_rule(FILE *stream, int width) {
    for (int i = 0; i < width; i++)
        fputc('-', stream);
    fputc('\n', stream);
}

static void print_rows(FILE *stream, const summary_rows *rows, bool with_sources) {
    enum { GAP = 3 };
    int widths[COLUMNS] = {0};
    for (size_t i = 0; i < rows->count; i++)
        for (int column = 0; column < COLUMNS; column++) {
            const int width = (int)rows->items[i].cells[column].count;
            widths[column] = width > widths[column] ? width : widths[column];
        }
    const int total = widths[LAYER] + GAP + widths[SHAPE] + GAP + widths[PARAMETERS] +
                      (with_sources ? GAP + widths[SOURCES] : 0);
    for (size_t i = 0; i < rows->count; i++) {
        const cell *cells = rows->items[i].cells;
        fprintf(stream, "%-*s%-*s%*s", widths[LAYER] + GAP, cells[LAYER].items, widths[SHAPE] + GAP,
                cells[SHAPE].items, widths[PARAMETERS], cells[PARAMETERS].items);
        if (with_sources)
            fprintf(stream, "%*s%s", GAP, "", cells[SOURCES].items);
        fputc('\n', stream);
        if (i == 0 || i + 1 == rows->count)
            print_rule(stream, total);
    }
}

static void print_total(FILE *stream, const char *kind, int64_t count, double bytes) {
    fprintf(stream, "%s params: %s (%s)\n", kind, describe_count(count).text,
            describe_bytes(bytes).text);
}

coh_status coh_model_summary(const coh_model *model, FILE *stream) {
    if (!model || !stream)
        return error_invalid(model ? "the stream" : "the model");
    weight_counts counts;
    TRY(weights_count(&model->layer, &counts));
    summary_rows rows = {0};
    coh_status status = fill_rows(model, &rows);
    if (status == COH_OK) {
        fprintf(stream, "Model: \"%s\"\n", text_show(coh_layer_name(&model->layer)).text);
        print_rows(stream, &rows, model->layer.type == &functional_class);
        print_total(stream, "Total", counts.all, counts.bytes);
        print_total(stream, "Trainable", counts.trainable, counts.trainable_bytes);
        print_total(stream, "Non-trainable", counts.all - counts.trainable,
                    counts.bytes - counts.trainable_bytes);
        if (fflush(stream) != 0 || ferror(stream))
            status = coh_fail(COH_ERROR_IO, "cannot write the summary: %s", strerror(errno));
    }
    for (size_t i = 0; i < rows.count; i++)
        for (int column = 0; column < COLUMNS; column++)
            memory_free(rows.items[i].cells[column].items);
    memory_free(rows.items);
    return status;
}
