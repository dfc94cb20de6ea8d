"""The C API as Python sees it. Nothing here knows Keras."""
