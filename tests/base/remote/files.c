/* The file layer as a command, for the tests in this folder. */
#include "base/error.h"
#include "base/file.h"

#include <cohort/files.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static coh_status copy(const char *from, const char *to, bool commits) {
    static char piece[100003];
    file_input *input = file_input_open(from);
    file_output *output = input ? file_output_open(to) : NULL;
    coh_status status = output ? COH_OK : error_pending();
    for (size_t size = 1; size && status == COH_OK;)
        if ((status = file_input_read(input, piece, sizeof piece, &size)) == COH_OK)
            status = file_output_write(output, piece, size);
    file_input_close(input);
    if (status == COH_OK && commits)
        return file_output_commit(output);
    file_output_abandon(output);
    return status;
}

/* The words are offsets and sizes in turn. */
static coh_status print_ranges(const char *path, char **words) {
    file_input *input = file_input_open(path);
    coh_status status = input ? COH_OK : error_pending();
    for (; status == COH_OK && *words; words += 2) {
        size_t size = strtoull(words[1], NULL, 10);
        char *bytes = memory_new(size, 1);
        status = file_input_read_at(input, strtoull(words[0], NULL, 10), bytes, size, &size);
        fwrite(bytes, 1, size, stdout);
        memory_free(bytes);
    }
    file_input_close(input);
    return status;
}

static coh_status print_names(coh_status (*find)(const char *, file_names *), const char *path) {
    file_names names;
    TRY(find(path, &names));
    for (size_t i = 0; i < names.count; i++)
        puts(names.items[i]);
    file_names_free(&names);
    return COH_OK;
}

static coh_status print_facts(const char *path) {
    file_facts facts;
    TRY(file_inspect(path, &facts));
    printf("%s %" PRIu64, (const char *[]){"missing", "file", "folder", "special"}[facts.type],
           facts.size);
    return COH_OK;
}

static coh_status run(const char *job, const char *path, char **rest) {
    if (strcmp(job, "copy") == 0 || strcmp(job, "abandon") == 0)
        return copy(path, *rest, strcmp(job, "copy") == 0);
    if (strcmp(job, "read") == 0)
        return print_ranges(path, rest);
    if (strcmp(job, "list") == 0)
        return print_names(file_list, path);
    if (strcmp(job, "folders") == 0)
        return print_names(file_list_folders, path);
    if (strcmp(job, "glob") == 0)
        return print_names(file_glob, path);
    if (strcmp(job, "inspect") == 0)
        return print_facts(path);
    if (strcmp(job, "remove") == 0)
        return file_remove(path);
    if (strcmp(job, "make") == 0)
        return file_make_folder(path);
    if (strcmp(job, "check") == 0)
        return coh_check_writable(path);
    return coh_fail(COH_ERROR_ARGUMENT, "no such job: %s", job);
}

int main(int count, char **words) {
    const bool is_done = count >= 3 && run(words[1], words[2], words + 3) == COH_OK;
    fputs(coh_error_message(), stderr);
    return is_done && coh_error_status() == COH_OK ? 0 : 3;
}
