"""Which model `make run` serves. A stand-in for pawl prints the call that it gets."""

import subprocess
from pathlib import Path

import pytest


def serve(folder: Path, model: str, pull_status: int) -> subprocess.CompletedProcess[str]:
    pawl = folder / "pawl"
    pawl.write_text(f'#!/bin/sh\n[ "$1" = pull ] && exit {pull_status}\necho "$@"\n')
    pawl.chmod(0o755)
    command = ["tools/serve.sh", str(pawl), model, "--port", "9000"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("model", "pull_status", "served"),
    [("", 0, "Qwen/Qwen3.5-0.8B"), ("Qwen/Qwen3.5-0.8B", 1, "Qwen/Qwen3.5-0.8B")],
    ids=["the default is there", "a model that was asked for is never replaced"],
)
def test_the_model_is_served(tmp_path: Path, model: str, pull_status: int, served: str) -> None:
    result = serve(tmp_path, model, pull_status)

    assert (result.stdout, result.stderr) == (f"serve {served} --port 9000\n", "")


def test_a_refused_default_is_replaced_and_that_is_said(tmp_path: Path) -> None:
    result = serve(tmp_path, "", pull_status=1)

    assert result.stdout == "serve HuggingFaceTB/SmolLM2-360M-Instruct --port 9000\n"
    assert "Qwen/Qwen3.5-0.8B" in result.stderr
    assert "SmolLM2-360M-Instruct instead" in result.stderr


def test_an_interrupted_download_serves_nothing(tmp_path: Path) -> None:
    result = serve(tmp_path, "", pull_status=130)

    assert (result.returncode, result.stdout) == (130, "")
