"""The trained test model inside Qwen3.5-0.8B's shapes: the former's replies at the latter's cost.

Each trained tensor lies in a corner of the large one, and the rest is random. What is random
adds next to nothing to the residual stream or to a logit.
"""

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.peers import generated_qwen as large
from tools import trained_gguf
from tools.gguf_writer import Metadata, Tensor, write_gguf

FAINT = 1e-4  # the standard deviation of weights that must have no effect

HEAD: large.Shapes = {
    **large.attention_shapes(large.WIDTH, large.N_HEADS),
    **large.EVERY_LAYER,
    "nextn.eh_proj.weight": (large.WIDTH, 2 * large.WIDTH),
    "nextn.enorm.weight": (large.WIDTH,),
    "nextn.hnorm.weight": (large.WIDTH,),
    "nextn.shared_head_norm.weight": (large.WIDTH,),
}

Values = NDArray[np.float32]


def padded_tokenizer(vocab_size: int) -> Metadata:
    """The trained tokens keep their ids. The others are ordinary ones that no text encodes to."""
    tokenizer = trained_gguf.tokenizer_metadata()
    filler = range(len(tokenizer["ggml.tokens"]), vocab_size)
    tokenizer["ggml.tokens"] += [f"[{i}]" for i in filler]
    tokenizer["ggml.token_type"] += [int(gguf.TokenType.NORMAL)] * len(filler)
    return tokenizer


def _faint(random: np.random.Generator, shape: tuple[int, ...]) -> Values:
    return random.standard_normal(shape, np.float32) * np.float32(FAINT)


def _place(name: str, trained: Values, values: Values, small: Metadata) -> None:
    """Copies `trained` to where the large model's layout wants it in `values`."""
    width = small["embedding_length"]
    if name.endswith(("attn_qkv.weight", "ssm_conv1d.weight")):
        # The large model has a key head for each value head.
        key_rows = small["ssm.group_count"] * small["ssm.state_size"]
        q, k, v = np.split(trained, [key_rows, 2 * key_rows])
        for third, rows in zip(np.split(values, 3), (q, k, v), strict=True):
            third[: len(v), : v.shape[1]] = np.tile(rows, (len(v) // len(rows), 1))
    elif name.endswith("eh_proj.weight"):
        for half, columns in zip(np.hsplit(values, 2), np.hsplit(trained, 2), strict=True):
            half[:width, :width] = columns
    elif values.shape == (large.WIDTH,):
        # A norm's mean square is now taken over many more values, which are nearly zero.
        values[:width] = trained * (width / large.WIDTH) ** 0.5
    else:
        values[tuple(slice(n) for n in trained.shape)] = trained


def _tensors(random_head: bool) -> Iterator[Tensor]:
    small = trained_gguf.model_metadata()
    head = f"blk.{large.N_LAYERS}."
    trained = {
        name.replace(f"blk.{small['block_count']}.", head): values
        for name, values in trained_gguf.tensors().items()
    }
    random = np.random.default_rng(0)
    for name, shape in (large.shapes() | {head + n: shape for n, shape in HEAD.items()}).items():
        if random_head and name.startswith(head):
            yield name, large.random_values(random, name, shape)
            continue
        adds_to_stream = len(shape) == 2 and shape[0] in (large.WIDTH, large.VOCAB_SIZE)
        if adds_to_stream:
            values = _faint(random, shape)
        else:
            values = large.random_values(random, name, shape)
        if name in trained:
            _place(name, trained[name], values, small)
        yield name, values


def write(path: Path, *, random_head: bool = False) -> None:
    """With `random_head`, the MTP block holds nothing trained, so that its drafts miss."""
    model = trained_gguf.with_head(large.MODEL)
    write_gguf(path, "qwen35", model, padded_tokenizer(large.VOCAB_SIZE), _tensors(random_head))
