"""`pawl bench masks`. No test asks for a speed, only that the figures agree with one another."""

import pytest

from command_line import call, call_json


def test_the_whole_is_the_mean_over_all_tokens(pawl, tiny_models):
    result = call_json(pawl, "bench", "masks", tiny_models / "trained", "--repeats", 1)

    samples, whole = result["samples"], result["all"]
    assert (result["format"], result["format_version"]) == ("bench masks", 1)
    assert whole["tokens"] == sum(sample["tokens"] for sample in samples)
    for key in ("cold_ms", "warm_ms"):
        total = sum(sample[key] * sample["tokens"] for sample in samples)
        assert whole[key] == pytest.approx(total / whole["tokens"])
    assert all(0 < s["cold_ms"] <= s["slowest_ms"] <= whole["slowest_ms"] for s in samples)


def test_a_vocabulary_alone_will_do_and_allows_every_reply(pawl, llama_cpp_source):
    vocabulary = llama_cpp_source / "models" / "ggml-vocab-gpt-2.gguf"

    done = call(pawl, "bench", "masks", vocabulary, "--repeats", 1)

    assert done.stdout.startswith("vocabulary 50257 tokens")
    assert done.stdout.splitlines()[-1].startswith("all ")
