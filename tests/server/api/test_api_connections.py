"""Requests as they look on the wire, and clients that are slow or go away."""

import json
from collections.abc import Iterator

import pytest

from serving import PATIENT, Response, Server, encode_request, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "é🦀" * 5, "max_tokens": 8, "seed": 1}

# Each would keep the engine busy for minutes: far longer than we wait for a cancellation.
DECODING = {"prompt": ["a"] * 8, "n": 128, "ignore_eos": True}
PREFILLING = {"prompt": [[1] * 2040] * 8, "n": 128, "max_tokens": 1}  # if nothing is cached
CANCEL_TIMEOUT_S = 10


@pytest.fixture(scope="module")
def cacheless_server(pawl, tiny_models) -> Iterator[Server]:
    flags = ["--context", 2048, "--max-batch", 12, "--threads", 1, "--no-prefix-cache", *PATIENT]
    with Server(pawl, tiny_models / "qwen3_5", *flags) as running:
        yield running


def test_a_chunked_body_that_splits_characters_is_read_whole(server):
    data = json.dumps(SHORT, ensure_ascii=False).encode()

    with server.connect() as sock:
        sock.sendall(f"POST {PATH} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode())
        for at in range(0, len(data), 7):
            sock.sendall(b"%x\r\n%s\r\n" % (len(data[at : at + 7]), data[at : at + 7]))
        sock.sendall(b"0\r\n\r\n")

        assert Response.read(sock).json()["choices"] == server.post(PATH, SHORT)["choices"]


def test_expect_continue_is_answered_before_the_body(server):
    head, body = encode_request("POST", PATH, SHORT).split(b"\r\n\r\n")

    with server.connect() as sock:
        sock.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(body)

        assert Response.read(sock).status == 200


def test_one_connection_carries_streams_errors_and_plain_replies(server):
    requests = [
        ("POST", PATH, SHORT | {"stream": True}, 200),
        ("POST", PATH, b"{", 400),
        ("HEAD", "/health", b"", 200),
        ("POST", PATH + "/?beta=true", SHORT, 200),
    ]
    with server.connect() as sock:
        for method, path, body, status in requests:
            sock.sendall(encode_request(method, path, body))

            assert Response.read(sock, method).status == status


def test_an_http_1_0_proxy_gets_a_stream_without_chunks(server):
    with server.connect() as sock:
        sock.sendall(encode_request("POST", PATH, SHORT | {"stream": True}).replace(b"1.1", b"1.0"))
        response = Response.read(sock)

    assert "Transfer-Encoding" not in response.headers
    text = "".join(chunk["choices"][0]["text"] for chunk in response.chunks())
    assert text == server.post(PATH, SHORT)["choices"][0]["text"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "work"),
    [("server", DECODING), ("cacheless_server", PREFILLING)],
    ids=["decode", "prefill"],
)
def test_a_disconnect_cancels_running_and_queued_choices(request, name, work, stream):
    server = request.getfixturevalue(name)
    expected = server.post(PATH, SHORT)["choices"]

    with server.send("POST", PATH, work | {"stream": stream}):
        wait_until(lambda: server.get("/health")["running"], "it runs")
        wait_until(lambda: server.get("/health")["waiting"] > 900, "the rest is queued")
    wait_until(lambda: server.n_requests() == 0, "all is cancelled", CANCEL_TIMEOUT_S)

    assert server.post(PATH, SHORT)["choices"] == expected


def test_clients_that_leave_at_once_leave_nothing_behind(server):
    for i in range(100):
        server.send("POST", PATH, DECODING | {"n": 2, "stream": i % 2 == 0}).close()

    server.post(PATH, SHORT)
    wait_until(lambda: server.n_requests() == 0, "all is cancelled", CANCEL_TIMEOUT_S)


def test_a_slow_reader_pauses_its_own_generation_and_loses_nothing(server):
    path = "/v1/chat/completions"  # its logprobs are bulky: a megabyte, far more than buffers hold
    body = {"messages": [{"role": "user", "content": "a"}], "logprobs": True, "top_logprobs": 20}
    body |= {"max_tokens": 800, "seed": 1, "ignore_eos": True}
    with server.send_as_slow_reader(path, body | {"stream": True}) as slow:
        later = server.post(path, body)["choices"][0]["message"]["content"]

        assert server.n_requests() == 1, "it began first, so it must have been held"
        chunks = Response.read(slow).chunks()
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == later
