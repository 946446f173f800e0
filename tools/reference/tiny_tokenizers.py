"""Small byte-level BPE tokenizers, in the form that each model family publishes."""

import json
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer

# What the tokenizers are trained on, and the start of it is what the reference logits score.
TEXT = """\
A pawl is the catch that lets a wheel turn one way and holds it against the other. You'll find one
in a clock, in a winch, and in the hub of a bicycle, where it ticks while the rider rests.

The wheel in this clock has 48 teeth and turns 1440 times a day. It isn't fast, but it's never
wrong: the weight pulls, the wheel turns, the pawl drops, and the hands move on.

def turn(wheel, steps):
    for step in range(steps):
        wheel.angle += 360 / wheel.teeth
    return wheel.angle

The user asks a question, and the assistant answers it. The system tells the assistant how.
Hello! What is the time? Hello, the time is 12:30. Thank you, that is all for the moment.
La roue tourne déjà. Das Rad dreht sich schön. Колесо крутится. 轮子在转，钟在走。 🙂🙂
"""

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

_CHATML = """\
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
{%- endif %}
"""

_THINKING_SWITCH = """\
{%- if add_generation_prompt and enable_thinking is false %}
    {{- '<think>\\n\\n</think>\\n\\n' }}
{%- endif %}
"""


@dataclass(frozen=True)
class TokenizerSpec:
    gguf_pre: str  # llama.cpp's name for the pre-tokeniser
    letter: str  # the classes that count as letters
    digits: str  # a run of digits that stays together
    nfc: bool
    bos: str | None
    end_of_text: str
    thinks: bool

    @property
    def pattern(self) -> str:
        letters = f"[{self.letter}]" if r"\p{M}" in self.letter else self.letter
        word = rf"[^\r\n\p{{L}}\p{{N}}]?{letters}+"
        signs = rf" ?[^\s{self.letter}\p{{N}}]+[\r\n]*"
        return "|".join([_CONTRACTIONS, word, self.digits, signs, _SPACES])

    @property
    def template(self) -> str:
        start = "{{- bos_token }}\n" if self.bos else ""
        return start + _CHATML + (_THINKING_SWITCH if self.thinks else "")


TOKENIZERS = {
    "llama": TokenizerSpec(
        "llama-bpe", r"\p{L}", r"\p{N}{1,3}", False, "<|begin_of_text|>", "<|end_of_text|>", False
    ),
    "qwen2": TokenizerSpec("qwen2", r"\p{L}", r"\p{N}", True, None, "<|endoftext|>", False),
    "qwen3": TokenizerSpec("qwen2", r"\p{L}", r"\p{N}", True, None, "<|endoftext|>", True),
    "qwen3_5": TokenizerSpec("qwen35", r"\p{L}\p{M}", r"\p{N}", True, None, "<|endoftext|>", True),
}


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def train_tokenizer(spec: TokenizerSpec, texts: list[str], n_bpe_tokens: int) -> Tokenizer:
    tokenizer = Tokenizer(BPE(ignore_merges=spec.gguf_pre == "llama-bpe"))
    if spec.nfc:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(spec.pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=n_bpe_tokens, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)

    control = [spec.bos, spec.end_of_text, "<|im_start|>", "<|im_end|>"]
    tokenizer.add_special_tokens([token for token in control if token])
    if spec.thinks:
        tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])

    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    if spec.bos:
        add_bos = processors.TemplateProcessing(
            single=f"{spec.bos} $A",
            pair=f"{spec.bos} $A {spec.bos}:1 $B:1",
            special_tokens=[(spec.bos, tokenizer.token_to_id(spec.bos))],
        )
        tokenizer.post_processor = processors.Sequence([tokenizer.post_processor, add_bos])
    return tokenizer


def write_tokenizer(folder: Path, spec: TokenizerSpec, tokenizer: Tokenizer, template: str) -> None:
    """Writes the tokenizer into `folder`, with its configuration and chat template."""
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": spec.bos,
        "eos_token": "<|im_end|>",
        "pad_token": spec.end_of_text,
        "clean_up_tokenization_spaces": False,
    }
    # Newer checkpoints keep the template in a file of its own.
    if spec.thinks:
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    else:
        config["chat_template"] = template
    write_json(folder / "tokenizer_config.json", config)
