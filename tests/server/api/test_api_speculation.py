"""Speculation over HTTP, on the trained model: only `timings` shows that it is there."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from clients import openai_client
from serving import Server

STORY = [{"role": "user", "content": "Tell me a story."}]
DRAFT_FIELDS = ("draft_n", "draft_n_accepted", "verify_n", "draft_ms", "verify_ms")


@pytest.fixture(scope="module")
def ask(pawl, tiny_models):
    with (
        Server(pawl, tiny_models / "trained", "--draft-depth", 4, "--threads", 1) as server,
        openai_client(server) as client,
    ):
        yield lambda stream=False, **fields: client.chat.completions.create(
            model="any",
            messages=STORY,
            stream=stream,
            extra_body={"max_tokens": 60, "seed": 3, "logprobs": True, "top_logprobs": 2} | fields,
        )


def test_replies_in_one_batch_are_the_same_with_and_without_drafts(ask):
    settings = [
        {"temperature": 0},
        {"temperature": 1, "n": 2},
        {"temperature": 0.7, "top_p": 0.9, "presence_penalty": 1, "dry_multiplier": 0.5},
        {"temperature": 0, "stop": ["."], "min_tokens": 15},
    ]
    requests = [fields | {"speculate": on} for fields in settings for on in (True, False)]

    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda fields: ask(**fields), requests))

    for drafted, plain in zip(replies[::2], replies[1::2], strict=True):
        assert drafted.choices == plain.choices
        assert drafted.usage.completion_tokens == plain.usage.completion_tokens
        assert all(drafted.timings[name] > 0 for name in DRAFT_FIELDS)
        assert all(plain.timings[name] == 0 for name in DRAFT_FIELDS)


def test_the_counts_add_up_to_the_reply_in_a_stream_too(ask):
    whole = ask(ignore_eos=True)
    chunks = list(ask(stream=True, ignore_eos=True))

    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == whole.choices[0].message.content
    for t in (whole.timings, chunks[-1].timings):
        # The prefill makes one token, and the last may have no room for a draft before it.
        assert t["predicted_n"] - t["verify_n"] - t["draft_n_accepted"] in (1, 2)
        assert t["draft_n_accepted"] < t["draft_n"] <= 4 * t["verify_n"]
        assert t["draft_ms"] + t["verify_ms"] <= t["prompt_ms"] + t["predicted_ms"]


def test_speculate_must_be_a_boolean(ask):
    with pytest.raises(openai.BadRequestError, match="speculate"):
        ask(speculate="no")
