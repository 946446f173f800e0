"""`pawl bench kernels`: its cases and sums against the model's config, and its files."""

import copy
import json
import re
import statistics
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from command_line import call, call_json, error_of

ROOT = Path(__file__).resolve().parents[3]
FAST = ["--threads", 1, "--rotate-bytes", "64K", "--sample-ms", 0]
# With the reference as the device there are no ceilings to measure.
NORM = ["--device", "reference", "--op", "rmsnorm", "--rows", "1,2", *FAST]
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def bench(pawl, tiny_models):
    return [pawl, "bench", "kernels", tiny_models / "trained"]


@pytest.fixture(scope="module")
def config(tiny_models):
    config = json.loads((tiny_models / "trained" / "config.json").read_text())
    return config.get("text_config", config)


@pytest.fixture(scope="module")
def whole(pawl, tiny_models, tmp_path_factory):
    """One run of every op, on a model whose name is not fit for XML: its JSON and its plot."""
    folder = tmp_path_factory.mktemp("kernels")
    model = folder / "<b>&amp;\x01é"
    model.symlink_to(tiny_models / "trained")
    words = ["--quant", "q8_0", "--rows", "1,3,20", "--seqs", 2, "--depth", "0,70", "--samples", 3]
    run = call_json(pawl, "bench", "kernels", model, *words, *FAST, "--plot", folder / "plot.svg")
    return run, ET.parse(folder / "plot.svg").getroot()


@pytest.fixture(scope="module")
def old(bench):
    return call_json(*bench, *NORM)


def pick(run, op, **wanted):
    wanted = {"op": op, "variant": "default"} | wanted
    return [r for r in run["results"] if all(r[key] == value for key, value in wanted.items())]


def saved(tmp_path, run):
    (tmp_path / "old.json").write_text(run if isinstance(run, str) else json.dumps(run))
    return tmp_path / "old.json"


def test_every_op_of_a_forward_pass_is_covered(whole, pawl, tiny_models):
    words = ["--quant", "q8_0", "--rows", "1,3,20", "--samples", 3, "--variant", "default", *FAST]
    others = [
        call_json(pawl, "bench", "kernels", tiny_models / name, *words)
        for name in ("nemotron_h_latent", "lfm2")
    ]
    runs = [run["results"] for run in (whole[0], *others)]

    forward = (ROOT / "runtime/models/forward.c").read_text()
    between_ranks = {"reduce", "send", "receive", "keep"}  # one process has no use for these
    ops = set(re.findall(r"\bop_(\w+)\(", forward))
    assert between_ranks <= ops and {r["op"] for run in runs for r in run} == ops - between_ranks
    assert all(len({r["name"] for r in run}) == len(run) for run in runs)


def test_each_op_gets_the_batches_that_it_can_tell_apart(whole, config):
    run, _ = whole

    def batches(op):
        return {(r["seqs"], r["rows"], r["depth"]) for r in pick(run, op)}

    assert batches("swiglu") == {(1, 2, 0), (1, 6, 0), (1, 40, 0)}
    assert batches("sample") == {(1, 2, 0), (1, 6, 0)}
    assert batches("delta_net") == {(2, rows, 0) for rows in (1, 3, 20)}
    assert batches("attention") == {(2, rows, depth) for rows in (1, 3, 20) for depth in (0, 70)}
    assert pick(run, "swiglu")[0]["calls_per_step"] == config["num_hidden_layers"] + 1


def test_bytes_and_flop_follow_from_the_config(whole, config):
    run, _ = whole

    n_weights = 2 * config["intermediate_size"] * config["hidden_size"]
    (swiglu,) = pick(run, "swiglu", rows=40)
    assert (swiglu["layer_bytes"], swiglu["flop"]) == (n_weights // 32 * 34, 2 * 40 * n_weights)
    (attention,) = pick(run, "attention", rows=3, depth=70)
    size = config["head_dim"]
    assert attention["layer_bytes"] == 2 * 73 * config["num_key_value_heads"] * size * 2 * 2
    assert attention["flop"] == 2 * (71 + 72 + 73) * config["num_attention_heads"] * size * 4
    (delta_net,) = pick(run, "delta_net", rows=20)
    state = config["linear_num_value_heads"] * config["linear_key_head_dim"] ** 2 * 4
    assert delta_net["layer_bytes"] == 2 * 2 * state


def test_rates_and_the_share_of_the_roofline_follow_from_the_samples(whole):
    run, _ = whole

    ceilings = run["ceilings"]
    for r in pick(run, "swiglu") + pick(run, "attention"):
        time = r["time"]
        seconds = statistics.median(time["samples_us"]) / 1e6
        assert len(time["samples_us"]) == 3
        assert time["flop_per_s"] == pytest.approx(r["flop"] / seconds)
        floors = {
            "memory": r["layer_bytes"] / ceilings["memory_bytes_per_s"],
            "cache": r["bytes"] / ceilings["cache_bytes_per_s"],
            "arithmetic": r["flop"]
            / ceilings["flop_per_s"]["int8" if r["type"] == "q8_0" else "float"],
        }
        assert time["roofline_share"] == pytest.approx(max(floors.values()) / seconds, rel=1e-3)
        assert time["bound"] == max(floors, key=floors.get)


def test_the_plot_has_a_mark_for_each_result_and_keeps_the_name_as_text(whole):
    run, svg = whole

    marks = [path for path in svg.iter(SVG + "path") if path.find(SVG + "title") is not None]
    assert len(marks) == sum(r["flop"] > 0 for r in run["results"])
    for mark in marks:
        x, y = map(float, re.match(r"M([-\d.]+) ([-\d.]+)", mark.get("d")).groups())
        assert 0 < x < int(svg.get("width"))
        assert 0 < y < int(svg.get("height"))
    assert svg.find(SVG + "text").text.endswith("/<b>&amp;\ufffdé")


@pytest.mark.parametrize(
    ("model", "words"), [("qwen2", ["--kv-type", "q8_0"]), ("qwen3_5.gguf", ["--draft", "none"])]
)
def test_other_families_pass_their_checks(pawl, tiny_models, model, words):
    words = [*words, "--rows", "2,17", "--depth", 40, "--samples", 1, *FAST]

    text = call(pawl, "bench", "kernels", tiny_models / model, *words).stdout

    assert "on a sample of its rows and outputs" in text
    assert re.search(r"^attention .* 1x17@40 default .*\d+% of \w+", text, re.MULTILINE)
    assert ("+bias" in text) == (model == "qwen2")


def test_filters_narrow_a_synthetic_models_cases(pawl):
    words = ["--synthetic", "qwen3.5-0.8b", "--quant", "q4_k", "--device", "reference", *FAST]
    filters = ["--op", "matmul_add,conv", "--layout", "q4_k", "--shape", "x2048,x6144"]

    run = call_json(pawl, "bench", "kernels", *words, *filters, "--rows", 1, "--samples", 1)

    assert [r["name"] for r in run["results"]] == ["matmul_add 1024x2048 q4_k 1 default"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--op", "matmul,mat"], '--op has "mat", but this model\'s ops are embed,rmsnorm,'),
        (["--layout", "q4_k"], '--layout has "q4_k", but this model\'s layouts are '),
        (["--variant", "best"], '--variant has "best", but this device\'s variants are default'),
        (["--op", "conv", "--shape", "77"], "the shapes of these ops are 4x512"),
        (["--rows", "1,,2"], '--rows must list whole numbers from 1 to 8192, not ""'),
        (["--rows", "1.5"], 'not "1.5"'),
        (["--depth", "-1"], "--depth must list whole numbers from 0"),
        (["--rows", 512, "--seqs", 17], "is more than the 8192 that a step may have"),
        (["--tuning", "table.json"], "--tuning has no effect on bench kernels"),
        (["--device", "reference", "--plot", "unused.svg"], "--plot needs times and ceilings"),
    ],
)
def test_a_wrong_call_is_explained(bench, words, message):
    assert message in error_of(*bench, *words, status=2)


def test_a_plot_that_cannot_be_written_fails_before_the_run(bench, tmp_path):
    message = error_of(*bench, *FAST, "--plot", tmp_path / "no" / "plot.svg", status=1)

    assert "cannot write the plot" in message


def test_compare_reads_a_saved_run_and_judges_each_case(bench, old, tmp_path):
    edited = copy.deepcopy(old)
    for result, us in zip(edited["results"], (1e9, 1e-6), strict=True):
        result["time"]["samples_us"] = [us] * 15
    words = [*bench, *NORM, "--rows", "1,2,3", "--compare", saved(tmp_path, edited)]

    run, text = call_json(*words), call(*words).stdout

    assert [r["change"]["verdict"] for r in run["results"]] == ["faster", "slower", "new"]
    assert [line.split()[-1] for line in text.splitlines()[-3:]] == ["faster", "slower", "new"]


def test_the_first_version_of_the_format_still_opens(bench):
    result = call(*bench, *NORM, "--compare", ROOT / "tests/data/bench_kernels_v1.json", "--json")

    assert [r["change"]["old_median_us"] > 0 for r in json.loads(result.stdout)["results"]] == [
        True
    ] * 2
    assert "from another device" in result.stderr


def first_time(run, **members):
    return run | {"results": [run["results"][0] | {"time": members}]}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda _: "", "is empty"),
        (lambda run: json.dumps(run)[:-9], "line 1"),
        (lambda run: [run], "not the output of `pawl bench kernels --json`"),
        (lambda run: run | {"format": "bench model"}, "not the output of"),
        (lambda run: run | {"format_version": 2}, "format_version 2, and this pawl reads up to 1"),
        (lambda run: run | {"results": []}, "it lists no results"),
        (lambda run: run | {"results": run["results"] * 2}, "results[2]: an earlier result has"),
        (lambda run: run | {"ceilings": {}}, "the ceiling memory_bytes_per_s"),
        (lambda run: first_time(run, samples_us=[1, "2"]), "results[0]: time.samples_us[1]"),
        (lambda run: first_time(run, samples_us=[1] * 201), "from 1 to 200 times"),
    ],
)
def test_a_bad_file_to_compare_with_is_explained(bench, old, tmp_path, edit, message):
    path = saved(tmp_path, edit(old))

    error = error_of(*bench, *NORM, "--compare", path, status=2)

    assert message in error
    assert str(path) in error


def test_the_simulator_gives_counters_and_no_times(bench, gpusim, old, tmp_path):
    words = [*bench, "--device", "cuda", "--quant", "q8_0", "--variant", "default"]
    words += ["--op", "swiglu,delta_net", "--rows", 2]

    run = call_json(*words, env=gpusim)

    assert [r["time"] for r in run["results"]] == [None, None]
    swiglu, delta_net = run["results"]
    assert swiglu["counters"]["mmas"] > 0
    assert swiglu["counters"]["read_bytes"] >= swiglu["layer_bytes"]
    assert 0.4 < delta_net["counters"]["written_bytes"] / delta_net["layer_bytes"] < 0.6
    swiglu["counters"]["mmas"] += 1
    own_log = gpusim | {"GPUSIM_LOG": str(tmp_path / "log")}
    lines = call(*words, "--compare", saved(tmp_path, run), env=own_log).stdout.splitlines()
    assert re.search(r"changed, mmas \d+ to \d+$", lines[-2])
    assert lines[-1].endswith(" same")
    refusal = error_of(*words, "--compare", saved(tmp_path, old), env=gpusim, status=2)
    assert "has times, and this run would have the simulator's counters" in refusal
