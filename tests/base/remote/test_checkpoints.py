"""Checkpoints and logs in a bucket."""

import random
import struct
import subprocess
import time

from faulty_server import Server
from loopback import BUILD, emulator, files, main, names, run


def training(folder):
    """Write a few images, and return the words that train on them."""
    pixels = random.Random(0).randbytes(40 * 28 * 28)
    (folder / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 40, 28, 28) + pixels)
    labels = struct.pack(">2I", 0x801, 40) + bytes(range(10)) * 4
    (folder / "train-labels-idx1-ubyte").write_bytes(labels)
    return BUILD / "cohort", "train", "mlp", "--data", folder, "--quiet"


def test_a_run_resumes_from_a_bucket(folder):
    train = training(folder)
    run(*train, "--epochs", 5, "--csv-log", folder / "whole.csv")
    saved = "--checkpoint-dir", "gs://b/run", "--checkpoint-keep", 2
    logs = "--csv-log", "gs://b/log.csv", "--log-dir", "gs://b/logs"
    with emulator("b") as store:
        store("b", "run/notes.txt", b"someone else's")
        run(*train, *saved, *logs, "--epochs", 3, "--checkpoint-memory", 0)
        store("b", "run/checkpoint-000003-step-6.safetensors", b"damaged")
        said = run(*train, *saved, *logs, "--epochs", 5).stderr
        assert "step-6.safetensors is damaged" in said
        assert "after step 4" in said
        assert files("read", "gs://b/log.csv", 0, 9999) == (folder / "whole.csv").read_bytes()
        assert len(names("list", "gs://b/logs/train")) == 2
        assert names("list", "gs://b/run") == [
            "checkpoint-000003-step-6.safetensors",
            "checkpoint-000005-step-8.safetensors",
            "checkpoint-000006-step-10.safetensors",
            "notes.txt",
        ]


def test_a_run_follows_its_data_into_a_bucket_and_back(folder):
    command = training(folder)[:-3]
    run(command[0], "data", "convert", folder, "--output", folder / "rows")
    shard = folder / "rows-00000.tfrecord"
    train = *command, "--no-output", "--checkpoint-dir", folder / "run", "--data"
    run(*train, shard, "--epochs", 1)
    with emulator("b") as store:
        store("b", "moved", shard.read_bytes())
        assert "after step 2" in run(*train, "gs://b/moved", "--epochs", 2).stderr
    assert "after step 4" in run(*train, shard, "--epochs", 3).stderr


def test_a_later_run_takes_the_folder_over(folder):
    train = *training(folder), "--checkpoint-dir", "gs://b/run", "--checkpoint-keep", 9999
    with emulator("b") as store:
        store("b", "run/notes.txt", b"so that the folder can be listed")
        words = [str(word) for word in (*train, "--epochs", 9999)]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as first:
            try:
                while first.poll() is None and len(names("list", "gs://b/run")) < 2:
                    time.sleep(0.02)
                run(*train)
                assert "another run has taken over" in first.communicate(timeout=60)[1]
            finally:
                first.kill()
        assert first.returncode == 1


def test_a_last_checkpoint_that_cannot_be_uploaded_stays_here(folder):
    train = *training(folder), "--epochs", 2
    with Server() as server:
        server.faults = iter(lambda: 403 if "step-4" in server.requests[-1][1] else None, 0)
        output = "--output", folder / "trained.keras"
        said = run(
            *train, *output, "--checkpoint-dir", "gs://b/run", status=1, TMPDIR=folder
        ).stderr
    [copy] = folder.glob("cohort-checkpoint-*")
    assert f"the checkpoint is in {copy} instead" in said
    assert (folder / "trained.keras").exists()
    assert "after step 4" in run(*train, *output, "--checkpoint-dir", copy).stderr


if __name__ == "__main__":
    main()
