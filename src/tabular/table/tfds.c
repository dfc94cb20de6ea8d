/* What TensorFlow Datasets prepared, as a table of its records that knows their roles and classes.
 */
#include "tabular/table/table.h"

#include "base/error.h"

#include <cohort/tfds.h>

#include <string.h>

static coh_status describe_feature(table_column *subject, const coh_tfds_info *info,
                                   const coh_tfds_feature *feature) {
    subject->role = feature == info->input    ? COH_ROLE_INPUT
                    : feature == info->target ? COH_ROLE_TARGET
                                              : COH_ROLE_BY_NAME;
    for (int64_t i = 0; feature->class_names && i < feature->class_count; i++)
        TRY(vocabulary_tally(&subject->class_names, text_token(feature->class_names[i]), 1));
    /* Names that repeat cannot tell classes apart. */
    if (vocabulary_count(&subject->class_names) != feature->class_count)
        vocabulary_free(&subject->class_names);
    return COH_OK;
}

coh_status table_of_tfds(coh_table *self, const char *name, const char *split) {
    const coh_tfds_info *info = coh_tfds_info_of(name);
    if (!info)
        return error_pending();
    /* The sets that download themselves are arrays. */
    if (!coh_is_tfds(info->folder))
        return table_of_arrays(self, coh_tfds_load(name, split, .supervised = true));
    TRY(table_of_examples(
        self, coh_tfds_load(name, split, .raw = true, .shuffle_files = self->options.mix_files)));
    for (int i = 0; i < info->split_count; i++)
        self->file_count += info->splits[i]->files;
    for (int i = 0; i < info->feature_count; i++) {
        const int field = coh_table_find_column(self, info->features[i]->name);
        if (field >= 0)
            TRY(describe_feature(&self->columns.items[field], info, info->features[i]));
    }
    return COH_OK;
}
