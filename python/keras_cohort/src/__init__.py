"""What Keras imports as its back end."""

from keras.src.backend.common.name_scope import name_scope

from keras_cohort.src import distribution_lib, ops, random, rnn
from keras_cohort.src.devices import device_scope
from keras_cohort.src.shape_inference import compute_output_spec
from keras_cohort.src.variables import Variable

# With True, Keras would hand each batch's logs to another thread, which costs more than it saves.
IS_THREAD_SAFE = False
SUPPORTS_COMPLEX_DTYPES = False
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]
