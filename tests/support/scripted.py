"""A served model that writes exact text, through the real engine, sampler, masks and routes.

    def test_reasoning_is_split_off(scripted):
        server = scripted()  # or scripted("hermes"), or scripted("xml", "--some-flag", 1)
        server.script("Hm.\\n</think>\\n\\nHello")
        body = {"messages": [...], "chat_template_kwargs": {"enable_thinking": True}}
        reply = ask_every_way(server, CHAT, body)  # from ways.py
        assert (reply.reasoning, reply.content) == ("Hm.", "Hello")

The fixture keeps one server for each template and flags. It is a serving.Server, so any route and
any client works, and every reply follows the latest script. For a route that ask_every_way
cannot read, merge each set of fields that `ways()` yields into your own body.

The server is tests/drivers/scripted.c on the trained model. It adds 1000 to the logit of the
script's next token, so logprobs stay the model's own, and bans and masks still win. A token that
comes instead takes the place of the script's; but a tag that the script has further on, such as a
forced </think>, moves the script to there. Past the script's end the model is left to itself.

Its drafter proposes the script, 4 tokens a step (or --draft-depth), with every seventh one wrong.
`--draft suffix` replaces it with pawl's own.
"""

import importlib.util
import json
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from tokenizers import Tokenizer

from serving import PATIENT, Server

TRAINED = Path(__file__).resolve().parent.parent / "data" / "models" / "trained"
PUBLISHED = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"

# By the form of their tool calls. Any other name of a template in PUBLISHED will do too.
TEMPLATES = {
    "xml": TRAINED / "chat_template.jinja",  # opens <think> itself, under enable_thinking
    "hermes": PUBLISHED / "qwen3.jinja",  # leaves <think> to the model
    "llama3": PUBLISHED / "llama3_1.jinja",
}

# The trained model has spare rows, which become these other models' tokens.
CONTROL_TOKENS = [
    "<|image_pad|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|python_tag|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|start_of_role|>",
    "<|end_of_role|>",
    "<|end_of_text|>",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    "<SPECIAL_10>",
    "<SPECIAL_11>",
]
END_TOKENS = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>"]

# In a script: the engine stands still, up to a step's drafts before it, until there is another.
HOLD = -2
_OWN = -1  # the model picks this token itself

# As the tokenizer would; a token a byte, but for tags such as <think>; or tags too in bytes.
Cut = Literal["tokens", "bytes", "spelled"]
CUTS: list[Cut] = ["tokens", "bytes", "spelled"]


def _byte_tokens(tokenizer: Tokenizer) -> list[int]:
    """Byte-level BPE names a byte by itself if it is printable, and the others from U+0100 on."""
    others = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    names = [chr(0x100 + others.index(b)) if b in others else chr(b) for b in range(256)]
    return [tokenizer.token_to_id(name) for name in names]


class ScriptFile:
    """Steers the driver on any model: `Server(driver("scripted"), model, env=script.env)`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "script"
        self.env = {"PAWL_SCRIPT": str(self._path)}
        self.write([])

    def write(self, ids: Sequence[int]) -> None:
        fresh = self._path.with_suffix(".new")
        fresh.write_bytes(array("i", ids).tobytes())
        fresh.replace(self._path)

    @contextmanager
    def holding(self, n_tokens: int) -> Iterator[None]:
        """Within the block, the engine stands still once a reply has so many tokens."""
        self.write([*[_OWN] * n_tokens, HOLD])
        try:
            yield
        finally:
            self.write([])


class ScriptedServer(Server):
    def __init__(
        self, driver: Path, folder: Path, template: str, *flags: object, exit_status: int = 0
    ) -> None:
        self.tokenizer = Tokenizer.from_file(str(TRAINED / "tokenizer.json"))
        self.tokenizer.add_special_tokens(CONTROL_TOKENS)
        self.tokenizer.save(str(folder / "tokenizer.json"))
        self.tokenizer.normalizer = None  # a script's bytes are kept
        ends = [self.tokenizer.token_to_id(token) for token in END_TOKENS]
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
        for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
            (folder / name).symlink_to(TRAINED / name)

        self._bytes = _byte_tokens(self.tokenizer)
        self._script = ScriptFile(folder)
        super().__init__(
            driver,
            folder,
            *("--chat-template", TEMPLATES.get(template, PUBLISHED / f"{template}.jinja")),
            *("--served-model-name", "scripted", "--threads", 1, *PATIENT, *flags),
            env=self._script.env,
            exit_status=exit_status,
        )

    def tokens(self, text: str | bytes, cut: Cut = "tokens") -> list[int]:
        if isinstance(text, bytes):
            return [self._bytes[byte] for byte in text]
        if cut == "spelled":
            return self.tokens(text.encode())
        ids = self.tokenizer.encode(text).ids
        if cut == "tokens":
            return ids
        tags = self.tokenizer.get_added_tokens_decoder()
        names = [(i in tags, self.tokenizer.id_to_token(i)) for i in ids]
        parts = [part for is_tag, name in names for part in ([name] if is_tag else name)]
        return [self.tokenizer.token_to_id(part) for part in parts]

    def script(
        self, text: str | bytes | Sequence[str | bytes | int], cut: Cut = "tokens", end: bool = True
    ) -> list[int]:
        """Sets what replies say from now on, followed by an end token if `end`. Returns the ids.

        No token spans two pieces of a list. A piece of bytes gets a token for each, and need not be
        valid UTF-8; a number is a token's id.
        """
        pieces = [text] if isinstance(text, str | bytes) else [*text]
        ids = [i for p in pieces for i in ([p] if isinstance(p, int) else self.tokens(p, cut))]
        ids += self.tokens(END_TOKENS[0]) * end
        self._script.write(ids)
        return ids
