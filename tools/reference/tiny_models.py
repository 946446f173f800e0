"""Makes tests/data/models: a tiny random model of each family, with transformers' logits.

From the repository root: python -m tools.reference.tiny_models [NAME ...]
"""

import re
import shutil
import struct
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from tools.reference.llama_cpp_convert import convert
from tools.reference.tiny_configs import CONFIGS
from tools.reference.tiny_heads import create_head, write_drafts
from tools.reference.tiny_routers import widening_margins
from tools.reference.tiny_tokenizers import (
    TEXT,
    TOKENIZERS,
    train_tokenizer,
    write_json,
    write_tokenizer,
)

MODELS = Path(__file__).resolve().parents[2] / "tests" / "data" / "models"
N_POSITIONS = 150
N_BPE_TOKENS = 384

Shapes = dict[str, tuple[int, ...]]
Weights = dict[str, torch.Tensor]

_PUBLISHED_NAMES = {
    "granitemoehybrid": {
        r"experts\.gate_up_proj": "input_linear.weight",
        r"experts\.down_proj": "output_linear.weight",
        r"router\.": "router.layer.",
    },
    "nemotron_h": {r"^model\.": "backbone."},
}


def mtp_shapes(shapes: Shapes, attention_layer: str) -> Shapes:
    """The tensors of an MTP head, given the prefix of a full-attention layer in `shapes`."""
    [width] = shapes[f"{attention_layer}input_layernorm.weight"]
    head = {
        name.replace(attention_layer, "mtp.layers.0."): shape
        for name, shape in shapes.items()
        if name.startswith(attention_layer)
    }
    head["mtp.fc.weight"] = (width, 2 * width)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        head[f"mtp.{norm}.weight"] = (width,)
    return head


def tensor_shapes(model: Any) -> Shapes:
    """What transformers stores of `model`, under the names that it has in memory."""
    biases = [(name, b) for name, b in model.named_buffers() if name.endswith("correction_bias")]
    return {name: tuple(tensor.shape) for name, tensor in [*model.named_parameters(), *biases]}


def random_tensor(name: str, shape: tuple[int, ...], zero_centred_norms: bool) -> torch.Tensor:
    """Values that keep activations near unit size, and with which every tensor matters."""
    # These two make the recurrent state decay slowly, so that a wrong state shows for long.
    if name.endswith("A_log"):
        return torch.empty(shape).uniform_(-2, 1)
    if name.endswith("dt_bias"):
        return torch.empty(shape).uniform_(-4, -2)
    noise = torch.randn(shape)
    if name.endswith("correction_bias"):  # added to scores between 0 and 1
        return 0.1 * noise
    if name.endswith("bias"):
        return 0.5 * noise
    if len(shape) == 1:
        is_plain = not zero_centred_norms or "linear_attn.norm" in name
        return 0.2 * noise + (1 if is_plain else 0)
    return noise / (shape[-1] if ".experts." in name else noise[0].numel()) ** 0.5


def random_weights(shapes: Shapes, dtype: torch.dtype, zero_centred_norms: bool) -> Weights:
    weights = {}
    for name, shape in shapes.items():
        is_f32 = name.endswith(("A_log", "linear_attn.norm.weight", "correction_bias"))
        values = random_tensor(name, shape, zero_centred_norms)
        weights[name] = values.to(torch.float32 if is_f32 else dtype)
    return weights


def as_published(weights: Weights, model_type: str) -> Weights:
    """Gives tensors the names of published checkpoints, most of which keep their experts apart."""
    published = {}
    for name_in_memory, tensor in weights.items():
        name = name_in_memory
        for pattern, replacement in _PUBLISHED_NAMES.get(model_type, {}).items():
            name = re.sub(pattern, replacement, name)
        block, _, projection = name.partition(".experts.")
        if not projection or (model_type == "qwen3_5_moe" and not name.startswith("mtp.")):
            published[name] = tensor
            continue
        parts = projection.removesuffix("_proj").split("_")
        for i, expert in enumerate(tensor):
            for part, rows in zip(parts, expert.chunk(len(parts)), strict=True):
                published[f"{block}.experts.{i}.{part}_proj.weight"] = rows.clone()
    return published


def save_weights(folder: Path, weights: Weights, n_shards: int) -> None:
    metadata = {"format": "pt"}
    if n_shards == 1:
        save_file(weights, folder / "model.safetensors", metadata)
        return
    weight_map: dict[str, str] = {}
    for i in range(n_shards):
        file = f"model-{i + 1:05}-of-{n_shards:05}.safetensors"
        names = list(weights)[i::n_shards]
        save_file({name: weights[name] for name in names}, folder / file, metadata)
        weight_map |= dict.fromkeys(names, file)
    total_size = sum(tensor.nbytes for tensor in weights.values())
    index = {"metadata": {"total_size": total_size}, "weight_map": dict(sorted(weight_map.items()))}
    write_json(folder / "model.safetensors.index.json", index)


def write_logits(path: Path, folder: Path, model_class: Any, ids: list[int]) -> None:
    """Loads the saved folder as a user of transformers would, and runs it in F32."""
    model, report = model_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"], report
    with torch.inference_mode():
        logits = model(input_ids=torch.tensor([ids])).logits[0]
    header = struct.pack(f"<2i{len(ids)}i", *logits.shape, *ids)
    path.write_bytes(header + logits.numpy().astype("<f4").tobytes())
    print(f"{path.name}: shape {tuple(logits.shape)}, standard deviation {logits.std():.2f}")


def make_model(family: str) -> None:
    folder = MODELS / family
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    config = CONFIGS[family]
    text_config = config.get("text_config", config)
    is_qwen3_5 = family.startswith("qwen3_5")
    spec = TOKENIZERS.get(family, TOKENIZERS["qwen3_5" if is_qwen3_5 else "qwen3"])

    tokenizer = train_tokenizer(spec, [TEXT], N_BPE_TOKENS)
    write_tokenizer(folder, spec, tokenizer, spec.template)
    end_ids = [tokenizer.token_to_id(token) for token in ("<|im_end|>", spec.end_of_text)]
    # Qwen3.5 is published without a generation config, and names only its end of text.
    text_config["eos_token_id"] = end_ids[1] if is_qwen3_5 else end_ids[0]
    text_config["bos_token_id"] = tokenizer.token_to_id(spec.bos) if spec.bos else None
    write_json(folder / "config.json", config)
    if not is_qwen3_5:
        write_json(folder / "generation_config.json", {"eos_token_id": end_ids})

    model_class = getattr(transformers, config["architectures"][0])
    model = model_class(transformers.AutoConfig.from_pretrained(folder)).float().eval()
    head = create_head(model)
    shapes = tensor_shapes(model)
    if family == "qwen3_5":
        shapes |= mtp_shapes(shapes, "model.language_model.layers.3.")
    if head:
        shapes |= {head.stored_name(name): shape for name, shape in tensor_shapes(head).items()}

    dtype = torch.float16 if config.get("torch_dtype") == "float16" else torch.bfloat16
    torch.manual_seed(list(CONFIGS).index(family))
    weights = random_weights(shapes, dtype, zero_centred_norms=is_qwen3_5)
    ids = tokenizer.encode(TEXT).ids[:N_POSITIONS]
    model.load_state_dict(weights, strict=False)
    with torch.no_grad(), widening_margins(model, weights):
        model(input_ids=torch.tensor([ids]), use_cache=False)
    published = as_published(weights, config["model_type"])
    save_weights(folder, published, n_shards=3 if family == "llama" else 1)

    if head:
        head.load_state_dict({name: weights[head.stored_name(name)] for name in head.state_dict()})
        write_drafts(MODELS / f"{family}.drafts", model, head, ids)
    write_logits(MODELS / f"{family}.logits", folder, model_class, ids)

    gguf_type = "f16" if dtype == torch.float16 else "bf16"
    convert(folder, MODELS / f"{family}.gguf", gguf_type=gguf_type, pre=spec.gguf_pre)
    if family == "qwen3_5":
        fused = MODELS / f"{family}-fused.gguf"
        convert(folder, fused, gguf_type=gguf_type, pre=spec.gguf_pre, fused=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or CONFIGS:
        make_model(name)
