"""The scripted model does what the tests that use it rely on."""

import pytest

from scripted import CUTS, TEMPLATES, ScriptFile
from serving import Response, Server, wait_until
from ways import CHAT, COMPLETIONS, ask, ask_every_way, ways

GREETING = {"messages": [{"role": "user", "content": "Hi"}]}
TEXT = "Zoë's e\u0301 \x00 costs 7 € 🦉, said\n\tthe owl."


@pytest.mark.parametrize("template", TEMPLATES)
def test_it_writes_the_script_under_each_template(scripted, template):
    server = scripted(template)
    ids = server.script(TEXT)

    reply = ask(server, CHAT, GREETING | {"temperature": 2, "max_tokens": 100})

    assert (reply.content, reply.finish_reason) == (TEXT, "stop")
    assert reply.completion_tokens == len(ids)


def test_the_cuts_give_other_tokens_for_the_same_text(scripted):
    server, counts = scripted(), []
    for cut in CUTS:
        server.script("the owl</think>", cut)
        reply = ask_every_way(server, COMPLETIONS, {"prompt": "Hi"})
        assert reply.content == "the owl</think>"
        counts.append(reply.completion_tokens - 1)

    assert counts[0] < counts[1] and counts[1:] == [8, 15]


def test_the_ways_really_differ(scripted):
    server = scripted()
    server.script(TEXT)

    for i, way in enumerate(ways()):
        timings = ask(server, CHAT, GREETING | {"max_tokens": 100} | way).timings

        assert (timings["cache_n"] > 0) == (i % 2 == 1)
        assert (0 < timings["draft_n_accepted"] < timings["draft_n"]) == way["speculate"]


def test_a_ban_beats_the_script_which_then_goes_on(scripted):
    server = scripted()
    ids = server.script("abcdefgh", "bytes")

    reply = ask_every_way(server, COMPLETIONS, {"prompt": "Hi", "logit_bias": {ids[3]: -100}})

    assert reply.content != "abcdefgh"
    assert reply.content.startswith("abc") and reply.content.endswith("efgh")


def test_a_hold_stops_any_model_at_its_token_until_the_block_ends(driver, tiny_models, tmp_path):
    script, flags = ScriptFile(tmp_path), ["--threads", 1, "--draft", "none"]
    body = {"prompt": "a", "max_tokens": 9, "ignore_eos": True}
    with Server(driver("scripted"), tiny_models / "qwen2", *flags, env=script.env) as server:
        with script.holding(2):
            sock = server.send("POST", COMPLETIONS, body)
            wait_until(lambda: server.metrics()["vllm:generation_tokens_total"] >= 2, "it runs")

            assert server.metrics()["vllm:generation_tokens_total"] == 2
        with sock:
            assert Response.read(sock).json()["usage"]["completion_tokens"] == 9
