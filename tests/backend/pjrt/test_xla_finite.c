#include "backend/not_finite.h"
#include "backend/pjrt/devices.h"

TEST(an_overflow_on_one_device_ends_the_loop) {
    expect_overflows(on_devices(3));
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(an_overflow_on_one_device_ends_the_loop)};
    return cmocka_run_group_tests(tests, without_disk_cache, NULL);
}
