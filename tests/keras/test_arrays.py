"""NumPy judges the .npy, .npz and CSV files that cohort reads and writes."""

import io
import itertools
import zipfile
from unittest import mock

import numpy as np
from support import main, program

LOADED_AS = {
    "b1": "b1", "u1": "u1", "i1": "i4", "i2": "i4", "u2": "i4", "i4": "i4",
    "u4": "i8", "i8": "i8", "u8": "i8", "f2": "f4", "f4": "f4", "f8": "f4",
}  # fmt: skip


def random_array(code, shape):
    """Random bits, which cover each type's whole range."""
    bits = np.random.default_rng(0).bytes(int(np.prod(shape)) * int(code[1]))
    array = np.frombuffer(bits, "u1" if code == "b1" else code).reshape(shape)
    if code == "f8":
        return np.random.default_rng(0).normal(size=shape) * 1e20
    if code == "u8":
        return np.asarray(array >> np.uint64(1))
    return np.asarray(array > 127) if code == "b1" else array


def assert_same(got, want, what):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{what}: {got.dtype} {got.shape}"
    np.testing.assert_array_equal(got, want, err_msg=str(what))
    numbers = ~np.isnan(want)
    assert got[numbers].tobytes() == want[numbers].tobytes(), f"{what}: the sign of a zero"


def check_copies(arrays):
    """Have cohort copy each file, and compare the copies with the array that the file holds."""
    assert program("arrays", *arrays).stdout.splitlines() == ["ok"] * len(arrays)
    for path, array in arrays.items():
        with np.errstate(over="ignore", invalid="ignore"):
            want = array.astype(LOADED_AS[array.dtype.str[1:]], order="C")
        assert_same(np.load(f"{path}.npy"), want, path)
        for ending, method in (("npz", zipfile.ZIP_STORED), ("packed.npz", zipfile.ZIP_DEFLATED)):
            with np.load(f"{path}.{ending}") as archive:
                assert archive.files == ["a", "größe"]
                assert archive.zip.getinfo("a.npy").compress_type == method
                assert_same(archive["größe"], want, path)
        if want.size:
            text = np.loadtxt(f"{path}.csv", delimiter=",", dtype=want.dtype)
            assert_same(text.reshape(want.shape), want, f"{path}.csv")


def test_every_type_order_and_endianness(folder):
    arrays = {}
    for code, endian, order in itertools.product(LOADED_AS, "<>", "CF"):
        path = folder / f"{len(arrays)}.npy"
        arrays[path] = random_array(code, (7, 1, 23, 15)).astype(endian + code, order=order)
        np.save(path, arrays[path])
    check_copies(arrays)


def test_every_half_and_the_edges_of_doubles(folder):
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e300, 1e-300, 1e-45, 1 + 2**-24, 1 + 3 * 2**-24]
    arrays = {
        folder / "halves.npy": np.arange(65536, dtype="u2").view("f2"),
        folder / "doubles.npy": np.array(edges),
        folder / "singles.npy": random_array("f4", (50000,)),
    }
    for path, array in arrays.items():
        np.save(path, array)
    check_copies(arrays)


def test_every_header_version_and_odd_shapes(folder):
    arrays = {}
    shapes = [(), (1,), (0,), (3, 0, 2), (2,) * 8]
    for major, shape in itertools.product((1, 2, 3), shapes):
        path = folder / f"{len(arrays)}.npy"
        arrays[path] = random_array("i2", shape).T
        with path.open("wb") as file:
            np.lib.format.write_array(file, arrays[path], version=(major, 0))
    check_copies(arrays)


class Pipe(io.BytesIO):
    """What is written to this has its sizes after the data, as a streamed archive does."""

    def seek(self, *_):
        raise OSError


def test_plain_compressed_zip64_and_streamed_archives(folder):
    array = random_array("f8", (300, 40)).T
    paths = []
    for save in (np.savez, np.savez_compressed):
        plain, large, streamed = (folder / f"{save.__name__}-{n}.npz" for n in range(3))
        save(plain, other=np.arange(3), a=array)
        with mock.patch.object(zipfile, "ZIP64_LIMIT", 10):
            save(large, other=np.arange(3), a=array)
        assert b"PK\x06\x06" in large.read_bytes()
        pipe = Pipe()
        save(pipe, a=array)
        streamed.write_bytes(pipe.getvalue())
        paths += [plain, large, streamed]
    check_copies(dict.fromkeys(paths, array))


def test_other_contents_are_refused_by_name(folder):
    refused = {
        "pickled": np.array([{}, []], object),
        "strings": np.array(["cat", "dog"]),
        "holds strings": np.array([b"cat"]),
        "complex": np.array([1j]),
        "structured": np.zeros(2, [("größe", "f4"), ("名", "i4")]),
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "long doubles": np.ones(2, np.longdouble),
        "more than 8 axes": np.zeros((1,) * 9),
        "element 1 is 9223372036854775808": np.array([1, 2**63], "u8"),
    }
    paths = [folder / f"{n}.npz" for n in range(len(refused))]
    for path, array in zip(paths, refused.values(), strict=True):
        np.savez(path, a=array)
    errors = program("arrays", *paths).stdout.splitlines()
    for path, cause, error in zip(paths, refused, errors, strict=True):
        assert error.startswith(f"{path}: a.npy: "), error
        assert cause in error, error


main()
