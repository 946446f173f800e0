"""Runs `pawl serve` on loopback for a test, and talks to it without a client library."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from prometheus_client.parser import text_string_to_metric_families

TIMEOUT_S = 120  # only a hang takes this long, even under a sanitizer

HEARTBEAT = ": waiting"

# For a server that gets many choices at once. By default it refuses those whose wait it expects to
# be long, and so would refuse them on a slow or busy machine.
PATIENT = ("--queue-timeout", 0)

Json = dict[str, Any]
Headers = dict[str, str] | None


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = TIMEOUT_S) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)


def wait_for_reply(sock: socket.socket) -> None:
    """Until it has begun. Nothing of it is taken."""
    assert sock.recv(1, socket.MSG_PEEK), "the connection was closed without a reply"


def trace_lines(log: str) -> list[Json]:
    """The line logged for each request, with its numbers as numbers."""

    def parse(value: str) -> float | str:
        return float(value) if re.fullmatch(r"-?[\d.]+", value) else value

    return [
        {key: parse(value) for key, value in (pair.split("=") for pair in line.split())}
        for line in re.findall(r"^pawl: request: (.*)\n", log, re.MULTILINE)
    ]


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, sock: socket.socket, method: str = "POST") -> Self:
        response = http.client.HTTPResponse(sock, method=method)
        response.begin()
        return cls(response.status, response.headers, response.read())

    def json(self) -> Json:
        """Stricter than json.loads: the body must be valid UTF-8, with no NaN or Infinity."""
        assert self.headers["Content-Type"] == "application/json"
        return _parse(self.body.decode())

    def chunks(self) -> list[Json]:
        """The events of a stream, whose framing is checked."""
        assert self.headers["Content-Type"] == "text/event-stream", self.body
        *events, done, rest = self.body.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        events = [event for event in events if event != HEARTBEAT]
        assert all(event.startswith("data: {") and "\n" not in event for event in events)
        return [_parse(event.removeprefix("data: ")) for event in events]


def _parse(text: str) -> Json:
    def refuse(constant: str) -> None:
        raise AssertionError(f"{constant} is not JSON")

    value: Json = json.loads(text, parse_constant=refuse)
    return value


def encode_request(
    method: str, path: str, body: Json | bytes = b"", headers: Headers = None
) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"Host": "test", "Content-Length": len(data)} | (headers or {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + data


class Server:
    """`with Server(pawl, model, *flags) as server` serves on a free port until the block ends.

    The server must then exit with `exit_status`, so a crash or a sanitizer's report fails the test.
    """

    def __init__(
        self,
        pawl: Path,
        model: Path | str,
        *flags: object,
        wait: bool = True,
        env: dict[str, str] | None = None,
        exit_status: int = 0,
    ) -> None:
        self._command = [str(word) for word in (pawl, "serve", model, "--port", 0, *flags)]
        self._wait = wait
        self._exit_status = exit_status
        self._env = os.environ | (env or {})

    def __enter__(self) -> Self:
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stderr=self._log, env=self._env
        )
        try:
            found = self._wait_for_log(r"listening on (http://\[?(.+?)\]?:(\d+))\n")
            self.url, self.host, self.port = found[1], found[2], int(found[3])
            if self._wait:
                self.wait_until_ready()
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            assert self.stop() == self._exit_status, self.log()
        finally:
            self._close()

    def _close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._log.close()

    def _wait_for_log(self, pattern: str) -> re.Match[str]:
        wait_until(
            lambda: self.process.poll() is not None or re.search(pattern, self.log()), pattern
        )
        found = re.search(pattern, self.log())
        assert found, f"the server exited with {self.process.returncode}:\n{self.log()}"
        return found

    def wait_until_ready(self) -> None:
        self._wait_for_log("pawl: ready")

    def log(self) -> str:
        return Path(self._log.name).read_text()

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Returns the exit status."""
        self.process.send_signal(number)
        return self.process.wait(TIMEOUT_S)

    def connect(self) -> socket.socket:
        return socket.create_connection((self.host, self.port), TIMEOUT_S)

    def send(
        self, method: str, path: str, body: Json | bytes = b"", headers: Headers = None
    ) -> socket.socket:
        """Sends a request on a new connection, and leaves the reply unread."""
        sock = self.connect()
        sock.sendall(encode_request(method, path, body, headers))
        return sock

    def send_as_slow_reader(self, path: str, body: Json) -> socket.socket:
        """A POST whose client has little room for the reply. Returns once that has begun."""
        sock = socket.socket()
        sock.settimeout(TIMEOUT_S)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
        sock.connect((self.host, self.port))
        sock.sendall(encode_request("POST", path, body))
        wait_for_reply(sock)
        return sock

    def request(
        self, method: str, path: str, body: Json | bytes = b"", headers: Headers = None
    ) -> Response:
        with self.send(method, path, body, headers) as sock:
            return Response.read(sock, method)

    def get(self, path: str) -> Json:
        response = self.request("GET", path)
        assert response.status == 200, response.body
        return response.json()

    def post(self, path: str, body: Json | bytes) -> Json:
        response = self.request("POST", path, body)
        assert response.status == 200, response.body
        return response.json()

    def stream(self, path: str, body: Json) -> list[Json]:
        return self.request("POST", path, body | {"stream": True}).chunks()

    def metrics(self) -> dict[str | tuple[str, ...], float]:
        """By a sample's name; or by its name and the values of its labels but model_name."""
        response = self.request("GET", "/metrics")
        assert response.status == 200, response.body
        values = {}
        for family in text_string_to_metric_families(response.body.decode()):
            for name, labels, value, *_ in family.samples:
                others = [text for label, text in labels.items() if label != "model_name"]
                values[(name, *others) if others else name] = value
        return values

    def n_requests(self) -> int:
        """How many choices the engine is running or has queued."""
        health = self.get("/health")
        return int(health["running"] + health["waiting"])

    @contextmanager
    def occupied(self, fields: Json | None = None, headers: Headers = None) -> Iterator[None]:
        """Within the block, a request runs that only the end of the context would end."""
        wait_until(lambda: self.n_requests() == 0, "it is idle")
        body = {"prompt": "a", "ignore_eos": True} | (fields or {})
        with self.send("POST", "/v1/completions", body, headers):
            wait_until(lambda: self.get("/health")["running"], "it runs")
            yield
