"""/v1/messages: what its blocks become in a prompt, and a reply's parts in its blocks."""

import re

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
    messages_tool,
    xml_call,
)
from dialects import COUNT_TOKENS, MESSAGES, ask_message
from ways import ways

USER = {"role": "user", "content": QUESTION}
ASK = {"messages": [USER], "temperature": 0, "max_tokens": 200}
TOOLS = ASK | {"tools": [messages_tool(WEATHER), messages_tool(CLOCK)]}
THINK = TOOLS | {"thinking": {"type": "adaptive"}}
both_ways = pytest.mark.parametrize("stream", [False, True])


def said(message) -> list[tuple]:
    return [
        (b["name"], b["input"]) if b["type"] == "tool_use" else (b["type"], b[b["type"]])
        for b in message["content"]
    ]


def text(words, **more):
    return {"type": "text", "text": words} | more


def test_a_reply_is_the_same_blocks_in_every_way(scripted):
    server = scripted()
    ids = server.script(SCRIPT)
    n_prompt_tokens = server.post(COUNT_TOKENS, THINK)["input_tokens"]

    for i, way in enumerate(ways()):
        message = ask_message(server, THINK | way)

        assert said(message) == [
            ("thinking", THOUGHT),
            ("text", REMARK),
            *(("get_weather", {"city": town}) for town in TOWNS),
        ]
        thinking, _, first, second = message["content"]
        assert thinking["signature"] and first["id"] != second["id"]
        usage = message["usage"]
        assert (message["stop_reason"], usage["output_tokens"]) == ("tool_use", len(ids))
        assert usage["input_tokens"] + usage["cache_read_input_tokens"] == n_prompt_tokens
        assert (usage["cache_read_input_tokens"] > 0) == (i % 2 == 1)


def test_a_request_like_claude_code_s_has_the_prompt_of_its_chat(scripted):
    cached = {"cache_control": {"type": "ephemeral"}}
    use = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1"}
    claude = {
        "model": "claude-sonnet-4-5",
        "system": [
            text("x-anthropic-billing-header: cc_version=2.1.37; cc_entrypoint=cli; cch=1f3a9;"),
            text("You are an agent.", **cached),
            text("Be kind.", **cached),
        ],
        "messages": [
            {"role": "user", "content": [text("<note>Hello</note>"), text(QUESTION, **cached)]},
            {"role": "system", "content": "It is winter."},
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "AAAA"},
                    {"type": "thinking", "thinking": "I must ask.", "signature": "x"},
                    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
                    text("Let me see."),
                    use,
                    use | {"id": "toolu_2", "name": "clock", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    result | {"content": [text("rainy")]},
                    result | {"tool_use_id": "toolu_2", "content": "No clock.", "is_error": True},
                ],
            },
        ],
        "tools": [
            messages_tool(WEATHER),
            {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
            messages_tool(CLOCK) | cached | {"type": "custom"},
        ],
        "metadata": {"user_id": "u"},
        "max_tokens": 32000,
        "thinking": {"type": "enabled", "budget_tokens": 31999},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "stream": True,
    }
    calls = [{"name": "get_weather", "arguments": '{"city":"Oslo"}'}, {"name": "clock"}]
    chat = {
        "messages": [
            {"role": "system", "content": "You are an agent.\n\nBe kind."},
            {"role": "user", "content": f"<note>Hello</note>\n\n{QUESTION}\n\nIt is winter."},
            {
                "role": "assistant",
                "reasoning_content": "I must ask.",
                "content": "Let me see.",
                "tool_calls": [*map(chat_tool, calls)],
            },
            {"role": "tool", "content": "rainy"},
            {"role": "tool", "content": "The call failed.\n\nNo clock."},
        ],
        "tools": [chat_tool(WEATHER), chat_tool(CLOCK)],
        "reasoning_effort": "high",
    }
    server = scripted()
    server.script("Hm.\n</think>\n\nDone.")

    check_same_prompt(server, chat, MESSAGES + "?beta=true", claude)
    counted = server.post(COUNT_TOKENS + "?beta=true", claude)

    assert counted == {"input_tokens": server.post("/tokenize", chat)["count"]}
    assert said(ask_message(server, claude)) == [("thinking", "Hm."), ("text", "Done.")]


def test_a_late_system_message_is_the_user_s_even_if_the_template_takes_one(server):
    earlier = [USER, {"role": "assistant", "content": "Rain."}]
    late = {"messages": [*earlier, {"role": "system", "content": "Be brief."}, USER]}
    joined = {"messages": [*earlier, USER | {"content": f"Be brief.\n\n{QUESTION}"}]}

    n_tokens = server.post(COUNT_TOKENS, late)["input_tokens"]

    assert n_tokens == server.post("/tokenize", joined)["count"]
    assert n_tokens < server.post("/tokenize", late)["count"]


def test_thinking_is_off_unless_asked_for_and_keeps_to_its_budget(scripted):
    server = scripted("qwen3_8")  # which thinks by default
    server.script([b"abcdefgh", "</think>\n\nDone."])
    off = server.post("/tokenize", ASK | {"chat_template_kwargs": {"enable_thinking": False}})

    for thinking in None, {"type": "disabled"}:
        counted = server.post(COUNT_TOKENS, ASK | {"thinking": thinking})
        assert counted["input_tokens"] == off["count"]
    message = ask_message(server, ASK | {"thinking": {"type": "enabled", "budget_tokens": 3}})

    assert said(message) == [("thinking", "abc"), ("text", "Done.")]
    assert message["usage"]["output_tokens_details"] == {"thinking_tokens": 3}


@both_ways
def test_each_ending_has_its_reason(scripted, stream):
    server = scripted()
    server.script(b"Mon Tue Wed")

    def ending(**fields):
        message = ask_message(server, ASK | fields | {"stream": stream})
        return said(message), message["stop_reason"], message["stop_sequence"]

    assert ending() == ([("text", "Mon Tue Wed")], "end_turn", None)
    assert ending(max_tokens=2) == ([("text", "Mo")], "max_tokens", None)
    stopped = ending(stop_sequences=["", "Fri", "e W"])
    assert stopped == ([("text", "Mon Tu")], "stop_sequence", "e W")


@both_ways
def test_a_call_that_is_cut_short_keeps_its_text(scripted, stream):
    server = scripted()
    server.script(xml_call("get_weather", city="Oslo Rome " * 30))

    message = ask_message(server, TOOLS | {"max_tool_call_tokens": 40, "stream": stream})

    (call,) = message["content"]
    assert re.match('{"city": ?"Oslo Rome', call["input"]["malformed_arguments"])
    assert (message["stop_reason"], message["stop_cause"]) == ("max_tokens", "tool_call_length")


@both_ways
@pytest.mark.parametrize("rest", ["", "\n</parameter>\n<parameter=<"])
def test_a_call_that_the_model_breaks_off_is_not_offered_for_use(scripted, stream, rest):
    """Anthropic's client makes an input of half a call, so only the reason can stop it."""
    server = scripted()
    server.script("<tool_call>\n<function=get_weather>\n<parameter=city>\nOs" + rest)

    message = ask_message(server, TOOLS | {"stream": stream})

    assert message["content"][0]["input"]["malformed_arguments"].startswith('{"city":"Os')
    assert (message["stop_reason"], message["stop_cause"]) == ("max_tokens", "malformed_tool_call")


def test_tool_choice_forces_forbids_and_limits_calls(scripted):
    server = scripted()

    def names(**choice):
        message = ask_message(server, TOOLS | {"tool_choice": choice, "max_tokens": 90})
        return [block["name"] for block in message["content"] if "name" in block]

    server.script(xml_call("get_weather", city="Oslo") + "\n" + xml_call("clock"))
    assert names(type="auto") == ["get_weather", "clock"]
    assert names(type="auto", disable_parallel_tool_use=True) == ["get_weather"]
    assert names(type="none") == []
    assert names(type="tool", name="clock") == ["clock"]
    server.script("", end=True)
    assert names(type="auto") == [] != names(type="any")


def test_a_final_assistant_message_is_continued(scripted):
    server = scripted()
    server.script(" Oslo.")
    begun = {"messages": [USER, {"role": "assistant", "content": "It rains in"}]}

    message = ask_message(server, ASK | begun | {"cache_salt": "begun"})

    assert said(message) == [("text", " Oslo.")]
    left_open = server.post("/tokenize", begun | {"continue_final_message": True})["count"]
    assert message["usage"]["input_tokens"] == left_open < server.post("/tokenize", begun)["count"]
