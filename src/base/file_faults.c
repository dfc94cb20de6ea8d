
#include "base/file.h"

#include <errno.h>
#include <stdatomic.h>

static atomic_bool started, persists;
static atomic_long successes_left;

void file_faults_start(int successes, bool persistent) {
    successes_left = successes;
    persists = persistent;
    started = true;
}

bool file_faults_stop(void) {
    started = false;
    return successes_left < 0;
}

bool file_fault(void) {
    if (!started)
        return false;
    const long left = atomic_fetch_sub(&successes_left, 1);
    if (left > 0 || (left < 0 && !persists))
        return false;
    errno = ENOSPC;
    return true;
}
