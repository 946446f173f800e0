"""/v1/responses: what its items become in a prompt, and a reply's parts in its items."""

import json

import pytest

from agent import (
    CLOCK,
    QUESTION,
    REMARK,
    SCRIPT,
    THOUGHT,
    TOWNS,
    WEATHER,
    chat_tool,
    check_same_prompt,
    responses_tool,
    xml_call,
)
from dialects import RESPONSES, ask_response
from ways import ways

ASK = {"input": QUESTION, "temperature": 0, "max_output_tokens": 200}
TOOLS = ASK | {"tools": [responses_tool(WEATHER), responses_tool(CLOCK)]}
THINK = TOOLS | {"reasoning": {"effort": "high"}}
SPACE = {"type": "namespace", "name": "sky", "description": "", "tools": [responses_tool(WEATHER)]}
both_ways = pytest.mark.parametrize("stream", [False, True])


def said(item) -> tuple:
    if item["type"] == "function_call":
        return item["name"], json.loads(item["arguments"])
    return item["type"], *(part["text"] for part in item["content"])


def message(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": t} for t in texts]}


def test_a_reply_is_the_same_items_in_every_way(scripted):
    server = scripted()
    ids = server.script(SCRIPT)

    for way in ways():
        response = ask_response(server, THINK | way)

        output, usage = response["output"], response["usage"]
        assert [*map(said, output)] == [
            ("reasoning", THOUGHT),
            ("message", REMARK),
            *(("get_weather", {"city": town}) for town in TOWNS),
        ]
        assert {response["status"], *(item["status"] for item in output)} == {"completed"}
        assert len({item[key] for item in output for key in ("id", "call_id") if key in item}) == 6
        assert usage["output_tokens"] == len(ids) == usage["total_tokens"] - usage["input_tokens"]
    assert usage["output_tokens_details"]["reasoning_tokens"] == len(server.tokens(THOUGHT + "\n"))
    assert usage["input_tokens_details"]["cached_tokens"] > usage["input_tokens"] / 2


def test_a_request_like_codex_s_has_the_prompt_of_its_chat(scripted):
    call = {"type": "function_call", "call_id": "c1", "arguments": '{"city":"Oslo"}'}
    codex = {
        "model": "gpt-5-codex",
        "instructions": "You are an agent.",
        "input": [
            message("developer", "Be ", "kind."),
            message("user", "<cwd>/work</cwd>"),
            {"role": "user", "content": QUESTION},
            {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": "I must ask."}],
                "encrypted_content": None,
            },
            message("assistant", "Let me see."),
            call | {"name": "get_weather", "namespace": "sky"},
            {"type": "web_search_call", "status": "completed"},
            call | {"name": "clock", "call_id": "c2", "arguments": '{"cut sho'},
            {"type": "function_call_output", "call_id": "c1", "output": "rainy"},
            {
                "type": "function_call_output",
                "call_id": "c2",
                "output": [{"type": "input_text", "text": "noon"}],
            },
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Again."}]},
            call | {"name": "clock", "call_id": "c3", "arguments": ""},
            {"type": "function_call_output", "call_id": "c3", "output": "one"},
        ],
        "tools": [
            responses_tool(CLOCK | {"strict": False}),
            {"type": "web_search", "external_web_access": False},
            SPACE,
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": None,
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "019a",
        "text": {"verbosity": "low"},
    }
    weather = chat_tool({"name": "sky__get_weather", "arguments": '{"city":"Oslo"}'})
    clock, cut = (chat_tool({"name": "clock", "arguments": a}) for a in ("{}", '{"cut sho'))
    chat = {
        "messages": [
            {"role": "system", "content": "You are an agent.\n\nBe kind."},
            {"role": "user", "content": "<cwd>/work</cwd>"},
            {"role": "user", "content": QUESTION},
            {
                "role": "assistant",
                "reasoning_content": "I must ask.",
                "content": "Let me see.",
                "tool_calls": [weather, cut],
            },
            {"role": "tool", "content": "rainy"},
            {"role": "tool", "content": "noon"},
            {"role": "assistant", "reasoning_content": "Again.", "tool_calls": [clock]},
            {"role": "tool", "content": "one"},
        ],
        "tools": [chat_tool(CLOCK), chat_tool(WEATHER | {"name": "sky__get_weather"})],
    }
    server = scripted()
    server.script("Done.")

    check_same_prompt(server, chat, RESPONSES, codex)
    response = ask_response(server, codex)

    assert [*map(said, response["output"])] == [("message", "Done.")]
    assert [tool["type"] for tool in response["tools"]] == ["function", "namespace"]
    assert (response["parallel_tool_calls"], response["store"]) == (False, False)


@both_ways
def test_a_call_gets_its_namespace_back(scripted, stream):
    server = scripted()
    server.script(xml_call("sky__get_weather", city="Oslo") + "\n" + xml_call("clock"))

    body = ASK | {"tools": [SPACE, responses_tool(CLOCK)], "stream": stream}
    output = ask_response(server, body)["output"]

    assert [(item.get("namespace"), item["name"]) for item in output] == [
        ("sky", "get_weather"),
        (None, "clock"),
    ]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "clock"},
        {"type": "allowed_tools", "mode": "required", "tools": [responses_tool({"name": "clock"})]},
    ],
)
def test_tool_choice_forces_a_call(scripted, choice):
    server = scripted()
    server.script("No call.")

    body = TOOLS | {"tool_choice": choice, "parallel_tool_calls": False}
    response = ask_response(server, body)

    assert [*map(said, response["output"])] == [("clock", {})]
    assert response["tool_choice"] == choice


@both_ways
@pytest.mark.parametrize("cause", [None, "tool_call_length"])
def test_a_cut_reply_is_incomplete_and_so_is_its_last_item(scripted, cause, stream):
    server = scripted()
    server.script("Hm.\n</think>\n\n" + xml_call("get_weather", city="Oslo Rome " * 30))
    limit = {"max_tool_call_tokens" if cause else "max_output_tokens": 40}

    response = ask_response(server, THINK | limit | {"stream": stream})

    assert (response["status"], response.get("stop_cause")) == ("incomplete", cause)
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]


@both_ways
def test_a_reply_without_text_has_no_items(scripted, stream):
    server = scripted()
    server.script("")

    response = ask_response(server, ASK | {"stream": stream})

    assert (response["status"], response["output"]) == ("completed", [])
