/* Checks the arguments without a name in an option macro, by their text: see COH_CHECKED_. */
#include "base/error.h"
#include "base/memory.h"

#include <ctype.h>
#include <string.h>

typedef enum value_form {
    FORM_EXPRESSION, /* whose value only the compiler knows */
    FORM_MACRO,      /* the user's own, which may hold named options */
    FORM_BRACES,
    FORM_TEXT,
    FORM_TRUTH,
    FORM_CONSTANT, /* of one of the library's enums */
    FORM_ZERO,
    FORM_ONE,
    FORM_INTEGER,
    FORM_FRACTION,
} value_form;

static const char *end_of_argument(const char *at) {
    for (int depth = 0; *at && *at != '\n' && (depth || *at != ','); at++) {
        depth += (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
        if (*at != '"' && *at != '\'')
            continue;
        const char quote = *at;
        while (at[1] && *++at != quote)
            at += *at == '\\' && at[1];
    }
    return at;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static value_form form_of_number(const char *text, size_t length) {
    const size_t sign = *text == '-', digits = strspn(text + sign, "0123456789");
    if (sign + strspn(text + sign, "0123456789.eEfF-") < length)
        return FORM_EXPRESSION;
    if (length == 1 && *text <= '1')
        return *text == '0' ? FORM_ZERO : FORM_ONE;
    const char *rest = text + sign + digits;
    if (*rest == '.')
        rest += 1 + strspn(rest + 1, "0");
    const bool has_exponent = memchr(text, 'e', length) != NULL;
    const char *minus = memchr(text + sign, '-', length - sign);
    return (has_exponent ? minus && minus[-1] == 'e' : isdigit((unsigned char)*rest))
               ? FORM_FRACTION
               : FORM_INTEGER;
}

static value_form form_of(const char *text, size_t length) {
    static const char *const numbers[] = {"COH_ANY", "COH_BATCH", "COH_MAX_L", "COH_MAX_R"};
    if (*text == '{' || *text == '"')
        return *text == '{' ? FORM_BRACES : FORM_TEXT;
    if (isdigit((unsigned char)text[*text == '-' || *text == '.']))
        return form_of_number(text, length);
    if ((length == 4 && starts_with(text, "true")) || (length == 5 && starts_with(text, "false")))
        return FORM_TRUTH;
    const size_t capitals = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (!starts_with(text, "COH_"))
        return capitals == length || (capitals && text[capitals] == '(') ? FORM_MACRO
                                                                         : FORM_EXPRESSION;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (starts_with(text, numbers[i]))
            return FORM_EXPRESSION;
    return capitals == length ? FORM_CONSTANT : FORM_EXPRESSION;
}

static bool suits(char kind, value_form form) {
    if (!kind || form <= FORM_BRACES || kind == '*' || kind == 's')
        return kind || form == FORM_MACRO;
    switch (kind) {
    case 'b':
        return form == FORM_TRUTH || form == FORM_ZERO || form == FORM_ONE;
    case 'e':
        return form == FORM_CONSTANT || form == FORM_ZERO;
    case 'x':
        return false;
    default:
        return form >= FORM_ZERO && (form != FORM_FRACTION || kind == 'n');
    }
}

/* The arguments follow `at`, which is the colon, or the line break before the expanded text. */
static coh_status check_line(const char *written, const char *at, const char *file, int line) {
    const char *colon = strchr(written, ':'), *kinds = written;
    const bool is_expanded = at != colon;
    const size_t shown = strcspn(colon + 1, "\n");
    do {
        const char *start = at + 1 + strspn(at + 1, " ");
        at = end_of_argument(start);
        size_t length = (size_t)(at - start);
        while (length && start[length - 1] == ' ')
            length--;
        if (!length || (*start == '.' && !isdigit((unsigned char)start[1]))) {
            kinds = colon;
            continue;
        }
        const char kind = (char)(kinds < colon ? *kinds : '\0');
        const value_form form = form_of(start, length);
        if (is_expanded ? !kind : !suits(kind, form))
            return coh_fail(COH_ERROR_ARGUMENT,
                            "%s:%d: in (%.*s), %.*s would set another option than is meant; "
                            "write .option = value, and put a list in braces",
                            file ? file : "", line, shown < 200 ? (int)shown : 200, colon + 1,
                            (int)length, start);
        /* Without braces, the next value would land in the same array or struct. */
        if (form == FORM_BRACES ? kind == '+' : kind == 'l' || kind == 's')
            kinds = colon;
        else if (kind && kind != '+')
            kinds++;
    } while (*at == ',');
    return COH_OK;
}

coh_status coh_check_unnamed_(const char *written, const char *file, int line) {
    const char *colon = written ? strchr(written, ':') : NULL;
    if (!colon)
        return COH_OK;
    TRY(check_line(written, colon, file, line));
    const char *expanded = strchr(colon, '\n');
    return expanded ? check_line(written, expanded, file, line) : COH_OK;
}
