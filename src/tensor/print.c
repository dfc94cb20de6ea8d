#include "base/error.h"
#include "tensor/resident.h"
#include "tensor/tensor.h"

#include <cohort/ragged.h>

#include <errno.h>
#include <string.h>

/* Past this many elements, a long axis shows only its ends. */
enum { ABRIDGE_ABOVE = 1000, EDGE_ITEMS = 3, SHOWN_BYTES = 80 };

static void write_string(FILE *out, coh_span string) {
    fputc('"', out);
    for (int64_t i = 0; i < string.count && i < SHOWN_BYTES; i++) {
        const unsigned char byte = ((const unsigned char *)string.data)[i];
        if (byte < ' ' || byte > '~')
            fprintf(out, "\\x%02x", byte);
        else
            fprintf(out, "%s%c", byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
    fputs(string.count > SHOWN_BYTES ? "\"..." : "\"", out);
}

static void write_element(FILE *out, coh_dtype dtype, const void *data, int64_t index) {
    if (!dtype_is_span(dtype)) {
        fputs(describe_element(dtype, data, index).text, out);
        return;
    }
    const coh_span span = ((const coh_span *)data)[index];
    if (dtype == COH_STRING) {
        write_string(out, span);
        return;
    }
    fputc('[', out);
    for (int64_t i = 0; i < span.count && i < ABRIDGE_ABOVE; i++) {
        fputs(i ? ", " : "", out);
        write_element(out, coh_item_dtype(dtype), span.data, i);
    }
    fputs(span.count > ABRIDGE_ABOVE ? ", ...]" : "]", out);
}

static void write_axis(FILE *out, const tensor *x, int axis, int64_t first, int indent) {
    const coh_shape *shape = &x->spec.shape;
    if (axis == shape->rank) {
        write_element(out, x->spec.dtype, x->storage->data, first);
        return;
    }
    const int64_t extent = shape->dims[axis], step = shape_span(shape, axis + 1, shape->rank);
    const bool abridge = shape_count(shape) > ABRIDGE_ABOVE && extent > INT64_C(2) * EDGE_ITEMS;
    fputc('[', out);
    for (int64_t i = 0; i < extent && shape_count(shape); i++) {
        if (i && axis + 1 == shape->rank)
            fputs(", ", out);
        else if (i)
            fprintf(out, ",\n%*s", indent + axis + 1, "");
        if (abridge && i == EDGE_ITEMS) {
            fputs("...", out);
            i = extent - EDGE_ITEMS - 1;
        } else {
            write_axis(out, x, axis + 1, first + i * step, indent);
        }
    }
    fputc(']', out);
}

static void write_values(FILE *out, const tensor *x, int indent) {
    write_axis(out, x, 0, 0, indent);
    fprintf(out, " %s", describe_spec(&x->spec).text);
}

static coh_status write_tensor(FILE *out, const tensor *x) {
    if (x->kind == TENSOR_TRACED) {
        fprintf(out, "traced %s", describe_spec(&x->spec).text);
    } else if (x->shards) {
        fprintf(out, "sharded %s", describe_spec(&x->spec).text);
    } else if (x->kind != TENSOR_PER_REPLICA) {
        TRY(variable_fetch(x));
        write_values(out, x, 0);
    } else {
        for (int replica = 0; replica < x->range.local; replica++) {
            const tensor *part = tensor_replica_part(x, replica);
            if (!part)
                return error_pending();
            fputs(replica ? "\n" : "", out);
            write_values(out, part, fprintf(out, "replica %d: ", x->range.first + replica));
        }
    }
    return COH_OK;
}

coh_status coh_print(FILE *stream, coh_tensor x) {
    const tensor *self = tensor_get(x);
    if (!self || !stream)
        return error_invalid("the stream");
    const coh_status status = IN_SCOPE(write_tensor(stream, self));
    if (status == COH_OK && fputc('\n', stream) == EOF)
        return coh_fail(COH_ERROR_IO, "cannot print a tensor: %s", strerror(errno));
    return status;
}

const char *coh_format(coh_tensor x) {
    const tensor *self = tensor_get(x);
    char *text = NULL;
    size_t length = 0;
    FILE *out = self ? open_memstream(&text, &length) : NULL;
    const bool written = out && write_tensor(out, self) == COH_OK;
    const bool closed = out && fclose(out) == 0;
    const char *owned = scope_adopt_text(text);
    if (owned && written && closed)
        return owned;
    coh_fail(COH_ERROR_MEMORY, "out of memory while formatting a tensor");
    return "invalid tensor";
}
