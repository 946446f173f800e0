"""A model that pawl cannot run correctly is refused by name, and never run wrongly."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from command_line import call, edited_model, error_of
from tools.gguf_edit import GgufFile

QWEN2 = Path(__file__).parents[1] / "data" / "models" / "qwen2"


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copytree(QWEN2, tmp_path / "model"))


def run(pawl, model, *flags, status):
    words = ["run", model, "Hi", "--max-tokens", 4, "--temperature", 0, *flags]
    return call(pawl, *words, status=status)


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
        ({"num_key_value_heads": 0}, "num_key_value_heads"),
        ({"num_key_value_heads": 2}, "number of attention heads"),
        ({"head_dim": 512}, "head size is 512"),
        ({"vocab_size": 5}, "vocab_size"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"use_sliding_window": True}, "sliding"),
        ({"rope_scaling": {"type": "longrope", "factor": 4}}, "longrope"),
        ({"rope_scaling": {"type": "yarn", "factor": -4}}, "factor"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "factor"),
        ({"partial_rotary_factor": 0.001}, "rotary"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(pawl, model, changes, named):
    edit_tensors(model, lambda tensors: tensors.pop("lm_head.weight", None))
    edit_config(model, {"tie_word_embeddings": True} | changes)

    result = run(pawl, model, status=1)

    assert named in result.stderr and str(model) in result.stderr


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("qwen3_moe", {"num_experts_per_tok": 13}, "num_experts_per_tok"),
        ("qwen3_moe", {"num_experts_per_tok": 0}, "num_experts_per_tok"),
        ("qwen3_moe", {"num_experts": 13}, "mlp.gate.weight"),
        ("qwen3_moe", {"num_experts": 100000}, "num_experts"),
        ("qwen3_moe", {"moe_intermediate_size": 48}, "48"),
        ("qwen3_moe", {"moe_intermediate_size": 64}, "experts.0."),
        ("granitemoehybrid", {"mamba_n_groups": 4}, "heads"),
        ("granitemoehybrid", {"mamba_n_heads": 24, "mamba_d_head": 8}, "head size is 8"),
        ("granitemoehybrid", {"mamba_d_state": 40}, "state size is 40"),
        ("granitemoehybrid", {"mamba_d_conv": 5}, "mamba_d_conv"),
        ("granitemoehybrid", {"logits_scaling": 0}, "logits_scaling"),
        ("granitemoehybrid", {"time_step_limit": [0.0, 0.1]}, "time_step_limit"),
        ("granitemoehybrid", {"num_local_experts": 0}, "num_local_experts"),
        ("nemotron_h", {"mlp_hidden_act": "gelu"}, "gelu"),
        ("nemotron_h", {"mamba_hidden_act": "relu"}, "relu"),
        ("nemotron_h", {"ssm_state_size": 64}, "in_proj"),
        ("nemotron_h_moe", {"n_group": 2}, "2 groups"),
        ("nemotron_h_latent", {"moe_latent_size": None}, "experts.0."),
        ("lfm2", {"conv_L_cache": 9}, "conv_L_cache"),
    ],
)
def test_so_is_one_of_experts_or_of_a_recurrent_block(
    pawl, tiny_models, tmp_path, name, changes, named
):
    model = edited_model(tiny_models / name, tmp_path, "config.json", **changes)

    message = error_of(pawl, "inspect", model, status=1)

    assert named in message.replace(str(model), "") and str(model) in message


def test_a_missing_expert_is_named(pawl, tiny_models, tmp_path):
    model = shutil.copytree(tiny_models / "qwen3_moe", tmp_path / "model")
    weights, name = model / "model.safetensors", "layers.1.mlp.experts.11.up_proj"
    weights.write_bytes(weights.read_bytes().replace(name.encode(), name.upper().encode()))

    assert name in error_of(pawl, "inspect", model, status=1)


def test_an_unknown_architecture_is_named_beside_all_that_are_known(pawl, tiny_models, tmp_path):
    folder = edited_model(tiny_models / "lfm2", tmp_path, "config.json", model_type="lfm2_moe")
    file = GgufFile(tiny_models / "lfm2.gguf")
    file.architecture = "lfm2moe"
    configs = [json.loads(path.read_text()) for path in tiny_models.glob("*/config.json")]
    in_folders = {config["model_type"] for config in configs}
    in_ggufs = {GgufFile(path).architecture for path in tiny_models.glob("*.gguf")}

    for model, name, known in [
        (folder, "lfm2_moe", in_folders),
        (file.write(tmp_path / "a.gguf"), "lfm2moe", in_ggufs),
    ]:
        refusal, _, listed = error_of(pawl, "inspect", model, status=1).partition("pawl runs ")
        assert f"architecture {name} is not supported" in refusal
        assert known <= set(listed.split(", "))


@pytest.mark.parametrize("name", ["qwen3_5_moe.gguf", "granitemoehybrid"])
def test_a_model_that_does_not_fit_says_what_it_needs_and_what_helps(pawl, tiny_models, name):
    words = ["run", tiny_models / name, "Hi", "--max-tokens", 2, "--draft", "none"]
    words += ["--context", 256, "--chunk", 16]

    message = error_of(pawl, *words, "--memory", "100K", status=1)

    needed = float(re.search(r"the model needs ([\d.]+) MiB", message)[1])
    enough, too_little = (int((needed + error) * 2**20) for error in (0.06, -0.06))
    assert "a larger --memory" in message and "--quant" in message
    call(pawl, *words, "--memory", enough)
    call(pawl, *words, "--memory", too_little, status=1)
    call(pawl, *words, "--memory", too_little, "--quant", "q8_0")


def test_no_option_is_advised_that_could_not_help(pawl, tiny_models):
    def advice(*flags):
        words = ["run", tiny_models / "qwen3_moe", "Hi", "--draft", "none", *flags]
        return error_of(pawl, *words, status=1).strip().partition("; try a larger --memory, ")[2]

    assert advice("--memory", "100K") == "--quant, or a smaller model or file"
    assert advice("--memory", "100K", "--quant", "q4_k") == "or a smaller model or file"
    assert advice("--memory", "4M", "--quant", "q4_k") == "or a smaller --context or --chunk"


def test_a_tensor_that_would_be_ignored_is_named(pawl, model):
    name = "model.layers.1.self_attn.o_proj.bias"
    edit_tensors(model, lambda tensors: tensors.update({name: np.ones(96, np.float16)}))

    result = run(pawl, model, status=1)

    assert name in result.stderr


@pytest.mark.parametrize("flags", [[], ["--quant", "q8_0"], ["--device", "reference"]])
def test_a_nan_in_the_weights_fails_the_request(pawl, model, flags):
    def poison(tensors):
        tensors["model.layers.0.input_layernorm.weight"][5] = np.nan

    edit_tensors(model, poison)

    result = run(pawl, model, *flags, status=1)

    assert "not finite" in result.stderr


def test_both_spellings_of_the_rope_settings_are_read(pawl, model):
    def reply(changes):
        edit_config(model, {"rope_parameters": None, "rope_theta": None} | changes)
        return run(pawl, model, "--max-tokens", 30, status=0).stdout

    old = reply({"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 3}})
    parameters = {"rope_theta": 50, "rope_type": "linear", "factor": 3}
    assert reply({"rope_scaling": None, "rope_parameters": parameters}) == old
    assert reply({"rope_theta": 50}) != old
