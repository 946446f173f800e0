"""Speculative decoding: each engine with drafts against itself without, over HTTP."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench.peers import files, prompts, report, servers
from bench.peers.process import run, say
from bench.peers.servers import Load

CONTEXT = 512
MEMORY_TOKENS = 1000

Flags = tuple[str, ...]

PAWL_PLAIN: Flags = ("--draft", "none")
PAWL_AUTO: Flags = ("--draft", "auto")
PAWL_MTP: Flags = ("--draft", "mtp")
PEER_PLAIN: Flags = ("--spec-type", "none")
PEER_MTP: Flags = ("--spec-type", "draft-mtp", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0")


@dataclass(frozen=True)
class Case:
    """An engine runs once with each of its sets of flags. The first is the one without drafts."""

    model: str
    load: Load
    pawl: Sequence[Flags]
    peer: Sequence[Flags] = ()


def _streams(n_streams: int) -> Case:
    load = Load(prompts.STORIES[:n_streams], 40, at_once=True)
    return Case("widened-0.8b", load, [PAWL_PLAIN, PAWL_AUTO])


SPEED_CASES = {
    "one-stream": Case(
        "widened-0.8b",
        Load(prompts.TRAINED, 80),
        [PAWL_PLAIN, PAWL_MTP, PAWL_AUTO, (*PAWL_MTP, "--draft-depth", "3")],
        [PEER_PLAIN, PEER_MTP],
    ),
    "8-streams": _streams(8),
    "32-streams": _streams(32),
    "misses": Case(
        "widened-0.8b-random-head", Load(prompts.STORIES[:4], 48), [PAWL_PLAIN, PAWL_AUTO]
    ),
    "copying": Case(
        "smollm2-360m", Load([prompts.COPYING], 160), [PAWL_PLAIN, ("--draft", "suffix")]
    ),
}
CASES = (*SPEED_CASES, "memory")


@dataclass(frozen=True)
class Engines:
    pawl: Path
    peer_build: Path
    threads: int

    def commands(self, file: Path, case: Case) -> dict[tuple[str, Flags], list[object]]:
        n_streams = len(case.load.prompts) if case.load.at_once else 1
        pawl: list[object] = [self.pawl, "serve", file, "--threads", self.threads]
        pawl += ["--context", CONTEXT, "--max-batch", n_streams, "--no-prefix-cache"]
        peer: list[object] = [self.peer_build / "bin" / "llama-server", "-m", file]
        peer += ["-t", self.threads, "-c", CONTEXT * n_streams, "-np", n_streams, "--cache-ram", 0]
        return {("pawl", flags): [*pawl, *flags] for flags in case.pawl} | {
            ("llama.cpp", flags): [*peer, *flags] for flags in case.peer
        }


def _add_round(
    row: report.Speculation, own: list[servers.Outcome], plain: list[servers.Outcome]
) -> None:
    for rates, turns in ((row.rates, own), (row.plain_rates, plain)):
        rates.append(sum(t.n_timed_tokens for t in turns) / sum(t.seconds for t in turns))
    row.n_drafted += sum(turn.n_drafted for turn in own)
    row.n_accepted += sum(turn.n_accepted for turn in own)
    row.same_replies &= [turn.replies for turn in own] == [turn.replies for turn in plain]


def measure_speed(
    engines: Engines, name: str, case: Case, file: Path, n_rounds: int
) -> list[report.Speculation]:
    commands = engines.commands(file, case)
    rows = [report.Speculation(name, engine, " ".join(flags)) for engine, flags in commands]
    with ExitStack() as stack:
        ports = [stack.enter_context(servers.serve(*command)) for command in commands.values()]
        for port in ports:
            servers.chat(port, prompts.WARM_UP, 24)
        order = list(range(len(ports)))
        for _ in range(n_rounds):
            outcomes: list[list[servers.Outcome]] = [[] for _ in ports]
            for turn in case.load.turns():
                for i in order:
                    outcomes[i].append(servers.measure(ports[i], turn))
                order.reverse()  # so that a machine that drifts favours nobody
            plain_runs: dict[str, list[servers.Outcome]] = {}
            for row, own in zip(rows, outcomes, strict=True):
                _add_round(row, own, plain_runs.setdefault(row.engine, own))
    return rows


def measure_memory(pawl: Path, file: Path) -> report.DraftMemory:
    def inspect(*flags: str) -> tuple[int, int]:
        result = json.loads(run(pawl, "inspect", file, *flags, "--json").stdout)
        memory = result["memory"]
        n_bytes = MEMORY_TOKENS * memory["kv_bytes_per_token"]
        n_bytes += memory["state_bytes_per_sequence"] + memory["log_bytes_per_sequence"]
        return n_bytes, result["engine"]["draft_head_rows"]

    flags = (*PAWL_MTP, "--draft-depth", "8")
    plain_bytes, _ = inspect(*PAWL_PLAIN)
    return report.DraftMemory(" ".join(flags), MEMORY_TOKENS, plain_bytes, *inspect(*flags))


def measure(engines: Engines, names: Sequence[str], n_rounds: int, out: report.Results) -> None:
    for name in names:
        case = SPEED_CASES.get(name)
        file = files.gguf_file(case.model if case else "widened-0.8b", "Q8_0")
        say(f"{file.stem}: speculation, {name}")
        if case:
            out.speculation += measure_speed(engines, name, case, file, n_rounds)
        else:
            out.draft_memory.append(measure_memory(engines.pawl, file))
