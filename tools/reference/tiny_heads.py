"""The drafts of the tiny MTP heads that have experts.

transformers ignores such a head, so it is put together here from a short model of the same class.
"""

import copy
import struct
from pathlib import Path
from typing import Any

import torch

from tools.reference.tiny_routers import margins, routers

DEPTH, N_CASES = 3, 9
LEAST_MARGIN = 0.1  # of each choice in a case, be it of experts or of a draft

_QWEN_NAMES = {
    "embedding_norm.": "mtp.pre_fc_norm_embedding.",
    "hidden_norm.": "mtp.pre_fc_norm_hidden.",
    "mix.": "mtp.fc.",
    "body.": "mtp.",
}
_NEMOTRON_NAMES = {
    "embedding_norm.": "mtp.layers.0.enorm.",
    "hidden_norm.": "mtp.layers.0.hnorm.",
    "mix.": "mtp.layers.0.eh_proj.",
    "body.norm_f.": "mtp.layers.1.final_layernorm.",
    "body.": "mtp.",
}


class Head(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, body: Any, norm: Any, names: dict[str, str]) -> None:
        super().__init__()
        body.set_input_embeddings(None)
        width = body.config.hidden_size
        self.embedding_norm, self.hidden_norm = copy.deepcopy(norm), copy.deepcopy(norm)
        self.mix = torch.nn.Linear(2 * width, width, bias=False)
        self.body, self.names = body.float().eval(), names

    def stored_name(self, name: str) -> str:
        prefix = next(prefix for prefix in self.names if name.startswith(prefix))
        return self.names[prefix] + name.removeprefix(prefix)

    def forward(self, embedded: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        joined = torch.cat([self.embedding_norm(embedded), self.hidden_norm(hidden)], -1)
        return self.body(inputs_embeds=self.mix(joined), use_cache=False).last_hidden_state


def create_head(model: Any) -> Head | None:
    main = model.get_decoder()
    config = copy.deepcopy(main.config)
    if config.model_type == "qwen3_5_moe_text":
        config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
        return Head(type(main)(config), main.norm, _QWEN_NAMES)
    if config.model_type == "nemotron_h" and config.num_nextn_predict_layers:
        config.layers_block_type = config.mtp_layers_block_type
        return Head(type(main)(config), main.norm_f, _NEMOTRON_NAMES)
    return None


def _chain(model: Any, head: Head, known: torch.Tensor) -> torch.Tensor | None:
    """The logits of DEPTH greedy drafts after `known`, or None if they pass a near tie."""
    hidden = model.get_decoder()(input_ids=known[:, :-1], use_cache=False).last_hidden_state
    next_tokens, logits, gaps = known[:, 1:], [], []

    def note_gap(router: Any, inputs: tuple[torch.Tensor]) -> None:
        gaps.append(margins(router, router.weight, inputs[0])[-1])  # no other row's matters

    [router] = routers(head).values()
    with router.register_forward_pre_hook(note_gap):
        for _ in range(DEPTH):
            last = head(model.get_input_embeddings()(next_tokens), hidden)[:, -1:]
            logits.append(model.lm_head(last))
            best, second = logits[-1].flatten().topk(2).values
            gaps.append(best - second)
            hidden = torch.cat([hidden, last], 1)
            next_tokens = torch.cat([next_tokens, logits[-1].argmax(-1)], 1)
    return torch.cat(logits, 1)[0] if min(gaps) > LEAST_MARGIN else None


def write_drafts(path: Path, model: Any, head: Head, ids: list[int]) -> None:
    """The cases are spread over `ids`. Each is the first prefix from its place that has no tie."""
    counts = (len(ids), model.lm_head.out_features, N_CASES, DEPTH)
    data = struct.pack(f"<4i{len(ids)}i", *counts, *ids)
    n_known = 1
    for case in range(N_CASES):
        n_known, logits = max(n_known, case * len(ids) // (N_CASES + 2)), None
        while logits is None:
            n_known += 1
            assert n_known <= len(ids), "too many near ties"
            with torch.no_grad():
                logits = _chain(model, head, torch.tensor([ids[:n_known]]))
        data += struct.pack(f"<i{DEPTH}i", n_known, *logits.argmax(-1).tolist())
        data += logits.numpy().astype("<f4").tobytes()
    path.write_bytes(data)
