"""The composed ops against NumPy and SciPy, and their gradients against finite differences."""

import colorsys
import copy
import functools
import itertools

import keras
import numpy as np
import pytest
from keras import ops
from scipy import ndimage, special, stats

import keras_cohort

STRATEGY = keras_cohort.MirroredStrategy(replicas=1)
RNG = np.random.default_rng(0)
A, B = RNG.uniform(-0.9, 0.9, (2, 4, 4)).astype("f4")
CUBE = RNG.standard_normal((2, 3, 4)).astype("f4")
IDS = np.array([[3, 0, -1], [2, 2, 1]], "i4")

# Each runs with `xp` as keras.ops and as NumPy.
LIKE_NUMPY = """
xp.arcsin(a) + xp.arccos(a) + xp.arctan(a) + xp.arctanh(a) + xp.arcsinh(a) + xp.arccosh(a + 2)
xp.sinh(a) * xp.cosh(a) * xp.tan(a) * xp.sinc(a) * xp.i0(3 * a) * xp.logaddexp(a, B)
xp.power(a, 3) + xp.power(abs(a), B) + xp.power(IDS[0, 0], IDS[1, 0]) + xp.ldexp(a, IDS[0, 0])
xp.quantile(a, [0.1, 0.7], axis=1, keepdims=True) + xp.median(a)
xp.searchsorted(xp.sort(a[0]), a, side="right") + xp.digitize(a, [0.5, 0.0, -0.5])
xp.take_along_axis(a[:2], IDS, 1) + xp.take(a, IDS) + a[IDS, IDS[0]]
(a[None] * CUBE[:, :1])[[1, 0], ::-2, None, [3, 1]]
xp.pad(a, [(1, 2), (3, 0)], "reflect") + xp.pad(a, [(2, 1), (0, 3)], constant_values=2)
xp.roll(xp.rot90(a, 3), (1, -2), (0, 1)) + xp.triu(a, 1) + xp.diag(a[0, 1:], -1) + xp.trace(a, 1)
xp.tile(a, (2, 1, 2))[0, :, 1:7] + xp.repeat(a, [1, 0, 2, 3], 1)
xp.kron(a[:2], B[:, :3]) + xp.outer(xp.ravel(a[:2]), xp.ravel(a[1:]))
xp.tensordot(CUBE, a, ([2], [1])) + xp.dot(CUBE, a) + xp.inner(CUBE, a)
xp.cross(a[:, :3], B[:, :3]) + xp.diff(a) + xp.vander(a[0], 3) + xp.cumprod(a, 0)[:, 1:]
xp.linalg.solve(a, B) + xp.linalg.inv(a) + xp.linalg.det(a) + xp.linalg.matrix_power(a, 3)
xp.linalg.cholesky(a @ a.T + np.eye(4, dtype="f4")) + xp.linalg.norm(a, 1) + xp.linalg.norm(a, 3, 0)
xp.linspace(a[0], B[0], 5) + xp.trapezoid(a, B[0]) + xp.average(a, 0, abs(B[0])) + xp.std(a, 1)
"""


def with_kernel(op, shape, **options):
    kernel = RNG.standard_normal(shape).astype("f4")
    return lambda x: op(x, kernel, **options), kernel


def check(function, expected, x):
    np.testing.assert_allclose(function(ops.array(x)), expected, rtol=2e-4, atol=2e-5)
    np.testing.assert_allclose(STRATEGY.run(function, (x,)), expected, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("formula", LIKE_NUMPY.strip().splitlines())
def test_like_numpy(formula):
    def run(xp, a):
        return eval(formula, globals() | {"xp": xp, "a": a})

    exact = A.astype("f8")
    check(lambda a: run(ops, a), run(np, exact), A)
    if "searchsorted" not in formula:
        direction = np.random.default_rng(1).standard_normal(A.shape)
        change = np.sum(run(np, exact + 1e-6 * direction) - run(np, exact - 1e-6 * direction))
        slope = np.sum(np.asarray(ops.grad(lambda a: run(ops, a))(A)) * direction)
        assert slope == pytest.approx(change / 2e-6, rel=2e-3, abs=1e-3)


def test_special_functions():
    x = np.linspace(-4, 9, 53, dtype="f4")
    np.testing.assert_allclose(ops.erfc(x), special.erfc(x.astype("f8")), rtol=2e-5)
    x = np.array([-1, -0.999999, -0.5, 0, 1e-4, 0.3, 0.99, 1], "f4")
    np.testing.assert_allclose(ops.erfinv(x), special.erfinv(x.astype("f8")), rtol=2e-5)
    a, x = np.array([[0.1], [1], [7.5], [60]], "f4"), np.array([0, 0.3, 2, 9, 58, 64, np.inf], "f4")
    np.testing.assert_allclose(ops.gammainc(a, x), special.gammainc(a, x), atol=5e-5)


def test_volumes():
    x = RNG.standard_normal((2, 5, 4, 4, 1)).astype("f4")
    conv, kernel = with_kernel(ops.conv, (3, 3, 3, 1, 1), strides=(2, 1, 1), padding="same")
    expected = ndimage.correlate(x, kernel[None, ..., 0], mode="constant")[:, ::2]
    check(conv, expected, x)
    check(lambda x: ops.max_pool(x, 2), x[:, :4].reshape(2, 2, 2, 2, 2, 2, 2, 1).max((2, 4, 6)), x)
    # A transposed convolution is the gradient of a convolution.
    y = RNG.standard_normal((2, 2, 2, 2, 1)).astype("f4")
    slope = ops.grad(lambda x: ops.conv(x, kernel, 2, "same") * y)(x[:, :4])
    check(lambda y: ops.conv_transpose(y, kernel, 2, "same"), slope, y)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", ["constant", "nearest", "wrap", "mirror", "reflect"])
def test_reading_between_pixels(order, mode):
    places = RNG.uniform(-6, 9, (2, 40)).astype("f4")
    theirs = f"grid-{mode}" if mode in ("constant", "wrap") else mode
    expected = ndimage.map_coordinates(A, places, order=order, mode=theirs, cval=2)
    check(lambda a: ops.image.map_coordinates(a, places, order, mode, 2), expected, A)


def test_images():
    x = RNG.random((1, 4, 6, 3), "f4")
    zoomed = ndimage.zoom(x, (1, 2, 1.5, 1), order=1, mode="nearest", grid_mode=True)
    check(lambda x: ops.image.resize(x, (8, 9)), zoomed, x)
    hsv = np.apply_along_axis(lambda rgb: colorsys.rgb_to_hsv(*rgb), 3, x)
    check(ops.image.rgb_to_hsv, hsv, x)
    check(ops.image.hsv_to_rgb, x, hsv.astype("f4"))
    corners = np.array([[0, 0], [5, 0], [0, 3], [5, 3]], "f4")
    mirrored = corners[[1, 0, 3, 2]]
    check(lambda x: ops.image.perspective_transform(x, corners, mirrored), x[:, :, ::-1], x)


def test_ctc_against_all_alignments():
    logits = RNG.standard_normal((1, 4, 3)).astype("f4")
    chances, totals = special.softmax(logits[0], 1), {}
    for path in itertools.product(range(3), repeat=4):
        labels = tuple(label for label, _ in itertools.groupby(path) if label)
        totals[labels] = totals.get(labels, 0) + chances[range(4), path].prod()
    for labels in [(1, 1), (2, 1), (2,)]:
        target = np.array([[*labels, 0, 0][:3]])
        loss = functools.partial(
            ops.ctc_loss, target, target_length=[len(labels)], output_length=[4]
        )
        check(loss, [-np.log(totals[labels])], logits)
    best = max(totals, key=totals.get)
    assert ops.ctc_decode(logits, [4], "beam_search")[0].tolist() == [[[*best, -1, -1, -1, -1][:4]]]


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("gamma", (0.4,), stats.gamma(0.4)),
        ("gamma", (7.0,), stats.gamma(7)),
        ("beta", (0.5, 3.0), stats.beta(0.5, 3)),
        ("binomial", (37, 0.2), stats.binom(37, 0.2)),
    ],
)
def test_distributions(name, parameters, law):
    drawn = np.asarray(getattr(keras.random, name)((8000,), *parameters, seed=3))
    for point in law.ppf([0.05, 0.3, 0.6, 0.95]):
        assert np.mean(drawn <= point) == pytest.approx(law.cdf(point), abs=0.02)


def test_products_with_a_transposed_matrix():
    table = RNG.standard_normal((300, 256)).astype("f4")
    matrix, x = ops.array(table), table[:2]
    earlier = matrix.T
    with keras_cohort.GradientTape() as tape:
        cut, whole = ops.matmul(x, earlier), ops.matmul(x, matrix.T)
    for product in (cut, whole, ops.matmul(x, earlier), STRATEGY.run(lambda x: x @ earlier, (x,))):
        np.testing.assert_allclose(product, x @ table.T, rtol=1e-4, atol=1e-3)
    assert tape.gradient(cut, matrix) is None
    np.testing.assert_allclose(tape.gradient(whole, matrix), [x.sum(0)] * 300, rtol=1e-5)
    np.testing.assert_array_equal(copy.deepcopy(earlier), table.T)
