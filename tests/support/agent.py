"""One tool and one reply that calls it, in the words of each route."""

import uuid

from serving import Json, Server

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather", "parameters": CITY}
CLOCK = {"name": "clock", "parameters": {"type": "object", "properties": {}}}
QUESTION = "What is the weather in Oslo?"


def chat_tool(function: Json) -> Json:
    return {"type": "function", "function": function}


def responses_tool(function: Json) -> Json:
    return {"type": "function"} | function


def messages_tool(function: Json) -> Json:
    return {"input_schema" if key == "parameters" else key: v for key, v in function.items()}


def xml_call(name: str, **arguments: str) -> str:
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


THOUGHT, REMARK, TOWNS = "Two towns, é.", "I will look 🌦.", ["Oslo", 'São "Paulo"']
SCRIPT = f"{THOUGHT}\n</think>\n\n{REMARK}\n\n" + "\n".join(
    xml_call("get_weather", city=town) for town in TOWNS
)


def check_same_prompt(server: Server, chat: Json, path: str, body: Json) -> None:
    """Whether a request to `path` has the tokens of `chat`, and no others.

    The cache serves only tokens that are equal, and of a prompt that comes again it serves the same
    number each time. That leaves the last few, for which the counts must do.
    """
    shared = {"cache_salt": uuid.uuid4().hex, "max_tokens": 1}
    server.post("/v1/chat/completions", chat | shared)
    again = server.post("/v1/chat/completions", chat | shared)["timings"]
    other = server.post(path, body | shared | {"stream": False})["timings"]

    assert again["prompt_n"] <= 8
    assert (other["cache_n"], other["prompt_n"]) == (again["cache_n"], again["prompt_n"])
