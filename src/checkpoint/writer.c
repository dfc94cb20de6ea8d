#include "checkpoint/writer.h"

#include "base/error.h"
#include "base/notice.h"
#include "checkpoint/exchange.h"
#include "checkpoint/folder.h"
#include "checkpoint/format.h"
#include "distribute/strategy.h"

#include <cohort/checkpoint.h>

#include <string.h>

/* "CPU" of "/job:worker/replica:0/task:0/device:CPU:0". The scope owns the text. */
static const char *device_type_in(const coh_strategy *strategy) {
    const char *name = coh_strategy_device(strategy, 0);
    const char *type = name ? strstr(name, "device:") : NULL;
    if (!type)
        return name;
    type += strlen("device:");
    return scope_adopt_text(memory_format("%.*s", (int)strcspn(type, ":"), type));
}

coh_status writer_describe(json_object *writer, const coh_strategy *strategy) {
    const char *device = device_type_in(strategy);
    const coh_worker_info *chief = coh_worker_info_of(strategy, 0);
    if (!device || !chief)
        return error_pending();
    const bool is_mixed = coh_strategy_precision(strategy) == COH_PRECISION_BF16;
    TRY(json_put(writer, "replicas", json_object_new_int(coh_strategy_replica_count(strategy))));
    TRY(json_put_text(writer, "device", device));
    TRY(json_put_text(writer, "precision", is_mixed ? "bf16" : "f32"));
    TRY(json_put_text(writer, "instruction_set", chief->instruction_set));
    if (is_mixed)
        TRY(json_put_text(writer, "bf16", worker_has_bf16() ? "native" : "emulated"));
    return json_put_text(writer, "cohort", coh_version());
}

coh_status writer_compare(json_object *saved, const coh_strategy *strategy) {
    static const char *const facts[][2] = {
        {"replicas", "replica count"}, {"device", "device"},
        {"precision", "precision"},    {"instruction_set", "instruction set"},
        {"bf16", "bf16 arithmetic"},   {"cohort", "version of cohort"}};
    json_object *own = json_made(json_object_new_object());
    TRY(json_hand_to_scope(own));
    TRY(writer_describe(own, strategy));
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        const char *before = json_object_get_string(json_member(saved, facts[i][0]));
        const char *now = json_object_get_string(json_member(own, facts[i][0]));
        if (before && now && strcmp(before, now) != 0)
            notice_send("the %s was %s and is now %s, so the run goes on to rounding, not bit for "
                        "bit",
                        facts[i][1], before, now);
    }
    return COH_OK;
}

/* An accelerator has one replica, but a CPU any number. */
static bool has_logical_replicas(const char *device) {
    return device && strstr(device, "CPU");
}

/* The header of the newest checkpoint that has a whole one, or NULL. What is wrong with the others
 * is left for the restore to say. */
static coh_status find_newest(const char *folder_path, const header **found) {
    file_names names = {0};
    const error_mark mark = error_mark_now();
    coh_status status = folder_list(folder_path, &names);
    for (size_t i = 0; status == COH_OK && i < names.count && !*found; i++) {
        const char *path = scope_adopt_text(file_join(folder_path, names.items[i]));
        const format_reader *reader = path ? format_reader_open(path) : NULL;
        *found = reader ? reader->header : NULL;
        status = error_forgive(mark);
    }
    file_names_free(&names);
    return status;
}

/* Collective. The same on every worker, though only the chief looks into the folder. */
static coh_status broadcast_newest(coh_strategy *workers, const char *path, section wanted,
                                   json_object **found) {
    const header *newest = NULL;
    coh_status status = file_check_path(path);
    if (status == COH_OK && coh_is_chief(workers))
        status = find_newest(path, &newest);
    const char *text =
        newest && newest->sections[wanted] ? json_format(newest->sections[wanted]) : "";
    TRY(coh_workers_settle(workers, text ? status : error_pending()));
    size_t size = text ? strlen(text) : 0;
    text = broadcast_bytes(workers, text, &size);
    if (!text)
        return error_pending();
    return coh_workers_settle(workers,
                              size ? json_hand_to_scope(*found = json_parse(text, size)) : COH_OK);
}

int coh_saved_replicas(coh_strategy *workers, const char *path) {
    const coh_scope scope = coh_scope_begin();
    json_object *writer = NULL;
    const coh_status status = broadcast_newest(workers, path, SECTION_WRITER, &writer);
    const int64_t count = json_object_get_int64(json_member(writer, "replicas"));
    const bool fits = status == COH_OK && count >= coh_worker_count(workers) &&
                      count <= COH_MAX_REPLICAS &&
                      has_logical_replicas(json_member_text(writer, "device")) &&
                      has_logical_replicas(device_type_in(workers));
    coh_scope_end(scope);
    return status != COH_OK ? -1 : fits ? (int)count : 0;
}

const char *coh_saved_setting(coh_strategy *workers, const char *path, const char *name) {
    if (!name) {
        coh_workers_settle(workers, error_invalid("the setting's name"));
        return NULL;
    }
    const coh_scope scope = coh_scope_begin();
    json_object *settings = NULL;
    char *copy = NULL;
    if (broadcast_newest(workers, path, SECTION_SETTINGS, &settings) == COH_OK && settings) {
        const char *value = json_member_text(settings, name);
        copy = memory_copy_text(value ? value : "");
    }
    coh_scope_end(scope);
    return copy ? scope_adopt_text(copy) : NULL;
}
