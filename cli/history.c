#include "history.h"

#include "messages.h"
#include "results.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static coh_status fail_to_write(const char *path, int error) {
    return coh_fail(COH_ERROR_IO, "cannot write %s: %s", path, strerror(error));
}

coh_status history_open(history_file *history, const char *path) {
    *history = (history_file){.path = path};
    if (!path)
        return COH_OK;
    struct stat facts;
    const bool is_new = lstat(path, &facts) != 0;
    history->stream = strncmp(path, "gs://", 5) == 0
                          ? open_memstream(&history->text, &history->size)
                          : fopen(path, "ae");
    if (!history->stream)
        return fail_to_write(path, errno);
    const int file = fileno(history->stream);
    history->is_regular = file >= 0 && fstat(file, &facts) == 0 && S_ISREG(facts.st_mode);
    if (history->is_regular && flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return coh_fail(COH_ERROR_IO, "another run is writing %s; give this one its own --history",
                        path);
    history->is_new = is_new && history->is_regular;
    return COH_OK;
}

static coh_status write_lines(coh_run *run, void *user) {
    history_file *history = user;
    const coh_model *model = coh_run_model(run);
    if (!history->stream || history->error)
        return COH_OK;
    if (history->is_regular && !history->lines && ftruncate(fileno(history->stream), 0) != 0)
        history->error = errno;
    while (history->lines < coh_history_count(model)) {
        const coh_logs *logs = coh_history(model, history->lines++);
        json_line line = {.stream = history->stream};
        json_line_integer(&line, "epoch", coh_logs_epoch(logs) + 1);
        json_line_integer(&line, "step", coh_logs_step(logs));
        json_line_logs(&line, logs);
        json_line_end(&line);
    }
    if (fflush(history->stream) != 0) {
        history->error = errno;
    } else if (history->text &&
               coh_save_bytes(history->path, history->text, history->size) != COH_OK) {
        warn_user("%s", coh_error_message());
        coh_error_clear();
        history->error = EIO;
    }
    return COH_OK;
}

coh_callback *history_callback(history_file *history) {
    return coh_callback(.on_epoch_end = write_lines, .on_resume = write_lines, .user = history);
}

coh_status history_close(history_file *history) {
    if (history->is_new && !history->lines)
        unlink(history->path);
    if (history->stream && fclose(history->stream) != 0 && !history->error)
        history->error = errno;
    free(history->text);
    return history->error ? fail_to_write(history->path, history->error) : COH_OK;
}
