"""Speculative decoding: pawl with drafts against itself without, over HTTP."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench.peers import files, prompts, results, servers
from bench.peers.engines import Flags, Pawl
from bench.peers.process import BenchError, say
from bench.peers.servers import Load

CONTEXT = 512
MEMORY_TOKENS = 1000

PLAIN: Flags = ("--draft", "none")
AUTO: Flags = ("--draft", "auto")
MTP: Flags = ("--draft", "mtp")


@dataclass(frozen=True)
class Case:
    """pawl runs once with each set of flags. The first is the one without drafts."""

    model: str
    load: Load
    settings: Sequence[Flags]


def _streams(n_streams: int) -> Case:
    load = Load(prompts.STORIES[:n_streams], 40, at_once=True)
    return Case("widened-0.8b", load, [PLAIN, AUTO])


SPEED_CASES = {
    "one-stream": Case(
        "widened-0.8b",
        Load(prompts.TRAINED, 80),
        [PLAIN, MTP, AUTO, (*MTP, "--draft-depth", "3")],
    ),
    "8-streams": _streams(8),
    "32-streams": _streams(32),
    "misses": Case("widened-0.8b-random-head", Load(prompts.STORIES[:4], 48), [PLAIN, AUTO]),
    "copying": Case("smollm2-360m", Load([prompts.COPYING], 160), [PLAIN, ("--draft", "suffix")]),
}
CASES = (*SPEED_CASES, "memory")


def _add_round(
    row: results.Speculation, own: list[servers.Outcome], plain: list[servers.Outcome]
) -> None:
    for rates, turns in ((row.rates, own), (row.plain_rates, plain)):
        rates.append(sum(t.n_timed_tokens for t in turns) / sum(t.seconds for t in turns))
    row.n_drafted += sum(turn.n_drafted for turn in own)
    row.n_accepted += sum(turn.n_accepted for turn in own)
    row.same_replies &= [turn.replies for turn in own] == [turn.replies for turn in plain]


def measure_speed(
    pawl: Pawl, name: str, case: Case, file: Path, n_rounds: int
) -> list[results.Speculation]:
    n_streams = len(case.load.prompts) if case.load.at_once else 1
    command = [*pawl.server(file, CONTEXT, n_streams), "--no-prefix-cache"]
    rows = [results.Speculation(name, pawl.name, " ".join(flags)) for flags in case.settings]
    with ExitStack() as stack:
        ports = [stack.enter_context(servers.serve(*command, *flags))[1] for flags in case.settings]
        for port in ports:
            servers.chat(port, prompts.WARM_UP, 24)
        order = list(range(len(ports)))
        for _ in range(n_rounds):
            outcomes: list[list[servers.Outcome]] = [[] for _ in ports]
            for turn in case.load.turns():
                for i in order:
                    outcomes[i].append(servers.measure(ports[i], turn))
                order.reverse()  # so that a machine that drifts favours nobody
            for row, own in zip(rows, outcomes, strict=True):
                _add_round(row, own, outcomes[0])
    return rows


def measure_memory(pawl: Pawl, file: Path) -> results.DraftMemory:
    def inspect(*flags: str) -> tuple[int, int]:
        result = pawl.json("inspect", file, *flags)
        memory = result["memory"]
        n_bytes = MEMORY_TOKENS * memory["kv_bytes_per_token"]
        n_bytes += memory["state_bytes_per_sequence"] + memory["log_bytes_per_sequence"]
        return n_bytes, result["engine"]["draft_head_rows"]

    flags = (*MTP, "--draft-depth", "8")
    plain_bytes, _ = inspect(*PLAIN)
    return results.DraftMemory(" ".join(flags), MEMORY_TOKENS, plain_bytes, *inspect(*flags))


def measure(pawl: Pawl, names: Sequence[str], n_rounds: int, out: results.Results) -> None:
    for name in names:
        case = SPEED_CASES.get(name)
        file = files.gguf_file(case.model if case else "widened-0.8b", "Q8_0")
        say(f"{file.stem}: speculation, {name}")
        if case:
            for row in measure_speed(pawl, name, case, file, n_rounds):
                out.put(row)
                if not row.same_replies:
                    raise BenchError(f"{name}: pawl's replies change under {row.flags}")
        else:
            out.put(measure_memory(pawl, file))
