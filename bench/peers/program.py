"""What the benchmarks' command lines share."""

import argparse
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.peers.process import BenchError
from tools.downloads import DownloadError


def make_parser(package: str, description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"python -m {package}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )


def some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    by_lower_case = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> list[str]:
        try:
            return [by_lower_case[word] for word in text.lower().split(",")]
        except KeyError as error:
            known = ", ".join(by_lower_case.values())
            raise argparse.ArgumentTypeError(f"{error} is not one of {known}") from None

    return parse


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def run_main(name: str, main: Callable[[], None]) -> None:
    for number in signal.SIGTERM, signal.SIGHUP:  # so that no engine is left behind
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except (BenchError, DownloadError, OSError) as failure:
        sys.exit(f"{name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(f"{name}: interrupted")
