"""The commands that describe, measure and tune a model, when that is split over two ranks."""

import json
import re

import pytest

from command_line import call, call_json, error_of

SHARDS, STAGES = ("--tensor-parallel", 2), ("--pipeline-parallel", 2)
ENGINE = ("--device", "cpu", "--context", 128, "--max-batch", 1, "--draft", "none")
BRIEF = ("--sample-ms", 0, "--rotate-bytes", 1)
PLAN = ("--prompt-tokens", 64, "--reply-tokens", 2, "--repeats", 1)

each_split = pytest.mark.parametrize("split", [SHARDS, STAGES], ids=["shards", "stages"])


@pytest.fixture(scope="module")
def model(tiny_models):
    """It has 4 layers of width 64, a vocabulary of 400, and 4 heads of 256."""
    return tiny_models / "qwen3_5.gguf"


@each_split
def test_inspect_foretells_what_each_rank_then_holds(pawl, model, split):
    foretold = call_json(pawl, "inspect", model, *ENGINE, *split)
    loaded = call_json(pawl, "bench", "model", model, *ENGINE, *split, *PLAN)
    whole = call_json(pawl, "bench", "model", model, *ENGINE, *PLAN)

    ranks = foretold["engine"]["ranks"]
    assert len(ranks) == 2 and ranks == loaded["engine"]["ranks"]
    assert sum(rank["weight_bytes"] for rank in ranks) == foretold["memory"]["weight_bytes"]
    assert max(rank["weight_bytes"] for rank in ranks) < 0.8 * whole["memory"]["weight_bytes"]
    for work in "flop_per_token", "weight_bytes_per_step":
        assert loaded[work] == whole[work], "rates are the whole model's"


def test_bench_model_says_which_figures_are_rank_0s(pawl, model):
    result = call(pawl, "bench", "model", model, *ENGINE, *STAGES, *PLAN, "--profile")

    held = re.search(r"rank 0 .* = (weights .*)", result.stderr)[1].replace(" +", ",")
    assert f" on rank 0 ({held})\n\nThe profile is rank 0's." in result.stdout


def profile(pawl, model, split):
    result = call_json(pawl, "bench", "model", model, *ENGINE, *split, *PLAN, "--profile")
    prefill = result["profile"]["prefill"]
    return prefill["steps"], {row["op"]: row for row in prefill["ops"]}


def test_a_shards_profile_counts_its_sums_and_its_own_share_of_the_head(pawl, model):
    _, ops = profile(pawl, model, SHARDS)

    assert ops["reduce"]["calls"] == 1 + 2 * 4, "after the embedding, and after each block"
    assert (ops["head"]["shape"], ops["head"]["flop"]) == ("200x64", 2 * 200 * 64)


def test_a_stages_profile_counts_the_parts_of_a_step_as_one_step(pawl, model):
    n_steps, ops = profile(pawl, model, STAGES)

    assert (n_steps, ops["receive"]["calls"], ops["receive"]["rows"]) == (1, 2, 64)
    assert "embed" not in ops and ops["head"]["rows"] == 1


@pytest.mark.parametrize(
    ("split", "shapes"),
    [(SHARDS, {"2/1x256+gate", "200x64"}), (STAGES, {"4/2x256+gate", "400x64"})],
    ids=["shards", "stages"],
)
def test_bench_kernels_takes_the_shapes_and_threads_of_one_rank(pawl, model, split, shapes):
    cases = ("--op", "attention,sample", "--rows", 1, "--depth", 8, "--samples", 1)

    result = call_json(pawl, "bench", "kernels", model, *ENGINE, *split, *cases, *BRIEF)

    ranks = call_json(pawl, "inspect", model, *ENGINE, *split)["engine"]["ranks"]
    assert {case["shape"] for case in result["results"]} == shapes
    assert result["engine"]["threads"] == ranks[0]["threads"]


@each_split
def test_what_tune_measures_is_what_a_rank_looks_up(pawl, model, split, tmp_path):
    table = tmp_path / "tuning.json"
    flags = (*ENGINE, *split, "--chunk", 1, "--tuning", table)
    tuned = call_json(pawl, "tune", model, *flags, "--samples", 6, *BRIEF)
    # Which variant wins is up to the machine, so one is put in for the output head.
    head = {tuned["cases"][-1]["matrix"]: {"1": "panels4"}}
    devices = {"devices": {tuned["device"]: head}}
    table.write_text(json.dumps(json.loads(table.read_text()) | devices))

    result = call(pawl, "inspect", model, *flags, "--json")

    assert (result.stderr, json.loads(result.stdout)["engine"]["tuned_choices"]) == ("", 1)


@pytest.mark.parametrize("command", ["inspect", "tune", "bench kernels", "bench model"])
def test_each_command_refuses_shards_that_the_shapes_do_not_allow(pawl, model, command):
    flags = (*ENGINE, "--tensor-parallel", 3, "--tuning", "none")

    message = error_of(pawl, *command.split(), model, *flags, status=2)

    assert "1 or 2" in message


@each_split
def test_a_cost_model_is_of_one_device(pawl, model, split, tmp_path):
    flags = (*ENGINE, *split, "--fit-cost", tmp_path / "cost.json")

    assert "not several ranks" in error_of(pawl, "bench", "model", model, *flags, status=2)
