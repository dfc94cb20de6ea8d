/* Weights as older versions of Keras store them. */
#ifndef COHORT_NN_KERAS_LEGACY_WEIGHTS_H
#define COHORT_NN_KERAS_LEGACY_WEIGHTS_H

#include "formats/hdf5_image.h"

#include <cohort/model.h>

/* True for the layout of an .h5 model, and of the weights that Keras 2 saved alone. */
bool legacy_weights_recognise(hdf5_image *file);
/* Gives the model the file's weights, all of them or none. `optimizer` is as in weights_file.h. */
coh_status legacy_weights_read(hdf5_image *file, coh_model *model, coh_weights *optimizer);

/* Has a file in the layout of .keras archives answer to the paths that Keras gives today. */
coh_status legacy_weights_rename(hdf5_image *file);

/* Makes weights that Keras 2 trained compute the same under Keras 3's definitions. */
coh_status legacy_weights_convert(coh_model *model);

#endif
