import keras_cohort  # noqa: F401  (before any test imports Keras)
