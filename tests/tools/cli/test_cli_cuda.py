"""The command line on a simulated GPU, and on machines whose GPU cannot be used."""

import json
import re
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from command_line import LONG_TIMEOUT_S, call, call_json, error_of

SMALL = ["--context", 64, "--max-batch", 2, "--chunk", 16]
GREEDY = ["hi", "--raw", "--temperature", 0, "--max-tokens", 4, *SMALL]


@pytest.fixture
def model(tiny_models):
    return tiny_models / "qwen2"


@pytest.fixture(
    params=[
        (None, r"there is no NVIDIA driver \(.*libcuda\.so\.1.*\)"),
        (
            {"GPUSIM_DRIVER_VERSION": "11040"},
            r"the NVIDIA driver supports CUDA 11\.4, but this build needs \d+\.0 or later; .*",
        ),
        ({"GPUSIM_DEVICES": "0"}, "the NVIDIA driver finds no GPU"),
        (
            {"GPUSIM_CAPABILITY": "7.5"},
            r"GPU 0 \(.+\) has compute capability 7\.5, but pawl needs 8\.0 or later",
        ),
    ],
    ids=["no driver", "old driver", "no GPU", "old GPU"],
)
def unusable(request, gpusim, tmp_path):
    """A machine's environment, and the pattern of what is wrong with it."""
    variables, problem = request.param
    if variables is None:
        (tmp_path / "libcuda.so.1").touch()  # hides the driver, if this machine has one
        variables = {"LD_LIBRARY_PATH": str(tmp_path)}
    return gpusim | variables, problem


def test_cuda_never_falls_back_and_says_why_in_one_line(pawl, model, unusable):
    env, problem = unusable

    for words in (["run", model, "hi"], ["serve", model, "--port", 0], ["bench", "gpu"]):
        result = call(pawl, *words, "--device", "cuda", env=env, status=1)

        assert result.stdout == ""
        assert re.fullmatch(f"pawl: error: {problem}\n", result.stderr)


def test_auto_then_takes_the_processor_and_says_why(pawl, model, unusable):
    env, problem = unusable

    report = call(pawl, "run", model, *GREEDY, env=env).stderr

    assert re.search(f"^pawl: device   cpu .*; auto took it because {problem}$", report, re.M)


def test_the_doctor_describes_a_machine_whose_gpu_cannot_be_used(pawl, unusable):
    env, problem = unusable

    result = call(pawl, "doctor", "--device", "cuda", env=env, status=1)

    assert re.search(f"^cuda     not usable: {problem}$", result.stdout, re.M)
    assert "auto     takes cpu" in result.stdout


def test_auto_takes_a_gpu_and_says_so(pawl, model, gpusim):
    result = call(pawl, "run", model, *GREEDY, env=gpusim)

    assert re.search("device   cuda .*; auto took it because it is the first usable", result.stderr)
    on_cpu = call(pawl, "run", model, *GREEDY, "--device", "cpu", env=gpusim)
    assert result.stdout == on_cpu.stdout
    assert "auto took" not in on_cpu.stderr


def test_a_gpu_is_named_by_its_number(pawl, model, gpusim):
    env = gpusim | {"GPUSIM_DEVICES": "2"}
    words = ["inspect", model, "--device"]

    engine = call_json(pawl, *words, "cuda:1", env=env)["engine"]

    assert (engine["device"], engine["device_reason"]) == ("cuda", None)
    assert engine["device_detail"].startswith("GPU 1: ")
    assert "finds 2 GPUs" in error_of(pawl, *words, "cuda:2", env=env, status=1)
    assert "not cuda:one" in error_of(pawl, *words, "cuda:one", env=env, status=2)


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_model_too_large_for_the_gpu_is_refused_with_the_numbers(pawl, gpusim, device):
    words = ["bench", "model", "--synthetic", "qwen3.5-9b", "--quant", "q8_0", "--device", device]

    result = call(pawl, *words, env=gpusim | {"GPUSIM_MEMORY": str(4 << 30)}, status=1)

    size = r"([\d.]+) GiB"
    line = (
        rf"pawl: error: the model needs {size} \(weights {size}.* "
        rf"the GPU can give {size}; try --tensor-parallel on more GPUs, --device cpu, .*\n"
    )
    needed, weights, free = map(float, re.fullmatch(line, result.stderr).groups())
    assert needed > weights == pytest.approx(8.95e9 * 8.5 / 8 / 2**30, rel=0.01)
    assert 3 < free <= 4


def test_a_budget_beyond_the_gpu_is_refused_with_the_numbers(pawl, model, gpusim):
    env = gpusim | {"GPUSIM_MEMORY": str(4 << 30)}

    message = error_of(pawl, "run", model, "hi", "--memory", "6G", env=env, status=1)

    assert re.fullmatch(r"--memory is 6.00 GiB, but the GPU has only [\d.]+ GiB to give", message)


@pytest.mark.parametrize("function", ["cuMemAlloc", "cuModuleLoadData", "cuGraphLaunch"])
def test_a_cuda_error_ends_a_run_with_its_name(pawl, model, gpusim, function):
    env = gpusim | {"GPUSIM_FAIL": f"{function}:1"}

    result = call(pawl, "run", model, *GREEDY, env=env, status=1)

    assert re.search(f"^pawl: error: .*{function}: CUDA_ERROR_", result.stderr, re.M)


def test_the_doctor_names_the_op_where_a_model_overflows_the_gpu(pawl, model, gpusim, tmp_path):
    """The reference's activations are F32, and the GPU's F16 cannot hold this one."""
    model = shutil.copytree(model, tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    gain = "model.layers.1.post_attention_layernorm.weight"
    tensors[gain] = tensors[gain].astype("float32")
    tensors[gain][5] = 1e9
    save_file(tensors, model / "model.safetensors")

    words = ["doctor", model, "--device", "cuda"]
    result = call(pawl, *words, env=gpusim, status=1, timeout_s=LONG_TIMEOUT_S)

    assert re.search(r"^cuda:0 .* SMs", result.stdout, re.M)
    assert re.search(r"^cuda +ok: \d+ calls of 14 ops", result.stdout, re.M)
    assert "The first is rmsnorm in layer 1 (feed-forward)" in result.stdout
    assert ", column 5 is " in result.stdout


@pytest.mark.long
@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ([], {"matmul_128", "attention_walked_256"}),
        (["--fast-prefill"], {"gemm", "gate", "delta_scan_128"}),
        (["--kv-type", "q8_0"], {"attention_spread_q8_64", "attention_walked_q8_256"}),
    ],
)
def test_the_doctor_checks_what_long_prompts_use(pawl, gpusim, tmp_path, flags, wanted):
    log = tmp_path / "log"
    env = gpusim | {"GPUSIM_LOG": str(log)}

    call(pawl, "doctor", "--device", "cuda", *flags, env=env, timeout_s=LONG_TIMEOUT_S)

    events = map(json.loads, log.read_text().splitlines())
    assert wanted <= {event.get("name", event["event"]) for event in events}


def test_fast_prefill_warns_if_no_step_is_long_enough(pawl, model, gpusim):
    def warns(chunk):
        flags = ["--fast-prefill", "--max-batch", 1, "--chunk", chunk]
        return "does nothing" in call(pawl, "inspect", model, *flags, env=gpusim).stderr

    assert warns(510)
    assert not warns(511)


def test_bench_gpu_names_the_flag_that_makes_it_fit(pawl, gpusim):
    env = gpusim | {"GPUSIM_MEMORY": str(1 << 29)}

    message = error_of(pawl, "bench", "gpu", env=env, status=1)

    assert re.fullmatch(r"the GPU has \d.* free, but 1.00 GiB .* smaller --copy-bytes", message)


def test_bench_gpu_reports_both_yardsticks(pawl, gpusim):
    sizes = ["--copy-bytes", "64K", "--rows", 8, "--outputs", 32, "--inputs", 64]

    result = call_json(pawl, "bench", "gpu", *sizes, env=gpusim)

    assert (result["format"], result["format_version"]) == ("bench gpu", 1)
    assert result["device_detail"].startswith("GPU 0: ")
    assert [result[key] for key in ("copy_bytes", "rows", "outputs")] == [65536, 8, 32]
    assert min(result["copy_bytes_per_s"], result["cublas_flop_per_s"]) > 0
