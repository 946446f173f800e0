"""The verdicts of `make bench-ranks`, and a whole run of it on a tiny model."""

import json
import sys
from pathlib import Path

from bench.ranks import report, speed
from bench.ranks.memory import Holding
from bench.ranks.splits import ONE_THREAD, STAGES
from command_line import call


def last_cells(results: report.Results) -> list[str]:
    return [cell.strip() for cell in report.as_text(results).splitlines()[-1].split("|")[1:-1]]


def test_a_ranks_share_leaves_tied_embeddings_aside():
    def shares(weight_bytes: int) -> list[str]:
        held = [Holding("one", 0, 1200, 200, 0), Holding("two", 0, weight_bytes, 200, 0)]
        return last_cells(report.Results({}, memory=held))[-3:]

    assert shares(800) == ["66.7%", "60.0%", "60%: met"]
    assert shares(810) == ["67.5%", "61.0%", "60%: MISSED"]


def test_runs_take_turns_and_the_verdict_is_on_the_median_of_the_pairs_ratios(monkeypatch):
    rates, order = {STAGES: [10, 40, 30], ONE_THREAD: [5, 40, 25]}, []

    def rate(_match, _program, _model, split):
        order.append(split)
        return rates[split].pop(0)

    monkeypatch.setattr(speed.Match, "rate", rate)
    match = speed.Match("prefill", 9, STAGES, ONE_THREAD, 1.5)

    scores = list(speed.play(match, Path(), Path(), 3))

    assert order == [STAGES, ONE_THREAD, ONE_THREAD, STAGES, STAGES, ONE_THREAD]
    first, last = (last_cells(report.Results({}, speed=[scores[i]]))[-4:] for i in (0, 2))
    assert first == ["2.00", "2.00 to 2.00", "1", "1.5: met"]
    assert last == ["1.20", "1.00 to 2.00", "3", "1.5: MISSED"]


def test_a_run_measures_each_split(pawl, tiny_models, tmp_path):
    saved = tmp_path / "results.json"
    flags = ["--pawl", pawl, "--model", tiny_models / "qwen3_5.gguf", "--json", saved]
    flags += ["--prompt-tokens", 40, "--reply-tokens", 2, "--decode-pairs", 1, "--prefill-pairs", 1]

    text = call(sys.executable, "-m", "bench.ranks", *flags).stdout

    results = json.loads(saved.read_text())
    whole, *ranks = results["memory"]
    assert [held["rank"] for held in ranks] == [0, 1, 0, 1]
    assert all(held["weight_bytes"] < whole["weight_bytes"] < held["peak_bytes"] for held in ranks)
    tests = [(score["test"], score["split"]) for score in results["speed"]]
    assert tests == [("decode 2", "2 shards"), ("prefill 40", "2 stages")]
    assert all(min(score["rates"] + score["baseline_rates"]) > 0 for score in results["speed"])
    assert text.count(": met") + text.count(": MISSED") == 6
