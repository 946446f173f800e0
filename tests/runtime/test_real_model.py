"""Real weights, through the HTTP server: SmolLM2-135M's greedy replies are transformers'."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import openai
import pydantic
import pytest
from tokenizers import Tokenizer

from serving import TIMEOUT_S, Server
from tools.downloads import SMOLLM2_135M
from tools.smollm2_gguf import convert_smollm2

# Made by tools/reference/smollm2_greedy.py, in F32.
REPLIES = json.loads((Path(__file__).parents[1] / "data" / "smollm2_greedy.json").read_text())

# The F16 cache rounds keys and values to 11 bits. With F32 only the order of sums differs.
TOLERANCE_F16_CACHE = 1e-2
TOLERANCE_F32_CACHE = 1e-3

FLAGS = ("--context", 1024, "--max-batch", 1)


def check_reply(server: Server, folder: Path, expected: dict[str, Any], tolerance: float) -> None:
    assert expected["least_margin"] > 2 * tolerance, "the reference has a near tie"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    chat = {"messages": expected["messages"]}
    greedy = {"temperature": 0, "max_tokens": 32, "logprobs": True}

    prompt = server.post("/tokenize", chat)
    [choice] = server.post("/v1/chat/completions", chat | greedy)["choices"]

    assert prompt["tokens"] == expected["prompt_ids"]
    assert choice["message"]["content"] == expected["text"]
    assert choice["finish_reason"] == ("stop" if expected["ended"] else "length")
    tokens = choice["logprobs"]["content"]
    assert [token["token"] for token in tokens] == [
        tokenizer.decode([i], skip_special_tokens=False) for i in expected["ids"]
    ]
    logprobs = [token["logprob"] for token in tokens]
    assert logprobs == pytest.approx(expected["logprobs"], abs=tolerance)


@pytest.fixture(scope="module", params=["hub name", "GGUF"])
def server(
    request: pytest.FixtureRequest,
    pawl: Path,
    smollm2: Path,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[Server]:
    file = tmp_path_factory.mktemp("smollm2") / "model.gguf"
    if request.param == "GGUF":
        convert_smollm2(file, smollm2)
    with Server(pawl, file if request.param == "GGUF" else SMOLLM2_135M, *FLAGS) as running:
        file.unlink(missing_ok=True)  # pytest would keep its 270 MB for three runs
        yield running


@pytest.mark.parametrize("chat", REPLIES)
def test_greedy_tokens_and_logprobs_match(server: Server, smollm2: Path, chat: str) -> None:
    check_reply(server, smollm2, REPLIES[chat], TOLERANCE_F16_CACHE)


class Capital(pydantic.BaseModel):
    city: str


@pytest.mark.parametrize("server", ["hub name"], indirect=True)
def test_real_clients_get_one_answer_on_every_route(server: Server) -> None:
    options = {"api_key": "any", "max_retries": 0, "timeout": TIMEOUT_S}
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    greedy = {"model": "any", "extra_body": {"temperature": 0, "max_tokens": 30}}

    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as client:
        chat = client.chat.completions.create(messages=asked, **greedy)
        with client.chat.completions.stream(messages=asked, **greedy) as chunks:
            streamed_chat = chunks.get_final_completion()
        plain_response = client.responses.create(input=asked, **greedy)
        parsed = client.chat.completions.parse(messages=asked, response_format=Capital, **greedy)
        with client.responses.stream(input=asked, **greedy) as events:
            response = events.get_final_response()
    with anthropic.Anthropic(base_url=server.url, **options) as client:
        message = client.messages.create(messages=asked, max_tokens=30, **greedy)

    assert "Paris" in response.output_text
    assert chat.choices[0].message.content == response.output_text == message.content[0].text
    assert streamed_chat.choices[0].message.content == response.output_text
    assert plain_response.output_text == response.output_text
    assert parsed.choices[0].message.parsed == Capital(city="Paris")


@pytest.mark.long
def test_the_reference_back_end_matches_closely(pawl: Path, smollm2: Path) -> None:
    with Server(pawl, smollm2, *FLAGS, "--device", "reference", "--kv-type", "f32") as server:
        for chat in ("question", "code"):
            check_reply(server, smollm2, REPLIES[chat], TOLERANCE_F32_CACHE)
