"""Ranks through the C API, which tests/drivers/ranks.c calls, and in the trace of a request."""

import json
import os
import signal
import subprocess

import pytest

from rank_processes import BRISK_MPIRUN, SMALL, Job, RankServer, call_job
from serving import TIMEOUT_S, trace_lines


@pytest.fixture
def gpus(gpusim):
    return gpusim | {"GPUSIM_DEVICES": "2"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.long)])
def test_a_program_can_make_engines_of_several_ranks_in_turn(driver, tiny_models, request, device):
    env = request.getfixturevalue("gpus") if device == "cuda" else None
    before = [*BRISK_MPIRUN, "-n", 2] if device == "cpu" else []

    result = call_job(*before, driver("ranks"), tiny_models / "qwen3", device, env=env)

    stages, shards, alone = (line.split(" from ") for line in result.stdout.splitlines())
    assert len(alone[0].split()) == 4 and alone[1] == "1"
    assert stages == shards == [alone[0], "2"]


@pytest.mark.long
def test_a_program_hears_of_a_loss_and_can_destroy_its_engine(driver, tiny_models, gpus):
    with Job() as job:
        words = [*job.prefix, driver("ranks"), tiny_models / "qwen3", "cuda", "30"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=os.environ | gpus) as p:
            assert p.stdout.readline().endswith("from 2\n")
            (other,) = set(job.pids()) - {p.pid}

            os.kill(other, signal.SIGKILL)

            said = dict(
                line.split(": ", 1) for line in p.communicate(timeout=TIMEOUT_S)[0].splitlines()
            )

    assert p.returncode == 1
    assert list(said) == ["lost", "check", "submit"]
    assert said["lost"] in said["check"] and said["lost"] in said["submit"]


def test_a_trace_has_each_rank_s_times_and_bytes(pawl, tiny_models):
    body = {"prompt": list(range(10, 30)), "max_tokens": 5, "ignore_eos": True}
    model = tiny_models / "qwen3"
    width = json.loads((model / "config.json").read_text())["hidden_size"]

    with RankServer(
        pawl, model, "--pipeline-parallel", 2, "--trace", "--draft", "none", *SMALL
    ) as server:
        server.post("/v1/completions", body)
        server.wait_for_line("request: ")
        (line,) = trace_lines(server.log())

    names = [f"rank{i}_{name}" for i in (0, 1) for name in ("compute_ms", "wait_ms", "sent_bytes")]
    assert [key for key in line if key.startswith("rank")] == names
    assert min(line["rank0_compute_ms"], line["rank1_compute_ms"], line["rank0_wait_ms"]) > 0
    row_bytes, rest = divmod(line["rank1_sent_bytes"], 20 + 4)
    assert rest == 0 and 4 * width <= row_bytes < 8 * width, "each row in f32, with its padding"
