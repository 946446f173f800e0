"""`pawl bench model --fit-cost` and `make bench-replay`. No test asks for a speed or an error."""

import json
import sys

import pytest

from bench.prediction.__main__ import table
from bench.prediction.trial import Figures
from command_line import LONG_TIMEOUT_S, call, call_json, error_of

QUICK = ["--threads", 1, "--fit-seconds", 0.2]
ONE_REQUEST = ["--requests", 1, "--prompt-tokens", 8, "--reply-tokens", 4, "--policy", "fcfs"]


@pytest.fixture
def cost(tmp_path):
    return tmp_path / "cost.json"


@pytest.fixture
def fit(tiny_models, cost):
    return ["bench", "model", tiny_models / "trained", "--fit-cost", cost, *QUICK]


@pytest.mark.parametrize(
    "limits", [[], ["--memory", "40M", "--context", 300, "--max-batch", 6, "--chunk", 3]]
)
def test_a_replay_of_the_file_has_the_engine_that_was_fitted(pawl, fit, cost, limits):
    result = call_json(pawl, *fit, *limits)

    replay = call_json(pawl, "replay", "--cost", cost, *ONE_REQUEST)
    saved = json.loads(cost.read_text())
    assert (result["format"], replay["cost_model"]["source"]) == ("bench model fit", "fitted")
    assert saved["steps"] == result["cost"]["fit"]["steps"] >= 64
    for key in "context", "max_batch", "chunk":
        assert replay["engine"][key] == result["engine"][key]
    assert replay["engine"]["blocks"] * saved["block_bytes"] == result["memory"]["pool_bytes"]
    assert min(step["ms"] for step in result["steps"]) > 0
    assert saved["curves"]["copying"]["slope_ms"] > 0
    assert result["draft_ms"] == 0
    assert list(cost.parent.iterdir()) == [cost]


@pytest.mark.parametrize("draft", ["mtp", "trained"])
def test_a_head_or_a_draft_model_gets_a_price(pawl, fit, cost, tiny_models, draft):
    result = call(pawl, *fit, "--draft", draft if draft == "mtp" else tiny_models / draft)

    assert "timed steps, with a median error of" in result.stdout
    assert "one draft" in result.stdout
    assert json.loads(cost.read_text())["curves"]["drafting"]["points"][0][1] > 0


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--streams", 2], 2, "--streams cannot go with --fit-cost"),
        (["--policy", "fcfs"], 2, "--policy cannot go with --fit-cost"),
        (["--max-batch", 3], 2, "a fit needs room for 4 sequences of 128 tokens"),
        (["--context", 100], 2, "a fit needs room for 4 sequences of 128 tokens"),
        (["--fit-cost", ""], 2, "--fit-cost must name a file"),
        (["--fit-cost", "."], 1, "cannot write ."),
        (["--fit-cost", "no/such/folder.json"], 1, "cannot write no/such/folder.json"),
    ],
)
def test_a_fit_that_cannot_be_made_leaves_the_older_file(pawl, fit, cost, flags, status, message):
    cost.write_text("older")

    assert message in error_of(pawl, *fit, *flags, status=status)
    assert cost.read_text() == "older"


def test_a_fit_does_not_overwrite_the_model_or_its_drafter(pawl, fit, cost):
    cost.write_text("weights")

    for words in ["bench", "model", cost, "--fit-cost", cost], [*fit, "--draft", cost]:
        assert "would overwrite the model" in error_of(pawl, *words, status=2)


def test_the_seconds_are_only_for_a_fit(pawl, tiny_models):
    message = error_of(pawl, "bench", "model", tiny_models / "trained", *QUICK, status=2)

    assert message == "--fit-seconds needs --fit-cost"


def test_the_benchmarks_table_marks_each_miss():
    measured = Figures(9, 1, 100, 1000, 100, 0)
    predicted = Figures(9, 1, 114, 840, 100, 0)

    _, rate, first_token = table({"chat": (predicted, measured)}).splitlines()

    assert rate.endswith("+14.0%")
    assert first_token.endswith("-16.0%  misses the target of 15%")


@pytest.mark.long
def test_the_benchmark_gives_the_replay_and_the_server_the_same_work(pawl, tiny_models, tmp_path):
    flags = ["--pawl", pawl, "--model", tiny_models / "trained", "--threads", 1, "--seconds", 0.5]
    command = [sys.executable, "-m", "bench.prediction", *flags, "--out", tmp_path]

    call(*command, timeout_s=LONG_TIMEOUT_S)

    workloads = json.loads((tmp_path / "results.json").read_text())["workloads"]
    assert list(workloads) == ["chat", "documents", "burst"]
    for name, both in workloads.items():
        assert both["predicted"]["n_reply_tokens"] == both["measured"]["n_reply_tokens"]
        assert [side["n_cached_tokens"] >= 1024 for side in both.values()] == [
            name == "documents"
        ] * 2
