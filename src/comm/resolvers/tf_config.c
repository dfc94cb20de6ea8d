/* The resolver for TF_CONFIG. */
#include "base/error.h"
#include "base/json.h"
#include "comm/resolvers/cluster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

bool coh_has_tf_config(void) {
    const char *text = getenv("TF_CONFIG");
    if (!text || !text[strspn(text, BLANKS)])
        return false;
    /* A lone brace is the first line of a value that was cut short, and must not pass for none. */
    for (const char *brace = "{}"; *brace; brace++) {
        text += strspn(text, BLANKS);
        if (*text++ != *brace)
            return true;
    }
    return text[strspn(text, BLANKS)] != '\0';
}

static json_object *parse(const char *text) {
    const error_mark mark = error_mark_now();
    json_object *root = json_parse(text, strlen(text));
    if (error_since(mark) == COH_ERROR_DATA) {
        char cause[128];
        snprintf(cause, sizeof cause, "%s", coh_error_message());
        error_rewind(mark);
        coh_fail(COH_ERROR_ARGUMENT, "%s", cause);
    } else if (root && !json_object_is_type(root, json_type_object)) {
        coh_fail(COH_ERROR_ARGUMENT, "not a JSON object");
    }
    return root;
}

/* `path` ends with the member's name. */
static json_object *member(json_object *parent, const char *path, json_type type) {
    const char *dot = strchr(path, '.');
    json_object *found = json_object_object_get(parent, dot ? dot + 1 : path);
    if (!found)
        coh_fail(COH_ERROR_ARGUMENT, "\"%s\" is missing", path);
    else if (!json_object_is_type(found, type))
        coh_fail(COH_ERROR_ARGUMENT, "\"%s\" must be of type %s, not %.100s", path,
                 json_type_to_name(type), json_object_to_json_string(found));
    return json_object_is_type(found, type) ? found : NULL;
}

static coh_status find_role(const char *field, const char *name, coh_task_role *role) {
    /* "master" is the chief's older name. */
    for (*role = 0; *role < (coh_task_role)ROLE_COUNT; (*role)++)
        if (strcmp(strcmp(name, "master") ? name : "chief", coh_task_role_name(*role)) == 0)
            return COH_OK;
    return coh_fail(COH_ERROR_ARGUMENT,
                    "\"%s\" has the role '%.100s', which is not chief, worker, ps or evaluator",
                    field, name);
}

static coh_status add_job(coh_cluster *cluster, coh_task_role role, const char *name,
                          json_object *job) {
    if (!json_object_is_type(job, json_type_array))
        return coh_fail(COH_ERROR_ARGUMENT, "\"cluster.%s\" must be a list of addresses", name);
    for (size_t i = 0; i < json_length(job); i++) {
        json_object *entry = json_item(job, i);
        const char *address = json_object_get_string(entry);
        if (!json_object_is_type(entry, json_type_string) ||
            strlen(address) != (size_t)json_object_get_string_len(entry))
            return coh_fail(COH_ERROR_ARGUMENT, "\"cluster.%s[%zu]\" must be \"HOST:PORT\"", name,
                            i);
        TRY(cluster_add(cluster, role, address, strlen(address)));
    }
    return COH_OK;
}

static coh_status add_jobs(coh_cluster *cluster, json_object *jobs, coh_task_role wanted) {
    json_object_iter job;
    json_object_object_foreachC(jobs, job) {
        coh_task_role role = 0;
        TRY(find_role("cluster", job.key, &role));
        if (role == wanted)
            TRY(add_job(cluster, role, job.key, job.val));
    }
    return COH_OK;
}

static coh_status read_config(coh_cluster *cluster, json_object *root) {
    json_object *jobs = member(root, "cluster", json_type_object);
    json_object *task = jobs ? member(root, "task", json_type_object) : NULL;
    json_object *type = task ? member(task, "task.type", json_type_string) : NULL;
    if (!type)
        return error_pending();
    coh_task_role own = 0;
    TRY(find_role("task.type", json_object_get_string(type), &own));
    /* Launchers also write the index as a string, or leave out a 0. */
    json_object *index = json_object_object_get(task, "index");
    const char *digits = index ? json_object_get_string(index) : "0";
    if (!*digits || digits[strspn(digits, "0123456789")])
        return coh_fail(COH_ERROR_ARGUMENT,
                        "\"task.index\" must be a whole number from 0 up, not %.100s",
                        json_object_to_json_string(index));
    for (coh_task_role role = 0; role < (coh_task_role)ROLE_COUNT; role++)
        TRY(add_jobs(cluster, jobs, role));
    /* An evaluator only calls the others, so launchers often leave it off the list. */
    if (own == COH_TASK_EVALUATOR && !coh_cluster_task_count(cluster, own))
        TRY(cluster_add(cluster, own, "localhost:1", strlen("localhost:1")));
    const error_mark mark = error_mark_now();
    cluster_finish(cluster, own, strtoll(digits, NULL, 10));
    if (cluster_first(cluster, COH_TASK_SERVER) > 0)
        error_add_context(mark, "\"task.index\"");
    return error_since(mark);
}

coh_cluster *coh_tf_config_cluster(const char *json) {
    json = json ? json : getenv("TF_CONFIG");
    if (!json)
        return FAIL_NULL(COH_ERROR_ARGUMENT, "the environment variable TF_CONFIG is not set");
    const error_mark mark = error_mark_now();
    coh_cluster *cluster = cluster_new();
    json_object *root = cluster ? parse(json) : NULL;
    if (error_since(mark) == COH_OK)
        read_config(cluster, root);
    json_object_put(root);
    error_add_context(mark, "TF_CONFIG");
    return error_since(mark) == COH_OK ? cluster : NULL;
}
