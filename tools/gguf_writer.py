"""Writes BF16 GGUF files for tests and benchmarks, without PyTorch."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

Tensor = tuple[str, NDArray[np.float32]]
Metadata = dict[str, Any]

_BF16 = gguf.GGMLQuantizationType.BF16


def add_metadata(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    is_count = type(value) is int
    kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
    writer.add_key_value(key, value, kind)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(
    path: Path, architecture: str, model: Metadata, tokenizer: Metadata, tensors: Iterable[Tensor]
) -> None:
    """Stores matrices as BF16, and vectors and convolutions as F32, as llama.cpp's converter does.

    The keys of `model` get the architecture as a prefix, and those of `tokenizer` "tokenizer".
    """
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    for prefix, metadata in ((architecture, model), ("tokenizer", tokenizer)):
        for key, value in metadata.items():
            add_metadata(writer, f"{prefix}.{key}", value)
    for name, values in tensors:
        if values.ndim == 1 or "conv1d" in name:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, _BF16), raw_dtype=_BF16)
    finish(writer)


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def read_bf16_safetensors(folder: Path) -> Iterator[Tensor]:
    """The tensors of the folder's one file, in the order of their names."""
    stored = safetensors.deserialize((folder / "model.safetensors").read_bytes())
    for name, tensor in sorted(stored, key=lambda item: item[0]):
        assert tensor["dtype"] == "BF16", name
        raw = np.frombuffer(tensor["data"], np.uint8)
        yield name, gguf.dequantize(raw, _BF16).reshape(tensor["shape"])


def _smollm2_tokenizer(folder: Path, config: Metadata) -> Metadata:
    tokenizer = read_json(folder / "tokenizer.json")
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    return {
        "ggml.model": "gpt2",
        "ggml.pre": "smollm",
        "ggml.tokens": sorted(vocab, key=vocab.get),
        "ggml.token_type": [
            int(gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL)
            for i in range(len(vocab))
        ],
        "ggml.merges": merges,
        "ggml.bos_token_id": config["bos_token_id"],
        "ggml.eos_token_id": config["eos_token_id"],
        "ggml.add_bos_token": False,
        "chat_template": read_json(folder / "tokenizer_config.json")["chat_template"],
    }


def _smollm2_tensors(folder: Path, n_layers: int, head_size: int) -> Iterator[Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, n_layers)
    for source_name, source in read_bf16_safetensors(folder):
        name, values = names.get_name(source_name, try_suffixes=[".weight"]), source
        assert name, source_name
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # GGUF puts the two rows that RoPE turns together side by side.
            halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        yield name, values


def convert_smollm2(path: Path, folder: Path) -> None:
    """Converts the safetensors folder of a SmolLM2 model, without loss."""
    config = read_json(folder / "config.json")
    n_layers = config["num_hidden_layers"]
    head_size = config["hidden_size"] // config["num_attention_heads"]
    model = {
        "block_count": n_layers,
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "vocab_size": config["vocab_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
        "rope.dimension_count": head_size,
    }
    tensors = _smollm2_tensors(folder, n_layers, head_size)
    write_gguf(path, "llama", model, _smollm2_tokenizer(folder, config), tensors)
