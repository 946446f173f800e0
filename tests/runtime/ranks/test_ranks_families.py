"""Every kind of block and of weight, cut into shards and into stages, against one device."""

import functools

import numpy as np
import pytest

from serving import trace_lines, wait_until
from splits import Device, Split, model, tokens

# In logprobs, which have a standard deviation near 1. Shards add a row's terms in another order.
# That alone moves the last bits of an f32, but now and then it tips a later, coarser rounding.
TOLERANCES = {
    "reference": 2e-5,  # none, with its cache in f32
    "cpu": 1e-3,  # of keys and values to F16
    "cuda": 1e-2,  # of a matmul's input to F16 as well
    "cpu, integers": 0.2,  # of a matmul's input to 8 bits, for weights that are integers or NVFP4
}

# The most shards and stages, up to 4, that each tiny model allows.
TINY = {
    "llama": (4, 2),
    "qwen2": (3, 2),
    "qwen3": (4, 2),
    "qwen3_5": (2, 4),
    "qwen3_moe": (2, 2),
    "qwen3_5_moe": (2, 2),
    "granitemoehybrid": (3, 3),
    "granite_dense": (3, 2),
    "nemotron_h": (2, 4),
    "nemotron_h_moe": (1, 4),
    "nemotron_h_latent": (1, 4),
    "lfm2": (3, 3),
}
GENERATED = ["hybrid", "two_groups", "eight_groups", "biased", "scaled", "every_type.gguf"]


def case(*values, is_quick=False):
    marks = [] if is_quick else [pytest.mark.long]
    return pytest.param(*values, marks=marks, id="-".join(str(v) for v in values if v))


def shard_cases():
    for name, (n_shards, _) in TINY.items():
        if n_shards > 1:
            yield case("cpu", f"{name}.gguf", n_shards, "", is_quick=True)
            yield case("cuda", name, n_shards, "")
    for name in GENERATED:
        yield case("cpu", name, 4, "", is_quick=name in ("hybrid", "two_groups", "eight_groups"))
        yield case("cuda", name, 4, "")
    yield case("cpu", "hybrid", 2, "")
    yield case("cuda", "hybrid", 2, "")
    yield case("cpu", "qwen3_5", 2, "")  # whose value heads are in another order than in GGUF
    yield case("cpu", "qwen3_5-fused.gguf", 2, "")
    yield case("cpu", "two_groups", 2, "")
    for device in ("cpu", "cuda", "reference"):
        yield case(device, "qwen3_5_moe", 2, "q8_0")
        yield case(device, "hybrid", 2, "q4_k")
    # The CPU's tolerance for these weights is wide, so the reference shows that the cuts are right.
    yield case("reference", "scaled", 4, "", is_quick=True)
    yield case("reference", "every_type.gguf", 2, "", is_quick=True)
    yield case("reference", "two_groups", 4, "")


def stage_cases():
    for name, (_, n_stages) in TINY.items():
        yield case("cpu", f"{name}.gguf", n_stages, is_quick=n_stages > 2)
        yield case("cuda", name, n_stages)
    yield case("cpu", "every_type.gguf", 4)
    yield case("reference", "hybrid", 2)


def text_for(name, n_tokens):
    """On a tiny model's own text, no rounding changes a router's choice."""
    path = model(name.removesuffix(".gguf") + ".logits")
    if not path.exists():
        return tokens(n_tokens)
    return np.fromfile(path, "<i4", n_tokens, offset=8).tolist()


@functools.cache
def scores(device, name, split, *flags):
    """For each token, its logprob and the five best."""
    prompt = text_for(name, 70 if device.name == "cpu" else 20)
    body = {"prompt": prompt, "echo": True, "logprobs": 5, "max_tokens": 0}
    with device.serve(name, split, "--draft", "none", "--trace", *flags) as server:
        found = server.post("/v1/completions", body)["choices"][0]["logprobs"]
        wait_until(lambda: trace_lines(server.log()), "the request is logged")
        assert split.took_part(trace_lines(server.log())[0])
    rows = zip(found["token_logprobs"][1:], found["top_logprobs"][1:], strict=True)
    return np.array([[own, *sorted(best.values())[-5:]] for own, best in rows])


@pytest.mark.parametrize(("device_name", "name", "n_shards", "quant"), list(shard_cases()))
def test_shards_give_one_device_s_logprobs_but_for_rounding(
    request, device_name, name, n_shards, quant
):
    device = Device.named(request, device_name)
    flags = ["--quant", quant] if quant else []
    flags += ["--kv-type", "f32"] if device_name == "reference" else []
    has_integers = device_name == "cpu" and (quant or name in ("scaled", "every_type.gguf"))

    whole, shared = (scores(device, name, Split(n), *flags) for n in (1, n_shards))

    distance = np.abs(shared - whole).max()
    print(f"largest distance {distance:.1e}")  # for pytest -rP
    assert distance <= TOLERANCES["cpu, integers" if has_integers else device_name]


@pytest.mark.parametrize(("device_name", "name", "n_stages"), list(stage_cases()))
def test_stages_give_one_device_s_bits(request, device_name, name, n_stages):
    device = Device.named(request, device_name)

    whole, staged = (scores(device, name, Split(1, n)) for n in (1, n_stages))

    np.testing.assert_array_equal(staged, whole)
