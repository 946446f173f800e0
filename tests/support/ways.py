"""Asks a server the same thing in every way that must not matter: plain and streamed, without and
with speculation, cold and cached."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from serving import Json, Server

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def ways() -> Iterator[Json]:
    """Eight sets of fields. Each fresh cache_salt comes twice: cold, and then cached."""
    for stream, speculate in itertools.product([False, True], repeat=2):
        way = {"stream": stream, "speculate": speculate, "cache_salt": uuid.uuid4().hex}
        yield from (way, way)


@dataclass
class Choice:
    content: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)  # a name, and arguments as JSON
    logprobs: dict[str, list[object]] = field(default_factory=dict)
    finish_reason: str | None = None

    def add(self, piece: Json) -> None:
        """Takes in a whole choice, or a chunk's."""
        assert self.finish_reason is None, f"{piece} came after the finish"
        said = piece.get("message") or piece.get("delta") or {"content": piece.get("text")}
        self.content += said.get("content") or ""
        self.reasoning += said.get("reasoning_content") or ""
        for call in said.get("tool_calls") or []:
            index, function = call.get("index", len(self.calls)), call["function"]
            self.calls += [("", "")] * (index == len(self.calls))
            name, arguments = self.calls[index]
            self.calls[index] = (
                name + function.get("name", ""),
                arguments + function.get("arguments", ""),
            )
        for name, values in (piece.get("logprobs") or {}).items():
            if values:
                self.logprobs.setdefault(name, []).extend(values)
        self.finish_reason = piece.get("finish_reason")


@dataclass
class Reply(Choice):
    """A reply's first choice, and what else must be the same in every way."""

    others: list[Choice] = field(default_factory=list)
    prompt_tokens: int = 0
    completion_tokens: int = 0
    usage: Json = field(default_factory=dict, compare=False)
    timings: Json = field(default_factory=dict, compare=False)

    @property
    def cached_tokens(self) -> int:
        return self.usage["prompt_tokens_details"]["cached_tokens"]


def ask(server: Server, path: str, body: Json) -> Reply:
    """One request to CHAT or COMPLETIONS. A stream's chunks are joined."""
    if body.get("stream"):
        parts = server.stream(path, {"stream_options": {"include_usage": True}} | body)
    else:
        parts = [server.post(path, body)]
    usage = parts[-1]["usage"]
    reply = Reply(
        prompt_tokens=usage["prompt_tokens"],
        completion_tokens=usage["completion_tokens"],
        usage=usage,
        timings=parts[-1]["timings"],
    )
    pieces = [piece for part in parts for piece in part["choices"]]
    reply.others = [Choice() for _ in range(max(piece["index"] for piece in pieces))]
    choices = [reply, *reply.others]
    for piece in pieces:
        choices[piece["index"]].add(piece)
    assert all(choice.finish_reason for choice in choices)
    return reply


def ask_every_way(server: Server, path: str, body: Json) -> Reply:
    """Checks that the replies are equal, and returns the last: streamed, drafted and cached.

    Unless the body says otherwise, it is greedy and bounded.
    """
    defaults = {"temperature": 0} | ({} if "max_completion_tokens" in body else {"max_tokens": 500})
    first = None
    for i, way in enumerate(ways()):
        reply = ask(server, path, defaults | body | way)
        first = first or reply
        assert reply == first, f"in way {i}, {way}:\n{reply}\nbut at first:\n{first}"
    return reply
