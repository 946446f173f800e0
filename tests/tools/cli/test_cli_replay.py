"""`pawl replay`: its lists, its three forms of results, and what it refuses."""

import itertools
import json
import os
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from command_line import call, call_json, error_of

ROOT = Path(__file__).resolve().parents[3]
SMALL = ["--synthetic", "qwen3.5-0.8b", "--memory", "3G", "--context", 4096, "--max-batch", 4]
WORKLOAD = ["--rate", 200, "--requests", 40, "--turns", 2, "--clients", 3, "--length-spread", 0.5]
WORKLOAD += ["--prefix-tokens", 256, "--prompt-tokens", 64, "--reply-tokens", 16]
SWEEP = ["--policy", "fcfs,fair", "--load", "2,0.1,1", "--replicas", "1,2"]
SWEEP += ["--routing", "cache-aware", "--max-first-token-ms", 20, *SMALL, *WORKLOAD]
HOSTILE = '<img src=x onerror="alert(1)">&amp;\x1b[2J'

PLUG_IN = r"""
#include "pawl_policy.h"

struct state { double wrong; };

static void plan(struct pawl_plan *p) {
    pawl_plan_replies(p);
    if (((struct state *)p->state)->wrong && p->running) pawl_plan_run(p, p->running, -1);
    pawl_plan_prompts(p, p->chunk, NULL, NULL);
}

static const struct pawl_policy_parameter parameters[] = {
    {"wrong", 0, 0, 0, 1, "</dd><script>\033[2J"}, {"<b>\xff", 0, 0, 0, 1, "more"}, {0}};

const struct pawl_policy pawl_policy_entry = {
    PAWL_POLICY_VERSION, "mine", "</dd><script>\033[2J\xff", sizeof(struct state), parameters, plan
};
"""


def write_trace(path, n_requests=12):
    rows = [
        {"timestamp": 50 * i, "input_length": 600 + i, "output_length": 8, "hash_ids": [0, i + 1]}
        for i in range(n_requests)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "trace.jsonl")


@pytest.fixture(scope="module")
def plug_in(tmp_path_factory):
    path = tmp_path_factory.mktemp("plug-in") / "<i>a,b&.so"
    command = ["cc", "-shared", "-fPIC", "-I", ROOT / "runtime", "-x", "c", "-", "-o", path]
    call(*command, stdin=PLUG_IN.encode())
    return path


@pytest.fixture(scope="module")
def sweep(pawl, tmp_path_factory):
    """The JSON and the page of one study, on one thread."""
    page = tmp_path_factory.mktemp("sweep") / "report.html"
    result = call(pawl, "replay", *SWEEP, "--threads", 1, "--json", "--html", page)
    return result.stdout, page.read_text()


def section(page, title):
    (found,) = [d for d in ET.fromstring(page).iter("details") if d.findtext("summary") == title]
    return found


def test_by_default_every_policy_runs_on_a_data_sheet(pawl, trace):
    result = call_json(pawl, "replay", trace, "--requests", 10)

    listed = call_json(pawl, "replay", "--list-policies")["policies"]
    assert [run["policy"] for run in result["runs"]] == [policy["name"] for policy in listed]
    assert len(listed) == 7
    assert (result["format"], result["format_version"], result["simulated"]) == ("replay", 1, True)
    assert result["cost_model"]["source"] == "data sheet"
    assert result["trace"] == {
        "path": str(trace),
        "workload": None,
        "format": "mooncake",
        "requests": 10,
        "skipped": 0,
        "clients": 1,
        "prompt_tokens": 6045,
        "reply_tokens": 80,
        "duration_s": 0.45,
    }
    for run in result["runs"]:
        assert run["requests"]["completed"] == 10
        assert run["total_tokens_per_s"] == pytest.approx(6125 / run["elapsed_s"])
        assert run["hit_rate"] == run["tokens"]["cached"] / 6045 > 0.5
        assert (run["clients"], run["fairness"]) == (None, None)


def test_the_output_is_the_same_on_any_threads_and_in_any_locale(pawl, sweep, tmp_path):
    page = tmp_path / "report.html"
    env = {"LC_ALL": "de_DE.UTF-8", "TZ": "Asia/Tokyo"}

    result = call(pawl, "replay", *SWEEP, "--threads", 5, "--json", "--html", page, env=env)

    assert (result.stdout, page.read_text()) == sweep
    assert len(re.findall(r"^pawl: \d+ of 12: replayed ", result.stderr, re.MULTILINE)) == 12


def test_a_sweep_has_each_combination_as_it_would_be_alone(pawl, sweep):
    runs = json.loads(sweep[0])["runs"]
    one = ["--policy", "fair", "--load", 0.1, "--replicas", 2]

    alone = call_json(pawl, "replay", *one, *SWEEP[6:])

    keys = [(run["replicas"], run["load"], run["policy"]) for run in runs]
    assert keys == list(itertools.product([1, 2], [2, 0.1, 1], ["fcfs", "fair"]))
    assert alone["runs"] == [runs[keys.index((2, 0.1, "fair"))]]
    waits = {key: run["first_token_ms"]["mean"] for key, run in zip(keys, runs, strict=True)}
    assert waits[1, 2, "fcfs"] > max(waits[1, 0.1, "fcfs"], waits[2, 2, "fcfs"])
    for run in runs:
        assert sum(client["tokens"]["reply"] for client in run["clients"]) == run["tokens"]["reply"]


def test_the_tables_fit_a_terminal_and_agree_with_the_json(pawl, sweep):
    run = json.loads(sweep[0])["runs"][3]

    text = call(pawl, "replay", *SWEEP).stdout

    head, rest = text.split("\nThroughput\n")
    assert all(words in head for words in ["Simulated", "generated", "data sheet", "within 20 ms"])
    assert max(map(len, text.splitlines())) <= 100
    rates, times, engine, *clients = re.findall(r"^fair +1 +0\.1 (.*)", rest, re.MULTILINE)
    wanted = [run["requests_per_s"], run["good_requests_per_s"], 2.5 * run["requests"]["good"]]
    wanted += [run["reply_tokens_per_s"], run["total_tokens_per_s"], 40, 0, 0]
    wanted += [run["first_token_ms"][p] for p in ["p50", "p90", "p99"]]
    wanted += [run["token_gap_ms"]["p50"], run["token_gap_ms"]["p99"]]
    wanted += [run["chunk_gap_ms"]["p99"], run["chunk_gap_ms"]["max"]]
    wanted += [run["latency_ms"]["p50"], run["latency_ms"]["p99"]]
    wanted += [100 * run["hit_rate"], run["preemptions"], 100 * run["draft_acceptance"]]
    wanted += [100 * run["utilisation"], run["fairness"]]
    shown = [float(cell) for cell in f"{rates} {times} {engine}".split()]
    assert shown == pytest.approx(wanted, rel=0.006)  # three digits
    done = [[str(c["client"]), str(c["requests"]["completed"])] for c in run["clients"]]
    assert [row.split()[:2] for row in clients] == done


@pytest.mark.parametrize(
    ("title", "key", "other"),
    [
        ("Against the load, on 2 replicas", "load", {"replicas": 2}),
        ("Against the number of replicas, at load 1", "replicas", {"load": 1}),
    ],
)
def test_a_plot_read_by_its_axis_gives_the_figures(sweep, title, key, other):
    runs = [run for run in json.loads(sweep[0])["runs"] if run | other == run]
    goodput = section(sweep[1], title).find(".//figure/svg")

    ticks = [text for text in goodput.iter("text") if text.get("text-anchor") == "end"]
    zero, top = (float(tick.get("y")) - 4 for tick in (ticks[0], ticks[-1]))
    most = float(ticks[-1].text)
    assert [line.findtext("title") for line in goodput.iter("g")] == ["fcfs", "fair"]
    for line in goodput.iter("g"):
        read = [most * (zero - float(c.get("cy"))) / (zero - top) for c in line.iter("circle")]
        own = sorted(
            (r for r in runs if r["policy"] == line.findtext("title")), key=lambda r: r[key]
        )
        assert read == pytest.approx([r["good_requests_per_s"] for r in own], abs=most / 1000)


def test_the_page_is_complete_by_itself_and_its_lines_are_short(sweep):
    root = ET.fromstring(sweep[1])

    assert len(list(root.iter("figure"))) == 6 * (2 + 3 + 6)
    assert max(len(line.get("points").split()) for line in root.iter("polyline")) == 101
    assert not re.search(r"src=|href=|url\(|@import|<script|\bnan\b|\binf\b", sweep[1])


def test_policies_come_in_lists_with_their_parameters(pawl):
    words = ["fcfs,edf:first_token_ms=5,gap_ms=7,edf:gap_ms=9, wave", "--policy", "all"]

    listed = call_json(pawl, "replay", "--list-policies", "--policy", *words)["policies"]
    text = call(pawl, "replay", "--list-policies", "--policy", "edf:gap_ms=9").stdout

    given = [policy["policy"] for policy in listed]
    assert given[:4] == ["fcfs", "edf:first_token_ms=5,gap_ms=7", "edf:gap_ms=9", "wave"]
    assert len(given) == len(set(given)) == 9
    assert [parameter["value"] for parameter in listed[1]["parameters"][:2]] == [5, 7]
    assert re.search(r"^    gap_ms=9 \(.+ to .+\): \w", text, re.MULTILINE)


def test_the_engine_flags_reach_the_engine(pawl, trace):
    flags = ["--context", 610, "--max-batch", 1, "--chunk", 64, "--max-queue", 2]
    flags += ["--no-prefix-cache", "--draft", "none", "--policy", "fcfs", "--load", 1000]

    result = call(pawl, "replay", trace, *flags, "--json")

    (run,) = json.loads(result.stdout)["runs"]
    assert run["requests"]["too_long"] == 2
    assert run["requests"]["completed"] == 10 - run["requests"]["refused"] <= 3
    assert run["steps"] >= run["requests"]["completed"] * 600 / 64
    assert (run["tokens"]["cached"], run["drafts"], run["draft_acceptance"]) == (0, 0, None)
    assert "2 of 12 prompts are too long for the context of 610 tokens" in result.stderr


@pytest.mark.parametrize("acceptance", [0, 1])
def test_drafts_are_as_right_as_they_are_said_to_be(pawl, trace, acceptance):
    flags = ["--policy", "fcfs", "--draft-depth", 2, "--acceptance", acceptance]

    result = call_json(pawl, "replay", trace, *SMALL, *flags)

    assert result["engine"]["acceptance"] == result["runs"][0]["draft_acceptance"] == acceptance


def test_a_run_in_which_nothing_fits_is_still_reported(pawl, trace, tmp_path):
    flags = ["--policy", "fcfs", "--context", 64, "--load", "1,2", "--html", tmp_path / "r.html"]

    text = call(pawl, "replay", trace, *flags).stdout

    assert re.search(r"^fcfs +2( +-){9}$", text, re.MULTILINE)
    assert not re.search(r"\b(nan|inf)\b", text + (tmp_path / "r.html").read_text())


def test_a_timeline_has_each_replica_of_each_run(pawl, trace, tmp_path):
    flags = [trace, *SMALL, "--policy", "fcfs,wave", "--replicas", "1,2", "--json"]

    result = call(pawl, "replay", *flags, "--timeline", tmp_path / "t.json")

    events = json.loads((tmp_path / "t.json").read_text())
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert len(set(names)) >= 6
    assert {"wave at load 1 on 1 replica", "wave at load 1 on 2 replicas: 1"} <= set(names)
    assert result.stdout == call(pawl, "replay", *flags).stdout


def test_text_from_users_and_plug_ins_stays_text(pawl, plug_in, tmp_path):
    trace, page = write_trace(tmp_path / (HOSTILE + os.fsdecode(b"\xff"))), tmp_path / "r.html"
    words = ["replay", trace, *SMALL, "--policy", f"{plug_in}:wrong=0,fcfs"]

    table, result = call(pawl, *words, "--html", page), call_json(pawl, *words)
    listed = call(pawl, "replay", "--list-policies", "--policy", plug_in).stdout

    assert "\x1b" not in table.stdout + table.stderr + listed + page.read_text()
    assert result["trace"]["path"] == str(tmp_path / HOSTILE) + "\ufffd"
    assert result["runs"][0]["parameters"] == {"wrong": 0, "<b>\ufffd": 0}
    root = ET.fromstring(page.read_text())
    assert not {"img", "script", "b", "i"} & {element.tag for element in root.iter()}
    shown = "".join(root.itertext())
    assert all(text in shown for text in [HOSTILE[:-4], "</dd><script>", f"{plug_in}:wrong=0"])


def test_clients_go_by_the_names_that_the_trace_gives_them(pawl, tmp_path):
    trace, page = tmp_path / "trace.csv", tmp_path / "r.html"
    names = ["1", "0", "", "Zoë", "<b>\x1b[2J"]
    rows = "".join(f"{i},20,{i + 1},{name}\n" for i, name in enumerate(names))
    trace.write_text("timestamp,input_length,output_length,client\n" + rows)
    words = ["replay", trace, *SMALL, "--policy", "fair"]

    text, result = call(pawl, *words, "--html", page).stdout, call_json(pawl, *words)

    replies = {c["name"]: c["tokens"]["reply"] for c in result["runs"][0]["clients"]}
    assert replies == {name or None: i + 1 for i, name in enumerate(names)}
    shown, lines = ["1", "0", "-", "Zoë", "<b> [2J"], text.splitlines()[-len(names) :]
    assert [re.split("  +", line)[1] for line in lines] == shown
    assert len(set(map(len, lines))) == 1
    table = section(page.read_text(), "Clients, with times in ms").find(".//tbody")
    assert [row[1].text for row in table] == shown


def test_an_invalid_plan_names_the_first_run_that_made_one(pawl, plug_in, trace, tmp_path):
    page = tmp_path / "r.html"
    page.write_text("older")
    flags = ["--policy", f"fcfs,{plug_in.parent}/link.so:wrong=1", "--load", "3,1,2"]
    (plug_in.parent / "link.so").symlink_to(plug_in)

    message = error_of(
        pawl, "replay", trace, *SMALL, *flags, "--threads", 6, "--html", page, status=1
    )

    assert re.search(r"link.so:wrong=1 at load 3 on 1 replica: at [\d.]+ s.*-1 tokens", message)
    assert page.read_text() == "older"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("none --policy fcfs,fiar", 'not "fiar"'),
        ("none --policy fcfs,", 'not ""'),
        ("none --policy edf:gap=1", 'has no parameter "gap"'),
        ("none --policy ./none.so", "cannot load the policy ./none.so"),
        ("none --load 1,fast", "--load must be a number, not fast"),
        ("none --load 0", "--load must be from"),
        ("none --load 1,,2", "--load has an empty item"),
        ("none --replicas 1.5", "--replicas must be a whole number"),
        ("none --replicas " + ",".join(map(str, range(1, 34))), "may list at most 32 values"),
        ("none --replicas 2 --routing random", "--routing must be round-robin or cache-aware"),
        ("none --routing cache-aware", "--routing has no effect without --replicas"),
        ("none --timeline out --threads 2", "--threads has no effect with --timeline"),
        ("none --device cuda", "replay has no flag --device"),
        ("none --rate 2", "--rate is for a generated workload"),
        ("none --seed 2", "--seed has no effect with a TRACE"),
        ("--load 2", "--load has no effect without a TRACE or --rate"),
        ("none --cost none.json --sheet h100", "--sheet has no effect with --cost"),
        ("none --model none --synthetic none", "--synthetic has no effect with --model"),
        ("none --draft suffix", "--draft must be auto or none"),
        ("none --draft none --acceptance 0.5", "--acceptance has no effect with --draft none"),
        (
            "--synthetic llama3.2-1b --draft-depth 2",
            "--draft-depth has no effect without a drafter",
        ),
        ("--list-policies --load 2", "--load has no effect with --list-policies"),
        ("none --html out --timeline ./out", "--html out would overwrite the timeline"),
    ],
)
def test_a_wrong_call_is_explained_before_the_trace_is_read(pawl, line, message):
    assert message in error_of(pawl, "replay", *line.split(), status=2)


def test_a_model_that_does_not_fit_gets_advice_that_a_replay_can_take(pawl):
    small = ["replay", "--requests", 2, "--sheet", "h100,memory=10G"]

    assert "try a larger --memory, --quant" in error_of(pawl, *small, status=1)
    call(pawl, *small, "--memory", "40G")


@pytest.mark.parametrize("flag", ["--html", "--timeline"])
def test_an_output_destroys_no_input(pawl, trace, tmp_path, flag):
    before = trace.read_bytes()
    link = tmp_path / "link.html"
    link.symlink_to(trace)

    assert "overwrite the trace" in error_of(pawl, "replay", trace, flag, link, status=2)
    assert "the cost model" in error_of(pawl, "replay", "--cost", trace, flag, link, status=2)
    assert str(trace) in error_of(pawl, "replay", flag, trace, status=2)  # as if it were a switch

    assert trace.read_bytes() == before


@pytest.mark.parametrize("flag", ["--html", "--timeline"])
def test_an_output_is_checked_first_and_replaced_whole(pawl, trace, tmp_path, flag):
    out, older = tmp_path / "out", tmp_path / "older"
    words = ["replay", trace, *SMALL, "--policy"]
    call(pawl, *words, "fcfs", flag, out)
    older.hardlink_to(out)

    call(pawl, *words, "wave", flag, out)
    failed = call(pawl, *words, "wave", flag, tmp_path / "no" / "out", status=1)

    assert ("wave" in out.read_text(), "wave" in older.read_text()) == (True, False)
    assert failed.stderr.startswith("pawl: error: ")
    assert f"cannot write {tmp_path}/no/out" in failed.stderr
    assert sorted(tmp_path.iterdir()) == [older, out, trace]
