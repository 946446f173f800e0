"""A reply's reasoning and tool calls, on a scripted model: plain and streamed, drafted or not."""

import json

import jsonschema
import pytest
from transformers import AutoTokenizer

from agent import xml_call
from scripted import CUTS, PUBLISHED, TRAINED
from ways import CHAT, COMPLETIONS, ask, ask_every_way

ASK = {"role": "user", "content": "Go."}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
WRITE = {
    "type": "function",
    "function": {
        "name": "write",
        "parameters": {
            "type": "object",
            "properties": {
                "text": {"type": "string"},
                "code": {"type": "string"},
                "tags": {"anyOf": [{"type": "array"}, {"type": "null"}]},
                "owner": {"$ref": "#/$defs/Owner"},
                "force": {"type": "boolean"},
            },
            "$defs": {"Owner": {"type": "object"}},
        },
    },
}
BODY = {"messages": [ASK], "tools": [WRITE]}
FILE = '    indented "é😀"\\n\nsee </parameter> here\n'


def xml(**values):
    return xml_call("write", **values)


def arguments_of(reply):
    assert {name for name, _ in reply.calls} == {"write"}
    return [json.loads(arguments) for _, arguments in reply.calls]


def test_xml_values_get_the_types_of_the_schema(scripted):
    server = scripted()
    server.script(xml(text="007", code="null", tags='["a", 1]', owner='{"id": 7}', force="True"))

    reply = ask_every_way(server, CHAT, BODY)

    assert arguments_of(reply) == [
        {"text": "007", "code": "null", "tags": ["a", 1], "owner": {"id": 7}, "force": True}
    ]
    assert (reply.content, reply.finish_reason) == ("", "tool_calls")


@pytest.mark.parametrize("cut", CUTS)
def test_a_value_comes_back_byte_for_byte(scripted, cut):
    server = scripted()
    server.script(f"Hm.\n</think>\n\nSo.\n\n{xml(text=FILE)}", cut)

    reply = ask_every_way(server, CHAT, BODY | THINKING)

    assert (reply.reasoning, reply.content) == ("Hm.", "So.")
    assert arguments_of(reply) == [{"text": FILE}]


def test_a_string_is_streamed_as_it_is_written(scripted):
    server = scripted()
    server.script(xml(text="abcdefgh"), "bytes")

    chunks = server.stream(CHAT, BODY | {"max_tokens": 200})

    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    pieces = [c["function"].get("arguments") for d in deltas for c in d.get("tool_calls") or []]
    assert set("bcdefgh") <= set(pieces)


def test_a_complete_call_inside_the_reasoning_is_a_call(scripted):
    server = scripted()
    server.script(f"I will write.\n{xml(text='a')}")

    reply = ask_every_way(server, CHAT, BODY | THINKING)

    assert arguments_of(reply) == [{"text": "a"}]
    assert (reply.reasoning, reply.finish_reason) == ("I will write.", "tool_calls")


def test_a_mention_of_the_tag_stays_reasoning(scripted):
    server = scripted()
    thought = "No <tool_call> is needed, nor <tool_call>\n<function=write> at all."
    server.script(f"{thought}\n</think>\n\nHello")

    reply = ask_every_way(server, CHAT, BODY | THINKING)

    assert (reply.reasoning, reply.content, reply.calls) == (thought, "Hello", [])
    assert reply.finish_reason == "stop"


def test_a_malformed_call_comes_back_as_text(scripted):
    server = scripted()
    text = "Here:\n<tool_call>\nwrite(text='a')\n</tool_call>"
    server.script(text)

    reply = ask_every_way(server, CHAT, BODY)

    assert (reply.content, reply.calls, reply.finish_reason) == (text, [], "stop")


def test_a_stop_string_spares_the_reasoning_of_a_chat_but_not_a_completion(scripted):
    server = scripted()
    server.script("<think>\n12*12=144\n</think>\n\nSo 12*12=144")

    chat = ask_every_way(server, CHAT, {"messages": [ASK], "stop": "="})
    plain = ask_every_way(server, COMPLETIONS, {"prompt": "Go.", "stop": "="})

    assert (chat.reasoning, chat.content, chat.finish_reason) == ("12*12=144", "So 12*12", "stop")
    assert (plain.content, plain.finish_reason) == ("<think>\n12*12", "stop")


def test_a_tag_that_the_user_quotes_opens_no_reasoning(scripted):
    server = scripted("hermes")
    server.script("A tag.")

    reply = ask_every_way(server, CHAT, {"messages": [{"role": "user", "content": "<think>"}]})

    assert (reply.reasoning, reply.content) == ("", "A tag.")


def test_without_parallel_calls_the_first_ends_the_reply(scripted):
    server = scripted()
    server.script(f"{xml(text='a')}\n{xml(text='b')}")

    reply = ask_every_way(server, CHAT, BODY | {"parallel_tool_calls": False})

    assert (arguments_of(reply), reply.finish_reason) == ([{"text": "a"}], "tool_calls")
    assert reply.completion_tokens == len(server.tokens(xml(text="a")))


def test_limits_end_a_runaway_reply_and_say_so(scripted):
    server = scripted()
    server.script("\n".join([xml(text="a")] * 4))

    repeated = ask_every_way(server, CHAT, BODY | {"max_tool_call_repeats": 2})
    long = ask_every_way(server, CHAT, BODY | {"max_tool_call_tokens": 5})

    assert (len(repeated.calls), repeated.finish_reason) == (3, "length")
    assert (long.completion_tokens, long.finish_reason) == (5, "length")
    for field, reason in [("tokens", "tool_call_length"), ("repeats", "tool_call_repeats")]:
        [choice] = server.post(CHAT, BODY | {f"max_tool_call_{field}": 2, "max_tokens": 200})[
            "choices"
        ]
        assert choice["stop_reason"] == reason


@pytest.mark.parametrize("template", ["xml", "hermes", "llama3"])
def test_a_call_that_the_grammar_forces_is_read_as_its_schema_says(scripted, template):
    short = {"type": "string", "maxLength": 4}
    properties = {
        "text": short,
        "digits": {"type": "string", "pattern": "^[0-9]{2}$"},
        "choice": {"enum": ["1", "true", 2]},
        "maybe": {"anyOf": [short, {"type": "null"}]},
        "flag": {"type": "boolean"},
        "list": {"type": "array", "items": short, "maxItems": 2},
    }
    schema = {"properties": properties, "required": [*properties], "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "write", "parameters": schema}}
    server = scripted(template)
    server.script([], end=False)
    body = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
    body |= {"messages": [ASK], "n": 5, "temperature": 2, "seed": 1, "max_tokens": 400}
    body |= {"chat_template_kwargs": {"enable_thinking": False}}

    reply = ask(server, CHAT, body)

    for choice in [reply, *reply.others]:
        [arguments] = arguments_of(choice)
        jsonschema.validate(arguments, schema)
        assert (choice.content, choice.finish_reason) == ("", "tool_calls")


ARGUMENTS = {"text": FILE, "code": "007", "tags": [1, "é"], "owner": {"a": None}, "force": False}


@pytest.mark.parametrize(
    "name",
    [
        *["llama3_1", "qwen2_5", "qwen3", "qwen3_5_think", "qwen3_8", "nemotron_3_nano"],
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in ["llama3_2", "qwen3_thinking_2507", "qwen3_coder", "qwen3_6"]
        ),
    ],
)
def test_a_turn_that_a_published_template_renders_is_read_back(scripted, name):
    """The script is what transformers writes for the turn."""
    server = scripted(name)
    source = (PUBLISHED / f"{name}.jinja").read_text(encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained(TRAINED)
    is_llama, thought = name.startswith("llama"), "Hm." * ("</think>" in source)
    made = [ARGUMENTS] if is_llama else [ARGUMENTS, {}]
    turn = {
        "role": "assistant",
        "content": "" if is_llama else "So.",
        "reasoning_content": thought,
        "tool_calls": [{"function": {"name": "write", "arguments": one}} for one in made],
    }

    def render(messages, **options):
        return tokenizer.apply_chat_template(
            messages, [WRITE], chat_template=source, tokenize=False, **options
        )

    prompt, whole = render([ASK], add_generation_prompt=True), render([ASK, turn])
    assert whole.startswith(prompt)
    server.script(whole.removeprefix(prompt), end=False)

    reply = ask(server, CHAT, BODY | {"max_tokens": 500})

    assert (reply.reasoning, reply.content) == (thought, turn["content"])
    assert (arguments_of(reply), reply.finish_reason) == (made, "tool_calls")


@pytest.mark.parametrize("name", ["smollm2", "glm4moe"], ids=["no tools", "another format"])
def test_tools_are_refused_where_no_call_could_be_read(scripted, name):
    server = scripted(name)

    response = server.request("POST", CHAT, BODY | {"max_tokens": 1})

    error = response.json()["error"]
    assert (response.status, error["param"]) == (400, "tools")
    assert "chat template" in error["message"]
    server.post(CHAT, BODY | {"max_tokens": 1, "tool_choice": "none"})
