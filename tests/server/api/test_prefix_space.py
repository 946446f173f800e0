"""With a SentencePiece-style vocabulary, every route's text has its spaces, and no others."""

import json

import pytest

from pieces import assemble, small_vocabulary
from scripted import TRAINED, ScriptFile
from serving import Server
from ways import CHAT, COMPLETIONS, ask_every_way

REFERENCE = assemble(*small_vocabulary(), "prepend")
TEMPLATE = """\
{%- for message in messages %}
    {%- if message.role == 'user' %}{{ bos_token }}[INST] {{ message.content }} [/INST]
    {%- else %} {{ message.content }}{{ eos_token }}
    {%- endif %}
{%- endfor %}{{ ending }}"""
ASK = [{"role": "user", "content": "Hello"}]


def ids_of(text):
    return REFERENCE.encode(text, add_special_tokens=False).ids


@pytest.fixture(scope="module")
def server(driver, tmp_path_factory):
    """The scripted model of scripted.py. server.say(text) scripts the text, after a space."""
    folder = tmp_path_factory.mktemp("pieces")
    REFERENCE.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    model = json.loads((TRAINED / "config.json").read_text())
    for part in (model, model.get("text_config", {})):
        part.pop("eos_token_id", None)
    (folder / "config.json").write_text(json.dumps(model))
    (folder / "model.safetensors").symlink_to(TRAINED / "model.safetensors")
    script = ScriptFile(folder)
    with Server(driver("scripted"), folder, "--threads", 1, env=script.env) as served:
        served.say = lambda text: script.write([*ids_of(text), 2])
        yield served


@pytest.mark.parametrize("text", ["the wheel 🦙\n  turns", "  indented", "語"])
def test_a_message_loses_its_prefix_space_and_a_completion_keeps_it(server, text):
    server.say(text)

    chat = ask_every_way(server, CHAT, {"messages": ASK, "logprobs": True})
    completion = ask_every_way(server, COMPLETIONS, {"prompt": "Hello"})

    assert chat.content == text == REFERENCE.decode(ids_of(text))
    assert completion.content == " " + text
    said = b"".join(bytes(entry["bytes"]) for entry in chat.logprobs["content"])
    assert said == f" {text}</s>".encode()


@pytest.mark.parametrize(
    "body",
    [
        {
            "messages": [*ASK, {"role": "assistant", "content": "It"}],
            "continue_final_message": True,
        },
        {"messages": ASK, "chat_template_kwargs": {"ending": "\n"}},
    ],
    ids=["continued", "after_white_space"],
)
def test_a_space_that_is_no_prefix_stays(server, body):
    server.say("turns")
    assert ask_every_way(server, CHAT, body).content == " turns"


def test_stop_strings_see_the_text_that_the_client_does(server):
    server.say("the wheel and the pawl")

    assert ask_every_way(server, CHAT, {"messages": ASK, "stop": " the"}).content == "the wheel and"
    assert ask_every_way(server, COMPLETIONS, {"prompt": "Hello", "stop": " the"}).content == ""


def test_a_grammar_takes_marked_spaces_and_fallback_bytes(server):
    answer = '{"the wheel": "a 🦙 turns"}'
    server.say(answer)
    schema = {"properties": {"the wheel": {"const": "a 🦙 turns"}}, "required": ["the wheel"]}
    wanted = {"name": "n", "schema": {"type": "object"} | schema}
    body = {"messages": ASK, "response_format": {"type": "json_schema", "json_schema": wanted}}

    reply = ask_every_way(server, CHAT, body)

    assert reply.content == answer
    assert reply.completion_tokens == len(ids_of(answer)) + 1, "no token of the script was masked"


@pytest.mark.parametrize("text", ["the 🦙", "  the", " ", "<s>the</s> a", "\n the"])
def test_detokenize_matches_the_library(server, text):
    ids = server.post("/tokenize", {"content": text})["tokens"]

    assert ids == ids_of(text)
    assert server.post("/detokenize", {"tokens": ids})["content"] == REFERENCE.decode(ids, False)


@pytest.mark.parametrize("prompt", ["the wheel", "  the  wheel", "1</s>the</s> wheel", "a▁b<s>c d"])
def test_offsets_point_into_the_echo(server, prompt):
    server.say("1 the  wheel")
    body = {"prompt": prompt, "echo": True, "logprobs": 0}

    reply = ask_every_way(server, COMPLETIONS, body)

    assert reply.content == prompt + " 1 the  wheel"
    tokens, offsets = reply.logprobs["tokens"][1:-1], reply.logprobs["text_offset"][1:]
    assert (offsets[0], offsets[-1]) == (0, len(reply.content))
    for token, start, end in zip(tokens, offsets[:-1], offsets[1:], strict=True):
        assert reply.content[start:end].replace("▁", " ") in (token, token.removeprefix(" "))


def test_the_echo_of_ids_is_their_text(server):
    server.say("turns")
    body = {"prompt": ids_of("the wheel"), "echo": True, "logprobs": 0}

    reply = ask_every_way(server, COMPLETIONS, body)

    assert reply.content == "the wheel turns"
    assert reply.logprobs["text_offset"][1] == len(reply.logprobs["tokens"][0]) - 1
