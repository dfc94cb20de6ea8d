"""Folders that TensorFlow Datasets prepares here from local files, and downloads from loopback."""

import gzip
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import loopback  # It comes first, so that the libraries below see its environment.
import numpy as np

os.environ["NO_GCE_CHECK"] = "true"

import tensorflow_datasets as tfds
from faulty_server import Server
from jobs import ask, rows, rows_of, run_jobs
from PIL import Image

tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.disable_progress_bar()
WORK = tempfile.TemporaryDirectory()
DATA_DIR = Path(WORK.name) / "prepared"
kinds = tfds.features


class Pets(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.10.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="small"),)

    def _info(self):
        features = {
            "image": kinds.Image(shape=(6, 5, 3)),
            "photo": kinds.Image(),
            "label": kinds.ClassLabel(names=["cat", "big dog", "émeu"]),
            "id": np.int64,
            "flag": np.bool_,
            "note": kinds.Text(),
            "grid": kinds.Tensor(shape=(2, 3), dtype=np.float32),
            "packed": kinds.Tensor(shape=(4,), dtype=np.int32, encoding="bytes"),
            "tokens": kinds.Tensor(shape=(None,), dtype=np.int64),
            "objects": kinds.Sequence(
                {"kind": kinds.ClassLabel(names=["a", "b"]), "box": kinds.BBoxFeature()}
            ),
            "pair": kinds.Translation(["de", "en"]),
            "nested": kinds.Sequence(kinds.Sequence(np.int64)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=kinds.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(0, 50), "test": self._generate_examples(50, 57)}

    def _generate_examples(self, first, end):
        for i in range(first, end):
            numbers, path = np.random.default_rng(i), Path(WORK.name) / f"{i}.png"
            Image.fromarray(numbers.integers(0, 256, (4 + i % 3, 9, 3), np.uint8)).save(path)
            example = {
                "image": numbers.integers(0, 256, (6, 5, 3), np.uint8),
                "photo": path,
                "label": i % 3,
                "id": i,
                "flag": i % 2 == 0,
                "note": f"№{i}",
                "grid": numbers.random((2, 3), np.float32),
                "packed": numbers.integers(-99, 99, 4, np.int32),
                "tokens": np.arange(i % 4),
                "objects": [{"kind": "b", "box": kinds.BBox(0.0, 0.25, 0.5, 1.0)}] * (i % 3),
                "pair": {"de": "ja", "en": "yes"},
                "nested": [[1], [2, 3]],
            }
            yield i, example


BUILDER = Pets(data_dir=DATA_DIR)
BUILDER.download_and_prepare(
    download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
)


TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES += ["bool", "float16", "float32", "float64"]


def packed_row(i):
    values = {name: np.array([i, 0, 100 if "u" in name else -100], name) for name in TYPES}
    return {f"{name}-{how}": values[name] for name in TYPES for how in ("bytes", "zlib")} | {
        "open": np.full((i, 2), -i, np.int16),
        "any": np.full((2, i + 1), i / 2, np.float32),
        "steps": np.arange(2 * i + 2, dtype=np.int32).reshape(-1, 2),
        "class/label": i % 2,
    }


class Packed(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            f"{name}-{how}": kinds.Tensor(shape=(3,), dtype=np.dtype(name).type, encoding=how)
            for name in TYPES
            for how in ("bytes", "zlib")
        } | {
            "open": kinds.Tensor(shape=(None, 2), dtype=np.int16, encoding="zlib"),
            "any": kinds.Tensor(shape=(None, None), dtype=np.float32, encoding="bytes"),
            "steps": kinds.Sequence(kinds.Tensor(shape=(2,), dtype=np.int32, encoding="zlib")),
            "class/label": kinds.ClassLabel(names=["no", "yes"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=kinds.FeaturesDict(features),
            supervised_keys=("int32-bytes", "class/label"),
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(True), "test": self._generate_examples(False)}

    def _generate_examples(self, is_labelled):
        for i in range(6):
            yield i, packed_row(i) | ({} if is_labelled else {"class/label": -1})


def test_encoded_tensors_nested_keys_and_withheld_labels(folder):
    import keras

    builder = Packed(data_dir=folder)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    cohort, path = loopback.BUILD / "cohort", builder.data_dir
    dumped = map(json.loads, loopback.run(cohort, "data", "dump", path).stdout.splitlines())
    for loaded, line in zip(rows("tfds", path, "train"), dumped, strict=True):
        row = packed_row(line["int64-zlib"][0])  # TensorFlow cannot decode all these types.
        want = row | {"any/shape": row["any"].shape, "any/value": row["any"]}
        for name in want.keys() - {"any"}:
            assert np.array_equal(np.ravel(loaded[name]), np.ravel(want[name])), name
            assert np.array_equal(line.get(name, []), np.ravel(want[name])), name
    assert b"yes (3)" in loopback.run(cohort, "data", "info", path).stdout

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.save(folder / "a.keras")
    flags = "--data", path, "--output", folder / "b.keras"
    trained = loopback.run(cohort, "train", folder / "a.keras", *flags)
    assert "unlabelled" in trained.stderr and b"val_loss" not in trained.stdout


def theirs(split):
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return list(tfds.as_numpy(BUILDER.as_dataset(split, read_config=in_order)))


def test_every_feature(_):
    ours = rows("tfds", BUILDER.data_dir, "train")
    for got, want in zip(ours, theirs("train"), strict=True):
        for name in "image", "label", "id", "flag", "grid", "packed", "tokens":
            assert np.array_equal(got[name], want[name]), name
        assert got["note"] == want["note"] and got["pair/en"] == want["pair"]["en"]
        assert got["photo"] == (Path(WORK.name) / f"{want['id']}.png").read_bytes()
        assert np.array_equal(got["objects/kind"], want["objects"]["kind"])
        assert np.array_equal(got["objects/box"], want["objects"]["box"].ravel())
    resized = rows("tfds", BUILDER.data_dir, "test", height=8, width=7, channels=1)[0]
    assert resized["photo"].shape == resized["image"].shape == (8, 7, 1)
    assert list(rows("tfds", BUILDER.data_dir, "test", supervised=True)[0]) == ["image", "label"]


def test_slices(_):
    splits = ["train[:80%]", "train[5%:15%]", "train[-7%:]", "train[12.5%:33%]", "train[16:35]"]
    splits += ["train[-3:]", "train[:50]", "train[1shard]", "train[1shard:]", "all"]
    splits += ["test + train[:1_0]"]
    replies, _ = run_jobs(*(["tfds", BUILDER.data_dir, split] for split in splits))
    for split, reply in zip(splits, replies, strict=True):
        got, want = [int(row["id"]) for row in rows_of(reply)], [r["id"] for r in theirs(split)]
        assert sorted(got) == sorted(want) if split == "all" else got == want, split
    for split in (
        "train[",
        "train[1]",
        "train[:101%]",
        "train[1:2%]",
        "train[:1.5]",
        "train+",
        "[:]",
    ):
        assert "is not a split such as" in ask("tfds", BUILDER.data_dir, split), split
    assert 'has no "val" split, but "train", "test"' in ask("tfds", BUILDER.data_dir, "val")
    assert "which has 50 rows in 3 files" in ask("tfds", BUILDER.data_dir, "train[:51]")
    assert "has no rows" in ask("tfds", BUILDER.data_dir, "train[5:5]")


def test_names_versions_and_info(folder):
    shutil.copytree(DATA_DIR / "pets", folder / "pets")
    shutil.copytree(BUILDER.data_dir, folder / "pets/small/1.9.0")
    (folder / "pets/small/2.0.0").mkdir()
    found = {"pets": "1.10.0", "pets/small": "1.10.0", "pets:1.9.*": "1.9.0"}
    for name, version in (found | {folder / "pets": "1.10.0"}).items():
        assert ask("info", name, data_dir=folder)["folder"] == f"{folder}/pets/small/{version}"
    assert "tfds build pets:3.0.0" in ask("info", "pets:3.0.0", data_dir=folder)
    info = ask("info", BUILDER.data_dir)
    assert (info["train"], info["test"], info["version"], info["is_tfds"]) == (
        50,
        7,
        "1.10.0",
        True,
    )
    assert info["label"] == [[], 3, ["cat", "big dog", "émeu"]]
    assert info["objects/kind"][2] == ["a", "b"]
    assert info["image"][0] == [6, 5, 3] and info["photo"][0] == [-1, -1, 3]


def test_the_older_form_of_the_description(folder):
    shutil.copytree(BUILDER.data_dir, folder, dirs_exist_ok=True)
    module = "tensorflow_datasets.core.features"
    image = {"shape": [6, 5, 3], "dtype": "uint8", "encoding_format": "png"}
    content = {
        "image": {"type": f"{module}.image_feature.Image", "content": image},
        "label": {
            "type": f"{module}.class_label_feature.ClassLabel",
            "content": {"num_classes": 3},
        },
    }
    tree = {"type": f"{module}.features_dict.FeaturesDict", "content": content}
    (folder / "features.json").write_text(json.dumps(tree))
    assert kinds.FeatureConnector.from_config(folder)["label"].num_classes == 3
    assert ask("tfds", folder, "test") == ask("tfds", BUILDER.data_dir, "test", supervised=True)


def test_a_damaged_folder(folder):
    shutil.copytree(BUILDER.data_dir, folder, dirs_exist_ok=True)
    shard = folder / "pets-train.tfrecord-00001-of-00003"
    shard.write_bytes(b"")
    assert shard.name in ask("tfds", folder, "train")
    path = folder / "dataset_info.json"
    good = path.read_text()
    changes = {
        good[:99]: "not JSON at byte",
        "[]": "lacks the name or the splits",
        good.replace('"17"', '"-17"'): "other than a count",
        good.replace('"tfrecord"', '"array_record"'): "was prepared as array_record",
        good.replace('"featureKey": "image"', '"featureKey": "nested"'): "cannot be read",
        good.replace("supervisedKeys", "other"): "cannot be loaded as supervised",
    }
    for text, cause in changes.items():
        path.write_text(text)
        assert cause in ask("tfds", folder, "test", supervised=True), cause


def test_buckets_and_try_gcs(_):
    want = ask("tfds", BUILDER.data_dir, "train[10:]")
    with loopback.emulator("tfds-data") as store:
        local = ask("info", "pets", try_gcs=True, data_dir=DATA_DIR)
        assert local["folder"] == BUILDER.data_dir
        for path in DATA_DIR.glob("pets/**/*"):
            if path.is_file():
                store("tfds-data", f"datasets/{path.relative_to(DATA_DIR)}", path.read_bytes())
        assert ask("tfds", "pets", "train[10:]", data_dir="gs://tfds-data/datasets") == want
        public = ask("info", "pets", try_gcs=True, data_dir=DATA_DIR)
        assert public["folder"] == "gs://tfds-data/datasets/pets/small/1.10.0"
        command = loopback.BUILD / "cohort", "data", "info", "pets"
        assert b"big dog (17)" in loopback.run(*command, "--try-gcs").stdout
        assert "pets" in loopback.run(*command, status=1).stderr
    assert ask("info", "pets", try_gcs=True, data_dir=DATA_DIR) == local


def test_the_command_takes_a_folder_a_name_and_a_slice(folder):
    import keras

    model = keras.Sequential(
        [keras.Input((6, 5, 3)), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.save(folder / "a.keras")
    cohort, data = loopback.BUILD / "cohort", ("--data", BUILDER.data_dir)
    images, labels = (np.array([row[key] for row in theirs("test")]) for key in ("image", "label"))
    got = json.loads(loopback.run(cohort, "evaluate", folder / "a.keras", *data, "--json").stdout)
    assert np.isclose(got["loss"], model.evaluate(images, labels, verbose=0), 1e-4)

    flags = "--split", "train[:80%]", "--output", folder / "b.keras"
    trained = loopback.run(cohort, "train", folder / "a.keras", *data, *flags)
    assert "on 40 rows" in trained.stderr and b"val_loss" in trained.stdout
    flags = "--data", "pets", "--output", folder / "p.csv"
    loopback.run(cohort, "predict", folder / "b.keras", *flags, TFDS_DATA_DIR=DATA_DIR)
    chosen = keras.models.load_model(folder / "b.keras").predict(images, verbose=0).argmax(1)
    names = [line.split(",")[1] for line in (folder / "p.csv").read_text().splitlines()[1:]]
    assert names == [BUILDER.info.features["label"].names[i] for i in chosen]
    assert b"big dog (17)" in loopback.run(cohort, "data", "info", BUILDER.data_dir).stdout


def test_a_download_that_is_not_the_real_file_is_not_kept(folder):
    os.environ["XDG_CACHE_HOME"] = str(folder)
    name = "mnist/train-images-idx3-ubyte.gz"
    for content, cause in (gzip.compress(b"other"), "SHA-256"), (b"<html>", "damaged gzip data"):
        with Server({name: content}) as server:
            os.environ["COHORT_DOWNLOAD_MIRROR"] = server.url
            assert cause in ask("info", "mnist")
    assert not list(folder.glob("cohort/datasets/mnist/*"))


def check_download(folder, name, source):
    if not source.is_dir():
        print(f"There is no {source} to serve {name} from", file=sys.stderr)
        return
    os.environ["XDG_CACHE_HOME"] = str(folder)
    objects = {f"{name}/{path.name}": path.read_bytes() for path in source.glob("*.gz")}
    with Server(objects, [503, "cut", "cut", "drop"]) as server:
        os.environ["COHORT_DOWNLOAD_MIRROR"] = server.url
        (info,), shown = run_jobs(["info", name], progress=True)
        assert (info["train"], info["test"], info["label"][1]) == (60000, 10000, 10)
        assert shown.count("[====================] 100%") == 4
        asked = len(server.requests)
        got = rows("tfds", name, "test[-3:]+test[:2]", supervised=True)
        summary = loopback.run(
            loopback.BUILD / "cohort", "data", "info", name, "--split", "test[:9]"
        )
        assert summary.stdout.startswith(b"9 rows")
        assert len(server.requests) == asked
    pixels, labels = (
        np.frombuffer(gzip.decompress(objects[f"{name}/t10k-{part}-ubyte.gz"]), np.uint8)
        for part in ("images-idx3", "labels-idx1")
    )
    for row, index in zip(got, [-3, -2, -1, 0, 1], strict=True):
        assert np.array_equal(row["image"], pixels[16:].reshape(-1, 28, 28, 1)[index])
        assert row["label"] == labels[8:][index]


def test_mnist_downloads_once(folder):
    check_download(folder, "mnist", Path(os.environ.get("COHORT_REFERENCE_DIR", "")) / "data/mnist")


def test_fashion_mnist_downloads_once(folder):
    source = os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist")
    check_download(folder, "fashion_mnist", Path(source))


loopback.main()
