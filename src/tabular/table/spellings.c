/* Texts that differ only in letter case, Unicode form or kind of space are spellings of one name.
 */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/library.h"

#include <utf8proc.h>

#define SYMBOLS(X) X(utf8proc_decompose)
DEFINE_LIBRARY(libutf8proc, "utf8proc", api, SYMBOLS);

enum { MOST_LETTERS = 512 };

/* The key is the same for all spellings of a name. A text that is too long or not UTF-8 is its own
 * key, and any other key lies in `room`. */
static coh_status find_key(coh_span text, int32_t room[MOST_LETTERS], coh_span *key) {
    const uint8_t *bytes = text.data;
    int64_t count = 0;
    for (; count < text.count && count < MOST_LETTERS && bytes[count] < 0x80; count++)
        room[count] =
            bytes[count] >= 'A' && bytes[count] <= 'Z' ? bytes[count] | 0x20 : bytes[count];
    if (count < text.count) {
        TRY(library_load(&libutf8proc));
        count = api.utf8proc_decompose(bytes, text.count, room, MOST_LETTERS,
                                       UTF8PROC_COMPAT | UTF8PROC_DECOMPOSE | UTF8PROC_CASEFOLD |
                                           UTF8PROC_IGNORE);
    }
    *key = text;
    if (count < 0 || count > MOST_LETTERS)
        return COH_OK;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        const bool is_space = room[i] == ' ' || (room[i] >= '\t' && room[i] <= '\r');
        if (!is_space || (kept && room[kept - 1] != ' '))
            room[kept++] = is_space ? ' ' : room[i];
    }
    kept -= kept && room[kept - 1] == ' ';
    *key = (coh_span){room, kept * (int64_t)sizeof *room};
    return COH_OK;
}

coh_status spellings_index(const vocabulary *names, vocabulary *keys) {
    int32_t room[MOST_LETTERS];
    for (int i = 0; i < vocabulary_count(names); i++) {
        coh_span key;
        TRY(find_key(vocabulary_token(names, i), room, &key));
        TRY(vocabulary_add(keys, key, &(int){0}));
    }
    return COH_OK;
}

coh_status spellings_find(const vocabulary *names, const vocabulary *keys, coh_span text,
                          int *found) {
    *found = vocabulary_find(names, text);
    if (*found >= 0 || !vocabulary_count(keys))
        return COH_OK;
    int32_t room[MOST_LETTERS];
    TRY(find_key(text, room, &text));
    *found = vocabulary_find(keys, text);
    return COH_OK;
}

static coh_status merge(const vocabulary *names, vocabulary *keys, int *commonest,
                        vocabulary *merged) {
    int32_t room[MOST_LETTERS];
    const int64_t *counts = names->counts.items;
    for (int i = 0; i < vocabulary_count(names); i++) {
        coh_span key;
        TRY(find_key(vocabulary_token(names, i), room, &key));
        const int known = vocabulary_find(keys, key);
        if (known < 0 || counts[i] > counts[commonest[known]])
            commonest[known < 0 ? vocabulary_count(keys) : known] = i;
        TRY(vocabulary_tally(keys, key, counts[i]));
    }
    for (int i = 0; i < vocabulary_count(keys); i++)
        TRY(vocabulary_tally(merged, vocabulary_token(names, commonest[i]), keys->counts.items[i]));
    return COH_OK;
}

coh_status spellings_merge(vocabulary *names) {
    vocabulary keys = {0}, merged = {0};
    int *commonest = memory_new(vocabulary_count(names), sizeof *commonest);
    const coh_status status =
        commonest ? merge(names, &keys, commonest, &merged) : COH_ERROR_MEMORY;
    memory_free(commonest);
    vocabulary_free(&keys);
    vocabulary_free(names);
    *names = merged;
    return status;
}
