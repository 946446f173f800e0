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
