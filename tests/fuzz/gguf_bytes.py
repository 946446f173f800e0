"""The header of a GGUF file, with each key's value and each tensor's entry left as bytes."""

import mmap
import struct
from pathlib import Path

STRING, ARRAY = 8, 9
SIZES = (1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value: object) -> tuple[int, bytes]:
    if isinstance(value, list):
        items = [_value(item) for item in value]
        return ARRAY, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)
    if isinstance(value, str):
        return STRING, _string(value)
    return (
        (6, struct.pack("<f", value)) if isinstance(value, float) else (5, struct.pack("<i", value))
    )


def encode(values: dict[str, object]) -> dict[str, bytes]:
    typed = {key: _value(value) for key, value in values.items()}
    return {key: struct.pack("<I", kind) + data for key, (kind, data) in typed.items()}


def tensor(name: str, dims: tuple[int, int], kind: int) -> bytes:
    return _string(name) + struct.pack("<IQQIQ", 2, *dims, kind, 0)


def write(keys: dict[str, bytes], tensors: list[bytes]) -> bytes:
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(keys))
    header += b"".join([*(_string(key) + value for key, value in keys.items()), *tensors])
    return header + bytes(-len(header) % 32)


def read(path: Path) -> tuple[dict[str, bytes], list[bytes]]:
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def number(at: int, n_bytes: int = 8) -> int:
        return int.from_bytes(data[at : at + n_bytes], "little")

    def skip(at: int, kind: int) -> int:
        end = at + SIZES[kind] + (number(at) if kind == STRING else 0)
        for _ in range(number(at + 4) if kind == ARRAY else 0):
            end = skip(end, number(at, 4))
        return end

    keys, tensors, at = {}, [], 24
    for _ in range(number(16)):
        name, value = at + 8, skip(at, STRING)
        at = skip(value + 4, number(value, 4))
        keys[data[name:value].decode()] = data[value:at]
    for _ in range(number(8)):
        start, dims = at, skip(at, STRING)
        at = dims + 4 + 8 * number(dims, 4) + 12
        tensors.append(data[start:at])
    return keys, tensors
