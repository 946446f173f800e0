"""Which model `make run` serves."""

from pathlib import Path

import pytest

from command_line import call

SCRIPT = "tools/serve.sh"
DEFAULT = "Qwen/Qwen3.5-0.8B --fallback-model HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.mark.parametrize(("model", "served"), [("", DEFAULT), ("owner/name", "owner/name")])
def test_only_the_default_model_has_a_fallback(model: str, served: str) -> None:
    result = call(SCRIPT, "echo", model, "--port", 9000)

    assert result.stdout == f"serve {served} --port 9000\n"


@pytest.mark.parametrize(
    ("flag", "status", "words"),
    [("--help", 0, "Usage: pawl serve"), ("--prot", 2, "no flag --prot")],
)
def test_flags_are_read_before_a_model_is_looked_for(
    pawl: Path, tmp_path: Path, flag: str, status: int, words: str
) -> None:
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}

    result = call(SCRIPT, pawl, "", flag, status=status, env=env)

    assert words in result.stdout + result.stderr
    assert "Qwen" not in result.stderr
