"""`pawl serve`: starting, stopping, flags, and a real model."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

from clients import openai_client
from serving import TIMEOUT_S, Response, Server, encode_request, wait_until
from tools import downloads

PATH = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 4, "ignore_eos": True}
BULKY = SHORT | {"max_tokens": 800, "logprobs": 20, "stream": True}  # more than buffers hold


def unread_stream(server: Server) -> socket.socket:
    """A request that stays open until it is read, however fast the machine is."""
    sock = server.send_as_slow_reader(PATH, BULKY)
    wait_until(lambda: server.metrics()["vllm:generation_tokens_total"], "it runs")
    return sock


def start_draining(server: Server, number: int) -> None:
    server.process.send_signal(number)
    wait_until(lambda: "pawl: stopping" in server.log(), "it drains")


@pytest.fixture
def held_template(tmp_path):
    """A pipe: given as --chat-template, it holds the load until it is written to."""
    os.mkfifo(tmp_path / "template")
    return tmp_path / "template"


def test_routes_answer_503_until_the_model_is_loaded(pawl, tiny_models, held_template):
    with Server(
        pawl, tiny_models / "qwen2", "--chat-template", held_template, wait=False
    ) as server:
        assert server.get("/livez") == {"status": "ok"}
        for path in "/health", "/readyz", "/metrics", "/v1/models", PATH:
            response = server.request("POST" if path == PATH else "GET", path)
            assert (response.status, response.headers["Retry-After"]) == (503, "1")
            assert "loading" in response.json()["error"]["message"]

        held_template.write_text("{{ messages[0].content }}")
        server.wait_until_ready()

        for path in "/health", "/readyz":
            assert server.get(path) == {"status": "ok", "running": 0, "waiting": 0}
        assert server.get("/v1/models")["data"][0]["id"] == str(tiny_models / "qwen2")


def test_a_signal_during_the_load_exits_with_0(pawl, tiny_models, held_template):
    with Server(
        pawl, tiny_models / "qwen2", "--chat-template", held_template, wait=False
    ) as server:
        assert server.stop(signal.SIGINT) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_refuses_new_work_lets_open_requests_finish_and_frees_the_port(
    pawl, tiny_models, number
):
    model = tiny_models / "qwen2.gguf"
    head, body = encode_request("POST", PATH, SHORT).split(b"\r\n\r\n")
    with (
        Server(pawl, model, "--threads", 1) as server,
        unread_stream(server) as held,
        server.connect() as uploading,
        server.connect() as idle,
    ):
        uploading.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert uploading.recv(100).startswith(b"HTTP/1.1 100")

        start_draining(server, number)

        for method, path in ("GET", "/health"), ("GET", "/readyz"), ("POST", PATH):
            response = server.request(method, path)
            assert (response.status, response.headers["Connection"]) == (503, "close")
            assert "shutting down" in response.json()["error"]["message"]
        assert server.get("/livez") == {"status": "ok"}
        assert server.metrics()["vllm:generation_tokens_total"] > 0
        assert Response.read(held).chunks()[-1]["timings"]["predicted_n"] == BULKY["max_tokens"]
        assert server.get("/livez"), "the upload is still open"
        uploading.sendall(body)
        assert Response.read(uploading).json()["usage"]["completion_tokens"] == 4
        assert server.process.wait(TIMEOUT_S) == 0
        assert idle.recv(1) == b""
    with Server(pawl, model, "--port", server.port) as again:
        assert again.port == server.port


def test_a_second_signal_of_either_kind_exits_at_once(pawl, tiny_models):
    with (
        Server(pawl, tiny_models / "qwen2.gguf", "--threads", 1, exit_status=1) as server,
        unread_stream(server) as held,
    ):
        start_draining(server, signal.SIGTERM)

        assert server.stop(signal.SIGINT) == 1

        with pytest.raises(http.client.IncompleteRead):
            Response.read(held)


def serve_failure(pawl, *words) -> str:
    command = [pawl, "serve", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_port_in_use_fails_before_the_model_is_looked_at(pawl, server, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")

    assert "cut.gguf" in serve_failure(pawl, tmp_path / "cut.gguf", "--port", 0)
    stderr = serve_failure(pawl, tmp_path / "cut.gguf", "--port", server.port)
    assert f"port {server.port}: Address already in use" in stderr
    assert "cut.gguf" not in stderr


def test_a_host_name_is_served_on_each_of_its_addresses(pawl, tiny_models):
    with Server(pawl, tiny_models / "qwen2", "--host", "localhost") as server:
        found = socket.getaddrinfo("localhost", None, flags=socket.AI_ADDRCONFIG)
        for host in {address[0] for *_, address in found}:
            server.host = host
            assert server.get("/health")["status"] == "ok"


def test_a_request_outranks_flags_and_flags_outrank_the_model(pawl, tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "qwen2", tmp_path / "model")
    settings = {"do_sample": True, "temperature": 0.5, "top_k": 5}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    flags = ["--temperature", 1.5, "--seed", 4, "--max-tokens", 30, "--ignore-eos"]

    with Server(pawl, folder, *flags) as server:

        def text(**fields) -> str:
            reply = server.post(PATH, {"prompt": "a"} | fields)
            assert reply["usage"]["completion_tokens"] == fields.get("max_tokens", 30)
            return reply["choices"][0]["text"]

        assert text() == text(temperature=1.5, top_k=5, seed=4)
        assert text() not in (text(temperature=0.5), text(top_k=0), text(max_tokens=3))


@pytest.mark.usefixtures("smollm2")
def test_a_real_model_by_hub_name_streams_a_sensible_answer(pawl):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with (
        Server(pawl, downloads.SMOLLM2_135M, "--temperature", 0) as server,
        openai_client(server) as client,
    ):
        chunks = list(
            client.chat.completions.create(
                model="any", messages=question, stream=True, max_tokens=12
            )
        )
        days = client.completions.create(
            model="any",
            prompt="Monday, Tuesday, Wednesday,",
            stop="ay, Fri",
            max_tokens=8,
            stream=True,
        )
        assert "".join(chunk.choices[0].text for chunk in days) == " Thursd"

    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert len(chunks) > 3
    assert chunks[0].model == downloads.SMOLLM2_135M
