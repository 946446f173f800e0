"""A computation that fails is reported to its own client, and the server goes on."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from scripted import ScriptFile
from serving import Response, Server, wait_for_reply
from ways import COMPLETIONS

POISON = 50
SOUND = {"prompt": [10, 11], "max_tokens": 4, "temperature": 0, "logit_bias": {POISON: -100}}


@pytest.fixture
def poisoned(driver, script: ScriptFile, tiny_models: Path, tmp_path: Path) -> Iterator[Server]:
    """Can write the token POISON, but its logits are NaN once it has read it."""
    model = Path(shutil.copytree(tiny_models / "qwen2", tmp_path / "model"))
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    tensors = load_file(model / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    tensors["model.embed_tokens.weight"][POISON] = np.nan
    save_file(tensors, model / "model.safetensors")

    flags = ["--context", 2048, "--max-batch", 1, "--threads", 1, "--draft", "none"]
    with Server(driver("scripted"), model, *flags, env=script.env) as server:
        before = server.post(COMPLETIONS, SOUND)["choices"]
        yield server
        assert "a request failed" in server.log()
        assert server.post(COMPLETIONS, SOUND)["choices"] == before
        assert server.n_requests() == 0
        assert server.metrics()["vllm:corrupted_requests_total"] == 1


@pytest.mark.parametrize(
    "body",
    [
        SOUND | {"logit_bias": {POISON: 100}},
        SOUND | {"prompt": [POISON]},
        SOUND | {"prompt": [POISON], "stream": True},
    ],
)
def test_a_failure_before_the_head_is_a_500(poisoned: Server, body: dict) -> None:
    response = poisoned.request("POST", COMPLETIONS, body)

    error = response.json()["error"]
    assert (response.status, error["type"]) == (500, "server_error")
    assert "not finite" in error["message"]


def test_a_failure_in_a_stream_is_its_last_event(poisoned: Server, script: ScriptFile) -> None:
    # The batch holds one sequence, so the first reply streams before the second prompt runs.
    body = SOUND | {"prompt": [[10, 11], [POISON]], "ignore_eos": True, "logprobs": 0}
    with script.holding(2):
        sock = poisoned.send("POST", COMPLETIONS, body | {"stream": True})
        wait_for_reply(sock)

    with sock:
        *chunks, last = Response.read(sock).chunks()

    assert {chunk["choices"][0]["index"] for chunk in chunks} == {0}
    assert last["error"]["type"] == "server_error"
    assert "not finite" in last["error"]["message"]
