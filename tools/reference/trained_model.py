"""Trains tests/data/models/trained: a tiny Qwen3.5 whose MTP head has learnt to draft.

From the repository root: python -m tools.reference.trained_model
"""

import argparse
import re
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

import torch
import transformers
from tokenizers import Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tools.reference.tiny_configs import CONFIGS, Config
from tools.reference.tiny_models import MODELS, Weights, mtp_shapes, save_weights
from tools.reference.tiny_tokenizers import TOKENIZERS, train_tokenizer, write_json, write_tokenizer
from tools.reference.trained_data import chat
from tools.reference.trained_net import KeysValues, Net

SEED = 0
TOKENS_PER_STEP = 640
LEARNING_RATE = 2.5e-3
EMBEDDING_SPEED = 5  # its learning rate over that of the rest
DRAFT_WEIGHTS = (0.3, 0.2)  # of the losses on the chained drafts; the main model's has 1
N_BPE_TOKENS = 1000
EMBEDDING = "model.embed_tokens.weight"

# Copying takes longest to learn, and is cheapest to learn from brief chats and without the head.
# Each stage's share of the steps, share of brief chats, and number of chained drafts.
STAGES = ((0.4, 0.95, 0), (0.6, 0.55, len(DRAFT_WEIGHTS)))

TEMPLATE = Path(__file__).with_name("trained_template.jinja").read_text(encoding="utf-8")
CONFIG: Config = {
    "architectures": ["Qwen3_5ForCausalLM"],
    **CONFIGS["qwen3_5"]["text_config"],
    "vocab_size": 1024,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}

Example = tuple[list[int], list[bool]]  # tokens, and which of them the model is to write

_ADDED_TOKEN = re.compile(r"<\|\w+\|>|</?(?:think|tool_call|tool_response)>")
_REPLY = re.compile(r"assistant\n<think>\n(?:\n</think>\n\n)?(.*?<\|im_end\|>)", re.DOTALL)


def texts(random: Random, n_chats: int, brief_share: float) -> list[str]:
    chats = (chat(random, random.random() < brief_share) for _ in range(n_chats))
    return [
        render_jinja_template([one.messages], tools=one.tools, chat_template=TEMPLATE)[0][0]
        for one in chats
    ]


def write_all_but_weights(folder: Path, random: Random) -> Tokenizer:
    spec = TOKENIZERS["qwen3_5"]
    pieces = [piece for text in texts(random, 4000, 0.5) for piece in _ADDED_TOKEN.split(text)]
    tokenizer = train_tokenizer(spec, pieces, N_BPE_TOKENS)
    tokenizer.add_tokens(["<tool_response>", "</tool_response>"])
    write_tokenizer(folder, spec, tokenizer, TEMPLATE)
    end_ids = [tokenizer.token_to_id(token) for token in ("<|im_end|>", spec.end_of_text)]
    write_json(folder / "config.json", CONFIG | {"eos_token_id": end_ids[1], "bos_token_id": None})
    write_json(folder / "generation_config.json", {"eos_token_id": end_ids})
    return tokenizer


def example(tokenizer: Tokenizer, text: str) -> Example:
    """Tokenises each prompt apart from its reply, as happens when the model is used."""
    ids: list[int] = []
    is_reply: list[bool] = []
    edges = [0, *(edge for reply in _REPLY.finditer(text) for edge in reply.span(1))]
    for i in range(len(edges) - 1):
        piece = tokenizer.encode(text[edges[i] : edges[i + 1]]).ids
        ids += piece
        is_reply += [i % 2 == 1] * len(piece)
    return ids, is_reply


def batches(tokenizer: Tokenizer, random: Random, brief_share: float) -> Iterator[list[Example]]:
    """Each holds chats of about one length, so that little of it is padding."""
    while True:
        examples = [example(tokenizer, text) for text in texts(random, 256, brief_share)]
        groups: list[list[Example]] = [[]]
        for one in sorted(examples, key=lambda one: len(one[0])):
            if groups[-1] and (len(groups[-1]) + 1) * len(one[0]) > TOKENS_PER_STEP:
                groups.append([])
            groups[-1].append(one)
        random.shuffle(groups)
        yield from groups


def schedule(
    tokenizer: Tokenizer, random: Random, n_steps: int
) -> Iterator[tuple[list[Example], int]]:
    """Each step's batch, and how many chained drafts it trains."""
    for share, brief_share, n_drafts in STAGES:
        for batch in islice(batches(tokenizer, random, brief_share), round(share * n_steps)):
            yield batch, n_drafts


def start_as_copier(weights: Weights, name: str, n_matched: int) -> None:
    """Makes a Gated DeltaNet recall what followed the last n_matched tokens when they came before.

    Keys are the queries of one token earlier, and the output undoes the value projection. From
    random weights, so short a training does not find this.
    """
    sizes = [CONFIG["linear_key_head_dim"] * CONFIG["linear_num_key_heads"]] * 2
    sizes.append(CONFIG["linear_value_head_dim"] * CONFIG["linear_num_value_heads"])
    q, k, v = weights[f"{name}.in_proj_qkv.weight"].data.normal_(0, 0.09).split(sizes)
    k.copy_(q)
    weights[f"{name}.out_proj.weight"].data.copy_(0.5 * v.T)
    weights[f"{name}.in_proj_z.weight"].data.normal_(0, 0.13)

    q_taps, k_taps, v_taps = weights[f"{name}.conv1d.weight"].data[:, 0].zero_().split(sizes)
    q_taps[:, -n_matched:].normal_(0, n_matched**-0.5)
    k_taps[:, :-1] = q_taps[:, 1:]
    v_taps[:, -1] = 1


def initial_weights(folder: Path) -> Weights:
    model = transformers.Qwen3_5ForCausalLM(transformers.AutoConfig.from_pretrained(folder))
    shapes = {name: tuple(p.shape) for name, p in model.named_parameters()}
    weights = {}
    for name, shape in (shapes | mtp_shapes(shapes, "model.layers.3.")).items():
        # These two make the recurrent state decay slowly, so that a wrong state shows for long.
        if name.endswith("A_log"):
            tensor = torch.empty(shape).uniform_(-2, 0)
        elif name.endswith("dt_bias"):
            tensor = torch.empty(shape).uniform_(-4, -2)
        # A small embedding drowns in what the layers add, and the model then never learns to copy.
        # The output is tied to it, so the norms before the output start at an eighth.
        elif name == EMBEDDING:
            tensor = torch.randn(shape)
        elif name in ("model.norm.weight", "mtp.norm.weight"):
            tensor = torch.full(shape, -0.875)
        elif len(shape) == 1:
            tensor = torch.full(shape, float("linear_attn.norm" in name))
        else:
            tensor = torch.randn(shape) * 0.03
        weights[name] = tensor.requires_grad_()
    for layer in range(3):
        start_as_copier(weights, f"model.layers.{layer}.linear_attn", n_matched=layer + 1)
    return weights


def losses(net: Net, batch: list[Example], n_drafts: int) -> torch.Tensor:
    """The cross-entropy on the replies: of the main model, then of each chained draft."""
    n_rows = max(len(ids) for ids, _ in batch) - 1
    width = n_rows + 1 + n_drafts
    tokens = torch.tensor([ids + [0] * (width - len(ids)) for ids, _ in batch])
    scored = torch.tensor([flags + [False] * (width - len(flags)) for _, flags in batch])
    earlier: KeysValues = []
    results = []
    for depth in range(1 + n_drafts):
        inputs, targets = slice(depth, depth + n_rows), slice(depth + 1, depth + 1 + n_rows)
        if depth == 0:
            hidden = net.hidden(tokens[:, inputs])
        else:
            hidden = net.head(hidden, tokens[:, inputs], earlier)
        rows = scored[:, targets]
        logits = net.logits(hidden[rows])
        results.append(torch.nn.functional.cross_entropy(logits, tokens[:, targets][rows]))
    return torch.stack(results)


def muon_step(weight: torch.Tensor, momentum: torch.Tensor, rate: float) -> None:
    """Steps along the momentum with its singular values brought near 1, at the size of Adam's step.

    PyTorch's own Muon computes in BF16, which is very slow on a processor that lacks that type.
    """
    x = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95)
    is_tall = len(x) > x.shape[1]
    x = (x.T if is_tall else x) / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    weight.data.mul_(1 - 0.05 * rate)
    weight.data.sub_(x.T if is_tall else x, alpha=0.2 * max(x.shape) ** 0.5 * rate)


def train(folder: Path, n_steps: int) -> None:
    random = Random(SEED)
    torch.manual_seed(SEED)
    tokenizer = write_all_but_weights(folder, random)
    weights = initial_weights(folder)
    net = Net(CONFIG, weights)
    momenta = {
        name: torch.zeros_like(w)
        for name, w in weights.items()
        if w.ndim == 2 and min(w.shape) > 4 and name != EMBEDDING
    }
    others = [w for name, w in weights.items() if name not in momenta and name != EMBEDDING]
    groups = [{"params": others}, {"params": [weights[EMBEDDING]]}]
    adam = torch.optim.AdamW(groups, LEARNING_RATE, (0.9, 0.98), weight_decay=0)

    started, recent = time.monotonic(), []
    for step, (batch, n_drafts) in enumerate(schedule(tokenizer, random, n_steps), 1):
        loss = torch.nn.functional.pad(
            losses(net, batch, n_drafts), (0, len(DRAFT_WEIGHTS) - n_drafts)
        )
        (loss @ torch.tensor([1, *DRAFT_WEIGHTS])).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        rise, fall = step / 50, 2.5 * (n_steps + 1 - step) / n_steps
        rate = adam.param_groups[0]["lr"] = LEARNING_RATE * min(rise, 1, fall)
        adam.param_groups[1]["lr"] = rate * EMBEDDING_SPEED
        adam.step()
        for name, weight in weights.items():
            if name in momenta and weight.grad is not None:
                muon_step(weight, momenta[name], rate)
            weight.grad = None
        recent.append(loss.detach())
        if step % 100 == 0 or step == n_steps:
            save_weights(folder, {n: w.detach().bfloat16() for n, w in weights.items()}, n_shards=1)
            means = " ".join(f"{mean:.3f}" for mean in torch.stack(recent).mean(0))
            print(f"step {step}, {time.monotonic() - started:.0f} s: losses {means}", flush=True)
            recent = []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=MODELS / "trained")
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)
    train(options.folder, options.steps)
