/* Keras configs: the JSON objects that describe layers, optimizers, losses and metrics.
 *
 * One function maps a struct onto its config, and serves both directions:
 *
 *     static void map_huber(config *c, huber *self) { config_number(c, "delta", &self->delta); }
 *
 * When reading, an absent or null key leaves the field at its default. A value of the wrong type
 * raises COH_ERROR_DATA, which config_finish returns. What is valid but beyond us is noted as a
 * refusal and reading goes on, so that all of it can be named at once. */
#ifndef COHORT_NN_CONFIG_H
#define COHORT_NN_CONFIG_H

#include "base/error.h"
#include "base/json.h"
#include "base/memory.h"

#include <cohort/tensor.h>

typedef struct refusal {
    char *what;  /* "class Lambda" */
    char *owner; /* the first that asks for it: "layer 'lambda'" */
    int others;  /* how many more do */
} refusal;

/* Zero is the empty list. */
typedef LIST(refusal) refusals;

coh_status refusals_add(refusals *list, const char *owner, const char *format, ...)
    COH_PRINTF(3, 4);
/* Fails with one COH_ERROR_UNSUPPORTED that names them all, if there are any. */
coh_status refusals_raise(const refusals *list);
void refusals_free(refusals *list);

enum { CONFIG_MAX_KEYS = 128 };

typedef struct config {
    json_object *json;
    bool writing;
    refusals *refused;
    struct json_session
        *session;    /* of the model that is being read or written, for layers inside layers */
    char owner[160]; /* for messages: "layer 'dense'" */
    bool taken[CONFIG_MAX_KEYS];
    error_mark start;
} config;

/* Borrows `json`, for which NULL is the empty config. The format gives the owner. */
config config_reader(json_object *json, refusals *refused, const char *format, ...)
    COH_PRINTF(3, 4);
/* Refuses each key that nothing has taken, and tells whether reading raised an error. */
coh_status config_finish(config *c);

config config_writer(void);
/* Ends writing, and hands over the config. NULL if anything failed. */
json_object *config_written(config *c);
/* The same inside {"module", "class_name", "config", "registered_name"}. */
json_object *config_written_object(config *c, const char *module, const char *class_name);

void config_bool(config *c, const char *key, bool *value);
void config_int(config *c, const char *key, int *value);
void config_number(config *c, const char *key, double *value);
/* These two write null for the value `unset`, which may be NaN, and read null as it. */
void config_optional_int(config *c, const char *key, int *value, int unset);
void config_optional_number(config *c, const char *key, double *value, double unset);
/* Zero is null. */
void config_seed(config *c, const char *key, int64_t *seed);
/* NULL is null. Text that is read belongs to the JSON. */
void config_text(config *c, const char *key, const char **value);
/* An enum that indexes `names`, which ends with NULL. Any other name is refused. */
void config_choice(config *c, const char *key, void *value, const char *const *names);
/* Exactly `count` integers. One bare number serves them all. */
void config_ints(config *c, const char *key, int *values, int count);
/* Up to `capacity` integers, or one bare. A count of zero is null. */
void config_int_list(config *c, const char *key, int *values, int *count, int capacity);
/* A null extent is -1, and a rank of zero is null. */
void config_shape(config *c, const char *key, coh_shape *shape);
/* A number, or else an array, which is read as float32 that the scope owns. */
void config_number_or_array(config *c, const char *key, double *number, coh_tensor *array);

/* An option that we support only as null or as the JSON text `allowed`, such as "false". It is not
 * written. */
void config_require(config *c, const char *key, const char *allowed);
/* For what the calls above do not cover. Taking gives a borrowed value, or NULL if the key is
 * absent or null or the config is being written; use it too for a key that changes no result. */
json_object *config_take(config *c, const char *key);
/* True if a config that is being read gives null for the key. */
bool config_is_null(const config *c, const char *key);
/* Consumes `value`, and does nothing more when reading. NULL is a failure to make the value. */
void config_put(config *c, const char *key, json_object *value);
void config_put_null(config *c, const char *key);

void config_refuse(config *c, const char *format, ...) COH_PRINTF(2, 3);
/* Refuses the key's present value: `option padding="full"`. */
void config_refuse_value(config *c, const char *key);
/* Raises the error for a value that is not `expected`, such as "a number". */
void config_reject(config *c, const char *key, const char *expected);

/* A serialized object, or a bare name. All parts are borrowed. */
typedef struct config_object {
    const char *class_name; /* for a bare name or a function, that name */
    const char *module;     /* "" if there is none */
    json_object *config;    /* NULL for a bare name or a function */
    bool is_custom;         /* not Keras's own, whatever its name: refuse it */
} config_object;

/* False, with no error, if `json` is neither. */
bool config_open_object(json_object *json, config_object *opened);
/* Takes the key and opens its value. False if there is none, or if it is not `expected`, such as
 * "an initializer", which is an error. */
bool config_take_object(config *c, const char *key, const char *expected, config_object *opened);

#endif
