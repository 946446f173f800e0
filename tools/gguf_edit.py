"""Reads a GGUF file into dictionaries, to be changed and written again."""

from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from tools.gguf_writer import add_metadata, finish


class Stored(NamedTuple):
    """A tensor. Unless it is F32 or F16, the last axis of its data counts bytes."""

    data: NDArray[Any]
    kind: gguf.GGMLQuantizationType = gguf.GGMLQuantizationType.F32

    def values(self) -> NDArray[np.float32]:
        return gguf.dequantize(self.data, self.kind)


class GgufFile:
    def __init__(self, path: Path) -> None:
        reader = gguf.GGUFReader(path)
        fields = {key: f for key, f in reader.fields.items() if not key.startswith("GGUF.")}
        self.architecture: str = fields.pop("general.architecture").contents()
        self.metadata = {key: field.contents() for key, field in fields.items()}
        self.tensors = {t.name: Stored(t.data, t.tensor_type) for t in reader.tensors}

    def set(self, key: str, value: object) -> None:
        """`key` gets the architecture as a prefix. A value of None removes it."""
        self.metadata[f"{self.architecture}.{key}"] = value

    def write(self, path: Path) -> Path:
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.metadata.items():
            if value is not None:
                add_metadata(writer, key, value)
        for name, tensor in self.tensors.items():
            writer.add_tensor(name, np.ascontiguousarray(tensor.data), raw_dtype=tensor.kind)
        finish(writer)
        return path
