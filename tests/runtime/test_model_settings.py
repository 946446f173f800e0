"""Settings that no tiny model has of its own, against transformers with the same ones."""

import json
from pathlib import Path

import pytest

from command_line import edited_model
from serving import Server
from tools.gguf_edit import GgufFile

CASES = json.loads((Path(__file__).parents[1] / "data/models/settings.json").read_text())

YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 512,
}
IN_GGUF = {
    "yarn with other bounds": {
        **YARN,
        "rope.scaling.yarn_beta_fast": 16.0,
        "rope.scaling.yarn_beta_slow": 2.0,
        "rope.scaling.yarn_truncate": False,
    },
    "yarn with its own scale": {**YARN, "rope.scaling.yarn_attn_factor": 1.3},
    "sigmoids not normalised": {"expert_weights_norm": False},
    "rope beside mamba": {"rope.scaling.finetuned": True},
}


def check(pawl, model, case):
    flags = ["--device", "reference", "--kv-type", "f32", "--draft", "none", "--context", 128]
    body = {"prompt": case["ids"], "echo": True, "max_tokens": 0, "logprobs": 0}
    with Server(pawl, model, *flags) as server:
        (choice,) = server.post("/v1/completions", body)["choices"]

    wanted = case["last_logprobs"]
    assert choice["logprobs"]["token_logprobs"][-len(wanted) :] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_a_setting_in_config_json_acts_as_in_transformers(pawl, tiny_models, tmp_path, name):
    case = CASES[name]
    source = tiny_models / case["model"]

    check(pawl, edited_model(source, tmp_path, "config.json", **case["config"]), case)


@pytest.mark.parametrize("name", IN_GGUF)
def test_so_does_its_key_in_gguf(pawl, tiny_models, tmp_path, name):
    file = GgufFile(tiny_models / f"{CASES[name]['model']}.gguf")
    for key, value in IN_GGUF[name].items():
        file.set(key, value)

    check(pawl, file.write(tmp_path / "a.gguf"), CASES[name])
