"""keras.ops.nn, by topic."""

from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.ops.nn.activations import *
from keras_cohort.src.ops.nn.attention import *
from keras_cohort.src.ops.nn.ctc import *
from keras_cohort.src.ops.nn.losses import *
from keras_cohort.src.ops.nn.normalization import *
from keras_cohort.src.ops.nn.patches import *
from keras_cohort.src.ops.nn.windows import *

__getattr__ = refusing("nn")
