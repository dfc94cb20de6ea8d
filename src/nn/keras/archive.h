/* Whole model files. coh_model_load and coh_model_save add the training state on top. */
#ifndef COHORT_NN_KERAS_ARCHIVE_H
#define COHORT_NN_KERAS_ARCHIVE_H

#include <cohort/model.h>

#include <json-c/json.h>

typedef struct archive_training {
    json_object *compile_config; /* NULL if the model is not compiled */
    /* optimizer/vars/0, 1, ..., or those of the inner optimizer of a mixed_float16 model. */
    coh_weights optimizer;
} archive_training;

/* Reads a .keras file or a to_json() architecture. The scope owns the model and all that `training`
 * receives: retain what must last. Integer variables are read as int64, others as float32. */
coh_model *archive_read(const char *path, archive_training *training);
/* Borrows `training`. */
coh_status archive_write(coh_model *model, const char *path, const archive_training *training);

#endif
