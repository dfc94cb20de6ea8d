/* Helpers around json-c. A maker gives a reference that the caller owns, or NULL with an error. A
 * reader borrows its argument, and accepts NULL and values of the wrong type. */
#ifndef COHORT_BASE_JSON_H
#define COHORT_BASE_JSON_H

#include <cohort/core.h>

#include <json-c/json.h>

enum { JSON_MAX_BYTES = 512 << 20 };

/* True if a file that starts with these bytes is meant to hold a JSON object, quoted or not. */
bool json_recognise(const char *start, size_t length);
/* Takes UTF-8, with or without a byte order mark. */
json_object *json_parse(const char *text, size_t length);
/* For a text that need not be JSON, such as a server's reply: gives NULL with no error then. */
json_object *json_from_text(const char *text);
/* Makes the scope own the caller's reference; fails for NULL. */
coh_status json_hand_to_scope(json_object *value);
/* Compact text, which lasts until the value changes. NULL on failure. */
const char *json_format(json_object *value);
/* The same with json-c's JSON_C_TO_STRING flags. */
const char *json_print(json_object *value, int flags);

/* Raises the error for a json-c maker that gave NULL. */
json_object *json_made(json_object *value);
/* These two consume `value`, also when they fail. NULL is a failure to make either argument. */
coh_status json_put(json_object *map, const char *key, json_object *value);
coh_status json_append(json_object *list, json_object *value);
coh_status json_append_null(json_object *list);
coh_status json_put_null(json_object *map, const char *key);
coh_status json_put_text(json_object *map, const char *key, const char *text);
/* Gives `value` if the status is COH_OK, and releases it otherwise. */
json_object *json_unless_failed(json_object *value, coh_status status);

/* NULL if `map` is no object or lacks the key. */
json_object *json_member(json_object *map, const char *key);
/* The first entry of an object, for lh_entry_next; NULL if there is none. */
struct lh_entry *json_entries(json_object *map);
/* NULL if it is no string. */
const char *json_text(json_object *value);
bool json_is_number(json_object *value);
/* False, with no error, unless it is a whole number of at most 2^53. */
bool json_to_integer(json_object *value, int64_t *integer);
const char *json_member_text(json_object *map, const char *key);
/* True if the key is there and its value is null. */
bool json_member_is_null(json_object *map, const char *key);
/* An array's length, and its item at `index`; 0 and NULL if there is none. */
size_t json_length(json_object *list);
json_object *json_item(json_object *list, size_t index);

#endif
