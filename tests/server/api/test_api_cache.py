"""The prefix cache through OpenAI's client, on the trained hybrid, with its head drafting."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest

from clients import openai_client
from command_line import call_json
from scripted import PUBLISHED
from serving import PATIENT, Server

TEMPLATES = {"own": (), "published": ("--chat-template", PUBLISHED / "qwen3_5_think.jinja")}
HEROES = ("fox", "owl", "hare", "mouse", "bear", "frog", "goat", "wolf")
RULES = " ".join(f"The {hero} keeps a lamp by the door." for hero in HEROES * 3)
SLACK = 16  # tokens of the template that a turn may compute, beyond its messages
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object"}}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_round(number):
    function = {"name": "clock", "arguments": json.dumps({"town": f"town {number}"})}
    calls = [{"id": f"call{number}", "type": "function", "function": function}]
    return [
        say("assistant", "", tool_calls=calls),
        say("tool", f"It is {number} o'clock.", tool_call_id=f"call{number}"),
    ]


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


def uncached(reply):
    """What usage says was not cached, which must be what the engine says it computed."""
    n_tokens = reply.usage.prompt_tokens - cached(reply)
    assert reply.timings["computed_n"] == reply.timings["prompt_n"] == n_tokens
    return n_tokens


class Tenant:
    """A client with a salt of its own, so that it starts cold on a server that tests share."""

    def __init__(self, server, client):
        self.server, self.client, self.salt = server, client, uuid.uuid4().hex

    def _fields(self, fields):
        return {"cache_salt": self.salt, "max_tokens": 24, "seed": 5, "temperature": 0.8} | fields

    def chat(self, messages, stream=False, **fields):
        fields = self._fields({"logprobs": True, "top_logprobs": 2} | fields)
        create = self.client.chat.completions.create
        return create(model="any", messages=messages, stream=stream, extra_body=fields)

    def complete(self, prompt, **fields):
        fields = self._fields({"logprobs": 1} | fields)
        return self.client.completions.create(model="any", prompt=prompt, extra_body=fields)

    def stranger(self):
        return Tenant(self.server, self.client)

    def tokens(self, **body):
        return self.server.post("/tokenize", body)["tokens"]


@contextmanager
def serve(pawl, tiny_models, *flags):
    with (
        Server(pawl, tiny_models / "trained", "--threads", 1, *PATIENT, *flags) as server,
        openai_client(server) as client,
    ):
        yield Tenant(server, client)


@pytest.fixture(scope="module")
def tenants(pawl, tiny_models):
    with (
        serve(pawl, tiny_models, *TEMPLATES["own"]) as own,
        serve(pawl, tiny_models, *TEMPLATES["published"]) as published,
    ):
        yield {"own": own, "published": published}


@pytest.fixture
def tenant(tenants):
    return tenants["own"].stranger()


@pytest.fixture(params=TEMPLATES)
def chatter(request, tenants):
    return tenants[request.param].stranger()


@pytest.mark.parametrize("thinking", [False, True])
def test_each_of_20_turns_computes_only_the_last_reply_and_the_new_message(chatter, thinking):
    fields = {"chat_template_kwargs": {"enable_thinking": thinking}, "max_tokens": 60}
    messages, n_last_reply = [say("system", RULES)], None
    for turn in range(20):
        question = f"Tell me a story about the {HEROES[turn % 8]}, number {turn}."
        messages.append(say("user", question))

        reply = chatter.chat(messages, **fields)

        if turn:
            n_question = len(chatter.tokens(content=question))
            assert uncached(reply) <= n_last_reply + n_question + SLACK, f"turn {turn}"
        if turn in (1, 19):
            assert reply.choices == chatter.stranger().chat(messages, **fields).choices
        n_last_reply = reply.usage.completion_tokens
        messages.append(say("assistant", reply.choices[0].message.content))


def test_a_user_message_after_a_tool_loop_goes_back_no_further_than_the_loop(chatter):
    fields = {"tools": [CLOCK], "chat_template_kwargs": {"enable_thinking": True}}
    messages = [say("system", RULES), say("user", "What time is it?")]
    n_before_loop = n_last = chatter.chat(messages, **fields).usage.prompt_tokens
    for number in range(6):
        messages += tool_round(number)
        reply = chatter.chat(messages, **fields)
        assert cached(reply) >= n_last - 4, f"round {number}"
        n_last = reply.usage.prompt_tokens
    messages += [say("assistant", "It is late."), say("user", "Tell me a story.")]

    reply = chatter.chat(messages, **fields)  # whose prompt drops the loop's think blocks

    assert cached(reply) >= n_before_loop - 4
    assert reply.choices == chatter.stranger().chat(messages, **fields).choices


def test_late_system_notes_stay_in_place_so_the_cached_part_keeps_growing(chatter):
    messages = [say("system", RULES), say("developer", "Be brief."), say("user", "The time?")]
    counts = [cached(chatter.chat(messages, tools=[CLOCK]))]
    for number in range(4):
        messages += [*tool_round(number), say("system", f"Note {number}.")]
        counts.append(cached(chatter.chat(messages, tools=[CLOCK])))

    assert counts == sorted(set(counts))


@pytest.mark.parametrize("speculate", [False, True])
def test_a_long_first_turn_is_found_when_repeated_and_when_continued(tenant, speculate):
    messages = [say("user", " ".join([RULES] * 12))]
    first = tenant.chat(messages, speculate=speculate)
    n_prompt = first.usage.prompt_tokens

    *chunks, again = tenant.chat(
        messages, stream=True, stream_options={"include_usage": True}, speculate=speculate
    )
    later = tenant.chat([*messages, say("assistant", "Yes."), say("user", "And then?")])

    assert (cached(first), uncached(first)) == (0, n_prompt)
    assert n_prompt > 2500
    assert n_prompt - 6 <= cached(again) == again.timings["cache_n"] < n_prompt
    assert n_prompt - 6 <= cached(later)
    logprobs = [e for c in chunks if c.choices[0].logprobs for e in c.choices[0].logprobs.content]
    assert logprobs == first.choices[0].logprobs.content


def test_a_new_conversation_starts_from_the_system_prompt_of_another(chatter):
    chatter.chat([say("system", RULES), say("user", "Tell me a story.")])

    reply = chatter.chat([say("system", RULES), say("user", "Count from 3 to 9.")])

    assert cached(reply) >= len(chatter.tokens(content=RULES))


def test_a_cached_prompt_is_still_scored_in_full(tenant):
    prompts = [tenant.tokens(content=RULES), tenant.tokens(content=RULES + " Why?")]
    cold = tenant.complete(prompts, echo=True, max_tokens=1)
    tenant.complete(prompts)

    again = tenant.complete(prompts, echo=True, max_tokens=1)

    assert again.choices == cold.choices
    for prompt, choice in zip(prompts, again.choices, strict=True):
        first, *rest = choice.logprobs.token_logprobs
        assert first is None
        assert len(rest) == len(prompt)


def test_only_requests_with_the_same_salt_share(tenant):
    messages = [say("user", f"{tenant.salt} {RULES}")]
    salts = ["a", "b", None, "a\0", "a", "b", ""]

    replies = [tenant.chat(messages, cache_salt=salt) for salt in salts]

    assert [cached(reply) > 0 for reply in replies] == [False] * 4 + [True] * 3
    assert all(reply.choices == replies[0].choices for reply in replies)


@pytest.mark.parametrize("field", [{"cache_salt": 7}, {"priority": "high"}, {"priority": 0.5}])
def test_a_bad_salt_or_priority_is_refused_by_name(tenant, field):
    with pytest.raises(openai.BadRequestError) as refusal:
        tenant.complete("Hello", **field)

    assert [refusal.value.param] == list(field)


@pytest.mark.parametrize("route", ["chat", "complete"])
def test_choices_compute_their_prompt_once(tenant, route):
    prompt = [say("user", RULES)] if route == "chat" else RULES

    reply = getattr(tenant, route)(prompt, n=8)

    assert cached(reply) == 0
    assert 0 <= reply.timings["computed_n"] - reply.usage.prompt_tokens <= 7 * 6
    assert reply.choices[0] == getattr(tenant.stranger(), route)(prompt).choices[0]


def test_a_chat_s_choices_first_appear_in_order_whichever_is_computed_first(tenant):
    for number in range(10):
        chunks = tenant.chat([say("user", f"{number} {RULES}")], stream=True, n=8, max_tokens=2)

        assert list(dict.fromkeys(chunk.choices[0].index for chunk in chunks)) == list(range(8))


def test_requests_that_come_together_compute_their_common_prefix_once(tenant):
    system = say("system", " ".join([RULES] * 6))
    chats = [[system, say("user", f"Tell me a story about the {hero}.")] for hero in HEROES]

    with ThreadPoolExecutor(len(chats)) as pool:
        replies = list(pool.map(tenant.chat, chats))

    n_shared = len(tenant.tokens(content=system["content"]))
    assert sum(cached(reply) >= n_shared for reply in replies) == len(chats) - 1
    assert replies[3].choices == tenant.stranger().chat(chats[3]).choices


def test_a_request_that_was_dropped_leaves_nothing_wrong_in_the_cache(tenant):
    messages = [say("user", RULES)]
    with tenant.chat(messages, stream=True, max_tokens=3000, ignore_eos=True) as stream:
        next(stream)

    retry = tenant.chat(messages)

    assert cached(retry) > 0
    assert retry.choices == tenant.stranger().chat(messages).choices


def test_without_the_cache_nothing_is_cached_and_the_reply_is_the_same(pawl, tiny_models, tenant):
    messages = [say("user", RULES)]
    with serve(pawl, tiny_models, "--no-prefix-cache") as cold:
        replies = [cold.chat(messages) for _ in range(2)]
        assert "pawl: cache    off\n" in cold.server.log()

    assert [cached(reply) for reply in replies] == [0, 0]
    assert replies[1].choices == tenant.chat(messages).choices


def test_64_clients_on_a_pool_that_fits_4_all_get_the_right_text(pawl, tiny_models, tenant):
    context = 128
    flags = ("--context", context, "--max-batch", 64)
    sizes = call_json(pawl, "inspect", tiny_models / "trained", "--threads", 1, *flags)["memory"]
    n_sequence_bytes = context * sizes["kv_bytes_per_token"]
    n_sequence_bytes += sizes["state_bytes_per_sequence"] + sizes["log_bytes_per_sequence"]
    memory = sizes["weight_bytes"] + sizes["scratch_bytes"] + 4 * n_sequence_bytes

    def ask(who, i):
        question = f"Tell me a story about the {HEROES[i % 8]}, number {i // 16}."
        return who.chat([say("user", question)], seed=i, max_tokens=80, ignore_eos=True)

    with (
        serve(pawl, tiny_models, *flags, "--memory", memory, "--draft", "mtp") as crowded,
        ThreadPoolExecutor(64) as pool,
    ):
        replies = list(pool.map(lambda i: ask(crowded, i), range(64)))
        assert crowded.server.n_requests() == 0

    for i, reply in enumerate(replies):
        assert reply.choices == ask(tenant.stranger(), i).choices, f"client {i}"
