/* Traces a layer at several lengths and replica counts, and makes one program of the transcripts.
 * A number that differs between them must be a multiple of an extent or two, plus a constant. */
#include "nn/traced/record.h"

#include "nn/constraint.h"
#include "nn/traced/program.h"
#include "nn/weight_settings.h"

#include <math.h>

enum { PROBES = 4, MOST_EXTENTS = 32 };

typedef struct extent {
    double in_probe[PROBES];
    int value, axis;
} extent;

typedef struct merger {
    const coh_layer *layer;
    const coh_spec *declared;
    bool has_masks, ties_lengths;
    transcript probes[PROBES];
    size_t seen; /* the values whose extents have been noted */
    extent extents[MOST_EXTENTS];
    int extent_count;
} merger;

static json_object *triple(const char *name, json_object *a, json_object *b) {
    const error_mark mark = error_mark_now();
    json_object *list = json_made(json_object_new_array());
    json_append(list, json_object_new_string(name));
    json_append(list, a);
    json_append(list, b);
    return json_unless_failed(list, error_since(mark));
}

static json_object *read_extent(const extent *of) {
    return triple("dim", json_object_new_int(of->value), json_object_new_int(of->axis));
}

static bool are_equal(const double *a, const double *b, size_t step) {
    bool all = true;
    for (size_t i = 0; i < PROBES; i++)
        all &= a[i] == b[i * step];
    return all;
}

static void note_extents(merger *self, size_t end) {
    for (; self->seen < end; self->seen++) {
        for (int axis = 0; axis < self->probes[0].values.items[self->seen].shape.rank; axis++) {
            extent found = {.value = (int)self->seen, .axis = axis};
            for (int i = 0; i < PROBES; i++)
                found.in_probe[i] =
                    (double)self->probes[i].values.items[self->seen].shape.dims[axis];
            bool is_new = found.in_probe[0] > 0 && !are_equal(found.in_probe, found.in_probe, 0);
            for (int i = 0; i < self->extent_count; i++)
                is_new &= !are_equal(found.in_probe, self->extents[i].in_probe, 1);
            if (is_new && self->extent_count < MOST_EXTENTS)
                self->extents[self->extent_count++] = found;
        }
    }
}

/* NULL, with no error, if there is none. */
static json_object *formula(const merger *self, const double *numbers) {
    for (int second = -1; second < self->extent_count; second++) {
        for (const extent *a = self->extents; a < self->extents + self->extent_count; a++) {
            double base[PROBES], fitted[PROBES];
            for (int i = 0; i < PROBES; i++)
                base[i] = a->in_probe[i] * (second < 0 ? 1 : self->extents[second].in_probe[i]);
            if (base[1] == base[0])
                continue;
            const double factor = round((numbers[1] - numbers[0]) / (base[1] - base[0]));
            const double offset = numbers[0] - factor * base[0];
            for (int i = 0; i < PROBES; i++)
                fitted[i] = factor * base[i] + offset;
            if (!are_equal(fitted, numbers, 1))
                continue;
            json_object *product = read_extent(a);
            if (second >= 0)
                product = triple("*", product, read_extent(&self->extents[second]));
            return triple("+", triple("*", product, json_object_new_double(factor)),
                          json_object_new_double(offset));
        }
    }
    return NULL;
}

static coh_status refuse_lengths(void) {
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "its ops depend on an open length or on the number of replicas in a way that a "
                    "file cannot hold");
}

/* Changes the first list so that it stands for all. */
static coh_status merge(const merger *self, json_object *const *lists) {
    for (int i = 0; i < PROBES; i++)
        if (json_length(lists[i]) != json_length(lists[0]))
            return refuse_lengths();
    for (size_t place = 0; place < json_length(lists[0]); place++) {
        json_object *items[PROBES];
        double numbers[PROBES];
        bool is_same = true, are_numbers = true;
        for (int i = 0; i < PROBES; i++) {
            items[i] = json_item(lists[i], place);
            numbers[i] = json_is_number(items[i]) ? json_object_get_double(items[i]) : 0;
            are_numbers &= json_is_number(items[i]);
            is_same &= json_object_equal(items[i], items[0]) != 0;
        }
        if (is_same)
            continue;
        if (json_length(items[0])) {
            TRY(merge(self, items));
            continue;
        }
        json_object *found = are_numbers ? formula(self, numbers) : NULL;
        if (!found)
            return refuse_lengths();
        json_object_array_put_idx(lists[0], place, found);
    }
    return COH_OK;
}

static coh_status merge_ops(merger *self) {
    const transcript *first = &self->probes[0];
    for (const transcript *each = first; each < first + PROBES; each++)
        if (each->values.count != first->values.count ||
            json_length(each->ops) != json_length(first->ops) ||
            !json_object_equal(each->outputs, first->outputs) ||
            !json_object_equal(each->masks, first->masks))
            return refuse_lengths();
    for (size_t place = 0; place < json_length(first->ops); place++) {
        json_object *calls[PROBES];
        for (int i = 0; i < PROBES; i++)
            calls[i] = json_item(self->probes[i].ops, place);
        note_extents(self, traced_index(json_item(calls[0], CALL_RESULTS), 0));
        TRY(merge(self, calls));
    }
    return COH_OK;
}

static int mask_rank(const merger *self, int input) {
    const int rank = self->declared[input].shape.rank;
    return self->has_masks && rank > 2 ? rank - 1 : 0;
}

static coh_status trace_probes(merger *self, bool training, int64_t unit) {
    static const int64_t lengths[] = {11, 14, 7, 20, 9, 13, 18};
    static const int replicas[PROBES] = {2, 3, 5, 4};
    const int count = self->layer->min_inputs;
    coh_spec *specs = scoped_memory(2 * (size_t)count, sizeof *specs);
    for (size_t probe = 0; specs && probe < PROBES; probe++) {
        size_t open = 0;
        for (int i = 0; i < count; i++) {
            specs[i] = self->declared[i];
            for (int axis = 1; axis < specs[i].shape.rank; axis++) {
                const size_t group = self->ties_lengths ? (size_t)axis : ++open;
                if (specs[i].shape.dims[axis] < 0)
                    specs[i].shape.dims[axis] =
                        unit * lengths[(probe + 1) * group % COUNT_OF(lengths)];
            }
            specs[count + i] =
                (coh_spec){mask_rank(self, i) ? COH_BOOL : COH_NO_DTYPE, specs[i].shape};
            specs[count + i].shape.rank = mask_rank(self, i);
        }
        self->probes[probe].values.count = 0;
        TRY(transcribe_layer(self->layer, specs, training, replicas[probe], &self->probes[probe]));
    }
    return specs ? COH_OK : COH_ERROR_MEMORY;
}

/* A layer may need equal lengths, or multiples of a stride. */
static coh_status trace_where_it_works(merger *self, bool training) {
    enum { WAYS = 4, STRIDE = 32 };
    const error_mark mark = error_mark_now();
    coh_status status = COH_ERROR_SHAPE;
    for (int way = 0; way < WAYS && status == COH_ERROR_SHAPE; way++) {
        error_rewind(mark);
        self->ties_lengths = way % 2;
        status = trace_probes(self, training, way < 2 ? 1 : STRIDE);
    }
    return status;
}

/* Of an input, or else of a value in terms of the inputs' extents. */
static json_object *describe(const merger *self, size_t value, bool is_input) {
    const coh_spec *spec = &self->probes[0].values.items[value];
    const char *dtype = coh_dtype_name(spec->dtype);
    config c = config_writer();
    config_text(&c, "dtype", &dtype);
    json_object *shape = json_made(json_object_new_array());
    for (int axis = 0; axis < spec->shape.rank; axis++) {
        double numbers[PROBES];
        for (int i = 0; i < PROBES; i++)
            numbers[i] = (double)self->probes[i].values.items[value].shape.dims[axis];
        if (are_equal(numbers, numbers, 0)) {
            json_append(shape, json_object_new_int64(spec->shape.dims[axis]));
        } else if (is_input) {
            json_append_null(shape);
        } else {
            json_object *found = formula(self, numbers);
            json_append(shape, found ? found : read_extent(self->extents));
        }
    }
    config_put(&c, "shape", shape);
    if (is_input && mask_rank(self, (int)value))
        config_put(&c, "mask", json_object_new_int(mask_rank(self, (int)value)));
    return config_written(&c);
}

static json_object *write_program(merger *self, bool training) {
    if (trace_where_it_works(self, training) != COH_OK)
        return NULL;
    const transcript *first = &self->probes[0];
    config c = config_writer();
    config_bool(&c, "training", &training);
    note_extents(self, (size_t)self->layer->min_inputs);
    json_object *inputs = json_made(json_object_new_array());
    json_object *results = json_made(json_object_new_array());
    const merger of_inputs = *self;
    const bool is_merged = merge_ops(self) == COH_OK;
    for (int i = 0; is_merged && i < self->layer->min_inputs; i++)
        json_append(inputs, describe(&of_inputs, (size_t)i, true));
    for (size_t i = 0; is_merged && i < json_length(first->outputs); i++)
        if (json_item(first->outputs, i))
            json_append(results, describe(&of_inputs, traced_index(first->outputs, i), false));
        else
            json_append_null(results);
    config_put(&c, "inputs", inputs);
    config_put(&c, "values", json_object_new_int64((int64_t)first->values.count));
    config_put(&c, "ops", json_object_get(first->ops));
    config_put(&c, "outputs", json_object_get(first->outputs));
    config_put(&c, "masks", json_object_get(first->masks));
    config_put(&c, "results", results);
    return config_written(&c);
}

static json_object *write_weight(const layer_weight *weight, size_t index) {
    const char *name = weight->name, *dtype = coh_dtype_name(coh_dtype_of(weight->variable));
    const char *path = scope_adopt_text(memory_format("vars/%zu", index));
    const coh_shape shape = coh_shape_of(weight->variable);
    layer_weight copy = *weight;
    coh_constraint constraint = weight_settings_of(weight->variable)->constraint;
    config c = config_writer();
    config_text(&c, "name", &name);
    config_text(&c, "dtype", &dtype);
    json_object *dims = json_made(json_object_new_array());
    for (int axis = 0; axis < shape.rank; axis++)
        json_append(dims, json_object_new_int64(shape.dims[axis]));
    config_put(&c, "shape", dims);
    config_text(&c, "path", &path);
    config_bool(&c, "trainable", &copy.trainable);
    config_number(&c, "l1", &copy.regularizer.l1);
    config_number(&c, "l2", &copy.regularizer.l2);
    constraint_map(&c, "constraint", &constraint);
    return config_written(&c);
}

coh_status traced_record_layer(config *c, const coh_layer *layer, const coh_spec *inputs) {
    const error_mark mark = error_mark_now();
    const coh_scope scope = coh_scope_begin();
    bool may_have_masks = false;
    for (int i = 0; i < layer->min_inputs; i++)
        may_have_masks |= inputs[i].shape.rank > 2;
    json_object *programs = json_made(json_object_new_array());
    for (int form = 0; form < (may_have_masks ? 4 : 2) && error_since(mark) == COH_OK; form++) {
        merger self = {.layer = layer, .declared = inputs, .has_masks = form >= 2};
        json_append(programs, write_program(&self, form % 2));
        for (int i = 0; i < PROBES; i++)
            memory_free(self.probes[i].values.items);
    }
    json_object *variables = json_made(json_object_new_array());
    for (size_t i = 0; i < layer->weights.count; i++)
        json_append(variables, write_weight(&layer->weights.items[i], i));
    config_put(c, "version", json_object_new_int(TRACED_VERSION));
    config_put(c, "group", json_object_new_string(layer->snake_class));
    config_put(c, "inputs", json_object_new_int(layer->min_inputs));
    config_put(c, "outputs", json_object_new_int(layer->outputs));
    config_put(c, "variables", variables);
    config_put(c, "programs", programs);
    coh_scope_end(scope);
    error_add_context(mark, "%s, whose weights coh_model_save_weights can save", c->owner);
    return error_since(mark);
}
