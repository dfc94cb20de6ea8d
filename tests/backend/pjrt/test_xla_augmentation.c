/* The layers that change images at random draw and resample on devices as on the CPU. */
#include "backend/pjrt/devices.h"

enum { REPLICAS = 3, ROWS = 11 };

static coh_layer *layer_number(int which) {
    switch (which) {
    case 0:
        return coh_random_flip(COH_HORIZONTAL_AND_VERTICAL);
    case 1:
        return coh_random_rotation(0.3);
    case 2:
        return coh_random_zoom(0.4, .fill_mode = COH_FILL_CONSTANT);
    case 3:
        return coh_random_translation(0.4, .fill_mode = COH_FILL_WRAP);
    case 4:
        return coh_random_crop(4, 3);
    case 5:
        return coh_random_brightness(0.3, .value_range = {0, 1});
    case 6:
        return coh_random_contrast(0.5);
    case 7:
        return coh_resizing(4, 9);
    case 8:
        return coh_center_crop(4, 3);
    default:
        return NULL;
    }
}

/* After two steps, the second with a short batch, the kernel is a sum over all changed images. */
static coh_tensor kernel_after(coh_strategy *strategy, int which) {
    const coh_tensor x = coh_random_uniform(coh_random_key(1), COH_SHAPE(ROWS, 7, 6, 2), 0, 1);
    const coh_tensor y = coh_random_uniform(coh_random_key(2), COH_SHAPE(ROWS, 1), -1, 1);
    coh_strategy_enter(strategy);
    coh_model *model =
        coh_sequential(coh_input(7, 6, 2), layer_number(which), coh_flatten(), coh_dense(1));
    coh_strategy_exit(strategy);
    assert_ok(coh_compile(model, .optimizer = coh_sgd(.learning_rate = 0.05),
                          .loss = coh_mean_squared_error(), .steps_per_execution = 2));
    assert_ok(coh_fit(model, coh_batch(coh_dataset_from(x, y), 7)));
    return coh_read(coh_model_weights(model).items[0]);
}

TEST(each_layer_trains_as_on_the_cpu) {
    for (int which = 0; layer_number(which); which++)
        assert_agrees(which, kernel_after(on_devices(REPLICAS), which),
                      kernel_after(native(1), which), 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(each_layer_trains_as_on_the_cpu)};
    return cmocka_run_group_tests(tests, without_disk_cache, NULL);
}
