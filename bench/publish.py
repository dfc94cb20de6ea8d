#!/usr/bin/env python3
"""Write the chart, the README's figures and the tables of docs/performance.md from measurements.

    bench/compare.py --results docs/comparison.json
    bench/publish.py              # --check only tells whether the pages are up to date

Each generated part of a page stands between the lines <!-- NAME --> and <!-- end -->.
"""

import argparse
import re
import sys
import textwrap
from html import escape
from pathlib import Path

import compare
import results
from results import Row

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = {"cohort": "cohort", "keras": "Keras", "torch": "PyTorch", "jax": "JAX"}
PRECISION_NAMES = {"f32": "float32", "bf16": "bf16"}
LARGE_MODELS = ["gpt", "long-context", "resnet-50"]

WIDTH, NAMES_START, BARS_START, BARS_WIDTH = 720, 16, 190, 340
BAR_PITCH, GROUP_GAP, TOP = 18, 10, 44
COLOURS, LOST = {"f32": "#1f6feb", "bf16": "#79b8ff"}, "#cf222e"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 12:.0f}"{style}>{escape(text)}</text>'


def bar(y: int, row: Row, scale: float) -> list[str]:
    lost, length = row.speed() < 1, row.speed() * scale
    colour = LOST if lost else COLOURS[row.precision]
    fastest = PROGRAMS[min(row.peers(), key=row.step_ms)]
    words = f"{row.speed():.2f}x {fastest}" + (", lost" if lost else "")
    return [
        label(BARS_START - 8, y, PRECISION_NAMES[row.precision], ' text-anchor="end"'),
        f'<rect x="{BARS_START}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>',
        label(BARS_START + max(length, scale) + 6, y, words),
    ]


def chart(rows: list[Row]) -> str:
    scale = BARS_WIDTH / max(1, *(row.speed() for row in rows))
    bold = ' font-weight="bold"'
    caption = "Training speed, as a multiple of the fastest peer's (the line)"
    parts, y = [label(NAMES_START, 12, caption, bold)], TOP
    for model in dict.fromkeys(row.model for row in rows):
        parts.append(label(NAMES_START, y, model, bold))
        for row in (each for each in rows if each.model == model):
            parts += bar(y, row, scale)
            y += BAR_PITCH
        y += GROUP_GAP
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}"',
        '     font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{y}" fill="white"/>',
    ]
    line = f'<path d="M{BARS_START + scale:.1f} {TOP - 4}V{y - GROUP_GAP}" stroke="#1f2328"/>'
    return "\n".join([*head, *parts, line, "</svg>", ""])


def table(head: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *lines])


def title(row: Row) -> str:
    return f"`{row.model}`, {PRECISION_NAMES[row.precision]}"


def speed_table(rows: list[Row]) -> str:
    def time(row: Row, name: str) -> str:
        if name not in row.rounds_ms:
            return "not run"
        return figure(row.step_ms(name)) + (" \\*" if len(row.rounds_ms[name]) == 1 else "")

    def cells(row: Row) -> list[str]:
        speed = f"**{row.speed():.2f}{', lost' if row.speed() < 1 else ''}**"
        peak = f"{row.peak_share():.2f}" if row.gflop else ""
        return [title(row), *(time(row, name) for name in PROGRAMS), speed, peak]

    head = ["Step, ms", *PROGRAMS.values(), "Times the fastest peer's speed", "Share of the peak"]
    return table(head, [cells(row) for row in rows])


def memory_table(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        sizes = [f"{row.memory_mb[n]:,.0f}" if n in row.memory_mb else "not run" for n in PROGRAMS]
        share = row.memory_share()
        return [title(row), *sizes, f"**{share:.2f}{', lost' if share > 1 else ''}**"]

    head = ["Peak memory with the data, MB", *PROGRAMS.values(), "Share of the leanest peer's"]
    return table(head, [cells(row) for row in rows])


def extent(values: list[float], digits: int) -> str:
    return f"{min(values):.{digits}f} to {max(values):.{digits}f}"


def headline(rows: list[Row]) -> str:
    large = [row.speed() for row in rows if row.model in LARGE_MODELS]
    small = [row.speed() for row in rows if row.model not in LARGE_MODELS]
    lost = "; ".join(title(row) for row in rows if row.speed() < 1)
    shares = extent([row.memory_share() for row in rows], 2)
    text = (
        "- **It is fast.** On two cores, in float32 and bf16, a training step of a GPT, a "
        f"long-context transformer or ResNet-50 is {extent(large, 1)} times as fast as in the "
        "fastest of Keras, PyTorch and JAX that was run. Five smaller networks are "
        f"{extent(small, 1)} times as fast. {f'It loses on {lost}. ' if lost else ''}"
        f"It takes {shares} of the leanest peer's memory ([figures](docs/performance.md))."
    )
    return textwrap.fill(text, 105, subsequent_indent="  ", break_on_hyphens=False)


def filled(page: Path, parts: dict[str, str]) -> str:
    text = page.read_text()
    for name, part in parts.items():
        place = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if not place:
            sys.exit(f"{page} has no place for the {name}")
        text = f"{text[: place.start(1)]}{part}\n{text[place.end(1) :]}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--check", action="store_true", help="change nothing")
    check = parser.parse_args().check
    known = results.load(ROOT / "docs/comparison.json")
    rows = [
        row
        for model in compare.MODELS
        for precision in results.PRECISIONS
        for row in known
        if (row.model, row.precision) == (model, precision)
    ]
    readme, performance = ROOT / "README.md", ROOT / "docs/performance.md"
    tables = {
        "speed table": f"\n{speed_table(rows)}\n",
        "memory table": f"\n{memory_table(rows)}\n",
    }
    for path, text in {
        ROOT / "docs/comparison.svg": chart(rows),
        readme: filled(readme, {"speed": headline(rows)}),
        performance: filled(performance, tables),
    }.items():
        if not check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date; run bench/publish.py")


if __name__ == "__main__":
    main()
