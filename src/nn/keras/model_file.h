/* Whole model files. coh_model_load and coh_model_save add the training state on top. */
#ifndef COHORT_NN_KERAS_MODEL_FILE_H
#define COHORT_NN_KERAS_MODEL_FILE_H

#include <cohort/model.h>

#include <json-c/json.h>

typedef struct stored_training {
    json_object *compile_config; /* NULL if the model is not compiled */
    /* optimizer/vars/0, 1, ..., or those of the inner optimizer of a mixed_float16 model. */
    coh_weights optimizer;
} stored_training;

/* Reads a .keras file or a to_json() architecture. The scope owns the model and all that `training`
 * receives: retain what must last. Integer variables are read as int64, others as float32. */
coh_model *model_file_read(const char *path, stored_training *training);
/* Borrows `training`. */
coh_status model_file_write(coh_model *model, const char *path, const stored_training *training);
coh_status model_file_write_weights(coh_model *model, const char *path);

#endif
