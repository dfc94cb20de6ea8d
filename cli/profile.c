#include "profile.h"

#include "cluster.h"
#include "messages.h"

static coh_profile *profile;

const char *profile_trace_path(const arguments *args) {
    return args->trace ? args->trace : args->profile ? "cohort-trace.json" : NULL;
}

coh_callback *profile_callback(const arguments *args) {
    if (!profile_trace_path(args))
        return coh_callback();
    profile = coh_keep(coh_profile_new());
    return coh_profile_callback(profile);
}

const coh_profile *profile_taken(void) {
    return profile;
}

coh_status profile_report(const arguments *args) {
    if (!profile || !cluster_is_chief())
        return COH_OK;
    coh_status status = coh_profile_summary(profile, stderr);
    if (status == COH_OK)
        status = coh_profile_save_trace(profile, profile_trace_path(args));
    if (status == COH_OK)
        say("Saved %s, a trace for Perfetto", profile_trace_path(args));
    return status;
}
