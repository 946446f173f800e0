"""A mixture of experts in FP8 or NVFP4, laid out as published, against its dequantised self."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
import safetensors

from command_line import call, call_json
from weight_files import write_safetensors

CODES = np.arange(127)
E4M3 = np.where(CODES < 8, CODES, (8 + CODES % 8) * 2.0 ** (CODES // 8 - 1)) / 512
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def nearest(values, magnitudes, sign_bit):
    """The codes, and what they stand for."""
    index = np.searchsorted((magnitudes[1:] + magnitudes[:-1]) / 2, abs(values))
    return np.uint8(index + sign_bit * (values < 0)), np.copysign(magnitudes[index], values)


def entry(dtype, array):
    return dtype, array.shape, array.tobytes()


def as_fp8(name, weights):
    n_rows, n_cols = weights.shape
    padded = np.pad(abs(weights), [(0, -n_rows % 128), (0, -n_cols % 128)])
    scales = padded.reshape(len(padded) // 128, 128, -1, 128).max((1, 3)) / np.float32(448)
    spread = scales.repeat(128, 0).repeat(128, 1)[:n_rows, :n_cols]
    codes, values = nearest(weights / spread, E4M3, 128)
    stored = {name: entry("F8_E4M3", codes), f"{name}_scale_inv": entry("F32", scales)}
    return stored, values * spread


def as_nvfp4(name, weights):
    overall = abs(weights).max() / np.float32(6 * 448)
    peaks = abs(weights).reshape(len(weights), -1, 16).max(2)
    factor_codes, factors = nearest(peaks / 6 / overall, E4M3, 128)
    spread = factors.repeat(16, 1) * overall
    codes, values = nearest(weights / spread, E2M1, 8)
    stored = {
        name: entry("U8", codes[:, ::2] | codes[:, 1::2] << 4),
        f"{name}_scale": entry("F8_E4M3", factor_codes),
        f"{name}_scale_2": entry("F32", overall),
        name.replace(".weight", ".input_scale"): entry("F32", overall),
    }
    return stored, values * spread


def with_single_experts(folder):
    for name, t in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        raw = np.frombuffer(t["data"], np.uint8)
        values = gguf.dequantize(raw, gguf.GGMLQuantizationType[t["dtype"]]).reshape(t["shape"])
        scope, _, last = name.rpartition(".")
        if not scope.endswith(".experts"):
            yield name, values
            continue
        kinds = last.split("_")[:-1]
        for expert, matrix in enumerate(values):
            for kind, part in zip(kinds, np.split(matrix, len(kinds)), strict=True):
                yield f"{scope}.{expert}.{kind}_proj.weight", part


@pytest.mark.parametrize(
    ("for_ffn", "method"), [(as_fp8, "fp8"), (as_nvfp4, "modelopt")], ids=["fp8", "mixed"]
)
def test_it_scores_a_text_as_its_dequantised_self(pawl, tiny_models, tmp_path, for_ffn, method):
    source, quantised, plain = tiny_models / "qwen3_5_moe", {}, {}
    for name, weights in with_single_experts(source):
        stored, values = {name: entry("F32", weights)}, weights
        if re.search(r"_(proj|qkv|z)\.weight", name) and "visual" not in name:
            stored, values = (for_ffn if ".mlp." in name else as_fp8)(name, weights)
        quantised |= stored
        plain[name] = entry("F32", np.float32(values))
    config = json.loads((source / "config.json").read_text())
    model = write_safetensors(
        shutil.copytree(source, tmp_path / "quantised"),
        quantised,
        config | {"quantization_config": {"quant_method": method}},
    )
    twin = write_safetensors(shutil.copytree(source, tmp_path / "plain"), plain, config)

    def score(folder):
        flags = ["--window", 32, "--windows", 1, "--device", "reference", "--kv-type", "f32"]
        return call_json(pawl, "perplexity", folder, __file__, *flags)["perplexity"]

    def reply(draft):
        flags = ["--temperature", 0, "--max-tokens", 8, "--draft", draft, "--device", "cpu"]
        return call(pawl, "run", model, "Hi", *flags).stdout

    assert score(model) == pytest.approx(score(twin), rel=1e-5)
    assert score(model) != pytest.approx(score(source), rel=1e-4)
    assert reply("mtp") == reply("none")
