/* The column statistics, for people. */
#include "tabular/table/table.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/notice.h"
#include "base/text.h"

#include <inttypes.h>

enum { WIDEST_NAME = 40, VALUES_SHOWN = 12 };

/* In letters, as far as counting the first bytes of UTF-8 tells. */
static int width_of(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static shown_text shown_name(const char *name) {
    return describe_text(text_token(name));
}

static void print_size(FILE *stream, const table_column *subject) {
    const coh_column_facts *facts = &subject->stats.facts;
    char size[160];
    if (subject->shape.rank > 1)
        snprintf(size, sizeof size, "%.150s", describe_shape(&subject->shape).text);
    else if (facts->fewest == facts->most)
        snprintf(size, sizeof size, "%" PRId64, facts->most);
    else
        snprintf(size, sizeof size, "%" PRId64 " to %" PRId64, facts->fewest, facts->most);
    fprintf(stream, "%-12s", size);
}

static bool is_printable(const coh_column_facts *facts) {
    for (int64_t i = 0; i < facts->distinct; i++)
        if (!text_is_utf8(facts->values[i]))
            return false;
    return true;
}

static void print_values(FILE *stream, const table_column *subject) {
    const coh_column_facts *facts = &subject->stats.facts;
    const vocabulary *names = &subject->class_names;
    for (int64_t i = 0; i < min64(facts->distinct, VALUES_SHOWN); i++) {
        const char *value = facts->values[i];
        const double code = column_is_coded(subject) ? text_to_double(value) : -1;
        if (code >= 0 && code < vocabulary_count(names))
            value = vocabulary_text(names, (int)code);
        fprintf(stream, "%s%s (%" PRId64 ")", i ? ", " : ": ", shown_name(value).text,
                facts->counts[i]);
    }
    fputs(facts->distinct > VALUES_SHOWN ? ", ..." : "", stream);
}

static void print_contents(FILE *stream, const table_column *subject) {
    const column_stats *stats = &subject->stats;
    const coh_column_facts *facts = &stats->facts;
    const bool is_numeric = facts->dtype != COH_STRING && stats->numbers;
    char range[160];
    if (facts->dtype == COH_FLOAT32)
        text_print(range, sizeof range, "%.6g to %.6g, mean %.6g", facts->least, facts->greatest,
                   facts->mean);
    else
        text_print(range, sizeof range, "%" PRId64 " to %" PRId64 ", mean %.6g",
                   stats->least_integer, stats->greatest_integer, facts->mean);
    if (is_numeric)
        fputs(range, stream);
    const bool has_classes = vocabulary_count(&subject->class_names) || !is_numeric ||
                             (facts->dtype != COH_FLOAT32 && facts->distinct <= VALUES_SHOWN);
    if (facts->is_image) {
        fputs("image", stream);
    } else if (has_classes && facts->distinct > 0 && is_printable(facts)) {
        fprintf(stream, "%s%" PRId64 " different", is_numeric ? "; " : "", facts->distinct);
        print_values(stream, subject);
    } else if (stats->most_bytes) {
        fprintf(stream, "up to %" PRId64 " bytes", stats->most_bytes);
    } else if (facts->dtype == COH_STRING) {
        fputs("text, too varied to list", stream);
    }
}

coh_status coh_table_summary(coh_table *table, FILE *stream) {
    if (!table || !stream)
        return error_invalid(table ? "the stream" : "a table");
    TRY(table_scan(table, true, NULL));
    int width = width_of("column");
    for (size_t i = 0; i < table->columns.count; i++) {
        TRY(table_check_doubt(&table->columns.items[i]));
        width = (int)max64(width, min64(width_of(table->columns.items[i].name), WIDEST_NAME));
    }
    fprintf(stream, "%" PRId64 " row%s, %zu column%s\n", table->scanned,
            table->scanned == 1 ? "" : "s", table->columns.count,
            table->columns.count == 1 ? "" : "s");
    if (table->columns.count)
        fprintf(stream, "%-*s  %-9s%-12s%7s  %s\n", width, "column", "type", "per row", "missing",
                "values");
    for (size_t i = 0; i < table->columns.count; i++) {
        const table_column *each = &table->columns.items[i];
        const coh_column_facts *facts = &each->stats.facts;
        const shown_text name = shown_name(each->name);
        fprintf(stream, "%s%*s  %-9s", name.text, (int)max64(width - width_of(name.text), 0), "",
                facts->is_image ? "image" : coh_dtype_name(facts->dtype));
        print_size(stream, each);
        fprintf(stream, "%7" PRId64 "  ", facts->missing);
        print_contents(stream, each);
        fputc('\n', stream);
        if (each->stats.first_text && each->stats.numbers > table->scanned / 2)
            notice_send("%s", each->stats.first_text);
    }
    table_tell_skipped(table, table->skipped);
    return ferror(stream) ? coh_fail(COH_ERROR_IO, "cannot write the summary") : COH_OK;
}
