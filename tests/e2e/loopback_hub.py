"""A Hugging Face hub on the loopback interface, with its storage on a second port, and faults to order."""

import contextlib
import hashlib
import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

LARGE = (".safetensors", ".gz")  # kept in storage, and named by SHA-256


@dataclass
class Request:
    server: str
    method: str
    path: str
    token: str | None
    range: str | None
    time: float


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hub.serve(self)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[:sent])


class LoopbackHub:
    """`faults[NAME]` lists what happens to the next GETs of a file: a status with its headers, or
    "cut", "stall", "corrupt" or "no ranges"."""

    def __init__(self):
        self.repositories: dict[str, dict[str, bytes]] = {}
        self.commit = "1" * 40
        self.required_token = None
        self.claimed_sizes: dict[str, int] = {}
        self.faults = defaultdict(list)
        self.requests: list[Request] = []
        self.stalling = threading.Event()
        self.go_on = threading.Event()
        self.servers = {name: ThreadingHTTPServer(("127.0.0.1", 0), Handler) for name in ("hub", "storage")}
        for name, server in self.servers.items():
            server.hub, server.role = self, name
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.go_on.set()
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def url(self, server="hub"):
        return f"http://127.0.0.1:{self.servers[server].server_port}"

    def variables(self, folder):
        unset = dict.fromkeys(["HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_HUB_OFFLINE"])
        unset |= dict.fromkeys(["HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_OFFLINE"])
        return unset | {"HF_ENDPOINT": self.url(), "HF_HOME": folder / "hf", "no_proxy": "127.0.0.1"}

    def transfers(self, name=""):
        """The GETs that reached the content of the files whose names end so."""
        return [
            r for r in self.requests if r.method == "GET" and "/content/" in r.path and r.path.endswith(name)
        ]

    def serve(self, client):
        path, role, token = unquote(client.path), client.server.role, client.headers["Authorization"]
        self.requests.append(
            Request(role, client.command, path, token, client.headers["Range"], time.monotonic())
        )
        if role == "hub" and self.required_token and token != f"Bearer {self.required_token}":
            return client.answer(401, b"no", {"X-Error-Message": "This repository is gated"})
        if (match := re.fullmatch("/api/models/(.+)/revision/.+", path)) and match[1] in self.repositories:
            files = [{"rfilename": name} for name in self.repositories[match[1]]]
            return client.answer(200, json.dumps({"sha": self.commit, "siblings": files}).encode())
        match = re.fullmatch("/(.+?)/(resolve|content)/[^/]+/(.+)", path)
        content = self.repositories.get(match[1], {}).get(match[3]) if match else None
        if content is None:
            return client.answer(404)
        if match[2] == "content":
            return self.send_content(client, match[3], content)
        large = path.endswith(LARGE)
        digest = hashlib.sha256(content) if large else hashlib.sha1(b"blob %d\0%s" % (len(content), content))
        location = (self.url("storage") if large else "") + quote(path.replace("/resolve/", "/content/"))
        headers = {
            "Location": location,
            "X-Repo-Commit": self.commit,
            "X-Linked-Size": str(self.claimed_sizes.get(match[3], len(content))),
            "X-Linked-Etag": f'"{digest.hexdigest()}"',
        }
        return client.answer(302 if large else 307, b"moved", headers)

    def send_content(self, client, name, content):
        fault = self.faults[name].pop(0) if self.faults[name] and client.command == "GET" else None
        if isinstance(fault, tuple):
            return client.answer(fault[0], b"a fault", fault[1])
        # Like the real storage's, this tag looks like a SHA-256 and is not the file's.
        headers = {"ETag": f'"{hashlib.sha3_256(content).hexdigest()}"'}
        if fault == "corrupt":
            content = b"?" + content[1:]
        first = int(client.headers["Range"][6:-1]) if client.headers["Range"] and fault != "no ranges" else 0
        if first >= len(content):
            return client.answer(416)
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        body = content[first:]
        sent = len(body) // 2 if fault in ("cut", "stall") else None
        client.answer(206 if first else 200, body, headers, sent)
        if fault == "stall":
            self.stalling.set()
            self.go_on.wait()
            with contextlib.suppress(ConnectionError):
                client.wfile.write(body[sent:])
        return None
