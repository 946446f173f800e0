"""Good requests for every route, drawn from the conversations that the trained model knows."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from tools.reference import trained_data
from tools.reference.trained_data import Chat, Message

Json = dict[str, Any]

_SCHEMAS: list[Json] = [
    {"type": "array", "items": {"type": "integer", "minimum": 0}, "maxItems": 4},
    {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Lima"]}, "sunny": {"type": "boolean"}},
        "required": ["city", "sunny"],
    },
    {"type": "string", "pattern": "^[a-z ]{3,20}$"},
]
_STOPS = [", 1", "5,", " the ", "\n", "owl", ". "]
_SAMPLERS: list[Json] = [
    {"top_k": 20},
    {"top_p": 0.9},
    {"min_p": 0.05},
    {"top_n_sigma": 3},
    {"presence_penalty": 0.5, "frequency_penalty": 0.3},
    {"repetition_penalty": 1.2},
    {"dry_multiplier": 0.8},
    {"lz_penalty": 0.2},
    {"logit_bias": {"11": -4, "260": 2}},
    {"min_tokens": 4},
    {"repetition_detection": {"max_pattern_size": 4, "min_count": 2}},
    {"speculate": False},
]


@dataclass(frozen=True)
class Case:
    path: str
    body: bytes
    is_stream: bool


def _conversation(random: Random) -> Chat:
    """Ends where the model is to speak. The seeds are few, so that the turns of one conversation,
    and the same turn on several routes, come up and share their prefixes."""
    source = Random(random.randrange(400))
    chat = trained_data.chat(source, is_brief=source.random() < 0.4)
    messages = chat.messages
    if not chat.tools and any("tool_calls" in message for message in messages):
        messages = messages[: 1 + [message["role"] for message in messages].index("assistant")]
    if messages[0]["role"] != "system" and source.random() < 0.3:
        rules = " ".join(trained_data.WORDS[source.choice(["place", "thing", "town"])])
        messages = [{"role": "system", "content": f"Be kind. You know these: {rules}."}, *messages]
    turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    return Chat(messages[: random.choice(turns)], chat.tools)


def _calls(message: Message) -> list[tuple[str, Json]]:
    made = [call["function"] for call in message.get("tool_calls", [])]
    return [(call["name"], call["arguments"]) for call in made]


def _sampling(random: Random) -> Json:
    """Always with a seed or temperature 0, so that the reply is fixed."""
    fields: Json = {"stream": random.random() < 0.5, "temperature": 0}
    if random.random() < 0.6:
        fields |= {"temperature": random.choice([0.5, 1, 1.6]), "seed": random.getrandbits(62)}
    for sampler in random.sample(_SAMPLERS, random.choice([0, 0, 1, 2])):
        fields |= sampler
    if random.random() < 0.1:
        fields["cache_salt"] = random.choice("ab")
    if random.random() < 0.1:
        fields["priority"] = random.randint(-1, 1)
    return fields


def _length(random: Random) -> int:
    return random.choice([1, 4, 8, 16, 16, 24, 24, 40, 40, 100])


def _some(random: Random, chance: float, **fields: object) -> Json:
    return fields if random.random() < chance else {}


def _choices(random: Random, sampling: Json) -> Json:
    """What chats and completions have, and the other routes lack."""
    return (
        sampling
        | {"max_tokens": _length(random)}
        | _some(random, 0.15, n=random.randint(2, 3))
        | _some(random, 0.2, stop=random.sample(_STOPS, 2))
        | ({"stream_options": {"include_usage": True}} if sampling["stream"] else {})
    )


def _chat(random: Random) -> tuple[str, Json]:
    chat = _conversation(random)
    body = _choices(random, _sampling(random)) | {"messages": chat.messages}
    body |= _some(random, 0.5, logprobs=True, top_logprobs=random.choice([0, 0, 2]))
    body |= _some(random, 0.25, reasoning_effort="low", thinking_token_budget=random.randint(0, 20))
    if chat.tools:
        choice = random.choice(["auto", "auto", "required", "none"])
        body |= {"tools": chat.tools, "tool_choice": choice}
        body |= _some(random, 0.2, parallel_tool_calls=False)
    elif random.random() < 0.2:
        schema = {"name": "answer", "schema": random.choice(_SCHEMAS), "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif not body["stream"] and random.random() < 0.1:
        body["repetition_detection"] = {"max_pattern_size": 4, "min_count": 2, "max_rewinds": 2}
    return "/v1/chat/completions", body


def _raw_prompt(random: Random) -> str:
    said = next(m["content"] for m in _conversation(random).messages if m["role"] == "user")
    return f"<|im_start|>user\n{said}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def _completion(random: Random) -> tuple[str, Json]:
    ids = [random.randrange(990) for _ in range(random.randint(1, 40))]
    text = _raw_prompt(random)
    prompt = random.choice([text, text, [text, _raw_prompt(random)], ids])
    body = _choices(random, _sampling(random)) | {"prompt": prompt}
    body |= _some(random, 0.6, logprobs=random.randint(0, 2))
    return "/v1/completions", body | _some(random, 0.2, echo=True)


def _sprawling(random: Random) -> tuple[str, Json]:
    """Outgrows the pages that were spare at its admission, so that some choice is preempted."""
    body = _sampling(random) | {"prompt": _raw_prompt(random), "logprobs": 0}
    body.pop("repetition_detection", None)
    return "/v1/completions", body | {"n": 4, "max_tokens": 170, "ignore_eos": True}


def _response(random: Random) -> tuple[str, Json]:
    chat = _conversation(random)
    items: list[Json] = []
    for message in chat.messages:
        if message["role"] == "tool":
            output = message["content"]
            items.append({"type": "function_call_output", "call_id": "c", "output": output})
        elif message["content"]:
            items.append({"role": message["role"], "content": message["content"]})
        items += [
            {"type": "function_call", "call_id": "c", "name": name, "arguments": json.dumps(given)}
            for name, given in _calls(message)
        ]
    body = _sampling(random) | {"input": items, "max_output_tokens": _length(random)}
    body["tools"] = [{"type": "function"} | tool["function"] for tool in chat.tools]
    body |= _some(random, 0.25, reasoning={"effort": "low"})
    form = {"type": "json_schema", "name": "answer", "schema": random.choice(_SCHEMAS)}
    return "/v1/responses", body | _some(random, 0.15, text={"format": form})


def _message(random: Random) -> tuple[str, Json]:
    chat = _conversation(random)
    body: Json = _sampling(random) | {"messages": [], "max_tokens": _length(random)}
    for message in chat.messages:
        role, content = message["role"], message["content"]
        if role == "system":
            body["system"] = content
            continue
        if role == "tool":
            role, content = (
                "user",
                [{"type": "tool_result", "tool_use_id": "c", "content": content}],
            )
        uses = [
            {"type": "tool_use", "id": "c", "name": name, "input": given}
            for name, given in _calls(message)
        ]
        body["messages"].append({"role": role, "content": uses or content})
    functions = [tool["function"] for tool in chat.tools]
    body["tools"] = [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]
    body |= _some(random, 0.25, thinking={"type": "enabled", "budget_tokens": 8})
    body |= _some(random, 0.2, stop_sequences=random.sample(_STOPS, 2))
    form = {"type": "json_schema", "schema": random.choice(_SCHEMAS)}
    return "/v1/messages", body | _some(random, 0.15, output_config={"format": form})


def _tokens(random: Random) -> tuple[str, Json]:
    ways: list[tuple[str, Json]] = [
        ("/tokenize", {"messages": _conversation(random).messages}),
        ("/tokenize", {"prompt": _raw_prompt(random), "with_pieces": True}),
        ("/detokenize", {"tokens": [random.randrange(1000) for _ in range(20)]}),
        ("/v1/messages/count_tokens", _message(random)[1] | {"stream": False}),
    ]
    return random.choice(ways)


_MIX: list[Callable[[Random], tuple[str, Json]]] = [
    _sprawling,
    *[_chat] * 16,
    *[_completion] * 7,
    *[_response] * 7,
    *[_message] * 7,
    *[_tokens] * 2,
]


def draw(random: Random, n_cases: int) -> list[Case]:
    """A stride through _MIX, so that a short list has every kind too."""
    drawn = [_MIX[7 * i % len(_MIX)](random) for i in range(n_cases)]
    return [Case(path, json.dumps(body).encode(), bool(body.get("stream"))) for path, body in drawn]


def longest(context: int) -> Case:
    """Takes every page of a context, and shares none with another request."""
    body = {"prompt": [7] * (context - 1), "max_tokens": 1, "temperature": 0, "logprobs": 0}
    return Case("/v1/completions", json.dumps(body).encode(), is_stream=False)
