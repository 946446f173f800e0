"""SentencePiece-style vocabularies, as the tokenizers library has them and as GGUF keys."""

import json

import gguf
import tokenizers
from tokenizers import Regex, decoders, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from tools.reference.tiny_tokenizers import TEXT
from vocabularies import gguf_metadata

CONTROL = ["<unk>", "<s>", "</s>"]
FALLBACKS = [f"<0x{byte:02X}>" for byte in range(256)]

# Llama 2's file has the first, Mistral's "first", and transformers writes all but the first.
FORMS = ["prepend", "first", "always", "never", "doubled"]


def assemble(vocab, merges, form, split=False, **options):
    """`options` are those of the BPE model."""
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, **options))
    made.add_special_tokens(CONTROL)
    mark = normalizers.Replace(" ", "▁")
    if form == "prepend":
        made.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), mark])
    elif form == "doubled":
        made.normalizer = normalizers.Sequence([mark, normalizers.Replace(Regex(r"\A▁"), "▁▁")])
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always", split=split)
    else:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=form, split=split)
    strip = [] if form == "never" else [decoders.Strip(" ", left=1)]
    made.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return made


def small_vocabulary():
    """A vocabulary and its merges, laid out as Llama 2's. Some pieces reach across spaces."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    trainer = BpeTrainer(
        vocab_size=500,
        special_tokens=CONTROL + FALLBACKS,
        initial_alphabet=[*'{}[]<>"'],
        show_progress=False,
    )
    learner.train_from_iterator(TEXT.splitlines(), trainer)
    model = json.loads(learner.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def pieces_metadata(reference):
    """The keys of a GGUF file, with merges in place of scores."""
    metadata = gguf_metadata(json.loads(reference.to_str()), None)
    for piece in FALLBACKS:
        metadata["tokenizer.ggml.token_type"][reference.token_to_id(piece)] = int(
            gguf.TokenType.BYTE
        )
    return metadata | {"tokenizer.ggml.model": "llama"}
