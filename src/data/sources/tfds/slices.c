/* The notation for parts of splits, such as "train[:80%]+test". */
#include "data/sources/tfds/tfds.h"

#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef enum unit { UNIT_NONE, UNIT_ROWS, UNIT_PER_CENT, UNIT_FILES } unit;

typedef struct bound {
    unit unit;
    double value;
} bound;

static bool take(const char **text, const char *word) {
    *text += strspn(*text, " ");
    const bool is_next = strncmp(*text, word, strlen(word)) == 0;
    *text += is_next ? strlen(word) : 0;
    return is_next;
}

static bool take_bound(const char **text, bound *to) {
    char digits[32] = "";
    size_t length = 0;
    const bool is_negative = take(text, "-");
    for (; **text && strchr("0123456789._", **text) && length + 1 < sizeof digits; ++*text)
        if (**text != '_')
            digits[length++] = **text;
    *to = (bound){UNIT_NONE, 0};
    if (!length)
        return !is_negative;
    to->unit = take(text, "%") ? UNIT_PER_CENT : take(text, "shard") ? UNIT_FILES : UNIT_ROWS;
    to->value = is_negative ? -text_to_double(digits) : text_to_double(digits);
    const char *point = strchr(digits, '.');
    if (to->unit != UNIT_PER_CENT)
        return !point;
    return point == strrchr(digits, '.') && point != digits && fabs(to->value) <= 100;
}

/* As in Python, a negative place counts from the end. */
static int64_t place_within(double place, int64_t count) {
    return (int64_t)(place < 0 ? place + (double)count : place);
}

static bool lies_within(const tfds_split *split, bound at) {
    return at.unit == UNIT_PER_CENT ||
           fabs(at.value) <=
               (double)(at.unit == UNIT_FILES ? split->about.files : split->about.rows);
}

static int64_t row_of(const tfds_split *split, bound at, int64_t otherwise) {
    const int64_t rows = split->about.rows;
    if (at.unit == UNIT_NONE)
        return otherwise;
    if (at.unit != UNIT_FILES)
        return place_within(
            at.unit == UNIT_ROWS ? at.value : nearbyint(at.value * (double)rows / 100), rows);
    int64_t row = 0;
    for (int64_t i = 0; i < place_within(at.value, split->about.files); i++)
        row += split->file_rows[i];
    return row;
}

static bool take_slice(const char **text, bound *from, bound *to) {
    if (!take(text, "["))
        return true;
    if (!take_bound(text, from))
        return false;
    if (from->unit == UNIT_FILES && take(text, "]")) {
        *to = (bound){from->value == -1 ? UNIT_NONE : UNIT_FILES, from->value + 1};
        return true;
    }
    return take(text, ":") && take_bound(text, to) && take(text, "]") &&
           (from->unit == UNIT_NONE || to->unit == UNIT_NONE || from->unit == to->unit);
}

static coh_status refuse_name(const tfds *self, const char *name, size_t length) {
    char known[512] = "";
    for (size_t i = 0; i < self->splits.count; i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s\"%s\"", i ? ", " : "",
                 self->splits.items[i]->name);
    return coh_fail(COH_ERROR_DATA, "%s: has no \"%.*s\" split, but %s", self->info.folder,
                    (int)length, name, known);
}

static coh_status add_slices(const tfds *self, const char *name, size_t length, bound from,
                             bound to, tfds_slices *slices) {
    const size_t before = slices->count;
    const bool is_all = length == 3 && strncmp(name, "all", 3) == 0;
    for (size_t i = 0; i < self->splits.count; i++) {
        const tfds_split *split = (const tfds_split *)self->splits.items[i];
        if (!is_all && (strncmp(split->about.name, name, length) != 0 || split->about.name[length]))
            continue;
        if (!lies_within(split, from) || !lies_within(split, to))
            return coh_fail(
                COH_ERROR_DATA,
                "%s: the slice goes beyond \"%s\", which has %" PRId64 " rows in %" PRId64 " files",
                self->info.folder, split->about.name, split->about.rows, split->about.files);
        const int64_t first = row_of(split, from, 0), end = row_of(split, to, split->about.rows);
        TRY(LIST_PUSH(*slices, (tfds_slice){split, first, end < first ? first : end}));
    }
    return slices->count > before ? COH_OK : refuse_name(self, name, length);
}

coh_status tfds_parse_split(const tfds *self, const char *text, tfds_slices *slices) {
    const char *rest = text;
    bool is_valid = true;
    do {
        const char *name = rest + strspn(rest, " ");
        const size_t length = strcspn(name, "[+ ");
        bound from = {0}, to = {0};
        rest = name + length;
        is_valid = length && take_slice(&rest, &from, &to);
        if (is_valid)
            TRY(add_slices(self, name, length, from, to, slices));
    } while (is_valid && take(&rest, "+"));
    if (!is_valid || *rest)
        return coh_fail(COH_ERROR_ARGUMENT,
                        "\"%s\" is not a split such as train, train[:80%%], train[100:200], "
                        "train[:2shard] or train+test",
                        text);
    for (size_t i = 0; i < slices->count; i++)
        if (slices->items[i].first < slices->items[i].end)
            return COH_OK;
    return coh_fail(COH_ERROR_DATA, "%s: \"%s\" has no rows", self->info.folder, text);
}
