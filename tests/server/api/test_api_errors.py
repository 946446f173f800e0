"""Bad requests get a 4xx and an error object that names the field."""

import re
import shutil

import openai
import pytest

from serving import Response, Server
from ways import CHAT, COMPLETIONS


def said(content: object) -> list:
    return [{"role": "user", "content": content}]


GOOD = {
    CHAT: {"messages": said("Hello"), "max_tokens": 1},
    COMPLETIONS: {"prompt": "Hello", "max_tokens": 1},
    "/tokenize": {"prompt": "Hello"},
    "/detokenize": {"tokens": [1]},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
BAD_IDS = [[-1], [400], [2**32], [1.5], [None], [[[1]]]]

BAD_ON_BOTH = {
    "model": [7],
    "stream": ["true", 1],
    "stream_options": [True],
    "n": [0, 129, 1.5, "2", 2**32 + 1],
    "best_of": [2, 0],
    "temperature": [-0.1, 2.1, "1", True, [], float("inf")],
    "top_p": [-1, 1.5],
    "top_k": [-2, 1.5],
    "min_p": [2],
    "seed": [2**63, 2**64, 0.5, "7"],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0],
    "top_n_sigma": [-2, 101, "1"],
    "dry_multiplier": [-1, True],
    "dry_base": [0.5],
    "dry_allowed_length": [-1, 1.5],
    "dry_penalty_last_n": [-2, 2**31],
    "dry_sequence_breakers": [5, [5], {}, ["a"] * 65, ["a" * 65]],
    "lz_penalty": [-0.5],
    "repetition_detection": [True, [], "on"],
    "max_time": [-1, "1s", 1e300],
    "max_tokens": [-2, 1.5, "9"],
    "max_completion_tokens": [-2, 1.5],
    "min_tokens": [-1],
    "ignore_eos": [1],
    "stop": [5, [5], [None], {}, ["a"] * 257],
    "logit_bias": [[], {"9999999": 1}, {"4294967297": 1}, {"-1": 1}, {"a": 1}, {"": 1}]
    + [{"1": bias} for bias in (101, "1", 1e300)],
    "response_format": [{"type": "yaml"}, {"type": "json_schema", "json_schema": {}}, "x"],
    "tool_choice": ["required", {"type": "function", "function": {"name": "f"}}],
    "functions": [[{"name": "f"}]],
    "function_call": [{"name": "f"}],
    "audio": [{"format": "wav"}],
    "modalities": [["text", "audio"]],
    "web_search_options": [{}],
    "reasoning_effort": ["utmost", 1],
    "thinking_token_budget": [-2, 1.5],
    "return_drafted": [1],
    "suffix": ["x"],
    "guided_json": [{}],
    "grammar": ['root ::= "a"'],
    "stop_token_ids": [[1]],
}
BAD = {
    CHAT: BAD_ON_BOTH
    | {
        "messages": [None, [], "Hi", [7], [{"content": "a"}], said(7), said([IMAGE])],
        "tools": [{}],
        "chat_template_kwargs": [[]],
        "add_generation_prompt": ["yes"],
        "continue_final_message": [1],
        "logprobs": [1],
        "top_logprobs": [-1, 21, 3],
        "echo": [True],
    },
    COMPLETIONS: BAD_ON_BOTH
    | {
        "prompt": [
            None,
            "",
            [],
            [[]],
            ["a", ""],
            7,
            {},
            [1, "a"],
            ["a", 1],
            ["a"] * 1025,
            *BAD_IDS,
        ],
        "logprobs": [-1, 21, True],
        "echo": ["yes"],
        "reasoning_effort": ["high"],
        "thinking_token_budget": [5],
        "add_special_tokens": [0],
    },
    "/tokenize": {
        "prompt": [None, ["a"]],
        "content": [7],
        "messages": [[], "a"],
        "add_special": [1],
        "add_special_tokens": [1],
        "parse_special": [1],
        "with_pieces": [1],
        "return_token_strs": [1],
    },
    "/detokenize": {"tokens": [None, "a", *BAD_IDS]},
}


def error_of(response: Response, status: int = 400) -> dict:
    assert response.status == status, response.body
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["type"] == "invalid_request_error"
    return error


@pytest.mark.parametrize(("path", "name"), [(path, name) for path in BAD for name in BAD[path]])
def test_a_bad_value_is_refused_by_name(server, path, name):
    for value in BAD[path][name]:
        for stream in False, True:
            body = GOOD[path] | {"stream": stream, name: value}

            error = error_of(server.request("POST", path, body))

            assert re.split(r"[.[]", error["param"])[0] == name, (value, error)
            assert name in error["message"], (value, error)
    server.post(path, GOOD[path])


def test_nested_and_conflicting_fields_are_named(server):
    nested = {"stream_options": {"include_usage": 1}}
    both = {"add_generation_prompt": True, "continue_final_message": True}

    for fields, name in (nested, "stream_options.include_usage"), (both, "continue_final_message"):
        assert error_of(server.request("POST", CHAT, GOOD[CHAT] | fields))["param"] == name


@pytest.mark.parametrize(
    ("members", "name"),
    [
        ({"max_pattern_size": "4", "min_count": 2}, "max_pattern_size"),
        ({"max_pattern_size": 4, "min_pattern_size": 5, "min_count": 2}, "max_pattern_size"),
        ({"max_pattern_size": 4, "min_pattern_size": -1, "min_count": 2}, "min_pattern_size"),
        ({"max_pattern_size": 4, "min_count": 1}, "min_count"),
        ({"max_pattern_size": 4}, "min_count"),
    ],
)
def test_a_bad_member_of_repetition_detection_is_named(server, members, name):
    error = error_of(server.request("POST", CHAT, GOOD[CHAT] | {"repetition_detection": members}))

    assert error["param"] == f"repetition_detection.{name}"
    assert error["message"].startswith(f"repetition_detection.{name} must be")


@pytest.mark.parametrize("path", GOOD)
def test_a_body_that_is_no_json_object_is_refused(server, path):
    for body in b"", b"{", b"[]", b"null", b'{"a":1}x', b"\xff\x00", b"[" * 100_000:
        assert "JSON" in error_of(server.request("POST", path, body))["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_a_400_in_the_words_that_agents_match(server, client, stream):
    fields = {"model": "any", "stream": stream}

    with pytest.raises(openai.BadRequestError) as in_batch:
        client.completions.create(prompt=[[1], [1] * 2049], **fields)
    with pytest.raises(openai.BadRequestError) as in_chat:
        client.chat.completions.create(messages=said("~" * 2048), **fields)

    for error, name in (in_batch.value, "prompt"), (in_chat.value, "messages"):
        assert (error.code, error.param) == ("context_length_exceeded", name)
        assert error.body["message"].startswith(
            "This model's maximum context length is 2048 tokens"
        )
    assert "2049" in in_batch.value.message
    assert server.n_requests() == 0, "the batch's first prompt was never started"


def test_only_a_wrong_base_url_is_blamed_for_an_unknown_route(server):
    def message(path):
        return error_of(server.request("POST", path), 404)["message"]

    assert message("/v1/embeddings") == "there is no route /v1/embeddings"
    assert "an OpenAI client's base URL ends in /v1" in message("/chat/completions")
    assert "an Anthropic client's does not" in message("/v1/v1/messages")


def test_unknown_routes_and_methods_and_bad_http_get_error_objects(server):
    assert "/v1/nothing" in error_of(server.request("GET", "/v1/nothing"), 404)["message"]
    error_of(server.request("GET", "/healthy/%ff"), 404)
    for method, path, allowed in ("GET", CHAT, "POST"), ("POST", "/health", "GET, HEAD"):
        response = server.request(method, path)
        error_of(response, 405)
        assert response.headers["Allow"] == allowed

    for status, head in (400, b"nonsense"), (413, b"POST / HTTP/1.1\r\nContent-Length: 33554433"):
        with server.connect() as sock:
            sock.sendall(head + b"\r\n\r\n")
            error_of(Response.read(sock), status)


def test_a_model_without_a_template_completes_but_refuses_chats(pawl, tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "qwen3_5", tmp_path / "base")
    (folder / "chat_template.jinja").unlink()

    with Server(pawl, folder) as server:
        assert "template" in error_of(server.request("POST", CHAT, GOOD[CHAT]))["message"]
        server.post(COMPLETIONS, GOOD[COMPLETIONS])


@pytest.mark.parametrize("content", [{"content": None}, {}])
@pytest.mark.parametrize("role", ["system", "developer", "user", "assistant", "tool"])
def test_only_the_assistant_and_tools_may_lack_content(
    server: Server, role: str, content: dict
) -> None:
    messages = [{"role": role} | content, *said("Hello")]

    response = server.request("POST", CHAT, GOOD[CHAT] | {"messages": messages})

    if role in ("assistant", "tool"):
        assert response.status == 200
    else:
        assert (response.status, response.json()["error"]["param"]) == (400, "messages[0].content")


def test_a_template_that_cannot_be_parsed_fails_only_chats(pawl, tiny_models, tmp_path) -> None:
    model = shutil.copytree(tiny_models / "llama", tmp_path / "model")
    (model / "chat_template.jinja").write_text('{% include "x" %}')

    with Server(pawl, model) as server:
        response = server.request("POST", CHAT, GOOD[CHAT])
        server.post(COMPLETIONS, GOOD[COMPLETIONS])

    assert (response.status, response.json()["error"]["param"]) == (400, "messages")
    assert "chat_template.jinja" in response.json()["error"]["message"]
