"""Files written here hold no key that early Keras 3 rejects, unless the model needs it.

If COHORT_EARLY_PYTHON names a Python that has an early Keras 3, that one loads each file too, and
must predict alike and train on. The inputs and outputs are in lists, as early versions save them.
"""

import json
import os
import zipfile

import numpy as np
from support import assert_close, cohort, keras, main, run

layers = keras.layers
rng = np.random.default_rng(0)

LATER_KEYS = [
    *("antialias", "from_sorted_ids", "ignore_class", "input_axes", "lora_alpha", "oov_method"),
    *("optional", "output_padding", "pad_to_aspect_ratio", "quantization_config", "ragged"),
    *("renorm", "sliding_window", "use_cudnn", "use_gate", "gradient_accumulation_steps"),
    "Orthogonal",
]
LOAD = """
import sys, keras, numpy as np
model, data = keras.saving.load_model(sys.argv[1]), np.load(sys.argv[2])
np.save(sys.argv[3], model.predict(data["x"], verbose=0))
assert int(model.optimizer.iterations.numpy()) == 1
model.fit(data["x"], data["y"], verbose=0)
"""


def check(folder, model, x, y):
    path, data, ours = folder / "model.keras", folder / "data.npz", folder / "ours.keras"
    model.save(path)
    np.savez(data, x=x, y=y)
    cohort("train", path, "--data", data, "--output", ours)
    text = zipfile.ZipFile(ours).read("config.json").decode()
    assert not [key for key in LATER_KEYS if json.dumps(key) in text], text
    cohort("predict", ours, "--data", data, "--output", folder / "got.npy")
    got = np.load(folder / "got.npy")
    assert_close(got, keras.saving.load_model(ours).predict(x, verbose=0))
    if early := os.environ.get("COHORT_EARLY_PYTHON"):
        run(early, "-c", LOAD, ours, data, folder / "early.npy")
        assert_close(got, np.load(folder / "early.npy"), 1e-4)


def test_images(folder):
    model = keras.Sequential(
        [
            keras.Input((9, 9, 3)),
            *(layers.Resizing(8, 8), layers.CenterCrop(8, 8), layers.Rescaling(0.5)),
            *(layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)),
            *(layers.RandomContrast(0.1), layers.RandomBrightness(0.1)),
            *(layers.RandomTranslation(0.1, 0.1), layers.GaussianNoise(0.1)),
            layers.Conv2D(4, 3, kernel_initializer="he_normal", kernel_regularizer="l2"),
            *(layers.BatchNormalization(), layers.ReLU(), layers.SpatialDropout2D(0.1)),
            *(layers.Conv2DTranspose(4, 2), layers.LeakyReLU(), layers.SeparableConv2D(4, 2)),
            *(layers.DepthwiseConv2D(2), layers.PReLU(), layers.GroupNormalization(2)),
            *(layers.ZeroPadding2D(), layers.UpSampling2D(), layers.Cropping2D(1)),
            *(layers.MaxPooling2D(), layers.AveragePooling2D(2), layers.Flatten()),
            *(layers.Dropout(0.1), layers.Dense(3), layers.Softmax()),
        ]
    )
    metrics = ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2)]
    metrics.append(keras.metrics.SparseCategoricalCrossentropy())
    model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(), metrics=metrics)
    check(folder, model, rng.random((4, 9, 9, 3), "f"), rng.integers(3, size=4))


def test_sequences(folder):
    ids = keras.Input((6,), dtype="int32")
    x = layers.Embedding(9, 4)(ids)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x)]))
    x = layers.Conv1DTranspose(4, 2)(layers.Conv1D(4, 2)(layers.ZeroPadding1D()(x)))
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x * 2.0)
    x = layers.TimeDistributed(layers.Dense(3))(layers.GRU(3, return_sequences=True)(x))
    x = layers.Concatenate()([layers.SimpleRNN(2)(x), layers.GlobalAveragePooling1D()(x)])
    inner = keras.Input((5,))
    head = keras.Model([inner], [layers.EinsumDense("ab,bc->ac", 1, "sigmoid", "c")(inner)])
    model = keras.Model([ids], [layers.Identity()(head([x])[0])])
    rate = keras.optimizers.schedules.CosineDecay(0.1, 9)
    metrics = [keras.metrics.AUC(), keras.metrics.Precision(), keras.metrics.F1Score("macro", 0.5)]
    model.compile(keras.optimizers.SGD(rate, 0.9), keras.losses.Huber(), metrics=metrics)
    check(folder, model, rng.integers(9, size=(4, 6)), rng.integers(2, size=(4, 1)).astype("f"))


def test_preprocessing(folder):
    x = keras.Input((2,), dtype="int32")
    parts = [
        layers.IntegerLookup(vocabulary=[1, 2], output_mode="multi_hot")(x),
        layers.CategoryEncoding(4)(layers.Hashing(4)(x)),
        layers.Normalization(mean=[1, 2], variance=[3, 4])(x),
        layers.Flatten()(layers.Embedding(3, 2)(layers.Discretization([0.5, 1.5])(x))),
    ]
    model = keras.Model([x], [layers.Dense(1)(layers.Concatenate()(parts))])
    model.compile("rmsprop", "mse", metrics=["mae"])
    check(folder, model, rng.integers(4, size=(4, 2)), rng.random((4, 1), "f"))


if __name__ == "__main__":
    main()
