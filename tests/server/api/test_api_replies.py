"""What chat and completions have in common, on both routes, streamed and plain."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from tokenizers import Tokenizer

from serving import Json, Server
from ways import CHAT, COMPLETIONS, Choice


@dataclass
class Reply:
    choices: list[Choice]
    usage: Json

    @property
    def only(self) -> Choice:
        (choice,) = self.choices
        return choice


def totals(usage: Json) -> Json:
    """Without the count of cached tokens, which depends on earlier requests."""
    return {name: n for name, n in usage.items() if name != "prompt_tokens_details"}


@dataclass
class Route:
    server: Server
    path: str
    stream: bool = False

    def body(self, text: str = "Hello", top: int | None = None, **fields) -> Json:
        if self.path == CHAT:
            own = {"messages": [{"role": "user", "content": text}]}
            own |= {"logprobs": top is not None, "top_logprobs": top}
        else:
            own = {"prompt": text, "logprobs": top}
        return own | {"max_tokens": 12, "seed": 1, "temperature": 1, "ignore_eos": True} | fields

    def __call__(self, *args, **fields) -> Reply:
        body = self.body(*args, **fields)
        if self.stream:
            parts = self.server.stream(
                self.path, body | {"stream_options": {"include_usage": True}}
            )
        else:
            parts = [self.server.post(self.path, body)]
        choices = [Choice() for _ in range(body.get("n") or 1)]
        for piece in (piece for part in parts for piece in part["choices"]):
            choices[piece["index"]].add(piece)
        assert all(choice.finish_reason for choice in choices)
        return Reply(choices, totals(parts[-1]["usage"]))


@pytest.fixture(params=[CHAT, COMPLETIONS], ids=["chat", "completions"])
def route(request, server) -> Route:
    return Route(server, request.param)


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def ask(request, route) -> Route:
    return Route(route.server, route.path, request.param)


@pytest.fixture(scope="module")
def favour(tiny_models):
    """A logit_bias that allows only these tokens, as tokenizer.json spells them."""
    tokenizer = Tokenizer.from_file(str(tiny_models / "qwen3_5" / "tokenizer.json"))
    return lambda tokens: {str(tokenizer.token_to_id(token)): 100 for token in tokens}


def test_a_stream_adds_up_to_the_plain_reply(route):
    fields = {"top": 3, "n": 3, "max_tokens": 40}

    assert Route(route.server, route.path, stream=True)(**fields) == route(**fields)


def test_usage_comes_last_and_only_when_asked(route):
    asked = route.server.stream(route.path, route.body(stream_options={"include_usage": True}))
    unasked = route.server.stream(route.path, route.body())

    *text, finish, usage = asked
    assert finish["choices"][0]["finish_reason"] == "length"
    assert all(len(chunk["choices"]) == 1 and chunk["usage"] is None for chunk in [*text, finish])
    assert usage["choices"] == []
    assert totals(usage["usage"]) == route().usage
    assert all(len(chunk["choices"]) == 1 and "usage" not in chunk for chunk in unasked)
    for chunks in asked, unasked:
        assert ["timings" in chunk for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
        assert len({(c["id"], c["object"], c["created"], c["model"]) for c in chunks}) == 1
    assert asked[0]["id"] != unasked[0]["id"]


def test_usage_and_timings_count_the_prompt_once_and_every_choice(route):
    n_prompt = route.server.post("/tokenize", route.body())["count"]

    reply = route.server.post(route.path, route.body(n=3, max_tokens=100, cache_salt=route.path))

    assert reply["usage"] == {
        "prompt_tokens": n_prompt,
        "completion_tokens": 300,
        "total_tokens": n_prompt + 300,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    timings = reply["timings"]
    assert (timings["prompt_n"], timings["predicted_n"]) == (n_prompt, 300)
    for phase, n_timed in ("prompt", n_prompt), ("predicted", 297):
        per_token_ms = timings[f"{phase}_ms"] / n_timed  # the figures are rounded
        assert timings[f"{phase}_per_token_ms"] == pytest.approx(per_token_ms, rel=0.05)
        assert timings[f"{phase}_per_second"] == pytest.approx(1000 / per_token_ms, rel=0.05)


def test_the_newer_name_of_the_limit_wins(ask):
    assert ask(max_tokens=2, max_completion_tokens=3).usage["completion_tokens"] == 3


def test_the_end_token_stops_a_reply_and_is_counted_but_not_shown(ask, favour):
    ending = {"logit_bias": favour(["<|im_end|>"]), "ignore_eos": False, "top": 0}

    reply = ask(**ending)

    assert (reply.only.content, reply.only.finish_reason) == ("", "stop")
    assert reply.usage["completion_tokens"] == 1
    assert {len(items) for items in reply.only.logprobs.values()} == {1}
    assert ask(**ending, min_tokens=5).usage["completion_tokens"] > 5


def test_choices_differ_and_a_seed_repeats_them(ask):
    reply = ask(n=4)

    assert len({choice.content for choice in reply.choices}) == 4
    assert ask(n=4) == reply
    assert ask().only == reply.choices[0]


def test_a_seed_has_64_bits_and_minus_one_is_random(route):
    seeds = [0, 7, 2**32 + 7, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]

    texts = [route(seed=seed).only.content for seed in seeds]

    assert len(set(texts)) == len(seeds)
    assert [route(seed=seed).only.content for seed in seeds] == texts
    assert route(seed=-1) != route(seed=-1)


@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}], ids=str)
def test_a_cut_down_to_one_token_is_greedy(route, cut):
    assert route(**cut) == route(temperature=0) != route()


@pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_each_penalty_reaches_the_sampler(route, name):
    assert route(max_tokens=60, **{name: 2}) != route(max_tokens=60)


def test_a_stop_string_ends_text_logprobs_and_usage(ask, favour):
    letters = {"logit_bias": favour("abcdefgh"), "top": 0, "max_tokens": 30}
    whole = ask(**letters).only
    stop = whole.content[10:13]
    at = whole.content.index(stop)
    logprobs = {name: items[: at + 3] for name, items in whole.logprobs.items()}

    for value in stop, ["", "never", stop]:
        reply = ask(**letters, stop=value)

        assert reply.only == Choice(whole.content[:at], logprobs=logprobs, finish_reason="stop")
        assert reply.usage["completion_tokens"] == at + 3


def test_a_banned_token_never_appears(ask, favour):
    first = ask(logit_bias=favour("ab"), temperature=0).only.content[0]

    text = ask(
        logit_bias=favour("ab") | dict.fromkeys(favour(first), -100), temperature=0
    ).only.content

    assert text == "ab".replace(first, "") * 12


def test_bytes_become_whole_characters_or_replacements(ask, favour):
    halves = {"logit_bias": favour("Ã©")}  # the bytes C3 and A9, which together are é
    assert ask(logit_bias=favour("Ã"), max_tokens=3).only.content == "\ufffd" * 3

    longest = ask(**halves, max_tokens=24).only.content
    assert set(longest) == {"é", "\ufffd"}
    for limit in range(1, 24):
        text = ask(**halves, max_tokens=limit).only.content
        assert longest.startswith(text[:-1])
        assert len(text.replace("é", "12")) == limit


def test_chat_logprobs_give_the_exact_bytes_of_half_a_character(server, favour):
    reply = server.post(CHAT, Route(server, CHAT).body(top=0, logit_bias=favour("Ã"), max_tokens=1))

    (entry,) = reply["choices"][0]["logprobs"]["content"]
    assert (entry["token"], entry["bytes"]) == ("\ufffd", [0xC3])


def test_null_is_absent_and_unknown_fields_are_ignored(ask):
    names = """model stream_options n best_of stop logit_bias top_k top_p min_p min_tokens
        presence_penalty frequency_penalty repetition_penalty max_completion_tokens echo suffix
        tools tool_choice response_format audio modalities reasoning_effort chat_template_kwargs
        add_generation_prompt continue_final_message add_special_tokens"""
    harmless = {
        "model": "gpt-anything",
        "user": "u",
        "metadata": {"big": 2**70},
        "made_up": [None],
        "best_of": 1,
        "suffix": "",
        "tools": [],
        "tool_choice": "auto",
        "modalities": ["text"],
        "response_format": {"type": "text", "json_schema": None},
    }

    assert ask(**dict.fromkeys(names.split())) == ask(**harmless) == ask()


def test_nul_and_lone_surrogates_in_a_prompt_are_text(route):
    assert route("a\ud83c") == route("a\ufffd")
    assert route("a\0~~~").usage["prompt_tokens"] == route("a").usage["prompt_tokens"] + 4


def test_logprobs_have_the_same_bits_alone_and_among_eight_other_requests(ask):
    def one(i: int) -> Reply:
        return ask(f"request {i} " * (1 + 4 * i), top=3, seed=i, max_tokens=60)

    alone = [one(i) for i in range(9)]
    with ThreadPoolExecutor(9) as pool:
        together = list(pool.map(one, range(9)))

    assert together == alone
