/* Which columns feed each of a model's inputs. */
#include "tabular/binding/binding.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"
#include "nn/model/topology.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The values in a row of this spec, or 0 if that is open. */
static int64_t width_of(const coh_spec *row) {
    for (int axis = 0; axis < row->shape.rank; axis++)
        if (row->shape.dims[axis] <= 0)
            return 0;
    return coh_item_dtype(row->dtype) ? 0 : shape_count(&row->shape);
}

static const column_stats *stats_of(const binding *self, int field) {
    return &self->table->columns.items[field].stats;
}

static bool fills_alone(const binding *self, int field, const coh_spec *row) {
    const column_stats *stats = stats_of(self, field);
    const int64_t width = width_of(row);
    if (stats->facts.is_image || binding_width(self, field) == width)
        return true;
    if (self->table->kind == COH_TABLE_CSV)
        return width ? stats->most_items == width : stats->most_items > 1;
    if (!width)
        return stats->facts.most > 1;
    return stats->most_bytes == width ||
           stats->most_bytes == width * (int64_t)coh_dtype_size(row->dtype);
}

/* The columns that the input had in training. Leaves `found` empty if they do not apply. */
static coh_status find_as_trained(const binding *self, const char *name, column_list *found) {
    const coh_table *table = self->table;
    json_object *names = noted_list(self->model, "inputs", name);
    const bool had_header =
        json_object_get_boolean(json_member(model_data_notes(self->model), "has_header"));
    size_t free_columns = 0;
    for (size_t i = 0; i < table->columns.count; i++)
        free_columns += self->is_free[i];
    /* Where either file has no header, only the order can tell. */
    const bool goes_by_order = (!table->has_header || !had_header) &&
                               coh_model_input_count(self->model) == 1 &&
                               free_columns == (size_t)list_length(names);
    if (!names || goes_by_order)
        return COH_OK;
    const char *absent = NULL;
    TRY(binding_find_noted(self, names, found, &absent));
    if (!absent)
        return COH_OK;
    const bool is_other_kind = !found->count && table->kind != COH_TABLE_CSV &&
                               (list_length(names) == 1 || table->kind == COH_TABLE_IMAGES);
    found->count = 0;
    if (is_other_kind)
        return COH_OK;
    if (self->options.purpose == COH_FOR_TRAINING) {
        notice_send(
            "%s has no column \"%s\", which the model was trained on before, so its columns "
            "are chosen anew",
            table->path, absent);
        return COH_OK;
    }
    return coh_fail(COH_ERROR_DATA,
                    "%s has no column \"%s\", which the model was trained on; it has %s",
                    table->path, absent, describe_names(&table->names, self->is_free).text);
}

static coh_status find_by_name(const binding *self, pick *input, column_list *found) {
    TRY(find_as_trained(self, input->name, found));
    const int field = found->count ? -1 : coh_table_find_column(self->table, input->name);
    if (field < 0 || !self->is_free[field])
        return COH_OK;
    /* An only input that is called "x" may well want the columns x, y and z. */
    if (coh_model_input_count(self->model) == 1 && width_of(&input->row) &&
        !fills_alone(self, field, &input->row))
        return COH_OK;
    return LIST_PUSH(*found, field);
}

static coh_status fail_width(const binding *self, const pick *input, int64_t given) {
    const int64_t width = width_of(&input->row);
    const bool may_be_label = given == width + 1 && self->options.purpose == COH_FOR_PREDICTION;
    return coh_fail(
        COH_ERROR_DATA,
        "%s: the model's input \"%s\" takes %" PRId64 " value%s a row, but there %s %" PRId64
        " in the columns that are no labels: %s%s",
        self->table->path, input->name, width, width == 1 ? "" : "s", given == 1 ? "is" : "are",
        given, describe_names(&self->table->names, self->is_free).text,
        may_be_label                                  ? "; leave some out with --label or --ignore"
        : given > width                               ? "; leave some out with --ignore"
        : !self->window && input->row.shape.rank == 2 ? "; --window makes steps of consecutive rows"
                                                      : "");
}

/* All the free columns in order, or else the one that suits the input. */
static coh_status take_the_rest(const binding *self, pick *input) {
    const coh_table *table = self->table;
    const int64_t width = width_of(&input->row);
    int64_t given = 0;
    int suitable = 0, chosen = -1;
    for (int i = 0; i < (int)table->columns.count; i++) {
        if (!self->is_free[i])
            continue;
        TRY(LIST_PUSH(input->columns, i));
        given += binding_width(self, i);
        const bool is_marked = table->columns.items[i].role == COH_ROLE_INPUT;
        const int merit = !fills_alone(self, i, &input->row) || width == 1 ? 0 : 1 + is_marked;
        chosen = merit > suitable ? i : merit && merit == suitable ? -1 : chosen;
        suitable = (int)max64(suitable, merit);
    }
    if (chosen >= 0 && (table->kind != COH_TABLE_CSV || given == 1)) {
        input->columns.items[0] = chosen;
        input->columns.count = 1;
        return COH_OK;
    }
    const bool is_list = coh_item_dtype(input->row.dtype) != COH_NO_DTYPE;
    if (width ? given == width : is_list ? input->columns.count == 1 : given > 0)
        return COH_OK;
    if (width)
        return fail_width(self, input, given);
    return coh_fail(COH_ERROR_DATA, "%s has no column \"%s\" for the model's input; it has %s",
                    table->path, input->name, describe_names(&table->names, NULL).text);
}

static coh_status shape_as_image(const binding *self, pick *input) {
    coh_shape *row = &input->row.shape;
    if (row->rank == 2 || row->rank == 3) {
        input->image = COH_SHAPE(row->dims[0], row->dims[1], row->rank == 3 ? row->dims[2] : 1);
    } else if (row->rank == 1 && row->dims[0] > 0) {
        /* A flat input is taken for a square. */
        const int64_t channels = fmod(sqrt((double)row->dims[0]), 1) == 0 ? 1 : 3;
        const int64_t side = llround(sqrt((double)row->dims[0] / (double)channels));
        input->image = COH_SHAPE(side, side, side * side * channels == row->dims[0] ? channels : 0);
    }
    int64_t *size = input->image.dims;
    if (size[2] < 1 || size[2] > 4)
        return coh_fail(COH_ERROR_SHAPE,
                        "%s holds images, but the model's input \"%s\" has the shape %s, which is "
                        "not height, width and 1 to 4 channels",
                        self->table->path, input->name, describe_open_shape(row).text);
    if (size[0] <= 0 || size[1] <= 0) {
        int64_t first[2];
        coh_shape noted = {0};
        json_object *notes = noted_list(self->model, RAW_NOTES, "image_size");
        if (notes && value_to_shape(notes, &noted) && noted.rank == 2 && noted.dims[0] > 0 &&
            noted.dims[1] > 0)
            memcpy(first, noted.dims, sizeof first);
        else
            TRY(table_first_image_size(self->table, input->columns.items[0], first));
        for (int axis = 0; axis < 2; axis++)
            row->dims[axis] = size[axis] = size[axis] > 0 ? size[axis] : first[axis];
    }
    input->kind = PICK_IMAGE;
    input->row.dtype = COH_UINT8;
    return COH_OK;
}

/* An open length becomes that of the longest row. */
static coh_status close_shape(const binding *self, pick *input) {
    coh_shape *row = &input->row.shape;
    int open = -1;
    int64_t known = 1, given = 0;
    for (int axis = 0; axis < row->rank; axis++) {
        if (row->dims[axis] <= 0 && open >= 0)
            return coh_fail(COH_ERROR_SHAPE,
                            "%s: cannot tell how its columns fill the input \"%s\" of "
                            "the shape %s",
                            self->table->path, input->name, describe_open_shape(row).text);
        open = row->dims[axis] <= 0 ? axis : open;
        known *= max64(row->dims[axis], 1);
    }
    if (open < 0)
        return COH_OK;
    input->step = input->columns.count == 1 ? known : 0;
    if (input->step)
        TRY(table_scan_whole(self->table));
    for (size_t i = 0; i < input->columns.count; i++)
        given += input->step ? stats_of(self, input->columns.items[i])->most_items
                             : binding_width(self, input->columns.items[i]);
    if (given % known)
        return coh_fail(COH_ERROR_DATA,
                        "%s: the model's input \"%s\" takes %" PRId64
                        " values for each step, but a row has %" PRId64 " in all%s",
                        self->table->path, input->name, known, given,
                        self->window ? "" : "; --window makes steps of consecutive rows");
    row->dims[open] = max64(given / known, 1);
    return COH_OK;
}

/* A pick gives one of a window's rows. */
static coh_status remove_window(const binding *self, pick *input) {
    coh_shape *row = &input->row.shape;
    if (!row->rank || (row->dims[0] > 0 && row->dims[0] != self->window))
        return coh_fail(COH_ERROR_SHAPE,
                        "a window of %" PRId64 " rows needs an input of the shape (%" PRId64
                        ", features), but \"%s\" has %s",
                        self->window, self->window, input->name, describe_open_shape(row).text);
    *row = shape_remove(row, 0);
    return COH_OK;
}

/* A window has the labels' earlier values too, unless the input has no room for them. */
static void fit_labels_to_window(binding *self, const pick *input) {
    int64_t given = 0;
    for (int i = 0; i < (int)self->table->columns.count; i++)
        given += self->is_free[i] ? binding_width(self, i) : 0;
    for (int output = 0;
         given > width_of(&input->row) && output < coh_model_output_count(self->model); output++)
        for (size_t i = 0; i < self->labels[output].count; i++)
            self->is_free[self->labels[output].items[i]] = false;
}

static coh_status find_named_inputs(binding *self, size_t first) {
    for (int i = 0; i < coh_model_input_count(self->model); i++) {
        pick *input =
            selection_add(self->chosen, coh_model_input_name(self->model, i), COH_ROLE_INPUT);
        if (!input)
            return COH_ERROR_MEMORY;
        input->row = coh_model_input_spec(self->model, i);
        input->row.shape = shape_remove(&input->row.shape, 0);
        if (self->window)
            TRY(remove_window(self, input));
        TRY(find_by_name(self, input, &input->columns));
    }
    for (size_t i = first; i < self->chosen->picks.count; i++)
        for (size_t j = 0; j < self->chosen->picks.items[i].columns.count; j++)
            self->is_free[self->chosen->picks.items[i].columns.items[j]] = false;
    return COH_OK;
}

coh_status binding_add_inputs(binding *self) {
    const size_t first = self->chosen->picks.count;
    TRY(find_named_inputs(self, first));
    const int inputs = coh_model_input_count(self->model);
    pick *picks = self->chosen->picks.items + first;
    int nameless = 0;
    for (int i = 0; i < inputs; i++)
        nameless += !picks[i].columns.count;
    for (pick *input = picks; input < picks + inputs; input++) {
        /* Among several inputs, a column that is left over by chance must not stand in for one. */
        if (!input->columns.count && inputs > 1 && (nameless > 1 || width_of(&input->row) <= 1))
            return coh_fail(COH_ERROR_DATA,
                            "%s has no column \"%s\" for the model's input of that name; it has %s",
                            self->table->path, input->name,
                            describe_names(&self->table->names, NULL).text);
        if (!input->columns.count && self->window && width_of(&input->row))
            fit_labels_to_window(self, input);
        if (!input->columns.count)
            TRY(take_the_rest(self, input));
        TRY(binding_prepare_input(self, input));
        const bool is_image = input->columns.count == 1 && input->row.dtype != COH_STRING &&
                              stats_of(self, input->columns.items[0])->facts.is_image;
        TRY((is_image ? shape_as_image : close_shape)(self, input));
    }
    return COH_OK;
}
