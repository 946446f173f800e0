"""How to call each engine: pawl, or a build of llama.cpp or of a fork with the same tools."""

import json
import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.peers.process import failure, run

WINDOW = 512
CACHING_BATCH = 32  # pawl's default, which sizes a pool with room for its prefix cache
DRAFT_DEPTHS = (3, 2, 1)
CONFIDENT = 0.75  # the chance below which a peer may be told to stop drafting

Flags = tuple[str, ...]


class Choice(Enum):
    """A matter that an engine may have several settings for."""

    REPACKING = "repacking"  # of the weights, at load
    ATTENTION = "attention"  # flash attention or not, and the type of the KV cache
    MERGING = "merging"  # Q, K and V as one matrix
    STEP_SIZE = "step-size"  # the rows of a prefill step
    DRAFTS = "drafts"
    DRAFT_HEAD = "draft-head"  # a coarser output head for drafts


@dataclass(frozen=True)
class Pawl:
    program: Path
    threads: int
    name = "pawl"

    def settings(self, choice: Choice) -> list[Flags]:
        if choice is not Choice.DRAFTS:
            return [()]
        fixed = [("--draft", "mtp", "--draft-depth", str(depth)) for depth in DRAFT_DEPTHS]
        return [("--draft", "mtp"), *fixed]

    def server(self, file: Path, context: int, n_streams: int = 1) -> list[object]:
        """Without drafts, unless a later flag says otherwise."""
        room = ("--context", context, "--max-batch", n_streams)
        return [self.program, "serve", file, "--threads", self.threads, *room, "--draft", "none"]

    def json(self, *arguments: object) -> Any:
        return json.loads(run(self.program, *arguments, "--threads", self.threads, "--json").stdout)

    def bench(self, file: Path, prompt_tokens: int, reply_tokens: int) -> Any:
        """The result of `pawl bench model`, which docs/cli.md describes."""
        counts = ("--prompt-tokens", prompt_tokens, "--reply-tokens", reply_tokens)
        # Any peak would pass under the default pool: gigabytes that this run never touches.
        room = ("--context", prompt_tokens + reply_tokens + 2, "--max-batch", 1)
        return self.json("bench", "model", file, *counts, *room, "--repeats", 1)

    def memory_bandwidth(self, file: Path) -> float:
        """The machine's, in bytes a second. The case is one that takes next to no time."""
        case = ("--op", "rmsnorm", "--rows", 1, "--samples", 1)
        return float(self.json("bench", "kernels", file, *case)["ceilings"]["memory_bytes_per_s"])

    def perplexity(self, file: Path, text: Path, n_windows: int) -> float:
        result = self.json("perplexity", file, text, "--window", WINDOW, "--windows", n_windows)
        return float(result["perplexity"])


@dataclass(frozen=True)
class Peer:
    name: str
    build: Path
    threads: int

    def program(self, name: str) -> Path:
        return self.build / "bin" / name

    @cached_property
    def _help_words(self) -> set[str]:
        result = run(self.program("llama-server"), "--help", check=False)  # a fork exits with 1
        return set(re.findall(r"[\w-]+", result.stdout + result.stderr))

    def _known(self, *settings: Flags) -> list[Flags]:
        return [flags for flags in settings if not flags or flags[0] in self._help_words]

    def _mtp(self, depth: int, least_chance: float) -> Flags:
        if "draft-mtp" in self._help_words:
            limits = ("--spec-draft-n-max", str(depth), "--spec-draft-p-min", str(least_chance))
            return ("--spec-type", "draft-mtp", *limits)
        return ("--spec-type", f"mtp:n_max={depth},p_min={least_chance}")

    def settings(self, choice: Choice) -> list[Flags]:
        """Those that this build's help lists, with the likeliest to win first."""
        drafts = [self._mtp(depth, 0) for depth in DRAFT_DEPTHS]
        worth_trying: dict[Choice, list[Flags]] = {
            Choice.REPACKING: [("-rtr",), (), ("--no-repack",)],
            Choice.ATTENTION: [(), ("-fa", "off"), ("-ctk", "q8_0", "-ctv", "q8_0")],
            Choice.MERGING: [(), ("-mqkv",)],
            Choice.STEP_SIZE: [(), ("-ub", "256")],
            Choice.DRAFTS: [*drafts, self._mtp(max(DRAFT_DEPTHS), CONFIDENT), ()],
            Choice.DRAFT_HEAD: [("-mtprot", "q4_0_r8"), ()],
        }
        return self._known(*worth_trying[choice])

    def command(self, program: str, file: Path, context: int, n_streams: int) -> list[object]:
        room = ("-c", context * n_streams, "-np", n_streams)
        return [self.program(program), "-m", file, "-t", self.threads, *room]

    def server(self, file: Path, context: int, n_streams: int = 1) -> list[object]:
        """Without the copies of its state that it would otherwise make while it is timed."""
        extras = self._known(("--cache-ram", "0"), ("--ctx-checkpoints", "0"), ("--jinja",))
        command = self.command("llama-server", file, context, n_streams)
        return [*command, *(word for flags in extras for word in flags)]

    def perplexity(self, file: Path, text: Path, n_windows: int) -> float:
        command = self.command("llama-perplexity", file, WINDOW, 1)
        command += ["-f", text, "--no-escape", "-b", WINDOW, "--chunks", n_windows]
        result = run(*command)
        match = re.search(r"Final estimate: PPL.*= ([\d.]+) \+/-", result.stdout + result.stderr)
        if not match:
            raise failure(command, "printed no result", result.stderr)
        return float(match[1])


Engine = Pawl | Peer


@dataclass(frozen=True)
class Entrant:
    engine: Engine
    flags: Flags = ()
