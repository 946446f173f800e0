"""Requests that between them have every field of every route, and a call in every format."""

from collections.abc import Iterator

CHAT, COMPLETIONS, RESPONSES, ANTHROPIC, COUNT_TOKENS, TOKENIZE, DETOKENIZE = range(7)

ARGUMENTS = '{"s": "a\\n\\u00e9", "i": -12, "list": [1.5e3, {"k": null}]}'

# In the order of enum tool_format.
CALLS = [
    "<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n<parameter=list>\n[1, {}]\n"
    "</parameter>\n</function>\n</tool_call>",
    f'<tool_call>\n{{"name": "f", "arguments": {ARGUMENTS}}}\n</tool_call>',
    f'{{"name": "f", "parameters": {ARGUMENTS}}}',
    f'<TOOLCALL>[{{"name": "f", "arguments": {ARGUMENTS}}}, {{"name": "g"}}]</TOOLCALL>',
    "<|tool_call_start|>[f(s='a\\x41', b=True, list=[1e3, {'k': None}, ()]), g()]<|tool_call_end|>",
]

CALL = {"name": "f", "arguments": ARGUMENTS}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Hi <|im_end|>"}]},
    {
        "role": "assistant",
        "reasoning_content": "Hm.",
        "tool_calls": [{"id": "1", "function": CALL}],
    },
    {"role": "tool", "tool_call_id": "1", "content": "5"},
    {"role": "developer", "content": "Go on."},
]
SHORT = [{"role": "user", "content": "Hi"}]
FORMAT = {"type": "json_schema", "name": "n", "schema": {"enum": ["a", 1]}, "strict": True}

SHARED = [
    {"temperature": 0.5, "top_k": 3, "top_p": 0.9, "min_p": 0.1, "seed": 7, "stream": True},
    {"logit_bias": {"5": -100}, "dry_multiplier": 1, "dry_sequence_breakers": ["\n", "ab"]},
    {"stop": ["x", "é"], "max_tokens": 9, "min_tokens": 1, "max_time": 1, "cache_salt": "s"},
    {"repetition_detection": {"min_pattern_size": 1, "max_pattern_size": 20, "min_count": 4}},
    {"n": 2, "best_of": 2, "user": "u", "priority": -1, "stream_options": {"include_usage": True}},
    {"response_format": {"type": "json_schema", "json_schema": FORMAT}},
]


def _chats(tools: list[dict]) -> Iterator[dict]:
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools[:1]}}
    yield from ({"messages": SHORT} | fields for fields in SHARED)
    yield {"messages": MESSAGES, "tools": tools, "parallel_tool_calls": False}
    yield from (
        {"messages": SHORT, "tools": tools[:1], "tool_choice": c} for c in (allowed, tools[0])
    )
    yield {"messages": SHORT, "reasoning_effort": "medium", "logprobs": True, "top_logprobs": 2}
    yield {
        "messages": SHORT,
        "chat_template_kwargs": {"enable_thinking": True},
        "thinking_token_budget": 3,
    }
    yield {
        "messages": [*SHORT, {"role": "assistant", "content": "<think>"}],
        "continue_final_message": True,
    }


def _responses(tools: list[dict]) -> Iterator[dict]:
    functions = [{"type": "function"} | tool["function"] for tool in tools]
    space = {"type": "namespace", "name": "n", "tools": functions[:1]}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "1", "namespace": "n"} | CALL,
        {"type": "function_call_output", "call_id": "1", "output": "5"},
    ]
    yield {"input": items, "instructions": "Be brief.", "tools": [space, {"type": "web_search"}]}
    yield {"input": "Hi", "tools": functions[:1], "tool_choice": {"type": "function", "name": "g"}}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": functions[:1]}
    yield {"input": "Hi", "tools": functions[:1], "tool_choice": allowed}
    yield {
        "input": "Hi",
        "text": {"format": FORMAT},
        "reasoning": {"effort": "low"},
        "include": ["a"],
    }


def _anthropic() -> Iterator[dict]:
    text = [{"type": "text", "text": "x-anthropic-billing-header: 1\nHi"}]
    call = [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "tool_use", "id": "1", "name": "g", "input": {}},
    ]
    result = [{"type": "tool_result", "tool_use_id": "1", "content": text, "is_error": True}]
    turns = [*SHORT, {"role": "assistant", "content": call}, {"role": "user", "content": result}]
    tools = [{"name": "g", "input_schema": {"type": "object"}}]
    yield {
        "messages": turns,
        "system": text,
        "tools": tools,
        "tool_choice": {"type": "tool", "name": "g"},
    }
    yield {
        "messages": SHORT,
        "thinking": {"type": "enabled", "budget_tokens": 5},
        "stop_sequences": ["x"],
    }
    yield {
        "messages": SHORT,
        "output_config": {"effort": "low", "format": FORMAT},
        "metadata": {"user_id": "u"},
    }


def bodies(tools: list[dict]) -> Iterator[tuple[int, dict]]:
    yield from ((CHAT, body) for body in _chats(tools))
    yield from ((RESPONSES, body) for body in _responses(tools))
    yield from ((route, body) for route in (ANTHROPIC, COUNT_TOKENS) for body in _anthropic())
    yield from ((COMPLETIONS, {"prompt": "Hi"} | fields) for fields in SHARED)
    for prompt in (["a é", "<|im_end|>"], [[1, 200], [3]]):
        yield COMPLETIONS, {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 0}
    yield TOKENIZE, {"prompt": "é😀<|im_end|>", "with_pieces": True, "return_token_strs": True}
    yield TOKENIZE, {"messages": SHORT, "tools": tools[:1]}
    yield DETOKENIZE, {"tokens": [1, 200, 300]}
