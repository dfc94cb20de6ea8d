"""Fine-tunes GPT-2 with LoRA, and has it write. Needs KerasHub.

    mpirun -n 2 python lora.py [--text FILE]

Only the first import is cohort's. With KERAS_BACKEND set, the script runs on that back end, which
gives the same loss before training.
"""

import argparse
import os
from pathlib import Path

if os.environ.get("KERAS_BACKEND", "cohort") == "cohort":
    import keras_cohort  # noqa: F401

import keras
import keras_hub

LINES = [
    "The lighthouse keeper counts the ships at dawn.",
    "The lighthouse keeper paints the stairs in spring.",
    "The lighthouse keeper writes to nobody at night.",
    "The lighthouse keeper feeds the gulls at noon.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="hf://distilbert/distilgpt2")
    parser.add_argument("--text", type=Path, help="one example on each line")
    parser.add_argument("--length", type=int, default=16, help="tokens in an example")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    lines = args.text.read_text(encoding="utf-8").splitlines() if args.text else LINES

    model = keras_hub.models.GPT2CausalLM.from_preset(args.preset)
    model.preprocessor.sequence_length = args.length
    model.backbone.enable_lora(rank=4)
    model.compile(optimizer=keras.optimizers.Adam(3e-3), sampler="greedy")

    before = model.evaluate(lines[:4], batch_size=4, verbose=0, return_dict=True)["loss"]
    model.fit(lines, batch_size=4, epochs=args.epochs, verbose=2)
    after = model.evaluate(lines[:4], batch_size=4, verbose=0, return_dict=True)["loss"]
    text = model.generate(" ".join(lines[0].split()[:3]), max_length=args.length)
    if keras.config.is_interactive_logging_enabled():  # on the chief alone
        print(f"loss before: {before:.5f}\nloss after: {after:.5f}\n{text}")


if __name__ == "__main__":
    main()
