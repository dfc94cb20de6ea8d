#include "backend/mixed_precision.h"
#include "backend/pjrt/devices.h"

TEST(gradients_on_devices_are_near_those_of_float32) {
    expect_gradients_near_float32(on_devices(4));
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(gradients_on_devices_are_near_those_of_float32)};
    return cmocka_run_group_tests(tests, without_disk_cache, NULL);
}
