#include "nn/topology.h"
#include "nn/weights.h"

#include <errno.h>
#include <string.h>

enum { LAYER, SHAPE, PARAMETERS, SOURCES, COLUMNS };

typedef struct summary_row {
    char *cells[COLUMNS];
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

static coh_status append_item(char **cell, const char *item) {
    char *longer = *cell ? memory_format("%s, %s", *cell, item) : memory_copy_text(item);
    if (!longer)
        return COH_ERROR_MEMORY;
    memory_free(*cell);
    *cell = longer;
    return COH_OK;
}

/* A shared layer shows the shapes of its first call, and the sources of all. */
static coh_status fill_row(const coh_model *model, int member, summary_row *row) {
    const sublayer *entry = &model->layer.sublayers.items[member];
    weight_counts counts;
    TRY(weights_count(entry->layer, &counts));
    TRY(append_item(&row->cells[PARAMETERS], describe_count(counts.all).text));
    row->cells[LAYER] = memory_format("%s (%s)", entry->name, entry->layer->type->name);
    for (size_t i = 0; i < model->nodes.count; i++) {
        const model_node *node = &model->nodes.items[i];
        if (node->member != member)
            continue;
        const int shown = row->cells[SHAPE] ? 0 : entry->layer->outputs;
        for (int j = 0; j < shown; j++)
            TRY(append_item(&row->cells[SHAPE],
                            describe_open_shape(&model->specs[node->first_value + j].shape).text));
        for (int j = 0; j < node->link_count; j++) {
            const int source = model->links.items[node->first_link + j].node;
            TRY(append_item(&row->cells[SOURCES],
                            model_member(model, &model->nodes.items[source])->name));
        }
    }
    if (!row->cells[SOURCES])
        TRY(append_item(&row->cells[SOURCES], "-"));
    return row->cells[LAYER] ? COH_OK : COH_ERROR_MEMORY;
}

static coh_status fill_rows(const coh_model *model, summary_rows *rows) {
    static const char *const titles[] = {"Layer (type)", "Output Shape", "Param #", "Connected to"};
    TRY(LIST_PUSH(*rows, (summary_row){0}));
    for (int column = 0; column < COLUMNS; column++)
        TRY(append_item(&rows->items[0].cells[column], titles[column]));
    const bool is_chain = model->layer.type == &sequential_class;
    for (int member = is_chain; member < (int)model->layer.sublayers.count; member++) {
        TRY(LIST_PUSH(*rows, (summary_row){0}));
        TRY(fill_row(model, member, &rows->items[rows->count - 1]));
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
            const int width = (int)strlen(rows->items[i].cells[column]);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    const int total = widths[LAYER] + GAP + widths[SHAPE] + GAP + widths[PARAMETERS] +
                      (with_sources ? GAP + widths[SOURCES] : 0);
    for (size_t i = 0; i < rows->count; i++) {
        char *const *cells = rows->items[i].cells;
        fprintf(stream, "%-*s%-*s%*s", widths[LAYER] + GAP, cells[LAYER], widths[SHAPE] + GAP,
                cells[SHAPE], widths[PARAMETERS], cells[PARAMETERS]);
        if (with_sources)
            fprintf(stream, "%*s%s", GAP, "", cells[SOURCES]);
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
        fprintf(stream, "Model: \"%s\"\n", coh_layer_name(&model->layer));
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
            memory_free(rows.items[i].cells[column]);
    memory_free(rows.items);
    return status;
}
