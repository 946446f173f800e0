"""Starts the processes of a model's ranks, finds them, and sees that none is left."""

import contextlib
import os
import re
import signal
import tempfile
import time
from pathlib import Path

from command_line import call
from serving import Server, wait_until

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]

# This one adds no words of its own, and does not wait two seconds for ranks to end after a failure.
BRISK_MPIRUN = [*MPIRUN, "--quiet", "--mca", "odls_base_sigkill_timeout", 0]

SMALL = ["--max-batch", 2, "--chunk", 32, "--threads", 1]  # so that a load is quick

END_S = 5  # all processes have ended this long after a death, or after --rank-timeout


def errors_in(log):
    return re.findall(r"^pawl: error: (.*)$", log, re.MULTILINE)


def apart(*commands):
    """mpirun's words for one process of each command."""
    return [word for command in commands for word in (":", "-n", 1, *command)][1:]


class Job:
    """Processes that run in a folder of their own, by which they are known whoever their parent is.

    A command that starts with `prefix` is one of them, and leads a process group.
    """

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name).resolve()
        self.prefix = ["setsid", "env", "-C", str(self.folder), f"TMPDIR={self.folder}"]
        self.prefix.append(f"OMPI_MCA_btl_vader_backing_directory={self.folder}")  # not /dev/shm

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait_until_gone()
        self._folder.cleanup()

    def pids(self, program=None):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink() == self.folder and (
                    not program or (process / "exe").readlink() == program.resolve()
                ):
                    found.append(int(process.name))
        return found

    def pid_of(self, rank):
        """Of a rank that mpirun or pawl has started."""
        marks = (f"\0OMPI_COMM_WORLD_RANK={rank}\0", f"\0PAWL_RANK_MEETING={rank:02x}")
        (pid,) = (
            pid
            for pid in self.pids()
            if any(mark.encode() in Path(f"/proc/{pid}/environ").read_bytes() for mark in marks)
        )
        return pid

    def wait_until_gone(self, timeout_s=END_S * 4, program=None):
        deadline = time.monotonic() + timeout_s
        while pids := self.pids(program):
            assert time.monotonic() < deadline, f"processes {pids} are left"
            time.sleep(0.05)


def call_job(*words, **options):
    """As command_line.call, and checks that no process is left."""
    with Job() as job:
        result = call(*job.prefix, *words, **options)
        job.wait_until_gone()
    return result


class RankServer(Server):
    """A Server that is a Job. The test sees to its stop; whatever is left at the end is killed.

    `before` and `after` are words around the command, such as mpirun's.
    """

    def __init__(self, pawl, model, *flags, before=(), after=(), **options):
        super().__init__(pawl, model, *flags, **options)
        self.job = Job()
        self._is_first = not before
        self._command = [*self.job.prefix, *map(str, [*before, *self._command, *after])]

    def __exit__(self, *_):
        self._close()

    def _close(self):
        with self.job:
            super()._close()

    def pid_of(self, rank):
        return self.process.pid if rank == 0 and self._is_first else self.job.pid_of(rank)

    def signal_rank(self, rank, number):
        os.kill(self.pid_of(rank), number)

    def open_stream(self):
        """A connection whose reply has begun, and would go on for many seconds."""
        body = {"prompt": "Hi", "max_tokens": 4000, "n": 16, "ignore_eos": True, "stream": True}
        sock = self.send("POST", "/v1/completions", body)
        received = b""
        while b"data: {" not in received:
            piece = sock.recv(4096)
            assert piece, f"{received}\n{self.log()}"
            received += piece
        assert received.startswith(b"HTTP/1.1 200") and b'"error"' not in received, received
        return sock

    def wait_for_end(self, timeout_s=END_S * 4):
        """Of all the processes. Returns the status of the one that was started."""
        try:
            self.job.wait_until_gone(timeout_s)
        except AssertionError as error:
            error.add_note(self.log())
            raise
        return self.process.wait()

    def wait_for_line(self, text):
        wait_until(lambda: text in self.log(), f"the log has {text!r}")


def is_cut_short(sock):
    """Reads the rest of a stream. Whether it ends with an error, or just closes."""
    rest = b""
    with sock, contextlib.suppress(ConnectionResetError):
        while piece := sock.recv(65536):
            rest += piece
    return b'"error"' in rest or b"[DONE]" not in rest
