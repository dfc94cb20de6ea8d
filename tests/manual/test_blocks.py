"""Runs the manual's blocks in order, each page in a fresh folder of small made-up files.

Usage: test_blocks.py BUILD_FOLDER [--python]

With --python, which needs Keras, it takes only the pages that have Python, and runs that too.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from pages import PAGES, ROOT, Block, blocks_of
from samples import write_data

RUN = {"c", "sh", "python"}
ONLY_SHOWN = {"cmake", "diff", "json", "text", "yaml"}
REAL_DATA = "/usr/share/datasets/fashion-mnist"
NEEDS = re.compile(r"^ *# Needs .*", re.MULTILINE)
OUT_OF_REACH = re.compile(r"TPU|GPU|Slurm|Kubernetes|bucket|hosts")
# What could reach another host or change this one is never run, even if its mark was forgotten.
UNSAFE = re.compile(
    r"://|-hosts?\b|TF_CONFIG|TPU_|try.gcs|--install|\b(sudo|apt|dpkg|pip|git|ssh|srun|kubectl|gcloud|curl)\b"
)


def shell(script: str) -> None:
    command = ["timeout", "300", "bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}\n{done.stderr.decode(errors='replace')}")


def run_c(block: Block, text: str) -> None:
    """A program that starts with its file's name is left for the page's own commands to run."""
    named = re.match(r"/\* (\w+\.c) \*/", text)
    source = named[1] if named else "block.c"
    Path(source).write_text(f'#line {block.line} "{block.page}"\n{text}', encoding="utf-8")
    compiler = f"cc -std=c11 -Wall -Wextra -Werror -Iinclude {source}"
    if not named:
        shell(f'{compiler} -Lbuild -lcohort -lm -Wl,-rpath,"$PWD/build" -o block; ./block mnist')
    elif any(f"cc {source}" in other.text for other in blocks_of(block.page) if is_run(other)):
        shell(f"{compiler} -fsyntax-only")
    else:
        raise RuntimeError(f"no command of the page compiles {source}")


def is_run(block: Block) -> bool:
    return block.language in RUN and not NEEDS.search(block.text)


def check_mark(block: Block) -> None:
    mark = NEEDS.search(block.text)
    if block.language not in RUN | ONLY_SHOWN:
        raise RuntimeError(f"the block's language is none of {sorted(RUN | ONLY_SHOWN)}")
    if mark and OUT_OF_REACH.search(mark[0]) and not mark[0].endswith("(never run)"):
        raise RuntimeError('the mark must end in "(never run)"')
    if is_run(block) and (unsafe := UNSAFE.search(block.text)):
        raise RuntimeError(f'a block with "{unsafe[0]}" must say what it "# Needs"')


def page_passes(blocks: list[Block], with_python: bool) -> bool:
    names: dict[str, object] = {}
    # Keras has its back end for good in this process, so a page that selects ours is one script.
    script: list[str] = []
    # Commands that read what that script saves come after it.
    saved = re.findall(r'keras_cohort\.save\(.*"(.+)"', "".join(block.text for block in blocks))
    afterwards: list[str] = []
    for block in blocks:
        try:
            check_mark(block)
            if not is_run(block) or (block.language == "python" and not with_python):
                continue
            if block.language == "sh" and any(name in block.text for name in saved):
                afterwards.append(block.text)
                continue
            print(block, flush=True)
            text = block.text.replace(REAL_DATA, "mnist")
            if block.language == "c":
                run_c(block, text)
            elif block.language == "sh":
                shell(text)
            elif script or "import keras_cohort" in text:
                script += [""] * (block.line - 1 - len(script)) + text.splitlines()
            else:
                exec(compile("\n" * (block.line - 1) + text, block.page, "exec"), names)
        except Exception:
            print(f"FAILED {block}\n{traceback.format_exc()}", flush=True)
            return False
    command = [sys.executable, "-c", "\n".join(script)]
    path = {"PYTHONPATH": f"{Path.cwd()}/build/python:{ROOT}/tests/python/without_tensorflow"}
    if script and subprocess.run(command, env=os.environ | path, check=False).returncode:
        return False
    for text in afterwards if script else []:
        shell(text)
    return True


def write_samples(folder: Path, build: Path) -> None:
    folder.mkdir()
    os.chdir(folder)
    write_data(folder)
    shell(f"'{build}/tests/manual/manual_models'")
    Path("build").symlink_to(build)
    Path("include").symlink_to(ROOT / "include")


def main() -> int:
    build, with_python = Path(sys.argv[1]).resolve(), "--python" in sys.argv
    os.environ["PATH"] = f"{build}:{os.environ['PATH']}"
    os.environ.update(COHORT_DOWNLOAD_MIRROR="no-mirror", KERAS_BACKEND="tensorflow")
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        samples = Path(scratch, "samples")
        write_samples(samples, build)
        for number, blocks in enumerate(map(blocks_of, PAGES)):
            if not with_python or any(block.language == "python" for block in blocks):
                os.chdir(shutil.copytree(samples, Path(scratch, str(number)), symlinks=True))
                passed.append(page_passes(blocks, with_python))
        os.chdir(ROOT)
    return not (passed and all(passed))


if __name__ == "__main__":
    sys.exit(main())
