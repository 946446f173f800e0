"""Each option of a SentencePiece-style vocabulary acts as in the tokenizers library, and GGUF's
keys as promised."""

import json
import random
import subprocess

import gguf
import pytest
import tokenizers
from tokenizers import AddedToken, normalizers, pre_tokenizers

from pieces import CONTROL, FORMS, assemble, pieces_metadata, small_vocabulary
from tools.reference.tiny_tokenizers import TEXT
from vocabularies import Tokenizer, library_ids, random_texts, write_folder, write_gguf

VOCAB, MERGES = small_vocabulary()
WORDS = [*TEXT.split()[:40], *"      ▁\n14é語🦙", "e\u0301", "<0x41>."]
TEXTS = ["", TEXT, *random_texts(WORDS, 300)]
TAGGED = TEXTS + random_texts([*WORDS[-15:], *CONTROL, "the"], 300)


@pytest.fixture
def from_json(driver, tmp_path):
    return lambda file: Tokenizer(driver, write_folder(tmp_path, {"tokenizer.json": file}))


@pytest.fixture
def from_gguf(driver, tmp_path):
    """from_gguf(key=value) is the small vocabulary, with these tokenizer.ggml keys."""
    metadata = pieces_metadata(assemble(VOCAB, MERGES, "prepend"))

    def build(**keys):
        changes = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        return Tokenizer(driver, write_gguf(tmp_path / "model.gguf", metadata | changes))

    return build


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_forms(from_json, form, split):
    reference = assemble(VOCAB, MERGES, form, split, ignore_merges=split)
    from_json(reference.to_str()).check(TAGGED, library_ids(reference, TAGGED))


def test_nfc_and_steps_after_metaspace(from_json):
    reference = assemble(VOCAB, MERGES, "first")
    reference.normalizer = normalizers.NFC()
    after = [pre_tokenizers.Digits(True), pre_tokenizers.Split("e▁", "isolated")]
    reference.pre_tokenizer = pre_tokenizers.Sequence([reference.pre_tokenizer, *after])
    from_json(reference.to_str()).check(TAGGED, library_ids(reference, TAGGED))


def test_the_oldest_metaspace_adds_a_prefix_and_splits(from_json):
    file = json.loads(assemble(VOCAB, MERGES, "first").to_str())
    file["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    reference = tokenizers.Tokenizer.from_str(json.dumps(file))
    from_json(file).check(TAGGED, library_ids(reference, TAGGED))


@pytest.mark.parametrize("options", [{"fuse_unk": True}, {"fuse_unk": False}, {"unk_token": None}])
def test_a_character_with_no_piece_and_no_fallback(from_json, options):
    reference = assemble(VOCAB, MERGES, "always", byte_fallback=False, **options)
    from_json(reference.to_str()).check(TAGGED, library_ids(reference, TAGGED))


@pytest.mark.parametrize("flag", ["single_word", "lstrip", "rstrip", "normalized"])
@pytest.mark.parametrize("form", ["prepend", "first", "always"])
def test_added_token_flags(from_json, form, flag):
    reference = assemble(VOCAB, MERGES, form)
    flags = {"normalized": False, flag: True}
    reference.add_tokens([AddedToken(text, **flags) for text in ("<a>", "b c", "QQ")])
    texts = random_texts(["<a>", "b c", "QQ", "the", "</s>", *"   \n"], 500)
    from_json(reference.to_str()).check(texts, library_ids(reference, texts))


@pytest.mark.parametrize("form", ["prepend", "first"])
def test_a_normalized_added_token_decodes_as_in_the_library(from_json, form):
    reference = assemble(VOCAB, MERGES, form)
    reference.add_tokens([AddedToken("<a>", normalized=True)])
    ours = from_json(reference.to_str())

    (ids,), tokens = ours.run("encode", ["the <a> the"]), ours.run("tokens")

    assert bytes.fromhex("".join(tokens[i] for i in ids)).decode() == " " + reference.decode(ids)


@pytest.mark.parametrize(
    ("keys", "form"),
    [
        ({}, "always"),
        ({"metaspace.prepend_scheme": "first"}, "first"),
        ({"metaspace.prepend_scheme": "never"}, "never"),
        ({"add_space_prefix": False}, "never"),
    ],
)
def test_gguf_keys_choose_the_prefix(from_gguf, keys, form):
    texts = [text for text in TAGGED if not text.startswith((" ", "▁"))]
    expected = library_ids(assemble(VOCAB, MERGES, form), texts, True)
    from_gguf(**keys).check(texts, expected, "encode-special")


def bare(from_gguf, pieces, **keys):
    """A vocabulary with no fallbacks and no prefix, whose pieces have the ids from 3."""
    types = [2, 3, 3] + [1] * len(pieces)
    keys = {"tokens": CONTROL + pieces, "token_type": types, "merges": None} | keys
    return from_gguf(add_space_prefix=False, **keys)


@pytest.mark.parametrize(
    ("scores", "ids"),
    [
        ([-1.0, -2.0], [6, 5]),
        ([-2.0, -1.0], [3, 7]),
        ([1.0, 2.0], [3, 7]),
        ([-1.0, 0.5], [3, 7]),
        ([-0.0, 0.0], [6, 5]),
        ([float("-inf"), -1e9], [3, 7]),
    ],
)
def test_the_highest_score_merges_first(from_gguf, scores, ids):
    ours = bare(from_gguf, [*"abc", "ab", "bc"], scores=[-9.0] * 6 + scores)
    ours.check(["abc"], [ids])


def test_equal_scores_merge_from_the_left_but_placeholders_by_id(from_gguf):
    pieces = [*"abc", "bc", "ab"]
    bare(from_gguf, pieces, scores=[-9.0] * 6 + [-1.0] * 2).check(["abc"], [[7, 5]])
    bare(from_gguf, pieces, scores=[-1000.0] * 8).check(["abc"], [[3, 6]])
    bare(from_gguf, pieces).check(["abc"], [[3, 6]])
    bare(from_gguf, pieces, merges=["a b", "b c"]).check(["abc"], [[7, 5]])


def test_gguf_has_one_unknown_token_for_a_run(from_gguf):
    bare(from_gguf, ["a"]).check(["xéaay", "<s>x"], [[0, 3, 3, 0], [1, 0]])


def test_gguf_padding_of_the_unknown_type_is_no_token(from_gguf):
    ours = bare(from_gguf, ["[PAD3]", "a"], token_type=[2, 3, 3, gguf.TokenType.UNKNOWN.value, 1])
    assert ours.run("tokens")[3:] == ["", "61"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"scores": [1.0]}, "scores must hold a number for each token"),
        ({"scores": ["a"] * 4}, "scores must hold a number for each token"),
        ({"scores": [float("nan")] * 4}, "scores must hold a number for each token"),
        ({"tokens": [*CONTROL, "a" * 2000]}, "token 3 has 2000 bytes"),
        ({"bos_token_id": 4}, "bos_token_id is 4"),
        ({"model": "t5"}, "(Unigram) is not supported"),
    ],
)
def test_a_bad_gguf_is_refused_with_the_cause(from_gguf, keys, named):
    assert named in bare(from_gguf, ["a"], **keys).refusal()


@pytest.mark.parametrize("scheme", ["often", 1])
def test_a_bad_prepend_scheme_is_refused(from_gguf, scheme):
    assert "prepend_scheme" in from_gguf(**{"metaspace.prepend_scheme": scheme}).refusal()


def test_a_gguf_with_bytes_changed_is_refused_or_works(driver, from_gguf, tmp_path):
    pieces = [*"ab▁é", "<0x63>", "ab", "▁é", "▁éab"]
    bare(from_gguf, pieces, scores=[-float(i) for i in range(11)], unknown_token_id=0)
    path, rng = tmp_path / "model.gguf", random.Random(0)
    original, statuses = path.read_bytes(), set()
    for _ in range(150):
        data = bytearray(original)
        data[rng.randrange(data.index(b"<unk>"), len(data))] = rng.choice(b"\0\1\3\4\6 a\x96\xff")
        path.write_bytes(data)

        done = subprocess.run(
            [driver("tokenizer"), path, "encode-special"],
            input=json.dumps(["ab éabc<s> x", "éab" * 2000]).encode(),
            capture_output=True,
        )

        assert done.returncode == 0 or done.stderr.startswith(bytes(path)), done.stderr
        statuses.add(done.returncode)
    assert statuses == {0, 1}


@pytest.mark.parametrize("kind", ["prepend", "first", "merges", "scores", "qwen3", "qwen3.gguf"])
def test_any_allocation_may_fail(driver, from_json, from_gguf, tiny_models, kind):
    if kind in FORMS:
        reference = assemble(VOCAB, MERGES, kind)
        reference.add_tokens([AddedToken("<a>", normalized=True)])
        ours = from_json(reference.to_str())
    elif kind.startswith("qwen"):
        ours = Tokenizer(driver, tiny_models / kind)
    else:
        ours = from_gguf(merges=None) if kind == "scores" else from_gguf()
    text = f"{TEXT} <a></s>e\u0301{'the' * 2000}"

    printed = subprocess.check_output([driver("starved"), ours.command[1], text])

    *ids, n_failed = map(int, printed.split())
    assert n_failed > 20
    ours.check([text], [ids], "encode-special")
