"""The CUDA back end on the simulated GPU: its C tests, its counters, and a real model over HTTP."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from command_line import LONG_TIMEOUT_S, call
from serving import Server

pytestmark = pytest.mark.long

run = functools.partial(call, timeout_s=LONG_TIMEOUT_S)


def events(log: Path) -> Iterator[dict]:
    """Reads the simulator's log, which can be large, and removes it."""
    with log.open() as lines:
        yield from map(json.loads, lines)
    log.unlink()


def run_c_tests(build_dir: Path, pattern: str, env: dict[str, str]) -> None:
    report = run(build_dir / "unit-tests", "--verbose", "--filter", pattern, env=env).stderr
    assert "[PASS]" in report
    assert not re.findall(r"\[SKIP\].*_on_cuda: (?!Test is disabled).*", report)


def launched_by_ranks(pawl: Path, log: Path, env: dict[str, str]) -> set[str]:
    """The kernels that need several processes, and never start early since they follow NCCL."""
    split = ["--tensor-parallel", 2, "--pipeline-parallel", 2, "--context", 64, "--max-batch", 1]
    reply = ["tests/data/models/qwen3_5", "Hi", "--raw", "--max-tokens", 2, "--device", "cuda"]
    run(pawl, "run", *reply, *split, env=env | {"GPUSIM_DEVICES": "4"})
    launches = [event for event in events(log) if event["event"] == "launch"]
    assert [event for event in launches if event["uninitialised_reads"]] == []
    return {event["name"] for event in launches} & {"reduce", "stamp"}


def test_the_c_tests_pass_and_launch_every_kernel(build_dir, pawl, gpusim, tmp_path):
    log = tmp_path / "log"
    env = gpusim | {"GPUSIM_LOG": str(log)}

    run_c_tests(build_dir, "*/*_on_cuda", env)

    shipped, launched = set(), set()
    for event in events(log):
        assert event["event"] not in ("fault", "refusal"), event
        shipped.update(event.get("kernels", []))
        if event["event"] == "launch":
            launched.add(event["name"])
            assert event["uninitialised_reads"] == 0, event
            assert event["starts_early"], "or the overlap check would not apply"
    assert launched | launched_by_ranks(pawl, log, env) == shipped
    assert len(shipped) > 20


def test_the_kernels_also_suit_a_small_gpu(build_dir, gpusim):
    """With 2 SMs, small matrices take the large tiles and walk through their splits, and a block
    takes several of attention's items. Capability 8.6 has the least shared memory, and the PTX for
    kernels that never start early."""
    small = {"GPUSIM_SMS": "2", "GPUSIM_CAPABILITY": "8.6"}
    run_c_tests(build_dir, "@(dense/*|attention/matches*|experts/a_row*)_on_cuda", gpusim | small)


# Qwen3.5-9B's matmuls: the op, its outputs and its columns.
MATMULS_9B = {
    "attention in": ("store", 10240, 4096),
    "delta net in": ("store", 12352, 4096),
    "mixer out": ("add", 4096, 4096),
    "gate and up": ("swiglu", 12288, 4096),
    "down": ("add", 4096, 12288),
    "output head": ("store", 248320, 4096),
}
OTHER_TYPES = ("F16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q5_K", "Q6_K")
OTHER_TYPES += ("Q2_K", "IQ4_NL", "NVFP4", "FP8")


@pytest.mark.parametrize(
    ("kind", "matmul", "rows"),
    [("Q8_0", name, (1, 16)) for name in MATMULS_9B]
    + [("Q4_K", "gate and up", (1, 16)), ("Q4_K", "mixer out", (1, 2, 7, 9, 16))]
    + [(kind, "mixer out", (3,)) for kind in OTHER_TYPES],
    ids=str,
)
def test_a_few_rows_read_the_weights_once_and_waste_nothing(
    driver, gpusim, tmp_path, kind, matmul, rows
):
    log = tmp_path / "log"
    env = gpusim | {"GPUSIM_LOG": str(log)}

    weight_bytes = int(
        run(driver("matmul"), "cuda", kind, *MATMULS_9B[matmul], *rows, env=env).stdout
    )

    launches = [event for event in events(log) if event["event"] == "launch"]
    assert len(launches) == len(rows)
    for n_rows, launch in zip(rows, launches, strict=True):
        weights = max(launch["traffic"], key=lambda t: t["read_bytes"])
        traffic = 32 * weights["read_sectors"] / weight_bytes
        fetched = 32 * sum(t["read_sectors"] for t in launch["traffic"])
        used = sum(t["read_bytes"] for t in launch["traffic"]) / fetched
        n_blocks = launch["grid"][0] * launch["grid"][1] * launch["grid"][2]
        print(f"{kind} {matmul}, {n_rows} rows: {traffic=:.4f} {used=:.4f} {n_blocks=}")
        assert 1 <= traffic <= 1.05
        assert used >= 0.95
        assert launch["bank_conflicts"] == 0, launch["conflicts"]
        assert n_blocks >= 132


# qwen3_moe has 11 in each layer, and one for YaRN.
@pytest.mark.parametrize(
    ("model", "in_layers"), [("qwen3_5", 36), ("llama", 18), ("qwen3_moe", 23)]
)
def test_a_decode_step_is_one_upload_one_graph_and_one_wait(
    pawl, gpusim, tiny_models, tmp_path, model, in_layers
):
    log = tmp_path / "log"
    flags = ("--device", "cuda", "--raw", "--max-tokens", 4, "--ignore-eos", "--context", 64)
    flags += ("--draft", "none")  # each of a drafter's passes is one more of the same

    run(pawl, "run", tiny_models / model, "Hi", *flags, env=gpusim | {"GPUSIM_LOG": str(log)})

    calls = [event for event in events(log) if not event.get("in_graph")]
    graphs = [i for i, event in enumerate(calls) if event["event"] == "graph_launch"]
    assert len(graphs) == 4
    assert not [event for event in calls if event["event"] == "launch"]
    upload, graph, download, wait = calls[graphs[1] - 1 : graphs[2] - 1]
    assert (upload["direction"], download["direction"]) == ("to_device", "to_host")
    assert wait["event"] == "wait"
    assert download["bytes"] < 200, "one result, and no logits"
    # The embedding, the angles, and the last norm, matmul and sampler belong to no layer.
    assert graph["nodes"] - 5 <= in_layers


def test_a_gpu_that_shares_the_host_s_memory_gets_the_host_s_budget(pawl, gpusim, tiny_models):
    def pool_bytes(device, capability):
        env = gpusim | {"GPUSIM_CAPABILITY": capability, "GPUSIM_MEMORY": str(100 << 20)}
        report = run(pawl, "inspect", tiny_models / "llama", "--device", device, "--json", env=env)
        return json.loads(report.stdout)["memory"]["pool_bytes"]

    assert pool_bytes("cuda", "12.1") == pool_bytes("cpu", "12.1") > pool_bytes("cuda", "12.0")


def test_a_real_model_gives_the_cpu_s_greedy_tokens_over_http(pawl, gpusim, smollm2):
    request = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 8}
    replies = {}
    for device in ("cpu", "cuda"):
        with Server(pawl, smollm2, "--device", device, "--context", 64, env=gpusim) as server:
            [choice] = server.post("/v1/completions", request | {"logprobs": 0})["choices"]
            replies[device] = choice["logprobs"]

    assert len(replies["cuda"]["tokens"]) == 8
    assert replies["cuda"]["tokens"] == replies["cpu"]["tokens"]
    assert replies["cuda"]["token_logprobs"] == pytest.approx(
        replies["cpu"]["token_logprobs"], abs=3e-2
    )
