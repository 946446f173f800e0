"""What a soak must show."""

import re
from collections.abc import Iterator

from bench.soak.trial import Evidence, Rest

MIB = 1 << 20

CLAIMS = {
    "errors": "no 5xx, error event or broken connection",
    "statuses": "each request gets the status that it should",
    "replies": "every finished reply equals its solo run",
    "memory": "memory is flat after the warm-up",
    "descriptors": "descriptors are as at the start",
    "pool": "the pool is empty but for what the cache can give up",
    "exit": "the server exits with 0",
    "time": "it ends in time",
    "reach": "it reached what it is meant to test",
}


def growth_bytes(rests: list[Rest]) -> int:
    """From the highest rest of the first half, which is the warm-up, to the lowest of the last
    two. A leak lifts every later rest, and a heap that happens to be ragged only some."""
    sizes = [rest.resident_bytes for rest in rests]
    return min(sizes[-2:]) - max(sizes[: (len(sizes) + 1) // 2])


def reached(evidence: Evidence) -> dict[str, int]:
    def logged(pattern: str) -> int:
        return len(re.findall(pattern, evidence.log))

    metrics = evidence.rests[-1].metrics
    return {
        "preemptions": int(metrics["vllm:num_preemptions_total"]),
        "snapshots evicted": int(metrics["pawl:snapshot_evictions_total"]),
        "drafts accepted": int(metrics["vllm:spec_decode_num_accepted_tokens_total"]),
        **{f"restores from {tier}": logged(f" tier={tier} ") for tier in ("pool", "host", "disk")},
        "cancels in the queue": logged(r" end=cancelled .* reply=0 .* computed=0 "),
        "cancels in a reply": logged(r" end=cancelled .* reply=[1-9]"),
    }


def _faults(evidence: Evidence, allowed_growth_bytes: float) -> Iterator[tuple[str, str]]:
    yield from evidence.tally.faults
    # The log also has the failures of requests whose clients had left.
    for line in re.findall(r"^.* (?:status=5\d\d|end=error)\b.*", evidence.log, re.M):
        yield "errors", line
    if evidence.exit_status != 0:
        said = re.sub(r"pawl: request: .*\n", "", evidence.log)[-3000:]
        yield "exit", f"the status is {evidence.exit_status}, after:\n{said}"
    rests = evidence.rests
    for i, rest in enumerate(rests):
        if rest.n_descriptors > rests[0].n_descriptors:
            yield "descriptors", f"{rest.n_descriptors} after round {i}"
        if rest.n_held():
            yield "pool", f"{rest.n_held():g} choices and blocks are held after round {i}"
    if len(rests) < 2:
        yield "reach", "no round was finished"
        return
    if growth_bytes(rests) > allowed_growth_bytes:
        yield "memory", f"it grew by {growth_bytes(rests) / MIB:.2f} MiB"
    yield from (("reach", f"no {name}") for name, n in reached(evidence).items() if not n)


def failures(evidence: Evidence, allowed_growth_bytes: float) -> dict[str, list[str]]:
    """What was seen, for each of CLAIMS that does not hold."""
    found: dict[str, list[str]] = {}
    for check, seen in _faults(evidence, allowed_growth_bytes):
        found.setdefault(check, []).append(seen)
    return found
