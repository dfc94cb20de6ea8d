/* What optimizers, losses and metrics share in checking their settings and reading their names. */
#ifndef COHORT_NN_MODEL_SETTINGS_H
#define COHORT_NN_MODEL_SETTINGS_H

#include "nn/config.h"

#include <float.h>

#define SETTING_UNBOUNDED FLT_MAX

/* Fails unless low <= value <= high, which NaN never is. */
coh_status setting_in_range(const char *owner, const char *name, double value, double low,
                            double high);
coh_status setting_positive(const char *owner, const char *name, double value);

/* Fails for a name that is not among those that `name_at` lists. Gives NULL. */
void *setting_unknown(const char *kind, const char *name, const char *(*name_at)(int index));

/* Opens a serialized `kind`, such as "loss". False if it is custom, which is noted as a refusal, or
 * malformed, which is an error. */
bool setting_open(json_object *json, const char *kind, refusals *refused, config_object *opened);
/* Notes that a class is not supported. Gives NULL. */
void *setting_refuse(const char *kind, const config_object *opened, refusals *refused);
/* How Keras saves a user's function: by name alone. */
json_object *setting_custom_to_json(const char *name);

typedef struct number_list {
    double *items;
    int count;
} number_list;

/* NULL `items` give the empty list. Free the result's items with memory_free. */
coh_status number_list_copy(number_list *list, const double *items, int count);
/* A float32 vector. */
coh_tensor number_list_tensor(const number_list *list);
/* Reads into a list that is empty. The empty list is null. */
void number_list_map(config *c, const char *key, number_list *list);

#endif
