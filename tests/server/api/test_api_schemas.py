"""Replies that the trained model samples under varied schemas, none of which it has ever seen."""

from collections.abc import Iterator

import pytest

from schemas import SCHEMAS, parse, validate
from serving import Json, Server
from ways import CHAT, ask

N_REPLIES = 8
assert len(SCHEMAS) >= 20 and len(SCHEMAS) * N_REPLIES >= 200


@pytest.fixture(scope="module")
def trained(pawl, tiny_models) -> Iterator[Server]:
    flags = ["--threads", 1, "--draft-depth", 1, "--max-batch", N_REPLIES]
    with Server(pawl, tiny_models / "trained", *flags) as running:
        yield running


@pytest.fixture(scope="module")
def haste(trained) -> Json:
    """A bias towards whatever ends a value, since this model does not know that they end."""

    def token(text: str) -> int:
        [only] = trained.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
        return only

    return {token(text): 12 for text in '"}@:.'} | {token("]"): 6}  # or lists would be empty


@pytest.mark.parametrize("name", SCHEMAS)
def test_sampled_replies_fit_and_are_the_same_without_speculation(trained, haste, name):
    schema = SCHEMAS[name]
    body = {
        "messages": [{"role": "user", "content": "Tell me a story about the fox."}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "it", "strict": True, "schema": schema},
        },
        "n": N_REPLIES,
        "seed": 1,
        "temperature": 2,
        "logit_bias": haste,
        "frequency_penalty": 1,
        "max_tokens": 600,
    }

    reply = ask(trained, CHAT, body | {"speculate": True})

    choices = [reply, *reply.others]
    assert [choice.finish_reason for choice in choices] == ["stop"] * N_REPLIES
    assert len({choice.content for choice in choices}) > 1
    for choice in choices:
        validate(parse(choice.content), schema)
    assert reply.timings["draft_n"] > 0
    assert ask(trained, CHAT, body | {"speculate": False}) == reply
