"""Keras's own layers, losses, metrics and optimizers are split by rows, and give the results that
they give op by op."""

# ruff: noqa: PLW0108  (each entry of a table makes its layer anew)

import inspect

import keras
import numpy as np
import pytest
from keras import layers as kl

import keras_cohort

pytestmark = pytest.mark.filterwarnings("error:.*whole batch")
STRATEGY = keras_cohort.MirroredStrategy(replicas=3)
RNG = np.random.default_rng(0)
SCORES = RNG.dirichlet(np.ones(4), 7).astype("f4")
LABELS = RNG.integers(0, 4, 7).astype("i4")
WEIGHTS = RNG.uniform(0.5, 2, 7).astype("f4")


def classes_of(module, base, left_out):
    found = inspect.getmembers(module, lambda x: inspect.isclass(x) and issubclass(x, base))
    return [name for name, _ in found if name not in left_out.split()]


def assert_same(ours, right):
    for a, b in zip(keras.tree.flatten(ours), keras.tree.flatten(right), strict=True):
        assert (a is None) == (b is None)
        if a is not None:
            np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-4)


def compare(make, *arguments):
    """`make` gives a function, which is called twice so that what it assigns counts too."""
    results = []
    for run in (lambda f, x: f(*map(keras.ops.convert_to_tensor, x)), STRATEGY.run):
        keras.utils.set_random_seed(1)
        function = make()
        results.append([run(function, arguments) for _ in range(2)])
    assert_same(*results)


def truth_for(name):
    return LABELS if name.startswith("Sparse") else np.eye(4, dtype="f4")[LABELS]


# Circle compares all pairs of rows, and CTC has inputs of its own.
@pytest.mark.parametrize("name", classes_of(keras.losses, keras.Loss, "Loss Circle CTC"))
def test_loss(name):
    loss = getattr(keras.losses, name)()
    truth = LABELS if "Generalized" in name else truth_for(name)
    weights = () if name in ("Dice", "Tversky") else (WEIGHTS,)
    compare(lambda: lambda *x: (loss(*x), keras.ops.grad(loss, 1)(*x)), truth, SCORES, *weights)


METRIC_ARGUMENTS = {"At": (0.5,), "Mean": (), "MeanIoU": (4,), "Binary": (), "IoU": (4, [0, 2])}


@pytest.mark.parametrize(
    "name", classes_of(keras.metrics, keras.Metric, "Metric Mean Sum MeanMetricWrapper")
)
def test_metric(name):
    arguments = next((given for part, given in METRIC_ARGUMENTS.items() if part in name), ())
    arguments = (4,) if name.endswith("MeanIoU") else arguments

    def make():
        metric = getattr(keras.metrics, name)(*arguments)
        return lambda truth, guess: metric(truth, guess)

    compare(make, truth_for(name), SCORES)


@pytest.mark.parametrize(
    "name", classes_of(keras.optimizers, keras.Optimizer, "Optimizer MultiOptimizer")
)
def test_optimizer(name):
    def make():
        arguments = [keras.optimizers.SGD()] if name == "LossScaleOptimizer" else []
        optimizer, layer = getattr(keras.optimizers, name)(*arguments), kl.Dense(3)

        def step(x):
            with keras_cohort.GradientTape() as tape:
                loss = optimizer.scale_loss(keras.ops.mean(keras.ops.sin(layer(x))))
            optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)
            return [weight.value for weight in layer.weights]

        return step

    compare(make, SCORES)


def twice(layer, **options):
    return lambda x, training: layer(x, x, training=training, **options)


def listed(layer):
    return lambda x, training: layer([x, x * x], training=training)


LAYERS = {
    (5, 6): [
        lambda: twice(kl.MultiHeadAttention(2, 3, dropout=0.2), use_causal_mask=True),
        lambda: twice(kl.GroupQueryAttention(3, 4, 2)),
        lambda: listed(kl.Attention(dropout=0.2)),
        lambda: listed(kl.AdditiveAttention()),
        lambda: listed(kl.Dot(2, normalize=True)),
        lambda: listed(kl.Maximum()),
        lambda: kl.Bidirectional(kl.LSTM(3, dropout=0.2, return_sequences=True)),
        lambda: kl.GRU(3, recurrent_dropout=0.2, reset_after=False),
        lambda: kl.TimeDistributed(kl.Dense(2)),
        lambda: kl.Conv1D(3, 2, padding="causal", dilation_rate=2),
        lambda: kl.Conv1DTranspose(3, 3, 2, "same"),
        lambda: kl.SeparableConv1D(3, 2),
        lambda: kl.UpSampling1D(),
        lambda: kl.EinsumDense("abc,cd->abd", (5, 2), bias_axes="d"),
        lambda: kl.SpatialDropout1D(0.3),
        lambda: kl.AlphaDropout(0.3),
        lambda: kl.GaussianNoise(0.3),
        lambda: kl.GaussianDropout(0.3),
        lambda: kl.PReLU("ones"),
        lambda: kl.RMSNormalization(),
        lambda: kl.UnitNormalization(),
        lambda: kl.SpectralNormalization(kl.Dense(3)),
        lambda: keras.Sequential(
            [kl.Masking(), kl.BatchNormalization(), kl.GlobalAveragePooling1D()]
        ),
    ],
    (6, 6, 3): [
        lambda: kl.GroupNormalization(3),
        lambda: kl.LayerNormalization((1, 3)),
        lambda: kl.BatchNormalization(1, renorm=True),
        lambda: kl.DepthwiseConv2D(3, 2, "same", 2),
        lambda: kl.Conv2D(2, 2, data_format="channels_first"),
        lambda: kl.ConvLSTM1D(2, 3),
        lambda: kl.AveragePooling2D(3, 2, "same"),
        lambda: kl.AdaptiveAveragePooling2D(4),
        lambda: kl.UpSampling2D(interpolation="bilinear"),
        lambda: kl.UpSampling2D(),
        lambda: kl.ZeroPadding2D(),
        lambda: kl.Flatten(),
        lambda: kl.Resizing(4, 9),
        lambda: kl.CenterCrop(4, 4),
        lambda: kl.RandomFlip(),
        lambda: kl.RandomRotation(0.2),
        lambda: kl.RandomZoom(0.2),
        lambda: kl.RandomTranslation(0.2, 0.2),
        lambda: kl.RandomContrast(0.2),
        lambda: kl.RandomBrightness(0.001, (-9, 9)),
        lambda: kl.RandomCrop(4, 4),
    ],
    (4, 4, 4, 2): [
        lambda: kl.Conv3DTranspose(2, 3, 2, "same"),
        lambda: kl.MaxPooling3D(),
        lambda: kl.UpSampling3D(),
    ],
}


@pytest.mark.parametrize(
    ("shape", "place"), [(shape, i) for shape, each in LAYERS.items() for i in range(len(each))]
)
def test_layer(shape, place):
    def make():
        layer = LAYERS[shape][place]()
        layer(x, training=False)

        def with_gradient(x):
            with keras_cohort.GradientTape() as tape:
                y = layer(x, training=True)
                loss = keras.ops.sin(y)
            return y, tape.gradient(loss, x)

        return with_gradient

    x = np.random.default_rng(1).standard_normal((7, *shape)).astype("f4")
    compare(make, x)
