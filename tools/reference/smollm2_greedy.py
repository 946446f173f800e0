"""Makes tests/data/smollm2_greedy.json: transformers' greedy replies of the real test model.

From the repository root: python -m tools.reference.smollm2_greedy
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from tools.downloads import SMOLLM2_135M, hub_model

OUTPUT = Path(__file__).resolve().parents[2] / "tests" / "data" / "smollm2_greedy.json"
MAX_TOKENS = 32

LOGBOOK = " ".join(f"On day {day} the clock lost {day * 7 % 11} seconds." for day in range(1, 41))

CHATS = {
    "question": [{"role": "user", "content": "What is the capital of France?"}],
    "code": [
        {"role": "system", "content": "You write short Python functions."},
        {"role": "user", "content": "Write a function that adds two numbers."},
    ],
    "follow_up": [
        {"role": "user", "content": "My name is Zoë and I live in São Paulo 🙂"},
        {"role": "assistant", "content": "Nice to meet you!"},
        {"role": "user", "content": "Where do I live?"},
    ],
    "long_prompt": [{"role": "user", "content": f"{LOGBOOK}\n\nWhat lost time?"}],
}


def greedy_reply(model: Any, tokenizer: Any, messages: list[dict[str, str]]) -> dict[str, Any]:
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    output = model.generate(
        **prompt,
        do_sample=False,
        max_new_tokens=MAX_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    prompt_ids = prompt["input_ids"][0].tolist()
    ids = output.sequences[0, len(prompt_ids) :].tolist()
    best_two = torch.cat(output.logits).log_softmax(-1).topk(2).values
    return {
        "messages": messages,
        "prompt_ids": prompt_ids,
        "ids": ids,
        "logprobs": [round(value, 6) for value in best_two[:, 0].tolist()],
        "text": tokenizer.decode(ids, skip_special_tokens=True),
        "ended": ids[-1] == tokenizer.eos_token_id,
        # An engine whose logprobs are off by less than half of this must pick the same tokens.
        "least_margin": round((best_two[:, 0] - best_two[:, 1]).min().item(), 6),
    }


def main() -> None:
    folder = hub_model(SMOLLM2_135M)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    lines = [
        f"{json.dumps(name)}: {json.dumps(greedy_reply(model, tokenizer, messages))}"
        for name, messages in CHATS.items()
    ]
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
