#!/usr/bin/env python3
"""Compare examples/finetune_gpt2.c with transformers on PyTorch: logits, step time and peak memory.

Both train with AdamW and the model's dropout, in float32, on the cores that this process may use.
Run it with a Python that has torch and transformers, after building the examples.

    bench/finetune.py FOLDER [--rows 4] [--length 128] [--steps 6]

FOLDER is a download of distilbert/distilgpt2, or of another GPT-2.
"""

import argparse
import importlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLE = Path(__file__).resolve().parent.parent / "build/examples/finetune_gpt2"
WARM_UP = 2
TOLERANCE = 1e-3


def load(folder: Path) -> Any:
    models = importlib.import_module("transformers").GPT2LMHeadModel
    model, report = models.from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"] or report["mismatched_keys"]:
        sys.exit(f"{folder} does not load whole: {report}")
    return model


def train_peer(args: argparse.Namespace) -> None:
    torch = importlib.import_module("torch")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = load(args.folder).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    batches = torch.from_numpy(np.load(args.peer)[:-1]).view(-1, args.rows, args.length)
    for step, ids in enumerate(batches, 1):
        start = time.perf_counter()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.4f}, {time.perf_counter() - start:.3f} s")


def measure(*command: object) -> tuple[float, float]:
    """The median step in seconds, and the peak resident memory in MiB."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        times = [float(text) for text in re.findall(r"([\d.]+) s\n", process.stdout.read())]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return statistics.median(times[WARM_UP:]), usage.ru_maxrss / 1024


def logits_gap(folder: Path, output: Path, ids: Any) -> float:
    torch = importlib.import_module("torch")
    with torch.no_grad():
        theirs = load(folder).eval()(torch.from_numpy(ids[None])).logits.numpy()
    return float(np.abs(theirs - np.load(output / "logits.npy")).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        train_peer(args)
        return
    with tempfile.TemporaryDirectory() as name:
        tokens, before, after = (Path(name) / part for part in ("ids.npy", "before", "after"))
        ids = np.random.default_rng(0).integers(0, 50257, args.steps * args.rows * args.length + 1)
        np.save(tokens, ids)
        ours = measure(EXAMPLE, args.folder, tokens, after, args.steps, args.rows, args.length)
        theirs = measure(sys.executable, __file__, *sys.argv[1:], "--peer", tokens)
        print(
            f"step: {ours[0]:.3f} s against {theirs[0]:.3f} s, {theirs[0] / ours[0]:.2f}x as fast"
        )
        print(f"memory: {ours[1]:.0f} MiB against {theirs[1]:.0f} MiB, {ours[1] / theirs[1]:.2f}x")
        untrained = [EXAMPLE, args.folder, tokens, before, 0, args.rows, args.length]
        subprocess.run(list(map(str, untrained)), check=True)
        first = ids[: args.length]
        gaps = logits_gap(args.folder, before, first), logits_gap(after, after, first)
        print(f"logits differ by {gaps[0]:.1e} as downloaded, and by {gaps[1]:.1e} after tuning")
        sys.exit(max(gaps) > TOLERANCE)


if __name__ == "__main__":
    main()
