"""The reader, on calls that published templates render and on those that Python parses."""

import json
import random
import subprocess

import pytest
from transformers import AutoTokenizer

from python_calls import CLOSE, OPEN, parse_calls
from scripted import PUBLISHED

NONE, XML, HERMES, LLAMA3, NEMOTRON, PYTHON = range(6)

TYPES = {"text": "string", "n": "number", "on": "boolean", "tags": "array", "more": "object"}
PROPERTIES = {key: {"type": kind, "description": "It"} for key, kind in TYPES.items()}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "It", "parameters": {"properties": PROPERTIES}},
    }
    for name in ("f", "get-it.now")
]


@pytest.fixture(scope="module")
def read(driver):
    def run(replies, template=OPEN + "["):
        job = json.dumps({"template": template, "tools": TOOLS, "replies": replies})
        return json.loads(subprocess.check_output([driver("reader")], input=job.encode()))

    return run


def calls_of(reply):
    assert reply["n_complete"] == len(reply["calls"]), reply
    return [[name, json.loads(arguments)] for name, arguments in reply["calls"]]


# ---- Published templates ----

TEXTS = [
    "",
    "007",
    'Łódź\'s "old" 😀',
    "a\n\tb\n",
    "'a'",
    '"a"',
    "print('a', end='')",
    'f("a"), g("b")',
]
TURNS = [
    *(
        [["f", {"text": text, "n": 1}], ["f", {"text": text}], ["f", {"text": text}]]
        for text in TEXTS
    ),
    [["get-it.now", {}]],
    [["f", {"n": -1.5e-7, "on": True, "tags": [None, "it's", {"a": False}], "more": {"b": [1]}}]],
]


def published(llama_cpp_source):
    """Each template of these families, by the name of its file."""
    paths = [*PUBLISHED.glob("lfm*.jinja"), *PUBLISHED.glob("nemotron*.jinja")]
    for family in ("LFM*", "*Nemotron*", "*granite-4*"):
        paths += (llama_cpp_source / "models" / "templates").glob(f"{family}.jinja")
    return {p.stem: p.read_text(encoding="utf-8") for p in paths if "training" not in p.stem}


def format_of(name):
    if name == "NVIDIA-Nemotron-Nano-v2":
        return NEMOTRON
    if name.lower().startswith("lfm2"):
        return PYTHON
    return HERMES if "granite" in name else XML


def test_the_calls_that_a_template_renders_are_read_back(read, llama_cpp_source, tiny_models):
    tokenizer = AutoTokenizer.from_pretrained(tiny_models / "llama")
    formats = set()
    for name, source in published(llama_cpp_source).items():
        replies = []
        for turn in TURNS * ("tool_calls" in source):
            calls = [{"function": {"name": f, "arguments": arguments}} for f, arguments in turn]
            messages = [
                {"role": "user", "content": "Go."},
                {"role": "assistant", "content": "", "tool_calls": calls},
                {"role": "tool", "content": "Done."},
            ]
            text = tokenizer.apply_chat_template(messages, chat_template=source, tokenize=False)
            replies.append(text[text.index("Go.") :])

        result = read(replies, source)

        assert result["format"] == format_of(name), name
        if replies:
            assert [calls_of(reply) for reply in result["replies"]] == TURNS, name
            formats.add(result["format"])
    assert formats == {XML, HERMES, NEMOTRON, PYTHON}


def test_no_other_template_is_taken_for_one_with_lists(read, llama_cpp_source):
    paths = [*PUBLISHED.glob("*.jinja"), *(llama_cpp_source / "models/templates").glob("*.jinja")]

    listing = [p.stem for p in paths if read([], p.read_text("utf-8"))["format"] >= NEMOTRON]

    assert [name for name in listing if not name.lower().startswith("lfm2")] == [
        "NVIDIA-Nemotron-Nano-v2"
    ]


# ---- Python's own reading ----

LETTERS = [*"ab 01,()[]{}=:<>#é😀", "\\\\", "\\'", '\\"', "\\n", "\\t", "\\a", "\\d", "\\\n"]
LETTERS += [r"\0", r"\17", r"\351", r"\x41", r"\xe9", r"\u6f22", r"\ud83d\ude00", r"\U0001F600"]
LETTERS += [CLOSE, "), f(", ", n="]
SCALARS = ["0", "-12", "1.5", "1e-07", "2.5E+3", "9" * 25, "True", "False", "None", "true", "null"]


def random_string(rng):
    quote = rng.choice(["'", '"', "'", '"', "'''", '"""'])
    letters = [*LETTERS, "'" if '"' in quote else '"']
    if len(quote) == 3:
        letters += ["\n", quote[0] + "a", quote[:2] + ")"]
    prefix = "r" * (rng.random() < 0.2)
    return prefix + quote + "".join(rng.choices(letters, k=rng.randint(0, 6))) + quote


def joined(rng, items, needs_comma=False):
    def space():
        return rng.choice(["", "", " ", "\n  "])

    last_comma = "," * bool(items and (needs_comma or rng.random() < 0.2))
    return ",".join(space() + item + space() for item in items) + last_comma


def random_value(rng, depth=2):
    kind = rng.randrange(6 if depth else 3)
    if kind < 3:
        return random_string(rng) if kind else rng.choice(SCALARS)
    items = [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind == 3:
        return "{" + joined(rng, [f"{random_string(rng)}: {item}" for item in items]) + "}"
    return f"[{joined(rng, items)}]" if kind == 4 else f"({joined(rng, items, len(items) == 1)})"


def random_list(rng):
    def call():
        keys = rng.sample([*TYPES, "other"], rng.randint(0, 3))
        arguments = [key + rng.choice(["=", "=", " = "]) + random_value(rng) for key in keys]
        return f"{rng.choice(['f', 'unknown'])}({joined(rng, arguments)})"

    return f"[{joined(rng, [call() for _ in range(rng.randint(1, 3))])}]"


def test_random_calls_mean_what_they_do_in_python(read):
    rng = random.Random(0)
    lists = [random_list(rng) for _ in range(2000)]

    replies = read([f"So.\n{OPEN}{text}{CLOSE}" for text in lists])["replies"]

    for text, reply in zip(lists, replies, strict=True):
        assert (reply["answer"], calls_of(reply)) == ("So.", parse_calls(text)), text


def test_a_call_that_is_cut_anywhere_is_whole_and_right_or_else_not_json(read):
    rng = random.Random(1)
    for text in (random_list(rng) for _ in range(12)):
        whole, expected = OPEN + text + CLOSE, parse_calls(text)

        replies = read([whole[:n] for n in range(len(whole))])["replies"]

        for n, reply in enumerate(replies):
            n_complete = reply["n_complete"]
            complete = calls_of(reply | {"calls": reply["calls"][:n_complete]})
            assert complete == expected[:n_complete], whole[:n]
            assert reply["calls"] or reply["answer"] == whole[:n]
            for _, arguments in reply["calls"][n_complete:]:
                with pytest.raises(json.JSONDecodeError):
                    json.loads(arguments)
        assert replies[-1]["n_complete"] == len(expected)


def test_damaged_calls_give_objects_or_come_back_as_text(read):
    rng = random.Random(2)

    def damaged():
        text = random_list(rng)
        at = rng.randrange(len(text))
        return text[:at] + rng.choice(["", *"'\"\\,()[]{}=: r\0"]) + text[at + rng.randint(0, 2) :]

    texts = [OPEN + damaged() + CLOSE for _ in range(3000)]

    replies = read(texts)["replies"]

    for text, reply in zip(texts, replies, strict=True):
        n_complete = reply["n_complete"]
        for _, arguments in calls_of(reply | {"calls": reply["calls"][:n_complete]}):
            assert isinstance(arguments, dict)
        assert reply["calls"] or reply["answer"] == text
        assert text.endswith(reply["answer"])
    assert 300 < sum(not reply["answer"] for reply in replies) < 2700
