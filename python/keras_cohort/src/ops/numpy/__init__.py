"""keras.ops.numpy, by topic."""

from keras_cohort.src.ops.missing import refusing
from keras_cohort.src.ops.numpy.arithmetic import *
from keras_cohort.src.ops.numpy.creation import *
from keras_cohort.src.ops.numpy.functions import *
from keras_cohort.src.ops.numpy.indexing import *
from keras_cohort.src.ops.numpy.logic import *
from keras_cohort.src.ops.numpy.products import *
from keras_cohort.src.ops.numpy.reductions import *
from keras_cohort.src.ops.numpy.shapes import *
from keras_cohort.src.ops.numpy.special import *
from keras_cohort.src.ops.numpy.statistics import *

__getattr__ = refusing("numpy")
