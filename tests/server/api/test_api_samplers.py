"""The samplers and limits beyond OpenAI's, through OpenAI's client."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from serving import Server

HELLO = [{"role": "user", "content": "Hello"}]
LOOPS = {"repetition_detection": {"min_pattern_size": 2, "max_pattern_size": 8, "min_count": 3}}


@pytest.fixture(scope="module")
def bias(tiny_models):
    """A logit_bias by the tokens' spelling. The model's own logits lie within 8 of 0."""
    tokenizer = Tokenizer.from_file(str(tiny_models / "qwen3_5" / "tokenizer.json"))
    return lambda **biases: {str(tokenizer.token_to_id(t)): b for t, b in biases.items()}


@pytest.fixture(params=["chat", "completions"])
def ask(request, client):
    """Returns the text and the last choice of a reply, which must be the same when streamed."""

    def create(stream, fields):
        fields = {"max_tokens": 12, "temperature": 0, "ignore_eos": True} | fields
        common = {"model": "any", "stream": stream, "extra_body": fields}
        if request.param == "chat":
            return client.chat.completions.create(messages=HELLO, **common)
        return client.completions.create(prompt="Hello", **common)

    def both(**fields):
        (plain,) = create(False, fields).choices
        pieces = [chunk.choices[0] for chunk in create(True, fields)]
        if request.param == "chat":
            text, streamed = plain.message.content, [p.delta.content or "" for p in pieces]
        else:
            text, streamed = plain.text, [p.text for p in pieces]
        assert "".join(streamed) == text
        assert reasons(pieces[-1]) == reasons(plain)
        assert all(reasons(piece) == (None, None) for piece in pieces[:-1])
        return text, reasons(plain)

    return both


def reasons(choice):
    return choice.finish_reason, getattr(choice, "stop_reason", None)


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({}, "xxxxxxxxxxxx"),
        ({"dry_multiplier": 60}, "xxxy"),
        ({"dry_multiplier": 60, "dry_allowed_length": 4}, "xxxxxy"),
        ({"dry_multiplier": 1, "dry_base": 8}, "xxxxxy"),  # which takes 1, 8 and then 64
        ({"dry_multiplier": 60, "dry_penalty_last_n": 2}, "xxxxxxxxxxxx"),
        ({"dry_multiplier": 60, "dry_sequence_breakers": ["x"]}, "xxxxxxxxxxxx"),
        ({"dry_multiplier": 60, "dry_sequence_breakers": []}, "xxxy"),
        ({"lz_penalty": 60}, "xxxy"),
        ({"lz_penalty": 5}, "xxxxxy"),  # 5, 20 and then 50
    ],
)
def test_a_repeat_goes_on_until_its_penalty_outweighs_a_lead_of_35(ask, bias, fields, start):
    text, why = ask(logit_bias=bias(x=100, y=65), **fields)

    assert text.startswith(start)
    assert why == ("length", None)


def test_top_n_sigma_keeps_what_its_definition_keeps(server):
    def first_tokens(**fields):
        body = {"prompt": "Hello", "max_tokens": 1, "ignore_eos": True, "seed": 1} | fields
        return [c["logprobs"] for c in server.post("/v1/completions", body)["choices"]]

    top = first_tokens(logprobs=20, temperature=0)[0]["top_logprobs"][0]
    prompt = server.post("/tokenize", {"prompt": "Hello"})["tokens"]
    scored = {"prompt": [[*prompt, i] for i in range(400)], "echo": True, "max_tokens": 0}
    logits = [choice["token_logprobs"][-1] for choice in first_tokens(logprobs=0, **scored)]
    best = sorted(top, key=top.get, reverse=True)
    for n_kept in 1, 4:
        cut = (top[best[n_kept - 1]] + top[best[n_kept]]) / 2
        n_sigmas = (max(logits) - cut) / float(np.std(logits))

        drawn = first_tokens(top_n_sigma=n_sigmas, temperature=2, n=128, logprobs=0)

        assert {choice["tokens"][0] for choice in drawn} == set(best[:n_kept])


def test_a_loop_ends_the_reply_and_says_so(ask, bias):
    assert ask(logit_bias=bias(x=100), **LOOPS) == ("xxxxxx", ("length", "repetition_detected"))
    assert ask(logit_bias=bias(x=100), repetition_detection={}) == ("x" * 12, ("length", None))


def test_a_reply_that_does_not_loop_or_run_late_is_left_alone(ask):
    sampled = {"temperature": 1, "seed": 1}

    assert ask(**sampled, **LOOPS, max_time=3600) == ask(**sampled)


def test_a_request_with_no_time_gets_an_empty_reply_that_says_so(ask):
    assert ask(max_time=1e-9) == ("", ("length", "max_time"))


def test_a_prompt_that_was_cut_off_has_no_rate(server):
    reply = server.post("/v1/completions", {"prompt": "Hello", "max_time": 1e-9, "n": 2})

    assert reply["usage"]["completion_tokens"] == 0
    assert reply["timings"]["prompt_per_second"] == 0


def test_the_server_s_flags_are_defaults_that_a_request_can_lift(pawl, tiny_models, bias):
    flags = ["--repetition-detection.max-pattern-size=4", "--repetition-detection.min-count=3"]
    body = {"prompt": "Hello", "max_tokens": 8, "logit_bias": bias(x=100)}
    with Server(pawl, tiny_models / "qwen3_5", "--threads", 1, *flags) as server:
        texts = [
            server.post("/v1/completions", body | {"repetition_detection": d})["choices"][0]["text"]
            for d in (None, {"min_count": 5}, {"max_pattern_size": 0})
        ]

    assert texts == ["xxx", "xxxxx", "xxxxxxxx"]
