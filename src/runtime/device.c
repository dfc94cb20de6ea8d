#include "backend/cpu/cpu.h"

const backend *backend_current(void) {
    return &cpu_backend;
}
