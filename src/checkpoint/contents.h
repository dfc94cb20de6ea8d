/* What one checkpoint holds. The parts of a run's state list it anew for each save and restore. */
#ifndef COHORT_CHECKPOINT_CONTENTS_H
#define COHORT_CHECKPOINT_CONTENTS_H

#include "checkpoint/format.h"
#include "tensor/tensor.h"

#include <cohort/checkpoint.h>

/* Workers pass tensors to one another in pieces of this size. */
enum { PIECE_BYTES = 4 << 20 };

/* Ends the message that refuses another run's checkpoint. */
#define NEW_FOLDER_HINT "; to start a new run, choose another folder for its checkpoints"

typedef enum entry_kind {
    ENTRY_VALUE, /* a small plain tensor, which a restore makes in the shape that the file has */
    ENTRY_VARIABLE,
    ENTRY_BYTES,
    ENTRY_RANGES,
} entry_kind;

typedef struct entry {
    const char *name;
    entry_kind kind;
    coh_tensor tensor;
    void *bytes;
    const coh_ranges_options *ranges;
    coh_spec spec;      /* given for bytes and ranges */
    bool optional;      /* a checkpoint may lack it */
    bool is_weight;     /* or an optimizer's state, so it must not be infinite either */
    bool split;         /* set by contents_add, as are */
    int64_t first, end; /* the elements that this worker has */
} entry;

typedef struct contents {
    object base;
    const header *saved; /* NULL while saving */
    const char *path;    /* of that file */
    LIST(entry) entries;
    json_object *places; /* each entry's index, by name */
    json_object *sections[SECTIONS];
} contents;

/* The scope owns the result, and must hold the entries' names and tensors for as long. */
contents *contents_new(const header *saved, const char *path);
/* "prefix/name", which the scope owns; NULL on failure. */
const char *contents_name(const char *prefix, const char *format, ...) COH_PRINTF(2, 3);
coh_status contents_add(contents *self, entry added);
/* A weight, or a part of an optimizer's state. */
coh_status contents_add_variable(contents *self, const char *name, coh_tensor variable);
/* When restoring, `value` is ignored. */
coh_status contents_add_value(contents *self, const char *name, coh_tensor value);
/* NULL if there is none. */
entry *contents_find(const contents *self, const char *name);
/* A value that has been restored, or the zero handle if the checkpoint has none. */
coh_tensor contents_value(const contents *self, const char *name);
/* Fails because the checkpoint lacks something of this name. */
coh_status contents_fail_missing(const char *name);

/* A new JSON object in the state section, for a part to fill when saving. NULL on failure. */
json_object *contents_new_state(contents *self, const char *name);
/* The same as it was saved, or NULL with an error. */
json_object *contents_saved_state(const contents *self, const char *name);

/* Saves a setting, or compares it with the saved one. A setting that the file lacks does not count,
 * and nor do keys that only one of two objects has, so that later versions can add some. A
 * difference is an error if the setting `binds`, and otherwise a notice. `value` is borrowed. */
coh_status contents_add_setting(contents *self, const char *what, json_object *value, bool binds);
/* Whether a value is the same as one that was read from a file. */
coh_status setting_is_same(json_object *saved, json_object *value, bool *same);

#endif
