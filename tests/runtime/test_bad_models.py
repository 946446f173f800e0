"""A model that pawl cannot run correctly is refused by name, and never run wrongly."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

QWEN2 = Path(__file__).parents[1] / "data" / "models" / "qwen2"


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copytree(QWEN2, tmp_path / "model"))


def run(pawl, model, *flags):
    command = [pawl, "run", model, "Hi", "--max-tokens", "4", "--temperature", "0", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def edit_config(model, changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(model, edit):
    tensors = load_file(model / "model.safetensors")
    edit(tensors)
    save_file(tensors, model / "model.safetensors")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba"}, "architecture mamba"),
        ({"model_type": None}, "model_type"),
        ({"hidden_size": None}, "hidden_size in config.json is missing"),
        ({"hidden_size": "96"}, "hidden_size in config.json must be a single number"),
        ({"hidden_size": 100}, "width is 100"),
        ({"hidden_size": 128}, "embed_tokens"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"num_hidden_layers": 1e12}, "num_hidden_layers"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 2}, "number of attention heads"),
        ({"head_dim": 512}, "head size is 512"),
        ({"vocab_size": 5}, "vocab_size"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"use_sliding_window": True}, "sliding"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "factor"),
        ({"partial_rotary_factor": 0.001}, "rotary"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(pawl, model, changes, named):
    edit_tensors(model, lambda tensors: tensors.pop("lm_head.weight", None))
    edit_config(model, {"tie_word_embeddings": True} | changes)

    result = run(pawl, model)

    assert result.returncode == 1
    assert named in result.stderr and str(model) in result.stderr


def test_a_tensor_that_would_be_ignored_is_named(pawl, model):
    name = "model.layers.1.self_attn.o_proj.bias"
    edit_tensors(model, lambda tensors: tensors.update({name: np.ones(96, np.float16)}))

    result = run(pawl, model)

    assert result.returncode == 1
    assert name in result.stderr


@pytest.mark.parametrize("flags", [[], ["--quant", "q8_0"], ["--device", "reference"]])
def test_a_nan_in_the_weights_fails_the_request(pawl, model, flags):
    def poison(tensors):
        tensors["model.layers.0.input_layernorm.weight"][5] = np.nan

    edit_tensors(model, poison)

    result = run(pawl, model, *flags)

    assert result.returncode == 1
    assert "not finite" in result.stderr


def test_both_spellings_of_the_rope_settings_are_read(pawl, model):
    def reply(changes):
        edit_config(model, {"rope_parameters": None, "rope_theta": None} | changes)
        result = run(pawl, model, "--max-tokens", "30")
        assert result.returncode == 0, result.stderr
        return result.stdout

    old = reply({"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 3}})
    parameters = {"rope_theta": 50, "rope_type": "linear", "factor": 3}
    assert reply({"rope_scaling": None, "rope_parameters": parameters}) == old
    assert reply({"rope_theta": 50}) != old
