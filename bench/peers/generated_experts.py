"""Random weights in the layer shapes of Qwen3.5-35B-A3B, with a tenth of its layers.

The vocabulary is a tenth too, so that the output takes the share of a step that it does in the real
model. Quantising 3 billion weights would take long, so llama.cpp quantises a model of few experts,
and the others are then put together from their blocks.
"""

from pathlib import Path

import gguf
import numpy as np

from bench.peers import generated_qwen
from bench.peers.generated_qwen import GDN_HEAD_SIZE, Shapes, mixer_shapes, random_values
from bench.peers.widened_qwen import padded_tokenizer
from tools.gguf_edit import GgufFile, Stored
from tools.gguf_writer import Metadata, write_gguf

WIDTH, N_LAYERS, VOCAB_SIZE, N_HEADS = 2048, 4, 24832, 16
N_EXPERTS, N_FEW_EXPERTS, N_CHOSEN, EXPERT_WIDTH = 256, 16, 8, 512
N_KEY_HEADS, N_VALUE_HEADS = 16, 32
GDN_WIDTH = N_VALUE_HEADS * GDN_HEAD_SIZE
BLOCK_VALUES = 256  # a whole number of blocks in every type

MODEL: Metadata = {
    **{key: value for key, value in generated_qwen.MODEL.items() if key != "feed_forward_length"},
    "block_count": N_LAYERS,
    "embedding_length": WIDTH,
    "attention.head_count": N_HEADS,
    "ssm.group_count": N_KEY_HEADS,
    "ssm.time_step_rank": N_VALUE_HEADS,
    "ssm.inner_size": GDN_WIDTH,
    "expert_count": N_FEW_EXPERTS,
    "expert_used_count": N_CHOSEN,
    "expert_feed_forward_length": EXPERT_WIDTH,
    "expert_shared_feed_forward_length": EXPERT_WIDTH,
}

EVERY_LAYER: Shapes = {
    "attn_norm.weight": (WIDTH,),
    "post_attention_norm.weight": (WIDTH,),
    "ffn_gate_inp.weight": (N_FEW_EXPERTS, WIDTH),
    "ffn_gate_exps.weight": (N_FEW_EXPERTS, EXPERT_WIDTH, WIDTH),
    "ffn_up_exps.weight": (N_FEW_EXPERTS, EXPERT_WIDTH, WIDTH),
    "ffn_down_exps.weight": (N_FEW_EXPERTS, WIDTH, EXPERT_WIDTH),
    "ffn_gate_inp_shexp.weight": (WIDTH,),
    "ffn_gate_shexp.weight": (EXPERT_WIDTH, WIDTH),
    "ffn_up_shexp.weight": (EXPERT_WIDTH, WIDTH),
    "ffn_down_shexp.weight": (WIDTH, EXPERT_WIDTH),
}


def write_with_few_experts(path: Path) -> None:
    shapes: Shapes = {
        "token_embd.weight": (VOCAB_SIZE, WIDTH),
        "output_norm.weight": (WIDTH,),
        "output.weight": (VOCAB_SIZE, WIDTH),
    }
    for layer in range(N_LAYERS):
        mixer = mixer_shapes(layer, WIDTH, N_HEADS, N_KEY_HEADS, N_VALUE_HEADS)
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in (mixer | EVERY_LAYER).items()}
    random = np.random.default_rng(0)
    tensors = ((name, random_values(random, name, shape, WIDTH)) for name, shape in shapes.items())
    write_gguf(path, "qwen35moe", MODEL, padded_tokenizer(VOCAB_SIZE), tensors)


def multiply_experts(few: Path, path: Path) -> None:
    """The routers are random, and read mostly the token's embedding, so they favour no expert."""
    file, random = GgufFile(few), np.random.default_rng(1)
    file.set("expert_count", N_EXPERTS)
    for name, (data, kind) in file.tensors.items():
        if name.endswith("ffn_gate_inp.weight"):
            file.tensors[name] = Stored(random_values(random, name, (N_EXPERTS, WIDTH), WIDTH))
        elif name.endswith("_exps.weight"):
            n_values, n_bytes = gguf.GGML_QUANT_SIZES[kind]
            blocks = data.reshape(-1, BLOCK_VALUES // n_values * n_bytes)
            drawn = random.choice(blocks, len(blocks) * N_EXPERTS // N_FEW_EXPERTS)
            file.tensors[name] = Stored(drawn.reshape(N_EXPERTS, *data.shape[1:]), kind)
    file.write(path)
