"""The forms in which clients send a conversation back. The trained model answers by itself."""

import pytest

from agent import xml_call
from ways import CHAT, ask, ask_every_way

TOOLS = [{"type": "function", "function": {"name": "clock"}}]
CALL = xml_call("clock", zone="UTC")


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(arguments='{"zone": "UTC"}', **more):
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], **more}


ASK, RESULT = say("user", "What time is it?"), say("tool", "noon", tool_call_id="c1")


@pytest.fixture
def server(scripted):
    server = scripted()
    server.script([], end=False)
    return server


def reply_to(server, *messages):
    body = {"messages": messages, "tools": TOOLS, "max_tokens": 4, "logprobs": True}
    return ask_every_way(server, CHAT, body)


def prompt_of(server, *messages):
    tokens = server.post("/tokenize", {"messages": messages, "tools": TOOLS})["tokens"]
    return server.tokenizer.decode(tokens, skip_special_tokens=False)


def test_equivalent_forms_of_content_give_the_same_reply(server):
    history = [say("system", "Be brief."), ASK, say("assistant", "Where?"), say("user", "Here.")]
    history += [calling(content=""), RESULT]
    in_parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in history]

    expected = reply_to(server, *history)

    assert reply_to(server, *in_parts) == expected
    for turn in (calling(), calling(content=None)):
        assert reply_to(server, *history[:-2], turn, RESULT) == expected


@pytest.mark.parametrize("template", ["xml", "hermes"])
def test_late_system_notes_stay_in_place_so_the_cache_keeps_growing(scripted, template):
    server = scripted(template)
    server.script("Noon.")
    messages = [say("system", "Be brief."), say("developer", "Be kind."), ASK]
    assert "Be brief.\n\nBe kind." in prompt_of(server, *messages)
    cached = []
    for number in range(4):
        messages += [calling(), RESULT, say("system", f"Note {number}.")]
        body = {"messages": messages, "tools": TOOLS, "max_tokens": 8, "stream": number % 2 == 1}

        cached.append(ask(server, CHAT, body).cached_tokens)

        assert f"<|im_start|>user\nNote {number}.<|im_end|>" in prompt_of(server, *messages)
    assert cached == sorted(set(cached))
    assert reply_to(server, *messages).content == "Noon."


def test_a_history_needs_no_words_from_the_user(server):
    assert reply_to(server, calling(), RESULT).completion_tokens > 0
    assert reply_to(server, say("user", "")).completion_tokens > 0


@pytest.mark.parametrize("stream", [False, True])
def test_no_input_at_all_is_refused(server, stream):
    for path, field, value in [(CHAT, "messages", []), ("/v1/completions", "prompt", "")]:
        response = server.request("POST", path, {field: value, "stream": stream})

        assert (response.status, response.json()["error"]["param"]) == (400, field)


def test_reasoning_is_replayed_under_either_name(server):
    first, second, neither = (
        reply_to(server, ASK, calling(**more), RESULT)
        for more in ({"reasoning_content": "I need it."}, {"reasoning": "I need it."}, {})
    )

    assert first == second
    assert first.prompt_tokens > neither.prompt_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_replayed_turn_comes_from_the_cache(server, stream):
    server.script(f"I need it.\n</think>\n\nWait.\n\n{CALL}")
    body = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}, "max_tokens": 99}
    body |= {"stream": stream, "cache_salt": f"replayed {stream}"}
    first = ask(server, CHAT, body | {"messages": [ASK]})
    turn = calling(first.calls[0][1], content=first.content, reasoning_content=first.reasoning)

    second = ask(server, CHAT, body | {"messages": [ASK, turn, RESULT]})

    n_computed = first.prompt_tokens + first.completion_tokens - 1  # all but the end token
    assert second.cached_tokens >= n_computed


def test_a_call_that_was_cut_short_can_be_sent_back(server):
    messages = [ASK, calling('{"zone":"UT'), say("tool", "bad JSON", tool_call_id="c1")]

    assert '\n{"zone":"UT\n' in prompt_of(server, *messages)
    assert reply_to(server, *messages).completion_tokens > 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}},
        {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERg=="}},
    ],
    ids=lambda part: part["type"],
)
def test_images_audio_and_files_are_refused_in_any_role(server, part, stream):
    for role in ("user", "tool"):
        message = say(role, [{"type": "text", "text": "What is this?"}, part])

        response = server.request("POST", CHAT, {"messages": [message], "stream": stream})

        error = response.json()["error"]
        assert (response.status, error["param"]) == (400, "messages[0].content[1].type")
        assert "images, audio, video and files are unsupported" in error["message"]
