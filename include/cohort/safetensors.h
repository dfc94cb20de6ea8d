/* Pretrained weights in safetensors files, as Hugging Face's libraries read and write them. */
#ifndef COHORT_SAFETENSORS_H
#define COHORT_SAFETENSORS_H

#include <cohort/model.h>

COH_BEGIN_DECLS

/* The tensors of one file, or of all its shards. */
typedef struct coh_safetensors coh_safetensors;

/* Opens a file, a NAME.safetensors.index.json with its shards, or a folder that has either. Local
 * files are mapped, so nothing may overwrite them in place while their tensors live. */
COH_API coh_safetensors *coh_safetensors_open(const char *path);
/* The names, in the order of the files' data. */
COH_API int coh_safetensors_count(const coh_safetensors *file);
COH_API const char *coh_safetensors_name(const coh_safetensors *file, int index);
/* Whether it has a tensor of this name. */
COH_API bool coh_safetensors_has(const coh_safetensors *file, const char *name);
/* A tensor in its stored type, over the file's own bytes. It may outlive `file`. */
COH_API coh_tensor coh_safetensors_tensor(const coh_safetensors *file, const char *name);

/* Writes the tensors under these names. */
COH_API coh_status coh_save_safetensors(const char *path, const char *const *names,
                                        const coh_tensor *tensors, int count);

/* For `rename`: what PyTorch calls the weights that Keras calls otherwise. */
#define COH_TORCH_NAMES                                       \
    "kernel=weight,embeddings=weight,gamma=weight,beta=bias," \
    "moving_mean=running_mean,moving_variance=running_var"

/* A weight's name in a file is the names of the layers that lead to it and its own, with dots
 * between them: "block.dense_1.kernel". Lists have commas between their items, and patterns are the
 * shell's, for the names in the file. */
typedef struct coh_safetensors_options {
    size_t size;
    const char *rename; /* "ours=theirs" for whole names of layers or weights; "ours=" drops one */
    const char
        *transpose;     /* patterns of kernels stored as (outputs, inputs, ...), as PyTorch does */
    const char *ignore; /* loading: patterns of tensors that the model need not have */
    const char *optional; /* loading: patterns of weights that the file need not have */
    coh_dtype dtype;      /* saving: the type for floats; their own by default */
} coh_safetensors_options;
COH_API void coh_safetensors_defaults(coh_safetensors_options *options, size_t size);

/* Assigns tensors to weights by name, converting floats. Missing, extra and misshapen ones are
 * named in one error, and then nothing changes. The path is as for coh_safetensors_open. */
COH_API coh_status coh_model_load_safetensors_with(coh_model *model, const char *path,
                                                   const coh_safetensors_options *options);
/* Writes one file. Like coh_model_save it is collective, and refuses weights that are not finite.
 */
COH_API coh_status coh_model_save_safetensors_with(coh_model *model, const char *path,
                                                   const coh_safetensors_options *options);

COH_END_DECLS

#ifndef __cplusplus
/* coh_model_load_safetensors(model, "gpt2/", .rename = COH_TORCH_NAMES, .ignore = "*.attn.bias") */
#define coh_model_load_safetensors(...) \
    COH_MODEL_(coh_model_load_safetensors_with, coh_safetensors_options, __VA_ARGS__, )
#define coh_model_save_safetensors(...) \
    COH_MODEL_(coh_model_save_safetensors_with, coh_safetensors_options, __VA_ARGS__, )
#endif

#endif
