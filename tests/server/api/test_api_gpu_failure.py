"""A CUDA error in the middle of a reply, on a simulated GPU."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from scripted import ScriptFile
from serving import Response, Server, wait_for_reply
from ways import COMPLETIONS

BODY = {"prompt": [10, 11], "max_tokens": 20, "ignore_eos": True, "logprobs": 0}
CAUSE = "cuGraphLaunch: CUDA_ERROR_"


@pytest.fixture
def failing(driver, script: ScriptFile, tiny_models: Path, gpusim: dict) -> Iterator[Server]:
    """Its sixth step fails. From then on it must refuse everything, and still stop cleanly."""
    flags = ["--device", "cuda", "--context", 64, "--max-batch", 1, "--chunk", 16]
    flags += ["--draft", "none"]
    env = gpusim | script.env | {"GPUSIM_FAIL": "cuGraphLaunch:6"}
    with Server(driver("scripted"), tiny_models / "qwen2", *flags, env=env) as server:
        assert server.get("/health")["status"] == "ok"
        yield server
        for response in server.request("GET", "/health"), server.request("POST", COMPLETIONS, BODY):
            assert response.status == 503
            assert CAUSE in response.json()["error"]["message"]
        assert CAUSE in server.log()
        assert [server.request("GET", path).status for path in ("/livez", "/readyz")] == [503, 503]
        metrics = server.metrics()
        assert metrics["vllm:request_success_total", "error"] > 0
        assert metrics["vllm:corrupted_requests_total"] == 0


def test_a_request_with_a_running_and_a_waiting_choice_gets_a_500(failing: Server) -> None:
    response = failing.request("POST", COMPLETIONS, BODY | {"n": 2})

    error = response.json()["error"]
    assert (response.status, error["type"]) == (500, "server_error")
    assert CAUSE in error["message"]


def test_a_stream_ends_with_the_error(failing: Server, script: ScriptFile) -> None:
    with script.holding(2):  # a failure that came before the head would be a 500
        sock = failing.send("POST", COMPLETIONS, BODY | {"stream": True})
        wait_for_reply(sock)

    with sock:
        *chunks, last = Response.read(sock).chunks()

    assert {chunk["choices"][0]["finish_reason"] for chunk in chunks} == {None}
    assert CAUSE in last["error"]["message"]
