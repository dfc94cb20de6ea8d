/* What all CPU kernels share. A kernel knows dense row-major arrays and nothing of graphs. It
 * allocates nothing, and its bits never depend on the thread count or on a buffer's alignment. */
#ifndef COHORT_CPU_KERNEL_H
#define COHORT_CPU_KERNEL_H

#include "backend/cpu/kernels/isa.h"
#include "base/integers.h"

enum { CACHE_LINE = 64, LINE_FLOATS = CACHE_LINE / sizeof(float) };

typedef struct kernel_context {
    isa set;
    int threads;
    /* Aligned to 64 bytes, with arbitrary contents, and as large as the kernel's *_scratch function
     * asks for the same problem and context. That function does not read this field. */
    void *scratch;
    bool in_bf16; /* products may round their operands to bfloat16 */
} kernel_context;

/* An operand, which may be stored in bfloat16. */
typedef struct reals {
    const void *values;
    bool is_bf16;
} reals;

static inline int64_t reals_bytes(reals array, int64_t count) {
    return count * (array.is_bf16 ? 2 : 4);
}

static inline reals reals_from(reals array, int64_t first) {
    return (reals){(const char *)array.values + reals_bytes(array, first), array.is_bf16};
}

enum { EPILOGUE_ARRAYS = 5, PLAIN_ADDENDS = 2 };

/* Adds up to two arrays to each element in turn, applies a ReLU, a ReLU's gradient or neither, and
 * stores it. That is all that follows most products, and a micro-kernel can do it from its
 * registers. */
typedef struct plain_store {
    float *result; /* it may be one of the arrays that are read */
    int64_t row;   /* the length of the result's rows, or 0 if nothing depends on it */
    int addend_count;
    struct plain_addend {
        const float *values;
        bool is_bias; /* one row, for all of the result's */
    } addends[PLAIN_ADDENDS];
    bool rectifies;
    const float *gate; /* if given, an element becomes zero unless this one is positive */
} plain_store;

/* Where a float32 result goes. A kernel hands each element over exactly once, as runs of
 * consecutive elements that are still in cache, from any thread and in any order. The back end
 * applies the elementwise ops that follow (bias, activation, optimizer) and stores what is needed,
 * so a raw product or gradient never exists whole. A call costs about as much as 200 elements do,
 * so runs should be long. */
typedef struct epilogue {
    void (*take)(void *context, int thread, const float *values, int64_t first, int64_t count);
    void *context;
    /* Some of the arrays that it reads or writes element by element, for a kernel to prefetch. */
    int array_count;
    struct epilogue_array {
        const void *values;
        int64_t item;
    } arrays[EPILOGUE_ARRAYS];
    plain_store plain; /* if it has a result, a kernel may do this in place of calling `take` */
    /* If set, the kernel then calls this for the runs that it has stored. */
    void (*stored)(void *context, int thread, int64_t first, int64_t count);
} epilogue;

static inline void epilogue_emit(const epilogue *to, int thread, const float *values, int64_t first,
                                 int64_t count) {
    to->take(to->context, thread, values, first, count);
}

/* Into the L1 cache. On short runs the CPU's own prefetching starts too late. */
static inline void epilogue_fetch(const epilogue *to, int64_t first, int64_t count) {
    enum { MOST_BYTES = 2048 };
    for (const struct epilogue_array *array = to->arrays; array < to->arrays + to->array_count;
         array++)
        for (int64_t at = 0; at < min64(count * array->item, MOST_BYTES); at += CACHE_LINE)
            __builtin_prefetch((const char *)array->values + first * array->item + at);
}

/* Hands over dense rows of `length` elements, which lie `stride` apart in the result. */
static inline void epilogue_emit_block(const epilogue *to, int thread, const float *values,
                                       int64_t first, int64_t rows, int64_t length,
                                       int64_t stride) {
    const int64_t run = length == stride ? rows : 1;
    for (int64_t row = 0; row < rows; row += run) {
        if (row + run < rows)
            epilogue_fetch(to, first + (row + 1) * stride, length);
        epilogue_emit(to, thread, values + row * length, first + row * stride, run * length);
    }
}

/* The same for rows that the kernel has stored itself. */
static inline void epilogue_note_stored(const epilogue *to, int thread, int64_t first, int64_t rows,
                                        int64_t length, int64_t stride) {
    const int64_t run = length == stride ? rows : 1;
    for (int64_t row = 0; to->stored && row < rows; row += run)
        to->stored(to->context, thread, first + row * stride, run * length);
}

/* The plain store from element `first` on, for a result with rows of that length. False if there
 * is none that fits them. */
static inline bool epilogue_plain_store(const epilogue *to, int64_t first, int64_t row,
                                        plain_store *moved) {
    if (!to->plain.result || (to->plain.row && to->plain.row != row))
        return false;
    *moved = to->plain;
    moved->result += first;
    moved->row = row;
    moved->gate = moved->gate ? moved->gate + first : NULL;
    for (int i = 0; i < moved->addend_count; i++)
        moved->addends[i].values += moved->addends[i].is_bias ? first % row : first;
    return true;
}

#endif
