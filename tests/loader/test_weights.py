"""Files written by the gguf and safetensors packages must give the values that they give."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Type

from weight_files import Loader, write_gguf

ROWS, COLS = 16, 768
BITS = {"F32": 32, "F16": 16, "BF16": 16, "Q8_0": 8, "Q4_0": 4, "Q4_1": 4, "Q5_0": 5, "Q5_1": 5}
BITS |= {"Q4_K": 4, "Q5_K": 5, "Q6_K": 6, "Q2_K": 2}
BITS |= dict.fromkeys(["Q3_K", "IQ4_NL", "IQ4_XS", "IQ3_S", "NVFP4"], 4)


@pytest.fixture
def loader(driver):
    return Loader(driver("weights"))


def random_blocks(kind, n_cols=COLS):
    block_cols, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    shape = (ROWS, n_cols // block_cols * block_bytes)
    return np.random.default_rng(kind.value).integers(0, 256, shape, np.uint8)


def normal(shape, deviation=0.02):
    return np.random.default_rng(0).normal(0, deviation, shape).astype(np.float32)


def rms(x):
    return np.sqrt(np.mean(np.square(x, dtype=np.float64)))


def through(kind, weights):
    return gguf.dequantize(gguf.quantize(weights, kind), kind)


@pytest.mark.parametrize("name", BITS)
def test_a_gguf_type_decodes_to_exactly_the_packages_values(loader, tmp_path, name):
    data = random_blocks(Type[name])
    with np.errstate(invalid="ignore"):  # random scales include infinities and NaNs
        expected = gguf.dequantize(data, Type[name])

    values, bits = loader.matrix(write_gguf(tmp_path, data, Type[name]), "w", (ROWS, COLS))

    assert np.isfinite(expected).mean() > 0.8
    np.testing.assert_array_equal(values, expected)
    assert bits == BITS[name]


def test_iq3_s_has_every_entry_of_the_packages_grid(loader, tmp_path):
    blocks = np.zeros((8, 110), np.uint8)
    blocks[:, :2] = np.float16([1]).view(np.uint8)
    blocks[:, 2:66] = np.arange(512).reshape(8, 64) % 256
    blocks[4:, 66:74] = 0xFF
    expected = gguf.dequantize(blocks, Type.IQ3_S)

    values, _ = loader.matrix(write_gguf(tmp_path, blocks, Type.IQ3_S), "w", (8, 256))

    assert len(np.unique(expected.reshape(-1, 4), axis=0)) == 512
    np.testing.assert_array_equal(values, expected)


# Q8_1 and Q8_K are types of activations, which no file holds.
@pytest.mark.parametrize("name", sorted({t.name for t in Type} - {*BITS, "Q8_1", "Q8_K"}))
def test_another_gguf_type_is_listed_and_refused_by_name(loader, tmp_path, name):
    data = random_blocks(Type[name])
    path = write_gguf(tmp_path, data, Type[name])

    assert loader.tensors(path)["w"] == (name, data.size, [ROWS, COLS])
    message = loader.refusal(path, "w", ROWS, COLS, "none")
    assert f"{path}: tensor w is stored as {name}," in message
    assert ", ".join(BITS) in message


@pytest.mark.parametrize("alignment", [8, 4096])
def test_a_gguf_file_may_choose_its_alignment(loader, tmp_path, alignment):
    weights = normal((3, 5))
    path = write_gguf(tmp_path, weights, alignment=alignment)
    np.testing.assert_array_equal(loader.matrix(path, "w", (3, 5))[0], weights)


def test_interleaved_heads_are_put_back_in_order(loader, tmp_path):
    weights = normal((24, 32))
    stored = weights.reshape(3, 2, 4, 32).swapaxes(1, 2).reshape(24, 32)
    values, _ = loader.matrix(write_gguf(tmp_path, stored), "w", (24, 32), head=8)
    np.testing.assert_array_equal(values, weights)


def test_shapes_are_compared_without_their_ones(loader, tmp_path):
    path = write_gguf(tmp_path, normal((6, 1, 4)))

    np.testing.assert_array_equal(loader.matrix(path, "w", (6, 4))[0], normal((6, 4)))
    for shape in [(4, 6), (1, 24), (6, 1), (1, 4), (1, 1)]:
        assert "tensor w has shape [6, 1, 4]" in loader.refusal(path, "w", *shape, "none")
    assert "tensor v is missing" in loader.refusal(path, "v", 6, 4, "none")


def test_a_stack_is_read_as_its_matrices_one_after_another(loader, tmp_path):
    weights = normal((3, 5, 32))
    path = write_gguf(tmp_path, weights)

    np.testing.assert_array_equal(loader.matrix(path, "w", (3, 5, 32))[0], weights)
    assert "[3, 5, 32], but the model's configuration needs [5, 3, 32]" in loader.refusal(
        path, "w", "5x3", 32, "none"
    )
    assert "needs [15, 32]" in loader.refusal(path, "w", 15, 32, "none")
    assert "too many" in loader.refusal(path, "w", "65536x65536", 32, "none")


@pytest.mark.parametrize("opened", ["", "part-1.safetensors"])
def test_shards_from_the_safetensors_package_are_read(loader, tmp_path, opened):
    shards = [
        {"a": normal((5, 7)), "flags": np.ones((2, 3), bool), "empty": normal((0, 4))},
        {"b": normal((3, 9)).astype(np.float16), "scalar": np.array(2.5, np.float32)},
    ]
    index = {}
    for i, shard in enumerate(shards):
        safetensors.numpy.save_file(shard, tmp_path / f"part-{i}.safetensors", {"format": "pt"})
        index |= dict.fromkeys(shard, f"part-{i}.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    (tmp_path / "config.json").write_text("{}")
    path = tmp_path / opened

    assert loader.tensors(path) == {
        "a": ("F32", 140, [5, 7]),
        "b": ("F16", 54, [3, 9]),
        "empty": ("F32", 0, [0, 4]),
        "flags": ("BOOL", 6, [2, 3]),
        "scalar": ("F32", 4, []),
    }
    np.testing.assert_array_equal(loader.matrix(path, "a", (5, 7))[0], shards[0]["a"])
    np.testing.assert_array_equal(loader.matrix(path, "b", (3, 9))[0], shards[1]["b"])
    assert loader.matrix(path, "scalar", (1, 1))[0] == 2.5
    assert "stored as BOOL" in loader.refusal(path, "flags", 2, 3, "none")


def test_bf16_is_the_same_in_safetensors_and_in_llama_cpps_conversion(loader, tiny_models):
    reader = gguf.GGUFReader(tiny_models / "llama.gguf")
    tensor = next(t for t in reader.tensors if t.name == "blk.0.ffn_down.weight")
    expected = gguf.dequantize(tensor.data, tensor.tensor_type)

    name = "model.layers.0.mlp.down_proj.weight"
    values, bits = loader.matrix(tiny_models / "llama", name, expected.shape)

    np.testing.assert_array_equal(values, expected)
    assert bits == 16


@pytest.mark.parametrize(
    ("stored", "n_cols", "quant", "bits"),
    [
        ("BF16", 256, "q8_0", 8),
        ("BF16", 256, "q4_k", 4),
        ("BF16", 288, "q4_k", 8),
        ("BF16", 48, "q4_k", 16),
        ("Q8_0", 256, "q4_k", 4),
        ("Q6_K", 256, "q4_k", 4),
        ("Q6_K", 256, "q8_0", 6),
        ("Q5_0", 288, "q4_k", 5),
        ("Q2_K", 256, "q4_k", 2),
        ("NVFP4", 256, "q8_0", 4),
    ],
)
def test_quantising_only_shrinks(loader, tmp_path, stored, n_cols, quant, bits):
    path = write_gguf(tmp_path, random_blocks(Type[stored], n_cols), Type[stored])
    assert loader.matrix(path, "w", (ROWS, n_cols), quant)[1] == bits


@pytest.mark.parametrize("deviation", [1e-3, 0.02, 300])
def test_q8_0_is_as_close_as_the_gguf_packages(loader, tmp_path, deviation):
    weights = normal((256, 1024), deviation)
    values, _ = loader.matrix(write_gguf(tmp_path, weights), "w", weights.shape, "q8_0")
    # The two round the scale differently, which moves the error by a few parts in a thousand.
    assert rms(values - weights) < 1.005 * rms(through(Type.Q8_0, weights) - weights)


@pytest.mark.parametrize("deviation", [1e-3, 0.02, 300])
def test_q4_k_beats_rounding_between_the_extremes(loader, tmp_path, deviation):
    weights = normal((256, 1024), deviation)
    values, _ = loader.matrix(write_gguf(tmp_path, weights), "w", weights.shape, "q4_k")
    # Q4_1 does no search. On these weights llama.cpp's Q4_K has 0.913 to 0.916 of its error.
    assert rms(values - weights) < 0.912 * rms(through(Type.Q4_1, weights) - weights)


@pytest.mark.parametrize("quant", ["q8_0", "q4_k"])
def test_flat_and_tiny_rows_survive_quantising(loader, tmp_path, quant):
    weights = np.float32([[0], [0.37], [-5], [1e-42], [2e5]]).repeat(256, axis=1)
    weights = np.vstack([weights, normal((1, 256), 1e-25)])
    values, _ = loader.matrix(write_gguf(tmp_path, weights), "w", weights.shape, quant)
    np.testing.assert_allclose(values, weights, rtol=0.005, atol=1e-20)


@pytest.mark.parametrize(("quant", "block"), [("q8_0", 32), ("q4_k", 256)])
def test_a_weight_out_of_range_turns_its_block_to_nan(loader, tmp_path, quant, block):
    weights = normal((4, 512))
    weights[:, 7] = [np.nan, np.inf, -np.inf, 3e38]
    values, _ = loader.matrix(write_gguf(tmp_path, weights), "w", weights.shape, quant)
    assert np.isnan(values[:, :block]).all()
    np.testing.assert_allclose(values[:, block:], weights[:, block:], atol=0.01)
