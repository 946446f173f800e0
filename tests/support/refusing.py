"""Has a driver of tests/faults refuse one call after another: see refusals.c there.

    for refusal in Refusals(program, folder).sweep(MEMORY):
        with refusal:
            outcome = attempt()
        assert is_right(outcome) or (refusal.came and is_clear_error(outcome))

Each turn refuses one call that no turn has yet, and the last turn refuses none. Calls count as the
same if their innermost `n_frames` frames are. PAWL_EVERY_CALL=1 makes every call count by itself.
"""

import ctypes
import mmap
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pytest

MEMORY, DESCRIPTORS, DISK, GPU = RESOURCES = "memory", "descriptors", "disk", "GPU"

# Values of n_frames. Three reach past mem.c or buf.c to the function that wants the memory.
EVERY_CALL, INNERMOST, WHOLE_STACK = 0, 3, 96

# An error must name what was lacking, in one of these ways.
CAUSES = {
    MEMORY: ["out of memory", "cannot start", "Cannot allocate memory"],
    DESCRIPTORS: ["Too many open files"],
    DISK: ["No space left on device"],
    GPU: ["CUDA_ERROR_", "more is needed"],
}

_COUNTERS = (
    "resource n_frames n_skipped is_lasting n_calls refused_call n_blocks n_mapped_bytes n_threads"
)


def long(*values: object) -> object:
    return pytest.param(*values, marks=pytest.mark.long)


def check_error(status: int, stderr: str, lacking: str) -> None:
    """The program has failed, and has said what it lacked."""
    error = stderr.partition("pawl: error: ")[2]
    assert status == 1, stderr
    assert any(cause in error for cause in CAUSES[lacking]), stderr


class _Board(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _COUNTERS.split()),
        ("stack", ctypes.c_uint64 * WHOLE_STACK),
        ("refused_stacks", ctypes.c_uint64 * (1 << 16)),
    )


class Refusal:
    """Comes, if at all, within its `with` block."""

    def __init__(self, board: _Board, resource: str) -> None:
        self._board, self._resource = board, resource

    def __enter__(self) -> None:
        self._board.resource = 1 + RESOURCES.index(self._resource)

    def __exit__(self, *_: object) -> None:
        self._board.resource = 0

    @property
    def came(self) -> bool:
        return self._board.refused_call > 0


class Refusals:
    """As a context manager, it adds the stack of the last refused call to an exception."""

    def __init__(self, program: Path, folder: Path) -> None:
        self.program = program
        self.env = {"PAWL_REFUSALS": str(folder / "refusals")}
        self.n_refused = 0
        with (folder / "refusals").open("w+b") as file:
            file.truncate(ctypes.sizeof(_Board))
            self._board = _Board.from_buffer(mmap.mmap(file.fileno(), 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        print(f"{self.n_refused} calls were refused")
        if error:
            error.add_note(f"The last call that was refused:\n{self.last_stack()}")

    def last_stack(self) -> str:
        places = [*self._board.stack, 0]
        ours = [hex(place - 1) for place in places[1 : places.index(0)] if place > 4096]
        command = ["addr2line", "-fips", "-e", self.program, *ours]
        return subprocess.run(command, input="", capture_output=True, text=True).stdout

    def held(self) -> tuple[int, int, int]:
        """Blocks of the heap, mapped bytes and threads that the program holds, or has left."""
        return self._board.n_blocks, self._board.n_mapped_bytes, self._board.n_threads

    def sweep(
        self, resource: str, n_frames: int = WHOLE_STACK, lasting: bool = False
    ) -> Iterator[Refusal]:
        """Under `lasting` the calls that follow a refused one fail too, until the block ends."""
        board = self._board
        board.n_frames = EVERY_CALL if os.environ.get("PAWL_EVERY_CALL") else n_frames
        board.is_lasting = lasting
        board.n_skipped = 0
        while True:
            board.n_calls = board.refused_call = 0
            yield Refusal(board, resource)
            self.n_refused += board.refused_call > 0
            # Skipping saves the unwinding of stacks. Threads and caches move calls about, so only
            # a turn that skipped none shows that no stack is left.
            if not board.refused_call and not (board.n_skipped and board.n_frames):
                return
            board.n_skipped = board.refused_call
