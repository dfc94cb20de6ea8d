/* A program that links HDF5 itself holds copies of its variables, which cohort must use too. */
#include "base/memory.h"
#include "formats/hdf5_image.h"

#include "checks.h"

#include <hdf5.h>

static void arrays_come_back(void **state) {
    (void)state;
    assert_int_equal(H5Tget_size(H5T_NATIVE_FLOAT), sizeof(float));
    const coh_scope scope = coh_scope_begin();
    hdf5_image *file = hdf5_create();
    assert_non_null(file);
    assert_int_equal(hdf5_write(file, "a/b", coh_scalar(1.5F)), COH_OK);
    size_t size = 0;
    void *bytes = hdf5_finish(file, &size);
    hdf5_close(file);

    file = hdf5_open(bytes, size);
    assert_non_null(file);
    assert_true(*(const float *)coh_data(hdf5_read(file, "a/b", NULL)) == 1.5F);
    hdf5_close(file);
    memory_free(bytes);
    coh_scope_end(scope);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(arrays_come_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
