"""`pawl bench model`. No test asks for a speed, only that the figures agree with one another."""

import statistics

import pytest

from command_line import call, call_json, error_of

PREFILL = ["prefill_tokens_per_s", "first_token_ms"]
DECODE = ["decode_tokens_per_s", "gap_p50_ms", "gap_p95_ms"]
SHORT = ["--prompt-tokens", 48, "--reply-tokens", 8, "--repeats", 3]


@pytest.fixture
def bench(tiny_models):
    return ["bench", "model", tiny_models / "qwen3_5.gguf", *SHORT]


def test_each_measure_has_a_sample_for_each_repeat(pawl, bench):
    result = call_json(pawl, *bench)

    assert (result["format"], result["format_version"]) == ("bench model", 1)
    plan = [result[key] for key in ("prompt_tokens", "reply_tokens", "depth", "streams", "repeats")]
    assert plan == [48, 8, 0, 1, 3]
    for measure in (result[key] for key in PREFILL + DECODE):
        assert len(measure["samples"]) == 3
        assert min(measure["samples"]) > 0
        assert measure["mean"] == pytest.approx(statistics.mean(measure["samples"]))
        assert measure["stddev"] == pytest.approx(statistics.stdev(measure["samples"]))


def test_the_first_token_time_includes_the_prefill(pawl, bench):
    result = call_json(pawl, *bench)

    rates, times = (result[key]["samples"] for key in PREFILL)
    assert [1000 * 48 / rate for rate in rates] == pytest.approx(times)


@pytest.mark.parametrize(
    ("streams", "depth", "chunk"), [(1, 0, 512), (4, 0, 512), (3, 40, 16), (4, 5, 2)]
)
def test_the_decode_rate_is_a_token_of_each_stream_in_each_gap(pawl, bench, streams, depth, chunk):
    flags = ["--streams", streams, "--depth", depth, "--chunk", chunk, "--prompt-tokens", 0]

    result = call_json(pawl, *bench, *flags, "--reply-tokens", 1)

    rates, gaps = result["decode_tokens_per_s"]["samples"], result["gap_p50_ms"]["samples"]
    assert [rate * gap / 1000 for rate, gap in zip(rates, gaps, strict=True)] == pytest.approx(
        [streams] * 3
    )


@pytest.mark.parametrize(
    ("flag", "skipped"), [("--prompt-tokens", PREFILL), ("--reply-tokens", DECODE)]
)
def test_a_count_of_zero_skips_its_run(pawl, bench, flag, skipped):
    result = call_json(pawl, *bench, flag, 0)

    assert [key for key in PREFILL + DECODE if result[key] is None] == skipped


def test_peak_memory_holds_the_weights(pawl, smollm2):
    flags = ["--prompt-tokens", 1, "--reply-tokens", 0, "--repeats", 1]

    memory = call_json(pawl, "bench", "model", smollm2, *flags)["memory"]

    assert 250e6 < memory["weight_bytes"] < memory["peak_resident_bytes"]


@pytest.mark.long
def test_a_synthetic_model_needs_no_files_and_has_the_true_size(pawl):
    flags = ["--prompt-tokens", 0, "--reply-tokens", 1, "--repeats", 1, "--context", 64]
    words = ["bench", "model", "--synthetic", "qwen3.5-0.8b", "--quant", "q4_k", "--streams", 2]

    result = call_json(pawl, *words, *flags, env={"HF_HUB_OFFLINE": "1"})

    model, head = result["model"], 248320 * 1024
    assert (model["name"], model["synthetic"]) == ("qwen3.5-0.8b", True)
    assert result["decode_tokens_per_s"]["mean"] > 0
    # Norms and convolutions, which are no matrices, hold under 0.1% of the parameters.
    assert result["flop_per_token"] == pytest.approx(2 * (model["parameters"] - head), rel=2e-3)
    assert 4.5 < 8 * result["weight_bytes_per_step"] / model["parameters"] < 4.7
    assert result["weight_bytes_per_step"] == pytest.approx(
        result["memory"]["weight_bytes"], rel=0.02
    )


def test_the_plain_result_has_a_line_for_each_measure(pawl, bench):
    lines = call(pawl, *bench).stdout.splitlines()

    labels = ["prefill", "first token", "decode", "token gap p50", "token gap p95"]
    labels += ["matmuls", "weights read", "peak memory"]
    assert [line[:14].strip() for line in lines[1:]] == labels


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--context 64 --prompt-tokens 64", "--prompt-tokens is 64, which needs a context of 65"),
        ("--context 64 --depth 56", "--depth 56 and --reply-tokens 8 need a context of 65"),
        ("--max-batch 2 --streams 3", "--max-batch lets only 2"),
    ],
)
def test_a_plan_that_does_not_fit_is_a_wrong_call(pawl, bench, flags, message):
    assert message in error_of(pawl, *bench, *flags.split(), status=2)


def test_streams_that_take_turns_are_not_reported_as_running_at_once(pawl, bench):
    flags = ["--context", 64, "--streams", 32, "--prompt-tokens", 0]
    memory = call_json(pawl, "inspect", bench[2], "--context", 64)["memory"]
    budget = memory["weight_bytes"] + memory["scratch_bytes"] + memory["pool_bytes"] // 4

    assert "raise --memory" in error_of(pawl, *bench, *flags, "--memory", budget, status=2)
