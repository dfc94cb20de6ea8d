/* Tensors and variables. */
#ifndef COHORT_TENSOR_H
#define COHORT_TENSOR_H

#include <cohort/core.h>

#include <stdio.h>

COH_BEGIN_DECLS

/* The type of a tensor's elements. */
typedef enum coh_dtype {
    COH_NO_DTYPE = 0, /* that of an invalid tensor, or an option that is not set */
    COH_FLOAT32,
    COH_INT32,
    COH_INT64,
    COH_UINT8,
    COH_BOOL, /* one byte, 0 or 1 */
    COH_FLOAT64,
    /* Each op computes these in float32, int32 or int64, and then rounds or wraps its result. */
    COH_FLOAT16,
    COH_BFLOAT16,
    COH_INT8,
    COH_INT16,
    COH_UINT16,
    COH_UINT32,
    /* The elements of these have any length: see ragged.h. They stay on the host. */
    COH_STRING = 32,
    COH_RAGGED_FLOAT32,
    COH_RAGGED_INT32,
    COH_RAGGED_INT64,
    COH_RAGGED_STRING,
} coh_dtype;

/* A type's name, such as "float32", and the bytes of one element. */
COH_API const char *coh_dtype_name(coh_dtype dtype);
COH_API size_t coh_dtype_size(coh_dtype dtype);

/* The most axes that a tensor can have. */
#define COH_MAX_RANK 8

/* The extent of the batch axis while a function is traced: the replica's row count, which is known
 * only when it runs and may be zero. An extent of k * COH_BATCH is k times as long. */
#define COH_BATCH (-1)

/* Elements lie in row-major order. */
typedef struct coh_shape {
    int rank;
    int64_t dims[COH_MAX_RANK];
} coh_shape;

/* What a tensor is, apart from its values. */
typedef struct coh_spec {
    coh_dtype dtype;
    coh_shape shape;
} coh_spec;

/* A handle to an array whose values never change, or to a variable. The zero handle is invalid, and
 * so is one whose tensor has been released: using it is an error, not a crash. */
typedef struct coh_tensor {
    uint64_t id;
} coh_tensor;

/* A tensor with a copy of `data`, of any type, of float32 or of int32. */
COH_API coh_tensor coh_tensor_from(coh_dtype dtype, coh_shape shape, const void *data);
COH_API coh_tensor coh_floats(coh_shape shape, const float *data);
COH_API coh_tensor coh_ints(coh_shape shape, const int32_t *data);
/* Uses `data` in place, and never writes to it. It must stay unchanged until the library calls
 * `release(user)`, which it also does if this call fails. `release` may be NULL. */
COH_API coh_tensor coh_tensor_wrap(coh_dtype dtype, coh_shape shape, const void *data,
                                   void (*release)(void *user), void *user);
/* A float32 scalar. In an op with another tensor it takes that one's type, if that holds it. */
COH_API coh_tensor coh_scalar(double value);

/* Whether the handle names a tensor that lives. Raises no error. */
COH_API bool coh_is_valid(coh_tensor x);
/* The type of the elements, the shape, and the number of axes. */
COH_API coh_dtype coh_dtype_of(coh_tensor x);
COH_API coh_shape coh_shape_of(coh_tensor x);
COH_API int coh_rank(coh_tensor x);
/* An axis's extent. Here and in all ops, a negative axis counts from the end. That of a batch
 * axis is for shapes only, and coh_scalar refuses it: coh_extent gives the number. */
COH_API int64_t coh_dim(coh_tensor x, int axis);
/* The number of elements; a multiple of COH_BATCH if there is a batch axis. */
COH_API int64_t coh_size(coh_tensor x);

/* The elements, for as long as the tensor lives, or until a variable is next assigned. Values
 * cannot be read while a function is being traced. */
COH_API const void *coh_data(coh_tensor x);
/* The value of a tensor with one element; NaN on failure. */
COH_API double coh_item(coh_tensor x);

/* Values, shape and type as text, long axes abridged. It is "invalid tensor" on failure. */
COH_API const char *coh_format(coh_tensor x);
/* The same, with a newline. */
COH_API coh_status coh_print(FILE *stream, coh_tensor x);

/* What coh_keep and coh_release do for a tensor. */
COH_API coh_tensor coh_tensor_keep(coh_tensor x);
COH_API void coh_tensor_release(coh_tensor x);
/* Ends a scope, but hands `result` to the scope around it. */
COH_API coh_tensor coh_scope_return(coh_scope scope, coh_tensor result);

/* Variables. An op that is given one reads its value at that moment. Replicas share one copy. */

typedef struct coh_variable_options {
    size_t size;
    const char *name; /* for messages and files */
    /* For optimizer state: once a function on several workers uses it, each keeps only a slice, and
     * reading it outside a function is a collective call. The slice is of the worker's own value,
     * not the chief's, so give all the same. */
    bool sharded;
} coh_variable_options;
COH_API void coh_variable_defaults(coh_variable_options *options, size_t size);

/* A variable that starts with this value. A traced function may make variables the first time it is
 * traced, from an initial value that does not depend on its arguments. */
COH_API coh_tensor coh_variable_with(coh_tensor initial, const coh_variable_options *options);
/* Whether coh_variable made it. Raises no error. */
COH_API bool coh_is_variable(coh_tensor x);
/* Empty for one without a name. */
COH_API const char *coh_variable_name(coh_tensor variable);
/* The present value, which later assignments leave alone. */
COH_API coh_tensor coh_read(coh_tensor variable);
/* Sets a variable, adds to it or subtracts from it. The value must have the variable's type and
 * shape, and be the same on all replicas. */
COH_API coh_status coh_assign(coh_tensor variable, coh_tensor value);
COH_API coh_status coh_assign_add(coh_tensor variable, coh_tensor change);
COH_API coh_status coh_assign_sub(coh_tensor variable, coh_tensor change);

/* For the macros below. */
COH_API int64_t coh_extent_read_(int64_t extent, const char *function, int line);
COH_API double coh_number_(double value, const char *text, const char *function, int line);
COH_API coh_tensor coh_full_(coh_dtype dtype, coh_shape shape, double value, const char *text,
                             const char *function, int line);

COH_END_DECLS

/* These notice a batch axis's extent that is made into a scalar in the function that read it. */
#define coh_dim(...) coh_extent_read_(coh_dim(__VA_ARGS__), __builtin_FUNCTION(), __LINE__)
#define coh_size(...) coh_extent_read_(coh_size(__VA_ARGS__), __builtin_FUNCTION(), __LINE__)
#define coh_scalar(...) \
    coh_scalar(coh_number_(__VA_ARGS__, #__VA_ARGS__, COH_UNLESS_CONSTANT_(__VA_ARGS__), __LINE__))
#define COH_UNLESS_CONSTANT_(...) (__builtin_constant_p(__VA_ARGS__) ? NULL : __builtin_FUNCTION())

/* COH_SHAPE(2, 3) is a shape. coh_keep(x) lets a tensor or object outlive its scope, until a
 * matching coh_release(x). */
#ifdef __cplusplus
extern "C++" {
template <typename... Dims> inline coh_shape coh_make_shape(Dims... dims) {
    return coh_shape{static_cast<int>(sizeof...(dims)), {static_cast<int64_t>(dims)...}};
}
#define COH_SHAPE(...) coh_make_shape(__VA_ARGS__)
#define COH_SCALAR_SHAPE coh_shape()

inline coh_tensor coh_keep(coh_tensor x) {
    return coh_tensor_keep(x);
}
template <typename Object> inline Object *coh_keep(Object *object) {
    return static_cast<Object *>(coh_object_keep(object));
}
inline void coh_release(coh_tensor x) {
    coh_tensor_release(x);
}
inline void coh_release(void *object) {
    coh_object_release(object);
}
}
#else
#define COH_SHAPE(...) ((coh_shape){COH_COUNT(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define COH_SCALAR_SHAPE ((coh_shape){0, {0}})

#define coh_keep(x) _Generic((x), coh_tensor : coh_tensor_keep, default : coh_object_keep)(x)
#define coh_release(x) \
    _Generic((x), coh_tensor : coh_tensor_release, default : coh_object_release)(x)

/* coh_variable(initial, .name = "w") */
#define coh_variable(...) COH_VARIABLE_(__VA_ARGS__, )
#define COH_VARIABLE_(initial, ...) \
    COH_CALL(coh_variable_with(initial, COH_OPTIONS(coh_variable_options, __VA_ARGS__)))
#endif

#endif
