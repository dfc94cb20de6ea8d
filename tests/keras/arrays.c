/* Loads each FILE.npy, or the array "a" of each FILE.npz, and saves it in every format: as
 * FILE.npy.npy, .npz, .packed.npz and .csv. Prints a line for each file: "ok", or the error. */
#include <cohort/cohort.h>

#include <limits.h>
#include <string.h>

static const char *with_ending(const char *path, const char *ending) {
    static char joined[PATH_MAX];
    snprintf(joined, sizeof joined, "%s%s", path, ending);
    return joined;
}

int main(int argc, char **argv) {
    const char *const names[] = {"a", "größe"};
    for (int i = 1; i < argc; i++) {
        const char *path = argv[i];
        const coh_scope scope = coh_scope_begin();
        const coh_tensor x = strstr(path, ".npz") ? coh_load_npz(path, "a") : coh_load_npy(path);
        const coh_tensor twice[] = {x, x};
        coh_save_npy(with_ending(path, ".npy"), x);
        coh_save_npz(with_ending(path, ".npz"), names, twice, 2);
        coh_save_npz(with_ending(path, ".packed.npz"), names, twice, 2, .compress = true);
        coh_save_csv(with_ending(path, ".csv"), NULL, &x, 1);
        puts(coh_error_status() == COH_OK ? "ok" : coh_error_message());
        coh_error_clear();
        coh_scope_end(scope);
    }
    return 0;
}
