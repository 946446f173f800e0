"""FP8 and NVFP4 weights, whose scales are tensors of their own."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from gguf import GGMLQuantizationType as Type

from command_line import call, call_json, edited_model, error_of
from weight_files import Loader, write_gguf, write_safetensors

QUANTIZED = Path(__file__).parents[1] / "data" / "quantized"
MODELS = ["fp8", "nvfp4", "modelopt"]
ONE = 0x38  # in E4M3


@pytest.fixture
def loader(driver):
    return Loader(driver("weights"))


def stored(model):
    tensors = safetensors.deserialize((QUANTIZED / model / "model.safetensors").read_bytes())
    return {name: (t["dtype"], t["shape"], t["data"]) for name, t in tensors}


def f32(values):
    return "F32", np.shape(values), np.float32(values).tobytes()


def filled(dtype, shape, byte=ONE):
    return dtype, shape, bytes([byte]) * int(np.prod(shape))


FP8 = {"x.weight": filled("F8_E4M3", (4, 256))}
NVFP4 = {"x.weight": filled("U8", (4, 128)), "x.weight_scale": filled("F8_E4M3", (4, 16))}


def expect_the_producers_rows(loader, folder, model):
    with safetensors.safe_open(QUANTIZED / f"{model}.rows", "numpy") as file:
        step = int(file.metadata()["row_step"])
    expected = safetensors.numpy.load_file(QUANTIZED / f"{model}.rows")
    listed = {name.removesuffix("_packed"): t for name, t in loader.tensors(folder).items()}
    assert len(expected) >= 7
    for name, rows in expected.items():
        kind, _, shape = listed[name]
        values, bits = loader.matrix(folder, name, shape)
        assert bits == {"F8_E4M3": 8, "NVFP4": 4}[kind]
        # NVFP4 has three factors, which the producers multiply in another order.
        np.testing.assert_allclose(values[::step], rows, rtol=2**-22 if bits == 4 else 0)


@pytest.mark.parametrize("model", MODELS)
def test_weights_are_what_their_producer_dequantises(loader, model):
    expect_the_producers_rows(loader, QUANTIZED / model, model)


@pytest.mark.parametrize(
    ("name", "gguf_name", "kind", "head"),
    [("self_attn.q_proj", "attn_q", "F8_E4M3", 64), ("mlp.down_proj", "ffn_down", "NVFP4", 0)],
)
def test_llama_cpps_conversion_has_the_same_weights(loader, name, gguf_name, kind, head):
    path, gguf_name = QUANTIZED / "modelopt.gguf", f"blk.0.{gguf_name}.weight"
    stored_as, _, shape = loader.tensors(path)[gguf_name]
    expected, _ = loader.matrix(QUANTIZED / "modelopt", f"model.layers.0.{name}.weight", shape)

    values, _ = loader.matrix(path, gguf_name, shape, head=head)

    assert stored_as == kind
    np.testing.assert_array_equal(values, expected)


def test_qwens_name_for_the_scales_multiplies_too(loader, tmp_path):
    tensors = {n.replace("weight_scale", "weight_scale_inv"): t for n, t in stored("fp8").items()}
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    folder = write_safetensors(tmp_path, tensors, {"quantization_config": scheme})
    expect_the_producers_rows(loader, folder, "fp8")


@pytest.mark.parametrize(
    ("shape", "scale_shape", "rows_each", "cols_each"),
    [
        ((2, 256), (2, 1), 1, 256),
        ((2, 256), (2,), 1, 256),
        ((2, 256), (1, 2), 128, 128),
        ((3, 288), (3, 3), 1, 128),
        ((130, 288), (2, 1, 3, 1), 128, 128),
        ((3, 130, 288), (3, 2, 3), 128, 128),
        ((3, 5, 32), (3,), 5, 32),
        ((3, 5, 32), (3, 5, 1), 1, 32),
    ],
)
def test_the_shape_of_the_scales_says_what_each_serves(
    loader, tmp_path, shape, scale_shape, rows_each, cols_each
):
    *outer, n_rows, n_cols = shape
    scales = np.arange(1, np.prod(scale_shape) + 1).reshape(scale_shape)
    name, scale_name = ("e.up", "e.up_scale_inv") if outer else ("x.weight", "x.weight_scale")
    write_safetensors(tmp_path, {name: filled("F8_E4M3", shape), scale_name: f32(scales)})

    values, _ = loader.matrix(tmp_path, name, shape)

    grid = scales.reshape(*outer, -(-n_rows // rows_each), -1)
    expected = grid.repeat(rows_each, -2).repeat(cols_each, -1)[..., :n_rows, :n_cols]
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("scales", [None, [0.3], [0.3, 5, 0.001]])
def test_each_nvfp4_expert_in_a_gguf_file_has_its_scale(loader, tmp_path, scales):
    blocks = np.random.default_rng(0).integers(0, 255, (3, 4, 72), np.uint8)
    others = {"e.scale": np.float32(scales)} if scales else {}
    path = write_gguf(tmp_path, blocks, Type.NVFP4, name="e.weight", others=others)

    values, _ = loader.matrix(path, "e.weight", (3, 4, 128))

    expected = gguf.dequantize(blocks, Type.NVFP4) * np.float32(scales or 1).reshape(-1, 1, 1)
    np.testing.assert_allclose(values, expected, rtol=2**-22)


def test_fp8_is_quantised_further_with_its_scales(loader, tmp_path):
    write_safetensors(tmp_path, FP8 | {"x.weight_scale": f32([[0.5], [2], [3], [-7]])})

    values, bits = loader.matrix(tmp_path, "x.weight", (4, 256), "q4_k")

    assert bits == 4
    np.testing.assert_allclose(values, np.float32([[0.5], [2], [3], [-7]]).repeat(256, 1), 0.005)


@pytest.mark.parametrize("nan", [0x7F, 0xFF])
def test_a_nan_in_e4m3_stays_one(loader, tmp_path, nan):
    def with_nan(n):
        return "F8_E4M3", (2, n), bytes([ONE] * (2 * n - 1) + [nan])

    tensors = {"a.weight": with_nan(160), "a.weight_scale": f32(1)}
    tensors |= {"b.weight": filled("U8", (2, 80), 0x22), "b.weight_scale": with_nan(10)}
    write_safetensors(tmp_path, tensors | {"b.weight_scale_2": f32(1)})

    for name in ("a.weight", "b.weight"):
        values, _ = loader.matrix(tmp_path, name, (2, 160))
        assert (values[0] == 1).all() and np.isnan(values[1, -1])


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (FP8, "F8_E4M3 tensor x.weight has no weight_scale or weight_scale_inv"),
        (FP8 | {"x.weight_scale": f32(np.ones((1, 4)))}, "[1, 4], which does not suit"),
        (FP8 | {"x.weight_scale": f32(np.ones((2, 2)))}, "[2, 2], which does not suit"),
        (FP8 | {"x.weight_scale": f32(np.ones(0))}, "[0], which does not suit"),
        (FP8 | {"x.weight_scale": filled("F8_E8M0", (1, 2))}, "stored as F8_E8M0"),
        ({"x.weight": filled("F8_E5M2", (4, 256))}, "stored as F8_E5M2"),
        ({"x.weight": f32(np.ones((4, 256))), "x.weight_scale": f32(2)}, "only to F8_E4M3 and"),
        (NVFP4, "has no weight_scale_2 or weight_global_scale"),
        (NVFP4 | {"x.weight_scale_2": f32(np.ones(4))}, "does not suit NVFP4 weights"),
        (NVFP4 | {"x.weight_scale": filled("F8_E4M3", (4, 8))}, "stored as U8"),
        (NVFP4 | {"x.weight_scale": filled("F8_E4M3", (16, 4))}, "stored as U8"),
        (NVFP4 | {"x.weight": ("U8", (4, 128), b"short")}, "stored as U8"),
    ],
)
def test_scales_that_cannot_be_applied_are_refused(loader, tmp_path, tensors, words):
    message = loader.refusal(write_safetensors(tmp_path, tensors), "x.weight", 4, 256, "none")
    assert words in message and str(tmp_path) in message


def test_rows_must_be_a_multiple_of_32(loader, tmp_path):
    write_safetensors(tmp_path, {"x.weight": filled("F8_E4M3", (2, 48)), "x.weight_scale": f32(1)})
    assert "rows of 48" in loader.refusal(tmp_path, "x.weight", 2, 48, "none")


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights}}}


@pytest.mark.parametrize(
    ("scheme", "named"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"group_size": 64, "bits": 4}, "MLX"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "fp8 (e5m2)"),
        ({"quant_method": "fp8", "weight_block_size": [96, 96]}, "blocks of another size"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "ModelOpt (NVFP4_AWQ)"),
        (compressed(type="int", num_bits=4, group_size=128), "4-bit int in groups of 128"),
        (compressed(type="int", num_bits=8), "(8-bit int)"),
        (compressed(type="float", num_bits=4, group_size=32), "4-bit float in groups of 32"),
        (compressed(type="float", num_bits=8, block_structure=[128, 96]), "another size"),
        (compressed() | {"transform_config": {"config_groups": {}}}, "rotated"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
    ],
)
def test_another_method_is_refused_by_name(loader, tmp_path, scheme, named):
    message = loader.refusal(write_safetensors(tmp_path, FP8, {"quantization_config": scheme}))
    assert named in message and "it reads NVFP4, and FP8" in message


def test_modelopts_own_file_names_its_method(pawl, tmp_path):
    layers = {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "W4A8_AWQ"}}
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    source = QUANTIZED / "modelopt"
    model = edited_model(source, tmp_path, "hf_quant_config.json", quantization=settings)
    assert "ModelOpt (W4A8_AWQ)" in error_of(pawl, "inspect", model, status=1)


def test_inspect_shows_nvfp4_with_its_true_shape(pawl):
    report = call_json(pawl, "inspect", QUANTIZED / "nvfp4", "--tensors")
    head = {"name": "lm_head.weight_packed", "type": "NVFP4", "shape": [388, 192], "bytes": 37248}
    assert head in report["tensors"]


@pytest.mark.parametrize("model", MODELS)
def test_any_allocation_may_fail(driver, model):
    assert int(call(driver("starved"), QUANTIZED / model).stdout) > 10
