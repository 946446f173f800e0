"""Granite's, Nemotron's and LFM2's own templates, on a scripted model and on every route."""

import json
from itertools import takewhile

import jsonschema
import pytest

from dialects import ask_message, ask_response
from python_calls import CLOSE, OPEN
from ways import CHAT, ask, ask_every_way

ASK = {"role": "user", "content": "Go."}
ONE = {"type": "integer", "minimum": 1, "maximum": 1}
SCHEMA = {"type": "object", "properties": {"n": ONE, "s": {"type": "string"}}, "required": ["n"]}
TOOL = {"name": "f", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": f} for f in (TOOL, {"name": "ping"})]
BODY = {"messages": [ASK], "tools": TOOLS}

FROM_LLAMA_CPP = {"nemotron": "NVIDIA-Nemotron-Nano-v2", "granite": "ibm-granite-granite-4.0"}
FROM_TRL = {
    "python": "lfm2_2_5_v4",
    "thinking python": "lfm2_2_5_v3",
    "first python": "lfm2",
    "nemotron 3": "nemotron_3_nano",
}


@pytest.fixture
def server_for(scripted, request):
    def start(name):
        if name in FROM_TRL:
            return scripted(FROM_TRL[name])
        folder = request.getfixturevalue("llama_cpp_source") / "models" / "templates"
        return scripted(str(folder / FROM_LLAMA_CPP[name]))

    return start


def listed(name, *all_arguments):
    """What such a model writes: a thought, a word, and these calls of f."""
    if name == "nemotron":
        calls = json.dumps([{"name": "f", "arguments": a} for a in all_arguments])
        return f"Hm.\n</think>\n\nSo.\n<TOOLCALL>{calls}</TOOLCALL>\n"
    keywords = [", ".join(f"{k}={v!r}" for k, v in a.items()) for a in all_arguments]
    return f"<think>Hm.</think>So.{OPEN}[{', '.join(f'f({k})' for k in keywords)}]{CLOSE}"


def arguments_of(reply):
    return [json.loads(arguments) for _, arguments in reply.calls]


both_formats = pytest.mark.parametrize("name", ["nemotron", "python"])
MADE = [{"n": 7, "s": 'it\'s "é😀"\n'}, {"n": 8}]


@both_formats
@pytest.mark.parametrize("cut", ["tokens", "spelled"])
def test_a_list_of_calls_is_read_in_every_way(server_for, name, cut):
    server = server_for(name)
    server.script(listed(name, *MADE), cut)

    reply = ask_every_way(server, CHAT, BODY)

    assert (reply.reasoning, reply.content, arguments_of(reply)) == ("Hm.", "So.", MADE)
    assert reply.finish_reason == "tool_calls"


@both_formats
@pytest.mark.parametrize("stream", [False, True])
def test_a_list_of_calls_is_read_on_the_other_routes(server_for, name, stream):
    server = server_for(name)
    server.script(listed(name, *MADE))
    body = {"model": "any", "stream": stream}

    message = ask_message(
        server,
        body | {"messages": [ASK], "max_tokens": 300, "tools": [{"name": "f", "input_schema": {}}]},
    )
    tools = [{"type": "function", "strict": False, **TOOL}]
    response = ask_response(server, body | {"input": "Go.", "tools": tools})

    assert [block["input"] for block in message["content"] if "input" in block] == MADE
    assert [json.loads(o["arguments"]) for o in response["output"] if "arguments" in o] == MADE


@both_formats
def test_a_strict_tool_holds_every_call_of_a_list(server_for, name):
    server = server_for(name)
    server.script(listed(name, *MADE) + "Bye.", "bytes")
    body = BODY | {"tools": [{"type": "function", "function": TOOL | {"strict": True}}]}

    reply = ask_every_way(server, CHAT, body)

    assert arguments_of(reply) == [made | {"n": 1} for made in MADE]
    assert (reply.content.replace("\n", ""), reply.finish_reason) == ("So.Bye.", "tool_calls")


@both_formats
def test_tool_choice_and_parallel_tool_calls_hold(server_for, name):
    server = server_for(name)
    server.script(listed(name, {"n": 1}, {"n": 1}).replace("So.\n", "").replace("So.", ""), "bytes")

    def names(**fields):
        reply = ask(server, CHAT, BODY | {"temperature": 0, "max_tokens": 300} | fields)
        assert "<TOOLCALL>" not in reply.content and OPEN not in reply.content
        return [called for called, _ in reply.calls]

    assert names() == names(tool_choice="required") == ["f", "f"]
    assert names(parallel_tool_calls=False) == ["f"]
    assert names(parallel_tool_calls=False, tool_choice="required") == ["f"]
    assert names(tool_choice={"type": "function", "function": {"name": "ping"}}) == ["ping"]
    assert names(tool_choice="none") == []


@pytest.mark.parametrize("name", ["nemotron", "python", "granite"])
def test_a_forced_call_is_read_as_its_schema_says(server_for, name):
    short = {"type": "string", "maxLength": 4}
    properties = {
        "text": short,
        "marks": {"type": "string", "pattern": "^['\"\\\\/,)]{3}$"},
        "-n": {"enum": ["it's", True, None, 2]},
        "list": {"type": "array", "items": short, "maxItems": 2},
    }
    schema = {"properties": properties, "required": [*properties], "additionalProperties": False}
    server = server_for(name)
    server.script([], end=False)
    body = {"tools": [{"function": {"name": "f", "parameters": schema}}], "tool_choice": "required"}
    body |= {"messages": [ASK], "n": 6, "temperature": 2, "seed": 1, "max_tokens": 400}

    reply = ask(server, CHAT, body | {"parallel_tool_calls": False, "thinking_token_budget": 2})

    for choice in [reply, *reply.others]:
        [arguments] = arguments_of(choice)
        jsonschema.validate(arguments, schema)
        assert (choice.content, choice.finish_reason) == ("", "tool_calls")


def test_a_model_that_ends_a_required_call_with_a_line_break_may_stop_there(server_for):
    server = server_for("nemotron 3")
    server.script("Hm.\n</think>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>\n")

    reply = ask(server, CHAT, BODY | {"tool_choice": "required", "max_tokens": 99})

    assert (reply.calls, reply.content, reply.finish_reason) == ([("ping", "{}")], "", "tool_calls")


def test_a_name_that_python_could_not_hold_is_refused(server_for):
    tools = [{"type": "function", "function": {"name": "f(x)"}}]

    response = server_for("python").request("POST", CHAT, BODY | {"tools": tools})

    assert (response.status, response.json()["error"]["param"]) == (400, "tools")


def test_nemotron_goes_on_reasoning_in_a_message_that_is_left_open(server_for):
    server = server_for("nemotron")
    server.script(" so.\n</think>\n\nYes.")
    messages = [ASK, {"role": "assistant", "content": "I think"}]

    reply = ask(server, CHAT, {"messages": messages, "continue_final_message": True})

    assert (reply.reasoning, reply.content) == (" so.", "Yes.")


# ---- Histories and the cache ----

RULES = {"role": "system", "content": "The fox keeps a lamp by the door. " * 8}


def turn_of(reply):
    calls = [{"id": "c", "function": {"name": f, "arguments": text}} for f, text in reply.calls]
    turn = {"role": "assistant", "content": reply.content, "tool_calls": calls}
    return turn | ({"reasoning_content": reply.reasoning} if reply.reasoning else {})


def test_a_template_that_reads_no_calls_is_given_them_with_tags_that_no_client_can_write(
    server_for,
):
    server = server_for("first python")
    function = {"name": "f", "arguments": json.dumps({"s": CLOSE + OPEN, "n": [True, None]})}
    turn = {"role": "assistant", "content": OPEN, "tool_calls": [{"function": function}]}

    tokens = server.post("/tokenize", {"messages": [ASK, turn]})["tokens"]

    text = server.tokenizer.decode(tokens, skip_special_tokens=False)
    assert f'{OPEN}{OPEN}[f(s="{CLOSE}{OPEN}", n=[True, None])]{CLOSE}<|im_end|>' in text
    assert [tokens.count(server.tokenizer.token_to_id(tag)) for tag in (OPEN, CLOSE)] == [1, 1]


@pytest.mark.parametrize("name", [*FROM_LLAMA_CPP, *FROM_TRL])
def test_no_text_of_a_client_s_becomes_a_control_token(server_for, name):
    server = server_for(name)
    added = server.tokenizer.get_added_tokens_decoder()
    controls = {i: token.content for i, token in added.items() if token.special}

    def controls_of(text):
        call = {"function": {"name": "f" + text, "arguments": json.dumps({text: [text]})}}
        turn = {"role": "assistant", "content": text, "reasoning": text, "tool_calls": [call]}
        messages = [{"role": role, "content": text} for role in ("system", "user", "tool")]
        tools = [{"function": {"name": "f", "description": text}}]
        body = {"messages": [*messages[:2], turn, messages[2]], "tools": tools}
        return [i for i in server.post("/tokenize", body)["tokens"] if i in controls]

    # Nemotron Nano v2's template cuts "/think" out, which joins what stands around it.
    quoted = "".join(controls.values()) + "<SPECIAL_/think11>"

    assert controls_of(quoted) == controls_of("word") != []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("python", listed("python", {"n": 1, "s": "a"}, {"n": 2})),
        ("first python", f'{OPEN}[f(n=1, s="a")]{CLOSE}'),
        (
            "granite",
            'So.\n<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call><|end_of_text|>',
        ),
        (
            "nemotron 3",
            "Hm.\n</think>\nSo.\n<tool_call>\n<function=f>\n</function>\n</tool_call>\n",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_turn_of_calls_that_is_sent_back_comes_from_the_cache(server_for, name, text):
    server = server_for(name)
    server.script(text)
    body = BODY | {"cache_salt": "sent back"}
    first = ask(server, CHAT, body)
    messages = [ASK, turn_of(first), {"role": "tool", "content": "Done."}]

    second = ask(server, CHAT, body | {"messages": messages, "max_tokens": 1})

    assert first.calls
    assert second.cached_tokens >= first.prompt_tokens + first.completion_tokens - 1


@pytest.mark.parametrize("name", [*FROM_LLAMA_CPP, *FROM_TRL])
def test_snapshots_lie_at_the_system_prompt_s_end_and_where_the_next_turn_parts(server_for, name):
    server = server_for(name)
    opening = "<think>" * (name == "python")
    server.script(
        "Yes." if name in ("granite", "first python") else f"{opening}Hm.\n</think>\nYes."
    )
    body = {"cache_salt": "turns"}
    messages, last_prompt = [RULES], []
    for number in range(6):
        messages.append({"role": "user", "content": f"Is {number} a number that foxes know well?"})

        reply = ask(server, CHAT, body | {"messages": messages})

        prompt = server.post("/tokenize", {"messages": messages})["tokens"]
        n_common = sum(takewhile(bool, map(int.__eq__, last_prompt, prompt)))
        assert reply.cached_tokens >= n_common - 1, f"turn {number}"  # the last is computed again
        last_prompt = prompt
        messages.append(turn_of(reply))
    other = ask(server, CHAT, body | {"messages": [RULES, ASK]})
    assert other.cached_tokens >= len(server.tokens(RULES["content"].strip()))
