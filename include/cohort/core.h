/* What every other header builds on: errors, scopes, named options and run-wide settings.
 *
 * These conventions hold wherever a comment does not say otherwise:
 *
 *   - An object comes first and options last. An array is followed by its count. Calls named
 *     coh_save_... and coh_print start with where they write.
 *   - A failed call raises an error, and gives a status, NULL, an invalid tensor, NaN, a count of 0
 *     or an index of -1. A NULL object or an invalid tensor is such a failure, never a crash.
 *   - The scope owns what a call makes. What a call looks up, such as a name, lasts as long as the
 *     object that it is part of. A call copies or retains what it needs of its arguments.
 *   - Rows, elements, steps and epochs are int64_t, and layers' sizes and objects' parts are int.
 *   - A callback that is kept has `user` and `release` options. It fails with coh_fail.
 *
 * Programs keep working with later versions. Enums gain values at their ends. Options, and structs
 * that are handed out by pointer, gain fields at their ends. Other structs keep their size. */
#ifndef COHORT_CORE_H
#define COHORT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The version of these headers, as text and as major * 1000000 + minor * 1000 + patch. */
#define COH_VERSION "0.2.0"
#define COH_VERSION_NUMBER 2000

#define COH_API __attribute__((visibility("default")))
#define COH_PRINTF(text, first) __attribute__((format(printf, text, first)))

#ifdef __cplusplus
#define COH_BEGIN_DECLS extern "C" {
#define COH_END_DECLS }
#else
#define COH_BEGIN_DECLS
#define COH_END_DECLS
#endif

COH_BEGIN_DECLS

/* The version of the library that is linked, which may be newer than COH_VERSION. */
COH_API const char *coh_version(void);
COH_API int coh_version_number(void);

/* Errors travel. A failed call returns a status, a NULL object or an invalid tensor, and a call
 * that is given such a value fails in turn. The thread keeps its first error until it is cleared,
 * so a whole formula or model needs one check. */
typedef enum coh_status {
    COH_OK = 0,
    COH_END,               /* the data has run out; this is no error and leaves no message */
    COH_ERROR_ARGUMENT,    /* a call's argument is wrong, or the call comes at the wrong time */
    COH_ERROR_SHAPE,       /* shapes or element types do not fit together */
    COH_ERROR_DATA,        /* a file or a value in the data is wrong */
    COH_ERROR_IO,          /* a file cannot be read or written */
    COH_ERROR_MEMORY,      /* the job does not fit the memory */
    COH_ERROR_NUMERIC,     /* the loss is no longer finite */
    COH_ERROR_UNSUPPORTED, /* valid, but beyond this version or this build */
    COH_ERROR_CLUSTER,     /* workers disagree, or one has ended or does not answer */
    COH_ERROR_DEVICE,      /* an accelerator or its plugin is missing, or has failed */
    COH_ERROR_INTERRUPTED, /* the run was asked to stop, and has saved a checkpoint */
} coh_status;

/* The status of this thread's pending error, or COH_OK. */
COH_API coh_status coh_error_status(void);
/* The pending error as text, which is empty when there is none. Valid until it is cleared. */
COH_API const char *coh_error_message(void);
/* Forgets this thread's pending error. */
COH_API void coh_error_clear(void);
/* Raises an error, as a callback does to fail the call that runs it. Returns `status`. */
COH_API coh_status coh_fail(coh_status status, const char *format, ...) COH_PRINTF(2, 3);

/* Scopes own every handle. Whatever a thread makes after coh_scope_begin is released by
 * coh_scope_end, unless something else still holds it: containers retain their parts, and no call
 * consumes an argument. Ending a scope ends those inside it. What is made outside any scope lives
 * until its thread ends. */
typedef struct coh_scope {
    size_t mark;
} coh_scope;

/* Begins a scope inside the current one, and ends it on the same thread. */
COH_API coh_scope coh_scope_begin(void);
COH_API void coh_scope_end(coh_scope scope);

/* Lets a model, dataset or other object outlive its scope, until a matching release on any thread.
 * Both accept NULL. coh_keep and coh_release in tensor.h take objects and tensors alike. */
COH_API void *coh_object_keep(void *object);
COH_API void coh_object_release(void *object);

/* The settings below belong to the calling thread, so two threads can train apart. */

/* Sets how many threads share the arithmetic. 0, the default, means the cores that the process may
 * use. The count never changes a result. */
COH_API coh_status coh_set_threads(int threads);
COH_API int coh_threads(void);

/* Seeds the models and shuffles that are made afterwards. The default is 0. Models of one structure
 * each start from other weights, and setting the seed again repeats them from the first. */
COH_API void coh_set_seed(uint64_t seed);
COH_API uint64_t coh_seed(void);

/* The vector code in use: "avx512", "avx2" or "baseline". The environment variable COHORT_ISA
 * forces one; if the CPU cannot run it, this is NULL and computing fails. */
COH_API const char *coh_instruction_set(void);

/* For COH_CHECKED_ below. */
COH_API coh_status coh_check_unnamed_(const char *written, const char *file, int line);

COH_END_DECLS

/* Options are named. In C, a macro such as coh_conv(x, w, .padding = COH_SAME) fills a struct over
 * its defaults and calls coh_conv_with. In C++ that is:
 *
 *     coh_conv_with(x, w, coh_options(coh_window_defaults, [](auto &o) { o.padding = COH_SAME; }));
 *
 * Other languages do the same by hand:
 *
 *     coh_window_options options;
 *     coh_window_defaults(&options, sizeof options);
 *     options.padding = COH_SAME;
 *     coh_conv_with(x, w, &options);
 *
 * NULL options are the defaults. A struct carries its size, so later versions can add fields. */
#ifdef __cplusplus
extern "C++" {
/* Options that a call takes in place of a pointer to them. */
template <typename Options> struct coh_filled_options : Options {
    operator const Options *() const { return this; }
};

/* The defaults, as `set` changes them. What they point to must outlive the call that takes them. */
template <typename Options, typename Set>
coh_filled_options<Options> coh_options(void (*defaults)(Options *, size_t), Set set) {
    coh_filled_options<Options> options;
    defaults(&options, sizeof(Options));
    set(static_cast<Options &>(options));
    return options;
}
}
#else
#define COH_COUNT(type, ...) (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define COH_LIST_(list, item, ...) ((list){COH_COUNT(item, __VA_ARGS__), (item[]){__VA_ARGS__}})

#define COH_OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
/* The size comes after the defaults, so that values without a name fill the first options. */
#define COH_OPTIONS_OVER(type, defaults, ...) (&(type){defaults, .size = sizeof(type), __VA_ARGS__})

/* C lets a value without a name run on into an array or the next field, whatever its meaning. This
 * makes the call only if none does. `written` has a letter for each argument that may go without a
 * name, then a colon and the arguments as text:
 *
 *     i, n  an integer; any number        l  an integer or a list in braces
 *     b, e  a bool; an enum's constant    s  a struct, or its first field
 *     x, *  no plain number; anything     +  any count of integers */
#define COH_CHECKED_(written, failure, ...)                                               \
    __extension__(coh_check_unnamed_(written, __FILE__, __LINE__) == COH_OK ? __VA_ARGS__ \
                                                                            : (failure))

#define COH_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define COH_ALLOW_OVERRIDES COH_PRAGMA(clang diagnostic ignored "-Winitializer-overrides")
#else
#define COH_ALLOW_OVERRIDES COH_PRAGMA(GCC diagnostic ignored "-Woverride-init")
#endif

/* Evaluates a call with COH_OPTIONS in it, without the warnings that overriding a default draws.
 * The second variable makes gcc forget omitted braces, which it would else blame on an array around
 * the call. */
/* clang-format off */
#define COH_CALL(...)                                                   \
    __extension__({                                                     \
        COH_PRAGMA(GCC diagnostic push)                                 \
        COH_ALLOW_OVERRIDES                                             \
        COH_PRAGMA(GCC diagnostic error "-Wint-conversion")             \
        COH_PRAGMA(GCC diagnostic ignored "-Wmissing-braces")           \
        COH_PRAGMA(GCC diagnostic ignored "-Wmissing-field-initializers") \
        COH_PRAGMA(GCC diagnostic ignored "-Wshadow")                   \
        __auto_type coh_value_ = __VA_ARGS__;                           \
        __auto_type coh_result_ = coh_value_;                           \
        COH_PRAGMA(GCC diagnostic pop)                                  \
        coh_result_;                                                    \
    })
/* clang-format on */
#endif

#endif
