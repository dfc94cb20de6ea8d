#include "class_weights.h"

#include "messages.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* By its name, or by its number if the classes have no names. */
static int64_t find_class(const coh_model *model, const char *name, int64_t classes) {
    const int named = coh_model_class_count(model, 0);
    for (int i = 0; i < named; i++) {
        const char *known = coh_model_class_name(model, 0, i);
        if (known && strcmp(known, name) == 0)
            return i;
    }
    if (named)
        exit_usage("--class-weight: there is no class '%s'; 'cohort data info' lists the labels",
                   name);
    char *end = NULL;
    const int64_t number = strtoll(name, &end, 10);
    if (end == name || *end || number < 0 || number >= classes)
        exit_usage("--class-weight: the classes are 0 to %" PRId64 ", not '%s'", classes - 1, name);
    return number;
}

coh_status class_weights_read(const char *text, coh_model *model, coh_dataset *rows,
                              coh_numbers *weights) {
    enum { ROWS_AT_ONCE = 64, LONGEST_ITEM = 400 };
    static double *items;
    *weights = (coh_numbers){0};
    if (strcmp(text, "none") == 0)
        return COH_OK;
    const int64_t classes = coh_confusion_class_count(model);
    if (!classes)
        exit_usage("--class-weight needs a classifier with one output and one label for each row");
    if (strcmp(text, "balanced") == 0) {
        *weights = coh_balanced_class_weights(model, coh_prefetch(coh_batch(rows, ROWS_AT_ONCE)));
        return coh_error_status();
    }
    free(items);
    if (!(items = malloc(classes * sizeof *items)))
        return coh_fail(COH_ERROR_MEMORY, "out of memory");
    for (int64_t i = 0; i < classes; i++)
        items[i] = 1;
    for (const char *at = text; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL) {
        char item[LONGEST_ITEM], *end = NULL;
        at += strspn(at, " ");
        snprintf(item, sizeof item, "%.*s", (int)strcspn(at, ","), at);
        char *sign = strrchr(item, strchr(item, '=') ? '=' : ':');
        const double weight = sign ? strtod(sign + 1, &end) : NAN;
        if (!sign || end == sign + 1 || *end || !isfinite(weight) || weight < 0)
            exit_usage(
                "--class-weight takes balanced, none, or weights such as spam=5,ham=1, not '%s'",
                text);
        *sign = '\0';
        items[find_class(model, item, classes)] = weight;
    }
    *weights = (coh_numbers){(int)classes, items};
    return coh_error_status();
}
