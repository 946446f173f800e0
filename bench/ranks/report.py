"""The results of the benchmark, as tables and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from statistics import median

from bench.peers.report import document, ratio_cells
from bench.ranks.memory import Holding
from bench.ranks.speed import Score

FORMAT, FORMAT_VERSION = "bench ranks", 1
MOST_SHARE = 0.6  # of the weights on one of two ranks, tied embeddings aside


@dataclass
class Results:
    setup: dict[str, str]
    memory: list[Holding] = field(default_factory=list)
    speed: list[Score] = field(default_factory=list)


def _verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"


def _memory_row(held: Holding, whole: Holding) -> dict[str, str]:
    share = (held.weight_bytes - held.tied_bytes) / (whole.weight_bytes - whole.tied_bytes)
    return {
        "Split": held.split,
        "Rank": str(held.rank),
        "Peak resident, MB": f"{held.peak_bytes / 1e6:.0f}",
        "Weights, MB": f"{held.weight_bytes / 1e6:.0f}",
        "Share": f"{held.weight_bytes / whole.weight_bytes:.1%}",
        "Tied embeddings aside": f"{share:.1%}",
        "Target": "" if held is whole else _verdict(f"{MOST_SHARE:.0%}", share <= MOST_SHARE),
    }


def _speed_row(s: Score) -> dict[str, str]:
    ratio = median(ours / theirs for ours, theirs in zip(s.rates, s.baseline_rates, strict=True))
    return {
        "Test": s.test,
        "Split": s.split,
        "Tokens/s": f"{median(s.rates):.1f}",
        "Against": s.baseline,
        "Its tokens/s": f"{median(s.baseline_rates):.1f}",
        **ratio_cells(s.rates, s.baseline_rates),
        "Pairs": str(len(s.rates)),
        "Target": _verdict(str(s.target), ratio >= s.target) if s.target else "",
    }


def as_text(results: Results) -> str:
    tables = (
        [_memory_row(held, results.memory[0]) for held in results.memory],
        [_speed_row(score) for score in results.speed],
    )
    return document(results.setup, tables)


def as_json(results: Results) -> str:
    head = {"format": FORMAT, "format_version": FORMAT_VERSION}
    return json.dumps(head | asdict(results), indent=1) + "\n"
