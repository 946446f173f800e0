"""`pawl pull`, and hub names in other commands, against a hub on loopback."""

from pathlib import Path

import pytest

from command_line import Terminal, call, call_json, error_of
from mock_hub import REPOSITORY, MockHub


@pytest.fixture
def files(tiny_models):
    return {path.name: path.read_bytes() for path in (tiny_models / "qwen2").iterdir()}


@pytest.fixture
def hub(files):
    mock = MockHub()
    mock.publish(files)
    yield mock
    mock.close()


@pytest.fixture
def env(hub, tmp_path):
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "",
        "no_proxy": "127.0.0.1",
    }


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
