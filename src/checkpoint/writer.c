#include "checkpoint/writer.h"

#include "base/error.h"
#include "base/notice.h"
#include "base/shortage.h"
#include "checkpoint/folder.h"
#include "checkpoint/format.h"
#include "distribute/agreement.h"
#include "nn/keras/values.h"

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
    TRY(value_put(writer, "replicas",
                  value_made(json_object_new_int(coh_strategy_replica_count(strategy)))));
    TRY(value_put_text(writer, "device", device));
    TRY(value_put_text(writer, "precision", is_mixed ? "bf16" : "f32"));
    TRY(value_put_text(writer, "instruction_set", chief->instruction_set));
    return value_put_text(writer, "cohort", coh_version());
}

coh_status writer_compare(json_object *saved, const coh_strategy *strategy) {
    static const char *const facts[][2] = {{"replicas", "replica count"},
                                           {"device", "device"},
                                           {"precision", "precision"},
                                           {"instruction_set", "instruction set"},
                                           {"cohort", "version of cohort"}};
    json_object *own = value_made(json_object_new_object());
    TRY(value_hand_to_scope(own));
    TRY(writer_describe(own, strategy));
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        const char *before = json_object_get_string(value_get(saved, facts[i][0]));
        const char *now = json_object_get_string(value_get(own, facts[i][0]));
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

/* What is wrong with a file is left for the restore to say. */
static int64_t replicas_in(const char *folder_path, const char *name) {
    const error_mark mark = error_mark_now();
    const char *path = scope_adopt_text(file_join(folder_path, name));
    const format_reader *reader = path ? format_reader_open(path) : NULL;
    error_forgive(mark);
    if (!reader)
        return -1;
    json_object *writer = reader->header->sections[SECTION_WRITER];
    return has_logical_replicas(value_text(value_get(writer, "device")))
               ? json_object_get_int64(value_get(writer, "replicas"))
               : 0;
}

static int find_replicas(coh_strategy *workers, const char *path) {
    file_names names = {0};
    coh_status status = file_check_path(path);
    if (status == COH_OK && coh_is_chief(workers))
        status = folder_list(path, &names);
    int64_t count = -1;
    const error_mark mark = error_mark_now();
    for (size_t i = 0; status == COH_OK && i < names.count && count < 0; i++) {
        count = replicas_in(path, names.items[i]);
        status = error_since(mark);
    }
    file_names_free(&names);
    if (coh_workers_settle(workers, status) != COH_OK)
        return -1;
    const int64_t *all = workers_exchange(workers, "the sharing of a replica count", &count, 1);
    if (!all)
        return -1;
    const bool fits = all[0] >= coh_worker_count(workers) && all[0] <= COH_MAX_REPLICAS &&
                      has_logical_replicas(device_type_in(workers));
    return fits ? (int)all[0] : 0;
}

int coh_saved_replicas(coh_strategy *workers, const char *path) {
    const coh_scope scope = coh_scope_begin();
    const int replicas = find_replicas(workers, path);
    coh_scope_end(scope);
    return replicas;
}
