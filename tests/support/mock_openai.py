"""An OpenAI-compatible server on loopback, whose every reply a test writes."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from certificates import self_signed

DONE = b"data: [DONE]\n\n"
CUT = object()  # in a stream: close the connection within the chunked body


def event(value):
    return b"data: %s\n\n" % json.dumps(value, ensure_ascii=False).encode()


def delta(finish_reason=None, **members):
    return event({"choices": [{"index": 0, "delta": members, "finish_reason": finish_reason}]})


def usage(prompt, reply, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": reply}
    return event({"choices": [], "usage": counts | more})


def stream(*texts, n_tokens=None):
    """A whole reply, with a chunk for each text."""
    chunks = [delta(content=text) for text in texts]
    counts = usage(10, n_tokens or len(texts))
    return [delta(role="assistant"), *chunks, delta("length"), counts, DONE]


@dataclass
class Plain:
    """A reply that is not a stream."""

    status: int
    body: object = b""
    headers: tuple = ()


@dataclass
class Request:
    path: str
    body: dict | None
    authorization: str | None
    client_port: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # the client may leave at any time
            super().handle()

    def send_plain(self, reply):
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in (("Content-Length", len(body)), *reply.headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def send_stream(self, steps):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for step in steps:
            if step is CUT:
                self.close_connection = True
                return
            if isinstance(step, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(step), step))
            else:
                self.server.mock.closing.wait(step)
        self.wfile.write(b"0\r\n\r\n")

    def note(self, body):
        return Request(self.path, body, self.headers["Authorization"], self.client_address[1])

    def do_GET(self):
        self.server.mock.gets.append(self.note(None))
        self.send_plain(self.server.mock.models)

    def do_POST(self):
        mock = self.server.mock
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            number = len(mock.posts)
            mock.posts.append(self.note(body))
        reply = mock.answer(number, body)
        if isinstance(reply, Plain):
            self.send_plain(reply)
        elif reply is None:
            self.close_connection = True
        else:
            self.send_stream(reply)


class Listener(ThreadingHTTPServer):
    request_queue_size = 256


class MockOpenAI(contextlib.AbstractContextManager):
    """answer(number, body) gives a Plain; None, to hang up; or the steps of a stream, each of which
    is the bytes of one HTTP chunk, the seconds of a pause, or CUT."""

    def __init__(self, certificate=None):
        """With a path for its certificate, it speaks HTTPS."""
        self.answer = lambda *_: stream("a", "b")
        self.models = Plain(200, {"data": [{"id": "mock"}]})
        self.gets, self.posts = [], []
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self.server = Listener(("127.0.0.1", 0), Handler)
        self.server.mock = self
        if certificate:
            tls = self_signed(certificate)
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.005]).start()

    def script(self, *replies):
        """Each reply is for one request, in order."""
        first = len(self.posts)
        self.answer = lambda number, _: replies[number - first]

    def take_bodies(self):
        bodies = [post.body for post in self.posts]
        self.posts.clear()
        return bodies

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
