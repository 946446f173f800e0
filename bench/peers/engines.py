"""One measurement by one engine: pawl, or a build of llama.cpp or of a fork with the same tools."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.peers.process import BenchError, run

WINDOW = 512

Settings = dict[str, str]  # flags of llama-bench, and their values


@dataclass(frozen=True)
class Test:
    """One of the two counts is 0."""

    name: str
    prompt_tokens: int
    reply_tokens: int


@dataclass(frozen=True)
class Pawl:
    program: Path
    threads: int

    def _json(self, *arguments: object) -> Any:
        return json.loads(run(self.program, *arguments, "--threads", self.threads, "--json").stdout)

    def bench(self, file: Path, test: Test) -> Any:
        """The result of `pawl bench model`, which docs/cli.md describes."""
        counts = ("--prompt-tokens", test.prompt_tokens, "--reply-tokens", test.reply_tokens)
        # Any peak would pass under the default pool: gigabytes that this run never touches.
        room = ("--context", test.prompt_tokens + test.reply_tokens + 2, "--max-batch", 1)
        return self._json("bench", "model", file, *counts, *room, "--repeats", 1)

    def perplexity(self, file: Path, text: Path, n_windows: int) -> float:
        result = self._json("perplexity", file, text, "--window", WINDOW, "--windows", n_windows)
        return float(result["perplexity"])


class Peer:
    # The settings worth trying, each with the likelier value first. A build has some of them:
    # flash attention, weights repacked at load (llama.cpp's flag, ik_llama.cpp's), and the rows
    # of a prefill step.
    _CHOICES = (
        ("-fa", "1", "0"),
        ("--repack", "1", "0"),
        ("-rtr", "1", "0"),
        ("-ub", "512", "256"),
    )

    def __init__(self, name: str, build: Path, threads: int) -> None:
        self.name = name
        self._bin = build / "bin"
        self._threads = threads
        flags = re.findall(r"--?[\w-]+", run(self._bin / "llama-bench", "--help").stdout)
        self._choices = [choice for choice in self._CHOICES if choice[0] in flags]

    def _number(self, pattern: str, program: str, *arguments: object) -> float:
        result = run(self._bin / program, "-t", self._threads, *arguments)
        match = re.search(pattern, result.stdout + result.stderr)
        if not match:
            raise BenchError(f"{self._bin / program} printed no result:\n{result.stderr[-2000:]}")
        return float(match[1])

    def rate(self, file: Path, test: Test, settings: Settings) -> float:
        """Tokens a second in one run, after llama-bench's warm-up."""
        counts = ("-p", test.prompt_tokens, "-n", test.reply_tokens, "-r", 1)
        flags = [word for pair in settings.items() for word in pair]
        # A pattern finds the figure, since forks print other text among the JSON.
        pattern = r'"avg_ts": ([\d.]+)'
        return self._number(pattern, "llama-bench", "-m", file, *counts, *flags, "-o", "json")

    def likely_settings(self) -> Settings:
        return {flag: likelier for flag, likelier, _ in self._choices}

    def best_settings(self, file: Path, test: Test) -> Settings:
        """Tries each setting's other value in turn, and keeps it if it is faster."""
        best = self.likely_settings()
        best_rate = self.rate(file, test, best)
        for flag, _, other in self._choices:
            if flag == "-ub" and not test.prompt_tokens:
                continue
            trial = best | {flag: other}
            rate = self.rate(file, test, trial)
            if rate > best_rate:
                best, best_rate = trial, rate
        return best

    def perplexity(self, file: Path, text: Path, n_windows: int) -> float:
        windows = ("-c", WINDOW, "-b", WINDOW, "--chunks", n_windows)
        pattern = r"Final estimate: PPL.*= ([\d.]+) \+/-"
        arguments = ("-m", file, "-f", text, "--no-escape", *windows)
        return self._number(pattern, "llama-perplexity", *arguments)
