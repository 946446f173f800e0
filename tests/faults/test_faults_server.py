"""`pawl serve` when memory, descriptors or disk fail it, from its start to a reply's last byte."""

import http.client
import json
import os
import re
import resource
import shutil
import subprocess
from typing import Any, NamedTuple

import pytest

from refusing import DESCRIPTORS, DISK, INNERMOST, MEMORY, WHOLE_STACK, Refusals, check_error, long
from serving import Response, Server, encode_request, wait_until

# ---- Requests without memory ----

FLAGS = ["--context", 256, "--max-batch", 2, "--threads", 1, "--served-model-name", "m"]
ACCESS = ["--api-key", "a", "--api-key", "b", "--allowed-origins", "http://page"]
HEADERS = {"Authorization": "Bearer a", "Origin": "http://page", "X-Request-Id": "mine"}

COUNT = [{"role": "user", "content": "Count from 1 to 9."}]
WEATHER = [{"role": "user", "content": "What is the weather in Oslo?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"name": "get_weather", "description": "Get the weather in a city."}
CALL = {"name": "get_weather", "arguments": '{"city": "Rome"}'}
SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 20]}}, "required": ["n"]}
EFFORT = "{%- if reasoning_effort is defined %}{{ reasoning_effort }}{% endif -%}"
GREEDY = {"temperature": 0, "max_tokens": 24}

GENERATING = {
    "chat": (
        "/v1/chat/completions",
        {"messages": COUNT, "n": 2, "seed": 1, "stop": [", 4"], "max_tokens": 12}
        | {"logprobs": True, "top_logprobs": 2, "logit_bias": {"20": -1}, "user": "me"},
    ),
    "chat with tools": (
        "/v1/chat/completions",
        GREEDY
        | {"tools": [{"type": "function", "function": TOOL | {"parameters": CITY}}]}
        | {
            "tool_choice": "required",
            "chat_template_kwargs": {"enable_thinking": False},
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "And in Rome?"}]},
                {"role": "assistant", "tool_calls": [{"id": "1", "function": CALL}]},
                {"role": "tool", "tool_call_id": "1", "content": "sunny"},
                *WEATHER,
            ],
        },
    ),
    "chat with a schema": (
        "/v1/chat/completions",
        GREEDY
        | {"messages": COUNT, "max_tokens": 8}
        | {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ),
    "chat with reasoning": (
        "/v1/chat/completions",
        GREEDY | {"messages": COUNT, "max_tokens": 8, "reasoning_effort": "high"},
    ),
    "completions": (
        "/v1/completions",
        {"prompt": ["1, 2, 3", "café"], "echo": True, "logprobs": 1, "seed": 2, "max_tokens": 4},
    ),
    "responses": (
        "/v1/responses",
        {"temperature": 0, "max_output_tokens": 24, "instructions": "Be brief."}
        | {"tools": [{"type": "function", "parameters": CITY} | TOOL], "tool_choice": "required"}
        | {
            "input": [
                *COUNT,
                {"type": "function_call", "call_id": "1"} | CALL,
                {"type": "function_call_output", "call_id": "1", "output": "sunny"},
                *WEATHER,
            ]
        },
    ),
    "messages": (
        "/v1/messages",
        GREEDY
        | {"tools": [TOOL | {"input_schema": CITY}], "tool_choice": {"type": "any"}}
        | {
            "system": "Be brief.",
            "stop_sequences": ["never"],
            "messages": [
                *COUNT,
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "1", "content": "sunny"}],
                },
                *WEATHER,
            ],
        },
    ),
}

REQUESTS = [
    *(
        ("POST", path, body | {"stream": stream})
        for path, body in GENERATING.values()
        for stream in (False, True)
    ),
    ("POST", "/v1/messages/count_tokens", {"messages": COUNT}),
    ("POST", "/tokenize", {"prompt": "Count from one to nine, café", "return_token_strs": True}),
    ("POST", "/tokenize", {"messages": COUNT}),
    ("POST", "/detokenize", {"tokens": [16, 11, 220, 17]}),
    *(("GET", path, b"") for path in ("/health", "/v1/models", "/v1/models/m", "/tokenizer_info")),
    ("GET", "/", b""),
    ("GET", "/no-such-route", b""),
    ("POST", "/v1/completions", b'{"prompt": '),
]

# These say when and how a reply was made, or how busy the server is, not what the reply is.
INCIDENTAL = re.compile(r"(\w+_)?id|created(_at)?|completed_at|timings|\w*cache\w*|running|waiting")


def essence(value: Any) -> Any:
    if isinstance(value, dict):
        if "cache_read_input_tokens" in value:
            value["input_tokens"] += value["cache_read_input_tokens"]
        return {key: essence(v) for key, v in value.items() if not INCIDENTAL.fullmatch(key)}
    return [essence(item) for item in value] if isinstance(value, list) else value


class Answer(NamedTuple):
    status: int
    headers: list[str]
    content: Any  # of a stream: the events of each choice
    error: str | None


def read_stream(response: Response) -> tuple[dict[int, list], str | None]:
    events = [json.loads(x) for x in re.findall(r"^data: (\{.*)", response.body.decode(), re.M)]
    last = events[-1]
    error = last.get("error") or last.get("response", {}).get("error")
    choices = {}
    for event in events[:-1] if error else events:
        index = (event.get("choices") or [{"index": 0}])[0]["index"]
        choices.setdefault(index, []).append(essence(event))
    return choices, error and error["message"]


def ask(server: Server, method: str, path: str, body: dict | bytes) -> Answer | None:
    """None if a stream broke off in a way that every HTTP client reports."""
    try:
        response = server.request(method, path, body, HEADERS)
    except http.client.IncompleteRead:
        assert body["stream"]
        return None
    kind, content, error = response.headers["Content-Type"], response.body, None
    if kind == "text/event-stream":
        content, error = read_stream(response)
    elif kind == "application/json":
        content = essence(response.json())
        error = content["error"]["message"] if response.status >= 500 else None
    elif response.status >= 500:
        error = content.decode()
    return Answer(response.status, sorted(response.headers), content, error)


def check_failure(answer: Answer, right: Answer) -> None:
    assert "out of memory" in answer.error, answer
    if answer.status != 200:
        assert answer.status == 503
        assert "Retry-After" in answer.headers
        return
    for index, events in answer.content.items():
        assert events == right.content[index][: len(events)]


@pytest.mark.parametrize(
    ("n_frames", "lasting"),
    [(INNERMOST, False), long(INNERMOST, True), long(WHOLE_STACK, False)],
)
def test_a_request_without_memory_is_refused_and_the_next_is_served(
    driver, tiny_models, tmp_path, n_frames, lasting
):
    model, template = tiny_models / "trained", tmp_path / "template"
    template.write_text(EFFORT + (model / "chat_template.jinja").read_text())
    with Refusals(driver("faulty_pawl"), tmp_path) as refusals:
        words = [refusals.program, model, *FLAGS, *ACCESS, "--chat-template", template]
        with Server(*words, env=refusals.env) as server:
            rights = [ask(server, *request) for request in REQUESTS]
        assert [right.status for right in rights] == [200] * (len(rights) - 2) + [404, 400], rights

        records = ["--record", tmp_path / "record", "--timeline", tmp_path / "timeline", "--trace"]
        with Server(*words, *records, env=refusals.env) as server:
            for request, right in zip(REQUESTS, rights, strict=True):
                for refusal in refusals.sweep(MEMORY, n_frames, lasting):
                    with refusal:
                        answer = ask(server, *request)
                    if not refusal.came or (answer and not answer.error):
                        assert answer == right, request
                    elif answer:
                        check_failure(answer, right)
            wait_until(lambda: server.n_requests() == 0, "every request has ended")
        assert refusals.held() == (0, 0, 0)
    assert json.loads((tmp_path / "timeline").read_text())
    assert [json.loads(line) for line in (tmp_path / "record").read_text().splitlines()]


# ---- Starting, and descriptors ----

SERVE = ["--context", 256, "--max-batch", 1, "--threads", 1]
BODY = {"prompt": list(range(10, 110)), "max_tokens": 4, "temperature": 0}


@pytest.mark.long
@pytest.mark.parametrize("lacking", [DESCRIPTORS, DISK, MEMORY])
def test_a_server_that_cannot_start_says_why(driver, tiny_models, tmp_path, lacking):
    out = tmp_path / "out"
    flags = ["--record", out / "record", "--timeline", out / "timeline", "--api-key", "key"]
    with Refusals(driver("faulty_pawl"), tmp_path) as refusals:
        for refusal in refusals.sweep(lacking, INNERMOST):
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            words = [refusals.program, "serve", tiny_models / "qwen2.gguf", "--port", 0, *SERVE]
            with (
                refusal,
                subprocess.Popen(
                    [str(word) for word in words + flags],
                    env=os.environ | refusals.env,
                    stderr=subprocess.PIPE,
                    text=True,
                ) as process,
            ):
                log = ""
                for line in process.stderr:
                    log += line
                    if line.startswith("pawl: ready"):
                        process.terminate()
            if "pawl: ready" in log:
                assert process.returncode == 0, log
            else:
                check_error(process.returncode, log, lacking)
            assert refusals.held() == (0, 0, 0)


def test_a_server_without_descriptors_serves_its_clients_and_recovers(pawl, tiny_models, tmp_path):
    def text_of(sock, first_token):
        sock.sendall(encode_request("POST", "/v1/completions", ask(first_token)))
        return Response.read(sock).json()["choices"][0]["text"]

    def ask(first_token):
        return BODY | {"prompt": [first_token, *BODY["prompt"]]}

    model = tiny_models / "trained"
    with Server(pawl, model, *SERVE) as server, server.connect() as sock:
        right = [text_of(sock, token) for token in range(3)]

    with Server(pawl, model, *SERVE, "--cache-dir", tmp_path) as server, server.connect() as sock:
        assert text_of(sock, 0) == right[0]
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))

        assert text_of(sock, 1) == right[1]
        with server.send("POST", "/v1/completions", ask(2)) as late:
            wait_until(lambda: "Too many open files" in server.log(), "the server says why")
            n_files = len(list(tmp_path.iterdir()))
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)

            assert Response.read(late).json()["choices"][0]["text"] == right[2]
        wait_until(lambda: len(list(tmp_path.iterdir())) > n_files, "the cache is written again")
