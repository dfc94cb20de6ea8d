"""Small made-up data under the names that the manual uses. models.c makes the models."""

import random
import struct
import zlib
from pathlib import Path

SIDE = 28


def image(label: int) -> bytes:
    """Noise, with a bar whose height gives the class."""
    return bytes(200 * (i // SIDE // 2 == label + 2) + random.randrange(50) for i in range(SIDE**2))


def write_idx(folder: Path, split: str, rows: int) -> None:
    labels = bytes(row % 10 for row in range(rows))
    header = struct.pack(">4I", 0x803, rows, SIDE, SIDE)
    (folder / f"{split}-images-idx3-ubyte").write_bytes(header + b"".join(map(image, labels)))
    (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, rows) + labels)


def png(pixels: bytes) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    lines = b"".join(b"\0" + pixels[i : i + SIDE] for i in range(0, len(pixels), SIDE))
    header = b"IHDR" + struct.pack(">2I5B", SIDE, SIDE, 8, 0, 0, 0, 0)
    parts = [header, b"IDAT" + zlib.compress(lines), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def write_data(folder: Path) -> None:
    random.seed(0)
    (folder / "mnist").mkdir()
    write_idx(folder / "mnist", "train", 100)
    write_idx(folder / "mnist", "t10k", 30)
    for row in range(12):
        photo = folder / "photos" / ("cats", "dogs")[row % 2] / f"{row}.png"
        photo.parent.mkdir(parents=True, exist_ok=True)
        photo.write_bytes(png(image(row % 2 * 5)))

    species, islands = ("Adelie", "Chinstrap", "Gentoo"), ("Biscoe", "Dream")
    measures = [f"{islands[row % 2]},{3000 + row % 3 * 1000 + row}.5" for row in range(60)]
    penguins = [f"{row},{species[i % 3]}" for i, row in enumerate(measures)]
    tables = {
        "penguins.csv": ["island,body_mass_g,species", *penguins],
        "more.csv": ["island,body_mass_g,species", *penguins[:9]],
        "unlabelled.csv": ["island,body_mass_g", *measures[:9]],
        "sales.csv": [
            "day,sales",
            *(f"2024-{1 + day // 28:02}-{1 + day % 28:02},{day + day % 7}.5" for day in range(84)),
        ],
        "ratings.csv": ["user,rating", *(f"{row % 10},{row % 5 + 0.5}" for row in range(60))],
    }
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines) + "\n")
