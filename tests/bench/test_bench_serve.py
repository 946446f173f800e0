"""`pawl bench serve`, against a mock and against `pawl serve`. A time is held only to a lower
bound that the mock's pauses guarantee, or to another figure of the same report."""

import json
import re
import signal
import socket
import subprocess
import threading
from collections import Counter

import pytest

from command_line import TIMEOUT_S, call, call_json, error_of
from mock_openai import CUT, DONE, MockOpenAI, Plain, delta, event, stream, usage
from serving import Server, trace_lines, wait_until

FOREVER = 3600.0  # a pause that ends when the mock closes
SMALL = ["--warm-up", 0, "--prompt-tokens", 4]


@pytest.fixture(scope="module")
def has_libcurl(pawl):
    return b"curl_multi_init" in pawl.read_bytes()


@pytest.fixture
def serve(pawl, has_libcurl):
    """How each command line starts."""
    if not has_libcurl:
        pytest.skip("pawl was built without libcurl")
    return [pawl, "bench", "serve"]


@pytest.fixture
def mock():
    with MockOpenAI() as server:
        yield server


@pytest.fixture
def bench(serve, mock):
    def run(n_requests, *flags, **options):
        return call_json(*serve, mock.url, *SMALL, "--requests", n_requests, *flags, **options)

    return run


def texts(body):
    return [message["content"] for message in body["messages"]]


def test_a_build_without_libcurl_says_what_it_lacks(pawl, has_libcurl, mock):
    result = call(pawl, "bench", "serve", mock.url, "--requests", 1, status=0 if has_libcurl else 1)

    assert ("install libcurl's development package" in result.stderr) != has_libcurl


# ---- Counting ----


def test_tokens_are_the_server_s_count_and_chunks_are_those_with_output(bench, mock):
    mock.answer = lambda *_: [
        b": waiting\n\n",
        delta(role="assistant", content=""),
        delta(reasoning_content="one two"),
        delta(reasoning="three", content=None),
        delta(content="four five six", tool_calls=[]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": "{"}}]),
        delta("length"),
        usage(20, 9, prompt_tokens_details={"cached_tokens": 5}),
        DONE,
    ]

    result = bench(3)

    assert (result["format"], result["format_version"]) == ("bench serve", 1)
    assert result["tokens"] == {"prompt": 60, "reply": 27, "cached": 15}
    assert (result["chunks"], result["chunk_gap_ms"]["count"]) == (12, 9)
    for key, n in {"requests": 3, "prompt_tokens": 60, "reply_tokens": 27}.items():
        assert result[f"{key}_per_s"] == pytest.approx(n / result["elapsed_s"])
    assert result["good_requests_per_s"] is None


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stream_may_be_cut_anywhere_and_end_its_lines_in_any_way(bench, mock, line_end):
    in_two_lines = b'id: 1\ndata:{"choices":\ndata: [{"delta": {"content": "b"}}]}\n\n'
    whole = b"\xef\xbb\xbf" + delta(content="é€") + in_two_lines + b"".join(stream("c", n_tokens=7))
    mock.answer = lambda *_: [bytes([byte]) for byte in whole.replace(b"\n", line_end)]

    result = bench(2, "--turns", 2)

    assert (result["chunks"], result["tokens"]["reply"]) == (6, 14)
    assert texts(mock.posts[1].body)[1] == "é€bc"


def test_tokens_are_not_counted_if_a_reply_lacks_usage(serve, bench, mock):
    bare = [delta(content="a"), delta(content="b"), delta("stop")]
    mock.answer = lambda number, _: bare if number % 2 else stream("a")

    result = bench(2)
    text = call(*serve, mock.url, *SMALL, "--requests", 2).stdout

    assert result["tokens"] == {"prompt": None, "reply": None, "cached": None}
    assert result["reply_tokens_per_s"] is None
    assert [result["requests"][key] for key in ("without_usage", "stopped_early")] == [1, 1]
    assert "1 of 2 replies came with no usage, so tokens are not counted" in text
    assert "1 of 2 replies stopped before" in text
    assert "not reported by the server" in text
    assert "tokens/s" not in text


def test_cached_tokens_may_be_in_llama_server_s_timings(bench, mock):
    mock.script([delta("length"), event({"timings": {"cache_n": 6}}), usage(10, 3), DONE])

    result = bench(1)

    assert result["tokens"]["cached"] == 6
    assert result["requests"]["without_output"] == 1
    assert result["token_gap_ms"] is None


# ---- Times ----


def test_the_first_token_is_no_comment_or_role(bench, mock):
    mock.script([b": waiting\n\n", delta(role="assistant", content=""), 0.1, *stream("a")])

    result = bench(1)

    assert 100 <= result["first_token_ms"]["min"] <= result["latency_ms"]["min"]


@pytest.mark.parametrize(("first_token_ms", "n_good"), [(1e8, 2), (10.1, 0)])
def test_goodput_counts_completed_replies_within_the_limits(bench, mock, first_token_ms, n_good):
    mock.script([0.02, *stream("one token has no gap")], [0.02, *stream("a", "b")], Plain(429))

    result = bench(3, "--max-first-token-ms", first_token_ms, "--max-token-gap-ms", 1e7)

    assert result["requests"]["good"] == n_good
    assert result["good_requests_per_s"] == pytest.approx(n_good / result["elapsed_s"])
    assert result["plan"]["max_first_token_ms"] == first_token_ms
    assert result["plan"]["max_token_gap_ms"] == 1e7


# ---- Load ----


def test_a_fixed_concurrency_is_reached_and_kept_on_as_many_connections(bench, mock):
    together = threading.Barrier(4, timeout=TIMEOUT_S)
    mock.answer = lambda *_: [together.wait() * 0, *stream("a")]

    result = bench(12, "--concurrency", 4)

    assert (result["requests"]["completed"], result["most_in_flight"]) == (12, 4)
    assert len({post.client_port for post in mock.posts}) == 4


def test_arrivals_do_not_wait_for_replies(bench, mock):
    together = threading.Barrier(40, timeout=TIMEOUT_S)
    mock.answer = lambda *_: [together.wait() * 0, *stream("a")]

    result = bench(40, "--rate", 200)

    assert (result["requests"]["completed"], result["most_in_flight"]) == (40, 40)
    assert result["elapsed_s"] > 0.1  # the seed's 39 pauses, of 5 ms on average


def test_times_count_from_the_arrival_though_a_request_must_wait(bench, mock):
    mock.answer = lambda *_: [0.05, *stream("a")]

    result = bench(4, "--rate", 1e6, "--concurrency", 1)

    assert result["send_delay_ms"]["max"] >= 149
    assert result["latency_ms"]["max"] >= result["first_token_ms"]["max"] >= 199


def test_the_seed_and_the_rate_decide_how_many_arrive_within_a_duration(serve, mock):
    words = [*serve, mock.url, *SMALL, "--rate", 2000, "--duration", 0.1, "--concurrency", 4]

    counts = [call_json(*words, "--seed", seed)["requests"]["completed"] for seed in (1, 1, 2)]

    assert counts[0] == counts[1] != counts[2]
    assert all(150 < n < 250 for n in counts)  # 200, with a standard deviation of 14


@pytest.mark.parametrize(("limit", "seconds"), [("--requests=1", 1000), ("--duration=200", 200)])
def test_a_short_run_counts_all_the_time_that_its_load_stands_for(serve, mock, limit, seconds):
    result = call_json(*serve, mock.url, *SMALL, "--rate", 0.001, limit)

    assert result["requests"]["completed"] == 1
    assert result["requests_per_s"] == pytest.approx(1 / seconds)


def test_a_duration_ends_a_fixed_concurrency(serve, mock):
    mock.answer = lambda *_: [0.05, *stream("a")]

    result = call_json(*serve, mock.url, *SMALL, "--duration", 0.12)

    assert 1 <= result["requests"]["completed"] <= 3
    assert result["elapsed_s"] >= 0.12
    assert result["plan"]["requests"] is None


def test_ctrl_c_reports_what_has_completed(serve, mock):
    mock.script(stream("a"), stream("a"), [delta(content="a"), FOREVER])
    words = [*serve, mock.url, *SMALL, "--json"]

    with subprocess.Popen([*map(str, words)], stdout=subprocess.PIPE) as process:
        wait_until(lambda: len(mock.posts) == 3, "the third request has come")
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate(timeout=TIMEOUT_S)[0])

    assert (process.returncode, result["interrupted"]) == (0, True)
    assert [result["requests"][key] for key in ("completed", "failed", "unfinished")] == [2, 0, 1]


# ---- The workload ----


def test_a_seed_gives_the_same_work_and_only_the_same_salt_the_same_words(bench, mock):
    def run(*flags):
        lengths = ["--prompt-tokens", 40, "--reply-tokens", 100, "--length-spread", 0.5]
        salt = bench(20, *lengths, *flags)["plan"]["salt"]
        bodies = mock.take_bodies()
        prompts = [texts(body)[0] for body in bodies]
        return salt, prompts, [len(p.split()) for p in prompts], [b["max_tokens"] for b in bodies]

    salt, prompts, n_words, n_tokens = run()
    _, other_prompts, *same_lengths = run()

    assert run("--salt", salt)[1:] == (prompts, n_words, n_tokens)
    assert same_lengths == [n_words, n_tokens]
    assert len({tuple(prompt.split()[:8]) for prompt in prompts + other_prompts}) == 40
    assert run("--salt", salt, "--seed", 2)[2] != n_words
    assert 20 <= min(n_words) < 35 < 45 < max(n_words) <= 60
    assert 50 <= min(n_tokens) < 85 < 115 < max(n_tokens) <= 150


def test_prefixes_are_shared_but_not_with_the_warm_up_which_is_not_counted(bench, mock):
    result = bench(30, "--prefix-tokens", 16, "--prefixes", 3, "--warm-up", 2)

    prefixes, prompts = zip(*map(texts, mock.take_bodies()), strict=True)
    assert (len(prompts), result["requests"]["completed"]) == (32, 30)
    assert [len(prefix.split()) for prefix in set(prefixes[2:])] == [16] * 3
    assert not set(prefixes[:2]) & set(prefixes[2:])


def test_a_replay_generates_the_same_work_from_the_same_flags(pawl, serve, mock):
    flags = ["--requests", 9, "--length-spread", 0.9, "--prefix-tokens", 7, "--seed", 3]

    call(*serve, mock.url, "--warm-up", 0, *flags)
    replayed = call_json(pawl, "replay", "--policy", "fcfs", *flags)["trace"]

    bodies = mock.take_bodies()
    assert replayed["prompt_tokens"] == sum(len(" ".join(texts(b)).split()) for b in bodies)
    assert replayed["reply_tokens"] == sum(body["max_tokens"] for body in bodies)


def test_a_conversation_belongs_to_one_of_the_clients(bench, mock):
    bench(24, "--turns", 2, "--clients", 3)

    users = [body["user"] for body in mock.take_bodies()]
    assert users[::2] == users[1::2]
    assert set(users) == {"client-0", "client-1", "client-2"}


def test_each_turn_repeats_its_own_conversation_with_the_real_reply(bench, mock):
    def reply(prompt):
        return {"content": f'"{prompt}"\n\0', "reasoning_content": prompt.upper()}

    mock.answer = lambda _, body: [delta(**reply(texts(body)[-1])), *stream()]

    bench(8, "--turns", 3, "--concurrency", 3)

    sent = [body["messages"] for body in mock.take_bodies()]
    assert Counter(map(len, sent)) == {1: 3, 3: 3, 5: 2}
    for *before, answer, _ in (messages for messages in sent if len(messages) > 1):
        assert before in sent
        assert answer == {"role": "assistant"} | reply(before[-1]["content"])


def test_on_the_completions_route_the_prompt_grows_by_the_reply(bench, mock):
    mock.answer = lambda *_: [event({"choices": [{"text": ' "so"'}]}), usage(1, 1), DONE]

    bench(2, "--turns", 2, "--route", "completions", "--prefix-tokens", 3)

    first, second = (post.body["prompt"] for post in mock.posts)
    assert {post.path for post in mock.posts} == {"/v1/completions"}
    assert len(first.split()) == 7
    assert re.fullmatch(rf'{first} "so"\n\w+ \w+ \w+ \w+', second)


def test_the_extra_body_adds_replaces_and_removes(bench, mock):
    extra = {"temperature": 0.7, "ignore_eos": None, "max_tokens": None, "top_k": 5}

    bench(1, "--reply-tokens", 9)
    bench(1, "--extra-body", json.dumps(extra))

    plain, changed = (body | {"messages": 0} for body in mock.take_bodies())
    same = {"model": "mock", "messages": 0, "stream": True}
    same |= {"stream_options": {"include_usage": True}}
    assert plain == same | {"temperature": 0, "ignore_eos": True, "max_tokens": 9}
    assert changed == same | {"temperature": 0.7, "top_k": 5}


# ---- Traces ----


def row(timestamp, n_prompt, n_reply=2, **more):
    return {"timestamp": timestamp, "input_length": n_prompt, "output_length": n_reply} | more


@pytest.fixture
def trace(tmp_path):
    def write(*rows):
        path = tmp_path / "trace.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def play(serve, mock):
    def run(path, *flags):
        return call_json(*serve, mock.url, "--warm-up", 0, "--trace", path, *flags)

    return run


PROMPTS = {
    "ids": ([], lambda body: body["prompt"], int),
    "words": (["--words"], lambda body: body["prompt"].split(), str),
    "chat": (["--route", "chat"], lambda body: texts(body)[0].split(), str),
}


@pytest.mark.parametrize(("flags", "prompt_of", "kind"), PROMPTS.values(), ids=PROMPTS)
def test_prompts_have_a_trace_s_lengths_and_prefixes(play, mock, trace, flags, prompt_of, kind):
    def prompts(salt):
        play(path, *flags, "--concurrency", 1, "--salt", salt)
        return [prompt_of(body) for body in mock.take_bodies()]

    def n_shared(a, b):
        return next(i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)

    path = trace(
        row(0, 1500, hash_ids=[1, 2, 3]), row(1, 1100, hash_ids=[1, 2, 4]), row(2, 9, hash_ids=[5])
    )

    first, second, third = cold = prompts(1)

    assert [len(prompt) for prompt in cold] == [1500, 1100, 9]
    assert {type(token) for token in first} == {kind}
    assert 1024 <= n_shared(first, second) < 1024 + 18  # a grain, and what chance adds
    assert n_shared(first, third) < 3
    assert prompts(1) == cold
    assert n_shared(first, prompts(2)[0]) < 3


def test_a_trace_gives_each_request_its_settings(play, mock, trace):
    wishes = {"priority": -3, "first_token_target_ms": 0.5, "gap_target_ms": 1e6}
    path = trace(row(0, 4, 9, client="b", **wishes), row(1, 4, 0), row(2, 4, 5, client="a"))
    mock.answer = lambda *_: [0.002, *stream("a")]

    result = play(path, "--concurrency", 1)

    first, second = (body | {"prompt": 0} for body in mock.take_bodies())
    same = {"model": "mock", "prompt": 0, "stream": True, "temperature": 0, "ignore_eos": True}
    same |= {"stream_options": {"include_usage": True}}
    assert first == same | wishes | {"max_tokens": 9, "user": "client-0"}
    assert second == same | {"max_tokens": 5, "user": "client-1"}
    assert result["requests"]["good"] == 1, "the first missed its own target"
    about = {"format": "mooncake", "clients": 2, "skipped_rows": 1, "token_ids": True}
    assert result["plan"]["trace"] == about | {"file": str(path)}


def test_a_trace_is_played_at_its_times_whatever_the_server_does(play, mock, trace):
    together = threading.Barrier(3, timeout=TIMEOUT_S)
    mock.answer = lambda *_: [together.wait() * 0, *stream("a")]
    hour = 3_600_000
    path = trace(*(row(hour * n, 4) for n in (20, 21, 22, 999)))

    result = play(path, "--load", 72_000, "--requests", 3)

    assert (result["requests"]["completed"], result["most_in_flight"]) == (3, 3)
    assert 100 <= result["first_token_ms"]["max"] <= 1e3 * result["elapsed_s"]


def test_a_server_that_refuses_ids_is_found_out_by_a_short_warm_up(serve, mock, trace):
    mock.script(Plain(400, {"error": "prompt must be a string"}))

    error = error_of(*serve, mock.url, "--trace", trace(row(0, 5000, 900)), status=1)

    (body,) = mock.take_bodies()
    assert "give --words" in error
    assert (len(body["prompt"]), body["max_tokens"]) == (64, 8)


def test_a_bad_trace_is_a_wrong_call_and_nothing_is_sent(serve, mock, trace):
    path = trace(row(0, 4), row(1, "many"))

    error = error_of(*serve, mock.url, "--trace", path, status=2)

    assert error == f"{path}, line 2: input_length must be a whole number, not many"
    assert mock.gets + mock.posts == []


# ---- Failures ----

FAILURES = [
    (Plain(429, {"error": {"message": "slow down"}}), "http_429", "slow down"),
    (Plain(400, {"object": "error", "message": "too long"}), "http_400", "too long"),
    (Plain(502, b"<h1>Bad Gateway</h1>" * 9999), "http_502", "<h1>Bad Gateway"),
    (Plain(307, headers=[("Location", "/v1/chat/completions")]), "http_307", ""),
    (Plain(200, {"choices": []}), "malformed", "can the server stream?"),
    ([b"data: {oops\n\n"], "malformed", "{oops"),
    ([DONE], "malformed", "no output"),
    ([b"data: " + b"a" * (17 << 20)], "malformed", "an event has over"),
    ([delta(content="a"), event({"error": {"message": "gone"}}), DONE], "stream_error", "gone"),
    ([b'error: {"message": "no slot"}\n\n'], "stream_error", "no slot"),
    ([b"event: error\ndata: busy\n\n"], "stream_error", "busy"),
    ([delta("abort"), DONE], "stream_error", "abort"),
    ([delta(content="a")], "cut", "no finish reason"),
    ([delta("length", content="a"), CUT], "cut", "closed"),
    (None, "connection", "Empty reply"),
]


@pytest.mark.parametrize(("reply", "cause", "message"), FAILURES, ids=[f[1] for f in FAILURES])
def test_a_failure_has_its_cause_and_adds_to_nothing_else(bench, mock, reply, cause, message):
    mock.script(reply, stream("a", "b", "c"))

    result = bench(2, "--model", "given")

    assert list(result["failures"]) == [cause]
    assert message in result["failures"][cause]["first_message"]
    assert (result["requests"]["failed"], result["latency_ms"]["count"]) == (1, 1)
    assert (result["tokens"]["reply"], result["chunk_gap_ms"]["count"]) == (3, 2)


def test_a_failure_ends_its_conversation_and_is_not_tried_again(bench, mock):
    mock.script(stream("a"), Plain(429, b"first"), Plain(429, b"second"))

    result = bench(6, "--turns", 3)

    assert [result["requests"][key] for key in ("completed", "failed", "skipped")] == [1, 2, 3]
    assert result["failures"] == {"http_429": {"count": 2, "first_message": "first"}}
    assert len(mock.posts) == 3


def test_a_run_in_which_all_time_out_is_reported_and_fails(bench, mock):
    mock.answer = lambda *_: [delta(content="a"), FOREVER]

    result = bench(2, "--timeout", 0.05, "--model", "given", status=1)

    assert result["failures"]["timeout"]["count"] == 2
    assert (result["latency_ms"], result["requests_per_s"]) == (None, 0)


def test_a_warm_up_that_fails_stops_the_test(serve, mock):
    mock.script(Plain(401, {"error": "wrong key"}))

    assert "(http_401: wrong key)" in error_of(*serve, mock.url, status=1)
    assert len(mock.posts) == 1


def test_a_server_that_is_not_there_is_named(serve):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"

        assert f"cannot get {url}/v1/models (connection: " in error_of(*serve, url, status=1)


def test_the_server_s_text_reaches_the_user_with_no_control_character(serve, mock):
    name = "a\x1b[2J\x9b\r\nz"
    mock.models = Plain(200, {"data": [{"id": name}]})
    mock.answer = lambda *_: Plain(500, name.encode() + b"\xff")

    for flags in (["--warm-up", 1], [], ["--json"]):
        result = call(*serve, mock.url, *SMALL, "--requests", 1, *flags, status=1)

        assert "a [2J    z?" in result.stdout + result.stderr
        assert not re.search("[\x1b\x9b\r]", result.stdout + result.stderr)
    assert {body["model"] for body in mock.take_bodies()} == {name}


# ---- Reaching the server ----


@pytest.mark.parametrize(
    ("path", "base"), [("", "/v1"), ("/", "/v1"), ("/v1/", "/v1"), ("/a/openai", "/a/openai")]
)
def test_routes_are_added_to_the_url(serve, mock, path, base):
    call(*serve, mock.url + path, *SMALL, "--requests", 1)

    paths = [request.path for request in mock.gets + mock.posts]
    assert paths == [f"{base}/models", f"{base}/chat/completions"]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("{}", "must start with http://"),
        ("http://me:secret@{}", "a key goes in --api-key"),
        ("http://{}/v1?key=secret", "a key goes in --api-key"),
        ("http://{}x", "not a valid URL"),
        ("http://{}/v1/chat/completions", "--route picks the route"),
    ],
)
def test_a_wrong_url_is_a_wrong_call(serve, mock, form, message):
    error = error_of(*serve, form.format(mock.url.removeprefix("http://")), status=2)

    assert message in error
    assert "secret" not in error


@pytest.mark.parametrize("listing", [Plain(404), Plain(200, {"data": []}), Plain(200, b"<html>")])
def test_a_server_that_lists_no_model_needs_its_name(serve, bench, mock, listing):
    mock.models = listing

    assert "give --model" in error_of(*serve, mock.url, status=1)
    assert bench(1, "--model", "mine")["model"] == mock.posts[0].body["model"] == "mine"


def test_the_key_is_sent_and_never_shown(serve, bench, mock, tmp_path):
    (tmp_path / "key").write_bytes(b"secret\r\n")

    results = [bench(1, "--api-key", "secret"), bench(1, "--api-key-file", tmp_path / "key")]

    assert [request.authorization for request in mock.gets + mock.posts] == ["Bearer secret"] * 4
    assert "secret" not in json.dumps(results)
    assert "one word" in error_of(*serve, mock.url, "--api-key", "two\nlines", status=2)


def test_a_proxy_in_the_environment_is_not_used(bench):
    with MockOpenAI() as proxy:
        bench(1, env={"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""})

        assert proxy.gets + proxy.posts == []


def test_https_needs_a_certificate_that_is_trusted(serve, tmp_path):
    pem = tmp_path / "server.pem"

    with MockOpenAI(pem) as mock:
        result = call_json(*serve, mock.url, "--requests", 3, "--ca-file", pem)

        assert result["tokens"]["reply"] == 6
        assert "certificate" in error_of(*serve, mock.url, status=1)


# ---- Against pawl ----


@pytest.fixture(scope="module")
def server(pawl, tiny_models):
    with Server(pawl, tiny_models / "trained", "--threads", 1) as running:
        yield running


@pytest.mark.parametrize("route", ["chat", "completions"])
def test_the_counts_are_those_that_pawl_logs(serve, server, route):
    load = ["--requests", 6, "--turns", 2, "--concurrency", 2, "--route", route, "--salt", 1]
    lengths = ["--prefix-tokens", 40, "--prompt-tokens", 8, "--reply-tokens", 8]
    n_before = len(trace_lines(server.log()))

    def logged():
        return [line for line in trace_lines(server.log())[n_before:] if "reply" in line]

    result = call_json(*serve, server.url, "--warm-up", 0, *load, *lengths)

    wait_until(lambda: len(logged()) == 6, "all are logged")
    prompt, cached = (sum(line[key] for line in logged()) for key in ("prompt", "restored"))
    assert result["tokens"] == {"prompt": prompt, "reply": 48, "cached": cached}
    assert 0 < cached < prompt


def test_pawl_counts_a_trace_s_tokens_and_finds_its_prefix(serve, server, trace):
    header = {"format": "pawl trace", "format_version": 1, "block_tokens": 64}
    path = trace(header, row(0, 70, 5, hash_ids=[1]), row(1, 100, 3, hash_ids=[1], client=2))

    result = call_json(*serve, server.url, "--trace", path, "--concurrency", 1, "--salt", 4)

    assert (result["tokens"]["prompt"], result["tokens"]["reply"]) == (170, 8)
    assert 64 <= result["tokens"]["cached"] <= 71


def test_a_second_run_is_cold_unless_it_has_the_same_salt(serve, server):
    def cached_percent(salt):
        words = ["--requests", 2, "--prompt-tokens", 60, "--reply-tokens", 2, "--salt", salt]
        text = call(*serve, server.url, *words).stdout
        assert "2 completed, 0 failed" in text
        assert re.search(r"^replies +[\d.]+ tokens/s, 2.0 a request$", text, re.MULTILINE)
        assert re.search(r"^first token( +[\d.]+){6}$", text, re.MULTILINE)
        return float(re.search(r"^cached +([\d.]+) %", text, re.MULTILINE)[1])

    first, other, again = map(cached_percent, (2, 3, 2))

    assert max(first, other) < 10 < 80 < again
