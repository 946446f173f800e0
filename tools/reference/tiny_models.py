"""Makes tests/data/models: a tiny random model of each family, with transformers' logits.

From the repository root: python -m tools.reference.tiny_models
"""

import shutil
import struct
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from tools.reference.llama_cpp_convert import convert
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

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
Weights = dict[str, torch.Tensor]

_COMMON: Config = {"hidden_act": "silu", "max_position_embeddings": 4096, "rms_norm_eps": 1e-6}

# Each config.json has the keys of its family's published checkpoints.
CONFIGS: dict[str, Config] = {
    "llama": {
        **_COMMON,
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "vocab_size": 388,
        "hidden_size": 256,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
        "tie_word_embeddings": False,
    },
    "qwen2": {
        **_COMMON,
        "architectures": ["Qwen2ForCausalLM"],
        "model_type": "qwen2",
        "torch_dtype": "float16",
        "vocab_size": 391,
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "rope_theta": 1000000.0,
        "sliding_window": 4096,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    },
    "qwen3": {
        **_COMMON,
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "torch_dtype": "bfloat16",
        "vocab_size": 400,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "attention_bias": False,
        "rope_theta": 1000000,
        "rope_scaling": None,
        "sliding_window": None,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    },
    "qwen3_5": {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "text_config": {
            **_COMMON,
            "model_type": "qwen3_5_text",
            "dtype": "bfloat16",
            "vocab_size": 400,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 4,
            "layer_types": ["linear_attention"] * 3 + ["full_attention"],
            "full_attention_interval": 4,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "attention_bias": False,
            "attn_output_gate": True,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_conv_kernel_dim": 4,
            "mamba_ssm_dtype": "float32",
            "mtp_num_hidden_layers": 1,
            "mtp_use_dedicated_embeddings": False,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000000,
                "partial_rotary_factor": 0.25,
                "mrope_section": [11, 11, 10],
                "mrope_interleaved": True,
            },
            "tie_word_embeddings": True,
        },
        "vision_config": {
            "model_type": "qwen3_5",
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "num_position_embeddings": 16,
            "out_hidden_size": 64,
            "patch_size": 2,
        },
    },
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


def tensor_shapes(folder: Path, model_class: Any) -> Shapes:
    """What transformers expects of the config in `folder`, and the MTP head, which it ignores."""
    config = transformers.AutoConfig.from_pretrained(folder)
    shapes = {name: tuple(p.shape) for name, p in model_class(config).named_parameters()}
    if config.model_type == "qwen3_5":
        shapes |= mtp_shapes(shapes, "model.language_model.layers.3.")
    return shapes


def random_tensor(name: str, shape: tuple[int, ...], zero_centred_norms: bool) -> torch.Tensor:
    """Values that keep activations near unit size, and with which every tensor matters."""
    # These two make the recurrent state decay slowly, so that a wrong state shows for long.
    if name.endswith("A_log"):
        return torch.empty(shape).uniform_(-2, 1)
    if name.endswith("dt_bias"):
        return torch.empty(shape).uniform_(-4, -2)
    noise = torch.randn(shape)
    if name.endswith("bias"):
        return 0.5 * noise
    if len(shape) == 1:
        is_plain = not zero_centred_norms or "linear_attn.norm" in name
        return 0.2 * noise + (1 if is_plain else 0)
    return noise / noise[0].numel() ** 0.5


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
    spec, config = TOKENIZERS[family], CONFIGS[family]
    text_config = config.get("text_config", config)
    is_hybrid = family == "qwen3_5"

    tokenizer = train_tokenizer(spec, [TEXT], N_BPE_TOKENS)
    write_tokenizer(folder, spec, tokenizer, spec.template)
    end_ids = [tokenizer.token_to_id(token) for token in ("<|im_end|>", spec.end_of_text)]
    # Qwen3.5 is published without a generation config, and names only its end of text.
    text_config["eos_token_id"] = end_ids[1] if is_hybrid else end_ids[0]
    text_config["bos_token_id"] = tokenizer.token_to_id(spec.bos) if spec.bos else None
    write_json(folder / "config.json", config)
    if not is_hybrid:
        write_json(folder / "generation_config.json", {"eos_token_id": end_ids})

    model_class = getattr(transformers, config["architectures"][0])
    shapes = tensor_shapes(folder, model_class)
    dtype = torch.float16 if config.get("torch_dtype") == "float16" else torch.bfloat16
    torch.manual_seed(list(CONFIGS).index(family))
    weights = {}
    for name, shape in shapes.items():
        is_f32 = name.endswith(("A_log", "linear_attn.norm.weight"))
        weights[name] = random_tensor(name, shape, is_hybrid).to(torch.float32 if is_f32 else dtype)
    save_weights(folder, weights, n_shards=3 if family == "llama" else 1)

    ids = tokenizer.encode(TEXT).ids[:N_POSITIONS]
    write_logits(MODELS / f"{family}.logits", folder, model_class, ids)

    gguf_type = "f16" if dtype == torch.float16 else "bf16"
    convert(folder, MODELS / f"{family}.gguf", gguf_type=gguf_type, pre=spec.gguf_pre)
    if is_hybrid:
        fused = MODELS / f"{family}-fused.gguf"
        convert(folder, fused, gguf_type=gguf_type, pre=spec.gguf_pre, fused=True)


if __name__ == "__main__":
    for name in CONFIGS:
        make_model(name)
