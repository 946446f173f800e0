"""What each rank holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf

from bench.peers.process import BenchError
from bench.ranks.splits import ONE_THREAD, SHARDS, STAGES, Split

CONTEXT = 64  # a pool of next to nothing, so that the peak is about the weights
Q8_0_BYTES_PER_WEIGHT = 34 / 32


@dataclass(frozen=True)
class Holding:
    split: str
    rank: int
    weight_bytes: int
    tied_bytes: int  # of those, in an embedding that is the output head too
    peak_bytes: int  # resident, over loading and one short request


def _tied_bytes(model: Path) -> int:
    """From the file and not from pawl's sizes, so that nothing else held twice can pass for it."""
    try:
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(model).tensors}
    except ValueError as error:
        raise BenchError(f"cannot read {model} as a GGUF file: {error}") from error
    if "output.weight" in tensors:
        return 0
    table = tensors["token_embd.weight"]
    return min(table.n_bytes, int(table.n_elements * Q8_0_BYTES_PER_WEIGHT))


def _descendants(pid: int) -> Iterator[int]:
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from _descendants(child)


def _peak_bytes(pid: int) -> int:
    (kibibytes,) = re.findall(r"^VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)
    return 1024 * int(kibibytes)


def _holdings(program: Path, model: Path, split: Split, tied_bytes: int) -> Iterator[Holding]:
    sizes = split.pawl(program).json("inspect", model, *split.flags)
    with split.serve(program, model, CONTEXT) as (process, _):
        # Beside rank 1 there are only mpirun and the holder of rank 0's seat, which load nothing.
        others = max(map(_peak_bytes, _descendants(process.pid)), default=0)
        peaks = _peak_bytes(process.pid), others
    share = tied_bytes // sizes["engine"]["tensor_parallel"]  # both ends of a pipeline have it all
    for rank, held in enumerate(sizes["engine"]["ranks"] or [sizes["memory"]]):
        yield Holding(split.name, rank, held["weight_bytes"], share, peaks[rank])


def measure(program: Path, model: Path) -> list[Holding]:
    """The first is the whole model's."""
    tied_bytes = _tied_bytes(model)
    splits = ONE_THREAD, SHARDS, STAGES
    return [held for split in splits for held in _holdings(program, model, split, tied_bytes)]
