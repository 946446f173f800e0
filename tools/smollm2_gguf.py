"""Writes a SmolLM2 model as a GGUF file, in the form that llama.cpp's converter has."""

from collections.abc import Iterator
from pathlib import Path

import gguf

from tools.gguf_writer import Metadata, Tensor, read_bf16_safetensors, read_json, write_gguf


def _tokenizer(folder: Path, config: Metadata) -> Metadata:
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


def _tensors(folder: Path, n_layers: int, head_size: int) -> Iterator[Tensor]:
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
    tensors = _tensors(folder, n_layers, head_size)
    write_gguf(path, "llama", model, _tokenizer(folder, config), tensors)
