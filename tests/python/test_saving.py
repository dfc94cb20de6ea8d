"""keras_cohort.save: the command trains a file with traced parts as Keras trains the model."""

import json
import pathlib
import subprocess
import zipfile

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_cohort

COMMAND = pathlib.Path(keras_cohort.__file__).parent / "native" / "cohort"
ROWS, BATCH, EPOCHS = 19, 8, 2
registered = keras.saving.register_keras_serializable("test_saving")


def numbers(*shape):
    return np.random.default_rng(len(shape) + shape[-1]).standard_normal((ROWS, *shape), "f4")


def ids(length):
    words = np.random.default_rng(length).integers(1, 9, (ROWS, length), "i4")
    words[::2, -2:] = 0
    return words


def command(folder, words):
    words = [COMMAND, *words.split()]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


def succeed(folder, words):
    done = command(folder, words)
    assert done.returncode == 0, done.stderr


def traced_classes(path):
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("cohort/traced.json"))
    return [layer["class_name"] for layer in config["config"]["layers"]]


def compare(folder, model, x, y, replicas=3, weights=None, **saving):
    """Histories, predictions, and those of the result in Keras."""
    keras_cohort.save(model, folder / "model.keras", **saving)
    given = {"y": y, "sample_weight": weights} | (x if isinstance(x, dict) else {"x": x})
    np.savez(folder / "data.npz", **{k: v for k, v in given.items() if v is not None})
    data = f"--data data.npz --batch-size {BATCH} --replicas {replicas}"
    outputs = "--history history.jsonl --output trained.keras"
    succeed(folder, f"train model.keras {data} --epochs {EPOCHS} --no-shuffle {outputs}")
    succeed(folder, f"predict trained.keras {data} --output predictions.npy")
    history = model.fit(x, y, BATCH, EPOCHS, 0, shuffle=False, sample_weight=weights).history
    epochs = [json.loads(line) for line in (folder / "history.jsonl").read_text().splitlines()]
    for name, values in history.items():
        np.testing.assert_allclose([epoch[name] for epoch in epochs], values, 1e-3, 1e-6)
    wanted = model.predict(x, BATCH, verbose=0)
    np.testing.assert_allclose(np.load(folder / "predictions.npy"), wanted, 1e-3, 1e-4)
    back = keras.saving.load_model(folder / "trained.keras", safe_mode=False)
    np.testing.assert_allclose(back.predict(x, BATCH, verbose=0), wanted, 1e-3, 1e-4)
    return back


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(1)


@registered
class Block(layers.Layer):
    """State, dropout, penalties and an added loss, in both modes."""

    def build(self, shape):
        self.dense = layers.Dense(6, kernel_regularizer="l2", kernel_constraint="unit_norm")
        self.norm, self.drop = layers.BatchNormalization(momentum=0.5), layers.Dropout(0.3, seed=2)
        self.dense.build(shape)
        self.norm.build((*shape[:-1], 6))

    def call(self, x, training=False):
        h = self.drop(self.norm(self.dense(x), training=training), training=training)
        self.add_loss(0.1 * ops.mean(h**2))
        return h


@registered
def pinball(truth, guess):
    return ops.mean(ops.maximum(0.8 * (truth - guess), 0.2 * (guess - truth)), axis=-1)


@registered
class Extremes(keras.metrics.Metric):
    def __init__(self, name="extremes", **options):
        super().__init__(name=name, **options)
        self.low, self.high = (self.add_variable((), "zeros") for _ in range(2))
        self.reset_state()

    def reset_state(self):
        self.low.assign(np.inf)
        self.high.assign(-np.inf)

    def update_state(self, truth, guess, sample_weight=None):
        self.low.assign(ops.minimum(self.low, ops.min(guess - truth)))
        self.high.assign(ops.maximum(self.high, ops.max(guess - truth)))

    def result(self):
        return {"low": self.low, "high": self.high}


@registered
class Falling(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.05 / (1 + ops.cast(step, "float32"))

    def get_config(self):
        return {}


@registered
class Smoothed(keras.optimizers.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.means = self.add_optimizer_variables(variables, "mean")

    def update_step(self, gradient, variable, learning_rate):
        mean = self.means[self._get_variable_index(variable)]
        self.assign(mean, 0.5 * mean + ops.tanh(gradient))
        self.assign_sub(variable, learning_rate * mean)


def test_layer_loss_metric_schedule_and_optimizer(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(5), Block(), layers.Dense(2)])
    optimizer = Smoothed(Falling(), use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=2)
    model.compile(optimizer, pinball, metrics=["mae", Extremes()], weighted_metrics=[pinball])
    back = compare(tmp_path, model, numbers(4), numbers(2), weights=abs(numbers(1)[:, 0]))
    assert traced_classes(tmp_path / "trained.keras") == ["InputLayer", "Dense", "Traced", "Dense"]
    assert len(back.optimizer.variables) == len(optimizer.variables)
    for ours, theirs in zip(back.optimizer.variables, optimizer.variables, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-3, 1e-4)


def test_a_shared_nested_model_and_an_op_stay_apart(tmp_path):
    inner = keras.Sequential([keras.Input((6,)), Block(), layers.Dense(6)])
    x = keras.Input((6,))
    model = keras.Model(x, layers.Dense(1)(ops.cumprod(ops.tanh(inner(inner(x))), axis=1)))
    model.compile("sgd", "mse")
    compare(tmp_path, model, numbers(6), numbers(1))
    classes = traced_classes(tmp_path / "trained.keras")
    assert classes == ["InputLayer", "Sequential", "Tanh", "Traced", "Dense"]


def test_refusal_names_a_way_on_that_works(tmp_path):
    wave = layers.Lambda(lambda x: x * x[:, ::-1], output_shape=(4,))
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4), wave, Block(), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.save(tmp_path / "plain.keras")
    message = command(tmp_path, "summary plain.keras").stderr
    assert "Lambda" in message and "Block" in message
    assert 'keras_cohort.save(model, "model.keras")' in message
    compare(tmp_path, model, numbers(4), numbers(1))


@registered
class Positions(layers.Layer):
    """Its numbers are formulas of two open lengths."""

    def build(self, shapes):
        self.table = self.add_weight(shape=(40, 3))

    def call(self, inputs, mask=None):
        a, b = inputs
        length = ops.shape(a)[1]
        a = (a + self.table[:length]) * ops.cast(mask[0], "float32")[..., None]
        pairs = ops.reshape(a[:, :, None] * b[:, None], (-1, length * ops.shape(b)[1], 3))
        return ops.mean(pairs, axis=1) + ops.sum(a[:, : length // 2], axis=1) / length**0.5

    def compute_output_shape(self, shapes):
        return shapes[0][0], 3

    def compute_mask(self, inputs, mask=None):
        return None


@pytest.mark.parametrize("lengths", [(3, 1), (32, 70)])
def test_open_lengths_and_masks(tmp_path, lengths):
    inputs = {name: keras.Input((None,), dtype="int32") for name in "ab"}
    embedded = [layers.Embedding(9, 3, mask_zero=True)(inputs[name]) for name in "ab"]
    model = keras.Model(inputs, Positions()(embedded))
    model.compile(keras.optimizers.Adam(Falling()), "mse")
    compare(tmp_path, model, dict(zip("ab", map(ids, lengths), strict=True)), numbers(3))


@registered
def contrastive(truth, guess):
    places = ops.arange(ops.shape(guess)[0])
    return ops.sparse_categorical_crossentropy(places, guess @ truth.T, from_logits=True)


@registered
class Controlled(layers.Layer):
    """A branch, loops, a gradient rule, and a look at the neighbouring row."""

    def call(self, x):
        @ops.custom_gradient
        def steep(x):
            return ops.tanh(x), lambda upstream: 2 * upstream * ops.cos(x)

        x = ops.cond(ops.sum(x) > 0, lambda: steep(x), lambda: -x)
        x = ops.scan(lambda h, c: (ops.sin(h) + c, None), x, ops.linspace(0, 1, 3))[0]
        halved = ops.while_loop(lambda n: n > 1, lambda n: n / 2, ops.stop_gradient(ops.max(x)))
        return x * halved + ops.roll(x, 1, axis=0)

    def compute_output_shape(self, shape):
        return shape


def test_control_flow_and_the_whole_batch(tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3), Controlled()])
    model.compile("sgd", contrastive)
    compare(tmp_path, model, numbers(4), numbers(3))


@registered
class Reader(keras.Model):
    """Subclassed, with a tied embedding, LoRA, a metric, and a loss that needs no targets."""

    def __init__(self, **options):
        super().__init__(**options)
        self.words, self.mix = layers.Embedding(9, 4), layers.Dense(4, lora_rank=2)
        self.memory = layers.GRU(4, return_sequences=True)
        self.spread = keras.metrics.Mean(name="spread")

    def call(self, words):
        return self.mix(self.memory(self.words(words))) @ ops.transpose(self.words.embeddings)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        self.spread.update_state(ops.std(y_pred, axis=(1, 2)))
        return ops.mean(ops.sparse_categorical_crossentropy(x[:, 1:], y_pred[:, :-1], True))


def test_subclassed_model_with_compute_loss_at_another_length(tmp_path):
    model = Reader()
    model(ids(5))
    model.compile(keras.optimizers.Adam(0.05))
    compare(tmp_path, model, ids(12), None)


def test_a_sample_fixes_what_cannot_stay_open(tmp_path):
    @registered
    def running_sum(x):
        return sum(x[:, i] * i for i in range(x.shape[1]))

    model = keras.Sequential(
        [keras.Input((None, 2)), layers.Dense(2), layers.Lambda(running_sum, output_shape=(2,))]
    )
    model.compile("sgd", "mae")
    with pytest.raises(ValueError, match=r"other op calls at each length.*sample="):
        keras_cohort.save(model, tmp_path / "model.keras")
    assert not list(tmp_path.iterdir())
    compare(tmp_path, model, numbers(5, 2), numbers(2), sample=numbers(5, 2))


def test_own_train_step_is_refused_and_the_file_predicts(tmp_path):
    class Own(keras.Sequential):
        def train_step(self, data):
            return {}

    model = Own([keras.Input((4,)), layers.Dense(2)])
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="train_step is not saved"):
        keras_cohort.save(model, tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x=numbers(4), y=numbers(2))
    succeed(tmp_path, "predict model.keras --data data.npz --output p.npy")
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), model(numbers(4)), 1e-4, 1e-5)
    refusal = command(tmp_path, "train model.keras --data data.npz --output out.keras")
    assert refusal.returncode == 1 and "own train_step" in refusal.stderr
