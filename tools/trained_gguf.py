"""Writes the trained test model as GGUF files, in the forms that llama.cpp's converter has.

From the repository root: python -m tools.trained_gguf FOLDER
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.gguf_writer import Metadata, read_bf16_safetensors, read_json, write_gguf

SOURCE = Path(__file__).resolve().parents[1] / "tests" / "data" / "models" / "trained"

Tensors = dict[str, NDArray[np.float32]]

# The gguf package knows the names of all other tensors.
_HEAD_NAMES = {
    "mtp.fc.weight": "nextn.eh_proj.weight",
    "mtp.pre_fc_norm_embedding.weight": "nextn.enorm.weight",
    "mtp.pre_fc_norm_hidden.weight": "nextn.hnorm.weight",
    "mtp.norm.weight": "nextn.shared_head_norm.weight",
}


class Files(NamedTuple):
    with_head: Path
    without_head: Path
    head_alone: Path


def config() -> Metadata:
    return dict(read_json(SOURCE / "config.json"))


def model_metadata() -> Metadata:
    """Of the model without its head."""
    c = config()
    rope = c["rope_parameters"]
    return {
        "block_count": c["num_hidden_layers"],
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "feed_forward_length": c["intermediate_size"],
        "full_attention_interval": c["full_attention_interval"],
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.key_length": c["head_dim"],
        "attention.value_length": c["head_dim"],
        "attention.layer_norm_rms_epsilon": c["rms_norm_eps"],
        "rope.freq_base": float(rope["rope_theta"]),
        "rope.dimension_count": int(c["head_dim"] * rope["partial_rotary_factor"]),
        "rope.dimension_sections": [*rope["mrope_section"], 0],
        "ssm.conv_kernel": c["linear_conv_kernel_dim"],
        "ssm.state_size": c["linear_key_head_dim"],
        "ssm.group_count": c["linear_num_key_heads"],
        "ssm.time_step_rank": c["linear_num_value_heads"],
        "ssm.inner_size": c["linear_num_value_heads"] * c["linear_value_head_dim"],
    }


def with_head(model: Metadata) -> Metadata:
    """The head counts as one more block, which is not recurrent."""
    n_layers, interval = model["block_count"], model["full_attention_interval"]
    is_recurrent = [(layer + 1) % interval != 0 for layer in range(n_layers)]
    return model | {
        "block_count": n_layers + 1,
        "nextn_predict_layers": 1,
        "attention.recurrent_layers": [*is_recurrent, False],
    }


def tokenizer_metadata() -> Metadata:
    tokenizer, kind = read_json(SOURCE / "tokenizer.json"), gguf.TokenType
    vocab = tokenizer["model"]["vocab"]
    rows = [(text, kind.NORMAL) for text in sorted(vocab, key=vocab.get)]
    for token in tokenizer["added_tokens"]:
        rows.append((token["content"], kind.CONTROL if token["special"] else kind.USER_DEFINED))
    rows += [(f"[PAD{i}]", kind.UNUSED) for i in range(len(rows), config()["vocab_size"])]
    texts = [text for text, _ in rows]
    roles = read_json(SOURCE / "tokenizer_config.json")
    return {
        "ggml.model": "gpt2",
        "ggml.pre": "qwen35",
        "ggml.tokens": texts,
        "ggml.token_type": [int(token_type) for _, token_type in rows],
        "ggml.merges": [" ".join(pair) for pair in tokenizer["model"]["merges"]],
        "ggml.eos_token_id": texts.index(roles["eos_token"]),
        "ggml.padding_token_id": texts.index(roles["pad_token"]),
        "ggml.add_bos_token": False,
        "chat_template": (SOURCE / "chat_template.jinja").read_text(encoding="utf-8"),
    }


def tensors() -> Tensors:
    """Every tensor, the head's among them, with its name and values as in GGUF."""
    c = config()
    assert c["linear_num_key_heads"] == 1, "with more, GGUF orders the value heads differently"
    n_layers = c["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, n_layers + 1)
    result = {}
    for source_name, source in read_bf16_safetensors(SOURCE):
        name, values = source_name.replace("dt_bias", "dt_proj.bias"), source
        if "linear_attn" in name:
            values = values[:, 0] if "conv1d" in name else values
            values = -np.exp(values) if name.endswith("A_log") else values
        elif values.ndim == 1:
            values = values + 1
        name = name.replace("mtp.layers.0.", f"model.layers.{n_layers}.")
        gguf_name = names.get_name(name, try_suffixes=[".weight", ".bias"])
        if name in _HEAD_NAMES:
            gguf_name = f"blk.{n_layers}.{_HEAD_NAMES[name]}"
        assert gguf_name, source_name
        result[gguf_name] = np.ascontiguousarray(values)
    return result


def write_files(folder: Path) -> Files:
    model, tokenizer, everything = model_metadata(), tokenizer_metadata(), tensors().items()
    head = f"blk.{model['block_count']}."
    # A file of the head alone repeats the embedding and the final norm.
    head_alone = [t for t in everything if t[0].startswith(head) or not t[0].startswith("blk.")]
    without_head = [t for t in everything if not t[0].startswith(head)]
    files = Files(*(folder / f"{n}.gguf" for n in ("trained", "trained-no-mtp", "mtp-trained")))
    write_gguf(files.with_head, "qwen35", with_head(model), tokenizer, everything)
    write_gguf(files.without_head, "qwen35", model, tokenizer, without_head)
    write_gguf(files.head_alone, "qwen35", with_head(model), tokenizer, head_alone)
    return files


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the three files")
    out = parser.parse_args().folder
    out.mkdir(parents=True, exist_ok=True)
    print(*write_files(out), sep="\n")
