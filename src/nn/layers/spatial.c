#include "nn/layers/spatial.h"

void spatial_map_padding(config *c, coh_padding *padding) {
    static const char *const names[] = {"valid", "same", "causal", NULL};
    config_choice(c, "padding", padding, names);
}

void spatial_map_format(config *c, coh_data_format *format) {
    static const char *const names[] = {"channels_last", "channels_first", NULL};
    config_choice(c, "data_format", format, names);
}

coh_status spatial_prepare_sizes(const char *option, int sizes[3], int rank, const int *usual) {
    for (int axis = rank; axis < 3; axis++)
        if (sizes[axis])
            return coh_fail(COH_ERROR_ARGUMENT, "%s has more than %d numbers", option, rank);
    const bool one_serves = sizes[1] == 0 && sizes[2] == 0;
    const int first = sizes[0];
    for (int axis = 0; axis < rank; axis++) {
        if (one_serves)
            sizes[axis] = first == 0 && usual ? usual[axis] : first;
        TRY(layer_expect_positive(option, sizes[axis]));
    }
    return COH_OK;
}

coh_status spatial_check_padding(coh_padding padding, bool may_be_causal) {
    if (padding == COH_VALID || padding == COH_SAME || (may_be_causal && padding == COH_CAUSAL))
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "padding must be %s",
                    may_be_causal ? "valid, same or causal" : "valid or same");
}

coh_status spatial_check_format(coh_data_format format) {
    if (format == COH_CHANNELS_LAST || format == COH_CHANNELS_FIRST)
        return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT, "%d is no data format", format);
}

coh_status spatial_check_format_from_2d(coh_data_format format, int rank) {
    if (rank == 1 && format != COH_CHANNELS_LAST)
        return coh_fail(COH_ERROR_ARGUMENT, "it has no option data_format");
    return spatial_check_format(format);
}

coh_status spatial_check_input(const coh_layer *self, coh_tensor x) {
    const coh_shape shape = coh_shape_of(x);
    return layer_expect_rank(&shape, self->type->variant + 2);
}

coh_tensor spatial_channels_last(coh_tensor x, coh_data_format format) {
    return format == COH_CHANNELS_FIRST ? coh_move_axis(x, 1, -1) : x;
}

coh_tensor spatial_restore_format(coh_tensor x, coh_data_format format) {
    return format == COH_CHANNELS_FIRST ? coh_move_axis(x, -1, 1) : x;
}
