"""Records what the trained test model computes in F32: its head's drafts, and greedy replies.

From the repository root: python -m tools.reference.trained_outputs
"""

import json
import struct
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from tools.reference.tiny_models import MODELS
from tools.reference.trained_model import CONFIG
from tools.reference.trained_net import Net

FOLDER = MODELS / "trained"
DEPTH = 3
N_TOKENS = 140
PREFIXES = (2, 3, 17, 32, 33, 48, 64, 65, 90, 111, 128, 129, N_TOKENS)
DRAFTED_PROMPT = "Tell me a story about the wolf and the key."  # its reply has no near tie


def _tool(name: str, description: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("get_weather", "Get the weather in a city", city="string"),
    _tool("add", "Add two numbers", a="integer", b="integer"),
]

# Each name's prompt, tools, and whether the model is to think.
CHATS = {
    "counting": ("Count from 17 to 52.", None, False),
    "copying": ("Repeat: owl lamp river honey brave Oslo drum winter silver goat", None, False),
    "story": (DRAFTED_PROMPT, None, False),
    "reasoning": ("Count from 3 to 9.", None, True),
    "one call": ("What is the weather in Lima?", TOOLS, False),
    "two calls": ("How is the weather in Tokyo? Add 12 and 30.", TOOLS, True),
}


def greedy_reply(model: Any, tokenizer: Any, name: str) -> dict[str, Any]:
    content, tools, thinks = CHATS[name]
    messages = [{"role": "user", "content": content}]
    prompt = tokenizer.apply_chat_template(
        messages, tools, enable_thinking=thinks, add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(
        **prompt,
        do_sample=False,
        max_new_tokens=256,
        output_logits=True,
        return_dict_in_generate=True,
    )
    prompt_ids = prompt["input_ids"][0].tolist()
    ids = output.sequences[0, len(prompt_ids) :].tolist()
    best, second = torch.cat(output.logits).topk(2).values.T
    return {
        "messages": messages,
        "tools": tools,
        "enable_thinking": thinks,
        "prompt_ids": prompt_ids,
        "ids": ids,
        "text": tokenizer.decode(ids, skip_special_tokens=True),
        "least_margin": round((best - second).min().item(), 4),
    }


def chain(net: Net, known: torch.Tensor) -> torch.Tensor:
    """The logits of DEPTH greedy drafts after `known`. Each adds a row to the head's input."""
    hidden, next_tokens = net.hidden(known[:, :-1]), known[:, 1:]
    logits = []
    for _ in range(DEPTH):
        last = net.head(hidden, next_tokens, [])[:, -1:]
        logits.append(net.logits(last))
        hidden = torch.cat([hidden, last], 1)
        next_tokens = torch.cat([next_tokens, logits[-1].argmax(-1)], 1)
    return torch.cat(logits, 1)[0]


def drafts_file(model: Any, ids: list[int]) -> bytes:
    weights = {name: w.float() for name, w in load_file(FOLDER / "model.safetensors").items()}
    net, tokens = Net(CONFIG, weights), torch.tensor([ids])
    error = (net.logits(net.hidden(tokens)) - model(input_ids=tokens).logits).abs().max()
    print(f"The main model's logits are within {error:.1e} of transformers'")
    assert error < 1e-3

    counts = (len(ids), net.config["vocab_size"], len(PREFIXES), DEPTH)
    data = struct.pack(f"<4i{len(ids)}i", *counts, *ids)
    for n_known in PREFIXES:
        logits = chain(net, tokens[:, :n_known])
        data += struct.pack(f"<i{DEPTH}i", n_known, *logits.argmax(-1).tolist())
        data += logits.numpy().astype("<f4").tobytes()
    return data


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER)
    model = transformers.Qwen3_5ForCausalLM.from_pretrained(
        FOLDER, dtype=torch.float32, attn_implementation="eager"
    )
    replies = {name: greedy_reply(model, tokenizer, name) for name in CHATS}
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(one)}" for name, one in replies.items())
    (MODELS / "trained.replies.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
    ids = replies["story"]["prompt_ids"] + replies["story"]["ids"]
    assert len(ids) >= N_TOKENS
    (MODELS / "trained.drafts").write_bytes(drafts_file(model, ids[:N_TOKENS]))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
