"""Hides TensorFlow, which the back end does not need and Keras takes seconds to import."""

raise ImportError("TensorFlow is hidden from this test")
