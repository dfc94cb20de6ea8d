"""No command prints a control character from a file, or the secret of an address."""

import functools
import http.server
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

COHORT = sys.argv.pop(1)
# Clears the screen, in its 7-bit and its 8-bit form.
CONTROLS = "\x1b[2J\x9b2J\x7f"
FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]|hunter2|s1gnature")


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def write_model(path, name):
    def dense(units, activation, name):
        config = {"units": units, "activation": activation, "name": name}
        return {"class_name": "Dense", "config": config}

    source = {"class_name": "InputLayer", "config": {"batch_shape": [None, 2], "name": "x"}}
    layers = [source, dense(4, "relu", name + "a"), dense(3, "softmax", name + "b")]
    config = {"name": name, "layers": layers}
    Path(path).write_text(json.dumps({"class_name": "Sequential", "config": config}))


def write_table(path, name):
    rows = [f"{i % 7},{i % 5},{name}{i % 3}" for i in range(60)]
    Path(path).write_text("\n".join([f"a{name},b,label", *rows, ""]), encoding="utf-8")


class Terminal(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.chdir(folder.name)

    def cohort(self, status, *words):
        done = subprocess.run([COHORT, *words], capture_output=True, check=False, timeout=120)
        text = (done.stdout + done.stderr).decode()
        self.assertEqual(done.returncode, status, (words, text))
        self.assertIsNone(FORBIDDEN.search(text), (words, text))
        return text

    def run_all(self, model, table, output):
        data = ["--data", table, "--label", "label"]
        loss = ["--loss", "sparse_categorical_crossentropy"]
        self.cohort(0, "summary", model)
        self.cohort(0, "data", "info", table)
        self.cohort(0, "data", "dump", table)
        self.cohort(0, "data", "convert", table, "--output", output)
        self.cohort(0, "bench", model, *loss, "--steps", "2")
        self.cohort(0, "train", "auto", *data, "--validation-data", table, "--epochs", "1")
        saved = ["--output", output + ".keras", "--profile", "--checkpoint-dir", output + "-run"]
        self.cohort(0, "train", model, *data, *loss, "--epochs", "2", *saved)
        self.cohort(0, "evaluate", output + ".keras", *data, "--per-class")
        self.cohort(0, "evaluate", output + ".keras", *data, "--per-class", "--json")
        self.cohort(0, "predict", output + ".keras", "--data", table, "--output", output + ".csv")
        self.assertIn(
            "absent", self.cohort(1, "train", model, "--data", table, *loss, "--label", "absent")
        )
        self.cohort(1, "summary", model.replace(".json", "-absent.json"))

    def test_control_characters(self):
        write_model(f"net{CONTROLS}.json", CONTROLS)
        write_table(f"rows{CONTROLS}.csv", CONTROLS)
        self.run_all(f"net{CONTROLS}.json", f"rows{CONTROLS}.csv", f"out{CONTROLS}")

    def test_passwords_and_signatures(self):
        write_model("net.json", "net")
        write_table("rows.csv", "kind")
        handler = functools.partial(Quiet, directory=os.getcwd())
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self.addCleanup(server.shutdown)
            address = f"http://me:hunter2@127.0.0.1:{server.server_port}/{{}}?key=s1gnature"
            self.run_all(address.format("net.json"), address.format("rows.csv"), "out")
        for path in Path().rglob("*"):
            self.assertIsNone(FORBIDDEN.search(str(path)))
            if path.is_file():
                self.assertNotRegex(path.read_bytes(), b"hunter2|s1gnature", path)


if __name__ == "__main__":
    unittest.main()
