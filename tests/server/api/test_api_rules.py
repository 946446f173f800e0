"""Bans, budgets, tool_choice and schemas, enforced on the trained model and on scripted ones."""

import json
from collections.abc import Iterator

import jsonschema
import pytest

from serving import Json, Server
from ways import CHAT, ask, ask_every_way

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 8}, "is_kind": {"type": "boolean"}},
    "required": ["name", "is_kind"],
    "additionalProperties": False,
}


def tool(name: str, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    parameters = {"parameters": schema} if properties else {}
    return {"type": "function", "function": {"name": name, **parameters}}


def named(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def strict(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "it", "strict": True, "schema": schema}}


def chat(text: str, thinking: bool = False, **fields: object) -> Json:
    return {
        "messages": [{"role": "user", "content": text}],
        "chat_template_kwargs": {"enable_thinking": thinking},
        "max_tokens": 120,
        **fields,
    }


WEATHER = tool("get_weather", city={"type": "string"})
ADD = tool("add", a={"type": "integer"}, b={"type": "integer"})


@pytest.fixture(scope="module")
def trained(pawl, tiny_models) -> Iterator[Server]:
    with Server(pawl, tiny_models / "trained", "--threads", 1, "--draft-depth", 3) as running:
        yield running


def test_a_banned_token_never_comes_as_a_draft(trained):
    body = chat("Count from 3 to 12.", max_tokens=24)
    [comma] = trained.post("/tokenize", {"prompt": ",", "add_special_tokens": False})["tokens"]
    assert "," in ask(trained, CHAT, body | {"temperature": 0}).content

    reply = ask_every_way(trained, CHAT, body | {"logit_bias": {comma: -100}})

    assert reply.content and "," not in reply.content


@pytest.mark.parametrize("budget", [0, 5])
def test_reasoning_closes_at_the_budget_and_an_answer_follows(trained, budget):
    body = chat("Count from 3 to 8.", thinking=True, thinking_token_budget=budget, max_tokens=30)

    reply = ask_every_way(trained, CHAT, body)

    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] == budget
    assert reply.content.strip()


@pytest.mark.parametrize(("template", "opening"), [("xml", ""), ("hermes", "<think>")])
def test_a_budget_holds_within_drafts_whoever_opens_the_reasoning(scripted, template, opening):
    server = scripted(template)
    server.script(opening + "0123456789" * 3 + "</think>\n\nDone.", "bytes")

    reply = ask_every_way(server, CHAT, chat("Go", thinking=True, thinking_token_budget=16))

    assert (reply.reasoning, reply.content) == ("0123456789012345", "Done.")
    assert reply.timings["draft_n_accepted"] > 0


@pytest.mark.parametrize("thinking", [False, True])
def test_small_talk_gets_a_call_if_one_is_required(trained, thinking):
    body = chat("Hello", thinking, tools=[WEATHER, ADD])
    assert not ask(trained, CHAT, body | {"temperature": 0}).calls

    reply = ask_every_way(trained, CHAT, body | {"tool_choice": "required"})

    assert reply.calls and not reply.content and reply.finish_reason == "tool_calls"
    schemas = {t["function"]["name"]: t["function"]["parameters"] for t in body["tools"]}
    for name, arguments in reply.calls:
        jsonschema.validate(json.loads(arguments), schemas[name])


@pytest.mark.parametrize("template", ["xml", "hermes", "llama3"])
def test_a_named_tool_without_parameters_is_called_at_once(scripted, template):
    server = scripted(template)
    server.script("I would rather chat about the weather for a long time.")
    body = chat("Hello", tools=[WEATHER, tool("ping")], tool_choice=named("ping"))

    reply = ask_every_way(server, CHAT, body)

    assert (reply.calls, reply.content) == ([("ping", "{}")], "")
    assert reply.completion_tokens < 70 and reply.finish_reason != "length"


@pytest.mark.parametrize(
    ("template", "call"),
    [
        ("xml", "<tool_call>\n<function=ping>\n</function>\n</tool_call>"),
        ("hermes", '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>'),
        ("llama3", '{"name": "ping", "parameters": {}}'),
    ],
    ids=["xml", "hermes", "llama3"],
)
def test_tool_choice_none_keeps_a_call_from_opening(scripted, template, call):
    server = scripted(template)
    server.script(call)
    body = chat("Ping", tools=[tool("ping")])
    assert ask(server, CHAT, body).calls == [("ping", "{}")]

    reply = ask_every_way(server, CHAT, body | {"tool_choice": "none"})

    assert not reply.calls and "<tool_call>" not in reply.content
    assert not reply.content.lstrip().startswith("{")


def strict_tool(name: str, **properties: Json) -> Json:
    return {"type": "function", "function": tool(name, **properties)["function"] | {"strict": True}}


@pytest.mark.parametrize(
    ("template", "call", "text"),
    [
        (
            "xml",
            "<tool_call>\n<function=f>\n<parameter=n>\n@\n</parameter>\n</function>\n</tool_call>",
            "So.",
        ),
        ("hermes", '<tool_call>\n{"name": "f", "arguments": {"n": @}}\n</tool_call>', "So."),
        ("llama3", '{"name": "f", "parameters": {"n": @}}', ""),
    ],
    ids=["xml", "hermes", "llama3"],
)
def test_a_strict_tool_is_held_to_its_schema_once_a_call_opens(scripted, template, call, text):
    server = scripted(template)
    one = {"type": "integer", "minimum": 1, "maximum": 1}
    body = chat("Go", tools=[strict_tool("f", n=one)], max_tokens=200)
    server.script(text + call.replace("@", "7") + text + call.replace("@", "8") + "Bye.", "bytes")
    loose = ask(server, CHAT, body | {"tools": [tool("f", n=one)]})
    assert [json.loads(arguments)["n"] for _, arguments in loose.calls] == [7, 8]

    reply = ask_every_way(server, CHAT, body)

    assert [json.loads(arguments)["n"] for _, arguments in reply.calls] == [1, 1]
    assert (reply.content, reply.finish_reason) == (loose.content, "tool_calls")


def test_eighty_tools_with_schemas_of_any_legal_kind_are_accepted(scripted, tiny_models, tmp_path):
    text = {"type": "string", "description": "What is to be looked at. " * 11}
    tools = [tool(f"tool_{i}", **dict.fromkeys("abcdef", text)) for i in range(77)]
    tools += [
        tool("long", text={"type": "string", "maxLength": 65536}),
        tool("peek", text={"type": "string", "pattern": "^(?!\\.)(?=.*[a-z]).+$"}),
        tool("ping"),
    ]
    assert len(json.dumps(tools)) > 140_000
    # The prompt lists only one, since all of them would not fit the tiny model's context.
    template = (tiny_models / "trained" / "chat_template.jinja").read_text()
    (tmp_path / "brief.jinja").write_text(template.replace("in tools %}", "in tools[-1:] %}"))
    server = scripted(str(tmp_path / "brief"))

    server.script("Hello!")
    assert ask_every_way(server, CHAT, chat("Hi", tools=tools)).content == "Hello!"
    for name in ("long", "peek"):
        server.script(
            f"<tool_call>\n<function={name}>\n<parameter=text>\nabc\n</parameter>\n"
            "</function>\n</tool_call>"
        )
        choice = "required" if name == "long" else named(name)
        [(called, arguments)] = ask_every_way(
            server, CHAT, chat("Hi", tools=tools, tool_choice=choice)
        ).calls
        assert (called, json.loads(arguments)) == (name, {"text": "abc"})


@pytest.mark.parametrize("thinking", [False, True])
def test_a_schema_starts_where_the_answer_does(trained, thinking):
    prompts = [f"Count from {i} to {i + 5}." for i in range(1, 9)]
    prompts += [
        f"Repeat: {word} fox"
        for word in ["red", "key", "owl", "mill", "soup", "shy", "Oslo", "ran"]
    ]
    prompts += [
        f"Tell me a story about the {who}." for who in ["fox", "owl", "hare", "bear", "crow"]
    ]
    prompts += ["Hello", "Who are you?", "{"]
    for seed, prompt in enumerate(prompts):
        body = chat(prompt, thinking, response_format=strict(PERSON), seed=seed, temperature=1)
        body |= {"thinking_token_budget": 40, "max_tokens": 320}

        reply = (ask if seed % 12 else ask_every_way)(trained, CHAT, body)

        assert reply.finish_reason == "stop" and bool(reply.reasoning) == thinking
        jsonschema.validate(json.loads(reply.content), PERSON)


@pytest.mark.parametrize(("template", "opening"), [("xml", ""), ("hermes", "\n<think>\n")])
def test_a_schema_does_not_start_at_a_brace_in_the_reasoning(scripted, template, opening):
    server = scripted(template)
    answer = '{"name": "Ann", "is_kind": true}'
    server.script(f'{opening}Say {{"name"}}.\n</think>\n\n{answer}\n\nAnything else?')

    reply = ask_every_way(server, CHAT, chat("Who?", True, response_format=strict(PERSON)))

    assert (reply.reasoning, reply.content.rstrip()) == ('Say {"name"}.', answer)


def test_a_model_that_wants_endless_white_space_still_answers(scripted):
    server = scripted()
    server.script("\n" * 200, "bytes")

    reply = ask_every_way(server, CHAT, chat("Who?", response_format=strict({"type": "boolean"})))

    assert reply.finish_reason == "stop" and reply.content in ("true", "false")


@pytest.mark.parametrize("maximum", [3 * 10**10, 2**64 - 1])
def test_a_big_bound_holds_against_a_model_that_would_pass_it(scripted, maximum):
    server = scripted()
    number = {"type": "integer", "minimum": 0, "maximum": maximum}
    schema = tool("f", n=number)["function"]["parameters"] | {"additionalProperties": False}

    server.script('{"n": ' + "9" * 25 + "}", "bytes")
    reply = ask_every_way(server, CHAT, chat("Go", response_format=strict(schema)))
    assert 10**9 < json.loads(reply.content)["n"] <= maximum

    server.script("<tool_call>\n<function=f>\n<parameter=n>\n" + "9" * 25, "bytes")
    for make, choice in [(tool, named("f")), (strict_tool, "auto")]:
        body = chat(
            "Go", tools=[make("f", n=number)], tool_choice=choice, parallel_tool_calls=False
        )
        [(_, arguments)] = ask_every_way(server, CHAT, body).calls
        assert 10**9 < json.loads(arguments)["n"] <= maximum
