#include "base/json.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/object.h"

#include <errno.h>
#include <math.h>
#include <string.h>

/* Readers recurse as deep as a value is. A nested model takes three levels. */
enum { MAX_DEPTH = 200, MAX_BRACKETS = 2000000 };

json_object *json_made(json_object *value) {
    if (!value)
        coh_fail(COH_ERROR_MEMORY, "out of memory for JSON");
    return value;
}

static size_t byte_order_mark(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

static bool has_utf16_mark(const char *text, size_t length) {
    return length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2));
}

bool json_recognise(const char *start, size_t length) {
    size_t at = byte_order_mark(start, length);
    while (at < length && strchr(" \t\r\n", start[at]))
        at++;
    if (at < length && start[at] == '"')
        at++;
    return (at < length && start[at] == '{') || has_utf16_mark(start, length);
}

static coh_status check_text(const char *text, size_t length) {
    if (length > JSON_MAX_BYTES)
        return coh_fail(COH_ERROR_DATA, "the JSON has %s, but the limit is %s",
                        describe_bytes((double)length).text, describe_bytes(JSON_MAX_BYTES).text);
    if (has_utf16_mark(text, length) || memchr(text, 0, length < 2 ? 0 : 2))
        return coh_fail(COH_ERROR_DATA, "the text is in UTF-16 or UTF-32; save it as UTF-8");
    size_t brackets = 0;
    for (size_t i = 0; i < length; i++)
        brackets += text[i] == '{' || text[i] == '[';
    if (brackets > MAX_BRACKETS)
        return coh_fail(COH_ERROR_DATA, "the JSON opens %zu objects and lists, but the limit is %d",
                        brackets, MAX_BRACKETS);
    return COH_OK;
}

json_object *json_parse(const char *text, size_t length) {
    if (check_text(text, length) != COH_OK)
        return NULL;
    json_tokener *tokener = json_tokener_new_ex(MAX_DEPTH);
    if (!tokener)
        return json_made(NULL);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    const size_t start = byte_order_mark(text, length);
    json_object *value = json_tokener_parse_ex(tokener, text + start, (int)(length - start));
    const size_t end = start + json_tokener_get_parse_end(tokener);
    /* Only the end of the text ends a bare word or number. */
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        value = json_tokener_parse_ex(tokener, "", 1);
    const enum json_tokener_error error = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    if (error != json_tokener_success)
        coh_fail(COH_ERROR_DATA, "not JSON at byte %zu: %s", end, json_tokener_error_desc(error));
    else if (!value && text[start + strspn(text + start, " \t\r\n")] == 'n')
        coh_fail(COH_ERROR_DATA, "not a JSON object, but only null");
    else /* json-c 0.16 reports success when memory has run out. */
        json_made(value);
    return value;
}

json_object *json_from_text(const char *text) {
    const error_mark mark = error_mark_now();
    json_object *value = text ? json_parse(text, strlen(text)) : NULL;
    if (error_since(mark) != COH_ERROR_MEMORY)
        error_rewind(mark);
    return value;
}

typedef struct scoped_value {
    object base;
    json_object *value;
} scoped_value;

static void release_value(void *scoped) {
    json_object_put(((scoped_value *)scoped)->value);
}

coh_status json_hand_to_scope(json_object *value) {
    scoped_value *scoped = value ? scope_adopt(object_new(sizeof *scoped, release_value)) : NULL;
    if (!scoped) {
        json_object_put(value);
        return error_pending();
    }
    scoped->value = value;
    return COH_OK;
}

/* When memory runs out, json-c leaves pieces out of the text, and errno is the only sign. malloc
 * may set errno and still succeed, so there is a second try, which finds its buffer grown. */
const char *json_print(json_object *value, int flags) {
    for (int tries = 0; tries < 2; tries++) {
        errno = 0;
        const char *text = json_object_to_json_string_ext(value, flags);
        if (text && errno != ENOMEM)
            return text;
    }
    json_made(NULL);
    return NULL;
}

const char *json_format(json_object *value) {
    return json_print(value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

static coh_status added(bool succeeded, json_object *value) {
    if (succeeded)
        return COH_OK;
    json_object_put(value);
    json_made(NULL);
    return error_pending();
}

coh_status json_put(json_object *map, const char *key, json_object *value) {
    return added(map && value && json_object_object_add(map, key, value) == 0, value);
}

coh_status json_append(json_object *list, json_object *value) {
    return added(list && value && json_object_array_add(list, value) == 0, value);
}

coh_status json_append_null(json_object *list) {
    return added(list && json_object_array_add(list, NULL) == 0, NULL);
}

coh_status json_put_null(json_object *map, const char *key) {
    return added(map && json_object_object_add(map, key, NULL) == 0, NULL);
}

coh_status json_put_text(json_object *map, const char *key, const char *text) {
    return json_put(map, key, json_object_new_string(text));
}

json_object *json_unless_failed(json_object *value, coh_status status) {
    if (status == COH_OK)
        return json_made(value);
    json_object_put(value);
    return NULL;
}

json_object *json_member(json_object *map, const char *key) {
    json_object *value = NULL;
    json_object_object_get_ex(map, key, &value);
    return value;
}

struct lh_entry *json_entries(json_object *map) {
    return json_object_is_type(map, json_type_object) ? lh_table_head(json_object_get_object(map))
                                                      : NULL;
}

const char *json_text(json_object *value) {
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

bool json_is_number(json_object *value) {
    return json_object_is_type(value, json_type_int) ||
           json_object_is_type(value, json_type_double);
}

bool json_to_integer(json_object *value, int64_t *integer) {
    const double number = json_is_number(value) ? json_object_get_double(value) : NAN;
    if (!(fabs(number) <= 0x1p53) || number != floor(number))
        return false;
    *integer = (int64_t)number;
    return true;
}

const char *json_member_text(json_object *map, const char *key) {
    return json_text(json_member(map, key));
}

bool json_member_is_null(json_object *map, const char *key) {
    json_object *value = NULL;
    return json_object_object_get_ex(map, key, &value) && !value;
}

size_t json_length(json_object *list) {
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

json_object *json_item(json_object *list, size_t index) {
    return index < json_length(list) ? json_object_array_get_idx(list, index) : NULL;
}
