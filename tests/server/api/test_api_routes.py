"""What is particular to each route, through the openai client where it has the route."""

import json

import numpy as np
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from tokenizers import Tokenizer

from serving import Server

HELLO = [{"role": "user", "content": "Hello"}]
SAMPLED = {"model": "any", "seed": 3, "max_tokens": 10, "extra_body": {"ignore_eos": True}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"maximum": 0.1}}}]


def rendered(server: Server, **body) -> str:
    tokens = server.post("/tokenize", body)["tokens"]
    reply = server.post("/v1/chat/completions", body | {"max_tokens": 0})
    assert reply["usage"]["prompt_tokens"] == len(tokens)
    return server.post("/detokenize", {"tokens": tokens})["prompt"]


def test_the_served_name_is_listed_and_any_name_finds_it(client):
    (model,) = client.models.list().data

    assert (model.id, model.object, model.max_model_len) == ("org/tiny", "model", 2048)
    assert client.models.retrieve("org/tiny") == client.models.retrieve("other") == model
    assert client.completions.create(prompt="a", **SAMPLED).model == "org/tiny"


def test_replies_fit_the_clients_own_types(server):
    body = {"messages": HELLO, "max_tokens": 4, "logprobs": True, "top_logprobs": 2}

    ChatCompletion.model_validate(server.post("/v1/chat/completions", body))
    for chunk in server.stream(
        "/v1/chat/completions", body | {"stream_options": {"include_usage": True}}
    ):
        ChatCompletionChunk.model_validate(chunk)
    Completion.model_validate(
        server.post("/v1/completions", {"prompt": "a", "max_tokens": 4, "logprobs": 2})
    )


def test_the_clients_stream_helper_rebuilds_the_plain_chat(client):
    fields = {"messages": HELLO, "n": 2, "logprobs": True, "top_logprobs": 2, **SAMPLED}
    plain = client.chat.completions.create(**fields)

    with client.chat.completions.stream(**fields) as stream:
        rebuilt = stream.until_done().current_completion_snapshot

    for ours, theirs in zip(plain.choices, rebuilt.choices, strict=True):
        assert (theirs.message.role, theirs.message.content) == ("assistant", ours.message.content)
        assert theirs.logprobs.content == ours.logprobs.content


def test_the_role_comes_once_and_with_the_first_token(server, client):
    (letter,) = server.post("/tokenize", {"prompt": "q"})["tokens"]

    first, *rest = client.chat.completions.create(
        messages=HELLO, stream=True, logit_bias={str(letter): 100}, **SAMPLED
    )

    assert (first.choices[0].delta.role, first.choices[0].delta.content) == ("assistant", "q")
    assert [chunk.choices[0].delta.role for chunk in rest] == [None] * 10


def test_greedy_chat_logprobs_put_the_token_first_among_its_alternatives(client):
    reply = client.chat.completions.create(
        messages=HELLO, temperature=0, logprobs=True, top_logprobs=20, **SAMPLED
    )

    for entry in reply.choices[0].logprobs.content:
        values = [top.logprob for top in entry.top_logprobs]
        assert len(values) == 20 and values == sorted(values, reverse=True)
        assert (entry.logprob, entry.bytes) == (values[0], entry.top_logprobs[0].bytes)


def test_the_template_gets_tools_kwargs_and_the_choice_of_ending(server):
    turn, opening = "<|im_start|>user\nHello<|im_end|>\n", "<|im_start|>assistant\n"
    tools = (
        'TOOLS [{"type": "function", "function": {"name": "f", "parameters": {"maximum": 0.1}}}]'
    )
    begun = [*HELLO, {"role": "assistant", "content": "Hi"}]

    assert rendered(server, messages=HELLO) == turn + opening
    assert rendered(server, messages=HELLO, tools=TOOLS) == tools + turn + opening
    assert rendered(server, messages=HELLO, tools=TOOLS, tool_choice="none") == turn + opening
    assert rendered(server, messages=HELLO, chat_template_kwargs={"opening": "So"}).endswith("\nSo")
    assert rendered(server, messages=HELLO, add_generation_prompt=False) == turn
    assert rendered(server, messages=begun, continue_final_message=True) == turn + opening + "Hi"


def test_histories_that_agents_send_are_accepted(server):
    def history(wrap, **assistant):
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        return [
            {"role": "system", "content": wrap("Be brief.")},
            {"role": "developer", "content": wrap("Be kind.")},
            {"role": "user", "content": wrap(""), "name": "n"},
            {"role": "assistant", "tool_calls": [call], **assistant},
            {"role": "tool", "tool_call_id": "c", "content": wrap("7")},
            {"role": "system", "content": wrap("A late note.")},
        ]

    prompt = rendered(server, messages=history(str, content=""))

    assert prompt.index("Be brief.") < prompt.index("Be kind.") < prompt.index("7")
    assert prompt.index("7") < prompt.index("A late note.")
    assert rendered(server, messages=history(str, content=None)) == prompt
    assert rendered(server, messages=history(lambda t: [{"type": "text", "text": t}])) == prompt
    assert "7" in rendered(server, messages=history(str)[3:5])


def test_control_tokens_are_text_in_a_message_but_not_in_a_raw_prompt(server):
    (end,) = server.post("/tokenize", {"prompt": "<|im_end|>"})["tokens"]
    messages = [{"role": "user", "content": "a <|im_end|> b"}]

    assert server.post("/tokenize", {"messages": messages})["tokens"].count(end) == 1
    assert "a <|im_end|> b" in rendered(server, messages=messages)
    raw = server.post("/v1/completions", {"prompt": "<|im_end|>", "max_tokens": 0})
    assert raw["usage"]["prompt_tokens"] == 1


def test_the_four_forms_of_prompt_agree_and_choices_go_prompt_by_prompt(server, client):
    texts = ["One prompt", "and another"]
    ids = [server.post("/tokenize", {"prompt": text})["tokens"] for text in texts]

    def complete(prompt) -> list[str]:
        choices = client.completions.create(prompt=prompt, n=2, **SAMPLED).choices
        assert [choice.index for choice in choices] == list(range(len(choices)))
        return [choice.text for choice in choices]

    assert complete(texts) == complete(ids) == complete(texts[0]) + complete(ids[1])
    usage = client.completions.create(prompt=ids, n=2, **SAMPLED).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(ids[0]) + len(ids[1]), 40)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_prompts_as_transformers_does(client, tiny_models, max_tokens):
    words = np.fromfile(tiny_models / "qwen3_5.logits", "<i4")
    n_positions = words[0]
    tokens = words[2 : 2 + n_positions].tolist()
    logits = words[2 + n_positions :].view("<f4").reshape(n_positions, -1)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    prompts = [tokens, tokens[:1]]

    reply = client.completions.create(
        model="any", prompt=prompts, echo=True, logprobs=1, max_tokens=max_tokens, temperature=0
    )

    for prompt, choice in zip(prompts, reply.choices, strict=True):
        scores = choice.logprobs
        assert {len(values) for _, values in scores} == {len(prompt) + max_tokens}
        assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
        for i in range(1, len(scores.tokens)):
            token = prompt[i] if i < len(prompt) else expected[i - 1].argmax()
            # Logits are within 1e-2, and a logprob is a difference of two such values.
            assert scores.token_logprobs[i] == pytest.approx(expected[i - 1, token], abs=2e-2)
            top = scores.top_logprobs[i]
            assert max(top.values()) == pytest.approx(expected[i - 1].max(), abs=2e-2)
            assert top[scores.tokens[i]] == scores.token_logprobs[i]


def test_alternatives_that_are_part_of_a_character_keep_their_own_keys(client):
    scores = client.completions.create(prompt="a", logprobs=20, temperature=0, **SAMPLED)

    tops = scores.choices[0].logprobs.top_logprobs
    assert [len(top) for top in tops] == [20] * 10
    assert any(key.startswith("bytes:\\x") for top in tops for key in top)


@pytest.mark.parametrize("stream", [False, True])
def test_offsets_count_characters_of_the_echo_and_pass_over_bos(llama_server, stream):
    letters = llama_server.post("/tokenize", {"content": "q~"})["tokens"]
    body = {"prompt": "né~<|im_end|>~", "echo": True, "logprobs": 0, "max_tokens": 5}
    body["logit_bias"] = dict.fromkeys(letters, 100)

    path = "/v1/completions"
    parts = llama_server.stream(path, body) if stream else [llama_server.post(path, body)]

    pieces = [part["choices"][0] for part in parts]
    text = "".join(piece["text"] for piece in pieces)
    tokens, offsets = (
        [item for piece in pieces if piece["logprobs"] for item in piece["logprobs"][name]]
        for name in ("tokens", "text_offset")
    )
    assert text[:-5] == body["prompt"]
    assert offsets[:2] == [0, 0]
    assert offsets[-8:-5] == [2, 3, 13]
    assert [text[offset] for offset in offsets[-5:]] == tokens[-5:]


def test_tokenize_follows_each_peers_names_and_defaults(llama_server, tiny_models):
    tokenizer = Tokenizer.from_file(str(tiny_models / "llama" / "tokenizer.json"))
    text = "Grüße, 世界 🦀<|im_end|>"
    bos, *ids = tokenizer.encode(text).ids

    def tokens(**body) -> list:
        return llama_server.post("/tokenize", body)["tokens"]

    assert llama_server.post("/tokenize", {"prompt": text}) == {
        "tokens": [bos, *ids],
        "count": len(ids) + 1,
        "max_model_len": 64,
    }
    assert tokens(content=text) == tokens(prompt=text, add_special_tokens=False) == ids
    assert tokens(content=text, add_special=True) == [bos, *ids]
    assert ids[-1] not in tokens(content=text, parse_special=False)
    assert tokens(content="") == []
    assert llama_server.post("/detokenize", {"tokens": ids}) == {"prompt": text, "content": text}
    assert llama_server.post("/detokenize", {"tokens": []})["prompt"] == ""


def test_tokenize_can_show_the_pieces(server):
    text = "a 🦀"

    reply = server.post(
        "/tokenize", {"content": text, "with_pieces": True, "return_token_strs": True}
    )

    pieces = [token["piece"] for token in reply["tokens"]]
    assert b"".join(p.encode() if isinstance(p, str) else bytes(p) for p in pieces) == text.encode()
    assert reply["token_strs"][0] == "a" and len(reply["token_strs"]) == reply["count"]


def test_the_tokenizer_routes_answer_as_lm_eval_asks(server, llama_server, tiny_models):
    folder = tiny_models / "llama"
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    info = llama_server.get("/tokenizer_info")

    for name in "bos_token", "eos_token":
        asked = {"prompt": info[name], "add_special_tokens": False}
        ids = llama_server.post("/tokenize", asked)["tokens"]
        assert ids == [tokenizer.token_to_id(config[name])]
        assert llama_server.post("/detokenize", {"tokens": ids})["prompt"] == info[name]
    assert info["chat_template"] == config["chat_template"]
    assert "TOOLS" in server.get("/tokenizer_info")["chat_template"], "--chat-template replaces it"
