/* What training notes about its data in the model: see binding.h. */
#include "tabular/binding/binding.h"

#include "base/error.h"

json_object *notes_part(json_object *notes, const char *part) {
    if (!json_member(notes, part))
        json_put(notes, part, json_object_new_object());
    return json_member(notes, part);
}

coh_status notes_append(json_object *notes, const char *part, const char *key, const char *name) {
    json_object *lists = notes_part(notes, part);
    if (!json_member(lists, key))
        TRY(json_put(lists, key, json_object_new_array()));
    return json_append(json_member(lists, key), json_object_new_string(name));
}

static coh_status note_pick(const binding *self, const pick *each, json_object *notes) {
    const char *part = each->role == COH_ROLE_INPUT ? "inputs" : "labels";
    for (size_t i = 0; i < each->columns.count; i++) {
        const char *name = pick_column(self->table, each, (int)i)->name;
        TRY(notes_append(notes, part, each->name, name));
        const double mean = self->chosen->fills[each->columns.items[i]];
        if (isfinite(mean))
            TRY(json_put(notes_part(notes, "means"), name, json_object_new_double(mean)));
    }
    for (int i = 0; i < vocabulary_count(&each->classes); i++)
        TRY(notes_append(notes, "classes", each->name, vocabulary_text(&each->classes, i)));
    /* Labels that are class numbers leave the classes their names. */
    json_object *kept = noted_list(self->model, "classes", each->name);
    if (each->role == COH_ROLE_TARGET && !vocabulary_count(&each->classes))
        for (int i = 0; i < list_length(kept); i++)
            TRY(notes_append(notes, "classes", each->name, list_text(kept, i)));
    return COH_OK;
}

coh_status binding_leave_notes(const binding *self) {
    json_object *notes = json_made(json_object_new_object());
    coh_status status = notes ? binding_note_reading(self, notes) : COH_ERROR_MEMORY;
    if (status == COH_OK)
        status = binding_note_scale(self, notes);
    if (status == COH_OK && raw_notes(self))
        status = json_put(notes, RAW_NOTES, json_object_get(raw_notes(self)));
    for (size_t i = 0; status == COH_OK && i < self->chosen->picks.count; i++)
        if (self->chosen->picks.items[i].role != COH_ROLE_WEIGHT)
            status = note_pick(self, &self->chosen->picks.items[i], notes);
    if (status == COH_OK)
        model_set_data_notes(self->model, notes);
    json_object_put(notes);
    return status;
}

int64_t coh_model_window(const coh_model *model) {
    return check_given(model, "the model")
               ? json_object_get_int64(json_member(model_data_notes(model), "window"))
               : 0;
}

static json_object *classes_of(const coh_model *model, int output) {
    const char *name = coh_model_output_name(model, output);
    return model && name ? noted_list(model, "classes", name) : NULL;
}

int coh_model_class_count(const coh_model *model, int output) {
    return list_length(classes_of(model, output));
}

const char *coh_model_class_name(const coh_model *model, int output, int index) {
    json_object *classes = classes_of(model, output);
    if (index >= 0 && index < list_length(classes))
        return scope_adopt_text(memory_copy_text(list_text(classes, index)));
    return FAIL_NULL(COH_ERROR_ARGUMENT, "the model's output %d has no class %d", output, index);
}
