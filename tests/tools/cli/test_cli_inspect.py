"""`pawl inspect`, and what each command says of a model that it cannot use."""

import json
import re
import shutil

import gguf
import pytest
from safetensors.numpy import load_file, save_file

from command_line import call, call_json, edited_model, error_of


def test_the_tensors_are_those_that_the_gguf_package_reads(pawl, tiny_models):
    path = tiny_models / "qwen3_5.gguf"
    expected = {
        t.name: (t.tensor_type.name, t.shape.tolist()[::-1], t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    }

    result = call_json(pawl, "inspect", path, "--tensors")

    assert {t["name"]: (t["type"], t["shape"], t["bytes"]) for t in result["tensors"]} == expected
    totals = {}
    for type_name, _, n_bytes in expected.values():
        total = totals.setdefault(type_name, {"tensors": 0, "bytes": 0})
        total["tensors"] += 1
        total["bytes"] += n_bytes
    assert result["checkpoint"] == {"path": str(path), "format": "GGUF", "types": totals}


def test_the_shape_is_the_config_s(pawl, tiny_models):
    folder = tiny_models / "qwen3_5"
    config = json.loads((folder / "config.json").read_text())["text_config"]

    result = call_json(pawl, "inspect", folder)

    assert (result["format"], result["format_version"]) == ("inspect", 1)
    expected = {
        "family": "qwen3_5",
        "layers": config["num_hidden_layers"],
        "recurrent_layers": config["layer_types"].count("linear_attention"),
        "width": config["hidden_size"],
        "vocab_size": config["vocab_size"],
        "trained_context": config["max_position_embeddings"],
        "has_chat_template": True,
    }
    assert {key: result["model"][key] for key in expected} == expected
    assert result["memory"]["state_bytes_per_sequence"] > 0


def test_it_foretells_the_start_up_report(pawl, tiny_models):
    words = [tiny_models / "llama", "--quant", "q8_0", "--memory", "512M", "--context", 256]

    foretold = call(pawl, "inspect", *words).stdout.splitlines()[:4]

    report = call(pawl, "run", *words, "hi", "--max-tokens", 1).stderr.splitlines()[:4]
    assert [f"pawl: {line}" for line in foretold] == report


def test_the_text_lists_types_and_on_request_tensors(pawl, tiny_models):
    folder = tiny_models / "qwen2"
    tensors = load_file(folder / "model.safetensors")

    text = call(pawl, "inspect", folder, "--tensors").stdout

    assert re.search(rf"^  F16 +{len(tensors)} ", text, re.MULTILINE)
    assert all(f" {name} {list(array.shape)}\n" in text for name, array in tensors.items())
    assert "model.norm.weight" not in call(pawl, "inspect", folder).stdout


@pytest.fixture(params=["inspect", "run", "perplexity", "bench model"])
def refusal(request, pawl):
    """The error message of one of the commands on a model."""
    command = request.param.split()
    rest = ["-"] if request.param == "perplexity" else []
    offline = {"HF_HUB_OFFLINE": "1"}
    return lambda model: error_of(pawl, *command, model, *rest, stdin=b"hi", env=offline, status=1)


def test_a_missing_model_is_named(refusal, tmp_path):
    assert str(tmp_path / "none.gguf") in refusal(tmp_path / "none.gguf")


@pytest.mark.parametrize("n_bytes", [0, 1000, -1000])
def test_a_truncated_gguf_is_named(refusal, tiny_models, tmp_path, n_bytes):
    path = tmp_path / "cut.gguf"
    path.write_bytes((tiny_models / "qwen2.gguf").read_bytes()[:n_bytes])

    assert str(path) in refusal(path)


def test_a_truncated_shard_is_named(refusal, tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "llama", tmp_path / "cut")
    shard = folder / "model-00002-of-00003.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1000])

    assert str(shard) in refusal(folder)


def test_an_unsupported_architecture_is_named(refusal, tiny_models, tmp_path):
    other = {"model_type": "abacus", "architectures": ["AbacusForCausalLM"]}

    message = refusal(edited_model(tiny_models / "qwen2", tmp_path, "config.json", **other))

    assert "abacus" in message.lower()


@pytest.mark.parametrize("fault", ["missing", "shape", "type"])
def test_a_wrong_tensor_is_named(refusal, tiny_models, tmp_path, fault):
    folder = shutil.copytree(tiny_models / "qwen2", tmp_path / "wrong")
    name = "model.layers.1.mlp.up_proj.weight"
    tensors = load_file(folder / "model.safetensors")
    right = tensors.pop(name)
    if fault != "missing":
        tensors[name] = right[:-1] if fault == "shape" else right.astype("int16")
    save_file(tensors, folder / "model.safetensors")

    assert name in refusal(folder)
