#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/object.h"
#include "base/text.h"
#include "base/timeline.h"

#include <cohort/profile.h>

#include <inttypes.h>
#include <json.h>
#include <math.h>
#include <string.h>

struct coh_profile {
    object base;
    timeline line;
    double started, seconds;
    int64_t steps;
    int64_t fit_calls, fit_step; /* the calls that a fit has begun, and its steps by the last */
};

static void destroy(void *pointer) {
    coh_profile *self = pointer;
    if (timeline_in_use() == &self->line)
        timeline_use(NULL);
    timeline_free(&self->line);
}

coh_profile *coh_profile_new(void) {
    return scope_adopt(object_new(sizeof(coh_profile), destroy));
}

coh_status coh_profile_start(coh_profile *profile) {
    if (!profile)
        return error_invalid("the profile");
    if (timeline_in_use())
        return coh_fail(COH_ERROR_ARGUMENT, "a profile is running on this thread already");
    timeline_use(&profile->line);
    profile->started = machine_seconds();
    return COH_OK;
}

coh_status coh_profile_stop(coh_profile *profile, int64_t steps) {
    if (!profile || steps < 0)
        return error_invalid(profile ? "the count of steps" : "the profile");
    if (timeline_in_use() != &profile->line)
        return coh_fail(COH_ERROR_ARGUMENT, "the profile is not running on this thread");
    timeline_use(NULL);
    profile->seconds += machine_seconds() - profile->started;
    profile->steps += steps;
    return COH_OK;
}

/* In a fit */

static coh_status end_call(coh_run *run, void *user) {
    coh_profile *self = user;
    if (timeline_in_use() != &self->line)
        return COH_OK;
    return coh_profile_stop(self, coh_run_global_step(run) - self->fit_step);
}

static coh_status begin_call(coh_run *run, void *user) {
    coh_profile *self = user;
    TRY(end_call(run, self)); /* one that found no data has no end */
    self->fit_step = coh_run_global_step(run);
    return self->fit_calls++ ? coh_profile_start(self) : COH_OK;
}

static coh_status begin_fit(coh_run *run, void *user) {
    coh_profile *self = user;
    self->fit_calls = 0;
    self->fit_step = coh_run_global_step(run); /* a fit that failed may have left it running */
    return end_call(run, self);
}

static void release_profile(void *user) {
    coh_profile *self = user;
    if (timeline_in_use() == &self->line)
        timeline_use(NULL);
    coh_release(self);
}

coh_callback *coh_profile_callback(coh_profile *profile) {
    if (!check_given(profile, "the profile"))
        return NULL;
    return coh_callback(.user = coh_keep(profile), .release = release_profile,
                        .on_train_begin = begin_fit, .on_train_batch_begin = begin_call,
                        .on_train_batch_end = end_call, .on_test_begin = end_call,
                        .on_epoch_end = end_call, .on_train_end = end_call);
}

/* Reading it */

int64_t coh_profile_step_count(const coh_profile *profile) {
    return check_given(profile, "the profile") ? profile->steps : 0;
}

double coh_profile_flop(const coh_profile *profile) {
    return check_given(profile, "the profile") ? 2 * profile->line.multiply_adds : NAN;
}

int coh_profile_part_count(const coh_profile *profile) {
    return check_given(profile, "the profile") ? (int)profile->line.totals.count + 1 : 0;
}

/* NULL for "other", and after an error. */
static const timeline_total *part_at(const coh_profile *self, int part, bool *is_valid) {
    const int count = coh_profile_part_count(self);
    *is_valid = part >= 0 && part < count;
    if (self && !*is_valid)
        coh_fail(COH_ERROR_ARGUMENT, "the profile has no part %d, only 0 to %d", part, count - 1);
    return self && *is_valid && part < count - 1 ? &self->line.totals.items[part] : NULL;
}

const char *coh_profile_part_name(const coh_profile *profile, int part) {
    bool is_valid = false;
    const timeline_total *total = part_at(profile, part, &is_valid);
    return total ? total->part.name : is_valid ? "other" : NULL;
}

bool coh_profile_part_is_backward(const coh_profile *profile, int part) {
    bool is_valid = false;
    const timeline_total *total = part_at(profile, part, &is_valid);
    return total && total->part.is_backward;
}

double coh_profile_part_seconds(const coh_profile *profile, int part) {
    bool is_valid = false;
    const timeline_total *total = part_at(profile, part, &is_valid);
    return total ? total->seconds : is_valid ? profile->seconds - profile->line.claimed : NAN;
}

static void print_row(const coh_profile *self, FILE *stream, int width, const char *name,
                      const double seconds[2]) {
    const double scale = 1e3 / (double)self->steps, both = seconds[0] + seconds[1];
    char backward[32] = "", numbers[96];
    if (seconds[1] > 0)
        text_print(backward, sizeof backward, "%.3f", seconds[1] * scale);
    text_print(numbers, sizeof numbers, "%10.3f %10s %10.3f %6.1f%%", seconds[0] * scale, backward,
               both * scale, 100 * both / self->seconds);
    fprintf(stream, "%-*s %s\n", width, text_show(name).text, numbers);
}

/* Adds up the parts that share a name. False if an earlier part has done that. */
static bool sum_namesakes(const coh_profile *self, int part, double seconds[2]) {
    for (int i = 0; i < coh_profile_part_count(self); i++) {
        if (strcmp(coh_profile_part_name(self, i), coh_profile_part_name(self, part)) != 0)
            continue;
        if (i < part)
            return false;
        seconds[coh_profile_part_is_backward(self, i)] += coh_profile_part_seconds(self, i);
    }
    return true;
}

coh_status coh_profile_summary(const coh_profile *profile, FILE *stream) {
    if (!profile || !stream)
        return error_invalid(profile ? "the stream" : "the profile");
    if (!profile->steps) {
        fputs("The profile has no steps; a fit's first call is left out.\n", stream);
        return ferror(stream) ? file_fail("the profile's stream", "write") : COH_OK;
    }
    char title[48];
    int width = snprintf(title, sizeof title, "ms a step, of %" PRId64, profile->steps);
    for (int i = 0; i < coh_profile_part_count(profile); i++)
        if ((int)strlen(coh_profile_part_name(profile, i)) > width)
            width = (int)strlen(coh_profile_part_name(profile, i));
    fprintf(stream, "%-*s %10s %10s %10s %7s\n", width, title, "forward", "backward", "both",
            "share");
    double whole[2] = {0};
    for (int i = 0; i < coh_profile_part_count(profile); i++) {
        double seconds[2] = {0};
        whole[coh_profile_part_is_backward(profile, i)] += coh_profile_part_seconds(profile, i);
        if (sum_namesakes(profile, i, seconds))
            print_row(profile, stream, width, coh_profile_part_name(profile, i), seconds);
    }
    print_row(profile, stream, width, "whole step", whole);
    const double gflop = 1e-9 * coh_profile_flop(profile);
    char arithmetic[96];
    text_print(arithmetic, sizeof arithmetic, "%.4g GFLOP a step, or %.1f GFLOP/s",
               gflop / (double)profile->steps, gflop / profile->seconds);
    if (gflop > 0)
        fprintf(stream, "Products and convolutions: %s\n", arithmetic);
    return ferror(stream) ? file_fail("the profile's stream", "write") : COH_OK;
}

static coh_status write_string(FILE *stream, const char *key, const char *text) {
    json_object *value = json_object_new_string(text);
    const char *quoted = value ? json_print(value, JSON_C_TO_STRING_PLAIN) : NULL;
    if (quoted)
        fprintf(stream, "\"%s\":%s", key, quoted);
    json_object_put(value);
    return quoted ? COH_OK : coh_fail(COH_ERROR_MEMORY, "out of memory: cannot write the trace");
}

static coh_status write_trace(FILE *stream, void *context) {
    const timeline *line = context;
    double first = line->events.count ? line->events.items[0].start : 0;
    for (size_t i = 0; i < line->events.count; i++)
        first = line->events.items[i].start < first ? line->events.items[i].start : first;
    fputs("{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\","
          "\"args\":{\"name\":\"cohort\"}}",
          stream);
    for (size_t i = 0; i < line->events.count; i++) {
        const timeline_event *event = &line->events.items[i];
        const origin *part = &line->totals.items[event->total].part;
        char times[80];
        text_print(times, sizeof times, "\"ts\":%.3f,\"dur\":%.3f", 1e6 * (event->start - first),
                   1e6 * event->seconds);
        fprintf(stream, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":1,%s,\"cat\":\"%s\",", times,
                part->is_backward ? "backward" : "forward");
        TRY(write_string(stream, "name", part->name));
        fputs(",\"args\":{", stream);
        TRY(write_string(stream, "work", event->detail));
        fputs("}}", stream);
    }
    fputs("\n]}\n", stream);
    return COH_OK;
}

coh_status coh_profile_save_trace(const coh_profile *profile, const char *path) {
    if (!profile)
        return error_invalid("the profile");
    return file_replace_with(path, write_trace, (void *)&profile->line);
}
