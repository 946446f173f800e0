"""Runs the programs that the benchmark builds with or measures."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

Process = subprocess.Popen[bytes]


class BenchError(Exception):
    """A program failed, or printed something other than what was expected."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def start(arguments: Sequence[object], output: IO[bytes] | int, errors: int) -> Iterator[Process]:
    """Kills the program at the end. Paths must be absolute.

    It gets a folder of its own, since some peers leave logs where they run; and a process
    group, since the system may hang up on a whole group if one of its members is stopped.
    """
    command = [str(argument) for argument in arguments]
    with tempfile.TemporaryDirectory() as folder:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=folder,
                process_group=0,
            )
        except OSError as error:
            raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
        with process:
            try:
                yield process
            finally:
                process.kill()


def failure(arguments: Sequence[object], what: str, output: str) -> BenchError:
    return BenchError(f"{shlex.join(map(str, arguments))} {what}:\n{output[-2000:]}")


def run(*arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    with start(arguments, subprocess.PIPE, subprocess.PIPE) as process:
        out, err = (data.decode(errors="replace") for data in process.communicate())
    if check and process.returncode != 0:
        raise failure(arguments, f"exited with {process.returncode}", out + err)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)
