/* A small model for each kind of layer, op and compile setting. The library writes each one out
 * again, so that the seed names every option. */
#include "fuzz.h"

#include "nn/keras/values.h"
#include "train/saving.h"

#define FORMAT(...) scope_adopt_text(memory_format(__VA_ARGS__))
#define X "{`class_name`:`__keras_tensor__`,`config`:{`keras_history`:[`x`,0,0]}}"
#define OF(class, config) "{`class_name`:`" class "`,`config`:{" config "}}"
#define IMAGE "[null,4,4,2]"
#define STEPS "[null,3,2]"
#define VOLUME "[null,2,2,2,2]"
#define FLAT "[null,4]"
#define IDS "[null,3],`dtype`:`int32`"
#define TEXT "[null,1],`dtype`:`string`"
#define PLAIN_TRAINING "{`optimizer`:`sgd`,`loss`:`mse`}"

typedef struct recipe {
    const char *class, *input, *config, *arguments;
} recipe;

static const recipe layers[] = {
    {"Dense", FLAT,
     "`units`:2,`activation`:" OF("ReLU",
                                  "`max_value`:6") ",`kernel_regularizer`:`l1_l2`,"
                                                   "`kernel_constraint`:`min_max_norm`,`kernel_"
                                                   "initializer`:`variance_scaling`"},
    {"Dense", STEPS, "`units`:2,`kernel_initializer`:`identity`,`activity_regularizer`:`l2`"},
    {"EinsumDense", STEPS, "`equation`:`abc,cd->abd`,`output_shape`:[null,2],`bias_axes`:`d`"},
    {"Embedding", IDS, "`input_dim`:4,`output_dim`:2,`mask_zero`:true"},
    {"Conv1D", "[null,null,2]", "`filters`:2,`kernel_size`:2,`padding`:`causal`"},
    {"Conv2D", IMAGE, "`filters`:2,`kernel_size`:3,`groups`:2,`padding`:`same`"},
    {"Conv3D", VOLUME, "`filters`:1,`kernel_size`:2"},
    {"Conv2DTranspose", IMAGE, "`filters`:1,`kernel_size`:2,`strides`:2,`output_padding`:1"},
    {"Conv3DTranspose", VOLUME, "`filters`:1,`kernel_size`:2"},
    {"DepthwiseConv1D", STEPS, "`kernel_size`:2"},
    {"SeparableConv2D", IMAGE, "`filters`:2,`kernel_size`:2"},
    {"MaxPooling2D", IMAGE, "`pool_size`:2,`padding`:`same`"},
    {"AveragePooling1D", STEPS, "`pool_size`:2"},
    {"AveragePooling3D", VOLUME, "`pool_size`:2"},
    {"GlobalMaxPooling2D", IMAGE, ""},
    {"ZeroPadding2D", IMAGE, "`padding`:1"},
    {"Cropping1D", STEPS, "`cropping`:1"},
    {"UpSampling2D", IMAGE, "`size`:2,`interpolation`:`bicubic`"},
    {"UpSampling3D", VOLUME, ""},
    {"Resizing", IMAGE, "`height`:3,`width`:5,`antialias`:true"},
    {"CenterCrop", IMAGE, "`height`:2,`width`:6"},
    {"RandomCrop", IMAGE, "`height`:2,`width`:3"},
    {"RandomFlip", IMAGE, ""},
    {"RandomRotation", IMAGE, "`factor`:0.1"},
    {"RandomZoom", IMAGE, "`height_factor`:0.1"},
    {"RandomTranslation", IMAGE, "`height_factor`:0.1,`width_factor`:0.1"},
    {"RandomContrast", IMAGE, "`factor`:0.1"},
    {"Rescaling", STEPS, "`scale`:[1,2]"},
    {"BatchNormalization", STEPS, "`renorm`:true"},
    {"LayerNormalization", STEPS, "`axis`:[1,2]"},
    {"GroupNormalization", IMAGE, "`groups`:2"},
    {"Normalization", STEPS, "`mean`:[1,2],`variance`:[1,2]"},
    {"Dropout", STEPS, "`rate`:0.5,`noise_shape`:[null,1,2]"},
    {"SpatialDropout2D", IMAGE, "`rate`:0.5"},
    {"GaussianNoise", FLAT, "`stddev`:1"},
    {"PReLU", STEPS, "`shared_axes`:[1]"},
    {"Softmax", STEPS, ""},
    {"Reshape", STEPS, "`target_shape`:[-1,3]"},
    {"Permute", STEPS, "`dims`:[2,1]"},
    {"Flatten", IMAGE, ""},
    {"RepeatVector", FLAT, "`n`:2"},
    {"Masking", STEPS, ""},
    {"Concatenate", STEPS, "", "[" X "," X "]"},
    {"Average", STEPS, "", "[" X "," X "]"},
    {"Dot", STEPS, "`axes`:[1,1]", "[" X "," X "]"},
    {"MultiHeadAttention", STEPS, "`num_heads`:2,`key_dim`:2", X "," X},
    {"GRU", STEPS, "`units`:2,`return_state`:true"},
    {"Bidirectional", STEPS, "`layer`:" OF("LSTM", "`units`:1,`return_sequences`:true")},
    {"TimeDistributed", IMAGE, "`layer`:" OF("SimpleRNN", "`units`:1")},
    {"Sequential", FLAT,
     "`layers`:[" OF("InputLayer", "`batch_shape`:" FLAT) "," OF("Dense", "`units`:1") "]"},
    {"Discretization", FLAT, "`bin_boundaries`:[0,2],`output_mode`:`count`"},
    {"CategoryEncoding", IDS, "`num_tokens`:3"},
    {"Hashing", TEXT, "`num_bins`:3,`output_mode`:`one_hot`"},
    {"IntegerLookup", IDS, "`vocabulary`:[1,7],`num_oov_indices`:2"},
    {"StringLookup", TEXT, "`vocabulary`:[`a`,`b`],`output_mode`:`multi_hot`"},
    {"TextVectorization", TEXT,
     "`vocabulary`:[`a`,`b a`],`ngrams`:2,`output_mode`:`tf_idf`,`idf_weights`:[1,2]"},
    {"TextVectorization", TEXT, "`vocabulary`:[`a`],`output_sequence_length`:3"},
};

static const recipe ops[] = {
    {"GetItem", STEPS, "",
     X ",[" OF("__ellipsis__", "") ",null,1," OF("__slice__", "`start`:1,`stop`:-3,`step`:-1") "]"},
    {"Take", STEPS, "`axis`:1", X ",[2,-1]"},
    {"TakeAlongAxis", FLAT, "`axis`:1", X ",[[0,3]]"},
    {"OneHot", IDS, "`num_classes`:2"},
    {"Split", FLAT, "`axis`:1,`indices_or_sections`:[1,3]"},
    {"Reshape", STEPS, "`newshape`:[-1,6]"},
    {"Transpose", STEPS, "`axes`:[0,2,1]"},
    {"ExpandDims", FLAT, "`axis`:[1,-1]"},
    {"Squeeze", "[null,1,2]", "`axis`:1"},
    {"Moveaxis", STEPS, "`source`:1,`destination`:2"},
    {"Swapaxes", STEPS, "`axis1`:1,`axis2`:2"},
    {"Flip", STEPS, "`axis`:1"},
    {"Repeat", STEPS, "`repeats`:2,`axis`:1"},
    {"Tile", STEPS, "`repeats`:[1,2,1]"},
    {"Stack", FLAT, "`axis`:1", "[" X "," X "]"},
    {"Pad", FLAT, "`pad_width`:[[0,0],[1,2]]", X ",1.5"},
    {"Einsum", STEPS, "`subscripts`:`...ij,...kj->...ik`", X "," X},
    {"Matmul", STEPS, "", X "," OF("__numpy__", "`value`:[[1],[2]],`dtype`:`float32`")},
    {"Std", STEPS, "`axis`:[1]"},
    {"Argmax", STEPS, "`axis`:1"},
    {"Normalize", FLAT, ""},
    {"Power", IDS, "", X ",3"},
    {"FloorDivide", IDS, "", X ",2"},
    {"Where", FLAT, "", "true," X ",0.5"},
    {"Round", FLAT, "`decimals`:1"},
    {"Clip", IDS, "`x_min`:0,`x_max`:2"},
    {"Cast", FLAT, "`dtype`:`int32`"},
    {"Glu", FLAT, ""},
};

static const char *const trainings[] = {
    "{`optimizer`:" OF(
        "AdamW",
        "`use_ema`:true,`gradient_accumulation_steps`:2,`learning_"
        "rate`:" OF(
            "CosineDecayRestarts",
            "`initial_learning_rate`"
            ":1,`first_decay_steps`:"
            "2")) ",`loss`:" OF("BinaryCrossentropy",
                                "") ",`metrics`:[" OF("AUC",
                                                      "`num_thresholds`:5") "," OF("Precision",
                                                                                   "`top_k`:1,`"
                                                                                   "class_id`:"
                                                                                   "0") "]}",
    "{`optimizer`:" OF(
        "RMSprop",
        "`clipnorm`:1,`learning_rate`:" OF(
            "PiecewiseConstantDecay",
            "`boundaries`:[1],`values`:[1,2]")) ",`loss`:" OF("CategoricalCrossentropy",
                                                              "") ",`weighted_metrics`:"
                                                                  "[" OF("TopKCategoricalAc"
                                                                         "curacy",
                                                                         "`k`:2") "," OF("O"
                                                                                         "n"
                                                                                         "e"
                                                                                         "H"
                                                                                         "o"
                                                                                         "t"
                                                                                         "M"
                                                                                         "e"
                                                                                         "a"
                                                                                         "n"
                                                                                         "I"
                                                                                         "o"
                                                                                         "U",
                                                                                         "`"
                                                                                         "n"
                                                                                         "u"
                                                                                         "m"
                                                                                         "_"
                                                                                         "c"
                                                                                         "l"
                                                                                         "a"
                                                                                         "s"
                                                                                         "s"
                                                                                         "e"
                                                                                         "s"
                                                                                         "`"
                                                                                         ":"
                                                                                         "3") "]}",
    "{`optimizer`:" OF("Adagrad", "`learning_rate`:" OF("PolynomialDecay",
                                                        "`initial_learning_rate`:1,`decay_steps`:"
                                                        "2")) ",`loss`:[" OF("Huber",
                                                                             "") "],`loss_weights`"
                                                                                 ":{`y`:2},`"
                                                                                 "metrics`:{`y`:[`"
                                                                                 "mae`]}}",
    "{`optimizer`:" OF("SGD", "`momentum`:0.5") ",`loss`:" OF(
        "SparseCategoricalCrossentropy",
        "") ",`metrics`:[`accuracy`," OF("SparseTopKCategoricalAccuracy", "`k`:2") "]}",
};

static const char *architecture(const recipe *made, const char *module, const char *name) {
    return with_quotes(FORMAT(
        "{`class_name`:`Functional`,`config`:{`layers`:[{`class_name`:`InputLayer`,`config`:{"
        "`name`:`x`,`batch_shape`:%s}},{`module`:`%s`,`class_name`:`%s`,`config`:{`name`:`%s`%s%s},"
        "`inbound_nodes`:[{`args`:[%s],`kwargs`:{}}]}],`input_layers`:[`x`,0,0],`output_layers`:"
        "[`%s`,0,0]}}",
        made->input, module, made->class, name, *made->config ? "," : "", made->config,
        made->arguments ? made->arguments : X, name));
}

/* Without `training`, the settings are the model's own. */
static void seed_config(coh_model *model, const char *training) {
    const char *text = coh_model_to_json(model);
    json_object *settings = NULL;
    REQUIRE(text && training_to_json(model, &settings) == COH_OK);
    seed_text("./m/config.json", "%.*s,`compile_config`:%s}", (int)strlen(text) - 1, text,
              training ? training : json_format(settings));
    json_object_put(settings);
}

static void seed_recipes(const recipe *recipes, size_t count, const char *module) {
    for (size_t i = 0; i < count; i++) {
        coh_model *model = coh_model_from_json(architecture(&recipes[i], module, "y"));
        /* Only what has weights or draws random numbers has more to show in training. */
        const bool trains = model && (coh_model_trainable_weights(model).count ||
                                      strncmp(recipes[i].class, "Random", 6) == 0 ||
                                      strstr(recipes[i].class, "Dropout"));
        seed_config(model, trains ? PLAIN_TRAINING : "null");
        seed_end();
    }
}

static void seed_training(const char *training) {
    const recipe classifier = {"Dense", FLAT, "`units`:3,`activation`:`softmax`", NULL};
    coh_model *model = coh_model_from_json(
        architecture(&classifier, "keras.layers", strstr(training, "Sparse") ? "sparse" : "y"));
    json_object *settings = json_parse(with_quotes(training), strlen(training));
    REQUIRE(model && settings && training_from_json(model, settings) == COH_OK);
    json_object_put(settings);
    seed_config(model, NULL);
    seed_end();
}

static void seed_folders(void) {
    const recipe lookup = {"StringLookup", TEXT, "`vocabulary_size`:3", NULL};
    seed_text("./m/config.json", "%s", architecture(&lookup, "keras.layers", "y"));
    seed_text("./m/metadata.json", "{`keras_version`:`3.16.0`}");
    seed_text("./m/assets/layers/string_lookup/vocabulary.txt", "[UNK]\r\na\nb\n");
    seed_end();

    const recipe classifier = {"Dense", "[null,2]", "`units`:2,`activation`:`softmax`", NULL};
    seed_config(coh_model_from_json(architecture(&classifier, "keras.layers", "y")),
                "{`loss`:`sparse_categorical_crossentropy`}");
    seed_text("./m/metadata.json",
              "{`keras_version`:`3.16.0`,`cohort_data`:{`has_header`:true,`inputs`:{`x`:[`a`,`b`]},"
              "`labels`:{`y`:[`c`]},`classes`:{`y`:[`no`,`yes`]},`means`:{`a`:1.5}}}");
    seed_text("./t.csv", "b,a,c\n1,,yes\n2,3,no\n");
    seed_end();
}

static void seed_keras_2(void) {
    seed_text("./m/config.json", "%s",
              "{`keras_version`:`2.2.0`,`class_name`:`Model`,`config`:{`layers`:[{`name`:`x`,"
              "`class_name`:`InputLayer`,`config`:{`name`:`x`,`batch_input_shape`:[null,2,2]}},"
              "{`name`:`s`,`class_name`:`Sequential`,`config`:[{`class_name`:`LSTM`,`config`:{"
              "`trainable`:true,`units`:2,`return_state`:false,`batch_input_shape`:[null,2,2]}}],"
              "`inbound_nodes`:[[[`x`,0,0,{`training`:false}]]]},{`name`:`y`,`class_name`:"
              "`TFOpLambda`,`config`:{`trainable`:true,`function`:`math.add`},`inbound_nodes`:"
              "[[`s`,1,0,{`y`:[`s`,1,0]}]]}],`input_layers`:[[`x`,0,0]],`output_layers`:"
              "[[`y`,0,0]]},`compile_config`:{`optimizer_config`:{`class_name`:`SGD`,`config`:{"
              "`lr`:0.1,`decay`:0.5}},`loss`:`mse`,`metrics`:[[{`class_name`:`MeanMetricWrapper`,"
              "`config`:{`name`:`mae`,`fn`:`mean_absolute_error`}}]]}}");
    seed_end();
}

void sow_keras(void) {
    seed_recipes(layers, COUNT_OF(layers), "keras.layers");
    seed_recipes(ops, COUNT_OF(ops), "keras.src.ops.numpy");
    for (size_t i = 0; i < COUNT_OF(trainings); i++)
        seed_training(trainings[i]);
    seed_folders();
    seed_keras_2();
}
