"""What a user of the package does, in the folder that is named first."""

import ctypes
import sys
from pathlib import Path

import keras_cohort

# isort: split
import keras
import numpy as np
from PIL import Image

assert Path(keras_cohort.__file__).is_relative_to(sys.prefix), keras_cohort.__file__
folder = Path(sys.argv[1])

# One image for each codec, which the command then has to load.
for label, ending in enumerate(["jpg", "png", "webp", "gif"]):
    (folder / "photos" / ending).mkdir(parents=True)
    for i in range(3):
        Image.new("RGB", (8, 8), (60 * label, i, 0)).save(folder / f"photos/{ending}/{i}.{ending}")

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).standard_normal((256, 2)).astype("float32")
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1), "mse")
losses = model.fit(x, x @ [2, -1], epochs=5, verbose=0).history["loss"]
assert losses[-1] < 1e-3 < losses[0], losses
model.save(folder / "model.keras")

# The other libraries that are loaded on first use must load too.
for name in "curl", "crypto", "zmq", "farmhash", "highwayhash":
    ctypes.CDLL(str(Path(keras_cohort.__file__).parent / f"native/libcohort-{name}.so"))
print("learned")
