/* The HDF5 file of a model's weights, alone or inside a .keras file. */
#ifndef COHORT_NN_KERAS_WEIGHTS_FILE_H
#define COHORT_NN_KERAS_WEIGHTS_FILE_H

#include <cohort/model.h>
#include <cohort/ragged.h>

/* Gives the model the file's weights, all of them or none. If `optimizer` is set, it receives the
 * optimizer's variables, which the scope owns. The file may come in several shards. */
coh_status weights_file_read(coh_model *model, const coh_span *shards, size_t count,
                             coh_weights *optimizer);
/* Free the result with memory_free. */
void *weights_file_write(coh_model *model, coh_weights optimizer, size_t *size);

/* Gives each layer once, with its path in a file, which is empty or ends with a slash. */
coh_status weights_file_visit(const coh_model *model,
                              coh_status (*visit)(const coh_layer *layer, const char *path,
                                                  void *user),
                              void *user);

#endif
