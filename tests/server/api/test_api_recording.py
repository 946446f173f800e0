"""`pawl serve` with --record, --timeline and --policy, and a replay of what it has recorded."""

import json
import resource
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from command_line import call_json, error_of
from dialects import MESSAGES, RESPONSES
from serving import Response, Server, wait_until

ROOT = Path(__file__).resolve().parents[3]
PATH, CHAT = "/v1/completions", "/v1/chat/completions"
STORY = "Once upon a time there was a brave otter who lived near the harbor. " * 4
SAID = [{"role": "user", "content": "Count from 3 to 9."}]
ROUTES = {
    PATH: {"prompt": "Count", "max_tokens": 2},
    CHAT: {"messages": SAID, "max_tokens": 2},
    RESPONSES: {"input": SAID, "max_output_tokens": 2},
    MESSAGES: {"messages": SAID, "max_tokens": 2},
}
TARGETS = {"first_token_target_ms": 1500, "gap_target_ms": 40.5, "priority": 3}
FAIR = ("--policy", "fair", "--max-batch", 1, "--context", 1 << 18)

PLUG_IN = """
#include <pawl_policy.h>

static bool is_younger(const struct pawl_plan *p, const struct pawl_job *a,
                       const struct pawl_job *b) {
    return a->id > b->id;
}

static void plan(struct pawl_plan *p) {
    pawl_plan_replies(p);
    pawl_plan_prompts(p, 5, NULL, is_younger);
    if (FAULTY && p->n_decoding) pawl_plan_run(p, p->running, -1);
}

const struct pawl_policy pawl_policy_entry = {.version = VERSION, .name = "fives", .plan = plan};
"""


@pytest.fixture(scope="module")
def model(tiny_models) -> Path:
    return tiny_models / "trained"


@pytest.fixture(scope="module")
def serve(pawl, model):
    return lambda *flags, **options: Server(pawl, model, "--threads", 1, *flags, **options)


@pytest.fixture
def plug_in(tmp_path):
    def build(version="PAWL_POLICY_VERSION", faulty=0) -> Path:
        path = tmp_path / "fives.so"
        flags = ["-shared", "-fPIC", "-I", ROOT / "runtime", f"-DVERSION={version}"]
        command = ["cc", *flags, f"-DFAULTY={faulty}", "-x", "c", "-", "-o", path]
        subprocess.run(command, input=PLUG_IN, text=True, check=True)
        return path

    return build


def greedy(prompt, max_tokens=20):
    return {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}


def lines_of(path: Path) -> list[dict]:
    """Those that are whole, after the header."""
    header, *lines, _ = path.read_text().split("\n")
    assert json.loads(header) == {"format": "pawl trace", "format_version": 1, "block_tokens": 16}
    return [json.loads(line) for line in lines]


def answer(server: Server, path: str, body: dict, headers=None) -> dict:
    response = server.request("POST", path, body, headers)
    assert response.status == 200, response.body
    return response.json()


def flood(server: Server, senders: list[tuple[dict, dict]], while_queued=lambda: None) -> None:
    """The first sender holds the only place until each of the others has queued a request. Their
    prompts have 101, 102, ... tokens."""
    (fields, headers), *others = senders
    with ExitStack() as stack:
        with server.occupied(greedy([9], -1) | fields, headers):
            queued = []
            for n, (fields, headers) in enumerate(others, 1):
                body = greedy([n] * (100 + n), 2) | fields
                queued.append(stack.enter_context(server.send("POST", PATH, body, headers)))
                wait_until(lambda n=n: server.get("/health")["waiting"] == n, "it is queued")
            while_queued()
        assert [Response.read(sock).status for sock in queued] == [200] * len(others)


def order_of_flood(lines: list[dict]) -> list[int]:
    return [line["input_length"] - 100 for line in lines if 100 < line["input_length"] < 110]


def shape(path: Path) -> SimpleNamespace:
    """Checks what every timeline keeps to, and returns its tracks, steps and requests' phases."""
    events = json.loads(path.read_text())
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks, phases = defaultdict(list), defaultdict(list)
    for e in sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"]):
        tracks[names[e["tid"]]].append(e)
        if "request" in e["args"]:
            phases[e["args"]["request"]].append(e)
    for slices in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))
    for slices in phases.values():
        assert all(abs(a["ts"] + a["dur"] - b["ts"]) <= 5 for a, b in pairwise(slices))
        assert ["end" in e["args"] for e in slices] == [False] * (len(slices) - 1) + [True]
    return SimpleNamespace(
        tracks=set(tracks),
        steps=tracks["engine"],
        phases=[phases[request] for request in sorted(phases)],
        kinds={(e["ph"], e["name"], *e["args"]) for e in events},
    )


# ---- A day's traffic ----


@pytest.fixture(scope="module")
def day(serve, tmp_path_factory) -> SimpleNamespace:
    """Four requests on one story, one after the other, and a clean stop."""
    folder = tmp_path_factory.mktemp("day")
    trace, timeline = folder / "trace.jsonl", folder / "timeline.json"
    with serve("--record", trace, "--timeline", timeline, "--draft", "none") as server:
        story = server.post("/tokenize", {"prompt": STORY})["tokens"]
        first = server.post(PATH, greedy(story, 40) | {"user": "Secret Name"})
        told = server.post("/tokenize", {"prompt": STORY + first["choices"][0]["text"]})["tokens"]
        bodies = [greedy(told), greedy(story[:40] + [7] * 30), greedy(story) | {"cache_salt": "s"}]
        replies = [first, *(server.post(PATH, body) for body in bodies)]
        log = server.log()
    return SimpleNamespace(**locals(), lines=lines_of(trace))


def test_a_line_agrees_with_what_the_client_was_told(day):
    assert len(day.lines) == 4
    for line, reply in zip(day.lines, day.replies, strict=True):
        usage, timings = reply["usage"], reply["timings"]
        assert line["input_length"] == usage["prompt_tokens"]
        assert line["output_length"] == usage["completion_tokens"] == line["max_tokens"]
        assert line["cached_tokens"] == usage["prompt_tokens_details"]["cached_tokens"]
        assert len(line["hash_ids"]) == usage["total_tokens"] // 16
        assert line["end"] == "length"
        assert line["first_token_ms"] > timings["queue_ms"] + timings["prompt_ms"] - 0.01
        decode_ms = line["last_token_ms"] - line["first_token_ms"]
        assert decode_ms == pytest.approx(timings["predicted_ms"], abs=0.01)
    assert all(a["timestamp"] + a["last_token_ms"] < b["timestamp"] for a, b in pairwise(day.lines))


def test_the_files_hold_no_text_and_no_token(day):
    figures = "timestamp input_length output_length priority max_tokens cached_tokens"
    figures += " first_token_ms last_token_ms"

    for line in day.lines:
        assert set(line) == {*figures.split(), "hash_ids", "client", "end"}
        assert all(isinstance(line[name], int | float) for name in figures.split())
        assert all(1 << 20 < id < 1 << 53 for id in [*line["hash_ids"], line["client"]])
    for text in day.trace.read_text(), day.timeline.read_text(), day.log:
        assert not any(word in text for word in ["otter", "harbor", "Secret"])


def test_equal_prefixes_have_equal_ids_within_one_recording(day, serve, tmp_path):
    with serve("--record", tmp_path / "again") as server:
        server.post(PATH, greedy(day.story) | {"user": "Secret Name"})
    first, next_turn, branch, salted = (line["hash_ids"] for line in day.lines)
    (again,) = lines_of(tmp_path / "again")

    assert len(first) > len(day.story) // 16, "the reply is hashed too"
    assert next_turn[: len(first)] == first
    assert set(branch) & set(first) == set(first[:2])
    assert not set(first) & {*salted, *again["hash_ids"]}
    assert again["client"] != day.lines[0]["client"]


def test_a_recording_replays_into_a_timeline_of_the_same_shape(day, pawl, tmp_path):
    flags = ["--policy", "cache-aware", "--concurrency", 1, "--draft", "none"]

    result = call_json(pawl, "replay", day.trace, *flags, "--timeline", tmp_path / "t.json")

    (run,) = result["runs"]
    live, replayed = shape(day.timeline), shape(tmp_path / "t.json")
    assert (result["trace"]["format"], result["trace"]["clients"]) == ("pawl", 2)
    assert (run["requests"]["completed"], run["tokens"]["reply"]) == (4, 100)
    assert run["tokens"]["cached"] > len(day.story)
    assert live.tracks == replayed.tracks == {"engine", "place 01", "queue 01"}
    assert live.kinds == replayed.kinds
    for timeline in live, replayed:
        assert sum(step["args"]["emitted"] for step in timeline.steps) == 100
        for (queued, prompt, reply), line in zip(timeline.phases, day.lines, strict=True):
            assert [e["name"] for e in (queued, prompt, reply)] == ["queued", "prompt", "reply"]
            assert prompt["args"]["restored"] + prompt["args"]["computed"] == line["input_length"]
            assert reply["args"]["reply_tokens"] == line["output_length"]
    for (queued, *_), line in zip(live.phases, day.lines, strict=True):
        assert queued["ts"] == pytest.approx(1e3 * line["timestamp"], abs=2), "one clock"


# ---- Files ----


@pytest.mark.parametrize("flag", ["--record", "--timeline"])
def test_a_bad_name_is_refused_before_the_load_and_nothing_is_lost(pawl, tmp_path, flag):
    words, old = ["serve", tmp_path / "no-model", "--port", 0, flag], tmp_path / "old"
    old.write_text("mine")

    assert f"{flag}: {old} exists" in error_of(pawl, *words, old, status=2)
    assert f"cannot write {old}/new" in error_of(pawl, *words, old / "new", status=1)
    assert "no-model" in error_of(pawl, *words, tmp_path / "new", status=1)

    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "mine")


def test_one_file_under_two_names_is_refused_before_the_load(pawl, tmp_path):
    flags = ["--port", 0, "--record", tmp_path / "new", "--timeline", f"{tmp_path}/./new"]

    assert "both name" in error_of(pawl, "serve", tmp_path / "no-model", *flags, status=2)


def test_both_files_are_usable_after_kill_9(serve, tmp_path):
    trace, timeline = tmp_path / "trace", tmp_path / "timeline"
    with serve("--record", trace, "--timeline", timeline, exit_status=-9) as server:
        server.post(PATH, greedy(STORY))
        wait_until(lambda: lines_of(trace), "the line is written")
        wait_until(lambda: '"running":0,"waiting":0}}\n' in timeline.read_text(), "so is the end")
        server.stop(signal.SIGKILL)

    assert [e["name"] for e in shape(timeline).phases[0]] == ["queued", "prompt", "reply"]
    assert [line["output_length"] for line in lines_of(trace)] == [20]


def test_a_full_disk_is_warned_of_once_and_serving_goes_on(serve, tmp_path):
    trace, timeline, most_bytes = tmp_path / "trace", tmp_path / "timeline", 8000
    with serve("--record", trace, "--timeline", timeline) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        server.post(PATH, greedy(STORY, 2) | {"n": 60})
        wait_until(lambda: server.log().count("nothing more is added") == 2, "both are full")

        assert server.post(PATH, greedy(STORY, 2))["usage"]["completion_tokens"] == 2

        assert server.stop() == 0
        for path in trace, timeline:
            assert server.log().count(f"warning: cannot write {path}: File too large") == 1
    assert 0 < len(lines_of(trace)) < 60 and trace.read_text().endswith("}\n")
    assert len(json.loads(timeline.read_text())) > 10


# ---- Clients ----


def test_a_client_is_its_user_on_every_route_with_its_targets(serve, tmp_path):
    names = [{"user": "ann"}, {"user": "bob", "safety_identifier": "ann"}, {"user": "bob"}]
    requests = [(path, fields) for path in ROUTES for fields in names]
    requests += [(MESSAGES, {"metadata": {"user_id": name}}) for name in ("ann", "bob")]
    requests += [(CHAT, fields) for fields in ({}, {"user": ""}, {"user": None}, {"user": 7})]
    key = {"x-api-key": "only"}
    with serve("--record", tmp_path / "trace", *["--api-key", "only"] * 2) as server:
        for path, fields in requests:
            answer(server, path, ROUTES[path] | TARGETS | fields, key)
        refusal = server.request("POST", PATH, greedy("a") | {"gap_target_ms": -1}, key)
        assert "the policy cache-aware, with clients told apart by user\n" in server.log()

    lines = lines_of(tmp_path / "trace")
    clients = [line["client"] for line in lines]
    ann, bob, nobody, seven = dict.fromkeys(clients)
    assert clients == [ann, ann, bob] * 4 + [ann, bob, nobody, nobody, nobody, seven]
    assert all(line.items() >= TARGETS.items() for line in lines)
    assert (refusal.status, refusal.json()["error"]["param"]) == (400, "gap_target_ms")


def test_fair_lets_another_user_pass_a_flood(serve, tmp_path):
    trace, timeline = tmp_path / "trace", tmp_path / "timeline"
    with serve(*FAIR, "--max-queue", 4, "--record", trace, "--timeline", timeline) as server:

        def be_refused() -> None:
            assert server.request("POST", PATH, greedy([5] * 33)).status == 429

        flood(server, [({"user": name}, {}) for name in "aaaab"], be_refused)

    refused, cancelled, *rest = lines_of(trace)
    assert order_of_flood(rest).index(4) < 2
    assert (refused["end"], refused["output_length"], len(refused["hash_ids"])) == ("busy", 0, 2)
    assert cancelled["end"] == "cancelled"
    ends = [phases[-1]["args"]["end"] for phases in shape(timeline).phases]
    assert ends == ["cancelled", *["length"] * 4, "busy"]


def test_among_keys_fair_goes_by_key_and_invented_users_gain_nothing(serve, tmp_path):
    greedy_key, modest_key, trace = "sk-flooding", "sk-waiting", tmp_path / "trace"
    spellings = [{"x-api-key": greedy_key}, {"Authorization": f"Bearer {greedy_key}"}]
    senders = [({"user": f"u{i}"}, spellings[i % 2]) for i in range(4)]
    senders += [({"user": "u0"}, {"Authorization": "Bearer wrong", "x-api-key": modest_key})]
    keys = ["--api-key", greedy_key, "--api-key", modest_key]
    with serve(*FAIR, *keys, "--record", trace) as server:
        flood(server, senders)
        for path, body in ROUTES.items():
            answer(server, path, body | {"user": "u9"}, {"x-api-key": modest_key})
        log = server.log()

    lines = lines_of(trace)
    assert order_of_flood(lines).index(4) < 2
    (modest,) = (line["client"] for line in lines if line["input_length"] == 104)
    assert [line["client"] for line in lines[5:]] == [modest] * 4
    assert [line["client"] for line in lines].count(lines[0]["client"]) == 4
    assert "the policy fair, with clients told apart by API key\n" in log
    assert "sk-" not in log + trace.read_text()


# ---- Plug-ins ----


def texts(server: Server) -> list:
    body = greedy([STORY[:60], "Long ago a", STORY[:99]], 12) | {"temperature": 1, "seed": 5}
    choices = server.post(PATH, body | {"logprobs": 0})["choices"]
    return [(choice["text"], choice["logprobs"]["token_logprobs"]) for choice in choices]


@pytest.fixture(scope="module")
def usual_texts(serve) -> list:
    with serve() as server:
        return texts(server)


def test_a_plug_in_plans_the_steps_and_changes_no_token(serve, plug_in, usual_texts, tmp_path):
    path = plug_in()
    with serve("--policy", path, "--timeline", tmp_path / "timeline") as server:
        assert texts(server) == usual_texts
        assert server.metrics()["pawl:policy_fault"] == 0
        assert f"scheduling by the policy {path}," in server.log()

    steps = shape(tmp_path / "timeline").steps
    assert max(step["args"].get("chunk_tokens", 0) for step in steps) == 5


def test_an_invalid_plan_is_named_once_and_every_request_is_answered(serve, plug_in, usual_texts):
    with serve("--policy", plug_in(faulty=1)) as server:
        assert texts(server) == texts(server) == usual_texts
        assert server.metrics()["pawl:policy_fault"] == 1
        assert server.log().count("warning: the policy fives made an invalid plan") == 1


def test_a_plug_in_of_another_version_is_named_at_start(pawl, model, plug_in):
    path = plug_in(version=99)

    message = error_of(pawl, "serve", model, "--port", 0, "--policy", path, status=2)

    assert str(path) in message and "version 99" in message
