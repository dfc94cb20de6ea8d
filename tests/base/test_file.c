#include "base/file.h"
#include "scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>

enum { NOBODY = 65534 };

static int entries_here(void) {
    DIR *folder = opendir(".");
    assert_non_null(folder);
    int count = -2;
    while (readdir(folder)) /* NOLINT(clang-analyzer-core.NonNullParamChecker) */
        count++;
    closedir(folder);
    return count;
}

static struct stat facts_of(const char *path) {
    struct stat facts;
    assert_int_equal(lstat(path, &facts), 0);
    return facts;
}

static void reads_whole_files_up_to_a_limit(void **state) {
    (void)state;
    write_file("text", "hello", 5);
    size_t size = 0;
    char *text = file_read("text", 5, &size);
    assert_int_equal(size, 5);
    assert_string_equal(text, "hello");
    memory_free(text);
    assert_null(file_read("text", 4, &size));
    assert_error(COH_ERROR_DATA, "text", "limit");
}

static void says_why_a_path_cannot_be_read(void **state) {
    (void)state;
    assert_null(file_open("absent", NULL));
    assert_error(COH_ERROR_IO, "absent", "No such file");
    assert_null(file_open(".", NULL));
    assert_error(COH_ERROR_IO, "a folder");
    assert_int_equal(mkfifo("queue", 0600), 0);
    assert_null(file_open("queue", NULL));
    assert_error(COH_ERROR_IO, "queue", "a pipe");
    assert_null(file_open("", NULL));
    assert_error(COH_ERROR_ARGUMENT, "empty");
}

static void replacing_keeps_permissions_and_leaves_nothing_behind(void **state) {
    (void)state;
    const mode_t mask = umask(027);
    assert_int_equal(file_replace("out", "first", 5), COH_OK);
    umask(mask);
    assert_int_equal(facts_of("out").st_mode & 0777, 0640);
    assert_int_equal(chmod("out", 0604), 0);
    assert_int_equal(file_replace("out", "new", 3), COH_OK);
    assert_string_equal(read_file("out").data, "new");
    assert_int_equal(facts_of("out").st_mode & 0777, 0604);
    assert_int_equal(entries_here(), 1);
}

static coh_status write_then_fail(FILE *stream, void *context) {
    (void)context;
    fputs("half", stream);
    fflush(stream);
    assert_string_equal(read_file("out").data, "old");
    return coh_fail(COH_ERROR_NUMERIC, "gave up");
}

static void the_old_file_survives_a_failed_writer(void **state) {
    (void)state;
    write_file("out", "old", 3);
    assert_int_equal(file_replace_with("out", write_then_fail, NULL), COH_ERROR_NUMERIC);
    assert_string_equal(read_file("out").data, "old");
    assert_int_equal(entries_here(), 1);
}

static void the_old_file_survives_running_out_of_room(void **state) {
    (void)state;
    static const float zeros[10000];
    const coh_tensor x = coh_floats(COH_SHAPE(10000), zeros);
    write_file("out", "old", 3);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (int format = 0; format < 3; format++) {
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, before.rlim_max}), 0);
        if (format == 0)
            coh_save_npy("out", x);
        else if (format == 1)
            coh_save_npz("out", (const char *[]){"x"}, &x, 1);
        else
            coh_save_csv("out", NULL, &x, 1);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
        assert_error(COH_ERROR_IO, "out: cannot write", "File too large");
        assert_string_equal(read_file("out").data, "old");
        assert_int_equal(entries_here(), 1);
    }
}

static void links_are_followed_not_replaced(void **state) {
    (void)state;
    assert_int_equal(mkdir("runs", 0700), 0);
    assert_int_equal(symlink("model", "runs/latest"), 0);
    assert_int_equal(symlink("runs/latest", "best"), 0);
    assert_int_equal(file_replace("best", "made", 4), COH_OK);
    assert_string_equal(read_file("runs/model").data, "made");
    assert_int_equal(file_replace("best", "again", 5), COH_OK);
    assert_string_equal(read_file("runs/model").data, "again");
    assert_true(S_ISLNK(facts_of("best").st_mode) && S_ISLNK(facts_of("runs/latest").st_mode));
    assert_int_equal(symlink("loop", "loop"), 0);
    assert_int_equal(file_replace("loop", "", 0), COH_ERROR_IO);
    assert_error(COH_ERROR_IO, "loop", "symbolic links");
}

static void a_redirected_descriptor_is_written_in_place(void **state) {
    (void)state;
    const int log = open("log", O_WRONLY | O_CREAT, 0600);
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", log);
    assert_int_equal(write(log, "a", 1), 1);
    assert_int_equal(file_replace(path, "b", 1), COH_OK);
    assert_int_equal(write(log, "c", 1), 1);
    close(log);
    assert_string_equal(read_file("log").data, "abc");
}

static void a_pipe_gets_the_bytes_that_a_file_would(void **state) {
    (void)state;
    const coh_tensor x = coh_floats(COH_SHAPE(2), (float[]){1, 2});
    assert_int_equal(mkfifo("queue", 0600), 0);
    assert_int_equal(coh_check_writable("queue"), COH_OK);
    const int queue = open("queue", O_RDONLY | O_NONBLOCK);
    assert_int_equal(coh_save_npz("queue", (const char *[]){"x"}, &x, 1), COH_OK);
    assert_int_equal(coh_save_npz("file", (const char *[]){"x"}, &x, 1), COH_OK);
    const file_bytes expected = read_file("file");
    char piped[sizeof expected.data];
    assert_int_equal(read(queue, piped, sizeof piped), expected.size);
    assert_memory_equal(piped, expected.data, expected.size);
    close(queue);
    assert_true(S_ISFIFO(facts_of("queue").st_mode));
}

static void the_writability_check_changes_nothing(void **state) {
    (void)state;
    write_file("old", "old", 3);
    assert_int_equal(coh_check_writable("old"), COH_OK);
    assert_int_equal(coh_check_writable("new"), COH_OK);
    assert_string_equal(read_file("old").data, "old");
    assert_int_equal(entries_here(), 1);
    coh_check_writable("absent/new");
    assert_error(COH_ERROR_IO, "absent/new", "No such file");
    coh_check_writable("new/");
    assert_error(COH_ERROR_IO, "new/", "No such file");
    coh_check_writable("old/new");
    assert_error(COH_ERROR_IO, "old/new", "Not a directory");
    coh_check_writable(".");
    assert_error(COH_ERROR_IO, "a folder");
}

/* Permissions do not bind root, so root acts as an ordinary user meanwhile. */
static void check_as_ordinary_user(const char *path) {
    const bool is_root = geteuid() == 0;
    if (is_root && seteuid(NOBODY) != 0)
        skip();
    coh_check_writable(path);
    if (is_root)
        assert_int_equal(seteuid(0), 0);
}

static void protected_files_and_folders_are_refused(void **state) {
    (void)state;
    write_file("kept", "old", 3);
    assert_int_equal(chmod("kept", 0444) | chmod(".", 0777) | mkdir("closed", 0555), 0);
    check_as_ordinary_user("kept");
    assert_error(COH_ERROR_IO, "kept", "Permission denied");
    check_as_ordinary_user("closed/new");
    assert_error(COH_ERROR_IO, "closed/new", "Permission denied");
}

static void a_pattern_does_not_pass_over_a_closed_folder(void **state) {
    (void)state;
    assert_int_equal(chmod(".", 0777) | mkdir("closed", 0), 0);
    const bool is_root = geteuid() == 0;
    if (is_root && seteuid(NOBODY) != 0)
        skip();
    file_names paths;
    const coh_status listed = file_glob("*/*", &paths), named = file_glob("*/x", &paths);
    assert_true(!is_root || seteuid(0) == 0);
    assert_true(listed == COH_ERROR_IO && named == COH_ERROR_IO && rmdir("closed") == 0);
    assert_error(COH_ERROR_IO, "closed/", "Permission denied");
}

static void patterns_match_the_files_that_glob_finds(void **state) {
    (void)state;
    assert_int_equal(mkdir("a", 0700) | mkdir("a/b", 0700) | mkdir("c[1]", 0700), 0);
    const char *const files[] = {"x1", ".x2", "a/x1", "a/x*y", "a/b/x3", "c[1]/x4", "a/.x5"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        write_file(files[i], "", 0);
    assert_int_equal(symlink("a", "link") | symlink("nowhere", "a/x-broken"), 0);
    char absolute[64];
    snprintf(absolute, sizeof absolute, "%s/*/x?", ((scratch *)*state)->folder);
    const char *const patterns[] = {"*",     ".x*",          "*/*",        "*/x1",  "*/*/x[0-3]",
                                    "a//x?", "a/x\\*?",      "c\\[1]/*",   "*/",    "none/*",
                                    "x1/*",  "./a/../[!a]*", "*/x-broken", absolute};
    size_t matches = 0;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        file_names paths;
        assert_int_equal(file_glob(patterns[i], &paths), COH_OK);
        glob_t expected = {0};
        glob(patterns[i], GLOB_MARK, NULL, &expected);
        size_t count = 0;
        for (size_t k = 0; k < expected.gl_pathc; k++) {
            if (!*file_last_part(expected.gl_pathv[k]))
                continue;
            assert_true(count < paths.count);
            assert_string_equal(paths.items[count++], expected.gl_pathv[k]);
        }
        assert_int_equal(paths.count, count);
        matches += count;
        globfree(&expected);
        file_names_free(&paths);
    }
    assert_true(matches > COUNT_OF(patterns));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(reads_whole_files_up_to_a_limit),
        scratch_test(patterns_match_the_files_that_glob_finds),
        scratch_test(a_pattern_does_not_pass_over_a_closed_folder),
        scratch_test(says_why_a_path_cannot_be_read),
        scratch_test(replacing_keeps_permissions_and_leaves_nothing_behind),
        scratch_test(the_old_file_survives_a_failed_writer),
        scratch_test(the_old_file_survives_running_out_of_room),
        scratch_test(links_are_followed_not_replaced),
        scratch_test(a_redirected_descriptor_is_written_in_place),
        scratch_test(a_pipe_gets_the_bytes_that_a_file_would),
        scratch_test(the_writability_check_changes_nothing),
        scratch_test(protected_files_and_folders_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
