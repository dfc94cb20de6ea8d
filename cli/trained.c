#include "trained.h"

#include "cluster.h"
#include "messages.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Creates FOLDER/NAME-trained.keras, or the first of NAME-trained-2.keras and so on that is free,
 * so that two runs cannot pick one name. */
static coh_status create_file(const char *folder, const char *source, char path[PATH_MAX]) {
    enum { LONGEST_NAME = 128 };
    size_t end = strcspn(source, strstr(source, "://") ? "?#" : "");
    while (end > 1 && source[end - 1] == '/')
        end--;
    const char *slash = memrchr(source, '/', end), *name = slash ? slash + 1 : source;
    const size_t left = end - (size_t)(name - source), stem = strcspn(name, ".@");
    int length = (int)(stem < left ? stem : left);
    if (!length || length > LONGEST_NAME) {
        name = "model";
        length = (int)strlen(name);
    }
    for (int number = 1;; number++) {
        char suffix[16] = "";
        if (number > 1)
            snprintf(suffix, sizeof suffix, "-%d", number);
        snprintf(path, PATH_MAX, "%s%s%.*s-trained%s.keras", folder, *folder ? "/" : "", length,
                 name, suffix);
        /* The temporary folder is open to other users. */
        const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, *folder ? 0600 : 0666);
        if (file >= 0) {
            close(file);
            return COH_OK;
        }
        if (errno != EEXIST)
            return coh_fail(COH_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
    }
}

static coh_status save_in(const char *folder, coh_model *model, const arguments *args) {
    char path[PATH_MAX] = "";
    const char *source = args->output ? args->output : args->model;
    TRY(coh_workers_settle(coh_current_strategy(),
                           cluster_is_chief() ? create_file(folder, source, path) : COH_OK));
    const coh_status status = coh_model_save(model, path);
    if (cluster_is_chief() && status != COH_OK)
        unlink(path);
    else if (cluster_is_chief())
        say("Saved %s", path);
    return status;
}

coh_status trained_save(coh_model *model, const arguments *args) {
    char failure[MESSAGE_SIZE] = "";
    coh_status asked = COH_OK;
    if (args->output) {
        asked = coh_model_save(model, args->output);
        if (asked == COH_OK && !args->quiet)
            say("Saved %s", args->output);
        if (asked == COH_OK || asked == COH_ERROR_CLUSTER || asked == COH_ERROR_NUMERIC)
            return asked;
        snprintf(failure, sizeof failure, "%s", coh_error_message());
        coh_error_clear();
    }
    coh_status status = save_in("", model, args);
    if (status == COH_ERROR_IO) {
        coh_error_clear();
        const char *temporary = getenv("TMPDIR");
        status = save_in(temporary && *temporary ? temporary : "/var/tmp", model, args);
    }
    if (asked == COH_OK)
        return status;
    coh_error_clear();
    return coh_fail(asked, "%s; %s", failure,
                    status == COH_OK ? "the model is in the file named above instead"
                                     : "nor could the model be saved elsewhere");
}
