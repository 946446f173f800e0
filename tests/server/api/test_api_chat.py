"""How /v1/chat/completions asks for, and frames, reasoning, tool calls and schemas."""

import json

import jsonschema
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from agent import CLOCK, QUESTION, REMARK, SCRIPT, THOUGHT, TOWNS, WEATHER, chat_tool, xml_call
from dialects import check_type
from scripted import CUTS
from ways import CHAT, COMPLETIONS, ask, ask_every_way

ASK = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 300}
TOOLS = ASK | {"tools": [chat_tool(WEATHER), chat_tool(CLOCK)]}
THINK = TOOLS | {"reasoning_effort": "high"}


def prompt_of(server, body) -> str:
    return server.post("/detokenize", server.post("/tokenize", body))["prompt"]


@pytest.mark.parametrize("cut", CUTS[:2])
def test_no_text_is_lost_at_a_boundary_inside_a_draft(scripted, cut):
    server = scripted()
    server.script(SCRIPT, cut)

    reply = ask_every_way(server, CHAT, THINK)

    assert (reply.reasoning, reply.content) == (THOUGHT, REMARK)
    assert [(name, json.loads(text)) for name, text in reply.calls] == [
        ("get_weather", {"city": town}) for town in TOWNS
    ]
    assert reply.timings["draft_n_accepted"] > reply.completion_tokens / 2
    n_thought = reply.usage["completion_tokens_details"]["reasoning_tokens"]
    assert n_thought == len(server.tokens(THOUGHT + "\n", cut))


def test_each_call_has_its_own_index_and_id_and_is_named_once(scripted):
    server = scripted()
    server.script(SCRIPT)

    chunks = server.stream(CHAT, THINK | {"n": 2})

    ids = []
    for index in 0, 1:
        choices = [c for chunk in chunks for c in chunk["choices"] if c["index"] == index]
        deltas = [call for choice in choices for call in choice["delta"].get("tool_calls", [])]
        firsts = [call for call in deltas if "id" in call]
        assert [(call["index"], call["type"]) for call in firsts] == [
            (0, "function"),
            (1, "function"),
        ]
        assert [call for call in deltas if "name" in call["function"]] == firsts
        assert len(deltas) > 4, "arguments are sent as they come"
        assert choices[-1]["finish_reason"] == "tool_calls"
        ids += [call["id"] for call in firsts]
    assert len(set(ids)) == 4
    for chunk in chunks:
        check_type(ChatCompletionChunk, chunk)


def test_a_plain_reply_of_calls_alone_has_null_content(scripted):
    server = scripted()
    server.script(xml_call("clock") + "\n" + xml_call("get_weather", city="Oslo"))

    (choice,) = check_type(ChatCompletion, server.post(CHAT, TOOLS))["choices"]

    first, second = choice["message"].pop("tool_calls")
    assert choice["message"] == {"role": "assistant", "content": None}
    assert first["function"] == {"name": "clock", "arguments": "{}"}
    assert first["id"] != second["id"]


def test_without_parallel_calls_the_first_ends_the_reply(scripted):
    server = scripted()
    server.script(SCRIPT)

    reply = ask(server, CHAT, THINK | {"parallel_tool_calls": False})

    assert (len(reply.calls), reply.finish_reason) == (1, "tool_calls")


def test_allowed_tools_hides_the_others_and_can_require_a_call(scripted):
    server = scripted()
    server.script(xml_call("get_weather", city="Oslo"))

    def allow(mode):
        allowed = {"mode": mode, "tools": [chat_tool({"name": "clock"})]}
        return TOOLS | {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}

    assert prompt_of(server, allow("auto")) == prompt_of(
        server, ASK | {"tools": [chat_tool(CLOCK)]}
    )
    assert {name for name, _ in ask(server, CHAT, allow("required")).calls} == {"clock"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"max_tool_call_tokens": 8}, "tool_call_length"),
        ({"max_tool_call_repeats": 2}, "tool_call_repeats"),
        ({"max_tokens": 12}, None),
    ],
)
def test_a_reply_that_is_cut_in_its_calls_says_why(scripted, limit, cause, stream):
    server = scripted()
    server.script("\n".join([xml_call("get_weather", city="Oslo")] * 4))

    last = server.stream(CHAT, TOOLS | limit)[-1] if stream else server.post(CHAT, TOOLS | limit)

    (choice,) = last["choices"]
    assert (choice["finish_reason"], choice.get("stop_reason")) == ("length", cause)


def test_the_effort_switches_thinking_unless_the_kwargs_do(scripted):
    server = scripted()

    def thinks(effort, **kwargs):
        body = ASK | {"reasoning_effort": effort, "chat_template_kwargs": kwargs}
        return prompt_of(server, body).endswith("<think>\n")

    assert not thinks(None) and not thinks("none")
    assert all(map(thinks, ["minimal", "low", "medium", "high", "xhigh", "max"]))
    assert not thinks("high", enable_thinking=False)
    assert thinks("none", enable_thinking=True)


@pytest.mark.parametrize(
    ("fields", "n_tokens"),
    [
        ({"reasoning_effort": "minimal"}, 256),
        ({"reasoning_effort": "minimal", "thinking_token_budget": 5}, 5),
        ({"reasoning_effort": "minimal", "thinking_token_budget": -1}, 260),
        ({"reasoning_effort": "low"}, 260),
    ],
)
def test_a_low_effort_is_a_budget_where_the_template_has_no_levels(scripted, fields, n_tokens):
    server = scripted()
    server.script([b"a" * 260, "</think>\n\nDone."])

    reply = ask(server, CHAT, ASK | fields)

    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] == n_tokens
    assert reply.content == "Done."


def test_a_template_with_levels_gets_the_nearest_that_it_knows_and_no_budget(scripted):
    server = scripted("qwen3_8")
    server.script([b"a" * 260, "</think>\n\nDone."])
    nearest = {"minimal": "low", "low": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}

    prompts = {effort: prompt_of(server, ASK | {"reasoning_effort": effort}) for effort in nearest}

    for effort, level in nearest.items():
        kwargs = {"chat_template_kwargs": {"reasoning_effort": level}}
        assert prompts[effort] == prompt_of(server, ASK | kwargs)
    assert len(set(prompts.values())) == 3
    assert len(ask(server, CHAT, ASK | {"reasoning_effort": "minimal"}).reasoning) == 260


@pytest.mark.parametrize(("path", "body"), [(CHAT, ASK), (COMPLETIONS, {"prompt": "a"})])
def test_response_format_holds_the_answer_to_json(scripted, path, body):
    server = scripted()
    schema = {"type": "object", "properties": {"n": {"enum": [7]}}, "required": ["n"]}
    schema["additionalProperties"] = False

    def answer(response_format):
        return ask(server, path, body | {"response_format": response_format, "max_tokens": 40})

    server.script('{"a": 1} and more')
    assert answer({"type": "text"}).content == '{"a": 1} and more'
    assert json.loads(answer({"type": "json_object"}).content) == {"a": 1}
    fitted = answer({"type": "json_schema", "json_schema": {"name": "s", "schema": schema}})
    jsonschema.validate(json.loads(fitted.content), schema)


def test_only_a_strict_schema_is_refused_for_a_keyword(scripted):
    def send(strict):
        held = {"schema": {"type": "array", "uniqueItems": True}, "strict": strict}
        fields = {"response_format": {"type": "json_schema", "json_schema": held}, "max_tokens": 1}
        return scripted().request("POST", CHAT, ASK | fields)

    error = send(True).json()["error"]

    assert error["param"] == "response_format" and "uniqueItems" in error["message"]
    assert send(False).status == 200


def test_return_drafted_gives_a_chunk_for_each_token(scripted):
    server = scripted()
    ids = server.script(SCRIPT)

    chunks = server.stream(CHAT, THINK | {"return_drafted": True})

    *drafted, last = (chunk["choices"][0].get("drafted") for chunk in chunks)
    assert (len(drafted), set(drafted), last) == (len(ids), {False, True}, None)
    assert sum(drafted) == chunks[-1]["timings"]["draft_n_accepted"]
    assert all("drafted" not in chunk["choices"][0] for chunk in server.stream(CHAT, THINK))


def test_continuous_usage_counts_the_tokens_so_far(scripted):
    server = scripted()
    server.script(b"abc")
    options = {"include_usage": True, "continuous_usage_stats": True}

    chunks = server.stream(CHAT, ASK | {"stream_options": options})

    usages = [check_type(ChatCompletionChunk, chunk)["usage"] for chunk in chunks]
    assert [usage["completion_tokens"] for usage in usages] == [1, 2, 3, 4, 4]
    assert {usage["prompt_tokens"] for usage in usages} == {server.post("/tokenize", ASK)["count"]}


def test_a_rewind_keeps_the_parts_before_it(scripted):
    server = scripted()
    call = xml_call("get_weather", city="Oslo")
    server.script([f"Hm.\n</think>\n\nSo.\n\n{call}\n", call.split("Oslo")[0], b"zq" * 9])
    loops = {"min_pattern_size": 2, "max_pattern_size": 2, "min_count": 6, "max_rewinds": 1}
    n_before_the_loop = len(server.tokens(f"Hm.\n</think>\n\nSo.\n\n{call}\n"))

    reply = ask(
        server, CHAT, THINK | {"repetition_detection": loops, "max_tokens": n_before_the_loop + 60}
    )

    assert (reply.reasoning, reply.content) == ("Hm.", "So.")
    (_, first), (name, second) = reply.calls
    assert (json.loads(first), name) == ({"city": "Oslo"}, "get_weather")
    assert second.count("city") == 1 and '"zq' not in second
