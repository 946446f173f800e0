"""`pawl pull`, and hub names in other commands, against a hub on loopback."""

from pathlib import Path

import pytest

from command_line import Terminal, call, call_json, error_of
from mock_hub import REPOSITORY, MockHub
from serving import Server


@pytest.fixture
def files(tiny_models):
    return {path.name: path.read_bytes() for path in (tiny_models / "qwen2").iterdir()}


@pytest.fixture
def hub(files):
    with MockHub() as mock:
        mock.publish(files)
        yield mock


@pytest.fixture
def env(hub, tmp_path):
    return hub.env(tmp_path)


def test_pull_prints_only_the_path_and_logs_plain_lines(pawl, env, files, tmp_path):
    result = call(pawl, "pull", REPOSITORY, env=env)

    path = Path(result.stdout.removesuffix("\n"))
    assert path.is_relative_to(tmp_path / "cache")
    assert (path / "model.safetensors").read_bytes() == files["model.safetensors"]
    lines = result.stderr.split("\n")[:-1]
    assert all(line.startswith("pawl: downloading ") and line.isprintable() for line in lines)
    assert any("model.safetensors" in line and "100% of" in line for line in lines)


@pytest.mark.parametrize(("columns", "has_bar"), [(80, True), (30, False)])
def test_progress_at_a_terminal_stays_within_one_row(pawl, env, columns, has_bar):
    with Terminal(pawl, "pull", REPOSITORY, env=env, columns=columns) as terminal:
        shown = terminal.finish()

    drawings = [part.partition("\x1b[K")[0] for part in shown.split("\r")[1:]]
    assert max(map(len, drawings)) < columns
    assert ("####] 100%" in shown) == has_bar


def test_another_command_downloads_once_and_then_needs_no_network(pawl, hub, env):
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert REPOSITORY in error_of(pawl, "inspect", REPOSITORY, env=offline, status=1)
    assert hub.requests == []

    assert call_json(pawl, "inspect", REPOSITORY, env=env)["model"]["family"] == "qwen2"
    hub.requests.clear()

    assert call(pawl, "pull", REPOSITORY, env=env).stderr == ""
    assert hub.requests == []


def test_only_refresh_takes_a_newer_revision(pawl, hub, env, files):
    old = call(pawl, "pull", REPOSITORY, env=env).stdout
    hub.publish(files | {"generation_config.json": b"{}"})

    assert call(pawl, "pull", REPOSITORY, env=env).stdout == old
    assert hub.commit in call(pawl, "pull", REPOSITORY, "--refresh", env=env).stdout


def test_a_private_model_needs_the_token(pawl, hub, env):
    hub.token = "let-me-in"

    assert "HF_TOKEN" in error_of(pawl, "pull", REPOSITORY, env=env, status=1)
    assert hub.commit in call(pawl, "pull", REPOSITORY, env=env | {"HF_TOKEN": hub.token}).stdout


@pytest.mark.parametrize("cause", [401, 403, 404, "down", "offline"])
def test_the_fallback_is_served_where_the_model_is_not_to_be_had(
    pawl, hub, env, tiny_models, cause
):
    env |= {"HF_HUB_OFFLINE": str(int(cause == "offline"))}
    if cause == "down":
        hub.close()
    elif cause != "offline":
        hub.only_answer = (cause,)
    fallback = str(tiny_models / "llama")

    with Server(pawl, REPOSITORY, "--fallback-model", fallback, env=env) as server:
        assert server.get("/v1/models")["data"][0]["id"] == fallback
        assert REPOSITORY in server.log()
        assert f"serving {fallback} instead" in server.log()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"only_answer": (429, b"", {"Retry-After": 3600})}, "HTTP 429"),
        ({"only_answer": (503, b"", {"Retry-After": 3600})}, "HTTP 503"),
        ({"breaks": [0]}, "broke off"),
        ({"listed_checksum": "0" * 64}, "its checksum is"),
    ],
)
def test_a_failed_download_does_not_bring_the_fallback(pawl, hub, env, fault, words):
    vars(hub).update(fault)
    flags = ["--port", 0, "--fallback-model", "absent.gguf"]
    assert words in error_of(pawl, "serve", REPOSITORY, *flags, env=env, status=1)
