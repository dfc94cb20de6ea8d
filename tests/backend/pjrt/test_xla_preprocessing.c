#include "devices.h"
#include "reviews.h"

TEST(devices_train_on_raw_data_as_the_host_does) {
    assert_near(judged_under(on_devices(1), 0), judged_under(native(1), 0), 1e-5);
    assert_near(judged_under(on_devices(8), 4), judged_under(native(1), 4), 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(devices_train_on_raw_data_as_the_host_does)};
    return cmocka_run_group_tests(tests, without_disk_cache, NULL);
}
