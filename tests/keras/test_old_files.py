"""Files of Keras 2, and HDF5 files of Keras 3, compute what the Keras that wrote them does."""

import io
import json
import logging
import re
import warnings
import zipfile

import h5py
import numpy as np
from support import assert_close, cohort, keras, main

# After support, which configures TensorFlow.
import tensorflow as tf  # isort: skip
import tf_keras  # isort: skip

old = tf_keras.layers
random = np.random.default_rng(0)
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


def scrambled(model):
    """Biases and statistics no longer have the values that a lost array would leave."""
    model.set_weights(
        [
            abs(w) + random.uniform(0.1, 0.3, w.shape) if w.ndim == 1 else w
            for w in model.get_weights()
        ]
    )
    return model


def rows_for(model, folder, least=0):
    x = random.uniform(least, 4, [5, *model.inputs[0].shape[1:]]).astype("float32")
    if any(type(layer).__name__ == "Embedding" for layer in model.layers):
        x = np.floor(x)
    np.save(folder / "x.npy", x)
    return x


def check(model, path, *flags, want=None):
    # Keras 3.16 passes no mask from one recurrent layer to the next, so it gets no padding.
    x = rows_for(model, path.parent, least=1 if want else 0)
    output = path.parent / "ours.npy"
    cohort("predict", path, "--data", path.parent / "x.npy", "--output", output, *flags)
    assert_close(np.load(output), (want or model)(x), what=path.name)


def convolutional():
    return tf_keras.Sequential(
        [
            old.Conv2D(4, 3, input_shape=(9, 9, 2), kernel_regularizer="l2"),
            old.BatchNormalization(),
            old.LeakyReLU(0.2),
            old.SpatialDropout2D(0.1),
            old.DepthwiseConv2D(2),
            old.SeparableConv2D(3, 2, activation="swish"),
            old.ThresholdedReLU(0.1),
            old.Conv2DTranspose(2, 2),
            old.Flatten(),
            old.Dense(4, "hard_sigmoid"),
            old.Dense(3, "softmax"),
        ]
    )


def recurrent():
    return tf_keras.Sequential(
        [
            old.Embedding(5, 3, input_length=6, mask_zero=True),
            old.Bidirectional(
                old.LSTM(3, recurrent_activation="hard_sigmoid", return_sequences=True)
            ),
            old.TimeDistributed(old.Dense(3)),
            old.GRU(2, recurrent_activation="hard_sigmoid", reset_after=False),
        ]
    )


def fine_tuned():
    """Only part of the nested model is frozen, which changes the order of its weights."""
    inner = tf_keras.Input((6, 3))
    x = old.BatchNormalization(trainable=False)(old.Dense(3, trainable=False)(inner))
    base = tf_keras.Model(inner, old.BatchNormalization()(old.Dense(3)(x)))
    source = tf_keras.Input((6, 3))
    x = base(base(source / 2.0 - 1.0, training=False)) + source
    x = old.LayerNormalization()(old.MultiHeadAttention(2, 2)(x, source))
    _, h, c = old.LSTM(3, return_state=True)(x)
    x = old.LSTM(3)(x, initial_state=[h, c])
    head = tf_keras.Sequential([old.Dense(2, input_shape=(6,))])
    return tf_keras.Model(source, head(old.Concatenate()([x, h])))


def test_keras_2_models(folder):
    for make in (convolutional, recurrent, fine_tuned):
        model = scrambled(make())
        for name in ("model.h5", "model.keras"):
            model.save(folder / name)
            check(model, folder / name)
        (folder / "model.json").write_text(model.to_json())
        model.save_weights(folder / "weights.h5")
        check(model, folder / "model.json", "--weights", folder / "weights.h5")
        # Keras 3 computes the same from what is saved again.
        np.savez(folder / "rows.npz", x=(x := rows_for(model, folder)), y=model(x))
        flags = ["--loss", "mse", "--optimizer", "sgd", "--learning-rate", 0]
        cohort(
            "train",
            folder / "model.h5",
            "--data",
            folder / "rows.npz",
            *flags,
            "--output",
            folder / "new.keras",
        )
        check(model, folder / "new.keras", want=keras.saving.load_model(folder / "new.keras"))


def test_preprocess_input(folder):
    source = tf_keras.Input((4, 4, 3))
    x = tf_keras.applications.resnet.preprocess_input(source)
    model = tf_keras.Model(source, old.Dense(2)(x))
    model.save(folder / "model.h5")
    check(model, folder / "model.h5")


def test_tensorflow_functions(folder):
    source = tf_keras.Input((4, 3))
    x = tf.concat([1 - source, 2.0 / (source + 1), tf.nn.relu6(source * 3) ** 2], 1)
    x = tf.nn.softmax(x @ tf.transpose(tf.clip_by_value(x, -1, 0.5), [0, 2, 1]) / 50, axis=1)
    x = tf.stack([tf.sqrt(tf.abs(x)), tf.math.log(tf.maximum(x, 0.01)), -tf.square(x)], axis=-1)
    x = tf.reshape(tf.minimum(tf.exp(x), 1.2), (-1, 6, 24, 3))
    x = tf.reduce_mean(x, [1, 2], True) + tf.expand_dims(tf.reduce_max(x, axis=2), 1)
    x = tf.squeeze(tf.nn.silu(x) + tf.nn.softplus(x) + tf.nn.relu(x - 1), axis=1)
    x = tf.reduce_sum(tf.tanh(x), 1) + tf.reduce_min(tf.sigmoid(x), -2)
    whole = tf.cast(tf.cast(source[:, 0], tf.int32), tf.float32)
    model = tf_keras.Model(source, old.Dense(2)(x + whole))
    for name in ("model.h5", "model.keras"):
        model.save(folder / name)
        check(model, folder / name)
    np.savez(folder / "rows.npz", x=(x := rows_for(model, folder)), y=model(x))
    flags = ["--data", folder / "rows.npz", "--loss", "mse", "--optimizer", "sgd"]
    cohort("train", folder / "model.h5", *flags, "--output", folder / "new.keras")
    check(model, folder / "new.keras", want=keras.saving.load_model(folder / "new.keras"))


def test_augmentation_and_slashes_in_names(folder):
    source = tf_keras.Input((6, 6, 3), name="in/put")
    augment = tf_keras.Sequential([old.RandomFlip(), old.RandomRotation(0.1), old.RandomZoom(0.1)])
    x = old.Conv2D(2, 3, name="conv1/conv")(old.RandomContrast(0.5)(augment(source)))
    model = scrambled(tf_keras.Model(source, old.BatchNormalization(name="conv1/bn")(x)))
    for name in ("model.h5", "model.keras"):
        model.save(folder / name)
        check(model, folder / name, want=lambda x: model(x, training=False))


def test_a_frozen_model_with_a_trainable_layer(folder):
    """Its weights all have the same shapes, so a wrong order would go unnoticed."""
    for library in (tf_keras, keras):
        inner, source = library.Input((3,)), library.Input((3,))
        base = library.Model(inner, library.layers.Dense(3)(library.layers.Dense(3)(inner)))
        base.trainable = False
        base.layers[-1].trainable = True
        model = scrambled(library.Model(source, base(source)))
        model.save(folder / "model.h5")
        check(model, folder / "model.h5")


def test_the_advice_for_a_lambda_of_keras_2_gives_its_weights(folder):
    def make(library):
        layers = library.layers
        doubled = layers.Lambda(lambda x: x * 2)
        return library.Sequential([library.Input((3,)), layers.Dense(4), doubled, layers.Dense(2)])

    model = scrambled(make(tf_keras))
    for name in ("model.h5", "model.keras"):
        model.save(folder / name)
        message = cohort("summary", folder / name, status=1).stderr
        assert re.search("class Lambda.*keras_cohort.save.*Keras 3.*load_weights", message)
        again = make(keras)
        again.load_weights(folder / name)
        assert_close(again(x := rows_for(model, folder)), model(x))


def dense():
    return scrambled(
        tf_keras.Sequential(
            [old.Dense(4, "tanh", input_dim=3), old.Dense(4), old.Dense(2, "softmax")]
        )
    )


def check_training(model, path):
    """Two more epochs in each go the same way."""
    x, y = random.normal(size=(8, 3)).astype("float32"), random.integers(0, 2, 8)
    np.savez(path.parent / "rows.npz", x=x, y=y)
    history = path.parent / "history.jsonl"
    cohort(
        "train",
        path,
        "--data",
        path.parent / "rows.npz",
        "--epochs",
        3,
        "--no-shuffle",
        "--history",
        history,
        "--no-output",
    )
    ours = json.loads(history.read_text().splitlines()[-1])
    for name, values in model.fit(x, y, epochs=3, shuffle=False, verbose=0).history.items():
        assert_close(ours[name], values[-1], 1e-4, name)


def test_keras_2_compile_settings(folder):
    optimizers = {
        "decay.h5": tf_keras.optimizers.legacy.SGD(0.5, 0.9, decay=0.5),
        "adam.h5": tf_keras.optimizers.Adam(0.1),
        "adam.keras": tf_keras.optimizers.Adam(0.1),
    }
    for name, optimizer in optimizers.items():
        model = dense()
        model.compile(optimizer, tf_keras.losses.SparseCategoricalCrossentropy(), ["accuracy"])
        model.evaluate(np.zeros((1, 3)), np.zeros(1), verbose=0)
        model.save(folder / name)
        check_training(model, folder / name)


def test_keras_2_2(folder):
    """It had a bare list of layers, strings of a fixed width, and long lists in parts."""
    model = dense()
    model.compile(tf_keras.optimizers.legacy.SGD(0.5), "sparse_categorical_crossentropy")
    model.save(folder / "model.h5")
    with h5py.File(folder / "model.h5", "r+") as file:
        layers = json.loads(file.attrs["model_config"])["config"]["layers"][1:]
        layers[0]["config"]["kernel_initializer"] = {
            "class_name": "VarianceScaling",
            "config": {"distribution": "normal", "dtype": "float32"},
        }
        file.attrs["model_config"] = np.bytes_(
            json.dumps({"class_name": "Sequential", "config": layers})
        )
        file.attrs["training_config"] = file.attrs["training_config"].replace("learning_rate", "lr")
        file.attrs["keras_version"] = np.bytes_("2.2.2")
        attributes = file["model_weights"].attrs
        names = np.array(attributes.pop("layer_names"), "S")
        attributes["layer_names0"], attributes["layer_names1"] = names[:1], names[1:]
    path = (folder / "model.h5").rename(folder / "model.keras")
    check(model, path)
    check_training(model, path)


def test_archives_from_windows_and_keras_2_13(folder):
    model = dense()
    model.save(folder / "model.keras")
    with zipfile.ZipFile(folder / "model.keras") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    doubled = "_layer_checkpoint_dependencies"
    layouts = [
        ["layers\\dense", "layers\\dense_1", "layers\\dense_2"],
        [f"{doubled}/dense", f"{doubled}/dense_2", f"{doubled}/dense_4"],
        [f"{doubled}\\dense", f"{doubled}\\dense_1", f"{doubled}\\dense_2"],
    ]
    for groups in layouts:
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            for group, layer in zip(groups, model.layers, strict=True):
                file[f"{group}/vars/0"], file[f"{group}/vars/1"] = layer.get_weights()
        with zipfile.ZipFile(folder / "other.keras", "w") as archive:
            for name, data in (parts | {"model.weights.h5": image.getvalue()}).items():
                archive.writestr(name, data)
        check(model, folder / "other.keras")


def keras_3():
    source = keras.Input((3,))
    inner = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(3), keras.layers.BatchNormalization()]
    )
    x = keras.layers.Add()([inner(source), source])
    return scrambled(keras.Model(source, keras.layers.Dense(2, "softmax")(x * 2.0)))


def test_keras_3_hdf5_goes_on_from_its_optimizer_state(folder):
    model = keras_3()
    model.compile(
        keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(random.normal(size=(8, 3)), random.integers(0, 2, 8), verbose=0)
    model.save(folder / "model.h5")
    check(model, folder / "model.h5")
    check_training(model, folder / "model.h5")


def test_weights_alone(folder):
    model = keras_3()
    (folder / "model.json").write_text(model.to_json())
    model.save_weights(folder / "whole.weights.h5")
    model.save_weights(folder / "parts.weights.json", max_shard_size=40 / 2**30)
    shards = sorted(folder.glob("parts_*.h5"))
    assert len(shards) > 2
    assert "--weights" in cohort("summary", folder / "whole.weights.h5", status=1).stderr
    for name in ("whole.weights.h5", "parts.weights.json"):
        check(model, folder / "model.json", "--weights", folder / name)

    def refusal(name):
        return cohort("summary", folder / "model.json", "--weights", folder / name, status=1).stderr

    dense().save_weights(folder / "other.h5")
    assert re.search("other.h5: .*has 2 weights, where the model has 6", refusal("other.h5"))
    shards[1].unlink()
    assert shards[1].name in refusal("parts.weights.json")
    (folder / "far.json").write_text('{"weight_map": {"/vars": "../whole.weights.h5"}}')
    assert "outside its folder" in refusal("far.json")


def test_damaged_references_to_strings(folder):
    """The HDF5 library would follow these out of its buffers."""
    dense().save(folder / "model.h5")
    image = (folder / "model.h5").read_bytes()
    with h5py.File(folder / "model.h5") as file:
        length = len(file.attrs["model_config"]).to_bytes(4, "little")
    at = image.index(length + image.index(b"GCOL").to_bytes(8, "little"))
    for offset in (1, 7, 13, 15):
        damaged = bytearray(image)
        damaged[at + offset] ^= 0x44
        (folder / "damaged.h5").write_bytes(damaged)
        message = cohort("summary", folder / "damaged.h5", status=1).stderr
        assert "damaged.h5: its attribute model_config is damaged" in message


def test_the_advice_for_a_saved_model_works(folder):
    model = dense()
    model.save(folder / "exported")
    line = cohort("summary", folder / "exported", status=1).stderr.split("in Python: ")[1]
    exec(line.replace("model.h5", str(folder / "model.h5")))
    check(model, folder / "model.h5")


main()
