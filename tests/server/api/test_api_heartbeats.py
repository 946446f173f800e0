"""Streams that wait. Their waits end when the test says so, however fast the machine is."""

import http.client
import json
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from clients import openai_client
from serving import HEARTBEAT, Response, Server, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "Hello", "max_tokens": 4, "ignore_eos": True, "seed": 1}
STREAMED = SHORT | {"stream": True}


@pytest.fixture(scope="module")
def serve(pawl, tiny_models):
    flags = ("--context", 1 << 18, "--max-batch", 1, "--threads", 1)
    return lambda *more: Server(pawl, tiny_models / "qwen3_5", *flags, *more)


@pytest.fixture(scope="module")
def server(serve) -> Iterator[Server]:
    with serve("--heartbeat", 0.01) as running:
        yield running


@contextmanager
def stream_of(sock: socket.socket) -> Iterator[Iterator[str]]:
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        yield (line.decode().rstrip("\n") for line in response if line != b"\n")


def test_a_silent_prefill_gets_heartbeats(server):
    body = STREAMED | {"prompt": [7] * 250_000}

    with server.send("POST", PATH, body) as sock, stream_of(sock) as events:
        wait_until(lambda: server.get("/health")["running"], "it runs")

        assert [next(events) for _ in range(5)] == [HEARTBEAT] * 5
        assert server.get("/health")["running"] == 1


def test_a_queued_stream_gets_heartbeats_and_then_its_reply(server):
    expected = server.post(PATH, SHORT)["choices"][0]["text"]

    with openai_client(server) as client:
        with server.occupied():
            # This returns with the headers, which only a heartbeat can have brought.
            chunks = client.completions.create(
                model="any", prompt="Hello", stream=True, extra_body=SHORT
            )
            assert server.get("/health")["waiting"] == 1

        assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_a_run_of_tokens_that_have_no_text_gets_heartbeats_too(server):
    (control,) = server.post("/tokenize", {"prompt": "<|im_start|>"})["tokens"]
    body = {"prompt": "a", "ignore_eos": True, "stream": True, "logit_bias": {control: 100}}

    with server.send("POST", PATH, body) as sock, stream_of(sock) as events:
        assert any(event.startswith("data: {") for event in events)

        assert [next(events) for _ in range(3)] == [HEARTBEAT] * 3


def test_a_reply_that_is_not_streamed_gets_none(server):
    with server.occupied():
        plain = server.send("POST", PATH, SHORT)
        wait_until(lambda: server.get("/health")["waiting"], "it is queued")
        with server.send("POST", PATH, STREAMED) as sock, stream_of(sock) as events:
            assert [next(events) for _ in range(3)] == [HEARTBEAT] * 3

        assert not select.select([plain], [], [], 0)[0]
    with plain:
        assert Response.read(plain).json()["usage"]["completion_tokens"] == 4


def test_a_failure_after_a_heartbeat_is_an_error_event(serve):
    with (
        serve("--heartbeat", 0.01, "--queue-timeout", 1) as server,
        server.occupied(),
        server.send("POST", PATH, STREAMED) as sock,
        stream_of(sock) as events,
    ):
        *heartbeats, failure, done = events

    assert (set(heartbeats), done) == ({HEARTBEAT}, "data: [DONE]")
    assert json.loads(failure.removeprefix("data: "))["error"]["type"] == "rate_limit_error"


def test_without_heartbeats_the_same_failure_keeps_its_status(serve):
    with serve("--heartbeat", 0, "--queue-timeout", 1) as server, server.occupied():
        assert server.request("POST", PATH, STREAMED).status == 429
