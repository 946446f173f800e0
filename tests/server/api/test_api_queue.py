"""Admission, priority and deadlines in the queue, and what --trace says of each request."""

import re
import socket
from contextlib import ExitStack

import openai
import pytest

from clients import openai_client
from dialects import MESSAGES, RESPONSES, named_events, response_events
from serving import Response, Server, trace_lines, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "Hello", "max_tokens": 4, "ignore_eos": True}
FOREMOST = {"priority": -100}
CONTEXT = 1 << 18  # which a reply would take hours to fill


@pytest.fixture
def serve(pawl, tiny_models):
    flags = ("--context", CONTEXT, "--max-batch", 1, "--threads", 1, "--trace")
    return lambda *more: Server(pawl, tiny_models / "qwen3_5", *flags, *more)


def enqueue(server: Server, body) -> socket.socket:
    n_before = server.get("/health")["waiting"]
    sock = server.send("POST", PATH, body)
    wait_until(lambda: server.get("/health")["waiting"] > n_before, "it is queued")
    return sock


def traces(server: Server, n_lines: int) -> list[dict]:
    wait_until(lambda: len(trace_lines(server.log())) >= n_lines, "the requests are traced")
    lines = trace_lines(server.log())
    assert len(lines) == n_lines
    return lines


def expect_429(server: Server, stream: bool) -> str:
    with openai_client(server) as client, pytest.raises(openai.RateLimitError) as refusal:
        client.completions.create(model="any", prompt="Hello", max_tokens=4, stream=stream)
    error = refusal.value
    assert (error.type, error.code) == ("rate_limit_error", "rate_limit_exceeded")
    assert int(error.response.headers["Retry-After"]) >= 1
    return error.body["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_is_a_429_and_those_in_it_are_served(serve, stream):
    with serve("--max-queue", 2, "--queue-timeout", 0) as server:
        with server.occupied(FOREMOST):
            queued = [enqueue(server, SHORT) for _ in range(2)]

            assert "queue" in expect_429(server, stream)

            (line,) = traces(server, 1)
            assert (line["status"], line["end"], line["computed"]) == (429, "busy", 0)
        for sock in queued:
            with sock:
                assert Response.read(sock).status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_too_long_a_wait_is_a_429(serve, stream):
    with serve("--queue-timeout", 1) as server:
        with server.occupied(FOREMOST):
            expect_429(server, stream)
        wait_until(lambda: server.n_requests() == 0, "it is idle")

        assert server.post(PATH, SHORT)["usage"]["completion_tokens"] == 4


def test_max_time_holds_in_the_queue(serve):
    with serve("--queue-timeout", 0) as server, server.occupied(FOREMOST):
        reply = server.post(PATH, SHORT | {"max_time": 0.05})

    assert reply["choices"][0]["stop_reason"] == "max_time"
    assert reply["timings"]["computed_n"] == reply["usage"]["completion_tokens"] == 0


def test_a_lower_priority_goes_sooner_though_it_came_later(serve):
    with serve("--queue-timeout", 0) as server, ExitStack() as sockets:
        with server.occupied(FOREMOST):
            sockets.enter_context(
                enqueue(server, {"prompt": "a", "ignore_eos": True, "priority": 1})
            )
            urgent = sockets.enter_context(enqueue(server, SHORT))
            server.post(PATH, SHORT | {"max_time": 1e-9})  # so the engine has gone round once

        reply = Response.read(urgent).json()

        assert server.n_requests() == 1
        (line,) = [line for line in traces(server, 3) if line["id"] == reply["id"]]
        assert reply["timings"]["queue_ms"] > 0
        assert line["turns_waited"] > 0


def test_the_prompts_of_one_request_start_in_their_order(serve):
    body = {"prompt": [[10 + i] for i in range(12)], "max_tokens": 1}

    with serve() as server:
        order = [chunk["choices"][0]["index"] for chunk in server.stream(PATH, body)]

    assert order == sorted(order) and set(order) == set(range(12))


def test_a_request_that_can_never_fit_is_refused_at_once_with_both_numbers(serve):
    with serve("--queue-timeout", 0) as server, server.occupied(FOREMOST):
        response = server.request("POST", PATH, {"prompt": [1] * (CONTEXT + 5)})

    error = response.json()["error"]
    assert (response.status, error["code"]) == (400, "context_length_exceeded")
    assert str(CONTEXT) in error["message"]
    assert str(CONTEXT + 5) in error["message"]


def test_more_choices_than_the_queue_could_ever_hold_are_a_400(serve):
    with serve("--max-queue", 2) as server:
        response = server.request("POST", PATH, SHORT | {"n": 4})

        assert len(server.post(PATH, SHORT | {"n": 3})["choices"]) == 3
    assert (response.status, response.json()["error"]["param"]) == (400, "n")
    assert re.search("has 4 choices.* hold 3", response.json()["error"]["message"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_trace_gives_each_phase_and_what_the_cache_did(serve, stream):
    body = {"messages": [{"role": "user", "content": "confidential " * 20}], "stream": stream}
    body |= {"max_tokens": 4, "ignore_eos": True, "cache_salt": "confidential"}
    with serve() as server:
        server.request("POST", "/v1/chat/completions", body)
        traces(server, 1)
        response = server.request("POST", "/v1/chat/completions", body)
        cold, warm = traces(server, 2)
        assert "confidential" not in server.log()

    reply = response.chunks()[-1] if stream else response.json()
    assert (warm["route"], warm["id"]) == ("/v1/chat/completions", reply["id"])
    assert (warm["status"], warm["end"], warm["reply"]) == (200, "length", 4)
    assert (cold["matched"], cold["restored"], cold["tier"]) == (0, 0, "none")
    assert warm["prompt"] >= warm["matched"] >= warm["restored"] == reply["timings"]["cache_n"] > 0
    assert (warm["tier"], warm["computed"]) == ("pool", warm["prompt"] - warm["restored"])
    assert warm["saved_ms"] > 0
    for line in cold, warm:
        names = ("wait", "parse", "tokenize", "queue", "restore", "prefill", "first_write")
        phases = [line[f"{name}_ms"] for name in names]
        assert min(phases) >= 0
        assert sum(phases) - 0.1 <= line["first_byte_ms"] <= line["total_ms"]  # they are rounded


def test_a_request_that_is_refused_or_cancelled_is_traced_too(serve):
    with serve("--queue-timeout", 0) as server:
        server.request("POST", PATH, {"prompt": "a", "top_p": "confidential"})
        traces(server, 1)
        server.request("GET", PATH)
        with server.occupied(FOREMOST):
            enqueue(server, SHORT).close()
            traces(server, 3)
        lines = traces(server, 4)
        assert "confidential" not in server.log()

    ends = [(400, "refused"), (405, "refused"), (0, "cancelled"), (0, "cancelled")]
    assert [(line["status"], line["end"]) for line in lines] == ends
    assert [line["computed"] for line in lines] == [0, 0, 0, 1]


def test_responses_and_messages_wait_and_fail_in_their_own_events(serve):
    body = {"input": "Hi", "messages": [{"role": "user", "content": "Hi"}], "stream": True}

    with (
        serve("--heartbeat", 0.02, "--queue-timeout", 1) as server,
        server.occupied(FOREMOST),
        server.send("POST", RESPONSES, body) as one,
        server.send("POST", MESSAGES, body) as two,
    ):
        _, *progress, failed = response_events(Response.read(one))
        start, *pings, error = named_events(Response.read(two))

    assert {event["type"] for event in progress} == {"response.in_progress"}
    assert (failed["type"], failed["response"]["status"]) == ("response.failed", "failed")
    assert failed["response"]["error"]["code"] == "rate_limit_exceeded"
    assert (start["type"], {event["type"] for event in pings}) == ("message_start", {"ping"})
    assert (error["type"], error["error"]["type"]) == ("error", "rate_limit_error")
