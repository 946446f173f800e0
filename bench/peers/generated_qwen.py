"""Random weights in the shapes of Qwen3.5-0.8B, which cost as much to run as the real ones."""

from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.downloads import llama_cpp_source
from tools.gguf_writer import Metadata, write_gguf

WIDTH, FFN_WIDTH, N_LAYERS, VOCAB_SIZE = 1024, 3584, 24, 248320
N_HEADS, N_KV_HEADS, HEAD_SIZE, ATTENTION_INTERVAL = 8, 2, 256, 4
N_GDN_HEADS, GDN_HEAD_SIZE, CONV_TAPS = 16, 128, 4
GDN_WIDTH = N_GDN_HEADS * GDN_HEAD_SIZE

MODEL: Metadata = {
    "block_count": N_LAYERS,
    "context_length": 262144,
    "embedding_length": WIDTH,
    "feed_forward_length": FFN_WIDTH,
    "full_attention_interval": ATTENTION_INTERVAL,
    "attention.head_count": N_HEADS,
    "attention.head_count_kv": N_KV_HEADS,
    "attention.key_length": HEAD_SIZE,
    "attention.value_length": HEAD_SIZE,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.freq_base": 1e7,
    "rope.dimension_count": HEAD_SIZE // 4,
    "rope.dimension_sections": [11, 11, 10, 0],
    "ssm.conv_kernel": CONV_TAPS,
    "ssm.state_size": GDN_HEAD_SIZE,
    "ssm.group_count": N_GDN_HEADS,
    "ssm.time_step_rank": N_GDN_HEADS,
    "ssm.inner_size": GDN_WIDTH,
}

Shapes = dict[str, tuple[int, ...]]


def attention_shapes(width: int, n_heads: int) -> Shapes:
    return {
        "attn_q.weight": (2 * n_heads * HEAD_SIZE, width),
        "attn_k.weight": (N_KV_HEADS * HEAD_SIZE, width),
        "attn_v.weight": (N_KV_HEADS * HEAD_SIZE, width),
        "attn_q_norm.weight": (HEAD_SIZE,),
        "attn_k_norm.weight": (HEAD_SIZE,),
        "attn_output.weight": (width, n_heads * HEAD_SIZE),
    }


def mixer_shapes(
    layer: int, width: int, n_heads: int, n_key_heads: int, n_value_heads: int
) -> Shapes:
    """Of that layer's attention or Gated DeltaNet, in a model of these sizes."""
    if (layer + 1) % ATTENTION_INTERVAL == 0:
        return attention_shapes(width, n_heads)
    n_values = n_value_heads * GDN_HEAD_SIZE
    n_channels = n_values + 2 * n_key_heads * GDN_HEAD_SIZE
    return {
        "attn_qkv.weight": (n_channels, width),
        "attn_gate.weight": (n_values, width),
        "ssm_alpha.weight": (n_value_heads, width),
        "ssm_beta.weight": (n_value_heads, width),
        "ssm_conv1d.weight": (n_channels, CONV_TAPS),
        "ssm_a": (n_value_heads,),
        "ssm_dt.bias": (n_value_heads,),
        "ssm_norm.weight": (GDN_HEAD_SIZE,),
        "ssm_out.weight": (width, n_values),
    }


EVERY_LAYER: Shapes = {
    "attn_norm.weight": (WIDTH,),
    "post_attention_norm.weight": (WIDTH,),
    "ffn_gate.weight": (FFN_WIDTH, WIDTH),
    "ffn_up.weight": (FFN_WIDTH, WIDTH),
    "ffn_down.weight": (WIDTH, FFN_WIDTH),
}


def _tokenizer() -> Metadata:
    """llama.cpp's test vocabulary for this family, padded to the model's size."""
    reader = gguf.GGUFReader(llama_cpp_source() / "models" / "ggml-vocab-qwen35.gguf")
    tokenizer = {
        key.removeprefix("tokenizer."): field.contents()
        for key, field in reader.fields.items()
        if key.startswith("tokenizer.")
    }
    padding = range(len(tokenizer["ggml.tokens"]), VOCAB_SIZE)
    tokenizer["ggml.tokens"] += [f"[PAD{i}]" for i in padding]
    tokenizer["ggml.token_type"] += [int(gguf.TokenType.UNUSED)] * len(padding)
    return tokenizer


def shapes() -> Shapes:
    result: Shapes = {"token_embd.weight": (VOCAB_SIZE, WIDTH), "output_norm.weight": (WIDTH,)}
    for layer in range(N_LAYERS):
        mixer = mixer_shapes(layer, WIDTH, N_HEADS, N_GDN_HEADS, N_GDN_HEADS)
        result |= {f"blk.{layer}.{name}": shape for name, shape in (mixer | EVERY_LAYER).items()}
    return result


def random_values(
    random: np.random.Generator, name: str, shape: tuple[int, ...], width: int = WIDTH
) -> NDArray[np.float32]:
    """Activations and logits stay near unit size, so no engine meets zeros or denormals.

    All the layers together add about as much to the residual stream as the embedding does. Were
    each to add that much, they would amplify rounding until engines differed in perplexity by
    chance.
    """
    if name.endswith("ssm_a"):
        values = -np.exp(random.uniform(-2, 1, shape))
    elif name.endswith("ssm_dt.bias"):
        values = random.uniform(-4, -2, shape)
    elif name in ("token_embd.weight", "output.weight"):
        values = random.standard_normal(shape, np.float32)
    elif name == "output_norm.weight":
        # Random signs keep the tied output from predicting the token that it has just read.
        values = random.choice([-1, 1], shape) * width**-0.5
    elif name.endswith("norm.weight"):
        values = random.normal(1, 0.1, shape)
    else:
        adds_to_stream = shape[-2:-1] == (width,)
        gain = 0.25 if adds_to_stream else 1
        values = random.standard_normal(shape, np.float32) * (gain * shape[-1] ** -0.5)
    return values.astype(np.float32, copy=False)


def write(path: Path) -> None:
    random = np.random.default_rng(0)
    tensors = ((name, random_values(random, name, shape)) for name, shape in shapes().items())
    write_gguf(path, "qwen35", MODEL, _tokenizer(), tensors)
