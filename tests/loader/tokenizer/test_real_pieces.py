"""On Llama 2's real vocabulary, pawl gives the ids of tokenizers, transformers and llama.cpp."""

import importlib.util
import json
import re
import subprocess
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast
from transformers.tokenization_utils_base import generate_merges

from pieces import CONTROL, FALLBACKS, FORMS, assemble
from vocabularies import (
    Tokenizer,
    gguf_array,
    library_ids,
    llama_cpp_cases,
    random_texts,
    sample_texts,
    write_folder,
)

TRL = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TEXTS = sample_texts()
TAGGED = random_texts([*CONTROL, *"  \n▁<>", "s", "Hello", " world", "<0x0A>", "🦙"], 500)
LONG = [
    *(piece * 9001 + "x" for piece in (" ", "a", "=", "ha", "語", "é語", "a🦙")),
    "".join(filter(str.isalpha, "".join(TEXTS))),
    " ".join(TEXTS[:400]),
]


@pytest.fixture(scope="module")
def spm_gguf(llama_cpp_source):
    return llama_cpp_source / "models" / "ggml-vocab-llama-spm.gguf"


@pytest.fixture(scope="module")
def llama2(spm_gguf):
    """The vocabulary, and the merges that transformers makes of the scores."""
    data = spm_gguf.read_bytes()
    tokens, scores = (gguf_array(data, f"tokenizer.ggml.{key}") for key in ("tokens", "scores"))
    vocab = {token: i for i, token in enumerate(tokens)}
    return vocab, generate_merges(vocab, dict(zip(tokens, scores, strict=True)))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_tokenizer_json_matches_the_library(driver, llama2, tmp_path, form):
    reference = assemble(*llama2, form)
    texts = TEXTS + TAGGED + (LONG if form == "prepend" else [])

    ours = Tokenizer(driver, write_folder(tmp_path, {"tokenizer.json": reference.to_str()}))

    ours.check(texts, library_ids(reference, texts, True), "encode-special")


@pytest.mark.parametrize("name", ["llama-spm", "phi-3"])
def test_gguf_gives_the_ids_that_llama_cpp_expects(driver, spm_gguf, name):
    path = spm_gguf.with_name(f"ggml-vocab-{name}.gguf")
    Tokenizer(driver, path).check(*llama_cpp_cases(path))


def test_gguf_matches_the_library_but_never_doubles_a_space_after_a_token(driver, spm_gguf, llama2):
    texts = TEXTS + TAGGED + LONG
    unspaced = [re.sub("(<unk>|</?s>)[ ▁](?!<unk>|</?s>|$(?!\n))", r"\1", text) for text in texts]
    pairs = [p for p in zip(texts, unspaced, strict=True) if not lone_space_after_token(p[0])]
    assert sum(text != other for text, other in pairs) > 100

    expected = library_ids(assemble(*llama2, "prepend"), [other for _, other in pairs], True)

    Tokenizer(driver, spm_gguf).check([text for text, _ in pairs], expected, "encode-special")


def lone_space_after_token(text):
    """The library has no text that gives just the prefix."""
    return re.search(r"(<unk>|</?s>)[ ▁](<unk>|</?s>|\Z)", text)


def test_tokens_have_their_bytes_in_both_formats(driver, spm_gguf, llama2, tmp_path):
    reference = assemble(*llama2, "never")
    expected = ["!" + token.encode().hex() for token in CONTROL]
    expected += [f"{byte:02x}" for byte in range(len(FALLBACKS))]
    expected += [reference.decode([i]).encode().hex() for i in range(len(expected), 32000)]

    for model in (spm_gguf, write_folder(tmp_path, {"tokenizer.json": reference.to_str()})):
        assert Tokenizer(driver, model).run("tokens") == expected


# It writes what Llama 2's published template does.
LLAMA2_TEMPLATE = """\
{%- set has_system = messages[0].role == 'system' %}
{%- for message in messages[has_system | int:] %}
    {%- set text = message.content %}
    {%- if loop.first and has_system %}
        {%- set text = '<<SYS>>\\n' + messages[0].content + '\\n<</SYS>>\\n\\n' + text %}
    {%- endif %}
    {%- if message.role == 'user' %}{{ bos_token }}[INST] {{ text | trim }} [/INST]
    {%- else %} {{ text | trim }} {{ eos_token }}
    {%- endif %}
{%- endfor %}"""

TEMPLATES = {
    "llama2": (LLAMA2_TEMPLATE, "prepend"),
    "mistral_2023": ((TRL / "mistral_v3.jinja").read_text(), "prepend"),
    "mistral_2024": ((TRL / "mistral.jinja").read_text(), "first"),
}
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}


def conversation(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def chat_ids(driver, model, template, chats):
    jobs = [{"messages": json.dumps(chat), "add_generation_prompt": True} for chat in chats]
    job = json.dumps({"template": template, "special_tokens": SPECIAL, "chats": jobs})
    results = json.loads(subprocess.check_output([driver("chat"), model], input=job.encode()))
    return [result.get("ids", result) for result in results]


@pytest.mark.parametrize("name", TEMPLATES)
def test_chats_get_the_ids_of_transformers(driver, spm_gguf, llama2, tmp_path, name):
    """The one GGUF file serves templates that write the prefix space, and those that do not."""
    template, form = TEMPLATES[name]
    reference = assemble(*llama2, form)
    folder = write_folder(tmp_path, {"tokenizer.json": reference.to_str()})
    chats = [conversation(*TEXTS[i : i + n]) for i in range(1, 30) for n in (1, 3, 5)]
    if name != "mistral_2023":
        chats.append([{"role": "system", "content": "Be brief."}, *chats[1]])
    theirs = PreTrainedTokenizerFast(tokenizer_object=reference, chat_template=template, **SPECIAL)

    expected = theirs.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]

    for model in (folder, spm_gguf):
        assert chat_ids(driver, model, template, chats) == expected


def test_a_control_token_in_a_message_is_text_and_moves_no_space(
    driver, spm_gguf, llama2, tmp_path
):
    reference = assemble(*llama2, "prepend")
    folder = write_folder(tmp_path, {"tokenizer.json": reference.to_str()})
    texts = [text.strip() for text in TAGGED[:100]]
    reference.encode_special_tokens = True

    expected = library_ids(reference, [f"[INST] {text} [/INST]" for text in texts], True)

    assert not {0, 1, 2} & {i for ids in expected for i in ids[1:]}
    for model in (folder, spm_gguf):
        assert chat_ids(driver, model, LLAMA2_TEMPLATE, [*map(conversation, texts)]) == expected
