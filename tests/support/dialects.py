"""Reads the replies of /v1/responses and /v1/messages, and checks them against the types of the
makers' own clients and against the order in which their events must come."""

import functools
import json
from collections.abc import Iterator

import anthropic.types
import openai.types.responses
import pydantic

from serving import Json, Response, Server

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
COUNT_TOKENS = MESSAGES + "/count_tokens"

# What pawl adds, and two members that the openai client's types have had, and dropped.
OUR_MEMBERS = {"timings", "stop_reason", "stop_cause", "reasoning_content", "drafted", "store"}
OUR_MEMBERS |= {"name", "namespace"}

_adapter = functools.cache(pydantic.TypeAdapter)


def _unknown_members(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _unknown_members(item)
    elif isinstance(value, pydantic.BaseModel):
        yield from value.model_extra or {}
        yield from _unknown_members([getattr(value, name) for name in type(value).model_fields])


def check_type(kind: object, value: Json) -> Json:
    """The clients check nothing themselves. Here no value is converted, and no member misspelt."""
    parsed = _adapter(kind).validate_python(value, strict=True)
    assert set(_unknown_members(parsed)) <= OUR_MEMBERS
    return value


def named_events(response: Response) -> list[Json]:
    assert response.headers["Content-Type"] == "text/event-stream", response.body
    *frames, rest = response.body.decode().split("\n\n")
    assert rest == ""
    events = []
    for frame in frames:
        name, data = frame.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


# ---- Responses ----

_STEMS = {
    "message": "output_text",
    "reasoning": "reasoning_text",
    "function_call": "function_call_arguments",
}


def response_events(response: Response) -> list[Json]:
    events = named_events(response)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    for event in events:
        check_type(openai.types.responses.ResponseStreamEvent, event)
    return events


def _check_item_events(item: Json, events: list[Json]) -> None:
    is_call, stem = item["type"] == "function_call", _STEMS[item["type"]]
    text = item["arguments"] if is_call else item["content"][0]["text"]
    deltas = [event["delta"] for event in events if "delta" in event]
    inner = [f"{stem}.delta"] * len(deltas) + [f"{stem}.done"]
    inner = inner if is_call else ["content_part.added", *inner, "content_part.done"]

    names = [event["type"].removeprefix("response.") for event in events]
    assert names == ["output_item.added", *inner, "output_item.done"]
    assert "".join(deltas) == text
    assert events[names.index(f"{stem}.done")]["arguments" if is_call else "text"] == text
    empty = {"arguments": ""} if is_call else {"content": []}
    assert events[0]["item"] == item | empty | {"status": "in_progress"}
    assert events[-1]["item"] == item
    assert {event["item_id"] for event in events[1:-1]} == {item["id"]}


def ask_response(server: Server, body: Json) -> Json:
    """The response: of a stream the last, which its events must add up to."""
    if not body.get("stream"):
        return check_type(openai.types.responses.Response, server.post(RESPONSES, body))
    events = response_events(server.request("POST", RESPONSES, body))
    final = events[-1]["response"]
    assert events[-1]["type"] == f"response.{final['status']}"
    inner = [event for event in events[1:-1] if event["type"] != "response.in_progress"]
    indexes = [event["output_index"] for event in inner]
    assert indexes == sorted(indexes) and set(indexes) == set(range(len(final["output"])))
    for i, item in enumerate(final["output"]):
        _check_item_events(item, [event for event in inner if event["output_index"] == i])
    return final


# ---- Messages ----


def _build_block(events: list[Json]) -> Json:
    start, *deltas, stop = events
    assert (start["type"], stop["type"]) == ("content_block_start", "content_block_stop")
    block = start["content_block"]
    for event in deltas:
        ((name, piece),) = ((k, v) for k, v in event["delta"].items() if k != "type")
        block[name] = block.get(name, "") + piece
    if "partial_json" in block:
        text = block.pop("partial_json")
        try:
            block["input"] = json.loads(text)
        except json.JSONDecodeError:
            block["input"] = {"malformed_arguments": text}  # as a plain reply has it
    return block


def ask_message(server: Server, body: Json) -> Json:
    """The message, which for a stream is built from its events."""
    if not body.get("stream"):
        return check_type(anthropic.types.Message, server.post(MESSAGES, body))
    events = named_events(server.request("POST", MESSAGES, body))
    start, *inner, delta, stop = (
        check_type(anthropic.types.RawMessageStreamEvent, event)
        for event in events
        if event["type"] != "ping"
    )
    assert [event["type"] for event in (start, delta, stop)] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    indexes = [event["index"] for event in inner]
    assert indexes == sorted(indexes)
    blocks = [[e for e in inner if e["index"] == i] for i in range(len(set(indexes)))]
    ending = delta["delta"] | {"usage": delta["usage"], "timings": delta["timings"]}
    return start["message"] | ending | {"content": [*map(_build_block, blocks)]}
