"""Models go from Keras to cohort and back, and bad files are refused by name."""

import io
import json
import warnings
import zipfile

import h5py
import numpy as np
from support import assert_close, keras, main, program

layers = keras.layers
random = np.random.default_rng(0)
# Keras says this of its own files too, if they were saved before the first step.
warnings.filterwarnings("ignore", message=".*the saved optimizer has 2 variables.*")


def ours(action, model, output, *data, status=0):
    return program("model_files", action, model, output, *data, status=status)


def saved(model, folder, name="keras.keras"):
    model.save(folder / name)
    return folder / name


def output_names(model):
    if isinstance(model, keras.Sequential):
        return [model.layers[-1].name]
    return sorted(model.output) if isinstance(model.output, dict) else model.output_names


def batch(model, folder, rows=6):
    """Random inputs and targets for Keras, which also go to data.npz."""

    def draw(tensor):
        shape = [rows, *(extent or 7 for extent in tensor.shape[1:])]
        if tensor.dtype == "uint8":
            return random.integers(0, 256, shape, "uint8")
        return random.normal(size=shape).astype("float32")

    x = [draw(tensor) for tensor in model.inputs]
    arrays = dict(zip((t._keras_history.operation.name for t in model.inputs), x, strict=True))
    x = x[0] if isinstance(model, keras.Sequential) else keras.tree.pack_sequence_as(model.input, x)
    y = keras.tree.map_structure(draw, model(x))
    targets = zip(output_names(model), keras.tree.flatten(y), strict=True)
    np.savez(folder / "data.npz", **arrays, **{f"y_{name}": values for name, values in targets})
    return x, y


def our_outputs(path, action="predict"):
    ours(action, path, path.parent / "out.npz", path.parent / "data.npz")
    return dict(np.load(path.parent / "out.npz"))


def check_predictions(model, path, tolerance=1e-5):
    x, _ = batch(model, path.parent)
    got = our_outputs(path)
    for name, want in zip(output_names(model), keras.tree.flatten(model(x)), strict=True):
        assert_close(got[name], want, tolerance, name)
    assert_close(got["penalty"], sum(model.losses), tolerance, "penalty")


def check_next_step(path, source=None):
    """Keras and cohort each take a step from the file; Keras then loads our result."""
    model = keras.saving.load_model(path)
    model.run_eagerly = True
    before = model.get_weights()
    x, y = batch(model, path.parent)
    loss = model.train_on_batch(x, y, return_dict=True)["loss"]
    result = path.with_name(f"after-{path.name}")
    assert_close(float(ours("step", source or path, result, path.parent / "data.npz").stdout), loss)
    back = keras.saving.load_model(result)
    for got, want, old in zip(back.weights, model.get_weights(), before, strict=True):
        assert_close(got.numpy() - old, want - old, 1e-3, got.path)
    for got, want in zip(back.optimizer.variables, model.optimizer.variables, strict=True):
        assert_close(got.numpy(), want.numpy(), 1e-3, got.path)
    return result


def architecture(model):
    """The config, without the ids that differ from process to process."""
    text = json.dumps(json.loads(model.to_json())["config"])
    return json.loads(text, object_hook=lambda o: {k: o[k] for k in o if k != "shared_object_id"})


def check_order(path):
    with zipfile.ZipFile(path) as archive:
        written = json.loads(archive.read("config.json"))["config"]["layers"]
    found = architecture(keras.saving.load_model(path))["layers"]
    assert [x["config"]["name"] for x in written] == [x["config"]["name"] for x in found]


def check_round_trip(model, folder):
    if model.compiled:
        model.run_eagerly = True
        model.train_on_batch(*batch(model, folder))
        model.run_eagerly = False
    path = saved(model, folder)
    check_predictions(model, path)
    ours("copy", path, folder / "copy.keras")
    copy = keras.saving.load_model(folder / "copy.keras")
    assert architecture(copy) == architecture(keras.saving.load_model(path))
    for got, want in zip(copy.get_weights(), model.get_weights(), strict=True):
        assert np.array_equal(got, want)
    if model.compiled:
        check_next_step(check_next_step(path))


def rewritten(path, config=None, weights=None, members=None):
    """A copy of a .keras file after the functions have changed its parts in place."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    tree, image = json.loads(parts["config.json"]), io.BytesIO(parts["model.weights.h5"])
    if config:
        config(tree)
    if weights:
        with h5py.File(image, "r+") as file:
            weights(file)
    parts |= {"config.json": json.dumps(tree), "model.weights.h5": image.getvalue()}
    if members:
        members(parts)
    with zipfile.ZipFile(path.with_name("changed.keras"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path.with_name("changed.keras")


def refusal(path, *pieces):
    message = ours("copy", path, path.parent / "never.keras", status=1).stderr
    for piece in (path.name, *pieces):
        assert piece in message, f"{piece!r} is not in {message!r}"
    assert not (path.parent / "never.keras").exists()
    return message


def two_dense():
    return keras.Sequential([keras.Input((3,)), layers.Dense(4, name="first"), layers.Dense(2)])


def test_models_built_in_c(folder):
    for name in ("chain", "graph"):
        path = folder / f"{name}.keras"
        ours("copy", name, path)
        model = keras.saving.load_model(path)
        check_predictions(model, path)
        check_next_step(check_next_step(path, source=name))
    check_order(folder / "graph.keras")


def test_the_same_model_gives_the_same_bytes(folder):
    ours("copy", "chain", folder / "a.keras")
    ours("copy", folder / "a.keras", folder / "b.keras")
    assert (folder / "a.keras").read_bytes() == (folder / "b.keras").read_bytes()


def test_sequential_round_trip(folder):
    model = keras.Sequential(
        [
            keras.Input((None, 6, 3), name="picture"),
            layers.Rescaling([0.5, 1.0, 2.0], offset=-1),
            layers.Conv2D(5, 3, padding="same", dilation_rate=2, kernel_regularizer="l2"),
            layers.Dense(5, "selu", name="zebra"),
            layers.Dropout(0.0, noise_shape=(None, 1, 1, 1), seed=0),
            layers.Dense(2, name="apple", activity_regularizer=keras.regularizers.L1L2(0.1, 0.2)),
        ],
        name="chain",
    )
    model.compile(keras.optimizers.Adam(0.01, amsgrad=True), keras.losses.mean_squared_error)
    check_round_trip(model, folder)


def test_nested_models_and_dict_ports(folder):
    p, q = keras.Input((3,), name="q"), keras.Input((3,), name="p")
    pair = keras.Model([p, q], [layers.Dense(3)(p), layers.Dense(3, "tanh")(q)], name="pair")
    frozen = keras.Sequential([keras.Input((3,)), layers.Dense(3), layers.Dense(3)], name="frozen")
    frozen.trainable = False
    z, a = keras.Input((3,), name="z"), keras.Input((3,), name="a")
    first = pair([z, a])
    second = pair([frozen(first[1]), first[0]])
    outputs = {"late": second[1], "early": first[0], "chain": frozen(second[0])}
    model = keras.Model({"z": z, "a": a}, outputs)
    model.compile(keras.optimizers.Adam(0.01), dict.fromkeys(outputs, "mse"))
    check_round_trip(model, folder)

    # A dict reaches a model's list of inputs by name.
    check_round_trip(keras.Model([z, a], layers.Dense(1)(pair({"p": z, "q": a})[0])), folder)


def test_weight_paths_and_op_nodes(folder):
    """Each layer here lies in the file in a way of its own."""
    x = keras.Input((4, 6))
    adapted = layers.Normalization()
    adapted.adapt(random.normal(1, 2, (20, 4, 6)))
    y = layers.Normalization(mean=0.5, variance=2.0)(adapted(x))
    y = layers.Dense(6, layers.LeakyReLU(0.1))(y)
    # A key's bias has no gradient, so its steps would be rounding alone.
    attended = layers.MultiHeadAttention(2, 3, use_bias=False)(
        value=x, query=y, use_causal_mask=True
    )
    y = layers.Add()([y, attended]) + layers.Multiply()([y, y]) * np.arange(6, dtype="float32") / 9
    y = layers.BatchNormalization()(1 - y[..., ::-1])
    model = keras.Model(x, layers.Dense(1)(y))
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9), 0.5), "mse")
    check_round_trip(model, folder)


def test_an_op_that_had_no_name_gets_none(folder):
    def op_config(tree):
        return tree["config"]["layers"][1]["config"]

    x = keras.Input((2, 3))
    model = keras.Model(x, layers.Dense(1)(keras.ops.sum(x, axis=1)))
    path = rewritten(saved(model, folder), config=lambda tree: op_config(tree).pop("name"))
    ours("copy", path, folder / "copy.keras")
    with zipfile.ZipFile(folder / "copy.keras") as archive:
        assert "name" not in op_config(json.loads(archive.read("config.json")))
    check_predictions(keras.saving.load_model(folder / "copy.keras"), folder / "copy.keras")


def test_random_graphs(folder):
    """Layers are shared at random. Keras must find the order of layers that we wrote."""
    for seed in range(8):
        path = folder / "random.keras"
        ours("copy", f"random-{seed}", path)
        check_predictions(keras.saving.load_model(path), path)
        check_order(path)


def test_a_loaded_dropout_drops_in_training(folder):
    x = keras.Input((4000,), name="x")
    model = keras.Model(x, layers.Dropout(0.3, name="y")(x, training=False))
    assert '"training": false' in model.to_json()
    # Until 3.15 Keras saved that flag for every Dropout, and overrode it. Later ones would obey it.
    version = {"metadata.json": '{"keras_version": "3.15.1"}'}
    path = rewritten(saved(model, folder), members=lambda parts: parts.update(version))
    ours("copy", path, folder / "copy.keras")
    assert '"training"' not in keras.saving.load_model(folder / "copy.keras").to_json()
    np.savez(folder / "data.npz", x=np.ones((4, 4000), "float32"))
    assert np.all(our_outputs(path)["y"] == 1)
    dropped = our_outputs(path, "train-call")["y"]
    assert_close(np.unique(dropped), [0, 1 / 0.7])
    assert abs(np.mean(dropped == 0) - 0.3) < 0.015


def test_a_call_may_fix_its_mode(folder):
    base = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(), layers.Dropout(0.5)])
    x = keras.Input((3,))
    hidden = layers.BatchNormalization()(layers.Dense(3, use_bias=False)(x))
    model = keras.Model(x, layers.Dense(2)(base(hidden, training=False)))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    path = saved(model, folder)
    ours("copy", path, folder / "copy.keras")
    check_next_step(path, folder / "copy.keras")

    model = keras.Model(x, layers.Dropout(0.5, name="y")(x, training=True))
    batch(model, folder)
    assert np.any(our_outputs(saved(model, folder))["y"] == 0)


def test_a_resumed_run_draws_new_masks(folder):
    model = keras.Sequential([keras.Input((50,)), layers.Dropout(0.5), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    batch(model, folder)
    first = ours("step", saved(model, folder), folder / "next.keras", folder / "data.npz").stdout
    second = ours("step", folder / "next.keras", folder / "next.keras", folder / "data.npz").stdout
    assert first != second


def test_activations(folder):
    names = sorted({f.__name__ for f in keras.src.activations.ALL_OBJECTS} - {"threshold"})
    x = keras.Input((5,))
    wide = keras.initializers.RandomNormal(stddev=1.5, seed=1)
    activations = [*names, "swish", layers.Dense(6, "tanh")]
    activations[-1].build((None, 6))
    model = keras.Model(x, [layers.Dense(6, a, kernel_initializer=wide)(x) for a in activations])
    model.compile(keras.optimizers.SGD(0.1), ["mae"] * len(activations))
    path = saved(model, folder)
    check_predictions(model, path)
    check_next_step(path)


def test_initializers(folder):
    """An architecture's weights are drawn here, and must be distributed as Keras's are."""
    kinds = keras.initializers
    plain = (
        "zeros ones glorot_uniform glorot_normal he_uniform he_normal lecun_uniform lecun_normal"
    )
    initializers = [
        *map(kinds.get, plain.split()),
        kinds.Constant(0.3),
        kinds.Constant(np.arange(48.0)),
        kinds.RandomUniform(0.5, 2.0),
        kinds.RandomNormal(1.0, 0.0),
        kinds.RandomNormal(-1.0, 0.5),
        kinds.TruncatedNormal(0.0, 2.0),
        kinds.VarianceScaling(3.0, "fan_out", "untruncated_normal"),
        kinds.HeUniform(input_axes=[0], output_axes=[-1]),
        kinds.Orthogonal(2.0),
    ]
    x = keras.Input((5, 5, 32))
    outputs = [layers.Conv2D(48, (3, 4), kernel_initializer=i)(x) for i in initializers]
    outputs.append(layers.Dense(40, kernel_initializer=kinds.Identity(3.0))(x))
    outputs.append(layers.Dense(400, kernel_initializer="orthogonal")(x))
    outputs += [layers.Dense(400, kernel_initializer=kinds.HeNormal(seed=0))(x) for _ in range(2)]
    model = keras.Model(x, outputs)
    (folder / "model.json").write_text(model.to_json())
    ours("copy", folder / "model.json", folder / "drawn.keras")
    drawn = keras.saving.load_model(folder / "drawn.keras").get_weights()[::2]
    shares = np.linspace(0.01, 0.99, 50)
    for index, (got, want) in enumerate(zip(drawn, model.get_weights()[::2], strict=True)):
        assert_close(np.quantile(got, shares), np.quantile(want, shares), 0.04, f"kernel {index}")
    tall, identity, wide = drawn[-5].reshape(-1, 48), drawn[-4], drawn[-3]
    assert_close(tall.T @ tall, 4 * np.eye(48))
    assert_close(wide @ wide.T, np.eye(32))
    assert_close(identity, 3 * np.eye(32, 40))
    assert np.array_equal(drawn[-1], drawn[-2])


def test_other_precisions_load_with_a_notice(folder):
    for policy in ("mixed_float16", "mixed_bfloat16", "bfloat16", "float16", "float64"):
        keras.config.set_dtype_policy(policy)
        try:
            model = keras.Sequential([keras.Input((3,), dtype="float32"), layers.Dense(2)])
            model.compile("adam", "mse")
            if policy == "mixed_float16":
                model.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
        finally:
            keras.config.set_dtype_policy("float32")
        notice = ours("copy", saved(model, folder), folder / "copy.keras").stderr
        assert f"dtype policy {policy}; it is computed in float32" in notice
        copy = keras.saving.load_model(folder / "copy.keras")
        assert copy.layers[0].dtype_policy.name == policy
        assert_close(copy.get_weights()[0], model.get_weights()[0], 1e-7)
        if policy == "mixed_float16":
            inner = model.optimizer.inner_optimizer.variables
            for got, want in zip(copy.optimizer.variables, inner, strict=True):
                assert np.array_equal(got.numpy(), want.numpy())


def test_weights_alone(folder):
    source, target = two_dense(), two_dense()
    ours("save-weights", saved(source, folder), folder / "ours.weights.h5")
    target.load_weights(folder / "ours.weights.h5")
    assert np.array_equal(target.get_weights()[2], source.get_weights()[2])
    source.save_weights(folder / "keras.weights.h5")
    other = saved(two_dense(), folder, "other.keras")
    for name in ("keras.weights.h5", "keras.keras"):
        ours("load-weights", other, folder / "copy.keras", folder / name)
        copy = keras.saving.load_model(folder / "copy.keras")
        assert np.array_equal(copy.get_weights()[2], source.get_weights()[2])


def test_all_that_is_unsupported_is_named_at_once(folder):
    class Dense(layers.Layer):
        def call(self, x):
            return x

    def relu(x):
        return x

    class Subclassed(keras.Model):
        def call(self, x):
            return x

    x = keras.Input((4,))
    y = layers.Lambda(lambda t: t, name="one")(layers.Lambda(lambda t: t)(x))
    y = keras.Sequential([keras.Input((4,)), Dense(name="impostor")])(y)
    y = layers.Dense(4, relu)(y)
    y = layers.Dense(4, kernel_regularizer=keras.regularizers.OrthogonalRegularizer())(y)
    y = keras.ops.cholesky(keras.ops.reshape(y, (-1, 2, 2)))
    message = refusal(
        saved(keras.Model(x, y), folder),
        "class Lambda",
        "and 1 more",
        "custom or subclassed class Dense (layer 'impostor')",
        "activation relu",
        "regularizer OrthogonalRegularizer",
        "op Cholesky",
    )
    assert message.count("Lambda") == 1
    subclassed = Subclassed()
    subclassed(np.ones((1, 2)))
    refusal(saved(subclassed, folder), "subclassed class Subclassed")


def test_unknown_options_and_arguments_are_not_ignored(folder):
    x = keras.Input((3,))
    path = saved(keras.Model(x, layers.Dense(2, name="d")(x)), folder)

    def with_keywords(**keywords):
        return lambda tree: tree["config"]["layers"][1]["inbound_nodes"][0]["kwargs"].update(
            keywords
        )

    def with_options(**options):
        return lambda tree: tree["config"]["layers"][1]["config"].update(options)

    ours("copy", rewritten(path, with_keywords(mask=None)), folder / "copy.keras")
    refusal(rewritten(path, with_keywords(mask=[True])), "argument mask of Dense")
    refusal(rewritten(path, with_options(sparkle=True)), "option sparkle=true (layer 'd')")
    refusal(rewritten(path, with_options(dtype="int8_from_float32")), "int8_from_float32")
    refusal(rewritten(path, with_options(units="two")), "layer 'd': units must be")
    refusal(rewritten(path, with_options(units=-1)), "layer 'd' (Dense): units must be at least 1")


def test_bad_weights_name_the_item(folder):
    path = saved(two_dense(), folder)
    item = "layers/dense/vars/0"
    with h5py.File(folder / "other.h5", "w") as other:
        other["kernel"] = np.ones((3, 4), "float32")
    np.ones((3, 4), "float32").tofile(folder / "other.raw")

    def replaced(make):
        def change(file):
            del file[item]
            make(file)

        return rewritten(path, weights=change)

    def holding(value):
        return replaced(lambda file: file.__setitem__(item, value))

    layout = h5py.VirtualLayout((3, 4), "float32")
    layout[:] = h5py.VirtualSource(str(folder / "other.h5"), "kernel", (3, 4))
    raw = [(str(folder / "other.raw"), 0, 48)]
    refusal(replaced(lambda file: None), item, "missing", "first/kernel")
    refusal(holding(np.ones((4, 3))), item, "(4, 3)", "(3, 4)")
    refusal(holding(np.full((3, 4), b"text")), item, "numbers")
    refusal(holding(h5py.ExternalLink(str(folder / "other.h5"), "kernel")), item, "another file")
    refusal(holding(h5py.SoftLink("/layers/dense_1/vars/0")), item, "link")
    refusal(replaced(lambda file: file.create_virtual_dataset(item, layout)), item, "another file")
    refusal(replaced(lambda f: f.create_dataset(item, (3, 4), "f4", external=raw)), "another file")
    refusal(replaced(lambda f: f.create_dataset(item, (3, 4), "f4", compression="lzf")), "compress")
    extra = rewritten(path, weights=lambda file: file.__setitem__("layers/dense/vars/2", 1.0))
    refusal(extra, "layers/dense/vars has 3 arrays")


def test_folders_and_archives_made_of_them(folder):
    model = two_dense()
    model.save(folder / "plain", zipped=False)
    check_predictions(model, folder / "plain")
    with zipfile.ZipFile(folder / "again.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for member in (folder / "plain").glob("*.*"):
            archive.writestr(f"__MACOSX/plain/._{member.name}", "attributes")
            archive.write(member, f"plain/{member.name}")
    check_predictions(model, folder / "again.keras")

    with zipfile.ZipFile(folder / "again.keras", "a") as archive:
        archive.writestr("other/config.json", "{}")
    refusal(folder / "again.keras", "several models", "other/config.json")
    (folder / "plain" / "model.weights.h5").unlink()
    refusal(folder / "plain", "model.weights.h5")
    refusal(folder, "no saved model", "config.json")


def test_damaged_archives(folder):
    path = saved(two_dense(), folder)
    for name in ("config.json", "model.weights.h5"):
        refusal(rewritten(path, members=lambda parts, n=name: parts.pop(n)), name)
        refusal(
            rewritten(path, members=lambda parts, n=name: parts.update({n: parts[n][:700]})), name
        )
    data = bytearray(path.read_bytes())
    (folder / "cut.keras").write_bytes(data[:-100])
    refusal(folder / "cut.keras")
    data[len(data) // 2] ^= 1
    (folder / "flipped.keras").write_bytes(data)
    refusal(folder / "flipped.keras", "model.weights.h5")
    (folder / "empty.keras").touch()
    refusal(folder / "empty.keras", "neither a .keras file, an .h5 file nor JSON")
    refusal(folder / "absent.keras")


def test_a_sequential_needs_its_input_shape(folder):
    (folder / "unbuilt.json").write_text(keras.Sequential([layers.Dense(2)]).to_json())
    refusal(folder / "unbuilt.json", "keras.Input(shape)")


main()
