"""repetition_detection.max_rewinds, over HTTP and in `pawl run`."""

import openai
import pytest
from tokenizers import Tokenizer

from command_line import call
from serving import Server, trace_lines

PATH = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
GREEDY = {"max_tokens": 12, "temperature": 0, "ignore_eos": True}


def loops(n_rewinds):
    return {
        "repetition_detection": {"max_pattern_size": 1, "min_count": 3, "max_rewinds": n_rewinds}
    }


@pytest.fixture(scope="module")
def ids(tiny_models):
    tokenizer = Tokenizer.from_file(str(tiny_models / "qwen3_5" / "tokenizer.json"))
    return lambda letters: [tokenizer.token_to_id(letter) for letter in letters]


@pytest.fixture(scope="module")
def x_or_else_y(ids):
    """The model's own logits lie within 8 of 0."""
    return GREEDY | {"logit_bias": dict(zip(map(str, ids("xy")), (100, 65), strict=True))}


@pytest.mark.parametrize(
    ("n_rewinds", "text"), [(0, "xxx"), (1, "yxxx"), (2, "yyxxx")], ids=["0", "1", "2"]
)
def test_a_chat_s_text_logprobs_and_usage_go_back(client, x_or_else_y, n_rewinds, text):
    reply = client.chat.completions.create(
        model="any", messages=HELLO, logprobs=True, n=2, extra_body=x_or_else_y | loops(n_rewinds)
    )

    for choice in reply.choices:
        assert (choice.message.content, choice.stop_reason) == (text, "repetition_detected")
        assert [entry.token for entry in choice.logprobs.content] == list(text)
    assert reply.usage.completion_tokens == 2 * len(text)


def test_a_rewound_reply_has_the_bits_of_its_tokens_read_afresh(server, ids, x_or_else_y):
    prompt, scoring = ids("hello"), {"echo": True, "logprobs": 2}

    (rewound,) = server.post(PATH, {"prompt": prompt} | x_or_else_y | loops(2) | scoring)["choices"]

    body = {"prompt": prompt + ids("yyxxx"), "max_tokens": 0, "cache_salt": "afresh"} | scoring
    (afresh,) = server.post(PATH, body)["choices"]
    assert (rewound["text"], rewound["logprobs"]) == ("helloyyxxx", afresh["logprobs"])


def test_text_held_for_a_stop_string_is_neither_lost_nor_doubled(server, x_or_else_y):
    body = {"prompt": "Hello", "stop": "yy!"} | x_or_else_y | loops(2)

    assert server.post(PATH, body)["choices"][0]["text"] == "yyxxx"


@pytest.mark.parametrize(
    "fields", [loops(1) | {"stream": True}, {"repetition_detection": {"max_rewinds": 1}}, loops(65)]
)
def test_rewinds_that_cannot_be_done_are_refused_by_name(client, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.completions.create(model="any", prompt="Hello", extra_body=fields)

    assert refusal.value.param == "repetition_detection.max_rewinds"


def test_the_server_s_default_leaves_streams_alone(pawl, tiny_models, x_or_else_y):
    flags = [f"--repetition-detection.{k}={v}" for k, v in loops(1)["repetition_detection"].items()]
    body = {"prompt": "Hello"} | x_or_else_y
    lifted = body | {"repetition_detection": {"max_pattern_size": 0}}

    with Server(pawl, tiny_models / "qwen3_5", "--threads", 1, *flags) as server:
        assert server.post(PATH, body)["choices"][0]["text"] == "yxxx"
        assert "".join(c["choices"][0]["text"] for c in server.stream(PATH, body)) == "xxx"
        assert server.post(PATH, lifted)["choices"][0]["text"] == "x" * 12


def test_run_prints_only_what_stands_in_the_end(pawl, tiny_models):
    model, prompt = tiny_models / "trained", "la la la la la la la"
    detection = {"max_pattern_size": 30, "min_count": 2, "max_rewinds": 3}
    flags = [f"--repetition-detection.{name}={value}" for name, value in detection.items()]
    flags += ["--raw", "--max-tokens=600", "--temperature=0", "--ignore-eos", "--threads=1"]
    body = GREEDY | {"prompt": prompt, "max_tokens": 600, "repetition_detection": detection}

    result = call(pawl, "run", model, prompt, *flags, "--trace")

    with Server(pawl, model, "--threads", 1, "--draft", "none") as server:
        reply = server.post(PATH, body)
    (line,) = trace_lines(result.stderr)
    assert line["rewinds"] > 0
    assert line["reply"] == reply["usage"]["completion_tokens"]
    assert result.stdout == reply["choices"][0]["text"] + "\n"
