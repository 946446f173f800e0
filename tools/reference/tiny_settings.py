"""Makes tests/data/models/settings.json: transformers' logprobs for tiny models with other configs.

From the repository root: python -m tools.reference.tiny_settings
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tools.reference.tiny_configs import Config
from tools.reference.tiny_models import MODELS
from tools.reference.tiny_tokenizers import TEXT, write_json

N_TOKENS, N_KEPT = 100, 12


def _yarn(**more: object) -> tuple[str, Config]:
    usual = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    return "qwen3", {"rope_scaling": usual | more}


CASES: dict[str, tuple[str, Config]] = {
    "yarn with other bounds": _yarn(beta_fast=16, beta_slow=2, truncate=False),
    "yarn with its own scale": _yarn(attention_factor=1.3),
    "yarn with a ratio of scales": _yarn(mscale=2.0, mscale_all_dim=0.5),
    "softmax not normalised": ("qwen3_moe", {"norm_topk_prob": False}),
    "sigmoids not normalised": ("nemotron_h_moe", {"norm_topk_prob": False}),
    "rope beside mamba": ("granitemoehybrid", {"position_embedding_type": "rope"}),
    "an epsilon that matters": ("granitemoehybrid", {"rms_norm_eps": 0.05}),
    "mistral": ("llama", {"model_type": "mistral", "rope_scaling": None, "sliding_window": 4096}),
}


def record(name: str, changes: Config) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(MODELS / name, Path(scratch) / name))
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        write_json(folder / "config.json", config | changes)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
    ids = transformers.AutoTokenizer.from_pretrained(MODELS / name).encode(TEXT)[:N_TOKENS]
    with torch.inference_mode():
        logits = model(input_ids=torch.tensor([ids[:-1]]), use_cache=False).logits[0]
    logprobs = logits.log_softmax(-1)[range(N_TOKENS - 1), ids[1:]]
    last = [round(value, 6) for value in logprobs[-N_KEPT:].tolist()]
    return {"model": name, "config": changes, "ids": ids, "last_logprobs": last}


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(record(*case))}" for name, case in CASES.items()]
    (MODELS / "settings.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
