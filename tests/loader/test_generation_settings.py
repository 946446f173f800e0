"""Templates, special tokens, end tokens and sampling defaults, from each place that has them."""

import json

import pytest
import tokenizers
from transformers import GenerationConfig, PreTrainedTokenizerFast

from vocabularies import Tokenizer, gguf_metadata, write_folder, write_gguf

NAMED_TEMPLATES = [
    {"name": "rag", "template": "R"},
    {"name": "tool_use", "template": "T"},
    {"name": "default", "template": "D"},
]


def tokenizer_json(*control_tokens):
    """256 tokens for bytes, then <s>, </s> and the given ones."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<s>", "</s>", *control_tokens])
    return json.loads(tokenizer.to_str())


@pytest.fixture
def folder(driver, tmp_path):
    return lambda files: Tokenizer(
        driver, write_folder(tmp_path, {"tokenizer.json": tokenizer_json()} | files)
    )


@pytest.fixture
def from_gguf(driver, tmp_path):
    metadata = gguf_metadata(tokenizer_json("<|endoftext|>", "aa"), "gpt-2")
    metadata["tokenizer.ggml.merges"] = ["a a"]
    return lambda keys: Tokenizer(driver, write_gguf(tmp_path / "model.gguf", metadata | keys))


def test_smollm2_agrees_with_transformers(driver, smollm2):
    reference = PreTrainedTokenizerFast.from_pretrained(smollm2)

    ours = Tokenizer(driver, smollm2).run("generation")

    assert ours["chat_template"] == reference.chat_template
    assert ours["special_tokens"] == reference.special_tokens_map
    assert ours["end_tokens"] == [
        GenerationConfig.from_pretrained(smollm2).eos_token_id,
        reference.convert_tokens_to_ids("<|endoftext|>"),
    ]


def test_a_bare_folder_suggests_nothing(folder):
    assert folder({}).run("generation") == {
        "chat_template": None,
        "tool_chat_template": None,
        "special_tokens": {},
        "sampling": {},
        "end_tokens": [],
    }


@pytest.mark.parametrize(
    ("files", "templates"),
    [
        ({"tokenizer_config.json": {"chat_template": "C"}}, ["C", None]),
        ({"tokenizer_config.json": {"chat_template": NAMED_TEMPLATES}}, ["D", "T"]),
        ({"chat_template.json": {"chat_template": "P"}}, ["P", None]),
        ({"chat_template.jinja": "J", "additional_chat_templates/tool_use.jinja": "T"}, ["J", "T"]),
        (
            {
                "chat_template.jinja": "J",
                "tokenizer_config.json": {"chat_template": NAMED_TEMPLATES},
            },
            ["J", None],
        ),
        (
            {"tokenizer_config.json": {"chat_template": "C"}, "chat_template.json": "unread"},
            ["C", None],
        ),
    ],
)
def test_the_first_source_of_a_template_wins(folder, files, templates):
    ours = folder(files).run("generation")

    assert [ours["chat_template"], ours["tool_chat_template"]] == templates


@pytest.mark.parametrize("config", [{}, {"added_tokens_decoder": {}}])
def test_special_tokens_agree_with_transformers(folder, tmp_path, config):
    tokens = {
        "bos_token": {"__type": "AddedToken", "content": "<s>"},
        "eos_token": "</s>",
        "unk_token": None,
        "add_bos_token": False,
        "extra_special_tokens": {"image_token": "<s>"},
    }
    older = {"eos_token": {"content": "<s>"}, "pad_token": "</s>"}

    ours = folder({"tokenizer_config.json": config | tokens, "special_tokens_map.json": older})

    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert ours.run("generation")["special_tokens"] == reference.special_tokens_map


def test_end_tokens_are_gathered_once_each(folder):
    files = {
        "tokenizer.json": tokenizer_json("<|im_end|>", "<|im_start|>", "<|eot"),
        "config.json": {"eos_token_id": [1, -1, 9999], "text_config": {"eos_token_id": 2}},
        "generation_config.json": {"eos_token_id": [3, 1]},
        "tokenizer_config.json": {"eos_token": "</s>"},
    }

    assert sorted(folder(files).run("generation")["end_tokens"]) == [1, 2, 3, 257, 258]


@pytest.mark.parametrize(
    ("config", "sampling"),
    [
        ({"temperature": 0.6, "top_k": 20, "top_p": None}, {"temperature": 0.6, "top_k": 20}),
        ({"do_sample": True, "min_p": 0.1, "num_beams": 2}, {"min_p": 0.1}),
        (
            {"do_sample": False, "temperature": 0.7, "repetition_penalty": 1.1},
            {"temperature": 0, "repetition_penalty": 1.1},
        ),
    ],
)
def test_sampling_defaults(folder, config, sampling):
    assert folder({"generation_config.json": config}).run("generation")["sampling"] == sampling


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"generation_config.json": "{"}, "generation_config.json: invalid JSON"),
        ({"generation_config.json": {"top_k": "20"}}, "top_k must be a number"),
        ({"config.json": {"eos_token_id": [1, "2"]}}, "eos_token_id must be an integer"),
        ({"config.json": {"eos_token_id": [*range(17)]}}, "more than 16 end tokens"),
        ({"tokenizer_config.json": {"chat_template": ["a"]}}, "chat_template must be a string"),
        ({"chat_template.jinja": "a\0b"}, "no NUL"),
    ],
)
def test_a_bad_folder_is_refused_with_the_cause(folder, tmp_path, files, named):
    message = folder(files).refusal("generation")

    assert str(tmp_path) in message
    assert named in message


def test_gguf_keys(from_gguf):
    keys = {
        "tokenizer.chat_template": "D",
        "tokenizer.chat_template.tool_use": "T",
        "tokenizer.ggml.bos_token_id": 256,
        "tokenizer.ggml.eos_token_id": 257,
        "tokenizer.ggml.eot_token_id": 5,
        "tokenizer.ggml.eom_token_id": 6,
        "tokenizer.ggml.padding_token_id": -1,
        "general.sampling.temp": 0.5,
        "general.sampling.top_k": 20,
        "general.sampling.penalty_repeat": 1.25,
    }

    assert from_gguf(keys).run("generation") == {
        "chat_template": "D",
        "tool_chat_template": "T",
        "special_tokens": {"bos_token": "<s>", "eos_token": "</s>"},
        "sampling": {"temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25},
        "end_tokens": [257, 5, 6, 258],
    }


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tokenizer.chat_template", 1),
        ("tokenizer.ggml.eos_token_id", "</s>"),
        ("general.sampling.temp", float("nan")),
    ],
)
def test_a_bad_gguf_key_is_named(from_gguf, key, value):
    assert f"model.gguf: {key} must be" in from_gguf({key: value}).refusal("generation")
