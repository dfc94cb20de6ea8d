/* Traced functions. A function runs its callback once for each signature (the types and shapes of
 * its arguments) to record a graph, compiles that, and from then on runs the compiled program.
 *
 * So the callback's C code, and what it reads through `user`, count only while it is traced. What
 * changes from call to call must be an argument or a variable. A call that fails inside the
 * callback fails the whole call. Under a tape, or within another trace, the callback simply runs in
 * place. */
#ifndef COHORT_FUNCTION_H
#define COHORT_FUNCTION_H

#include <cohort/tensor.h>

COH_BEGIN_DECLS

/* A callback, and the programs that were compiled from it. */
typedef struct coh_function coh_function;

/* Runs in a scope of its own, and must set every output. */
typedef void (*coh_function_body)(const coh_tensor *inputs, coh_tensor *outputs, void *user);

typedef struct coh_trace_options {
    size_t size;
    int inputs, outputs; /* how many */
    void *user;
    void (*release)(void *user); /* called when the function is released, or cannot be made */
    const char *name;            /* for messages */
    bool eager; /* runs the callback op by op each time, for debugging; needs one replica */
} coh_trace_options;
COH_API void coh_trace_defaults(coh_trace_options *options, size_t size);

/* Makes a function of the callback, which is not run until the function is called. */
COH_API coh_function *coh_trace_with(coh_function_body body, const coh_trace_options *options);

/* Calls from several threads take turns. On failure the outputs are invalid. */
COH_API coh_status coh_call(coh_function *function, const coh_tensor *inputs, coh_tensor *outputs);

/* Traces for inputs that may have a COH_BATCH axis and gives what the outputs would be. It computes
 * nothing and keeps no graph. */
COH_API coh_status coh_infer(coh_function *function, const coh_spec *inputs, coh_spec *outputs);

/* How many tensors a call takes, and how many it gives. */
COH_API int coh_function_input_count(const coh_function *function);
COH_API int coh_function_output_count(const coh_function *function);
/* How many signatures have been compiled. */
COH_API int coh_function_trace_count(const coh_function *function);
/* Whether this thread's ops are being recorded, so that their values cannot be read. */
COH_API bool coh_is_tracing(void);
/* Between these calls, which nest, ops run at once although a function is being traced, as a
 * weight's initializer should. Traced tensors cannot be used meanwhile. */
COH_API void coh_eager_begin(void);
COH_API void coh_eager_end(void);
/* The values of a tensor, in a form that can be read while tracing. Fails if they depend on an
 * input, a variable, the row count or the replica. */
COH_API coh_tensor coh_constant_value(coh_tensor x);

COH_END_DECLS

#ifndef __cplusplus
/* coh_trace(step, .inputs = 2, .outputs = 1, .user = model) */
#define coh_trace(...) COH_TRACE_(__VA_ARGS__, )
#define COH_TRACE_(body, ...) \
    COH_CALL(coh_trace_with(body, COH_OPTIONS(coh_trace_options, __VA_ARGS__)))
#endif

#endif
