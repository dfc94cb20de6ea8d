"""One epoch of MNIST from TFRecord shards, on disk and in a bucket."""

import itertools
import json
import os
import struct
import sys
from pathlib import Path

from loopback import BUILD, emulator, main, run

MNIST = Path(os.environ.get("COHORT_REFERENCE_DIR", "")) / "data/mnist"
if not MNIST.is_dir():
    print("COHORT_REFERENCE_DIR has no data/mnist")
    sys.exit(77)


def convert(split, prefix):
    run(BUILD / "cohort", "data", "convert", MNIST, "--split", split, "--output", prefix)


def training_shards(folder):
    """All of MNIST fits one shard of the usual size, so it is cut in six."""
    convert("train", folder / "whole")
    data, starts = (folder / "whole-00000.tfrecord").read_bytes(), [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + 16 + struct.unpack_from("<Q", data, starts[-1])[0])
    cuts = enumerate(itertools.pairwise(starts[::10000]))
    return {f"train-{i}.tfrecord": data[first:end] for i, (first, end) in cuts}


def accuracy_from(root):
    convert("test", f"{root}/test")
    model = f"{root}/model.keras"
    # By default only local files are shuffled by position, which gives another order.
    flags = ["--data", f"{root}/train-*", "--shuffle-buffer", "60000", "--output", model]
    run(BUILD / "cohort", "train", "small-cnn", *flags)
    done = run(BUILD / "cohort", "evaluate", model, "--data", f"{root}/test-*", "--json")
    print(root, done.stdout.decode().strip())
    return json.loads(done.stdout)["accuracy"]


def test_small_cnn_learns_from_shards(folder):
    with emulator("b1") as store:
        for name, data in training_shards(folder).items():
            (folder / name).write_bytes(data)
            store("b1", f"mnist/{name}", data)
        assert accuracy_from("gs://b1/mnist") == accuracy_from(folder) > 0.97


main()
