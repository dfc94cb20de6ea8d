#include "graph/einsum.h"

#include "base/error.h"

#include <string.h>

int einsum_axis(const einsum_labels *labels, char label) {
    const char *found = strchr(labels->text, label);
    return found ? (int)(found - labels->text) : -1;
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* One term as it is written. */
typedef struct term {
    char letters[COH_MAX_RANK];
    int count;
    int ellipsis; /* how many letters come before it; -1 if there is none */
} term;

/* Reads up to a comma, an arrow or the end. */
static coh_status read_term(const char **text, term *read) {
    *read = (term){.ellipsis = -1};
    for (const char *at = *text;; at++) {
        if (is_letter(*at) && read->count == COH_MAX_RANK)
            return coh_fail(COH_ERROR_SHAPE, "a term has more than %d axes", COH_MAX_RANK);
        if (is_letter(*at)) {
            read->letters[read->count++] = *at;
        } else if (strncmp(at, "...", 3) == 0 && read->ellipsis < 0) {
            read->ellipsis = read->count;
            at += 2;
        } else if (!*at || *at == ',' || strncmp(at, "->", 2) == 0) {
            *text = at;
            return COH_OK;
        } else if (*at != ' ') {
            return coh_fail(COH_ERROR_ARGUMENT, "cannot read it from \"%.20s\" on", at);
        }
    }
}

static einsum_labels spell_out(const term *written, int elided) {
    einsum_labels labels = {0};
    for (int axis = 0, letter = 0; letter < written->count || elided > 0; axis++) {
        const bool is_digit = letter == written->ellipsis && elided > 0;
        labels.text[axis] = is_digit ? (char)('0' + --elided) : written->letters[letter++];
    }
    return labels;
}

static int count_uses(const einsum_labels *operands, int count, char label) {
    int uses = 0;
    for (int i = 0; i < count; i++)
        for (const char *at = operands[i].text; *at; at++)
            uses += *at == label;
    return uses;
}

/* Without an arrow: the elided axes, then in order the letters that are used once. */
static coh_status imply_result(const einsum_labels *operands, int count, term *result) {
    *result = (term){.ellipsis = 0};
    for (int letter = 'A'; letter <= 'z'; letter++) {
        if (count_uses(operands, count, (char)letter) != 1)
            continue;
        if (result->count == COH_MAX_RANK)
            return coh_fail(COH_ERROR_SHAPE, "the result has more than %d axes", COH_MAX_RANK);
        result->letters[result->count++] = (char)letter;
    }
    return COH_OK;
}

static coh_status parse_result(const char *text, int count, int elided, einsum_labels *labels) {
    term result;
    if (*text) {
        text += strlen("->");
        TRY(read_term(&text, &result));
    } else {
        TRY(imply_result(labels, count, &result));
    }
    if (*text)
        return coh_fail(COH_ERROR_ARGUMENT, "there is more than one result");
    if (elided > 0 && result.ellipsis < 0)
        return coh_fail(COH_ERROR_ARGUMENT, "the result lacks the operands' \"...\"");
    if (result.count + elided > COH_MAX_RANK)
        return coh_fail(COH_ERROR_SHAPE, "the result has more than %d axes", COH_MAX_RANK);
    labels[count] = spell_out(&result, elided);
    for (const char *at = labels[count].text; *at; at++)
        if (count_uses(labels, count, *at) == 0 || count_uses(&labels[count], 1, *at) > 1)
            return coh_fail(COH_ERROR_ARGUMENT, "the result's '%c' comes twice, or in no operand",
                            *at);
    return COH_OK;
}

coh_status einsum_parse(const char *equation, const int *ranks, int count, einsum_labels *labels) {
    int most_elided = 0;
    for (int i = 0; i < count; i++) {
        term operand;
        TRY(read_term(&equation, &operand));
        if ((*equation == ',') != (i + 1 < count))
            return coh_fail(COH_ERROR_ARGUMENT, "it is not an equation for %d operands", count);
        equation += *equation == ',';
        const int elided = ranks[i] < 0 ? 0 : ranks[i] - operand.count;
        if (elided < 0 || (elided > 0 && operand.ellipsis < 0))
            return coh_fail(COH_ERROR_SHAPE, "operand %d has %d axes, but its term has %d letters",
                            i, ranks[i], operand.count);
        labels[i] = spell_out(&operand, elided);
        most_elided = elided > most_elided ? elided : most_elided;
    }
    return parse_result(equation, count, most_elided, labels);
}
