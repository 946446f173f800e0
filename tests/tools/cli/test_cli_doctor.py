"""`pawl doctor` on the processor. test_cli_cuda.py has it on a GPU."""

import re
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file

from command_line import call

OPS = "embed rope_angles rmsnorm matmul conv delta_net matmul_add swiglu rope_and_cache attention"


def test_it_describes_the_machine_and_checks_every_op(pawl, tiny_models):
    words = ["doctor", tiny_models / "qwen3_5.gguf", "--quant", "q8_0"]

    survey, kernels, model = call(pawl, *words).stdout.split("\n\n")

    labels = {line.split()[0] for line in survey.splitlines()}
    assert labels >= {"pawl", "cpu", "features", "cuBLAS", "NCCL", "MPI", "libcurl", "auto"}
    assert re.search(r"^MPI +Open MPI v\d", survey, re.MULTILINE)
    assert re.search(r"^features (avx2 fma|asimd asimddp)", survey, re.MULTILINE)
    assert re.search(r"^cpu:(avx2|neon) +ok: \d+ calls of 14 ops", kernels, re.MULTILINE)
    assert [line.split()[0] for line in model.splitlines()[3:]] == [*OPS.split(), "sample"]


def test_it_checks_a_q8_0_cache_when_asked(pawl, tiny_models):
    result = call(pawl, "doctor", tiny_models / "qwen3_5", "--kv-type", "q8_0", "--device", "cpu")

    assert re.search(r"^cpu +ok: \d+ calls of 14 ops", result.stdout, re.MULTILINE)


def test_it_finds_the_layer_whose_weights_are_damaged(pawl, tiny_models, tmp_path):
    model = shutil.copytree(tiny_models / "qwen2", tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"][7, 0] = np.nan
    save_file(tensors, model / "model.safetensors")

    result = call(pawl, "doctor", model, "--device", "cpu", status=1)

    assert "The first is swiglu in layer 1 (feed-forward), in a step of 8 rows" in result.stdout
    assert "row 0, column 7 is not finite on the reference itself" in result.stdout
    assert result.stderr == "pawl: error: the checks failed: the model on cpu\n"
