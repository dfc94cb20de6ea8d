"""keras.ops.image."""

from keras_cohort.src.ops.missing import refusing

__getattr__ = refusing("image")
