"""What the comparisons with Keras share. Take `keras` from here, so that its back end is set.

Each test_NAME.py in this folder is a program that exits non-zero on failure. Most end with
`support.main()`, which runs their test_* functions.
"""

import inspect
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import keras
import numpy as np

__all__ = ["BUILD", "assert_close", "cohort", "keras", "main", "program", "run"]

BUILD = Path(os.environ.get("COHORT_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()


def run(*words, status=0):
    """Run a command, check its exit status, and return the finished process."""
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == status, f"{command} exited {done.returncode}:\n{done.stderr}"
    return done


def cohort(*words, status=0):
    """Run the cohort command."""
    return run(BUILD / "cohort", *words, status=status)


def program(name, *words, status=0):
    """Run the program that was built from NAME.c in this folder."""
    return run(BUILD / "tests" / f"keras_{name}", *words, status=status)


def assert_close(got, want, tolerance=1e-5, what="values"):
    """Check the shape, and the norm of the error against that of `want`."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape, f"{what}: shape {got.shape}, Keras has {want.shape}"
    error = np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-30)
    assert error <= tolerance, f"{what}: relative error {error:.1e} is over {tolerance:.0e}"


def main():
    """Run the program's test_* functions, or those named on the command line.

    A function with a parameter gets an empty temporary folder.
    """
    module = vars(sys.modules["__main__"])
    names = sys.argv[1:] or [name for name in module if name.startswith("test_")]
    failed = 0
    for name in names:
        test = module[name]
        keras.utils.set_random_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            try:
                test(Path(folder)) if inspect.signature(test).parameters else test()
                print(f"ok    {name}", flush=True)
            except Exception:
                failed += 1
                print(f"FAIL  {name}\n{traceback.format_exc()}", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    sys.exit(1 if failed or not names else 0)
