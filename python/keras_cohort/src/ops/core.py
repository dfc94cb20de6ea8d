"""The ops that Keras calls core."""

from keras_cohort.src.convert import cast, convert_to_numpy, convert_to_tensor, is_tensor
from keras_cohort.src.gradients import custom_gradient, grad, remat, stop_gradient
from keras_cohort.src.ops.control import (
    associative_scan,
    cond,
    fori_loop,
    map,
    scan,
    switch,
    vectorized_map,
    while_loop,
)
from keras_cohort.src.ops.numpy.shapes import shape, unstack
from keras_cohort.src.ops.updates import scatter, scatter_update, slice, slice_update

__all__ = [
    "associative_scan",
    "cast",
    "cond",
    "convert_to_numpy",
    "convert_to_tensor",
    "custom_gradient",
    "fori_loop",
    "grad",
    "is_tensor",
    "map",
    "remat",
    "scan",
    "scatter",
    "scatter_update",
    "shape",
    "slice",
    "slice_update",
    "stop_gradient",
    "switch",
    "unstack",
    "vectorized_map",
    "while_loop",
]
