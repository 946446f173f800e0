"""Each form in which a model is published gives the reply and the drafts of the committed one.

The forms are made here from the tiny models, so Ollama's is only as its source code describes it.
"""

import functools
import json
import re

import numpy as np
import pytest

from command_line import call, edited_model
from tools.gguf_edit import GgufFile, Stored

OLLAMA_HEAD = {
    "nextn.eh_proj.weight": "mtp.fc.weight",
    "nextn.enorm.weight": "mtp.pre_fc_norm_embedding.weight",
    "nextn.hnorm.weight": "mtp.pre_fc_norm_hidden.weight",
    "nextn.shared_head_norm.weight": "mtp.norm.weight",
}


@functools.cache
def outcome(pawl, model, draft="mtp"):
    """The reply, and the counts of drafts. A random head is right when the shared noise decides."""
    flags = ["--raw", "--seed", 1, "--temperature", 1, "--max-tokens", 150, "--ignore-eos"]
    flags += ["--draft", draft, "--draft-depth", 2, "--threads", 1, "--stats"]
    done = call(pawl, "run", model, "The wheel", *flags)
    assert "warning" not in done.stderr
    return done.stdout, re.search(r"drafts +(\d+) of (\d+) accepted", done.stderr).groups()


def n_layers(file):
    return file.metadata[f"{file.architecture}.block_count"] - 1


def take_head(file):
    """Removes the MTP block, and returns its tensors without their prefix."""
    prefix = f"blk.{n_layers(file)}."
    flags = file.metadata.get(f"{file.architecture}.attention.recurrent_layers")
    file.set("attention.recurrent_layers", flags[:-1])
    file.set("block_count", n_layers(file))
    file.set("nextn_predict_layers", None)
    names = [name for name in file.tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): file.tensors.pop(name) for name in names}


def fuse_gate_and_up(file):
    for name in [name for name in file.tensors if "ffn_gate_exps" in name]:
        gate, up = file.tensors.pop(name), file.tensors.pop(name.replace("gate", "up"))
        fused = np.concatenate([gate.data, up.data], axis=1)
        file.tensors[name.replace("gate", "gate_up")] = Stored(fused, gate.kind)


def fuse_q_k_and_v(file):
    for name in [name for name in file.tensors if ".attn_q." in name]:
        parts = [file.tensors.pop(name.replace("attn_q", f"attn_{part}")) for part in "qkv"]
        fused = np.concatenate([part.data for part in parts])
        file.tensors[name.replace("attn_q", "attn_qkv")] = Stored(fused, parts[0].kind)


def repeat_the_ends_in_the_head(file):
    prefix, embedding = f"blk.{n_layers(file)}.nextn.", file.tensors["token_embd.weight"]
    file.tensors[prefix + "embed_tokens.weight"] = embedding
    file.tensors[prefix + "shared_head_head.weight"] = file.tensors.get("output.weight", embedding)


def keep_only_the_flags(file):
    file.set("full_attention_interval", None)


def keep_only_the_interval(file):
    file.set("attention.recurrent_layers", None)


def write_as_ollama(file):
    def setting(key):
        return file.metadata.get(f"{file.architecture}.{key}")

    for suffix, tensor in take_head(file).items():
        if suffix.endswith("_exps.weight"):
            for i, expert in enumerate(tensor.data):
                name = f"mtp.layers.0.mlp.experts.{i}.{suffix.split('_')[1]}_proj.weight"
                file.tensors[name] = Stored(expert, tensor.kind)
            continue
        name = OLLAMA_HEAD.get(suffix, f"mtp.layers.0.{suffix}")
        file.tensors[name] = Stored(tensor.data - 1) if "norm" in suffix else tensor
    for name, tensor in list(file.tensors.items()):
        if name.endswith("ssm_dt.bias"):
            file.tensors[name.removesuffix(".bias")] = file.tensors.pop(name)
        if name.endswith("ffn_gate_inp_shexp.weight"):
            file.tensors[name] = Stored(tensor.data[None], tensor.kind)
    file.tensors["v.blk.0.attn_q.weight"] = Stored(np.ones((16, 16), np.float32))
    file.tensors["v.patch_embed.weight"] = Stored(np.ones((48, 2, 2, 2), np.float32))

    n_kv_heads, flags = setting("attention.head_count_kv"), setting("attention.recurrent_layers")
    file.set("attention.head_count_kv", [0 if flag else n_kv_heads for flag in flags])
    file.set("attention.recurrent_layers", None)
    file.set("rope.dimension_sections", setting("rope.dimension_sections")[:3])
    file.set("feed_forward_length", setting("feed_forward_length") or 0)
    file.set("ssm.v_head_reordered", True)
    file.set("vision.block_count", 1)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qwen3_5_moe", fuse_gate_and_up),
        ("qwen3_5_moe", repeat_the_ends_in_the_head),
        ("qwen3_5_moe", keep_only_the_flags),
        ("qwen3_5_moe", keep_only_the_interval),
        ("qwen3_5_moe", write_as_ollama),
        ("qwen3_5", repeat_the_ends_in_the_head),
        ("qwen3_5", write_as_ollama),
        ("qwen3_5", fuse_q_k_and_v),
    ],
)
def test_a_gguf_variant_replies_and_drafts_alike(pawl, tiny_models, tmp_path, name, change):
    source = tiny_models / f"{name}.gguf"
    file = GgufFile(source)

    change(file)

    assert outcome(pawl, file.write(tmp_path / "a.gguf")) == outcome(pawl, source)


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_fused_q_k_and_v_may_be_interleaved_or_have_a_bias(pawl, tiny_models, tmp_path, name):
    source = tiny_models / f"{name}.gguf"
    file = GgufFile(source)

    fuse_q_k_and_v(file)

    path = file.write(tmp_path / "a.gguf")
    assert outcome(pawl, path, "suffix") == outcome(pawl, source, "suffix")


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe"])
@pytest.mark.parametrize("norm", ["nextn.hnorm", "attn_q_norm", "post_attention_norm"])
def test_the_counts_show_a_head_whose_gain_lacks_its_1(pawl, tiny_models, tmp_path, name, norm):
    source = tiny_models / f"{name}.gguf"
    file = GgufFile(source)
    gain = f"blk.{n_layers(file)}.{norm}.weight"
    file.tensors[gain] = Stored(file.tensors[gain].data - 1)

    reply, counts = outcome(pawl, file.write(tmp_path / "a.gguf"))

    assert reply == outcome(pawl, source)[0] and counts != outcome(pawl, source)[1]


def test_a_head_with_experts_may_be_left_out_or_come_in_its_own_file(pawl, tiny_models, tmp_path):
    source = tiny_models / "qwen3_5_moe.gguf"
    main, head = GgufFile(source), GgufFile(source)
    take_head(main)
    for name in main.tensors:
        if name.startswith("blk."):
            del head.tensors[name]
    path = main.write(tmp_path / "a.gguf")

    assert outcome(pawl, path, "suffix") == outcome(pawl, source, "suffix")
    head.write(tmp_path / "mtp-a.gguf")
    assert outcome(pawl, path) == outcome(pawl, source)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3_moe", {"num_experts": None, "num_local_experts": 12}),
        ("granitemoehybrid", {"mamba_d_head": "auto", "position_embedding_type": None}),
        ("nemotron_h", {"head_dim": None, "attention_head_dim": 32}),
        ("lfm2", {"layer_types": None, "full_attn_idxs": [1], "tie_embedding": True}),
    ],
)
def test_other_spellings_of_a_config_are_read(pawl, tiny_models, tmp_path, name, changes):
    model = edited_model(tiny_models / name, tmp_path, "config.json", **changes)

    assert outcome(pawl, model, "suffix") == outcome(pawl, tiny_models / name, "suffix")


def test_a_sliding_window_cuts_the_context(pawl, tiny_models, tmp_path):
    changes = {"model_type": "mistral", "sliding_window": 48}
    folder = edited_model(tiny_models / "llama", tmp_path, "config.json", **changes)
    file = GgufFile(tiny_models / "llama.gguf")
    file.set("attention.sliding_window", 48)

    for model in (folder, file.write(tmp_path / "a.gguf")):
        report = json.loads(call(pawl, "inspect", model, "--json").stdout)
        assert report["model"]["trained_context"] == 48


def test_a_nemotron_that_was_published_without_a_head_gets_no_warning(pawl, tiny_models, tmp_path):
    file = GgufFile(tiny_models / "nemotron_h_moe.gguf")
    for name in [name for name in file.tensors if name.startswith(f"blk.{n_layers(file)}.")]:
        del file.tensors[name]
    assert "warning" in call(pawl, "inspect", file.write(tmp_path / "a.gguf")).stderr

    file.set("block_count", n_layers(file))
    file.set("nextn_predict_layers", None)

    assert "warning" not in call(pawl, "inspect", file.write(tmp_path / "b.gguf")).stderr


def test_nemotron_may_have_the_prefix_of_other_families(pawl, tiny_models, tmp_path):
    source = tiny_models / "nemotron_h_moe"
    model = edited_model(source, tmp_path, "config.json")
    data = (model / "model.safetensors").read_bytes()
    n_bytes = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + n_bytes])
    renamed = {name.replace("backbone.", "model."): entry for name, entry in header.items()}
    text = json.dumps(renamed, separators=(",", ":")).encode().ljust(n_bytes)
    (model / "model.safetensors").write_bytes(data[:8] + text + data[8 + n_bytes :])

    assert outcome(pawl, model) == outcome(pawl, source)
