"""The inputs of each stage, as functions from a size in bytes to a text of about that size."""

import json
import random
from collections.abc import Callable

Input = Callable[[int], str]

WORDS = (
    "the of and a to in is that it was for on wheel tooth spring lever holds turns forward never "
    "back, mechanism rotation engagement (see below). Pawl's 1912 42.5% naïve Größe колесо 棘轮 "
    "f(x) {y} don't end.\n"
)
PROSE = " ".join(random.Random(0).choices(WORDS.split(" "), k=2000))
SENTENCE = "The pawl holds the wheel, and the wheel turns only forward. "


def repeated(unit: str, before: str = "", after: str = "") -> Input:
    return lambda n_bytes: before + unit * (n_bytes // len(unit.encode())) + after


def numbered(item: Callable[[int], object], before: str = "[", after: str = "]") -> Input:
    """Items, each as JSON unless it is a text, with commas between."""

    def spell(i: int) -> str:
        value = item(1_000_000 + i)  # so that all are of one length
        return value if isinstance(value, str) else json.dumps(value)

    return lambda n: before + ",".join(map(spell, range(n // (len(spell(0)) + 1)))) + after


def tool(i: int) -> object:
    properties = {"city": {"type": "string", "description": SENTENCE}, "n": {"type": "integer"}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": f"f{i}", "description": SENTENCE * 4, "parameters": parameters}
    return {"type": "function", "function": function}


TEXTS = {
    "ordinary text": repeated(PROSE),
    "one letter": repeated("a"),
    "one digit": repeated("7"),
    "spaces": repeated(" "),
    "line breaks": repeated("\n"),
    "one punctuation mark": repeated("="),
    "one combining mark": repeated("\u0301"),
    "one emoji": repeated("🦙"),
    "control tokens": repeated("<|im_start|></s>"),
    "control tokens, cut short": repeated("<|im_start</s"),
}

CHUNKED = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
HTTP = {
    "a plain body": lambda n: f"POST / HTTP/1.1\r\nContent-Length: {n}\r\n\r\n" + "a" * n,
    "chunks of one byte": repeated("1\r\na\r\n", CHUNKED, "0\r\n\r\n"),
}

JSON = {
    "one string": repeated(json.dumps(PROSE)[1:-1], '"', '"'),
    "lone surrogates": repeated("\\ud83c", '"', '"'),
    "integers": numbered(lambda i: i),
    "reals": numbered(lambda i: f"{i / 7:.10f}"),
    "one wide object": numbered(lambda i: f'"key{i}":{i}', "{", "}"),
    "2,000 levels deep": numbered(lambda _: f'{{"{"k" * 16}":' * 2000 + "0" + "}" * 2000),
}


def one_message(unit: str) -> Input:
    return repeated(json.dumps(unit)[1:-1], '[{"role": "user", "content": "', '"}]\nnull')


def call_and_result(i: int) -> str:
    function = {"name": "f", "arguments": json.dumps({"city": f"c{i}", "n": i})}
    call = {"role": "assistant", "tool_calls": [{"id": f"c{i}", "function": function}]}
    return json.dumps([call, {"role": "tool", "content": SENTENCE}])[1:-1]


ASKED = '[{"role": "user", "content": "Hi"}'
CHATS = {
    "one message": one_message(PROSE),
    "one message of spaces": one_message(" "),
    "one message of control tokens": one_message("<|im_end|></think>"),
    "many messages": numbered(
        lambda i: {"role": ["user", "assistant"][i % 2], "content": SENTENCE}, "[", "]\nnull"
    ),
    "many calls and results": numbered(call_and_result, ASKED + ",", "]\nnull"),
    "many tools": numbered(tool, ASKED + "]\n["),
}

TOOL = json.dumps([tool(0)])
NO_STOPS = TOOL + "\n[]\n"
LONG_STOPS = TOOL + "\n" + json.dumps(["a" * 4095 + last for last in "bcdefghijklmnopq"]) + "\n"
REPLIES = {
    "ordinary text": repeated(PROSE, NO_STOPS),
    "spaces": repeated(" ", NO_STOPS),
    "reasoning": repeated(PROSE, NO_STOPS + "<think>"),
    "16 stop strings of 4 KiB, nearly met": repeated("a", LONG_STOPS),
}


def calls(tag: str, before_value: str, after_value: str) -> dict[str, Input]:
    return {
        "many calls": repeated(tag + before_value + "Oslo" + after_value, NO_STOPS),
        "one long argument": repeated(SENTENCE, NO_STOPS + tag + before_value, after_value),
        "calls that only open": repeated(tag, NO_STOPS),
    }


XML_CALLS = calls(
    "<tool_call>\n",
    "<function=f0>\n<parameter=city>\n",
    "\n</parameter>\n</function>\n</tool_call>\n",
)
JSON_CALLS = calls("<tool_call>\n", '{"name": "f0", "arguments": {"city": "', '"}}\n</tool_call>\n')
PYTHON_CALLS = calls("<|tool_call_start|>", "[f0(city='", "')]<|tool_call_end|>")
