"""A short soak passes, and each of its checks notices the fault that it is for."""

import dataclasses
import json
import math

import pytest

from bench.soak import checks, replies, trial
from bench.soak.cases import Case
from bench.soak.checks import MIB
from bench.soak.crowd import Tally
from bench.soak.wire import Response


@pytest.fixture(scope="module")
def evidence(pawl, tmp_path_factory):
    plan = trial.Plan(pawl, n_requests=120, n_connections=24, n_cases=20, n_rounds=2, memory="17M")
    return trial.run(plan, tmp_path_factory.mktemp("soak"))


def test_a_short_soak_finds_no_fault(evidence):
    # So short a run is all warm-up, and preemptions and the tiers are a matter of timing.
    failures = checks.failures(evidence, allowed_growth_bytes=math.inf)
    failures.pop("reach", None)

    assert failures == {}
    assert evidence.tally.sent.total() == 120
    reached = checks.reached(evidence)
    assert reached["snapshots evicted"] and reached["restores from pool"]


def with_rests(evidence, n_last: int, metrics: dict | None = None, **changes):
    """As if there had been ten rounds like the last, of which the final n_last had the changes."""
    last = evidence.rests[-1]
    changed = dataclasses.replace(last, metrics=last.metrics | (metrics or {}), **changes)
    return dataclasses.replace(evidence, rests=[last] * (11 - n_last) + [changed] * n_last)


def with_line(evidence, line: str):
    return dataclasses.replace(with_rests(evidence, 0), log=evidence.log + line)


FAULTS = {
    "a 500": ("errors", lambda e: with_line(e, "pawl: request: status=500 total_ms=1\n")),
    "an error": ("errors", lambda e: with_line(e, "pawl: request: status=0 end=error reply=1\n")),
    "a leak": ("memory", lambda e: with_rests(e, 2, resident_bytes=1 << 40)),
    "a descriptor": ("descriptors", lambda e: with_rests(e, 1, n_descriptors=1000)),
    "a page": ("pool", lambda e: with_rests(e, 1, {"pawl:pool_blocks kv": 1})),
    "a request": ("pool", lambda e: with_rests(e, 1, {"vllm:num_requests_waiting": 1})),
    "a crash": ("exit", lambda e: dataclasses.replace(with_rests(e, 0), exit_status=-11)),
    "no pressure": ("reach", lambda e: with_rests(e, 1, {"pawl:snapshot_evictions_total": 0})),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_server_fails_its_own_check(evidence, fault):
    check, spoil = FAULTS[fault]

    before = checks.failures(with_rests(evidence, 0), MIB)
    after = checks.failures(spoil(evidence), MIB)

    assert [name for name in checks.CLAIMS if before.get(name) != after.get(name)] == [check]


def test_a_soak_that_overruns_fails_and_ends(pawl, tmp_path):
    evidence = trial.run(trial.Plan(pawl, limit_s=0), tmp_path)

    assert "time" in checks.failures(evidence, MIB)


def stream(*events: dict, end: str = "data: [DONE]\n\n") -> Response:
    text = "".join(f"data: {json.dumps(event)}\n\n: waiting\n\n" for event in events)
    return Response(200, (text + end).encode(), is_stream=True)


def chunk(text: str, *logprobs: float, index: int = 0) -> dict:
    choice = {"index": index, "text": text, "logprobs": {"token_logprobs": list(logprobs)}}
    return {"id": text, "choices": [choice]}


SOLO = [chunk("a", -0.5), chunk("b", 0.0), chunk("c", -1.0, index=1)]


@pytest.mark.parametrize(
    ("response", "failed"),
    [
        (stream(SOLO[2], chunk("ab", -0.5, 0.0)), []),
        (stream(chunk("ab", math.nextafter(-0.5, 0), 0.0), SOLO[2]), ["replies"]),
        (stream(chunk("ab", -0.5, -0.0), SOLO[2]), ["replies"]),
        (stream(chunk("ba", -0.5, 0.0), SOLO[2]), ["replies"]),
        (stream(*SOLO[:2]), ["replies"]),
        (stream(*SOLO, end=""), ["replies"]),
        (stream(*SOLO, {"error": {}}), ["errors"]),
        (Response(503, b"{}", is_stream=False), ["errors"]),
        (Response(429, b"{}", is_stream=False), ["statuses"]),
    ],
)
def test_a_reply_may_differ_from_its_solo_run_only_in_how_it_is_cut(response, failed):
    tally = Tally()

    tally.judge_reply(Case("/", b"", True), response, replies.reduced(stream(*SOLO)))

    assert [check for check, _ in tally.faults] == failed
