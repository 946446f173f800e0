"""The results of the benchmark, as tables and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

FORMAT_VERSION = 1
MEMORY_ALLOWANCE_BYTES = 200_000_000
SCRAPE_TARGET_MS = 10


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
class Speculation:
    """Rates are tokens a second, one for each round. The plain ones are without drafts."""

    case: str
    engine: str
    flags: str
    rates: list[float] = field(default_factory=list)
    plain_rates: list[float] = field(default_factory=list)
    n_drafted: int = 0
    n_accepted: int = 0
    same_replies: bool = True


@dataclass
class DraftMemory:
    """What one sequence of n_tokens takes, without drafts and under `flags`."""

    flags: str
    n_tokens: int
    plain_bytes: int
    drafting_bytes: int
    draft_head_rows: int


@dataclass
class Prefix:
    """Times to the first token after a prefix of n_tokens, and the tokens cached, in each round."""

    engine: str
    n_tokens: int
    cold_ms: list[float] = field(default_factory=list)
    cached_ms: list[float] = field(default_factory=list)
    restarted_ms: list[float] = field(default_factory=list)
    n_cached: list[int] = field(default_factory=list)
    n_restarted: list[int] = field(default_factory=list)


@dataclass
class Stall:
    """For each round: a stream's gaps before and while a prompt is read, and the prompt's time."""

    engine: str
    n_tokens: int
    quiet_gap_ms: list[float] = field(default_factory=list)
    median_gap_ms: list[float] = field(default_factory=list)
    longest_gap_ms: list[float] = field(default_factory=list)
    solo_ms: list[float] = field(default_factory=list)
    beside_ms: list[float] = field(default_factory=list)


@dataclass
class Scrapes:
    """The time of each request for /metrics while prompts of n_tokens were read, and theirs."""

    n_tokens: int
    scrape_ms: list[float] = field(default_factory=list)
    prefill_ms: list[float] = field(default_factory=list)


@dataclass
class Results:
    setup: dict[str, Any]
    speed: list[Speed] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    perplexity: list[Perplexity] = field(default_factory=list)
    speculation: list[Speculation] = field(default_factory=list)
    draft_memory: list[DraftMemory] = field(default_factory=list)
    prefix: list[Prefix] = field(default_factory=list)
    stall: list[Stall] = field(default_factory=list)
    scrapes: list[Scrapes] = field(default_factory=list)


def _ratio_cells(rates: list[float], other_rates: list[float]) -> dict[str, str]:
    # A ratio compares two runs of one round, which met the machine in the same state.
    ratios = [rate / other for rate, other in zip(rates, other_rates, strict=True)]
    return {"Ratio": f"{median(ratios):.2f}", "Range": f"{min(ratios):.2f} to {max(ratios):.2f}"}


def _speed_row(s: Speed) -> dict[str, str]:
    return {
        "File": s.file,
        "Test": s.test,
        "Peer": s.peer,
        "pawl, tokens/s": f"{median(s.pawl_rates):.1f}",
        "Peer, tokens/s": f"{median(s.peer_rates):.1f}",
        **_ratio_cells(s.pawl_rates, s.peer_rates),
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


def _speculation_row(s: Speculation) -> dict[str, str]:
    accepted = f"{s.n_accepted / s.n_drafted:.1%} of {s.n_drafted}" if s.n_drafted else ""
    return {
        "Case": s.case,
        "Engine": s.engine,
        "Flags": s.flags,
        "Tokens/s": f"{median(s.rates):.1f}",
        **_ratio_cells(s.rates, s.plain_rates),
        "Drafts accepted": accepted,
        "Same replies": "yes" if s.same_replies else "NO",
    }


def _draft_memory_row(m: DraftMemory) -> dict[str, str]:
    return {
        "Flags": m.flags,
        "Tokens": str(m.n_tokens),
        "Sequence, MB": f"{m.drafting_bytes / 1e6:.1f}",
        "Without drafts, MB": f"{m.plain_bytes / 1e6:.1f}",
        "Ratio": f"{m.drafting_bytes / m.plain_bytes:.2f}",
        "Rows of the draft head": str(m.draft_head_rows),
    }


def _ratio_text(values: list[float], others: list[float]) -> str:
    return "{Ratio} ({Range})".format_map(_ratio_cells(values, others))


def _prefix_row(p: Prefix) -> dict[str, str]:
    return {
        "Engine": p.engine,
        "Prefix": str(p.n_tokens),
        "Cold, ms": f"{median(p.cold_ms):.0f}",
        "Cached, ms": f"{median(p.cached_ms):.0f}",
        "Cold / cached": _ratio_text(p.cold_ms, p.cached_ms),
        "Restarted, ms": f"{median(p.restarted_ms):.0f}",
        "Cold / restarted": _ratio_text(p.cold_ms, p.restarted_ms),
        "Fewest tokens restored": f"{min(p.n_cached)}, {min(p.n_restarted)}",
    }


def _stall_row(s: Stall) -> dict[str, str]:
    return {
        "Engine": s.engine,
        "Prompt": str(s.n_tokens),
        "Undisturbed gap, ms": f"{median(s.quiet_gap_ms):.0f}",
        "Median gap, ms": f"{median(s.median_gap_ms):.0f}",
        "Longest, ms": f"{median(s.longest_gap_ms):.0f}",
        "Longest / median": _ratio_text(s.longest_gap_ms, s.median_gap_ms),
        "Longest / undisturbed": _ratio_text(s.longest_gap_ms, s.quiet_gap_ms),
        "Prompt solo, ms": f"{median(s.solo_ms):.0f}",
        "Beside the stream / solo": _ratio_text(s.beside_ms, s.solo_ms),
    }


def _scrapes_row(s: Scrapes) -> dict[str, str]:
    ordered = sorted(s.scrape_ms)
    return {
        "Prompt": str(s.n_tokens),
        "Prefill, ms": f"{median(s.prefill_ms):.0f}",
        "Scrapes of /metrics": str(len(ordered)),
        "Median, ms": f"{median(ordered):.2f}",
        "p99, ms": f"{ordered[(len(ordered) * 99 - 1) // 100]:.2f}",  # by nearest rank
        "Longest, ms": f"{ordered[-1]:.2f}",
        f"Over {SCRAPE_TARGET_MS} ms": str(sum(ms > SCRAPE_TARGET_MS for ms in ordered)),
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
        [_speculation_row(speculation) for speculation in results.speculation],
        [_draft_memory_row(memory) for memory in results.draft_memory],
        [_prefix_row(prefix) for prefix in results.prefix],
        [_stall_row(stall) for stall in results.stall],
        [_scrapes_row(scrapes) for scrapes in results.scrapes],
    )
    setup = "\n".join(f"{key}: {value}" for key, value in results.setup.items())
    return "\n\n".join([setup, *("\n".join(_markdown_table(rows)) for rows in tables if rows)])


def as_json(results: Results) -> str:
    head = {"format": "bench peers", "format_version": FORMAT_VERSION}
    return json.dumps(head | asdict(results), indent=1) + "\n"
