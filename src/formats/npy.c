#include "formats/npy.h"

#include "base/error.h"
#include "base/file.h"
#include "base/integers.h"
#include "formats/stored_array.h"

#include <cohort/files.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_SIZE = 6, VERSION_SIZE = 2, HEADER_ALIGNMENT = 64, MAX_HEADER = 1 << 20 };

/* NumPy's letter for each number_kind. */
static const char kind_letters[] = "buif";

typedef struct parser {
    const reader *from;
    const char *at, *end; /* the text is followed by a zero */
} parser;

bool npy_recognise(const void *start, size_t size) {
    return size >= MAGIC_SIZE && memcmp(start, MAGIC, MAGIC_SIZE) == 0;
}

static coh_status fail_syntax(const parser *self, const char *expected) {
    return coh_fail(COH_ERROR_DATA, "%s: damaged .npy header at byte %" PRIu64 ": expected %s",
                    self->from->name, self->from->offset - (self->end - self->at), expected);
}

static coh_status refuse(const parser *self, const char *contents) {
    return coh_fail(COH_ERROR_UNSUPPORTED,
                    "%s: holds %s, which cannot be read; convert it to numbers, for example with "
                    "astype(\"float32\")",
                    self->from->name, contents);
}

static void skip_space(parser *self) {
    self->at += strspn(self->at, " \t\r\n");
}

static bool accept(parser *self, const char *token) {
    skip_space(self);
    if (strncmp(self->at, token, strlen(token)) != 0)
        return false;
    self->at += strlen(token);
    return true;
}

static coh_status parse_string(parser *self, char *text, size_t capacity) {
    const char *quote = accept(self, "'") ? "'" : accept(self, "\"") ? "\"" : NULL;
    const size_t length = quote ? strcspn(self->at, quote) : 0;
    if (!quote || length >= capacity || !self->at[length])
        return fail_syntax(self, "a short string");
    memcpy(text, self->at, length);
    text[length] = '\0';
    self->at += length + 1;
    return COH_OK;
}

static const char *unreadable_contents(char letter) {
    switch (letter) {
    case 'O':
        return "pickled Python objects";
    case 'U':
    case 'S':
    case 'a':
        return "strings";
    case 'c':
        return "complex numbers";
    case 'M':
    case 'm':
        return "dates or durations";
    case 'V':
        return "raw bytes, which is how NumPy saves bfloat16 and other foreign types";
    default:
        return NULL;
    }
}

static coh_status parse_type(parser *self, stored_array *array) {
    if (accept(self, "["))
        return refuse(self, "a structured array");
    char text[32] = "";
    TRY(parse_string(self, text, sizeof text));
    const char *letter = text + (text[0] && strchr("<>|=", text[0]));
    if (unreadable_contents(*letter))
        return refuse(self, unreadable_contents(*letter));
    const char *kind = *letter ? strchr(kind_letters, *letter) : NULL;
    char *end = NULL;
    const long size = kind ? strtol(letter + 1, &end, 10) : 0;
    if (*letter == 'f' && size > 8)
        return refuse(self, "long doubles");
    const bool size_fits =
        *letter == 'b' ? size == 1
                       : (size == 1 && *letter != 'f') || size == 2 || size == 4 || size == 8;
    if (!kind || *end || !size_fits)
        return fail_syntax(self, "a numeric type such as '<f4' before this place");
    array->type = (number_type){(number_kind)(kind - kind_letters), (int)size};
    array->big_endian = text[0] == '>' || (text[0] != '<' && HOST_IS_BIG_ENDIAN);
    return COH_OK;
}

static coh_status parse_order(parser *self, stored_array *array) {
    array->column_major = accept(self, "True");
    return array->column_major || accept(self, "False") ? COH_OK
                                                        : fail_syntax(self, "True or False");
}

/* Takes the comma after an item, which the last one may lack. */
static coh_status end_item(parser *self, char closing) {
    return accept(self, ",") || *self->at == closing ? COH_OK : fail_syntax(self, "a comma");
}

static coh_status parse_shape(parser *self, stored_array *array) {
    coh_shape *shape = &array->shape;
    if (!accept(self, "("))
        return fail_syntax(self, "a shape");
    for (shape->rank = 0; !accept(self, ")"); shape->rank++) {
        if (*self->at < '0' || *self->at > '9')
            return fail_syntax(self, "the length of an axis");
        if (shape->rank == COH_MAX_RANK)
            return coh_fail(COH_ERROR_UNSUPPORTED, "%s: the array has more than %d axes",
                            self->from->name, COH_MAX_RANK);
        char *end = NULL;
        shape->dims[shape->rank] = strtoll(self->at, &end, 10);
        self->at = end + (*end == 'L'); /* as Python 2 wrote long integers */
        TRY(end_item(self, ')'));
    }
    return COH_OK;
}

static const struct {
    const char *key;
    coh_status (*parse)(parser *self, stored_array *array);
} entries[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static coh_status parse_entry(parser *self, stored_array *array, bool *seen) {
    char key[32] = "";
    TRY(parse_string(self, key, sizeof key));
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        if (strcmp(key, entries[i].key) != 0)
            continue;
        seen[i] = true;
        return accept(self, ":") ? entries[i].parse(self, array) : fail_syntax(self, "a colon");
    }
    return fail_syntax(self, "descr, fortran_order or shape before this place");
}

static coh_status parse_dictionary(parser *self, stored_array *array) {
    bool seen[COUNT_OF(entries)] = {false};
    if (!accept(self, "{"))
        return fail_syntax(self, "a dictionary");
    while (!accept(self, "}")) {
        TRY(parse_entry(self, array, seen));
        TRY(end_item(self, '}'));
    }
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (!seen[i])
            return fail_syntax(self, entries[i].key);
    skip_space(self);
    return self->at == self->end ? COH_OK : fail_syntax(self, "nothing but padding");
}

static coh_status read_header_length(reader *from, size_t *length) {
    unsigned char start[MAGIC_SIZE + VERSION_SIZE], field[4];
    TRY(reader_exact(from, start, sizeof start, "the .npy header"));
    if (!npy_recognise(start, sizeof start))
        return coh_fail(COH_ERROR_DATA, "%s: not a .npy file: it lacks NumPy's first bytes",
                        from->name);
    const int major = start[MAGIC_SIZE], minor = start[MAGIC_SIZE + 1];
    if (major < 1 || major > 3 || minor)
        return coh_fail(COH_ERROR_UNSUPPORTED,
                        "%s: has .npy version %d.%d, but only 1.0, 2.0 and 3.0 are known",
                        from->name, major, minor);
    const int field_size = major == 1 ? 2 : 4;
    TRY(reader_exact(from, field, field_size, "the .npy header"));
    *length = number_bits(field, field_size, false);
    if (*length > MAX_HEADER)
        return coh_fail(COH_ERROR_DATA, "%s: the .npy header claims %zu bytes, but the limit is %d",
                        from->name, *length, MAX_HEADER);
    return COH_OK;
}

static coh_status read_header(reader *from, stored_array *array) {
    size_t length = 0;
    TRY(read_header_length(from, &length));
    char *text = memory_new(length + 1, 1);
    if (!text)
        return COH_ERROR_MEMORY;
    coh_status status = reader_exact(from, text, length, "the .npy header");
    if (status == COH_OK)
        status = parse_dictionary(&(parser){from, text, text + length}, array);
    memory_free(text);
    return status;
}

tensor *npy_load(reader *from) {
    return stored_array_load(from, read_header);
}

coh_tensor coh_load_npy(const char *path) {
    return tensor_handle(npy_load(reader_open(path)));
}

coh_status npy_describe(coh_tensor x, int64_t rows, npy_image *image) {
    TRY(dtype_check(coh_dtype_of(x)));
    const char *type = dtype_info_of(coh_dtype_of(x))->names[NAMED_BY_NUMPY];
    if (!type)
        return coh_fail(COH_ERROR_UNSUPPORTED, "NumPy has no %s; convert it with coh_cast",
                        coh_dtype_name(coh_dtype_of(x)));
    image->data = coh_data(x);
    if (!image->data)
        return error_pending();
    coh_shape shape = coh_shape_of(x);
    const coh_dtype dtype = coh_dtype_of(x);
    const size_t size = coh_dtype_size(dtype);
    image->data_size = shape_count(&shape) * size;
    if (rows >= 0)
        shape.dims[0] = rows;

    enum { PREFIX = MAGIC_SIZE + VERSION_SIZE + 2 };
    char *header = image->header;
    const shape_text extents = describe_shape(&shape);
    const char *order = size == 1 ? "|" : HOST_IS_BIG_ENDIAN ? ">" : "<";
    /* A tuple of one needs a comma before its closing bracket. */
    const int used = PREFIX + snprintf(header + PREFIX, sizeof image->header - PREFIX,
                                       "{'descr': '%s%s', 'fortran_order': False, "
                                       "'shape': %.*s%s), }",
                                       order, type, (int)strlen(extents.text) - 1, extents.text,
                                       shape.rank == 1 ? "," : "");
    image->header_size = round_up(used + 1, HEADER_ALIGNMENT);
    memset(header + used, ' ', image->header_size - used);
    header[image->header_size - 1] = '\n';
    const size_t length = image->header_size - PREFIX;
    memcpy(header, MAGIC "\x01", MAGIC_SIZE + VERSION_SIZE);
    memcpy(header + PREFIX - 2, (unsigned char[]){length & 0xff, length >> 8}, 2);
    return COH_OK;
}

static coh_status write_image(FILE *stream, void *context) {
    const npy_image *image = context;
    fwrite(image->header, 1, image->header_size, stream);
    fwrite(image->data, 1, image->data_size, stream);
    return COH_OK;
}

coh_status coh_save_npy(const char *path, coh_tensor x) {
    npy_image image;
    TRY(npy_describe(x, -1, &image));
    return file_replace_with(path, write_image, &image);
}
