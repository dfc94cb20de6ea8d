"""The file layer and the command against gcp-storage-emulator."""

import io
import os
import random
import urllib.request

import numpy as np
from loopback import BUILD, emulator, files, main, names, refusal, run


def download(name):
    with urllib.request.urlopen(f"{os.environ['STORAGE_EMULATOR_HOST']}/b1/{name}") as reply:
        return reply.read()


def test_files_of_each_size_go_there_and_back(folder):
    with emulator("b1"):
        for size in 0, 1, 8 << 20, (8 << 20) + 1, 16 << 20:
            data = random.Random(size).randbytes(size)
            (folder / "x").write_bytes(data)
            files("copy", folder / "x", "gs://b1/d/x")
            assert download("d/x") == data
            files("copy", "gs://b1/d/x", folder / "y")
            assert (folder / "y").read_bytes() == data
            assert files("inspect", "gs://b1/d/x") == f"file {size}".encode()


def test_a_bucket_acts_as_a_folder_does(folder):
    (folder / "x").write_bytes(b"x")
    with emulator("b1"):
        for root in f"{folder}/top", "gs://b1/top":
            files("make", f"{root}/sub/deep")
            for name in "b 2", "a+1", ".hidden", "[c]", "sub/a3", "sub/deep/a4":
                files("check", f"{root}/{name}")
                files("copy", folder / "x", f"{root}/{name}")
            assert names("list", root) == ["[c]", "a+1", "b 2"]
            assert names("folders", root) == ["sub"]
            assert names("glob", f"{root}/*") == [f"{root}/{n}" for n in ["[c]", "a+1", "b 2"]]
            assert names("glob", f"{root}/*/a?") == [f"{root}/sub/a3"]
            assert names("glob", f"{root}/[c]") == [f"{root}/[c]"]
            assert files("inspect", f"{root}/sub") == b"folder 0"
            for _ in range(2):
                files("remove", f"{root}/a+1")
                assert files("inspect", f"{root}/a+1") == b"missing 0"
        assert "No such file or bucket" in refusal("copy", folder / "x", "gs://b2/x")


def test_the_command_reads_and_writes_models_and_data(folder):
    numbers = np.random.default_rng(0)
    x, y = numbers.integers(0, 256, (900, 28, 28), np.uint8), numbers.integers(0, 10, 900)
    np.savez(folder / "data.npz", x=x, y=y)
    with emulator("b1") as store:
        store("b1", "data.npz", (folder / "data.npz").read_bytes())
        for root in folder, "gs://b1":
            data = ["--data", f"{root}/data.npz", "--output"]
            history = ["--epochs", 2, "--history", f"{root}/history.json"]
            run(BUILD / "cohort", "train", "mlp", *history, *data, f"{root}/model.keras")
            run(BUILD / "cohort", "predict", f"{root}/model.keras", *data, f"{root}/p.npy")
        assert download("history.json").count(b'"loss"') == 2
        wanted = np.load(folder / "p.npy")
        assert np.array_equal(np.load(io.BytesIO(download("p.npy"))), wanted)
        web = f"{os.environ['STORAGE_EMULATOR_HOST']}/b1"
        data = ["--data", f"{web}/data.npz", "--output", folder / "web.npy"]
        run(BUILD / "cohort", "predict", f"{web}/model.keras?signature=1", *data)
        assert np.array_equal(np.load(folder / "web.npy"), wanted)


def test_a_signed_address_shows_in_no_output(folder):
    from PIL import Image

    Image.new("L", (28, 28)).save(folder / "a.png")
    x = np.zeros((2, 28, 28), np.uint8)
    np.savez(folder / "a.npz", x_train=x, y_train=[0, 1], x_test=x, y_test=[0, 1])
    cohort, model = BUILD / "cohort", folder / "a.keras"
    run(cohort, "train", "mlp", "--data", folder / "a.npz", "--output", model)
    with emulator("b1") as store:
        signed = {}
        for path in folder.iterdir():
            store("b1", path.name, path.read_bytes())
            host = os.environ["STORAGE_EMULATOR_HOST"].replace("//", "//me:SECRET@")
            signed[path.suffix] = f"{host}/b1/{path.name}?signature=SECRET"
        for words in (
            ["train", signed[".keras"], "--data", signed[".npz"]],
            ["predict", model, "--data", signed[".png"], "--output", folder / "p.csv"],
            ["evaluate", model, "--data", signed[".npz"]],
            ["data", "dump", signed[".png"]],
        ):
            done = run(cohort, *words)
            assert "SECRET" not in done.stdout.decode() + done.stderr, words
    assert "/b1/a.png," in (answers := (folder / "p.csv").read_text()) and "SECRET" not in answers


def test_the_command_converts_and_reads_tables_in_a_bucket(_):
    with emulator("b1") as store:
        store("b1", "sheets/part-1.csv", b"n;kind\r\n1,5;fig\r\n")
        store("b1", "sheets/part-2.csv", b"kind,n\nplum,2.5\n")
        run(BUILD / "cohort", "data", "convert", "gs://b1/sheets", "--output", "gs://b1/out/rows")
        again = ["data", "convert", "gs://b1/out/rows", "--output", "gs://b1/out/rows"]
        assert "is there already" in run(BUILD / "cohort", *again, status=1).stderr
        for path in "gs://b1/sheets/part-*", "gs://b1/out", "gs://b1/out/rows":
            summary = run(BUILD / "cohort", "data", "info", path).stdout
            assert b"1.5 to 2.5" in summary and b"fig (1), plum (1)" in summary
        web = f"{os.environ['STORAGE_EMULATOR_HOST']}/b1/sheets/part-1.csv?token=secret"
        assert run(BUILD / "cohort", "data", "dump", web).stdout.startswith(b'{"n": [1.5]')


main()
