/* cohort data info, dump and convert. */
#include "commands.h"
#include "data.h"
#include "messages.h"

#include <inttypes.h>
#include <string.h>

static const char *action_at(int index) {
    static const char *const names[] = {"info", "dump", "convert", NULL};
    return names[index];
}

static bool is(const arguments *args, const char *action) {
    return strcmp(args->action, action) == 0;
}

static void check_usage(const arguments *args) {
    if (args->action && names_find(action_at, args->action) < 0)
        exit_unknown("action", args->action, action_at);
    if (!args->action || !args->data)
        exit_usage("data needs an action and the data: cohort data %s", args->command->synopsis);
    if (is(args, "convert") && !args->output)
        exit_usage("data convert needs --output PREFIX");
    if (!is(args, "convert") && (args->output || args->shard_megabytes))
        exit_usage("%s applies only to data convert", args->output ? "--output" : "--shard-mb");
    if (!is(args, "dump") && args->limit)
        exit_usage("--limit applies only to data dump");
}

static coh_status convert(const arguments *args, coh_table *table) {
    const int64_t megabytes = args->shard_megabytes ? args->shard_megabytes : 100;
    int64_t records = 0, files = 0;
    TRY(coh_save_tfrecords(args->output, coh_table_examples(table),
                           .shard_bytes = megabytes * 1000000, .records = &records,
                           .files = &files));
    printf("Wrote %" PRId64 " record%s to %" PRId64 " file%s: %s-*.tfrecord\n", records,
           records == 1 ? "" : "s", files, files == 1 ? "" : "s", printable(args->output).text);
    return COH_OK;
}

coh_status run_data(const arguments *args) {
    check_usage(args);
    const char *path = data_locate(args, args->data);
    coh_table *table = data_open(args, path, args->split, false);
    if (!table)
        return coh_error_status();
    if (is(args, "convert"))
        return convert(args, table);
    if (is(args, "dump"))
        return coh_table_dump(table, stdout, args->limit);
    TRY(coh_table_summary(table, stdout));
    if (!args->split && coh_has_split(path, "train") && coh_has_split(path, "validation"))
        fputs("This is the training split; --split test shows the held-out one\n", stderr);
    return COH_OK;
}
