#include <cohort/core.h>

const char *coh_version(void) {
    return COH_VERSION;
}
