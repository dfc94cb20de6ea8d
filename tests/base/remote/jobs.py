"""Asks jobs.c for images and data sets. A failed job gives its message."""

import json
import subprocess

import numpy as np
from loopback import BUILD


def run_jobs(*jobs, **options):
    """Each job is a list of words. Gives the replies and what went to stderr."""
    added = [f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in options.items()]
    lines = "".join("\t".join(map(str, [*job, *added])) + "\n" for job in jobs)
    program = BUILD / "tests/base/remote/remote_jobs"
    done = subprocess.run(
        [program], input=lines, capture_output=True, text=True, timeout=300, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def ask(*words, **options):
    return run_jobs(words, **options)[0][0]


def value_of(reply):
    assert not isinstance(reply, str), reply
    dtype, shape, digits = reply
    data = bytes.fromhex(digits)
    return data if dtype == "string" else np.frombuffer(data, dtype).reshape(shape)


def rows_of(reply):
    assert not isinstance(reply, str), reply
    return [{name: value_of(value) for name, value in row.items()} for row in reply]


def image(path, **options):
    return value_of(ask("image", path, **options))


def rows(*words, **options):
    return rows_of(ask(*words, **options))
