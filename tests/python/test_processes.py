"""One script in several processes is one run, of which the chief alone prints and writes."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

SCRIPT = """
import contextlib, hashlib, os, pathlib, sys, warnings
import keras_cohort
import keras, numpy as np
from keras import layers, ops

warnings.simplefilter("ignore")
keras.utils.set_random_seed(1)
if "data_parallel" in sys.argv:
    keras.distribution.set_distribution(keras.distribution.DataParallel())
x = np.random.default_rng(0).standard_normal((30, 4)).astype("f4")

class Noisy(keras.utils.PyDataset):
    def __len__(self):
        return 3
    def __getitem__(self, index):
        noise = np.random.default_rng(keras_cohort.get_strategy().worker_index).random(4)
        return x[10 * index : 10 * index + 10] + noise, x[10 * index : 10 * index + 10]

class StopOnTheLast(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        strategy = self.model.distribute_strategy
        self.model.stop_training = epoch == 1 and strategy.worker_index == strategy.num_workers - 1

def pairwise(truth, guess):
    return ops.mean(ops.square(guess @ guess.T - truth @ truth.T))

model = keras.Sequential([keras.Input((4,)), layers.Dense(6), layers.Dropout(0.2), layers.Dense(4)])
model.summary()
model.compile("adam", "mse")
callbacks = [
    keras.callbacks.CSVLogger("log.csv", append=True),
    keras_cohort.Checkpoints("run"),
    StopOnTheLast(),
]
model.fit(Noisy(), epochs=5, verbose=2, callbacks=callbacks)
model.compile("sgd", pairwise)
for stop in ([keras.callbacks.LambdaCallback(on_epoch_begin=lambda i, _: 1 / (i - 1))], []):
    with contextlib.suppress(ZeroDivisionError):
        backup = keras.callbacks.BackupAndRestore("backup")
        assert model.fit(x, x, 7, 3, verbose=0, callbacks=[backup, *stop]).epoch == [1, 2]
model.compile("sgd", "mse", run_eagerly=True)
model.fit(x, x, batch_size=16, verbose=0)
model.save("model.keras")
model.save_weights(f"{os.getpid()}.weights.h5")
predictions = keras.saving.load_model("model.keras").predict(x, verbose=0)
pathlib.Path(f"{os.getpid()}.digest").write_text(hashlib.sha256(predictions).hexdigest())
"""


def run(folder, processes, launcher=(), arguments=(), settings=({},)):
    """Checks what was printed and written, and gives the digests of the processes' predictions."""
    command = [*launcher, sys.executable, "-c", SCRIPT, *arguments]
    environment = os.environ | {"COHORT_REPLICAS": "4"}
    started = [
        subprocess.Popen(command, cwd=folder, env=environment | each, stdout=subprocess.PIPE)
        for each in settings
    ]
    try:
        printed = b"".join(each.communicate(timeout=600)[0] for each in started).decode()
    finally:
        for each in started:
            each.terminate()
    assert [each.returncode for each in started] == [0] * len(started)
    assert [printed.count(text) for text in ("Total params", "Epoch 2/", "Epoch 3/")] == [1, 1, 0]
    assert len((folder / "log.csv").read_text().splitlines()) == 3
    assert len(list(folder.glob("*.h5"))) == 1
    digests = [path.read_text() for path in folder.glob("*.digest")]
    assert len(digests) == processes
    return set(digests)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run(tmp_path_factory.mktemp("alone"), 1)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_mpirun_with_data_parallel(tmp_path, alone):
    assert run(tmp_path, 3, ("mpirun", "-n", "3"), ["data_parallel"]) == alone


def test_tf_config(tmp_path, alone):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    assert run(tmp_path, 2, settings=[{"TF_CONFIG": json.dumps(task)} for task in tasks]) == alone
