"""The openai and anthropic clients, with the trained hybrid: nothing here is scripted."""

from collections.abc import Iterator
from typing import Literal

import anthropic
import openai
import pydantic
import pytest

from agent import QUESTION, WEATHER, chat_tool, messages_tool, responses_tool
from clients import anthropic_client, openai_client
from serving import Server

USER = {"role": "user", "content": QUESTION}
PLAN, ANSWER = "I need the weather in Oslo.", "It is rainy in Oslo."
both_ways = pytest.mark.parametrize("stream", [False, True])


class Place(pydantic.BaseModel):
    town: Literal["Oslo", "Rome"]
    is_far: bool


class Forecast(pydantic.BaseModel):
    place: Place
    sky: Literal["rainy", "sunny"] | None


@pytest.fixture(scope="module")
def trained(pawl, tiny_models) -> Iterator[Server]:
    with Server(pawl, tiny_models / "trained", "--threads", 1, "--temperature", 0) as server:
        yield server


@pytest.fixture(scope="module")
def gpt(trained) -> Iterator[openai.OpenAI]:
    with openai_client(trained) as client:
        yield client


@pytest.fixture(scope="module")
def claude(trained) -> Iterator[anthropic.Anthropic]:
    with anthropic_client(trained) as client:
        yield client


def chat(client, stream, **fields):
    fields |= {"model": "any", "max_completion_tokens": 100}
    if not stream:
        method = "parse" if "response_format" in fields else "create"
        return getattr(client.chat.completions, method)(**fields).choices[0]
    with client.chat.completions.stream(**fields) as events:
        return events.get_final_completion().choices[0]


def respond(client, stream, **fields):
    fields |= {"model": "any", "max_output_tokens": 100}
    if not stream:
        return getattr(client.responses, "parse" if "text_format" in fields else "create")(**fields)
    with client.responses.stream(**fields) as events:
        return events.get_final_response()


def message(client, stream, **fields):
    fields |= {"model": "any", "max_tokens": 100}
    if not stream:
        return getattr(client.messages, "parse" if "output_format" in fields else "create")(
            **fields
        )
    with client.messages.stream(**fields) as events:
        return events.get_final_message()


@both_ways
def test_a_tool_round_trip_in_a_chat(gpt, stream):
    fields = {"tools": [chat_tool(WEATHER)], "reasoning_effort": "low"}

    first = chat(gpt, stream, messages=[USER], **fields)
    (call,) = first.message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": "rainy"}
    second = chat(gpt, stream, messages=[USER, first.message, result], **fields)

    assert (first.finish_reason, first.message.reasoning_content) == ("tool_calls", PLAN)
    assert call.function.name == "get_weather"
    assert pydantic.TypeAdapter(dict).validate_json(call.function.arguments) == {"city": "Oslo"}
    assert (second.finish_reason, second.message.content) == ("stop", ANSWER)


@both_ways
def test_a_tool_round_trip_in_responses(gpt, stream):
    fields = {"tools": [responses_tool(WEATHER)], "reasoning": {"effort": "low"}}

    first = respond(gpt, stream, input=QUESTION, **fields)
    reasoning, call = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rainy"}
    second = respond(gpt, stream, input=[USER, *first.output, result], **fields)

    assert (reasoning.content[0].text, call.name) == (PLAN, "get_weather")
    assert second.output_text == ANSWER
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 4


@both_ways
def test_a_tool_round_trip_in_messages(claude, stream):
    thinking = {"type": "enabled", "budget_tokens": 50}
    fields = {"tools": [messages_tool(WEATHER)], "thinking": thinking}

    first = message(claude, stream, messages=[USER], **fields)
    thought, use = first.content
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "rainy"}
    history = [USER, {"role": "assistant", "content": first.content}]
    history.append({"role": "user", "content": [result]})
    second = message(claude, stream, messages=history, **fields)
    counted = claude.messages.count_tokens(model="any", messages=history, **fields)

    assert (first.stop_reason, thought.thinking) == ("tool_use", PLAN)
    assert (use.name, use.input) == ("get_weather", {"city": "Oslo"})
    assert (second.stop_reason, second.content[-1].text) == ("end_turn", ANSWER)
    assert counted.input_tokens == second.usage.input_tokens + second.usage.cache_read_input_tokens


@both_ways
def test_each_client_parses_an_answer_into_a_pydantic_model(gpt, claude, stream):
    parsed = [
        chat(gpt, stream, messages=[USER], response_format=Forecast).message.parsed,
        respond(gpt, stream, input=QUESTION, text_format=Forecast).output_parsed,
        message(claude, stream, messages=[USER], output_format=Forecast).parsed_output,
    ]

    assert [type(value) for value in parsed] == [Forecast] * 3


@both_ways
def test_a_pydantic_tool_gets_parsed_arguments(gpt, stream):
    fields = {"model": "any", "messages": [USER], "max_tokens": 100}
    fields["tools"] = [openai.pydantic_function_tool(Forecast)]
    fields["tool_choice"] = chat_tool({"name": "Forecast"})

    if stream:
        with gpt.chat.completions.stream(**fields) as events:
            reply = events.get_final_completion()
    else:
        reply = gpt.chat.completions.parse(**fields)

    (call,) = reply.choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Forecast)


def test_the_anthropic_client_raises_its_own_errors(claude):
    with pytest.raises(anthropic.BadRequestError, match="messages must be") as bad:
        message(claude, False, messages=[])
    with pytest.raises(anthropic.NotFoundError) as absent:
        claude.messages.batches.list()

    assert bad.value.body["error"]["type"] == "invalid_request_error"
    assert absent.value.body["error"]["type"] == "not_found_error"
