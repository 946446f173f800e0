"""Random models with the shapes that several shards need and the tiny models lack.

Each is a tiny model's folder or file with other weights, so it has that one's tokenizer. No two
heads are alike, so a shard that takes the wrong one gives other logits.
"""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tools.gguf_edit import GgufFile, Stored
from weight_files import write_safetensors

TINY = Path(__file__).parents[1] / "data" / "models"
WIDTH = 64
VOCAB_SIZE = 403  # which no number of shards divides
E4M3 = np.arange(0x28, 0x40)  # the bytes of 0.25 to 1.875


class Weights:
    """Matrices keep the size of their input, times a gain."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.tensors = {}
        self.stored = {}  # those that are not to be BF16

    def vector(self, name, *shape, mean=0.0, spread=0.2):
        self.tensors[name] = self.rng.normal(mean, spread, shape)

    def matrix(self, name, n_rows, n_cols=WIDTH, gain=1.0):
        self.vector(f"{name}.weight", n_rows, n_cols, spread=gain / np.sqrt(n_cols))

    def attention(self, scope, n_query_rows, n_kv_rows, n_values, gain=1.0):
        self.matrix(f"{scope}.q_proj", n_query_rows)
        self.matrix(f"{scope}.k_proj", n_kv_rows)
        self.matrix(f"{scope}.v_proj", n_kv_rows)
        self.matrix(f"{scope}.o_proj", WIDTH, n_values, gain)

    def ffn(self, scope, n_inside, width=WIDTH, gated=True, gain=1.0):
        for name in ("gate_proj", "up_proj") if gated else ("up_proj",):
            self.matrix(f"{scope}.{name}", n_inside, width)
        self.matrix(f"{scope}.down_proj", width, n_inside, gain)

    def _scale(self, name, shape, low, high):
        values = np.float32(self.rng.uniform(low, high, shape))
        self.stored[name] = ("F32", shape, values.tobytes())

    def _bytes(self, name, dtype, shape, choices):
        self.stored[name] = (dtype, shape, np.uint8(self.rng.choice(choices, shape)).tobytes())

    def redraw_as_fp8(self, name):
        n_rows, n_cols = self.tensors.pop(f"{name}.weight").shape
        self._bytes(f"{name}.weight", "F8_E4M3", (n_rows, n_cols), [*E4M3, *(E4M3 + 0x80)])
        self._scale(f"{name}.weight_scale", (n_rows, n_cols // 128), 0.01, 0.05)

    def redraw_as_nvfp4(self, name):
        n_rows, n_cols = self.tensors.pop(f"{name}.weight").shape
        self._bytes(f"{name}.weight", "U8", (n_rows, n_cols // 2), np.arange(256))
        self._bytes(f"{name}.weight_scale", "F8_E4M3", (n_rows, n_cols // 16), E4M3)
        self._scale(f"{name}.weight_scale_2", (), 0.01, 0.02)

    def write(self, folder, like, **settings):
        shutil.copytree(TINY / like, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        config = json.loads((folder / "config.json").read_text())
        settings = {"vocab_size": VOCAB_SIZE, "hidden_size": WIDTH} | settings
        stored = {
            name: ("BF16", values.shape, gguf.quantize(np.float32(values), Type.BF16).tobytes())
            for name, values in self.tensors.items()
        }
        return write_safetensors(folder, stored | self.stored, config | settings)


def hybrid(folder, as_drafter=False, fp8_head=False):
    """A Qwen3.5 of 5 layers, with 4/2 attention heads, 4 key and 8 value heads, and an untied head.

    One of 4 shards gets none of a feed-forward block. The layers add so little to the embedding
    that the MTP head, which mostly passes it on, is often right. So is the drafter, which is the
    first two layers alone.

    With `fp8_head`, 2 shards can have equal shares of each feed-forward block but the MTP head's.
    """
    kinds = (["linear_attention", "full_attention"] * 3)[: 2 if as_drafter else 5]
    w, gain, n_inside = Weights(0), 0.35, 384 if fp8_head else 96

    def layer(scope, kind):
        w.vector(f"{scope}.input_layernorm.weight", WIDTH)
        w.vector(f"{scope}.post_attention_layernorm.weight", WIDTH)
        w.ffn(f"{scope}.mlp", n_inside, gain=gain)
        if kind == "full_attention":
            w.attention(f"{scope}.self_attn", 256, 64, 128, 3 * gain)
            w.vector(f"{scope}.self_attn.q_norm.weight", 32)
            w.vector(f"{scope}.self_attn.k_norm.weight", 32)
            return
        for name, n_rows in {"qkv": 1024, "z": 512, "a": 8, "b": 8}.items():
            w.matrix(f"{scope}.linear_attn.in_proj_{name}", n_rows)
        w.vector(f"{scope}.linear_attn.conv1d.weight", 1024, 1, 4, spread=0.5)
        w.vector(f"{scope}.linear_attn.A_log", 8, mean=-3, spread=1)
        w.vector(f"{scope}.linear_attn.dt_bias", 8, spread=1)
        w.vector(f"{scope}.linear_attn.norm.weight", 64, mean=1)
        w.matrix(f"{scope}.linear_attn.out_proj", WIDTH, 512, gain)

    w.vector("model.embed_tokens.weight", VOCAB_SIZE, WIDTH, spread=1)
    w.matrix("lm_head", VOCAB_SIZE, gain=1.5)
    for i, kind in enumerate(kinds):
        layer(f"model.layers.{i}", kind)
    w.vector("model.norm.weight", WIDTH, spread=0.05)
    if not as_drafter:
        layer("mtp.layers.0", "full_attention")
        for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
            w.vector(f"mtp.{name}.weight", WIDTH, spread=0.05)
        w.matrix("mtp.fc", WIDTH, 2 * WIDTH, gain)
        w.tensors["mtp.fc.weight"] += np.eye(WIDTH, 2 * WIDTH)
    if fp8_head:
        w.redraw_as_fp8("mtp.layers.0.mlp.down_proj")
    return w.write(
        folder,
        "qwen3",
        architectures=["Qwen3_5ForCausalLM"],
        model_type="qwen3_5_text",
        tie_word_embeddings=False,
        num_hidden_layers=len(kinds),
        mtp_num_hidden_layers=int(not as_drafter),
        layer_types=kinds,
        intermediate_size=n_inside,
        head_dim=32,
        linear_num_key_heads=4,
        linear_num_value_heads=8,
        linear_key_head_dim=64,
        linear_value_head_dim=64,
        linear_conv_kernel_dim=4,
        rope_parameters={"rope_theta": 10000, "partial_rotary_factor": 0.5},
    )


def nemotron(folder, n_groups, latent_width=None):
    """Mamba-2 with 8 heads, 4/2 attention heads, and 3 of 6 experts, also in the MTP head.

    With 2 groups, each norm spans two of 4 shards. Two of 4 get none of the shared expert.
    """
    kinds = ["mamba", "moe", "attention", "mamba"]
    w, n_channels = Weights(n_groups), 256 + 2 * n_groups * 32

    def layer(scope, kind):
        w.vector(f"{scope}.norm.weight", WIDTH, mean=1)
        scope += ".mixer"
        if kind == "attention":
            w.attention(scope, 128, 64, 128)
        elif kind == "mamba":
            w.matrix(f"{scope}.in_proj", 256 + n_channels + 8)
            w.vector(f"{scope}.conv1d.weight", n_channels, 1, 4, spread=0.5)
            w.vector(f"{scope}.conv1d.bias", n_channels)
            w.vector(f"{scope}.A_log", 8, mean=-3, spread=1)
            w.vector(f"{scope}.dt_bias", 8, spread=1)
            w.vector(f"{scope}.D", 8, spread=1)
            w.vector(f"{scope}.norm.weight", 256, mean=1)
            w.matrix(f"{scope}.out_proj", WIDTH, 256, 0.5)
        else:
            w.matrix(f"{scope}.gate", 6)
            w.vector(f"{scope}.gate.e_score_correction_bias", 6)
            w.ffn(f"{scope}.shared_experts", 64, gated=False, gain=0.3)
            for i in range(6):
                w.ffn(f"{scope}.experts.{i}", 32, latent_width or WIDTH, gated=False, gain=0.3)
            if latent_width:
                w.matrix(f"{scope}.fc1_latent_proj", latent_width)
                w.matrix(f"{scope}.fc2_latent_proj", WIDTH, latent_width)

    w.vector("backbone.embeddings.weight", VOCAB_SIZE, WIDTH, spread=1)
    w.matrix("lm_head", VOCAB_SIZE)
    for i, kind in enumerate(kinds):
        layer(f"backbone.layers.{i}", kind)
    layer("mtp.layers.0", "attention")
    layer("mtp.layers.1", "moe")
    for name in ("0.enorm", "0.hnorm", "1.final_layernorm"):
        w.vector(f"mtp.layers.{name}.weight", WIDTH, mean=1)
    w.vector("backbone.norm_f.weight", WIDTH, mean=1)
    w.matrix("mtp.layers.0.eh_proj", WIDTH, 2 * WIDTH, 0.3)
    w.tensors["mtp.layers.0.eh_proj.weight"] += np.eye(WIDTH, 2 * WIDTH)
    return w.write(
        folder,
        "nemotron_h_latent",
        layers_block_type=kinds,
        mamba_num_heads=8,
        n_groups=n_groups,
        n_routed_experts=6,
        moe_intermediate_size=32,
        moe_shared_expert_intermediate_size=64,
        moe_latent_size=latent_width,
    )


def qwen2(folder, scaled=False):
    """With 8/4 heads, so that a shard takes a part of each bias, and with a tied head.

    If `scaled`, what shards cut by columns is FP8 in one layer and NVFP4 in the other.
    """
    w = Weights(0)
    w.vector("model.embed_tokens.weight", VOCAB_SIZE, WIDTH, spread=WIDTH**-0.5)
    w.vector("model.norm.weight", WIDTH, mean=1)
    for i, redraw in enumerate([w.redraw_as_fp8, w.redraw_as_nvfp4]):
        scope = f"model.layers.{i}"
        w.vector(f"{scope}.input_layernorm.weight", WIDTH, mean=1)
        w.vector(f"{scope}.post_attention_layernorm.weight", WIDTH, mean=1)
        w.attention(f"{scope}.self_attn", 512, 256, 512)
        for name, n_rows in {"q": 512, "k": 256, "v": 256}.items():
            w.vector(f"{scope}.self_attn.{name}_proj.bias", n_rows, spread=0.5)
        w.ffn(f"{scope}.mlp", 640)
        if scaled:
            redraw(f"{scope}.self_attn.o_proj")
            redraw(f"{scope}.mlp.down_proj")
    shape = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
    return w.write(folder, "qwen2", intermediate_size=640, **shape)


# Where a block has its F16 scales. All its other bytes may hold anything.
SCALES_AT = {
    Type.Q4_0: [0],
    Type.Q4_1: [0, 2],
    Type.Q5_0: [0],
    Type.Q5_1: [0, 2],
    Type.Q8_0: [0],
    Type.IQ4_NL: [0],
    Type.IQ4_XS: [0],
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
}


def random_blocks(rng, kind, n_rows, n_cols, gain):
    """No two blocks have the same scales."""
    block_cols, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (n_rows, n_cols // block_cols, block_bytes), np.uint8)
    scales = rng.normal(0, 1, (*blocks.shape[:2], 1))

    def with_scales(factor):
        for at in SCALES_AT[kind]:
            blocks[..., at : at + 2] = np.float16(scales * factor).view(np.uint8)
        return Stored(blocks.reshape(n_rows, -1), kind)

    return with_scales(gain / np.sqrt(n_cols) / with_scales(1).values().std())


def every_type(path):
    """A Llama in GGUF with a feed-forward block of each type, the last 6 in runs of 256 columns.

    They are 3 such runs wide, so 2 shards get unequal shares, and one of 4 gets none.
    """
    file, rng, n_inside = GgufFile(TINY / "llama.gguf"), np.random.default_rng(0), 768
    first = {name[6:]: t for name, t in file.tensors.items() if name.startswith("blk.0.")}
    for i, kind in enumerate(SCALES_AT):
        own = {
            "attn_output.weight": random_blocks(rng, Type.Q8_0, 256, 256, 0.2),
            "ffn_gate.weight": random_blocks(rng, kind, n_inside, 256, 1),
            "ffn_up.weight": random_blocks(rng, kind, n_inside, 256, 1),
            "ffn_down.weight": random_blocks(rng, kind, 256, n_inside, 0.5),
        }
        file.tensors |= {f"blk.{i}.{name}": tensor for name, tensor in (first | own).items()}
    file.set("block_count", len(SCALES_AT))
    file.set("feed_forward_length", n_inside)
    return file.write(path)


WRITERS = {
    "hybrid": hybrid,
    "drafter": lambda path: hybrid(path, as_drafter=True),
    "fp8_head": lambda path: hybrid(path, fp8_head=True),
    "two_groups": lambda path: nemotron(path, 2, latent_width=32),
    "eight_groups": lambda path: nemotron(path, 8),
    "biased": qwen2,
    "scaled": lambda path: qwen2(path, scaled=True),
    "every_type.gguf": every_type,
}
