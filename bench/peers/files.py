"""The llama.cpp build and the GGUF files of the benchmark, made on first use and then cached."""

import os
from collections.abc import Callable
from pathlib import Path

from bench.peers import generated_experts, generated_qwen, widened_qwen
from bench.peers.process import run, say
from tools import downloads
from tools.smollm2_gguf import convert_smollm2

TYPES = ("BF16", "Q8_0", "Q4_K_M")
EXPERTS, FEW_EXPERTS = "qwen3.5-a3b-4-layers", "qwen3.5-a3b-16-experts"

# Each writes the model's BF16 file.
MODELS: dict[str, Callable[[Path], None]] = {
    "smollm2-135m": lambda out: convert_smollm2(out, downloads.hub_model(downloads.SMOLLM2_135M)),
    "smollm2-360m": lambda out: convert_smollm2(out, downloads.hub_model(downloads.SMOLLM2_360M)),
    "qwen3.5-0.8b": generated_qwen.write,
    "widened-0.8b": widened_qwen.write,
    "widened-0.8b-random-head": lambda out: widened_qwen.write(out, random_head=True),
    FEW_EXPERTS: generated_experts.write_with_few_experts,
}
NAMES = (*MODELS, EXPERTS)


def llama_cpp_build() -> Path:
    """The build folder of a llama.cpp that is compiled for this processor."""
    source = downloads.llama_cpp_source()
    build = source / "build"
    programs = ("llama-batched-bench", "llama-perplexity", "llama-quantize", "llama-server")
    if not all((build / "bin" / program).is_file() for program in programs):
        say(f"Building llama.cpp in {build}; this takes several minutes, once")
        off = ("BUILD_UI", "BUILD_TESTS", "BUILD_EXAMPLES", "OPENSSL")
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
        run("cmake", "-S", source, "-B", build, *options, *(f"-DLLAMA_{x}=OFF" for x in off))
        n_jobs = len(os.sched_getaffinity(0))
        run("cmake", "--build", build, "--parallel", n_jobs, "--target", *programs)
    return build


def gguf_file(model: str, weight_type: str) -> Path:
    path = downloads.cache_dir("gguf") / f"{model}-{weight_type}.gguf"
    if path.is_file():
        return path
    say(f"Making {path}")
    partial = path.with_suffix(".partial")
    if model == EXPERTS:
        generated_experts.multiply_experts(gguf_file(FEW_EXPERTS, weight_type), partial)
    elif weight_type == "BF16":
        MODELS[model](partial)
    else:
        quantize = llama_cpp_build() / "bin" / "llama-quantize"
        run(quantize, gguf_file(model, "BF16"), partial, weight_type)
    return partial.rename(path)


def named_or_given(model: str) -> Path:
    """The BF16 file of one of MODELS. Any other text is a path."""
    return gguf_file(model, "BF16") if model in MODELS else Path(model).expanduser().absolute()


def default_text() -> Path:
    """About 3,000 tokens of English that are the same on every machine."""
    return downloads.llama_cpp_source() / "CONTRIBUTING.md"
