"""Processes that each have a simulated device, and meet through the stand-in for NCCL."""

import ctypes
import multiprocessing
import os
import traceback
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t
from pathlib import Path

import numpy as np
from stand_in import DriverError, Gpu, as_argument

INT8, INT32, FLOAT32 = 0, 2, 7
CUDA_ERROR, SYSTEM_ERROR, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR = 1, 2, 4, 5, 6
PATIENCE_S = 60

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["numpy", "pytest"])


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class NcclError(Exception):
    """Its arguments are the result and the last error."""


class Rank:
    """`rank.ncclSomething(...)` calls that function, and raises NcclError if it fails."""

    def __init__(self, folder: Path, log: Path, number: int, inboxes: list, barrier) -> None:
        self.number, self.n_ranks = number, len(inboxes)
        self.gpu = Gpu(folder / "libcuda.so.1", log).start(number)
        self._library = ctypes.CDLL(str(folder / "libnccl.so.2"))
        self._library.ncclGetLastError.restype = c_char_p
        self._inboxes, self._barrier = inboxes, barrier

    def __getattr__(self, name: str):
        function = getattr(self._library, name)

        def call(*arguments) -> None:
            if result := function(*map(as_argument, arguments)):
                raise NcclError(result, self._library.ncclGetLastError(None).decode())

        return call

    def make(self, name: str, *arguments) -> int:
        made = c_size_t()
        getattr(self, name)(byref(made), *arguments)
        return made.value

    def ask(self, name: str, comm: int) -> int:
        answer = ctypes.c_int()
        getattr(self, name)(comm, byref(answer))
        return answer.value

    def meet(self) -> None:
        """Waits for all ranks, with no help from the simulator."""
        self._barrier.wait(PATIENCE_S)

    def share_id(self, members=None) -> UniqueId:
        """Every rank calls this. The first of the members makes the id."""
        members = members or range(self.n_ranks)
        made = UniqueId()
        if self.number == members[0]:
            self.ncclGetUniqueId(byref(made))
            for member in members:
                self._inboxes[member].put(bytes(made))
        if self.number in members:
            made = UniqueId.from_buffer_copy(self._inboxes[self.number].get())
        self.meet()
        return made

    def join(self, members=None) -> int | None:
        """Every rank calls this, and the members get a communicator."""
        members = members or range(self.n_ranks)
        unique_id = self.share_id(members)
        if self.number not in members:
            return None
        return self.make("ncclCommInitRank", len(members), unique_id, members.index(self.number))

    def buffer(self, n: int = 64, value: int = 0) -> int:
        return self.gpu.put(np.full(n, value, np.int32))

    def failure(self, comm: int) -> tuple[int, str] | None:
        """Waits for the stream, and gives the communicator's error if that fails."""
        try:
            self.gpu.wait()
        except DriverError:
            result = self.ask("ncclCommGetAsyncError", comm)
            return result, self._library.ncclGetLastError(as_argument(comm)).decode()
        return None


def _run_rank(program, arguments, settings, outbox, *for_rank) -> None:
    os.environ.update(settings)
    try:
        outbox.send((True, program(Rank(*for_rank), *arguments)))
    except BaseException:
        outbox.send((False, traceback.format_exc()))


def run(folder: Path, log: Path, n_ranks: int, program: Callable, *arguments, **settings) -> list:
    """What program(rank, *arguments) returns in each process, or None for one that is killed."""
    settings = {"GPUSIM_DEVICES": str(n_ranks), "GPUSIM_LOG": str(log)} | settings
    inboxes = [PROCESSES.SimpleQueue() for _ in range(n_ranks)]
    barrier = PROCESSES.Barrier(n_ranks)
    started, results = [], []
    try:
        for number in range(n_ranks):
            answer, outbox = PROCESSES.Pipe(duplex=False)
            for_rank = (folder, log, number, inboxes, barrier)
            process = PROCESSES.Process(
                target=_run_rank, args=(program, arguments, settings, outbox, *for_rank)
            )
            process.start()
            outbox.close()
            started.append((process, answer))
        for number, (process, answer) in enumerate(started):
            assert answer.poll(PATIENCE_S), f"rank {number} hangs"
            try:
                has_passed, result = answer.recv()
            except EOFError:
                has_passed, result = True, None
            assert has_passed, f"rank {number}: {result}"
            process.join(PATIENCE_S)
            assert process.exitcode in (0, -9), f"rank {number} ends with {process.exitcode}"
            results.append(result)
    finally:
        for process, _ in started:
            process.kill()
            process.join()
    return results
