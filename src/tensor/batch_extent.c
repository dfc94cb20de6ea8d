/* While a function is traced, coh_dim gives a negative mark for the batch axis. It is meant for
 * shapes, and as a number it would silently flip the sign of a loss. The macros in tensor.h report
 * where user code reads one and where it makes a scalar, so that this can be refused. */
#include "tensor/batch_extent.h"

#include <cohort/tensor.h>

#include <math.h>
#include <string.h>

enum { REMEMBERED = 8 };

typedef struct reading {
    const char *function;
    int line;
    int64_t extent;
} reading;

static _Thread_local struct {
    bool is_on;
    unsigned count;
    reading latest[REMEMBERED];
} watch;

void batch_extents_watch(bool is_on) {
    watch.is_on = is_on;
    watch.count = is_on ? watch.count : 0;
}

int64_t coh_extent_read_(int64_t extent, const char *function, int line) {
    if (extent < 0 && watch.is_on && function)
        watch.latest[watch.count++ % REMEMBERED] = (reading){function, line, extent};
    return extent;
}

static bool comes_from(const reading *read, double value, const char *function, int line) {
    const double extent = (double)read->extent;
    return strcmp(read->function, function) == 0 &&
           (read->line == line || value == extent || fabs(value * extent - 1) < 1e-6);
}

/* Without a minus sign, such an expression is negative because of a batch axis. */
static bool has_unsigned(const char *text, const char *word) {
    for (const char *at = text; at && *at; at++)
        if (at[0] == '-' && at[1] != '>')
            return false;
    return text && strstr(text, word);
}

bool batch_extent_is_named(const char *text) {
    return has_unsigned(text, "coh_dim") || has_unsigned(text, "coh_size") ||
           has_unsigned(text, "dims[0]");
}

double coh_number_(double value, const char *text, const char *function, int line) {
    if (value >= 0 || !function || !watch.is_on)
        return value;
    bool is_extent = has_unsigned(text, "dims[0]");
    for (unsigned i = 0; i < watch.count && i < REMEMBERED; i++)
        is_extent |= comes_from(&watch.latest[i], value, function, line);
    if (!is_extent)
        return value;
    coh_fail(COH_ERROR_SHAPE,
             "%s, line %d: while a function is traced, the batch's extent from coh_dim, coh_size "
             "or coh_shape_of is only for shapes; use coh_extent or coh_count for the number",
             function, line);
    return NAN;
}
