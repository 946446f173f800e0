"""Each limit on a request's JSON admits its own size, and refuses the next by name."""

import json
import re
import shutil
from pathlib import Path

import pytest

from serving import Response, Server, wait_until
from ways import CHAT, COMPLETIONS

HELLO = {"prompt": "Hi", "max_tokens": 0}
MAX_VALUES, MAX_CONTAINERS, MAX_DEPTH, MAX_TOKENS = 2**21, 2**19, 2048, 2_000_000


def refusal(response: Response) -> dict:
    assert response.status == 400, response.body[:500]
    return response.json()["error"]


def listing(item: str, count: int) -> str:
    return "[" + ",".join([item] * count) + "]"


def with_unknown_field(text: str) -> bytes:
    """Four values and keys, one of them an object, and then those of `text`."""
    return f'{{"prompt": "Hi", "x": {text}}}'.encode()


@pytest.mark.parametrize(
    ("make", "most", "words"),
    [
        (lambda n: listing("null", n - 5), MAX_VALUES, f"keys are over the limit of {MAX_VALUES}"),
        (lambda n: listing("[]", n - 2), MAX_CONTAINERS, f"over the limit of {MAX_CONTAINERS}"),
        (lambda n: "[" * (n - 1) + "]" * (n - 1), MAX_DEPTH, "maximum parsing depth"),
    ],
    ids=["values", "containers", "depth"],
)
def test_the_json_of_a_body_is_bounded(server, make, most, words):
    server.post("/tokenize", with_unknown_field(make(most)))
    beyond = server.request("POST", "/tokenize", with_unknown_field(make(most + 1)))
    assert words in refusal(beyond)["message"]


def test_a_quiet_server_gives_back_what_a_large_request_took(pawl, build_dir, tiny_models):
    if "-fsanitize" in (build_dir / "flags").read_text():
        pytest.skip("a sanitizer has a heap of its own")
    with Server(pawl, tiny_models / "qwen3_5", "--threads", 1) as server:

        def kib(name: str) -> int:
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(re.search(rf"{name}:\s+(\d+)", status)[1])

        before = kib("VmRSS")
        server.post("/tokenize", with_unknown_field(listing("{}", MAX_CONTAINERS - 2)))
        taken = kib("VmHWM") - before

        wait_until(lambda: kib("VmRSS") - before < taken / 4, "most of it is given back")


def test_json_within_the_arguments_of_calls_is_bounded_in_all(server):
    arguments = f'{{"a": {listing("[]", MAX_CONTAINERS // 2 - 1)}}}'
    call = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "f", "arguments": arguments}}],
    }
    server.post("/tokenize", {"messages": [call]})
    error = refusal(server.request("POST", "/tokenize", {"messages": [call, call]}))
    assert error["param"] == "messages"
    assert f"{MAX_CONTAINERS + 2} arrays and objects are over the limit" in error["message"]


def test_a_body_may_have_32_mib(server):
    for n_bytes, status in (32 << 20, b"100"), ((32 << 20) + 1, b"413"):
        headers = {"Content-Length": n_bytes, "Expect": "100-continue"}
        with server.send("POST", CHAT, b"", headers) as sock:
            assert sock.recv(100).split()[1] == status


@pytest.mark.parametrize(
    ("name", "make", "most"),
    [
        ("n", lambda n: n, 128),
        ("prompt", lambda n: ["a"] * n, 1024),
        ("stop", lambda n: ["a"] * n, 256),
        ("stop", lambda n: ["a", "b" * (n - 1)], 65536),
        ("dry_sequence_breakers", lambda n: ["a"] * n, 64),
        ("dry_sequence_breakers", lambda n: "a" * n, 64),
        ("logprobs", lambda n: n, 20),
        ("cache_salt", lambda n: "a" * n, 4096),
        ("user", lambda n: "a" * n, 4096),
    ],
)
def test_a_field_is_bounded(server, name, make, most):
    server.post(COMPLETIONS, HELLO | {name: make(most)})
    error = refusal(server.request("POST", COMPLETIONS, HELLO | {name: make(most + 1)}))
    assert error["param"] == name
    assert str(most) in error["message"]


@pytest.fixture(scope="module")
def roomy_server(pawl, tiny_models, tmp_path_factory):
    model = shutil.copytree(tiny_models / "qwen3", tmp_path_factory.mktemp("roomy") / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32768}))
    with Server(pawl, model, "--context", 32768, "--threads", 1) as running:
        yield running


def test_what_each_choice_would_copy_is_bounded_in_all(roomy_server):
    request = HELLO | {"prompt": [[1] * 30000] * 8, "n": 128, "stop": "b" * 65536}
    error = refusal(roomy_server.request("POST", COMPLETIONS, request))
    assert "of memory, and the limit is 1.00 GiB" in error["message"]


def test_a_reply_that_is_not_streamed_is_bounded(roomy_server):
    token = "<|endoftext|>"
    prompt = token * ((128 << 20) // 1024 // len(token) + 1)
    request = HELLO | {"prompt": [prompt] * 8, "n": 128, "echo": True}
    error = refusal(roomy_server.request("POST", COMPLETIONS, request))
    assert f"the reply is over the limit of {128 << 20} bytes" in error["message"]


def test_tokens_are_counted_up_to_a_bound(server):
    def ask(path: str, n_more: int) -> dict:
        return refusal(server.request("POST", path, {"prompt": "\x7f" * (MAX_TOKENS + n_more)}))

    assert f"but the prompt has {MAX_TOKENS};" in ask(COMPLETIONS, 0)["message"]
    for path in COMPLETIONS, "/tokenize":
        error = ask(path, 1)
        assert (error["code"], error["param"]) == ("context_length_exceeded", "prompt")
        assert error["message"] == (
            "This model's maximum context length is 2048 tokens, "
            f"but the prompt has more than {MAX_TOKENS}, the most that are counted"
        )


def test_a_chat_beyond_that_bound_is_refused_in_each_client_s_words(server):
    chat = {"messages": [{"role": "user", "content": "\x7f" * MAX_TOKENS}], "max_tokens": 1}
    error = refusal(server.request("POST", CHAT, chat))
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
    assert f"more than {MAX_TOKENS}" in error["message"]
    message = refusal(server.request("POST", "/v1/messages", chat))["message"]
    assert message.startswith(f"prompt is too long: {MAX_TOKENS + 1} tokens > 2048 maximum")


def test_no_prompt_is_read_after_one_that_is_too_long(server):
    error = refusal(server.request("POST", COMPLETIONS, {"prompt": [[1] * 2049, ["no id"]]}))
    assert error["code"] == "context_length_exceeded"


def test_the_text_of_detokenize_is_bounded(server, tiny_models):
    tokenizer = json.loads((tiny_models / "qwen3_5" / "tokenizer.json").read_text())
    longest = max(tokenizer["added_tokens"], key=lambda token: len(token["content"]))
    n_tokens = (16 << 20) // len(longest["content"]) + 1
    body = f'{{"tokens": {listing(str(longest["id"]), n_tokens)}}}'.encode()
    error = refusal(server.request("POST", "/detokenize", body))
    assert f"but at most {16 << 20} are allowed" in error["message"]
