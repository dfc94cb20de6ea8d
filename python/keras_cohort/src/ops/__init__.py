"""keras.ops, composed from the library's ops."""

from keras_cohort.src.ops import core, image, linalg, math, nn, numpy  # noqa: F401
from keras_cohort.src.ops.core import *
