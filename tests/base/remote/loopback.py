"""What the tests of remote files share. Importing it points every endpoint at this machine."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

BUILD = Path(os.environ.get("COHORT_BUILD_DIR", Path(__file__).parents[3] / "build")).resolve()
FAILED = 3

# A port that is ours, and on which nothing listens.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
CLOSED = f"127.0.0.1:{_closed.getsockname()[1]}"
_home = tempfile.TemporaryDirectory()

for _name in list(os.environ):
    if _name.lower().endswith("_proxy") or _name.startswith(
        ("GOOGLE_", "STORAGE_", "NO_GCE", "KUBERNETES_")
    ):
        del os.environ[_name]
os.environ.update(
    CLOUDSDK_CONFIG=_home.name,
    XDG_CACHE_HOME=_home.name,
    TFDS_DATA_DIR=_home.name,
    GCE_METADATA_HOST=CLOSED,
    COHORT_STORAGE_ENDPOINT=f"http://{CLOSED}",
    COHORT_DOWNLOAD_MIRROR=f"http://{CLOSED}",
    COHORT_RETRY_SECONDS="0.2",
    TF_CPP_MIN_LOG_LEVEL="3",
    KERAS_BACKEND="tensorflow",
    # Should an address be missed above, its requests still end here.
    http_proxy=f"http://{CLOSED}",
    https_proxy=f"http://{CLOSED}",
    no_proxy="127.0.0.1",
)


def run(*words, status=0, **environment):
    """Run a command and check its exit status. It gives bytes for stdout and text for stderr."""
    command = [str(word) for word in words]
    added = {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        command, capture_output=True, timeout=300, check=False, env=os.environ | added
    )
    done.stderr = done.stderr.decode(errors="replace")
    assert done.returncode == status, f"{command} exited {done.returncode}:\n{done.stderr}"
    return done


def files(*words, **environment):
    """What files.c prints."""
    return run(BUILD / "tests/base/remote/remote_files", *words, **environment).stdout


def names(*words):
    return files(*words).decode().splitlines()


def refusal(*words, **environment):
    """The message with which files.c fails."""
    return run(
        BUILD / "tests/base/remote/remote_files", *words, status=FAILED, **environment
    ).stderr


@contextlib.contextmanager
def emulator(*buckets):
    """Run gcp-storage-emulator, and give a function that stores an object in it."""
    import urllib.parse
    import urllib.request

    from gcp_storage_emulator.server import create_server

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"

    def post(path, data, kind):
        request = urllib.request.Request(address + path, data, {"Content-Type": kind})
        urllib.request.urlopen(request).close()

    def store(bucket, name, data):
        query = urllib.parse.urlencode({"uploadType": "media", "name": name})
        post(f"/upload/storage/v1/b/{bucket}/o?{query}", data, "application/octet-stream")

    with create_server("127.0.0.1", port, in_memory=True):
        for bucket in buckets:
            post("/storage/v1/b", f'{{"name": "{bucket}"}}'.encode(), "application/json")
        os.environ["STORAGE_EMULATOR_HOST"] = address
        try:
            yield store
        finally:
            del os.environ["STORAGE_EMULATOR_HOST"]


def main():
    """Run the program's test_* functions, or those named, each with an empty folder."""
    module = vars(sys.modules["__main__"])
    chosen = sys.argv[1:] or [name for name in module if name.startswith("test_")]
    failed = 0
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            try:
                module[name](Path(folder))
                print(f"ok    {name}", flush=True)
            except Exception:
                failed += 1
                print(f"FAIL  {name}\n{traceback.format_exc()}", flush=True)
    sys.exit(1 if failed or not chosen else 0)
