"""Reduces a response to what must be the same in every run.

That is all of it but ids, times, what the cache saved, and how a stream was cut into events.
Numbers with a fraction stay the text that was sent, so logprobs are compared to the last bit.
"""

import json
from typing import Any

from bench.soak.cases import Json
from bench.soak.wire import Response

_MAY_DIFFER = frozenset(
    ("id", "item_id", "call_id", "created", "created_at", "completed_at", "sequence_number")
) | {"timings", "cached_tokens"}
_HEARTBEATS = ("ping", "response.in_progress")
_SENT_IN_PIECES = frozenset(
    ("content", "reasoning_content", "arguments", "text", "delta", "thinking", "partial_json")
)


def _lasting(members: Json) -> Json:
    if "cache_read_input_tokens" in members:
        members["input_tokens"] += members.pop("cache_read_input_tokens")
    for name in members.keys() & _MAY_DIFFER:
        if not (name == "id" and "piece" in members):  # a token's id
            del members[name]
    return members


_decode = json.JSONDecoder(object_hook=_lasting, parse_float=str).decode


def _join(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if isinstance(value, dict):
            _join(whole.setdefault(name, {}), value)
        elif name in ("choices", "tool_calls"):
            for item in value:
                _join(whole.setdefault(f"{name}[{item['index']}]", {}), item)
        elif isinstance(value, list):
            whole.setdefault(name, []).extend(value)
        elif isinstance(value, str) and name in _SENT_IN_PIECES:
            if value:
                whole[name] = whole.get(name, "") + value
        elif value is not None:
            whole[name] = value


def reduced(response: Response) -> Json:
    """A stream becomes one joined event for each type and place, and how it ended."""
    text = response.body.decode()
    if not response.is_stream:
        body: Json = _decode(text)
        return body
    joined: Json = {}
    for line in text.split("\n"):
        if line.startswith("data: {"):
            event = _decode(line[6:])
            kind = event.get("type", "chunk")
            if kind == "message_start":  # a heartbeat may bring it before the first token
                del event["message"]["usage"]["output_tokens"]
            if kind not in _HEARTBEATS:
                place = event.get("index", event.get("output_index", 0))
                _join(joined.setdefault(f"{kind}[{place}]", {}), event)
                joined["last"] = kind
        elif line.startswith("data: "):
            joined["last"] = line
    return joined


def difference(ours: Any, solo: Any, place: str = "reply") -> str:
    """Says where two unequal replies first differ."""
    if isinstance(ours, list) and isinstance(solo, list):
        ours, solo = dict(enumerate(ours)), dict(enumerate(solo))
    if isinstance(ours, dict) and isinstance(solo, dict):
        for name in ours | solo:
            if ours.get(name) != solo.get(name):
                return difference(ours.get(name), solo.get(name), f"{place}.{name}")
    return f"{place} is {ours!r:.300}, but alone {solo!r:.300}"
