"""Chats as agents, interfaces and proxies send them, and the table of docs/clients.md."""

import json
import re
from pathlib import Path

import pytest

from agent import CLOCK, QUESTION, REMARK, SCRIPT, THOUGHT, TOWNS, WEATHER, chat_tool
from ways import CHAT, ask

ROOT = Path(__file__).resolve().parents[3]
TOOLS = [chat_tool(WEATHER), chat_tool(CLOCK)]
RULE = {"role": "system", "content": "Be brief."}

# The messages before the user's, and the other fields.
SHAPES = {
    "opencode": (
        [RULE, {"role": "system", "content": "The folder is empty."}],
        {"stream": True, "max_tokens": 32000, "tool_choice": "auto", "top_p": 1},
    ),
    "Cline": ([RULE | {"role": "developer"}], {"stream": True, "temperature": 0}),
    "Open WebUI": (
        [],
        {"stream": True, "max_tokens": 300, "seed": 1, "stop": ["User:"], "logit_bias": {"5": -1}}
        | {"top_p": 0.9, "min_p": 0.05, "presence_penalty": 0.1, "frequency_penalty": 0.1}
        | {"reasoning_effort": "high", "a_custom_field": {"any": [1]}},
    ),
    "LiteLLM": ([RULE], {"max_tokens": 300, "reasoning_effort": "high", "user": "someone"}),
}


@pytest.mark.parametrize("client", SHAPES)
def test_a_tool_round_trip_in_each_client_s_shape(scripted, client):
    server, (leading, fields) = scripted("qwen3_5_think"), SHAPES[client]
    messages = [*leading, {"role": "user", "content": [{"type": "text", "text": QUESTION}]}]
    body = fields | {"model": "local", "messages": messages, "tools": TOOLS}
    server.script(SCRIPT)

    first = ask(server, CHAT, body)

    assert (first.reasoning, first.content, first.finish_reason) == (THOUGHT, REMARK, "tool_calls")
    assert [json.loads(arguments)["city"] for _, arguments in first.calls] == list(TOWNS)
    calls = [
        {"id": f"call{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(first.calls)
    ]
    said = {"content": first.content, "reasoning_content": first.reasoning, "tool_calls": calls}
    messages.append({"role": "assistant"} | said)
    messages += [{"role": "tool", "tool_call_id": call["id"], "content": "sunny"} for call in calls]
    server.script("Good.\n</think>\n\nIt is sunny.")

    second = ask(server, CHAT, body)

    assert (second.content, second.finish_reason) == ("It is sunny.", "stop")
    assert second.cached_tokens > first.prompt_tokens


def test_the_tests_that_the_docs_name_exist():
    text = (ROOT / "docs" / "clients.md").read_text()
    rows = re.findall(r"^\|[^|]+\| `(\w+)` \|(.+)\|$", text, re.MULTILINE)
    assert len(rows) == text.partition("## Faults")[2].count("\n| ") - 1 > 40

    for module, names in rows:
        (path,) = [*ROOT.glob(f"tests/**/test_{module}.py")]
        for name in names.split(","):
            assert f"\ndef test_{name.strip(' `')}(" in path.read_text(), (module, name)
