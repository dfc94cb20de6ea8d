"""Runs the Python examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
IMAGES = Path("/usr/share/datasets/fashion-mnist")
# What lora.py prints as its loss before training with KERAS_BACKEND=jax, on JAX 0.10.2.
LOSS_ON_JAX = 3.84521


def output_of(*command, **settings):
    return subprocess.check_output(command, env=os.environ | settings, text=True)


@pytest.mark.skipif(not IMAGES.exists(), reason="needs Fashion-MNIST")
def test_tpu_guide():
    small = ["--width=8", "--epochs=2", "--steps=50", "--batch-size=32", "--test-rows=400"]
    command = [sys.executable, EXAMPLES / "tpu_guide.py", IMAGES, *small]

    def accuracies(output):
        return [float(each) for each in re.findall(r"test accuracy (.*)", output)]

    on_cpu = accuracies(output_of(*command))
    assert len(on_cpu) == 3 and min(on_cpu) > 0.4  # chance is 0.1
    if os.environ.get("COHORT_HAS_XLA") != "1":
        pytest.skip("the second half needs XLA")
    output = output_of(*command, COHORT_DEVICE="xla-cpu")
    assert re.search("8 replicas, .*TPU:7", output)
    assert accuracies(output) == pytest.approx(on_cpu, abs=0.02)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_lora():
    if not huggingface_hub.try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors"):
        pytest.skip("needs distilbert/distilgpt2 in Hugging Face's cache")
    command = ["mpirun", "-n", "2", sys.executable, EXAMPLES / "lora.py", "--epochs=3"]
    # KerasHub needs TensorFlow for text.
    path = os.environ["PYTHONPATH"].split(":")[0]
    output = output_of(*command, HF_HUB_OFFLINE="1", PYTHONPATH=path)
    before, after = map(float, re.findall(r"loss \w+: (.*)", output))
    assert before == pytest.approx(LOSS_ON_JAX, abs=1e-4)
    assert after < before - 0.2
    assert re.search(r"^The lighthouse keeper( \S+){2,}", output, re.MULTILINE), output
