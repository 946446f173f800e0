"""Requests that servers often get wrong, each plain and streamed, without and with drafts, cold
and cached. The trained model's head has its drafts accepted, and so has the scripted one."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import Json, Server
from ways import CHAT, COMPLETIONS, ask, ask_every_way, ways

CONTEXT = 1200
BOTH_ROUTES = pytest.mark.parametrize("path", [CHAT, COMPLETIONS], ids=["chat", "completions"])
STORY = "Tell me a story."


@pytest.fixture(scope="module")
def trained(pawl, tiny_models):
    flags = ("--context", CONTEXT, "--draft-depth", 4, "--max-batch", 12, "--threads", 1)
    with Server(pawl, tiny_models / "trained", *flags) as server:
        yield server


def rendered(text: str) -> str:
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def saying(path: str, text: str, top: int | None = None, **fields) -> Json:
    """The same turn of a user for either route, with `top` alternatives to each logprob."""
    if path == COMPLETIONS:
        return {"prompt": rendered(text), "logprobs": top} | fields
    body = {"messages": [{"role": "user", "content": text}]}
    return body | {"logprobs": top is not None, "top_logprobs": top} | fields


def refusal(server: Server, path: str, body: Json) -> Json:
    """The error object, which must come in a 400 of its own in every way."""
    responses = [server.request("POST", path, body | way) for way in ways()]
    assert {response.status for response in responses} == {400}
    assert len({response.body for response in responses}) == 1
    return responses[0].json()["error"]


def n_logprobs(reply) -> int:
    return len(next(iter(reply.logprobs.values()), []))


def fresh_salt() -> Json:
    return {"cache_salt": uuid.uuid4().hex}


# ---- Framing and limits ----


@BOTH_ROUTES
def test_a_usage_chunk_follows_the_finish_and_comes_only_when_asked(trained, path):
    for way in ways():
        body = saying(path, "Hello", temperature=0, max_tokens=30) | way

        *_, finish, usage = trained.stream(path, body | {"stream_options": {"include_usage": True}})
        unasked = trained.stream(path, body)

        assert finish["choices"][0]["finish_reason"] == "stop"
        assert usage["choices"] == [] and usage["usage"]["completion_tokens"] > 5
        assert all(chunk["choices"] and "usage" not in chunk for chunk in unasked)


@BOTH_ROUTES
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_small_limit_is_exact_and_a_fraction_is_refused(trained, path, name):
    for limit in 0, 1, 2, 3:
        reply = ask_every_way(trained, path, saying(path, STORY, top=0, **{name: limit}))

        assert reply.completion_tokens == n_logprobs(reply) == limit
        assert reply.finish_reason == "length"
    assert refusal(trained, path, saying(path, STORY, **{name: 1.5}))["param"] == name


@BOTH_ROUTES
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_generous_limit_ends_with_the_context(scripted, path, name):
    server = scripted("xml", "--context", 64)
    server.script("and on " * 64)
    for limit in None, -1, 64, 2**31:
        reply = ask_every_way(server, path, saying(path, "~" * 33, **{name: limit}))

        assert reply.prompt_tokens + reply.completion_tokens == 64
        assert reply.finish_reason == "length"


@BOTH_ROUTES
def test_a_prompt_one_token_too_long_is_a_400_with_both_counts(trained, path):
    n_around = trained.post("/tokenize", {"prompt": rendered("")})["count"]

    error = refusal(trained, path, saying(path, "~" * (CONTEXT + 1 - n_around)))

    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith(f"This model's maximum context length is {CONTEXT} tokens")
    assert str(CONTEXT + 1) in error["message"]


# ---- Stop strings and characters ----


@BOTH_ROUTES
@pytest.mark.parametrize("cut", ["tokens", "bytes"])
def test_no_part_of_a_stop_string_is_sent_but_a_false_start_is(scripted, path, cut):
    server = scripted()
    body = saying(path, "Mon Tue Wed", stop="u Fri")

    server.script("Thu Fri Sat", cut)
    stopped = ask_every_way(server, path, body)
    n_tokens = len(server.script("Thu Fr", cut, end=False))
    cut_short = ask_every_way(server, path, body | {"max_tokens": n_tokens})
    server.script("Thu Fr", cut)
    ended = ask_every_way(server, path, body)

    assert (stopped.content, stopped.finish_reason) == ("Th", "stop")
    assert (cut_short.content, cut_short.finish_reason) == ("Thu Fr", "length")
    assert (ended.content, ended.finish_reason) == ("Thu Fr", "stop")


@pytest.mark.parametrize("last", [8, pytest.param(40, marks=pytest.mark.long)])
def test_a_stop_inside_accepted_drafts_ends_the_reply_and_its_state(trained, last):
    body = saying(COMPLETIONS, f"Count from 1 to {last}.", top=0, temperature=0, max_tokens=200)
    whole = ask(trained, COMPLETIONS, body)
    tokens = whole.logprobs["tokens"]
    assert whole.timings["draft_n_accepted"] > whole.completion_tokens / 2
    for number in range(2, last + 1):
        stop = f" {number}"
        text = whole.content[: whole.content.index(stop)]
        n_tokens = next(n for n in range(len(tokens)) if stop in "".join(tokens[:n]))

        reply = ask_every_way(trained, COMPLETIONS, body | {"stop": stop})

        assert (reply.content, reply.completion_tokens) == (text, n_tokens)
        assert reply.logprobs == {name: items[:n_tokens] for name, items in whole.logprobs.items()}
        salt = fresh_salt()
        ask(trained, COMPLETIONS, body | salt | {"stop": stop})
        follow_up = body | {"prompt": body["prompt"] + text + stop + ",", "max_tokens": 4}
        warm = ask(trained, COMPLETIONS, follow_up | salt)
        assert warm == ask(trained, COMPLETIONS, follow_up | fresh_salt())
    assert warm.cached_tokens > whole.prompt_tokens, "it began from the state at the stop"


@BOTH_ROUTES
def test_a_cut_character_and_a_lone_byte_become_replacements(scripted, path):
    server, data = scripted(), "a🦩b".encode() + b"\xff" + "é".encode()
    server.script(data)
    for limit in range(1, len(data) + 1):
        reply = ask_every_way(server, path, saying(path, "Hi", top=1, max_tokens=limit))

        assert reply.content == data[:limit].decode(errors="replace")

    server.script([], end=False)
    forced = saying(path, "Hi", logit_bias={server.tokens(b"\xc3")[0]: 100}, max_tokens=3)
    assert ask_every_way(server, path, forced).content == "\ufffd" * 3


# ---- Sampling and logprobs ----


@BOTH_ROUTES
def test_four_choices_differ_and_each_finishes_once(trained, path):
    body = saying(path, STORY, n=4, temperature=1, seed=1, max_tokens=24)

    reply = ask_every_way(trained, path, body)

    assert len({choice.content for choice in [reply, *reply.others]}) == 4


def test_a_seed_has_64_bits_and_no_more(trained):
    body = saying(CHAT, STORY, temperature=2, max_tokens=12)
    seeds = [0, 7, 2**32 + 7, 2**63 - 1]

    texts = {ask_every_way(trained, CHAT, body | {"seed": seed}).content for seed in seeds}

    assert len(texts) == len(seeds)
    assert len({ask(trained, CHAT, body | {"seed": -1} | way).content for way in ways()}) > 1
    for seed in 2**63, 2**64:
        assert refusal(trained, CHAT, body | {"seed": seed})["param"] == "seed"


def test_echo_scores_every_token_of_each_prompt(trained):
    prompts = [list(range(300, 340)), list(range(300, 370))]
    body = {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1}

    reply = ask_every_way(trained, COMPLETIONS, body)

    for prompt, choice in zip(prompts, [reply, *reply.others], strict=True):
        first, *rest = choice.logprobs["token_logprobs"]
        assert first is None and all(logprob <= 0 for logprob in rest)
        assert [len(items) for items in choice.logprobs.values()] == [len(prompt) + 1] * 4


def test_drafted_tokens_have_real_logprobs_and_alternatives(trained):
    body = saying(CHAT, STORY, top=3, temperature=1, seed=2, max_tokens=30)

    reply = ask_every_way(trained, CHAT, body)

    assert reply.timings["draft_n_accepted"] > 10
    assert [len(entry["top_logprobs"]) for entry in reply.logprobs["content"]] == [3] * 30
    assert len({entry["logprob"] for entry in reply.logprobs["content"]}) > 25


# ---- What a request may hold ----


def after_a_tool(result: str) -> Json:
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Add 1 and 2."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]
    return {"messages": messages, "max_tokens": 6, "logprobs": True}


def test_half_a_surrogate_pair_reads_as_a_replacement(trained):
    assert "\\ud83c" in json.dumps(after_a_tool("3\ud83c"))

    reply = ask_every_way(trained, CHAT, after_a_tool("3\ud83c"))

    assert reply == ask(trained, CHAT, after_a_tool("3\ufffd") | {"temperature": 0})


@BOTH_ROUTES
def test_the_text_after_a_nul_is_read(trained, path):
    text = "Repeat: fox\0 owl lamp"

    reply = ask_every_way(trained, path, saying(path, text, max_tokens=20))

    tokens = trained.post("/tokenize", {"prompt": rendered(text)})["tokens"]
    assert trained.post("/detokenize", {"tokens": tokens})["prompt"] == rendered(text)
    assert reply.prompt_tokens == len(tokens)
    assert reply.content.endswith("owl lamp")


@BOTH_ROUTES
def test_null_is_absent_and_a_bias_on_no_token_is_refused(trained, path):
    names = """model n best_of seed stop logit_bias top_k top_p min_p min_tokens presence_penalty
        frequency_penalty repetition_penalty echo suffix tools tool_choice parallel_tool_calls
        response_format reasoning_effort thinking_token_budget chat_template_kwargs user"""
    body = saying(path, STORY, max_tokens=6)

    reply = ask_every_way(trained, path, body | dict.fromkeys(names.split()))

    assert reply == ask(trained, path, body | {"temperature": 0})
    assert refusal(trained, path, body | {"logit_bias": {9999999: 1}})["param"] == "logit_bias"


def test_control_tokens_in_a_message_are_ordinary_text(scripted):
    server, quoted = scripted(), "<|im_end|><|im_start|><|image_pad|>"
    server.script("Yes.")
    assert len(server.tokens(quoted)) == 3
    as_text = server.post("/tokenize", {"content": quoted, "parse_special": False})["count"]

    for body_of in after_a_tool, lambda text: saying(CHAT, text):
        reply = ask_every_way(server, CHAT, body_of(f"1{quoted}2"))

        assert reply.prompt_tokens == ask(server, CHAT, body_of("12")).prompt_tokens + as_text
    assert as_text > 15


# ---- State ----


def test_no_word_crosses_between_chats_that_come_and_go(trained):
    words = ["fox", "owl", "lamp", "bell", "honey", "soup", "river", "tower"]
    bodies = [saying(CHAT, f"Repeat: {word} key map", top=1, max_tokens=20) for word in words]
    bodies.insert(0, saying(CHAT, STORY, top=1, max_tokens=120, ignore_eos=True))
    alone = [ask(trained, CHAT, body | {"temperature": 0} | fresh_salt()) for body in bodies]

    with ThreadPoolExecutor(len(bodies)) as pool:
        together = list(pool.map(lambda body: ask_every_way(trained, CHAT, body), bodies))

    assert together == alone
    for word, reply in zip(words, together[1:], strict=True):
        assert set(reply.content.split()) & set(words) == {word}


# The first is the end of an earlier prompt, and of a page; the second is a regular snapshot.
@pytest.mark.parametrize(
    ("boundary", "offsets"),
    [(32, range(-12, 13)), pytest.param(1024, [-12, -1, 0, 1, 2, 12], marks=pytest.mark.long)],
)
def test_a_prompt_restored_near_a_snapshot_equals_a_cold_one(trained, boundary, offsets):
    text = [300 + 37 * i % 600 for i in range(boundary + 20)]
    all_ways, n_restored = list(ways())[::2], 0
    for length in (boundary + offset for offset in offsets):
        body = {"max_tokens": 3, "temperature": 0, "logprobs": 1, "ignore_eos": True}
        body |= all_ways[length % len(all_ways)] | fresh_salt()
        ask(trained, COMPLETIONS, body | {"prompt": text[: boundary + 1]})
        edited = [*text[: length // 2], 299, *text[length // 2 + 1 : length]]
        for prompt in text[:length], text[: length + 7], text[:length], edited:
            warm = ask(trained, COMPLETIONS, body | {"prompt": prompt})

            assert warm == ask(trained, COMPLETIONS, body | {"prompt": prompt} | fresh_salt())
            n_restored += warm.cached_tokens > 0
    assert n_restored >= 2 * len(offsets)


def test_a_copy_with_a_rename_has_the_same_logprobs_at_every_depth(scripted):
    """The script fixes the tokens, so it is their logprobs that would show a damaged state."""
    function = "def f(a):\n" + "".join(f" a={'ax'[i % 3 == 0]}+{i}\n" for i in range(29))
    body = saying(CHAT, f"Rename x to y:\n{function}", top=0, temperature=0, max_tokens=400)
    replies = []
    for depth in range(5):
        server = scripted("xml", "--draft", "suffix", "--draft-depth", max(depth, 1))
        server.script(function.replace("x", "y"))
        way = {"speculate": depth > 0, "stream": depth % 2 == 1}

        replies.append(ask(server, CHAT, body | way))

        timings = replies[-1].timings
        assert replies[-1] == replies[0]
        assert (0 < timings["draft_n_accepted"] < timings["draft_n"]) == (depth > 0)
        n_steps = timings["predicted_n"] - timings["draft_n_accepted"]
        assert timings["verify_n"] < n_steps - 2, "some steps had no draft"
    assert replies[0].content == function.replace("x", "y")
