"""The trained Qwen3.5: its greedy replies are transformers', and its template is laid out alike."""

import importlib.util
import json
import re
from pathlib import Path

import gguf
import pytest
from transformers import AutoTokenizer

from serving import Server

MODELS = Path(__file__).parents[1] / "data" / "models"

# Made by tools/reference/trained_outputs.py, in F32.
REPLIES = json.loads((MODELS / "trained.replies.json").read_text())

# Between the two best logits of the reference. The F16 cache moves a logit by less.
LEAST_MARGIN = 5e-3


@pytest.mark.parametrize("form", ["safetensors", "with_head", "without_head"])
def test_greedy_replies_are_those_of_transformers(pawl, trained_ggufs, form):
    model = MODELS / "trained" if form == "safetensors" else getattr(trained_ggufs, form)
    with Server(pawl, model, "--context", 512, "--max-batch", 1) as server:
        for name, expected in REPLIES.items():
            assert expected["least_margin"] > LEAST_MARGIN, f"{name} has a near tie"
            chat = {key: expected[key] for key in ("messages", "tools")}
            chat["chat_template_kwargs"] = {"enable_thinking": expected["enable_thinking"]}
            greedy = {"prompt": expected["prompt_ids"], "temperature": 0, "max_tokens": 256}

            prompt = server.post("/tokenize", chat)
            [choice] = server.post("/v1/completions", greedy)["choices"]

            assert prompt["tokens"] == expected["prompt_ids"], name
            assert (choice["text"], choice["finish_reason"]) == (expected["text"], "stop"), name


def test_the_head_alone_holds_what_the_file_without_it_lacks(trained_ggufs):
    whole, trunk, head = ({t.name for t in gguf.GGUFReader(f).tensors} for f in trained_ggufs)

    assert trunk | head == whole
    assert trunk & head == {"token_embd.weight", "output_norm.weight"}
    assert "blk.4.nextn.eh_proj.weight" in head


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


ASK = say("user", " Is it warm?\n")
CALLS = [call("add", a=1, b=[2, "é"], c=True, d={"e": None}), call("get_weather", city="A\nB")]
LOOP = [
    ASK,
    say("assistant", "Wait.", tool_calls=CALLS, reasoning_content="\nLook.\n"),
    say("tool", "3"),
    say("tool", " sunny\n"),
    say("assistant", None, tool_calls=CALLS[:1]),
    say("tool", "3"),
]
CONVERSATIONS = [
    [ASK],
    [say("system", "Be brief. "), say("user", [{"type": "text", "text": "Hi"}])],
    LOOP,
    [*LOOP, say("assistant", "<think>\nDone.\n</think>\n\nYes.")],
    [*LOOP, say("assistant", "<think>\nDone.\n</think>\n\nYes."), ASK],
]


@pytest.mark.parametrize("tools", [None, REPLIES["one call"]["tools"]], ids=["plain", "tools"])
def test_the_template_renders_as_qwens_but_for_the_words_about_tools(tools):
    trl = Path(importlib.util.find_spec("trl").origin).parent
    qwens = (trl / "chat_templates" / "qwen3_5_nothink.jinja").read_text(encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained(MODELS / "trained")

    def render(messages, **options):
        return tokenizer.apply_chat_template(
            messages, tools, add_generation_prompt=True, tokenize=False, **options
        )

    for messages in CONVERSATIONS:
        for thinking in ({}, {"enable_thinking": True}, {"enable_thinking": False}):
            theirs = render(messages, chat_template=qwens, **thinking)
            theirs = re.sub(r"(?<=# Tools\n\n).*\n\n", "", theirs)
            theirs = re.sub(r"(?s)(?<=</tools>\n\n).*</IMPORTANT>", "Call them in XML.", theirs)
            assert render(messages, **thinking) == theirs
