"""Images against Pillow, TensorFlow and Keras."""

import itertools

import numpy as np
import tensorflow as tf
from jobs import ask, image, rows
from loopback import emulator, main
from PIL import Image, ImageOps


def photo(height=37, width=53, seed=0):
    """Smooth colours with some noise, and an alpha channel."""
    numbers = np.random.default_rng(seed)
    coarse = Image.fromarray(numbers.integers(0, 256, (5, 6, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    noisy = np.clip(smooth + numbers.normal(0, 8, smooth.shape), 0, 255).astype(np.uint8)
    return Image.fromarray(np.dstack([noisy, noisy[::-1, :, 0]]))


def assert_near(got, want, levels, what):
    want = np.atleast_3d(np.asarray(want))
    assert got.shape == want.shape, (what, got.shape, want.shape)
    assert np.abs(got.astype(float) - want).max() <= levels, what


def test_each_kind_of_png(folder):
    path = folder / "x.png"
    kinds = [(photo().convert(mode), {}) for mode in ["1", "L", "LA", "RGB", "RGBA"]]
    kinds += [(photo().convert("RGB").quantize(colours), {}) for colours in (2, 16, 256)]
    kinds += [(photo().quantize(50), {}), (photo().convert("L"), {"transparency": 120})]
    for picture, options in kinds:
        picture.save(path, **options)
        for channels, mode in enumerate(["L", "LA", "RGB", "RGBA"], 1):
            want = Image.open(path).convert("RGBA").convert(mode)
            assert_near(image(path, channels=channels), want, 0, (picture.mode, mode))
    for channels in 1, 2, 3, 4:
        deep = np.random.default_rng(0).integers(0, 65536, (9, 7, channels), np.uint16)
        path.write_bytes(tf.io.encode_png(deep).numpy())
        assert_near(image(path), tf.io.decode_png(path.read_bytes()), 0, "16 bits")


def test_each_kind_of_jpeg(folder):
    path = folder / "x.jpg"
    for mode, progressive, subsampling in itertools.product(["L", "RGB", "CMYK"], [0, 1], [0, 2]):
        photo().convert(mode).save(path, progressive=progressive, subsampling=subsampling)
        what = (mode, progressive, subsampling)
        assert_near(image(path, channels=3), Image.open(path).convert("RGB"), 1, what)
        if mode != "CMYK":
            grey = tf.io.decode_jpeg(path.read_bytes(), 1, dct_method="INTEGER_ACCURATE")
            assert_near(image(path, channels=1), grey, 0, what)


def test_how_far_jpeg_lies_from_tensorflows_default(folder):
    """It prints the figures of docs/sources.md."""
    differences = []
    for seed, quality in enumerate([50, 75, 90, 95]):
        photo(375, 500, seed).convert("RGB").save(folder / "x.jpg", quality=quality)
        data, ours = (folder / "x.jpg").read_bytes(), image(folder / "x.jpg")
        assert_near(ours, tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), 0, quality)
        differences.append(np.abs(ours.astype(int) - tf.io.decode_image(data).numpy()))
    mean, most = np.mean(differences), np.max(differences)
    print(f"mean {mean:.2f}, 99% within {np.percentile(differences, 99):g}, most {most}")
    assert mean < 2 and most < 16


def test_bmp_gif_and_webp_whatever_their_names(folder):
    path, frames = folder / "x.jpg", {"save_all": True, "append_images": [photo(seed=1)]}
    kinds = [("BMP", mode, {}) for mode in ["1", "L", "P", "RGB", "RGBA"]]
    kinds += [("GIF", "RGB", more) for more in [{}, {"interlace": False}, frames]]
    kinds += [("GIF", "L", {})]
    kinds += itertools.product(["WEBP"], ["RGB", "RGBA"], [{}, {"lossless": True}, frames])
    for kind, mode, options in kinds:
        photo().convert(mode).save(path, kind, **options)
        what, whole = (kind, mode, list(options)), path.read_bytes()
        for channels, wanted in (1, "L"), (3, "RGB"):
            want = Image.open(path).convert("RGB").convert(wanted)
            assert_near(image(path, channels=channels), want, 0, what)
        if mode in ("RGB", "RGBA"):
            want = tf.io.decode_image(whole, expand_animations=False)
            if options is frames and kind == "WEBP":
                want = Image.open(path)
            assert_near(image(path), want, 0, what)
        for size in 20, 60, len(whole) // 4:
            path.write_bytes(whole[:size])
            assert "cut short" in ask("image", path), (what, size)
        path.write_bytes(whole)
        assert "53 pixels wide and 37 high" in ask("image", path, max_pixels=100), what


def test_pgm_and_ppm(folder):
    path = folder / "x"
    for channels, maximum, is_plain in itertools.product([1, 3], [15, 255, 1000], [False, True]):
        values = np.random.default_rng(0).integers(0, maximum + 1, (5, 7, channels))
        body = values.astype(">u2" if maximum > 255 else "u1").tobytes()
        body = " ".join(map(str, values.flat)).encode() if is_plain else body
        comment = "# a comment that is longer than the first bytes\n" * (maximum == 255)
        magic = 5 + channels // 3 - 3 * is_plain
        whole = f"P{magic}\n{comment}7 5\n{maximum}\n".encode() + body
        path.write_bytes(whole)
        assert_near(image(path), values * 255 / maximum, 0.5, (magic, maximum))
        path.write_bytes(whole[:-6])
        assert "cut short" in ask("image", path)


def test_other_formats_are_named_and_tables_are_no_images(folder):
    path = folder / "x.png"
    for kind, name in ("TIFF", "TIFF"), ("JPEG2000", "JPEG 2000"), ("AVIF", "AVIF"):
        photo().save(path, kind)
        assert f"x.png: {name} images are not read" in ask("image", path)
    for text in "BMI,age,weight,label\n1,2,3,0\n", "P2\n1\n2\n3\n4\n", "P2 P3\n1 2\n":
        path.write_text(text)
        assert "not a JPEG" in ask("image", path), text


def test_each_exif_orientation(folder):
    for ending, orientation, order in itertools.product(["jpg", "webp", "png"], range(10), "<>"):
        path, tags = folder / f"x.{ending}", Image.Exif()
        tags.endian, tags[0x112] = order, orientation
        photo().convert("RGB").save(path, exif=tags)
        assert_near(image(path), ImageOps.exif_transpose(Image.open(path)), 1, orientation)
    tags[0x112] = 6
    photo().save(path, exif=tags)
    assert_near(image(path, as_stored=True), photo(), 0, "as stored")


def test_resizing_is_tensorflows_to_rounding(folder):
    path = folder / "x.png"
    sizes = [(37, 53), (1, 1), (2, 1), (16, 90), (101, 7), (36, 54)]
    for old, new, antialias in itertools.product(sizes[:4], sizes, [False, True]):
        picture = photo(*old).convert(["L", "LA", "RGB", "RGBA"][sum(new) % 4])
        picture.save(path)
        want = tf.image.resize(np.atleast_3d(picture), new, antialias=antialias)
        got = image(path, height=new[0], width=new[1], antialias=antialias)
        assert_near(got, want, 0.51, (old, new, antialias))
    photo().save(path)
    for size in (20, 20), (10, 40):
        want = tf.keras.preprocessing.image.smart_resize(np.asarray(photo(), np.float32), size)
        got = image(path, height=size[0], width=size[1], keep_aspect=True)
        assert_near(got, want, 0.51, size)


def test_a_large_jpeg_shrinks_much_as_if_it_were_decoded_whole(folder):
    for size in (801, 1100), (800, 1104):
        photo(*size).convert("RGB").save(folder / "x.jpg")
        want = tf.image.resize(np.asarray(Image.open(folder / "x.jpg")), (32, 40), antialias=True)
        got = image(folder / "x.jpg", height=32, width=40, antialias=True)
        assert np.abs(got - want.numpy()).mean() < 1, size


def test_a_folder_is_read_as_keras_reads_it_also_from_a_bucket(folder):
    files = ["dog/b.PNG", "dog/a.png", "dog/young/c.png", "Cat/2.png", "Cat/10.png", "eel/é.png"]
    for seed, name in enumerate(files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(20 + seed, 31, seed).save(folder / name)
    (folder / "dog/.DS_Store").write_text("stray")
    (folder / "dog/Thumbs.db").write_text("stray")
    (folder / "README").write_text("stray")
    theirs = tf.keras.utils.image_dataset_from_directory(
        folder, batch_size=None, image_size=(16, 24), shuffle=False, verbose=False
    )
    with emulator("b1") as store:
        for path in folder.rglob("*"):
            if path.is_file():
                store("b1", f"pets/{path.relative_to(folder)}", path.read_bytes())
        for root in folder, "gs://b1/pets":
            ours = rows("folder", root, height=16, width=24)
            for row, (pixels, label) in zip(ours, theirs, strict=True):
                assert row["label"] == label
                assert_near(row["image"], pixels, 0.51, root)
            flat = rows("folder", f"{root}/Cat")
            assert [list(row) for row in flat] == [["image"]] * 2
            assert flat[1]["image"].shape == (24, 31, 3)
            assert len(rows("folder", f"{root}/dog/a.png")) == 1
            assert "not a JPEG" in ask("folder", f"{root}/README")


main()
