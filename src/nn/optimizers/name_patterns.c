#include "nn/optimizers/name_patterns.h"

#include "nn/keras/values.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

enum { GLOB_SIZE = 3 * sizeof(name_patterns) };

/* Writes the shell pattern for the expression that `*text` starts with, and moves on past it. False
 * if there is no such pattern. */
static bool next_glob(const char **text, char *glob) {
    const char *at = *text, *end = at + strcspn(at, "|");
    *text = end + (*end != '\0');
    glob = stpcpy(glob, *at == '^' ? "" : "*");
    for (at += *at == '^'; at < end && !(*at == '$' && at + 1 == end); at++) {
        if (*at == '\\' && (at[1] == 'd' || at[1] == '.' || at[1] == '/')) {
            at++;
            glob = stpcpy(glob, *at == 'd' ? "[0-9]" : *at == '.' ? "." : "/");
        } else if (*at == '.') {
            at += at[1] == '*';
            *glob++ = *at == '*' ? '*' : '?';
        } else if (strchr("\\*+?(){}$", *at)) {
            return false;
        } else {
            *glob++ = *at;
        }
    }
    stpcpy(glob, at < end ? "" : "*");
    return true;
}

coh_status name_patterns_add(name_patterns *self, const char *text) {
    name_patterns longer = *self;
    for (const char *at = text; at && *(at += strspn(at, ",| "));) {
        const size_t used = strlen(longer.text), length = strcspn(at, ",| ");
        if (used + length + 2 > sizeof longer.text)
            return coh_fail(COH_ERROR_UNSUPPORTED,
                            "the patterns for names have over %zu characters",
                            sizeof longer.text - 2);
        snprintf(longer.text + used, length + 2, "%s%.*s", used ? "|" : "", (int)length, at);
        const char *added = longer.text + used + (used > 0);
        if (!next_glob(&added, (char[GLOB_SIZE]){0}))
            return coh_fail(COH_ERROR_UNSUPPORTED,
                            "the pattern '%.*s' may only use text with . .* \\. \\d [...] ^ and $",
                            (int)length, at);
        at += length;
    }
    *self = longer;
    return COH_OK;
}

bool name_patterns_match(const name_patterns *self, coh_tensor variable) {
    char glob[GLOB_SIZE];
    for (const char *text = self->text; *text && next_glob(&text, glob);) {
        const char *name = coh_variable_name(variable), *slash = strrchr(name, '/');
        if (fnmatch(glob, name, 0) == 0 || (slash && fnmatch(glob, slash + 1, 0) == 0))
            return true;
    }
    return false;
}

void name_patterns_map(config *c, const char *key, name_patterns *self) {
    json_object *list = value_list(config_take(c, key));
    for (size_t i = 0; i < json_length(list); i++)
        name_patterns_add(self, json_text(json_item(list, i)));
    if (!c->writing)
        return;
    list = json_object_new_array();
    for (const char *at = self->text; *at; at += *at == '|') {
        json_append(list, json_object_new_string_len(at, (int)strcspn(at, "|")));
        at += strcspn(at, "|");
    }
    config_put(c, key, list);
}
