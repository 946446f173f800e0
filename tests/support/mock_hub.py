"""A Hugging Face hub on loopback, enough of one for pawl and for huggingface_hub.

As on the real one, large files redirect to a second server, which stands for the CDN.
"""

import contextlib
import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from certificates import self_signed

REPOSITORY = "owner/model"
PAGE_FILES = 4


def is_large(path):
    return path.endswith((".safetensors", ".gguf", ".bin"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def blob_name(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_hash(data)


@dataclass
class Request:
    at_cdn: bool
    path: str
    authorization: str | None
    first_byte: int


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, n_sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:n_sent])

    def send_tree(self, hub, url):
        commit = url.path.rsplit("/", 1)[1]
        if commit not in hub.revisions:
            self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
            return
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "folder"}]
        for path, data in hub.revisions[commit].items():
            entry = {"type": "file", "oid": git_hash(data), "size": len(data), "path": path}
            if is_large(path):
                oid = hub.listed_checksum or blob_name(path, data)
                entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 130}
            entries.append(entry)
        start = int(parse_qs(url.query).get("cursor", ["0"])[0])
        end = start + PAGE_FILES
        link = {"Link": f'<{hub.url}{url.path}?cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[start:end]).encode(), link if entries[end:] else None)

    def send_file(self, hub, request):
        commit, path = request.path.split("/resolve/", 1)[1].split("/", 1)
        commit = hub.commit if commit == "main" else commit
        data = hub.revisions[commit].get(path)
        if data is None:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{blob_name(path, data)}"'}
        if is_large(path) and not request.at_cdn:
            headers |= {"Location": hub.cdn_url + self.path, "X-Linked-Size": len(data)}
            return self.reply(302, b"see the CDN", headers)

        data = hub.served_instead.get(path, data)
        first = request.first_byte if hub.honours_ranges else 0
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(data) - 1}/{len(data)}"
        n_sent = hub.breaks.pop(0) if request.at_cdn and hub.breaks else None
        self.reply(206 if first else 200, data[first:], headers, n_sent)
        if n_sent is not None and hub.stalls:
            hub.closing.wait()
        return None

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        request = Request(
            at_cdn=self.server is hub.servers[1],
            path=unquote(url.path),
            authorization=self.headers["Authorization"],
            first_byte=int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1]),
        )
        hub.requests.append(request)
        if hub.only_answer:
            self.reply(*hub.only_answer)
        elif hub.next_answers:
            self.reply(*hub.next_answers.pop(0))
        elif hub.token and not request.at_cdn and request.authorization != f"Bearer {hub.token}":
            self.reply(401)
        elif "/old-name" in request.path:
            self.reply(307, headers={"Location": self.path.replace("/old-name", "/model")})
        elif REPOSITORY not in request.path:
            self.reply(404)
        elif "/resolve/" in request.path:
            self.send_file(hub, request)
        elif "/tree/" in request.path:
            self.send_tree(hub, url)
        else:
            self.reply(200, json.dumps({"id": REPOSITORY, "sha": hub.commit}).encode())

    do_HEAD = do_GET


class MockHub(contextlib.AbstractContextManager):
    def __init__(self, certificate=None):
        """With a path for its certificate, it speaks HTTPS."""
        self.revisions = {}
        self.commit = None
        self.requests = []
        self.token = None  # if set, the repository is private
        self.only_answer = None  # (status, body, headers) for every request
        self.next_answers = []  # the same, each for one request
        self.listed_checksum = None  # for every large file
        self.served_instead = {}  # contents by path that differ from the listed ones
        self.honours_ranges = True
        self.breaks = []  # the CDN's next replies stop after so many bytes,
        self.stalls = False  # and leave the connection open
        self.closing = threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        tls = certificate and self_signed(certificate)
        host = "https://127.0.0.1" if tls else "http://127.0.0.1"
        self.url, self.cdn_url = (f"{host}:{s.server_port}" for s in self.servers)
        for server in self.servers:
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.005]).start()

    def env(self, folder):
        """The variables under which pawl asks this hub, and keeps its files in folder/cache."""
        places = {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "cache")}
        online = {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "no_proxy": "127.0.0.1"}
        return places | online | {"HF_ENDPOINT": self.url}

    def publish(self, files):
        self.commit = git_hash(repr(files).encode())
        self.revisions[self.commit] = files

    def fetched(self):
        """The files that were asked for since the last call."""
        paths = [r.path for r in self.requests if "/resolve/" in r.path and not r.at_cdn]
        self.requests.clear()
        return {path.split("/resolve/")[1].split("/", 1)[1] for path in paths}

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def __exit__(self, *_):
        self.close()
