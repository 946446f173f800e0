"""On real vocabularies, both readers give the ids of the tokenizers library and of llama.cpp."""

import json
import struct

import gguf
import pytest
import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors
from transformers.convert_slow_tokenizer import TikTokenConverter, bytes_to_unicode
from transformers.models.qwen2 import tokenization_qwen2
from transformers.models.qwen3_5 import tokenization_qwen3_5

from vocabularies import (
    Tokenizer,
    gguf_array,
    gguf_metadata,
    library_ids,
    llama_cpp_cases,
    sample_texts,
    write_folder,
    write_gguf,
)

TEXTS = sample_texts()
PATTERNS = {
    "qwen35": tokenization_qwen3_5.PRETOKENIZE_REGEX,
    "qwen2": tokenization_qwen2.PRETOKENIZE_REGEX,
    "llama-bpe": TikTokenConverter().pattern,
}


def vocabulary_file(llama_cpp_source, name):
    return llama_cpp_source / "models" / f"ggml-vocab-{name}.gguf"


def rebuild(path, name):
    """The tokenizer that a GGUF file was made from, with the steps that its makers publish."""
    data = path.read_bytes()
    tokens, types, merges = (
        gguf_array(data, f"tokenizer.ggml.{key}") for key in ("tokens", "token_type", "merges")
    )
    is_llama = name == "llama-bpe"
    reference = tokenizers.Tokenizer(
        tokenizers.models.BPE(
            {text: i for i, text in enumerate(tokens) if types[i] == gguf.TokenType.NORMAL},
            [tuple(merge.split(" ")) for merge in merges],
            ignore_merges=is_llama,
        )
    )
    reference.add_special_tokens(
        [text for i, text in enumerate(tokens) if types[i] == gguf.TokenType.CONTROL]
    )
    reference.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(PATTERNS[name]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    reference.post_processor = processors.ByteLevel()
    if is_llama:
        bos = "<|begin_of_text|>"
        template = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, reference.token_to_id(bos))]
        )
        reference.post_processor = processors.Sequence([processors.ByteLevel(), template])
    else:
        reference.normalizer = normalizers.NFC()
    return reference


@pytest.mark.parametrize("name", PATTERNS)
def test_both_formats_match_the_library(driver, llama_cpp_source, tmp_path, name):
    path = vocabulary_file(llama_cpp_source, name)
    reference = rebuild(path, name)
    folder = write_folder(tmp_path, {"tokenizer.json": reference.to_str(pretty=True)})
    expected = library_ids(reference, TEXTS, add_special=True)

    for model in (path, folder):
        Tokenizer(driver, model).check(TEXTS, expected, "encode-special")


def without_nfc(data):
    """A GGUF file of metadata alone, with the key that turns NFC off put first."""
    key = b"tokenizer.ggml.normalizer.nfc"
    (n_keys,) = struct.unpack_from("<Q", data, 16)
    entry = struct.pack(f"<Q{len(key)}sI?", len(key), key, gguf.GGUFValueType.BOOL, False)
    return data[:16] + struct.pack("<Q", n_keys + 1) + entry + data[24:]


@pytest.mark.parametrize("name", [*PATTERNS, "gpt-2", "mpt", "starcoder", "refact", "command-r"])
def test_gguf_gives_the_ids_that_llama_cpp_expects(driver, llama_cpp_source, tmp_path, name):
    """llama.cpp does not normalise, and some of its texts are decomposed."""
    path = vocabulary_file(llama_cpp_source, name)
    copy = tmp_path / path.name
    copy.write_bytes(without_nfc(path.read_bytes()))

    Tokenizer(driver, copy).check(*llama_cpp_cases(path))


@pytest.mark.parametrize(
    ("name", "named"),
    [("bert-bge", '"bert" (WordPiece)'), ("falcon", '"falcon"')],
)
def test_other_kinds_are_refused_by_name(driver, llama_cpp_source, name, named):
    path = vocabulary_file(llama_cpp_source, name)

    message = Tokenizer(driver, path).refusal()

    assert str(path) in message
    assert named in message


@pytest.fixture(scope="module")
def smollm2_reference(smollm2):
    return tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))


@pytest.fixture(scope="module", params=["folder", "gguf"])
def smollm2_tokenizer(request, driver, smollm2, tmp_path_factory):
    if request.param == "folder":
        return Tokenizer(driver, smollm2)
    metadata = gguf_metadata(json.loads((smollm2 / "tokenizer.json").read_bytes()), "smollm")
    return Tokenizer(driver, write_gguf(tmp_path_factory.mktemp("smollm2") / "v.gguf", metadata))


def test_smollm2_matches_the_library(smollm2_tokenizer, smollm2_reference):
    smollm2_tokenizer.check(TEXTS, library_ids(smollm2_reference, TEXTS, True), "encode-special")


def test_smollm2_tokens_have_their_bytes(smollm2_tokenizer, smollm2_reference):
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    added = smollm2_reference.get_added_tokens_decoder()
    expected = [
        "!" + added[i].content.encode().hex()
        if i in added
        else bytes(byte_of[c] for c in smollm2_reference.id_to_token(i)).hex()
        for i in range(smollm2_reference.get_vocab_size())
    ]

    assert smollm2_tokenizer.run("tokens") == expected


def test_long_words_match_the_library(driver, smollm2, smollm2_reference):
    texts = [piece * 20001 + "x" for piece in (" ", "a", "\n", "=", "ha", " \n", "語", "-\x04")]
    texts += ["".join(filter(str.isalpha, "".join(TEXTS))), "\x04" * 9000 + "--"]

    Tokenizer(driver, smollm2).check(texts, library_ids(smollm2_reference, texts))
