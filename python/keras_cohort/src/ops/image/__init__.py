"""keras.ops.image, by topic."""

from keras_cohort.src.ops.image.pixels import *
from keras_cohort.src.ops.image.resizing import *
from keras_cohort.src.ops.image.warping import *
from keras_cohort.src.ops.missing import refusing

__getattr__ = refusing("image")
