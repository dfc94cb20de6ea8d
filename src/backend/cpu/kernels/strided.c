#include "backend/cpu/kernels/strided.h"

#include "base/integers.h"
#include "base/threads.h"

#include <string.h>

enum { BLOCK_ELEMENTS = 1 << 15 };

void strided_add_axis(strided *layout, int64_t extent, int64_t stride) {
    if (extent == 1)
        return;
    if (layout->rank > 0 && layout->strides[layout->rank - 1] == extent * stride)
        extent *= layout->dims[--layout->rank];
    layout->dims[layout->rank] = extent;
    layout->strides[layout->rank++] = stride;
}

/* Inlined with a constant `item`, each memcpy is one move. */
static inline __attribute__((always_inline)) void copy_items(size_t item, char *restrict to,
                                                             int64_t to_stride,
                                                             const char *restrict from,
                                                             int64_t from_stride, int64_t count) {
    if (from_stride == 0 && to_stride == 1) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * item, from, item);
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride * (int64_t)item, from + i * from_stride * (int64_t)item,
                   item);
    }
}

static void copy_run(size_t item, char *to, int64_t to_stride, const char *from,
                     int64_t from_stride, int64_t count) {
    if (to_stride == 1 && from_stride == 1)
        memcpy(to, from, count * item);
    else if (item == 4)
        copy_items(4, to, to_stride, from, from_stride, count);
    else if (item == 2)
        copy_items(2, to, to_stride, from, from_stride, count);
    else if (item == 8)
        copy_items(8, to, to_stride, from, from_stride, count);
    else
        copy_items(1, to, to_stride, from, from_stride, count);
}

static void copy_range(const strided *layout, char *dense, char *sparse, bool writes, int64_t first,
                       int64_t count) {
    const int last = layout->rank - 1;
    const int64_t item = (int64_t)layout->item, stride = last < 0 ? 0 : layout->strides[last];
    int64_t index[COH_MAX_RANK] = {0}, offset = 0;
    for (int axis = last; axis >= 0 && first > 0; axis--) {
        index[axis] = first % layout->dims[axis];
        first /= layout->dims[axis];
        offset += index[axis] * layout->strides[axis];
    }
    while (count > 0) {
        const int64_t run = last < 0 ? count : min64(count, layout->dims[last] - index[last]);
        if (writes)
            copy_run(item, sparse + offset * item, stride, dense, 1, run);
        else
            copy_run(item, dense, 1, sparse + offset * item, stride, run);
        dense += run * item;
        count -= run;
        for (int axis = last; axis > 0; axis--) {
            offset += layout->strides[axis - 1] - index[axis] * layout->strides[axis];
            index[axis] = 0;
            if (++index[axis - 1] < layout->dims[axis - 1])
                break;
        }
    }
}

void strided_read(const strided *layout, void *dense, const void *sparse, int64_t first,
                  int64_t count) {
    copy_range(layout, dense, (char *)sparse, false, first, count);
}

typedef struct copy_job {
    const strided *layout;
    char *dense, *sparse;
    bool writes;
    int64_t count;
} copy_job;

static void copy_block(void *context, int64_t block, int thread) {
    (void)thread;
    const copy_job *job = context;
    const int64_t first = block * BLOCK_ELEMENTS;
    copy_range(job->layout, job->dense + first * job->layout->item, job->sparse, job->writes, first,
               min64(BLOCK_ELEMENTS, job->count - first));
}

static void copy_all(int threads, copy_job job) {
    job.count = 1;
    for (int axis = 0; axis < job.layout->rank; axis++)
        job.count *= job.layout->dims[axis];
    parallel_for(threads, ceil_div(job.count, BLOCK_ELEMENTS), copy_block, &job);
}

void strided_read_all(int threads, const strided *layout, void *dense, const void *sparse) {
    copy_all(threads, (copy_job){layout, dense, (char *)sparse, .writes = false});
}

void strided_write_all(int threads, const strided *layout, const void *dense, void *sparse) {
    copy_all(threads, (copy_job){layout, (char *)dense, sparse, .writes = true});
}
