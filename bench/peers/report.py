"""The results of the benchmark as tables."""

from collections.abc import Iterable, Iterator, Mapping
from statistics import median

from bench.peers.results import (
    Bandwidth,
    DraftMemory,
    Memory,
    Perplexity,
    Prefix,
    Results,
    Scrapes,
    Speculation,
    Speed,
    Stall,
    Trial,
)

MEMORY_ALLOWANCE_BYTES = 200_000_000
SCRAPE_TARGET_MS = 10


def ratio_cells(rates: list[float], other_rates: list[float]) -> dict[str, str]:
    # A ratio compares two runs of one round, which met the machine in the same state.
    ratios = [rate / other for rate, other in zip(rates, other_rates, strict=True)]
    return {"Ratio": f"{median(ratios):.2f}", "Range": f"{min(ratios):.2f} to {max(ratios):.2f}"}


def _accepted(n_accepted: int, n_drafted: int) -> str:
    return f"{n_accepted / n_drafted:.1%} of {n_drafted}" if n_drafted else ""


def _speed_row(s: Speed) -> dict[str, str]:
    return {
        "File": s.file,
        "Test": s.test,
        "pawl, tokens/s": f"{median(s.pawl_rates):.1f}",
        "Peer, tokens/s": f"{median(s.peer_rates):.1f}",
        **ratio_cells(s.pawl_rates, s.peer_rates),
        "Pairs": str(len(s.pawl_rates)),
        "Peer": f"{s.peer} {s.peer_flags}".strip(),
        "Its drafts accepted": _accepted(s.peer_accepted, s.peer_drafted),
        "pawl's flags": s.pawl_flags,
        "pawl's drafts accepted": _accepted(s.pawl_accepted, s.pawl_drafted),
    }


def _trial_row(t: Trial) -> dict[str, str]:
    return {
        "File": t.file,
        "Searched": t.test,
        "Engine": f"{t.engine} {t.flags}".strip(),
        "Tokens/s": f"{t.rate:.1f}" if t.rate else "FAILED",
        "Drafts accepted": _accepted(t.n_accepted, t.n_drafted),
    }


def _bandwidth_row(b: Bandwidth) -> dict[str, str]:
    bytes_per_s = (b.weight_bytes + b.state_bytes) * b.steps_per_s
    return {
        "File": b.file,
        "A step's weights, MB": f"{b.weight_bytes / 1e6:.0f}",
        "State in and out, MB": f"{b.state_bytes / 1e6:.0f}",
        "pawl's decode, GB/s": f"{bytes_per_s / 1e9:.1f}",
        "The machine, GB/s": f"{b.ceiling_bytes_per_s / 1e9:.1f}",
        "Share": f"{bytes_per_s / b.ceiling_bytes_per_s:.0%}",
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
    return {
        "Case": s.case,
        "Engine": s.engine,
        "Flags": s.flags,
        "Tokens/s": f"{median(s.rates):.1f}",
        **ratio_cells(s.rates, s.plain_rates),
        "Drafts accepted": _accepted(s.n_accepted, s.n_drafted),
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
    return "{Ratio} ({Range})".format_map(ratio_cells(values, others))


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
    used = [title for title in rows[0] if any(row[title] for row in rows)]
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in used}
    titles = {title: title for title in widths}
    rule = {title: "-" * width for title, width in widths.items()}
    for row in (titles, rule, *rows):
        yield "| " + " | ".join(row[title].ljust(width) for title, width in widths.items()) + " |"


def document(setup: Mapping[str, object], tables: Iterable[list[dict[str, str]]]) -> str:
    """The set-up, and then each table that has rows."""
    head = "\n".join(f"{key}: {value}" for key, value in setup.items())
    return "\n\n".join([head, *("\n".join(_markdown_table(rows)) for rows in tables if rows)])


def as_text(results: Results) -> str:
    tables = (
        [_trial_row(row) for row in results.table(Trial)],
        [_speed_row(row) for row in results.table(Speed)],
        [_bandwidth_row(row) for row in results.table(Bandwidth)],
        [_memory_row(row) for row in results.table(Memory)],
        [_perplexity_row(row) for row in results.table(Perplexity)],
        [_speculation_row(row) for row in results.table(Speculation)],
        [_draft_memory_row(row) for row in results.table(DraftMemory)],
        [_prefix_row(row) for row in results.table(Prefix)],
        [_stall_row(row) for row in results.table(Stall)],
        [_scrapes_row(row) for row in results.table(Scrapes)],
    )
    return document(results.setup, tables)
