#include "arguments.h"

#include "cluster.h"
#include "help.h"
#include "messages.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The command whose flags are being read. */
static const command *current;

static const char *command_name_at(int index) {
    for (const command *each = commands; each->name; each++)
        if (index-- == 0)
            return each->name;
    return NULL;
}

static const char *flag_name_at(int index) {
    for (const flag *each = flags; each->name; each++)
        if (each->commands & current->id && index-- == 0)
            return each->name;
    return index == 0 ? "--help" : NULL;
}

static const command *find_command(const char *word) {
    for (const command *each = commands; each->name; each++)
        if (strcmp(each->name, word) == 0)
            return each;
    exit_unknown("command", word, command_name_at);
}

static const flag *find_flag(const char *word) {
    bool belongs_elsewhere = false;
    for (const flag *each = flags; each->name; each++) {
        if (strcmp(each->name, word) != 0)
            continue;
        if (each->commands & current->id)
            return each;
        belongs_elsewhere = true;
    }
    if (belongs_elsewhere)
        exit_usage("%s does not apply to %s", word, current->name);
    exit_unknown("flag", word, flag_name_at);
}

static int64_t parse_integer(const flag *given, const char *text) {
    char *end = NULL;
    errno = 0;
    const long long value = strtoll(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < given->least ||
        value > given->most)
        exit_usage("%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", given->name,
                   given->least, given->most, text);
    return value;
}

static double parse_number(const flag *given, const char *text) {
    char *end = NULL;
    double value = strtod(text, &end);
    if (end != text && *end == '/')
        value /= strtod(end + 1, &end);
    if (end == text || *end || !(value >= 0 && value <= FLT_MAX))
        exit_usage("%s takes a number or a fraction that is not negative, not '%s'", given->name,
                   text);
    if (given->least && value == 0)
        exit_usage("%s takes a number above 0", given->name);
    return value;
}

static void store(arguments *args, const flag *given, const char *text) {
    void *field = (char *)args + given->offset;
    if (given->kind == FLAG_CHOICE && names_find(given->choices, text) < 0)
        exit_unknown(given->name + strlen("--"), text, given->choices);
    if (given->kind == FLAG_INTEGER)
        *(int64_t *)field = parse_integer(given, text);
    else if (given->kind == FLAG_NUMBER)
        *(double *)field = parse_number(given, text);
    else
        *(const char **)field = text;
}

/* Unlike other flags, these may repeat, and their order matters. */
static void list_freezing(arguments *args) {
    if (!args->freeze && !args->unfreeze)
        return;
    if (args->freezing_count == MOST_FREEZINGS)
        exit_usage("over %d of --freeze and --unfreeze; put commas between layers", MOST_FREEZINGS);
    args->freezings[args->freezing_count++] =
        (freezing){args->freeze ? args->freeze : args->unfreeze, !args->freeze};
    args->freeze = args->unfreeze = NULL;
}

/* Reads "--name", "--name=value" or "--name value", and gives how many words that took. */
static int read_flag(arguments *args, char *word, const char *next) {
    char *equals = strchr(word, '=');
    if (equals)
        *equals = '\0';
    const flag *given = find_flag(word);
    if (given->kind == FLAG_SWITCH) {
        if (equals)
            exit_usage("%s takes no value", word);
        *((bool *)args + given->offset) = true;
        return 1;
    }
    if (!equals && (!next || strncmp(next, "--", 2) == 0))
        exit_usage("%s needs a value: %s %s", word, word, given->value_name);
    store(args, given, equals ? equals + 1 : next);
    list_freezing(args);
    if (equals)
        *equals = '='; /* others can read the command line of a running process */
    return equals ? 1 : 2;
}

static void check_required(const arguments *args) {
    if (!args->model && !(current->id & WITHOUT_MODEL))
        exit_usage("%s needs a model: cohort %s %s", current->name, current->name,
                   current->synopsis);
    for (const flag *each = flags; each->name; each++) {
        if (!(each->required_by & current->id))
            continue;
        const void *field = (const char *)args + each->offset;
        if (each->kind == FLAG_INTEGER ? !*(const int64_t *)field : !*(const char *const *)field)
            exit_usage("%s needs %s %s", current->name, each->name, each->value_name);
    }
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static const char *general_flag_at(int index) {
    static const char *const names[] = {"--help", "--version", NULL};
    return names[index];
}

/* Answers a command line that names no command to run, and otherwise returns. */
static void answer_general_request(int count, char **words) {
    if (count > 1 && words[1][0] != '-' && strcmp(words[1], "help") != 0)
        return;
    cluster_leave_to_first();
    if (count < 2) {
        help_overview(stderr);
        fputc('\n', stderr);
        exit_usage("no command given");
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("cohort %s\n", coh_version());
        exit_with(COH_OK);
    }
    if (asks_for_help(words[1]) || strcmp(words[1], "help") == 0) {
        if (count > 2)
            help_command(find_command(words[2]));
        else
            help_overview(stdout);
        exit_with(COH_OK);
    }
    for (const flag *each = flags; each->name; each++)
        if (strcmp(each->name, words[1]) == 0)
            exit_usage("the command comes before %s", words[1]);
    exit_unknown("flag", words[1], general_flag_at);
}

const char *arguments_peek(char **words, const char *name) {
    const size_t length = strlen(name);
    const char *value = NULL;
    for (; *words; words++) {
        if (strcmp(*words, name) == 0)
            value = words[1];
        else if (strncmp(*words, name, length) == 0 && (*words)[length] == '=')
            value = *words + length + 1;
    }
    return value;
}

arguments arguments_parse(int count, char **words) {
    answer_general_request(count, words);
    current = find_command(words[1]);
    messages_set_command(current->name);
    for (int i = 2; i < count; i++) {
        if (asks_for_help(words[i])) {
            cluster_leave_to_first();
            help_command(current);
            exit_with(COH_OK);
        }
    }

    arguments args = {.command = current,
                      .checkpoint_memory = -1,
                      .checkpoint_seconds = NAN,
                      .servers = -1,
                      .staleness = -1,
                      .learning_rate = NAN,
                      .rescale = NAN};
    for (int i = 2; i < count;) {
        if (words[i][0] == '-')
            i += read_flag(&args, words[i], words[i + 1]);
        else if (current->id == DATA && !args.data)
            *(args.action ? &args.data : &args.action) = words[i++];
        else if (current->id == DATA)
            exit_usage("unexpected argument '%s'; put a pattern in quotes", words[i]);
        else if (current->id & WITHOUT_MODEL)
            exit_usage("unexpected argument '%s'", words[i]);
        else if (!args.model)
            args.model = words[i++];
        else
            exit_usage("unexpected argument '%s' after the model '%s'%s", words[i], args.model,
                       words[i - 1] == args.data ? "; put a pattern in quotes" : "");
    }
    check_required(&args);
    return args;
}
