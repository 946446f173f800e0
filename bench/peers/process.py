"""Runs the programs under measurement."""

import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass


class BenchError(Exception):
    """A program failed, or printed something other than what was expected."""


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    peak_bytes: int  # resident memory, mapped files included


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*arguments: object) -> Finished:
    command = [str(argument) for argument in arguments]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        except OSError as error:
            raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
    if child.returncode != 0:
        raise BenchError(f"{shlex.join(command)} exited with {child.returncode}:\n{stderr[-2000:]}")
    return Finished(stdout, stderr, usage.ru_maxrss * 1024)
