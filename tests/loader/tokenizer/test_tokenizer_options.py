"""Each option of tokenizer.json acts as in the tokenizers library, and GGUF's keys as promised."""

import itertools
import json
import unicodedata

import gguf
import pytest
import tokenizers
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

from vocabularies import (
    Tokenizer,
    gguf_metadata,
    library_ids,
    random_texts,
    sample_texts,
    write_folder,
    write_gguf,
)

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
SHORT_TEXTS = random_texts([*"ab-. \n12A", "é", "\u180e", "\xa0", "語", "、"], 300)


def make(*steps, words=(), merges=(), ignore_merges=False, **byte_level):
    """A tokenizer with a token for each byte, each word and each merge."""
    tokens = dict.fromkeys([*BYTES, *words, *map("".join, merges)])
    vocab = {token: i for i, token in enumerate(tokens)}
    reference = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocab, list(merges), ignore_merges=ignore_merges)
    )
    last = pre_tokenizers.ByteLevel(
        **({"add_prefix_space": False, "use_regex": False} | byte_level)
    )
    reference.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
    return reference


def make_cuts_visible(texts, *steps, **byte_level):
    """A tokenizer in which each word of these texts is one token, so that any other cut shows."""
    split = make(*steps, **byte_level).pre_tokenizer.pre_tokenize_str
    words = [word for text in texts for word, _ in split(text)]
    return make(*steps, words=words, ignore_merges=True, **byte_level)


@pytest.fixture
def check(driver, tmp_path):
    def compare(reference, texts, add_special=False):
        ours = Tokenizer(driver, write_folder(tmp_path, {"tokenizer.json": reference.to_str()}))
        command = "encode-special" if add_special else "encode"
        ours.check(texts, library_ids(reference, texts, add_special), command)

    return compare


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(check, behavior, invert):
    for pattern in (".", Regex(r"[-.]|\d+"), Regex("a*"), Regex("(?=b)")):
        step = pre_tokenizers.Split(pattern, behavior, invert)
        check(make_cuts_visible(SHORT_TEXTS, step), SHORT_TEXTS)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\s+",
        r"\S+",
        r"[^\s\d]+",
        r"[^\Sa]+|[\S]",
        r"^.|.$",
        r"\A.|.\z",
        r"(?i:a)+|(?<=b)\.",
        r"\p{Han}+|\P{L}{2}",
        r"[\u00e0-\u00ff\x{180e}]|[]a]+|\\s",
        r"(?:a|b)++-?+",
    ],
)
def test_patterns_mean_what_they_do_to_oniguruma(check, pattern):
    step = pre_tokenizers.Split(Regex(pattern), "isolated")
    check(make_cuts_visible(SHORT_TEXTS, step), SHORT_TEXTS)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)))
def test_digits_then_byte_level(check, flags):
    individual, prefix_space, use_regex = flags
    step = pre_tokenizers.Digits(individual)
    options = {"add_prefix_space": prefix_space, "use_regex": use_regex}
    check(make_cuts_visible(SHORT_TEXTS, step, **options), SHORT_TEXTS)


def old_characters():
    """Those of Unicode 3.2, on which libraries of any age agree, less some of the ideographs."""
    codes = [
        *range(0x5000),
        *range(0xA000, 0xD800),
        *range(0xF900, 0x20000),
        *range(0x2F800, 0x30000),
    ]
    return "".join(c for c in map(chr, codes) if unicodedata.ucd_3_2_0.category(c) != "Cn")


def in_lines(text):
    return [text[i : i + 500] for i in range(0, len(text), 500)]


def test_classes_agree_across_unicode(check):
    texts = in_lines(old_characters())
    step = pre_tokenizers.Split(Regex(r"\p{L}+|\p{M}+|\p{N}+|\p{P}+|\p{S}+|\s+"), "isolated")
    check(make_cuts_visible(texts, step), texts)


def test_nfc_agrees_across_unicode(check):
    text = old_characters()
    marks = [c for c in text if unicodedata.combining(c)]
    changing = [c for c in text if unicodedata.decomposition(c)[:1] not in ("", "<")]
    parts = sorted(set(unicodedata.normalize("NFD", "".join(changing))))
    hangul = [*"가각\u1100\u1161\u11a7\u11a8\u11c2\u11c3\u0301"]
    reference = make()
    reference.normalizer = normalizers.NFC()

    check(reference, in_lines(text) + in_lines(unicodedata.normalize("NFD", text)))
    check(reference, random_texts(marks + changing + parts, 2000) + random_texts(hangul, 200))
    check(reference, random_texts([*"aeoαω", *map(chr, range(0x300, 0x346))], 1000))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_apply_by_rank_then_from_the_left(check, ignore_merges):
    merges = [("ab", "a"), ("b", "b"), ("a", "b"), ("a", "a"), ("aa", "bb"), ("b", "b")]
    step = pre_tokenizers.Split(" ", "removed")
    reference = make(step, words=["ba", "abab"], merges=merges, ignore_merges=ignore_merges)
    check(reference, random_texts([*"aabb "], 500))


def test_the_end_of_a_long_word_can_decide_its_start(check):
    """No pair occurs twice and later pairs merge first, so the word pairs off from its end."""
    symbols = [*map(chr, range(0x21, 0x7F))]
    word = "".join(a + "".join(a + b for b in symbols[i + 1 :]) for i, a in enumerate(symbols))
    reference = make(merges=list(itertools.pairwise(word))[::-1])
    check(reference, [word, word[:-1], word[1:]])


def test_merges_as_strings_and_escaped_json_read_the_same(driver, tiny_models, tmp_path):
    path = tiny_models / "qwen3_5" / "tokenizer.json"
    reference = tokenizers.Tokenizer.from_file(str(path))
    file = json.loads(reference.to_str())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    text = "\ufeff" + json.dumps(file, sort_keys=True, indent="\t").replace("\n", "\r\n")

    ours = Tokenizer(driver, write_folder(tmp_path, {"tokenizer.json": text}))

    ours.check(sample_texts(), library_ids(reference, sample_texts()))


@pytest.mark.parametrize("flag", ["single_word", "lstrip", "rstrip", "normalized", "special"])
def test_added_token_flags(check, flag):
    reference = make(add_prefix_space=True)
    reference.normalizer = normalizers.NFC()
    flags = {"normalized": False, flag: True}
    reference.add_tokens([AddedToken(text, **flags) for text in ("<a>", "ab", "abb", "e\u0301-")])
    reference.add_tokens([AddedToken("b<", normalized=False), AddedToken("-a", normalized=True)])
    pieces = ["<a>", "ab", "e\u0301", *"ab<-_1é語 \n\u3000\u180e"]

    check(reference, random_texts(pieces, 1000))


@pytest.mark.parametrize("add_special", [False, True])
def test_the_template_wraps_the_text_on_request(check, add_special):
    reference = make()
    reference.add_special_tokens(["<s>", "</s>"])
    reference.post_processor = processors.TemplateProcessing(
        single="<s> <s> $A </s>", special_tokens=[("<s>", 256), ("</s>", 257)]
    )
    check(reference, ["", "a", "<s>a"], add_special)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "qwen3_5"])
def test_tiny_models_match_transformers_in_both_formats(driver, tiny_models, family):
    reference = PreTrainedTokenizerFast.from_pretrained(tiny_models / family)
    texts = [*sample_texts(), " ".join(reference.get_added_vocab())]
    expected = reference(texts)["input_ids"]

    for model in (family, f"{family}.gguf"):
        Tokenizer(driver, tiny_models / model).check(texts, expected, "encode-special")


LEAD, SIGNS = r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
WORDS = rf"{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SIGNS}[\r\n]*"
CASED = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|%s|{SIGNS}[\r\n/]*"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
CL100K = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{WORDS}{SPACES}"

# GGUF's name, and the published pattern with its behavior. None is ByteLevel's own.
PUBLISHED_STEPS = {
    "granite-4": ("dbrx", CL100K, "removed"),
    "granite-docling": ("granite-docling", None, None),
    "lfm2": ("lfm2", CL100K, "isolated"),
    "lfm2.5-8b": ("lfm2", rf"'(?i:[sdmt]|ll|ve|re)|{WORDS}|\s*[\r\n]|\s+(?!\S)|\s", "isolated"),
    "nemotron": ("pixtral", CASED % r"\p{N}" + SPACES, "isolated"),
    "tekken": ("tekken", CASED % r"\p{N}" + SPACES, "isolated"),
    "tekken-num3": (
        "tekken-num3",
        CASED % r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))" + SPACES,
        "isolated",
    ),
}


@pytest.fixture(scope="module")
def texts_and_merges():
    """The merges are learnt on uncut text, so that a cut in the wrong place changes the ids."""
    texts = sample_texts()[::2] + random_texts([*"112٣ aA"], 100)
    learner = make()
    learner.train_from_iterator(texts, BpeTrainer(vocab_size=1500, show_progress=False))
    return texts, [tuple(pair) for pair in json.loads(learner.to_str())["model"]["merges"]]


@pytest.mark.parametrize("family", PUBLISHED_STEPS)
def test_a_gguf_name_cuts_as_the_published_steps(check, driver, tmp_path, texts_and_merges, family):
    (pre, pattern, behavior), (texts, merges) = PUBLISHED_STEPS[family], texts_and_merges
    steps = (
        [pre_tokenizers.Split(Regex(pattern), behavior, behavior == "removed")] if pattern else []
    )
    ignore_merges = behavior == "isolated"
    reference = make(*steps, merges=merges, ignore_merges=ignore_merges, use_regex=not steps)
    metadata = gguf_metadata(json.loads(reference.to_str()), pre)
    path = write_gguf(tmp_path / "v.gguf", metadata | {"tokenizer.ggml.bos_token_id": 0})

    check(reference, texts)
    Tokenizer(driver, path).check(texts, library_ids(reference, texts))


@pytest.fixture
def from_gguf(driver, tmp_path):
    """from_gguf(key=value) has 256 bytes, "ab", <s> and </s>, with these tokenizer.ggml keys."""
    reference = make(merges=[("a", "b")])
    reference.add_special_tokens(["<s>", "</s>"])
    metadata = gguf_metadata(json.loads(reference.to_str()), "qwen2")

    def build(more_tokens=(), **keys):
        for text, kind in more_tokens:
            metadata["tokenizer.ggml.tokens"].append(text)
            metadata["tokenizer.ggml.token_type"].append(int(kind))
        changes = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        return Tokenizer(driver, write_gguf(tmp_path / "model.gguf", metadata | changes))

    return build


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({}, [256]),
        ({"add_bos_token": True, "add_eos_token": True}, [257, 256, 258]),
        ({"pre": "llama3"}, [257, 256]),
        ({"pre": "llama3", "add_bos_token": False}, [256]),
    ],
)
def test_gguf_flags_override_the_familys_bos(from_gguf, keys, ids):
    from_gguf(bos_token_id=257, eos_token_id=258, **keys).check(["ab"], [ids], "encode-special")


def test_a_megabyte_of_digits_is_cut_into_thousands(from_gguf):
    """The published pattern would take quadratic time."""
    ours = from_gguf(pre="tekken-num3", add_bos_token=False)
    assert len(ours.run("encode", ["1" * 2**20])[0]) == 2**20


def test_gguf_flag_overrides_the_familys_nfc(from_gguf):
    composed, decomposed = library_ids(make(), ["é", "e\u0301"])

    from_gguf().check(["e\u0301"], [composed])
    from_gguf(**{"normalizer.nfc": False}).check(["e\u0301"], [decomposed])


def test_gguf_padding_is_no_token(from_gguf):
    unused, added = gguf.TokenType.UNUSED, gguf.TokenType.USER_DEFINED
    ours = from_gguf([("[PAD259]", unused), ("é", added), ("[PAD261]", added)])

    assert ours.run("tokens")[258:] == ["!" + b"</s>".hex(), "", "é".encode().hex()]
    ours.check(["[PAD261]", "é"], [*library_ids(make(), ["[PAD261]"]), [260]])


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model": None}, "tokenizer.ggml.model is missing"),
        ({"pre": None}, "tokenizer.ggml.pre is missing"),
        ({"pre": "qwen"}, '"qwen" is not supported'),
        ({"tokens": "a"}, "tokenizer.ggml.tokens has the wrong type"),
        ({"tokens": [1], "token_type": [1]}, "tokens must be strings"),
        ({"token_type": [1]}, "259 tokens and 1 token types"),
        ({"tokens": [b"\xff"], "token_type": [3]}, "token 0 is not valid UTF-8"),
        ({"merges": [1]}, "merges must hold strings"),
        ({"merges": ["b a"]}, '"b a" needs a token'),
        ({"add_bos_token": True}, "bos_token_id is missing"),
        ({"add_eos_token": True, "eos_token_id": 259}, "eos_token_id is 259"),
    ],
)
def test_a_bad_gguf_is_refused_with_the_cause(from_gguf, keys, named):
    message = from_gguf(**keys).refusal()

    assert "model.gguf: " in message
    assert named in message
