"""Bad input to the three routes for conversations: a 400 in the route's own form, never a 5xx."""

import copy
import functools
import operator
import re
from collections.abc import Iterator

import pytest

from agent import CITY, WEATHER, chat_tool, messages_tool, responses_tool
from dialects import COUNT_TOKENS, MESSAGES, RESPONSES
from ways import CHAT

USER = {"role": "user", "content": "Hi"}
NAME = {"name": "get_weather"}
GOOD = {
    CHAT: {"messages": [USER], "max_tokens": 1},
    RESPONSES: {"input": [USER], "max_output_tokens": 1},
    MESSAGES: {"messages": [USER], "max_tokens": 1},
}
GOOD[COUNT_TOKENS] = GOOD[MESSAGES]
PNG = "data:image/png;base64,iVBORw0KGgo="
SOURCE = {"source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}


def refusal(server, path, fields) -> str:
    """The message, which starts with the name of the field."""
    response = server.request("POST", path, GOOD[path] | fields)
    assert response.status == 400, response.body
    body = response.json()
    error = body["error"]
    assert error["type"] == "invalid_request_error"
    if path.startswith(MESSAGES):
        assert (body["type"], set(error)) == ("error", {"type", "message"})
    else:
        assert set(error) == {"message", "type", "param", "code"}
    return error["message"]


def saying(*parts, role="user"):
    return [{"role": role, "content": [*parts]}]


def media() -> Iterator[tuple[str, dict]]:
    for kind in "image_url", "input_audio", "file":
        for role in "user", "tool":
            yield CHAT, {"messages": saying({"type": kind, kind: {"url": PNG}}, role=role)}
    for kind in "input_image", "input_audio", "input_file":
        part = {"type": kind, "image_url": PNG}
        for items in saying(part), [part], [{"type": "function_call_output", "output": [part]}]:
            yield RESPONSES, {"input": items}
    for kind in "image", "document":
        block = {"type": kind} | SOURCE
        yield MESSAGES, {"messages": saying(block)}
        yield MESSAGES, {"messages": saying({"type": "tool_result", "content": [block]})}
        yield MESSAGES, {"system": [block]}
        yield COUNT_TOKENS, {"messages": saying(block)}


def test_images_audio_and_files_are_never_dropped_silently(scripted):
    for path, fields in media():
        for stream in False, True:
            message = refusal(scripted(), path, fields | {"stream": stream})

            assert re.search("images, audio.* and files are unsupported", message), (path, fields)


@pytest.mark.parametrize("stream", [False, True])
def test_overflow_is_a_400_in_each_client_s_words(server, stream):
    def fill(n_tokens):
        n_around = server.post("/tokenize", {"messages": [USER | {"content": ""}]})["count"]
        return [USER | {"content": "~" * (n_tokens - n_around)}]

    def on_messages(n_tokens):
        return refusal(server, MESSAGES, {"messages": fill(n_tokens), "stream": stream})

    response = server.request("POST", RESPONSES, {"input": fill(2049), "stream": stream})

    error = response.json()["error"]
    assert (response.status, error["param"]) == (400, "input")
    assert error["code"] == "context_length_exceeded"
    assert re.match("This model's maximum context length is 2048 tokens.*2049", error["message"])
    assert on_messages(2049) == "prompt is too long: 2049 tokens > 2048 maximum"
    assert on_messages(2048) == "prompt is too long: 2048 tokens > 2047 maximum"
    assert server.post(COUNT_TOKENS, {"messages": fill(2049)}) == {"input_tokens": 2049}


UNIQUE = {"type": "json_schema", "schema": {"type": "array", "uniqueItems": True}, "strict": True}
REFUSED = [
    (CHAT, "tools[0].type", {"tools": [{"type": "custom", "custom": NAME}]}),
    (CHAT, "tool_choice.type", {"tool_choice": {"type": "custom", "custom": NAME}}),
    (CHAT, "tool_choice.function.name", {"tool_choice": chat_tool(NAME)}),
    (CHAT, "tool_choice", {"tool_choice": "required"}),
    (CHAT, "tools", {"tools": [chat_tool({"name": "a>b"})], "tool_choice": "required"}),
    (CHAT, "tools", {"tools": [chat_tool({"name": "a\0b"})]}),
    (CHAT, "functions", {"functions": [WEATHER]}),
    (CHAT, "reasoning_effort", {"reasoning_effort": "utmost"}),
    (CHAT, "response_format.json_schema", {"response_format": {"type": "json_schema"}}),
    (
        CHAT,
        "response_format",
        {"response_format": {"type": "json_object"}, "continue_final_message": True},
    ),
    (RESPONSES, "previous_response_id", {"previous_response_id": "resp_1"}),
    (RESPONSES, "conversation", {"conversation": "conv_1"}),
    (RESPONSES, "this background", {"background": True}),
    (RESPONSES, "this truncation", {"truncation": "auto"}),
    (RESPONSES, "include", {"include": ["message.output_text.logprobs"]}),
    (RESPONSES, "input", {"input": []}),
    (RESPONSES, "input", {"input": [{"type": "web_search_call"}]}),
    (RESPONSES, "input[1].type", {"input": [USER, {"type": "item_reference", "id": "msg_1"}]}),
    (RESPONSES, "input[0].content[0].text", {"input": saying({"type": "input_text"})}),
    (RESPONSES, "tools[0].type", {"tools": [{"type": "custom"} | NAME]}),
    (RESPONSES, "tools[1].name", {"tools": [responses_tool(WEATHER)] * 2}),
    (RESPONSES, "tools[0].name", {"tools": [{"type": "namespace", "name": "n" * 129}]}),
    (RESPONSES, "tool_choice.type", {"tool_choice": {"type": "web_search"}}),
    (RESPONSES, "text.format", {"text": {"format": UNIQUE}}),
    (RESPONSES, "reasoning.effort", {"reasoning": {"effort": 3}}),
    (RESPONSES, "max_output_tokens", {"max_output_tokens": 1.5}),
    (MESSAGES, "messages[0].role", {"messages": [USER | {"role": "tool"}]}),
    (MESSAGES, "messages[0].content[0].type", {"messages": saying({"type": "tool_use"} | NAME)}),
    (MESSAGES, "tools[0].input_schema", {"tools": [chat_tool(WEATHER)]}),
    (MESSAGES, "tools", {"tools": [{"name": "n" * 1025}]}),
    (MESSAGES, "tool_choice.name", {"tool_choice": {"type": "tool"} | NAME}),
    (MESSAGES, "thinking.budget_tokens", {"thinking": {"type": "enabled", "budget_tokens": -1}}),
    (MESSAGES, "stop_sequences", {"stop_sequences": ["a"] * 257}),
    (MESSAGES, "output_config.format", {"output_config": {"format": UNIQUE}}),
    (MESSAGES, "this mcp_servers", {"mcp_servers": [{"type": "url"}]}),
]


@pytest.mark.parametrize(("path", "name", "fields"), REFUSED, ids=[row[1] for row in REFUSED])
def test_what_cannot_be_honoured_is_refused_by_name(scripted, path, name, fields):
    assert re.match(re.escape(name) + "[ :]", refusal(scripted(), path, fields))


TEXT = {"type": "text", "text": "a"}
FORMAT = {"type": "json_schema", "name": "city", "schema": CITY, "strict": False}
SHARED = {
    "model": "any",
    "stream": False,
    "chat_template_kwargs": {"enable_thinking": True},
    "parallel_tool_calls": True,
    "thinking_token_budget": 9,
    "max_tool_call_tokens": 9,
    "max_tool_call_repeats": 9,
}
FULL = {
    CHAT: {
        "messages": [
            *saying(TEXT),
            {"role": "assistant", "tool_calls": [chat_tool(NAME | {"arguments": "{}"})]},
            {"role": "tool", "tool_call_id": "c", "content": "a"},
        ],
        "tools": [chat_tool(WEATHER)],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": [chat_tool(NAME)]},
        },
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "reasoning_effort": "low",
        "return_drafted": True,
        "stream_options": {"continuous_usage_stats": True},
    },
    RESPONSES: {
        "instructions": "a",
        "input": [
            *saying({"type": "input_text", "text": "a"}),
            {"type": "reasoning", "summary": [TEXT], "content": [TEXT]},
            {"type": "function_call", "call_id": "c", "namespace": "n", "arguments": "{}"} | NAME,
            {"type": "function_call_output", "call_id": "c", "output": [TEXT]},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [responses_tool(WEATHER)]}],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [responses_tool(NAME | {"namespace": "n"})],
        },
        "text": {"format": FORMAT},
        "reasoning": {"effort": "low"},
        "include": ["a"],
        "metadata": {"a": "b"},
    },
    MESSAGES: {
        "system": [TEXT],
        "messages": [
            *saying(TEXT),
            *saying(
                {"type": "thinking", "thinking": "a"},
                {"type": "tool_use", "id": "c", "input": {}} | NAME,
                role="assistant",
            ),
            *saying(
                {"type": "tool_result", "tool_use_id": "c", "is_error": False, "content": [TEXT]}
            ),
        ],
        "tools": [messages_tool(WEATHER) | {"type": "custom", "strict": True}],
        "tool_choice": {"type": "tool", "disable_parallel_tool_use": True} | NAME,
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "output_config": {"effort": "low", "format": FORMAT},
        "stop_sequences": ["a"],
    },
}
ABSENT = object()


def places(value, path=()) -> Iterator[tuple]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            if inner is not CITY:  # what is inside a schema is for the grammar's tests
                yield from places(inner, (*path, key))


def replaced(body, place, value):
    """No two places share a value in the copy, as they may in the original."""
    key, *rest = place
    body = copy.copy(body)
    if rest:
        body[key] = replaced(body[key], rest, value)
    elif value is ABSENT:
        del body[key]
    else:
        body[key] = value
    return body


@pytest.mark.parametrize("path", FULL)
def test_a_wrong_value_anywhere_is_no_server_error_and_null_is_absent(scripted, path):
    server, body = scripted(), FULL[path] | SHARED
    fixed = {"max_tokens": 0, "unknown": {"to": ["all"]}}
    server.post(path, body | fixed)

    def outcome(place, value):
        response = server.request("POST", path, replaced(body, place, value) | fixed)
        assert response.status in (200, 400), (place, value, response.body)
        if response.status == 400:
            return response.json()["error"]["message"]
        timings = response.json()["timings"] if place != ("stream",) else {}
        return timings.get("cache_n", 0) + timings.get("prompt_n", 0)

    for place in places(body):
        right = functools.reduce(operator.getitem, place, body)
        for value in -1.5, "\0", [[]], {"": None}:
            if type(value) is not type(right) or isinstance(value, str):
                outcome(place, value)
        if isinstance(place[-1], str):
            assert outcome(place, None) == outcome(place, ABSENT), place
