"""Ranks draft as well as one device does. A bad draft changes no reply, so only the counts tell."""

import functools
import random

import pytest

from splits import Device, Split
from ways import COMPLETIONS, ask

# Each reply is held to a few tokens. A trimmed head has the first 96 for good, and 12 slots, which
# the shards divide. The later tokens here all find room at once, however the slots are divided.
TOKEN_SETS = [[5, 40, 97, 150, 250, 310], [60, 90, 150, 180, 350]]
TRIMMED, WHOLE = 96, 1000


def request_body(seed, n_prompt_tokens, max_tokens):
    few = TOKEN_SETS[seed % len(TOKEN_SETS)]
    prompt = random.Random(seed).choices(few, k=n_prompt_tokens)
    sampling = {"temperature": 0.5, "seed": seed, "logit_bias": dict.fromkeys(few, 100)}
    return {"prompt": prompt, "max_tokens": max_tokens} | sampling


# A pipeline cuts each prompt but the shortest into parts. A reply's first drafts depend the most on
# the hidden states that those leave, so the CPU, which has the time, starts many replies.
BODIES = {
    "cuda": [request_body(0, 300, 16), request_body(1, 6, 16)],
    "cpu": [request_body(seed, 40, 40 if seed < 2 else 4) for seed in range(24)],
}


@functools.cache
def draft_counts(device, name, split, n_fixed):
    """For each reply, its text and the drafts that were made and accepted."""
    flags = ["--draft", "mtp", "--draft-depth", 2, "--draft-vocab", n_fixed]
    with device.serve(name, split, *flags) as server:
        assert ("from 108 tokens" in server.log()) == (n_fixed == TRIMMED)
        replies = [ask(server, COMPLETIONS, body) for body in BODIES[device.name]]
    return [(r.content, r.timings["draft_n"], r.timings["draft_n_accepted"]) for r in replies]


@pytest.mark.parametrize(
    ("device_name", "name", "split", "n_fixed"),
    [("cpu", "hybrid", Split(4), TRIMMED), ("cpu", "hybrid", Split(2, 2), WHOLE)]
    + [
        pytest.param(*case, marks=pytest.mark.long)
        for case in [
            ("cpu", "hybrid", Split(1, 4), TRIMMED),
            ("cpu", "two_groups", Split(4), TRIMMED),
            ("cpu", "qwen3_5_moe.gguf", Split(2), TRIMMED),
            ("cpu", "fp8_head", Split(2), WHOLE),
            ("cuda", "hybrid", Split(4), TRIMMED),
            ("cuda", "hybrid", Split(2, 2), TRIMMED),
        ]
    ],
    ids=str,
)
def test_an_mtp_head_drafts_what_it_does_on_one_device(request, device_name, name, split, n_fixed):
    device = Device.named(request, device_name)

    expected = draft_counts(device, name, Split(), n_fixed)

    assert all(0 < n_accepted < n_made for _, n_made, n_accepted in expected[:2])
    assert draft_counts(device, name, split, n_fixed) == expected
