"""Makes tests/data/quantized: a tiny llama, as compressed-tensors and ModelOpt save it.

From the repository root: python -m tools.reference.quantized_models
"""

import json
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compressed_tensors.quantization as ct
import modelopt.torch.quantization as mtq
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from safetensors.torch import load_file, save_file

from tools.reference.llama_cpp_convert import convert
from tools.reference.tiny_models import MODELS, random_tensor
from tools.reference.tiny_tokenizers import TEXT, TOKENIZERS

OUT = MODELS.parent / "quantized"
TOKENIZER = MODELS / "llama"
N_POSITIONS = 24
ROW_STEP = 37
BLOCK = 128


def create_model() -> Any:
    """A width of 192 has a whole block and a short one. Rows and blocks differ much in size, so
    that a scale in the wrong place shows."""
    settings = json.loads((TOKENIZER / "config.json").read_text())
    config = transformers.LlamaConfig(
        **{key: settings[key] for key in ("vocab_size", "bos_token_id", "eos_token_id")},
        hidden_size=192,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=3,
        num_key_value_heads=1,
        architectures=["LlamaForCausalLM"],
    )
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.copy_(random_tensor(name, parameter.shape, zero_centred_norms=False))
        if parameter.ndim == 2:
            parameter[BLOCK:] *= 0.6
            parameter[:, BLOCK:] *= 1.4
    return model.to(torch.bfloat16)


def linear_layers(model: Any) -> dict[str, Any]:
    return {name: m for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)}


def peaks(weight: torch.Tensor, args: Any) -> torch.Tensor:
    """The largest magnitude among the weights that share each scale."""
    size = weight.abs()
    if args.strategy == "tensor":
        return size.max().reshape(1)
    if args.strategy == "block":
        return torch.nn.functional.max_pool2d(size[None], BLOCK, ceil_mode=True)[0]
    return size.unflatten(1, (-1, args.group_size or size.shape[1])).amax(2)


def set_scales(layer: Any) -> None:
    """What a calibration would do, with the extremes for an observer."""
    args, weight = layer.quantization_scheme.weights, layer.weight.float()
    overall = None
    if args.strategy == "tensor_group":
        overall = generate_gparam(weight.min(), weight.max())
        layer.weight_global_scale.copy_(overall)
    peak = peaks(weight, args)
    scale, _ = calculate_qparams(-peak, peak, args, overall)
    layer.weight_scale.copy_(scale)
    for name, parameter in layer.named_parameters():
        if name.startswith("input_"):
            parameter.fill_(0 if "zero_point" in name else 3)


def by_compressed_tensors(folder: Path, groups: dict[str, list[str]]) -> dict[str, torch.Tensor]:
    """`groups` gives the layers for each of the package's preset schemes."""
    model = create_model()
    ct.apply_quantization_config(model, ct.QuantizationConfig(config_groups=groups))
    model.requires_grad_(False)
    for layer in linear_layers(model).values():
        set_scales(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)

    weights = {}
    for name, layer in linear_layers(model).items():
        stored = layer.state_dict()
        if "weight_packed" in stored:
            packed = stored["weight_packed"]
            shape = packed.shape[0], 2 * packed.shape[1]
            stored["weight"] = unpack_fp4_from_uint8(packed, *shape, dtype=torch.float32)
        weights[f"{name}.weight"] = ct.dequantize(
            stored["weight"],
            stored["weight_scale"].float(),
            args=layer.quantization_scheme.weights,
            global_scale=stored.get("weight_global_scale"),
            dtype=torch.float32,
        )
    return weights


def by_modelopt(folder: Path) -> dict[str, torch.Tensor]:
    """Mixed, as NVIDIA's releases are: NVFP4 in the feed-forward, and FP8 in attention."""
    fp8 = {"num_bits": (4, 3), "axis": None}
    groups = {-1: 16, "type": "dynamic", "scale_bits": (4, 3)}
    nvfp4 = {"num_bits": (2, 1), "block_sizes": groups}
    rules: list[dict[str, Any]] = [{"quantizer_name": "*", "enable": False}]
    for part, kind in (("self_attn", fp8), ("mlp", nvfp4)):
        rules += [
            {"quantizer_name": f"*{part}*{what}_quantizer", "cfg": kind}
            for what in ("weight", "input")
        ]
    model = mtq.quantize(
        create_model(),
        {"quant_cfg": rules, "algorithm": "max"},
        lambda model: model(torch.arange(N_POSITIONS)[None]),
    )
    export_hf_checkpoint(model, export_dir=folder)

    stored, weights = load_file(folder / "model.safetensors"), {}
    for name, values in stored.items():
        if values.dtype == torch.uint8:
            shape = torch.Size([values.shape[0], 2 * values.shape[1]])
            weights[name] = NVFP4QTensor(shape, torch.float32, values).dequantize(
                scale=stored[f"{name}_scale"],
                double_scale=stored[f"{name}_scale_2"],
                block_sizes=groups,
            )
        elif f"{name}_scale" in stored:
            weights[name] = values.float() * stored[f"{name}_scale"]
    return weights


def write_references(folder: Path, weights: dict[str, torch.Tensor]) -> None:
    """Some rows of each dequantised matrix, and the logits of the model that they make up."""
    rows = {name: weight[::ROW_STEP].contiguous() for name, weight in weights.items()}
    save_file(rows, folder.with_suffix(".rows"), {"row_step": str(ROW_STEP)})
    # A new model, since the cast to BF16 has rounded the other's rotary frequencies too.
    source = create_model()
    model = transformers.LlamaForCausalLM(source.config).float().eval().requires_grad_(False)
    model.load_state_dict(source.state_dict() | weights)
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)[:N_POSITIONS]
    logits = model(input_ids=torch.tensor([ids])).logits[0]
    header = struct.pack(f"<2i{len(ids)}i", *logits.shape, *ids)
    folder.with_suffix(".logits").write_bytes(header + logits.numpy().astype("<f4").tobytes())
    print(f"{folder.name}: logits with a standard deviation of {logits.std():.2f}")


WRITERS: dict[str, Callable[[Path], dict[str, torch.Tensor]]] = {
    "fp8": lambda folder: by_compressed_tensors(
        folder,
        {
            "FP8_BLOCK": ["re:.*(q|k|down)_proj", "lm_head"],
            "FP8_DYNAMIC": ["re:.*(o|gate)_proj"],
            "FP8": ["re:.*(v|up)_proj"],
        },
    ),
    "nvfp4": lambda folder: by_compressed_tensors(folder, {"NVFP4": ["Linear"]}),
    "modelopt": by_modelopt,
}


def make_model(name: str) -> None:
    folder = OUT / name
    shutil.rmtree(folder, ignore_errors=True)
    weights = WRITERS[name](folder)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(TOKENIZER / file, folder)
    write_references(folder, weights)


if __name__ == "__main__":
    for writer in WRITERS:
        make_model(writer)
    pre = TOKENIZERS["llama"].gguf_pre
    convert(OUT / "modelopt", OUT / "modelopt.gguf", gguf_type="auto", pre=pre)  # keeps FP8
