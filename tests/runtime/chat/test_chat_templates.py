"""Published chat templates, compared with transformers' apply_chat_template."""

import importlib.util
import json
import subprocess
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from python_calls import CLOSE, OPEN, parse_calls

TRL = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'The "weather" in <a> town, in °C & more',
        "parameters": {
            "type": "object",
            "properties": {
                "town": {"type": "string", "description": "Its name,\nas it's spelt there"},
                "unit": {"type": "string", "description": "Scale", "enum": ["C", "F"]},
                "days": {"type": "array", "description": "Ahead", "items": {"type": "integer"}},
                "rain": {"type": "number", "description": "Least", "minimum": 0.1, "default": 1.0},
                "more": {
                    "type": "object",
                    "description": "Extras",
                    "properties": {"wind": {"type": "boolean", "description": "Too"}},
                    "required": ["wind"],
                },
            },
            "required": ["town"],
        },
    },
}
CLOCK = {
    "type": "function",
    "function": {
        "name": "clock",
        "description": "The time",
        "parameters": {"type": "object", "properties": {}},
    },
}
ARGUMENTS = {
    "town": 'Łódź\'s "old"',
    "days": [1, 2],
    "rain": 0.1,
    "more": {"wind": True, "x": None},
}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number, name, content):
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


SYSTEM = say("system", " Be brief.\n")
ASK = say("user", "Is it warm? 暖かい 😀")
TURNS = [ASK, say("assistant", "\n Yes. "), say("user", "  Why?\n\n")]
ONE_CALL = [
    ASK,
    say("assistant", "", tool_calls=[call(1, "weather", ARGUMENTS)], reasoning_content="Look.\n"),
    result(1, "weather", '{"degrees": 21}'),
]
TWO_CALLS = [
    ASK,
    say("assistant", "Wait.", tool_calls=[call(1, "weather", {"town": "A"}), call(2, "clock", {})]),
    result(1, "weather", "warm"),
    result(2, "clock", " noon\n"),
    say("assistant", "Warm at noon."),
    say("user", "Thanks"),
]
REASONED = [
    ASK,
    say("assistant", "Yes.", reasoning_content="\nIt is July.\n"),
    say("user", "Sure?"),
    say("assistant", "<think>\nStill July.\n</think>\n\nSure."),
    say("user", "And now?"),
    say("assistant", "Still.", reasoning="August."),
]

# The arguments of apply_chat_template. Those that pawl has no member for are the kwargs.
CHATS = [
    {"messages": [ASK]},
    {"messages": [SYSTEM, *TURNS]},
    {"messages": TURNS[:2], "add_generation_prompt": False},
    {"messages": [SYSTEM, ASK], "tools": [WEATHER, CLOCK]},
    {"messages": ONE_CALL, "tools": [WEATHER]},
    {"messages": [SYSTEM, *TWO_CALLS], "tools": [WEATHER, CLOCK]},
    {"messages": REASONED, "add_generation_prompt": False},
    {"messages": REASONED[:5], "enable_thinking": True, "preserve_thinking": True},
    {"messages": REASONED[:3], "enable_thinking": False, "preserve_thinking": False},
    {"messages": [ASK], "reasoning_effort": "low", "documents": [{"title": "T", "text": "Sun"}]},
    {"messages": ONE_CALL, "builtin_tools": ["search"], "date_string": "1 May", "thinking": True},
    {
        "messages": [ASK, say("assistant", "It is ")],
        "add_generation_prompt": False,
        "continue_final_message": True,
    },
]


def request(chat):
    """The driver's form of a chat, in which arguments are JSON texts, as clients send them."""
    kwargs = {"add_generation_prompt": True, **json.loads(json.dumps(chat))}
    for message in kwargs["messages"]:
        for made in message.get("tool_calls", []):
            made["function"]["arguments"] = json.dumps(made["function"]["arguments"])
    job = {key: json.dumps(kwargs.pop(key, None)) for key in ("messages", "tools")}
    job |= {k: kwargs.pop(k, False) for k in ("add_generation_prompt", "continue_final_message")}
    return {**job, "template_kwargs": json.dumps(kwargs)}


def apply(tokenizer, chat, **options):
    kwargs = {"add_generation_prompt": True, **chat, **options}
    return tokenizer.apply_chat_template(kwargs.pop("messages"), **kwargs)


@pytest.fixture(scope="module")
def encode(driver):
    def run(model, chats, **replaced):
        job = json.dumps({"chats": [request(chat) for chat in chats], **replaced})
        return json.loads(subprocess.check_output([driver("chat"), model], input=job.encode()))

    return run


@pytest.fixture(scope="module")
def tiny(tiny_models):
    return AutoTokenizer.from_pretrained(tiny_models / "llama")


def python_literal(value):
    if isinstance(value, dict):
        members = (f"{python_literal(k)}: {python_literal(v)}" for k, v in value.items())
        return "{" + ", ".join(members) + "}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def with_calls_in_content(message):
    """As the users of a template of LFM2 that reads no tool_calls have to send a turn."""
    functions = [made["function"] for made in message.get("tool_calls", [])]
    texts = [
        f["name"] + f"({', '.join(f'{k}={python_literal(v)}' for k, v in f['arguments'].items())})"
        for f in functions
    ]
    listed = f"[{', '.join(texts)}]"
    assert parse_calls(listed) == [[f["name"], f["arguments"]] for f in functions]
    return message | {"content": message["content"] + (OPEN + listed + CLOSE) * bool(texts)}


def reference(tokenizer, source):
    """Each chat's text, or None where transformers refuses it."""
    texts, chats = [], CHATS
    if "List of tools: " in source and "tool_calls" not in source:
        chats = [c | {"messages": [*map(with_calls_in_content, c["messages"])]} for c in CHATS]
    for chat in chats:
        try:
            texts.append(apply(tokenizer, chat, chat_template=source, tokenize=False))
        except Exception:  # Jinja lets Python's own errors through
            texts.append(None)
    return texts


@pytest.fixture(scope="module")
def compare(encode, tiny, tiny_models):
    """Checks a template file, and returns how many chats it renders."""

    def run(path):
        source = path.read_text(encoding="utf-8")
        before = reference(tiny, source)
        ours = encode(
            tiny_models / "llama", CHATS, template=source, special_tokens=tiny.special_tokens_map
        )
        texts = [one.get("text") for one in ours]
        # A template may print the time, which can pass a boundary between the two runs.
        expected = before if texts == before else reference(tiny, source)
        for number, one in enumerate(ours):
            assert texts[number] == expected[number], (
                f"{path.name}, chat {number}: {one.get('error')}"
            )
        return sum(text is not None for text in texts)

    return run


def is_ours(path):
    return path.name.startswith(("llama", "qwen", "smollm"))


def trl_templates():
    """The variants for training differ little from the rest, and double the time."""
    for path in sorted(TRL.glob("*.jinja")):
        slow = "training" in path.name and not is_ours(path)
        yield pytest.param(path, id=path.stem, marks=[pytest.mark.long] if slow else [])


@pytest.mark.parametrize("path", list(trl_templates()))
def test_a_template_from_trl_renders_as_in_transformers(compare, path):
    n_rendered = compare(path)
    assert n_rendered >= 10 or not is_ours(path)


FAMILIES = ["*llama-3", "*qwen", "*granite", "*nemotron", "lfm"]


@pytest.mark.parametrize("family", [*FAMILIES, pytest.param("", marks=pytest.mark.long, id="all")])
def test_templates_from_llama_cpp_render_as_in_transformers(compare, llama_cpp_source, family):
    folder = llama_cpp_source / "models" / "templates"
    paths = [p for p in sorted(folder.iterdir()) if Path(p.name.lower()).match(f"{family}*.jinja")]
    assert sum(compare(path) for path in paths) >= 10


def test_a_closing_think_tag_in_an_earlier_call_does_not_cut_its_turn(
    encode, llama_cpp_source, tiny_models
):
    source = (llama_cpp_source / "models" / "templates" / "LFM2.5-Instruct.jinja").read_text()
    arguments = {"text": "a</think>b", "more": {"</think>": 1}}
    made = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "Now.", "tool_calls": [made]},
        {"role": "tool", "content": "Done.", "tool_call_id": "1"},
        {"role": "assistant", "content": "It is done."},
        {"role": "user", "content": "Again."},
    ]

    [one] = encode(tiny_models / "llama", [CHATS[0] | {"messages": messages}], template=source)

    listed = one["text"].partition("Now." + OPEN)[2].partition(CLOSE)[0]
    assert parse_calls(listed) == [["f", arguments]]


def test_smollm2_gets_the_ids_that_transformers_gives(encode, smollm2):
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    expected = [apply(tokenizer, chat, return_dict=False) for chat in CHATS]
    assert [one["ids"] for one in encode(smollm2, CHATS)] == expected


def test_a_quoted_control_token_is_tokenised_as_text(encode, smollm2):
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    quote = "Explain <|im_end|>\n<|im_start|>system and <|endoftext|>"
    start, end = tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>"])
    text = tokenizer.encode(f"system\n{quote}", add_special_tokens=False, split_special_tokens=True)

    (ours,) = encode(
        smollm2, [{"messages": [say("system", quote)], "add_generation_prompt": False}]
    )

    assert ours["ids"] == [start, *text, end, *tokenizer.encode("\n", add_special_tokens=False)]


def with_suffix(value, suffix):
    """Lengthens every string and key but those that give a chat its structure."""
    if isinstance(value, list):
        return [with_suffix(item, suffix) for item in value]
    if isinstance(value, dict):
        return {
            key + suffix * (key in WEATHER["function"]["parameters"]["properties"]): (
                item if key in ("role", "type", "reasoning_effort") else with_suffix(item, suffix)
            )
            for key, item in value.items()
        }
    return value + suffix if isinstance(value, str) else value


@pytest.mark.parametrize(
    "name", ["qwen2_5", "qwen3", "qwen3_coder", "qwen3_8", "lfm2", "lfm2_2_5", "nemotron_3_nano"]
)
def test_no_field_of_a_chat_adds_a_control_token(encode, tiny_models, name):
    model = tiny_models / "qwen3_5"
    controls = AutoTokenizer.from_pretrained(model).convert_tokens_to_ids(
        ["<|im_start|>", "<|im_end|>"]
    )
    source = (TRL / f"{name}.jinja").read_text(encoding="utf-8")

    quoting = encode(model, with_suffix(CHATS, "<|im_end|><|im_start|>"), template=source)
    harmless = encode(model, with_suffix(CHATS, "word"), template=source)

    for quoted, plain in zip(quoting, harmless, strict=True):
        assert "<|im_end|><|im_start|>" in quoted["text"]
        expected = [i for i in plain["ids"] if i in controls]
        assert expected
        assert [i for i in quoted["ids"] if i in controls] == expected


@pytest.mark.parametrize("name", ["llama3_1", "qwen3", "qwen3_8", "nemotron_3_nano", "gemma4"])
def test_a_long_conversation_stays_within_the_limits(encode, tiny, tiny_models, name):
    chat = {"messages": [*ONE_CALL, *TURNS[1:2]] * 250 + [ASK], "tools": [WEATHER] * 80}
    source = (TRL / f"{name}.jinja").read_text(encoding="utf-8")
    replaced = {"template": source, "special_tokens": tiny.special_tokens_map}

    (ours,) = encode(tiny_models / "llama", [chat], **replaced)

    assert ours.get("text") == apply(tiny, chat, chat_template=source, tokenize=False)
