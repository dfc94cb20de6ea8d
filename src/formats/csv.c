#include "formats/csv.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/csv_cell.h"
#include "tensor/tensor.h"

#include <cohort/files.h>

#include <inttypes.h>
#include <string.h>

/* A tensor as columns. */
typedef struct block {
    const char *name;
    coh_dtype dtype;
    const void *data;
    int64_t width;
} block;

typedef struct table {
    block *blocks;
    int count;
    int64_t rows;
} table;

/* A spreadsheet would run a cell that starts like this, unless it is a number. */
static bool is_formula(const char *text) {
    if (*text == '\t' || *text == '\r')
        return true;
    text += strspn(text, " \n\"");
    if (!*text || !strchr("=+-@", *text))
        return false;
    const cell_kind kind = cell_read(text, strlen(text), DECIMAL_POINT).kind;
    return kind != CELL_INTEGER && kind != CELL_REAL;
}

static void write_joined(FILE *stream, const char *text, const char *ending) {
    const bool quoted = strpbrk(text, ",\"\r\n") != NULL;
    fputs(quoted ? "\"" : "", stream);
    for (const char *at = text; *at; at++) {
        /* Where commas are decimal, a spreadsheet starts cells after these instead. */
        if ((at == text || strchr(";\t\r\n", at[-1])) && is_formula(at))
            fputc('\'', stream);
        if (*at == '"')
            fputc('"', stream);
        fputc(*at, stream);
    }
    fprintf(stream, quoted ? "%s\"" : "%s", ending);
}

void csv_write_text(FILE *stream, const char *text) {
    write_joined(stream, text, "");
}

static void write_title(FILE *stream, const block *part, int64_t column) {
    char ending[24] = "";
    if (part->width > 1)
        snprintf(ending, sizeof ending, "_%" PRId64, column);
    write_joined(stream, part->name, ending);
}

static void write_cell(FILE *stream, const block *part, int64_t index) {
    /* Bools are written as 0 and 1, which any reader of numbers takes. */
    const coh_dtype dtype = part->dtype == COH_BOOL ? COH_UINT8 : part->dtype;
    fputs(describe_element(dtype, part->data, index).text, stream);
}

/* Row -1 is the header. */
static void write_line(FILE *stream, const table *self, int64_t row) {
    const char *separator = "";
    for (const block *part = self->blocks; part < self->blocks + self->count; part++) {
        for (int64_t column = 0; column < part->width; column++) {
            fputs(separator, stream);
            separator = ",";
            if (row < 0)
                write_title(stream, part, column);
            else
                write_cell(stream, part, row * part->width + column);
        }
    }
    fputc('\n', stream);
}

static coh_status add_block(table *self, const char *name, coh_tensor x) {
    TRY(dtype_check(coh_dtype_of(x)));
    const void *data = coh_data(x);
    if (!data)
        return error_pending();
    const coh_shape shape = coh_shape_of(x);
    const int64_t rows = shape.rank ? shape.dims[0] : 1;
    if (self->count && rows != self->rows)
        return coh_fail(COH_ERROR_SHAPE,
                        "save_csv: tensor %d has %" PRId64 " rows, but the first has %" PRId64,
                        self->count, rows, self->rows);
    self->rows = rows;
    self->blocks[self->count++] =
        (block){name, coh_dtype_of(x), data, shape_span(&shape, 1, shape.rank)};
    return COH_OK;
}

coh_status csv_write_tensors(FILE *stream, const char *const *names, const coh_tensor *tensors,
                             int count) {
    table self = {.blocks = memory_new(count, sizeof(block))};
    coh_status status = self.blocks ? COH_OK : COH_ERROR_MEMORY;
    for (int i = 0; status == COH_OK && i < count; i++)
        status = names && !names[i] ? error_invalid("a column's name")
                                    : add_block(&self, names ? names[i] : NULL, tensors[i]);
    for (int64_t row = names ? -1 : 0; status == COH_OK && row < self.rows && !ferror(stream);
         row++)
        write_line(stream, &self, row);
    memory_free(self.blocks);
    return status;
}

typedef struct named_tensors {
    const char *const *names;
    const coh_tensor *tensors;
    int count;
} named_tensors;

static coh_status write_file(FILE *stream, void *context) {
    const named_tensors *self = context;
    return csv_write_tensors(stream, self->names, self->tensors, self->count);
}

coh_status coh_save_csv(const char *path, const char *const *names, const coh_tensor *tensors,
                        int count) {
    if (!tensors)
        return error_invalid("the list of tensors");
    if (count < 1)
        return coh_fail(COH_ERROR_ARGUMENT, "save_csv: needs at least one tensor, not %d", count);
    return file_replace_with(path, write_file, &(named_tensors){names, tensors, count});
}
