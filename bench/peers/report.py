"""The results of the benchmark, as tables and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

FORMAT_VERSION = 1
MEMORY_ALLOWANCE_BYTES = 200_000_000


@dataclass
class Speed:
    """Rates are tokens a second, one for each round."""

    file: str
    test: str
    peer: str
    peer_settings: dict[str, str]
    pawl_rates: list[float] = field(default_factory=list)
    peer_rates: list[float] = field(default_factory=list)


@dataclass
class Memory:
    file: str
    peak_bytes: int
    weight_bytes: int
    pool_bytes: int


@dataclass
class Perplexity:
    file: str
    peer: str
    pawl_value: float
    peer_value: float


@dataclass
class Results:
    setup: dict[str, Any]
    speed: list[Speed] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    perplexity: list[Perplexity] = field(default_factory=list)


def _speed_row(s: Speed) -> dict[str, str]:
    # A ratio compares two runs of one round, which met the machine in the same state.
    ratios = [ours / theirs for ours, theirs in zip(s.pawl_rates, s.peer_rates, strict=True)]
    return {
        "File": s.file,
        "Test": s.test,
        "Peer": s.peer,
        "pawl, tokens/s": f"{median(s.pawl_rates):.1f}",
        "Peer, tokens/s": f"{median(s.peer_rates):.1f}",
        "Ratio": f"{median(ratios):.2f}",
        "Range": f"{min(ratios):.2f} to {max(ratios):.2f}",
        "Peer's settings": " ".join(f"{flag} {value}" for flag, value in s.peer_settings.items()),
    }


def _memory_row(m: Memory) -> dict[str, str]:
    limit = m.weight_bytes + m.pool_bytes + MEMORY_ALLOWANCE_BYTES
    return {
        "File": m.file,
        "pawl's peak, MB": f"{m.peak_bytes / 1e6:.0f}",
        "Weights, MB": f"{m.weight_bytes / 1e6:.0f}",
        "Pool, MB": f"{m.pool_bytes / 1e6:.0f}",
        "Weights + pool + 200 MB": f"{limit / 1e6:.0f}",
        "Within it": "yes" if m.peak_bytes < limit else "NO",
    }


def _perplexity_row(p: Perplexity) -> dict[str, str]:
    return {
        "File": p.file,
        "Peer": p.peer,
        "pawl's perplexity": f"{p.pawl_value:.4f}",
        "Peer's": f"{p.peer_value:.4f}",
        "Difference": f"{p.pawl_value / p.peer_value - 1:+.2%}",
    }


def _markdown_table(rows: list[dict[str, str]]) -> Iterator[str]:
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    titles = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    for row in (titles, rule, *rows):
        yield "| " + " | ".join(row[title].ljust(width) for title, width in widths.items()) + " |"


def as_text(results: Results) -> str:
    tables = (
        [_speed_row(speed) for speed in results.speed],
        [_memory_row(memory) for memory in results.memory],
        [_perplexity_row(perplexity) for perplexity in results.perplexity],
    )
    setup = "\n".join(f"{key}: {value}" for key, value in results.setup.items())
    return "\n\n".join([setup, *("\n".join(_markdown_table(rows)) for rows in tables if rows)])


def as_json(results: Results) -> str:
    head = {"format": "bench peers", "format_version": FORMAT_VERSION}
    return json.dumps(head | asdict(results), indent=1) + "\n"
