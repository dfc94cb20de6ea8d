#include "train/callbacks/events.h"

#include "formats/protobuf.h"
#include "formats/tfrecord.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>
#include <time.h>

enum { BUCKETS = 30, MAX_TAG = 1024 };

/* The field numbers of TensorFlow's messages. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_TENSOR = 8, VALUE_METADATA = 9 };
enum { METADATA_PLUGIN = 1, PLUGIN_NAME = 1 };
enum { TENSOR_TYPE = 1, TENSOR_SHAPE = 2, TENSOR_CONTENT = 4, SHAPE_AXIS = 2, AXIS_SIZE = 1 };
enum { TYPE_FLOAT = 1, TYPE_DOUBLE = 2 };

static protobuf event_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    protobuf event = {0};
    protobuf_double(&event, EVENT_TIME, seconds);
    return event;
}

static coh_status add_checked(byte_list *out, const void *data, size_t size) {
    TRY(bytes_append(out, data, size));
    return bytes_append(out, &(uint32_t){masked_crc(data, size)}, sizeof(uint32_t));
}

/* Frees the event. */
static coh_status add_record(byte_list *out, protobuf *event) {
    coh_status status = event->status;
    if (status == COH_OK)
        status = add_checked(out, &(uint64_t){event->size}, sizeof(uint64_t));
    if (status == COH_OK)
        status = add_checked(out, event->bytes, event->size);
    memory_free(event->bytes);
    return status;
}

coh_status event_add_version(byte_list *out) {
    protobuf event = event_now();
    protobuf_text(&event, EVENT_VERSION, "brain.Event:2");
    return add_record(out, &event);
}

typedef struct summary {
    const char *tag, *plugin;
    int type;
    coh_shape shape;
    const void *data;
    size_t bytes;
} summary;

static void put_tensor(protobuf *out, const summary *what) {
    const size_t start = out->size;
    protobuf_integer(out, TENSOR_TYPE, what->type);
    const size_t shape = out->size;
    for (int i = 0; i < what->shape.rank; i++) {
        const size_t axis = out->size;
        protobuf_integer(out, AXIS_SIZE, what->shape.dims[i]);
        protobuf_wrap(out, SHAPE_AXIS, axis);
    }
    protobuf_wrap(out, TENSOR_SHAPE, shape);
    protobuf_bytes(out, TENSOR_CONTENT, what->data, what->bytes);
    protobuf_wrap(out, VALUE_TENSOR, start);
}

static coh_status add_summary(byte_list *out, int64_t step, const summary *what) {
    if (!what->tag)
        return error_pending();
    protobuf event = event_now();
    protobuf_integer(&event, EVENT_STEP, step);
    const size_t value = event.size;
    protobuf_bytes(&event, VALUE_TAG, what->tag, strnlen(what->tag, MAX_TAG));
    put_tensor(&event, what);
    const size_t metadata = event.size;
    protobuf_text(&event, PLUGIN_NAME, what->plugin);
    protobuf_wrap(&event, METADATA_PLUGIN, metadata);
    protobuf_wrap(&event, VALUE_METADATA, metadata);
    protobuf_wrap(&event, SUMMARY_VALUE, value);
    protobuf_wrap(&event, EVENT_SUMMARY, value);
    return add_record(out, &event);
}

coh_status event_add_scalar(byte_list *out, const char *tag, int64_t step, double value) {
    const float single = (float)value;
    return add_summary(
        out, step,
        &(summary){tag, "scalars", TYPE_FLOAT, COH_SCALAR_SHAPE, &single, sizeof single});
}

static inline double value_at(coh_dtype dtype, const void *data, int64_t index) {
    return dtype == COH_FLOAT32 ? ((const float *)data)[index] : element_load(dtype, data, index);
}

coh_status event_add_histogram(byte_list *out, const char *tag, int64_t step, coh_tensor values) {
    const void *data = coh_data(values);
    if (!data)
        return error_pending();
    const coh_dtype dtype = coh_dtype_of(values);
    const int64_t count = coh_size(values);
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        const double value = value_at(dtype, data, i);
        least = value < least && value > -INFINITY ? value : least;
        most = value > most && value < INFINITY ? value : most;
    }
    if (least > most)
        least = most = 0;
    const double width = (most - least) / BUCKETS;
    int64_t counts[BUCKETS] = {0};
    for (int64_t i = 0; i < count; i++) {
        const double value = value_at(dtype, data, i), place = (value - least) / width;
        if (isfinite(value))
            counts[place < BUCKETS ? (int)place : BUCKETS - 1]++;
    }
    double buckets[BUCKETS][3]; /* the two edges, and the count */
    for (int i = 0; i < BUCKETS; i++) {
        buckets[i][0] = least + i * width;
        buckets[i][1] = i + 1 == BUCKETS ? most : least + (i + 1) * width;
        buckets[i][2] = (double)counts[i];
    }
    return add_summary(
        out, step,
        &(summary){tag, "histograms", TYPE_DOUBLE, COH_SHAPE(BUCKETS, 3), buckets, sizeof buckets});
}
