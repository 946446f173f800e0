"""Runs the programs that the benchmark builds with or measures."""

import shlex
import subprocess
import sys


class BenchError(Exception):
    """A program failed, or printed something other than what was expected."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(argument) for argument in arguments]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        output = (result.stdout + result.stderr)[-2000:]
        raise BenchError(f"{shlex.join(command)} exited with {result.returncode}:\n{output}")
    return result
