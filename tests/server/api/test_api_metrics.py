"""/metrics, as Prometheus's own parser reads it, against traffic whose totals are known."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from command_line import call_json
from scripted import ScriptFile
from serving import Response, Server, trace_lines, wait_until

PATH = "/v1/completions"
NAME = 'org/"odd"\\name\n}é'
ENDLESS = {"prompt": "a", "ignore_eos": True}
LONG_PROMPT = {"prompt": [7] * 250_000, "max_tokens": 1}
CONTEXT = 1 << 18  # so that either would take many minutes

VLLM_NAMES = {
    "gauge": "num_requests_running num_requests_waiting kv_cache_usage_perc cache_config_info",
    "counter": """prompt_tokens generation_tokens request_success num_preemptions
        corrupted_requests prefix_cache_queries prefix_cache_hits spec_decode_num_drafts
        spec_decode_num_draft_tokens spec_decode_num_accepted_tokens
        spec_decode_num_accepted_tokens_per_pos""",
    "histogram": """time_to_first_token_seconds inter_token_latency_seconds
        request_time_per_output_token_seconds e2e_request_latency_seconds
        request_queue_time_seconds request_prefill_time_seconds request_decode_time_seconds
        request_prompt_tokens request_generation_tokens""",
}


@pytest.fixture(scope="module")
def server(pawl, tiny_models) -> Iterator[Server]:
    flags = ["--context", CONTEXT, "--max-batch", 1, "--max-queue", 1, "--draft", "none"]
    flags += ["--chunk", 64, "--threads", 1, "--served-model-name", NAME]
    with Server(pawl, tiny_models / "qwen3_5", *flags) as running:
        yield running


@contextmanager
def change(server: Server) -> Iterator[Counter]:
    """Holds, after the block, by how much each sample has risen."""
    before, risen = server.metrics(), Counter()
    yield risen
    risen.update({key: value - before[key] for key, value in server.metrics().items()})


def wait_for(server: Server, **gauges: int) -> None:
    def holds() -> bool:
        now = server.metrics()
        return all(now[f"vllm:num_requests_{name}"] == n for name, n in gauges.items())

    wait_until(holds, str(gauges))


def test_every_name_of_vllm_is_there_with_its_type_and_the_model_name(server):
    server.post(PATH, ENDLESS | {"max_tokens": 3})
    response = server.request("GET", "/metrics")

    families = {f.name: f for f in text_string_to_metric_families(response.body.decode())}

    assert response.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert {name: f.type for name, f in families.items() if not name.startswith("pawl:")} == {
        f"vllm:{name}": kind for kind, names in VLLM_NAMES.items() for name in names.split()
    }
    assert {s.labels["model_name"] for f in families.values() for s in f.samples} == {NAME}
    for family in (f for f in families.values() if f.type == "histogram"):
        *buckets, _, count = family.samples
        bounds, counts = [float(b.labels["le"]) for b in buckets], [b.value for b in buckets]
        assert (bounds, counts) == (sorted(set(bounds)), sorted(counts))
        assert (bounds[-1], counts[-1]) == (float("inf"), count.value) and count.value > 0
    config = families["vllm:cache_config_info"].samples[0].labels
    blocks = families["pawl:pool_blocks"].samples
    assert int(config["num_gpu_blocks"]) == sum(use.value for use in blocks)
    assert int(config["num_gpu_blocks"]) * int(config["block_size"]) >= CONTEXT


def test_counters_and_histograms_agree_with_the_replies(server):
    body = {"prompt": list(range(10, 110)), "max_tokens": 6, "ignore_eos": True, "seed": 1}

    with change(server) as risen:
        cold = server.post(PATH, body)
        warm = server.post(PATH, body | {"stop": cold["choices"][0]["text"][0]})

    n_cached, n_warm = warm["timings"]["cache_n"], warm["usage"]["completion_tokens"]
    assert risen["vllm:prompt_tokens_total"] == risen["vllm:request_prompt_tokens_sum"] == 200
    assert risen["vllm:generation_tokens_total"] == 6 + n_warm
    assert risen["vllm:request_generation_tokens_sum"] == 6 + n_warm
    assert [risen["vllm:request_prompt_tokens_bucket", le] for le in ("50.0", "100.0")] == [0, 2]
    assert risen["vllm:prefix_cache_queries_total"] == 200
    assert risen["vllm:prefix_cache_hits_total"] == n_cached > 0
    assert risen["pawl:step_rows_total"] == 200 - n_cached + 5 + n_warm - 1
    assert risen["pawl:steps_total"] == 2 + 5 + n_warm
    for reason, cause in ("length", "length"), ("stop", "stop_string"):
        assert risen["vllm:request_success_total", reason] == 1
        assert risen["pawl:requests_ended_total", cause] == 1

    def seconds(*phases: str) -> float:
        return sum(r["timings"][f"{phase}_ms"] for r in (cold, warm) for phase in phases) / 1e3

    for name, phase in ("queue", "queue"), ("prefill", "prompt"), ("decode", "predicted"):
        assert risen[f"vllm:request_{name}_time_seconds_count"] == 2
        total = risen[f"vllm:request_{name}_time_seconds_sum"]
        assert total == pytest.approx(seconds(phase), abs=1e-5), "timings are rounded"
    assert risen["vllm:inter_token_latency_seconds_count"] == 5 + n_warm - 1
    gaps_s = risen["vllm:inter_token_latency_seconds_sum"]
    assert gaps_s == pytest.approx(seconds("predicted"), abs=1e-5)
    first_token_s = risen["vllm:time_to_first_token_seconds_sum"]
    assert seconds("queue", "prompt") - 1e-5 < first_token_s
    assert first_token_s + gaps_s < risen["vllm:e2e_request_latency_seconds_sum"]


def test_a_prompt_that_is_only_scored_counts_whole(server):
    with change(server) as risen:
        server.post(PATH, {"prompt": [5, 6, 7], "max_tokens": 0, "echo": True, "logprobs": 0})

    assert (risen["vllm:prompt_tokens_total"], risen["vllm:generation_tokens_total"]) == (3, 0)


def test_a_match_without_a_snapshot_counts_as_recomputed(server):
    prompt = list(range(200, 300))
    server.post(PATH, {"prompt": prompt, "max_tokens": 1})

    with change(server) as risen:
        server.post(PATH, {"prompt": [*prompt[:40], 1, 2], "max_tokens": 1})

    assert risen["pawl:prefix_cache_recomputed_tokens_total"] == 39, (
        "a position needs the next token"
    )
    assert risen["vllm:prefix_cache_hits_total"] == 0


def test_pool_use_counts_kv_and_states_but_not_the_cache(server):
    with server.send("POST", PATH, ENDLESS | {"prompt": list(range(300, 380))}):
        wait_until(lambda: server.metrics()["pawl:pool_blocks", "kv"] > 1, "it has pages")
        busy = server.metrics()
    wait_for(server, running=0)
    idle = server.metrics()

    uses = ("kv", "state", "cached_kv", "snapshot", "free")
    kv, state, *rest = (busy["pawl:pool_blocks", use] for use in uses)
    assert busy["vllm:kv_cache_usage_perc"] == pytest.approx((kv + state) / sum(rest, kv + state))
    assert busy["pawl:state_bytes"] == state * busy["pawl:pool_block_bytes"] > 0
    assert [idle["pawl:pool_blocks", use] > 0 for use in uses] == [False, False, True, True, True]
    assert idle["vllm:kv_cache_usage_perc"] == idle["pawl:state_bytes"] == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("work", "counter"),
    [(LONG_PROMPT, "vllm:prompt_tokens_total"), (ENDLESS, "vllm:generation_tokens_total")],
    ids=["prefill", "decode"],
)
def test_tokens_count_as_they_come_and_a_disconnect_stops_the_work(server, work, counter, stream):
    short = {"prompt": "b", "max_tokens": 4, "seed": 1}
    expected = server.post(PATH, short)["choices"]

    with change(server) as risen:
        start = server.metrics()[counter]
        with server.send("POST", PATH, work | {"stream": stream, "cache_salt": str(stream)}):
            wait_until(lambda: server.metrics()[counter] > start + 1, "the counter moves")
            with server.send("POST", PATH, short | {"stream": stream}):
                wait_for(server, running=1, waiting=1)
                assert server.request("POST", PATH, short).status == 429
            wait_for(server, running=1, waiting=0)
        wait_for(server, running=0, waiting=0)
    with change(server) as later:
        assert server.post(PATH, short)["choices"] == expected

    assert risen["vllm:request_success_total", "abort"] == 2
    assert risen["pawl:requests_refused_total"] == 1
    assert risen["vllm:e2e_request_latency_seconds_count"] == 0
    assert later["pawl:step_rows_total"] == later["vllm:generation_tokens_total"], (
        "nothing else ran"
    )


def test_a_small_pool_counts_preemptions_and_evicted_snapshots(pawl, driver, tiny_models, tmp_path):
    model, script = tiny_models / "qwen3_5", ScriptFile(tmp_path)
    flags = ["--context", 512, "--max-batch", 2, "--draft", "none", "--threads", 1]
    memory = call_json(pawl, "inspect", model, *flags)["memory"]
    pool = 2 * memory["state_bytes_per_sequence"] + 640 * memory["kv_bytes_per_token"]
    flags += ["--memory", memory["weight_bytes"] + memory["scratch_bytes"] + pool, "--trace"]

    with Server(driver("scripted"), model, *flags, env=script.env) as server:
        server.post(PATH, {"prompt": [3] * 100, "max_tokens": 1})
        before = server.metrics()
        with script.holding(0):
            sock = server.send("POST", PATH, ENDLESS | {"prompt": ["a", "b"], "max_tokens": 500})
            wait_until(lambda: server.n_requests() == 2, "both can run side by side")
        with sock:
            assert Response.read(sock).status == 200
        after = server.metrics()
        wait_until(lambda: len(trace_lines(server.log())) == 2, "both are logged")
        lines = trace_lines(server.log())

    assert after["vllm:num_preemptions_total"] == sum(line["preemptions"] for line in lines) > 0
    assert before["pawl:snapshot_evictions_total"] == 0 < after["pawl:snapshot_evictions_total"]
    assert after["vllm:prompt_tokens_total"] == 102, "what is computed again does not count"
    assert after["vllm:generation_tokens_total"] == 1001


def test_drafts_are_counted_by_position(pawl, tiny_models):
    flags = ["--draft", "mtp", "--draft-depth", 3, "--context", 128, "--max-batch", 1]
    body = {"messages": [{"role": "user", "content": "Count from 1 to 30."}], "temperature": 0}
    with Server(pawl, tiny_models / "trained", *flags, "--threads", 1) as server:
        reply = server.post("/v1/chat/completions", body | {"max_tokens": 40})
        metrics = server.metrics()

    def total(name: str, *labels: object) -> float:
        name = f"vllm:spec_decode_num_{name}_total"
        return metrics[(name, *map(str, labels)) if labels else name]

    timings = reply["timings"]
    at = [total("accepted_tokens_per_pos", position) for position in range(16)]
    assert (total("drafts"), total("draft_tokens")) == (timings["verify_n"], timings["draft_n"])
    assert total("accepted_tokens") == timings["draft_n_accepted"] == sum(at)
    assert total("drafts") >= at[0] >= at[1] >= at[2] > at[3] == 0
    assert metrics["vllm:generation_tokens_total"] == reply["usage"]["completion_tokens"]
    n_fed = reply["usage"]["prompt_tokens"] + metrics["vllm:inter_token_latency_seconds_count"]
    assert metrics["pawl:step_rows_total"] == n_fed + timings["draft_n"]
