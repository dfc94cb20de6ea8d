#include "built_in.h"

#include "names.h"

#define IMAGE_CLASSIFIER(title, ...)                                                           \
    coh_sequential_with(coh_input(28, 28, 1),                                                  \
                        (coh_layer *[]){coh_rescaling(1 / BUILT_IN_PIXEL_RANGE), __VA_ARGS__}, \
                        1 + COH_COUNT(coh_layer *, __VA_ARGS__),                               \
                        COH_OPTIONS(coh_model_options, .name = (title)))

static coh_layer *convolution(int filters) {
    return coh_conv2d(filters, 3, .activation = COH_RELU);
}

static coh_layer *hidden(int units) {
    return coh_dense(units, .activation = COH_RELU);
}

static coh_model *guide_cnn(const char *name) {
    return IMAGE_CLASSIFIER(name, convolution(256), convolution(256), coh_flatten(), hidden(256),
                            hidden(128), coh_dense(10));
}

static coh_model *small_cnn(const char *name) {
    return IMAGE_CLASSIFIER(name, convolution(32), coh_max_pooling2d(), convolution(64),
                            coh_max_pooling2d(), coh_flatten(), coh_dense(10));
}

static coh_model *mlp(const char *name) {
    return IMAGE_CLASSIFIER(name, coh_flatten(), hidden(128), coh_dense(10));
}

static const built_in models[] = {
    {"guide-cnn", 200, guide_cnn},
    {"small-cnn", 128, small_cnn},
    {"mlp", 32, mlp},
    {0},
};

const char *built_in_name_at(int index) {
    return models[index].name;
}

const built_in *built_in_find(const char *name) {
    const int index = names_find(built_in_name_at, name);
    return index < 0 ? NULL : &models[index];
}
