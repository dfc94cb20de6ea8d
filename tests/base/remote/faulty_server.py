"""A bucket, a web server and a token service on loopback, which misbehave on request."""

import json
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE = 3
GRAIN = 256 << 10


class Server(ThreadingHTTPServer):
    """Each request takes the next of `faults`: None, a status, "drop", "cut", "stall" or "part"."""

    def __init__(self, objects=None, faults=(), tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.objects = dict(objects or {})
        self.faults = iter(faults)
        self.generation = 1
        self.gives_ranges = self.gives_length = True
        self.is_private = self.denies_listing = False
        self.tokens, self.grants, self.token_life = [], [], 3600
        self.uploads = {}
        self.requests = []
        self.sent = self.received = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        self.before = os.environ["COHORT_STORAGE_ENDPOINT"]
        os.environ["COHORT_STORAGE_ENDPOINT"] = self.url
        return self

    def __exit__(self, *_):
        os.environ["COHORT_STORAGE_ENDPOINT"] = self.before
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may hang up."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if self.fault == "cut" and self.command != "GET":
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if self.server.gives_length:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        is_broken = self.fault in ("cut", "stall")
        part = body[: len(body) * 2 // 3] if is_broken else body
        self.server.sent += len(part)
        self.wfile.write(part)
        if self.fault == "stall":
            time.sleep(60)
        self.close_connection = is_broken or not self.server.gives_length

    def serve(self):
        server = self.server
        parts = urlsplit(self.path)
        path, query = unquote(parts.path), dict(parse_qsl(parts.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, self.path, self.headers))
        server.received += len(body)
        self.fault = next(server.faults, None)
        authorization = self.headers.get("Authorization", "")
        if self.fault == "drop":
            self.close_connection = True
        elif isinstance(self.fault, int):
            # A careless server repeats what it was sent.
            said = f"no storage.objects.get access {authorization[7:]}{body[:900]!r}"
            self.answer(self.fault, {"error": {"message": said}})
        elif path.endswith("/token"):
            self.grant(dict(parse_qsl(body.decode())))
        elif path == "/moved":
            self.answer(302, headers={"Location": query["to"]})
        elif path == "/session":
            self.continue_upload(query["upload_id"], body)
        elif server.is_private and authorization not in [f"Bearer {t}" for t in server.tokens[-1:]]:
            self.answer(401)
        elif path.startswith("/upload/"):
            self.begin_upload(query, body)
        elif path.endswith("/o") and server.denies_listing:
            self.answer(403)
        elif path.endswith("/o"):
            self.list_page(query)
        else:
            self.serve_object(path.split("/o/", 1)[-1].lstrip("/"), "/o/" in path and not query)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def grant(self, form):
        if self.command == "GET" and self.headers["Metadata-Flavor"] != "Google":
            return self.answer(403)
        self.server.grants.append(form)
        self.server.tokens.append(f"ya29.SECRET{len(self.server.tokens)}")
        life = self.server.token_life
        return self.answer(200, {"access_token": self.server.tokens[-1], "expires_in": life})

    def serve_object(self, name, wants_facts):
        data = self.server.objects.get(name)
        if data is None:
            return self.answer(404)
        if self.command == "DELETE":
            del self.server.objects[name]
            return self.answer(204)
        if wants_facts:
            return self.answer(200, {"name": name, "size": str(len(data))})
        headers = {"x-goog-generation": self.server.generation}
        if not self.server.gives_ranges:
            return self.answer(200, data, headers)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if first >= len(data):
            return self.answer(416)
        last = min(last, len(data) - 1, first + 999 if self.fault == "part" else last)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
        return self.answer(206, data[first : last + 1], headers)

    def list_page(self, query):
        prefix, entries = query.get("prefix", ""), set()
        for name in self.server.objects:
            if name.startswith(prefix):
                head, slash, _ = name[len(prefix) :].partition("/")
                is_folder = bool(slash) and "delimiter" in query
                entries.add((prefix + head + slash if is_folder else name, is_folder))
        start = int(query.get("pageToken", "+/=0").removeprefix("+/="))
        chosen = sorted(entries)[start : start + PAGE]
        page = {
            "items": [{"name": name} for name, is_folder in chosen if not is_folder],
            "prefixes": [name for name, is_folder in chosen if is_folder],
            "nextPageToken": f"+/={start + PAGE}" if start + PAGE < len(entries) else None,
        }
        self.answer(200, {key: value for key, value in page.items() if value})

    def begin_upload(self, query, body):
        if query["uploadType"] == "media":
            self.server.objects[query["name"]] = body
            return self.answer(200, {})
        key = f"SECRET{len(self.server.requests)}"
        self.server.uploads[key] = (query["name"], bytearray())
        return self.answer(200, headers={"Location": f"{self.server.url}/session?upload_id={key}"})

    def continue_upload(self, key, body):
        if self.command == "DELETE":
            del self.server.uploads[key]
            return self.answer(499)
        name, stored = self.server.uploads[key]
        span, total = self.headers["Content-Range"].removeprefix("bytes ").split("/")
        if span != "*":
            first, last = map(int, span.split("-"))
            is_whole = last + 1 - first == len(body) and (total != "*" or len(body) % GRAIN == 0)
            if first > len(stored) or not is_whole:
                return self.answer(400)
            # As Cloud Storage does, this ignores the bytes that it has already.
            body = body[len(stored) - first :]
            stored += body[:GRAIN] if self.fault == "part" else body
        if total == str(len(stored)):
            self.server.objects[name] = bytes(stored)
            return self.answer(200, {})
        return self.answer(308, headers={"Range": f"bytes=0-{len(stored) - 1}"} if stored else {})
