"""What a step moves, by the simulator's counters, in one of each of Qwen3.5-9B's layers.

The simulator has no cache, so a byte that two blocks read counts twice."""

import json
import os
import subprocess
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.long

KV_BYTES = {"f16": 4 * 2 * 256 * 2, "q8_0": 4 * 2 * 256 * 34 // 32}  # for each position
N_HEADS, HEAD_SIZE, N_CHANNELS = 32, 128, 8192
STATE_BYTES = N_HEADS * HEAD_SIZE**2 * 4
WINDOW_BYTES = 3 * N_CHANNELS * 4
NARROW = 64  # a width that leaves little but the mixers to simulate


class Step(NamedTuple):
    n_seqs: int
    position: int
    n_folded: int = 0
    n_rows: int = 1
    n_drafts: int = 0

    def kv_bytes(self, kv_type: str) -> int:
        return self.n_seqs * (self.position + self.n_rows + self.n_drafts) * KV_BYTES[kv_type]


class Run:
    """The launches of each step, and the size of the weights."""

    def __init__(self, driver, gpusim, log, steps, kv_type="f16", width=NARROW, model="qwen3.5-9b"):
        words = [",".join(map(str, step)) for step in steps]
        command = [driver("steps"), "cuda", model, kv_type, str(width), *words]
        env = os.environ | gpusim | {"GPUSIM_LOG": str(log)}
        self.weight_bytes = int(subprocess.check_output(command, env=env))
        self.steps = []
        for event in map(json.loads, log.read_text().splitlines()):
            if event.get("name") == "embed":
                self.steps.append([])
            if event["event"] == "launch":
                self.steps[-1].append(event)
        assert len(self.steps) == len(steps)
        self.written = written_by(self.steps[0], "")
        [self.pool] = written_by(self.steps[0], "rope_and") & written_by(self.steps[0], "conv")

    def in_pool(self, step: int, kernel: str, counter: str) -> int:
        return sum(
            t[counter] for t in traffic(self.steps[step], kernel) if t["address"] == self.pool
        )


def traffic(launches, kernel):
    return [
        t for launch in launches if launch["name"].startswith(kernel) for t in launch["traffic"]
    ]


def written_by(launches, kernel):
    return {t["address"] for t in traffic(launches, kernel) if t["written_bytes"]}


# Each context has two spans, and ends with a whole tile, which is how q8_0 is fetched.
STEPS = [
    Step(2, 159),
    Step(2, 156, n_folded=2, n_drafts=3),
    Step(1, 155, n_folded=4, n_drafts=4),
    Step(2, 143, n_folded=16, n_drafts=16),
]


@pytest.fixture(scope="module")
def runs(driver, gpusim, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    return {kind: Run(driver, gpusim, folder / kind, STEPS, kind) for kind in KV_BYTES}


@pytest.mark.parametrize("kv_type", KV_BYTES)
def test_attention_reads_each_byte_of_the_cache_once_for_all_heads_and_drafts(runs, kv_type):
    for i, step in enumerate(STEPS):
        assert 32 * runs[kv_type].in_pool(i, "attention", "read_sectors") == step.kv_bytes(kv_type)
        for launch in runs[kv_type].steps[i]:
            if launch["name"].startswith("attention"):
                assert launch["bank_conflicts"] == 0, launch["conflicts"]


def test_a_recurrent_layer_reads_and_writes_each_state_once(runs):
    """All else that it moves in the pool is the log. Each of a head's four blocks reads the key."""
    folded = N_HEADS * 4 * (HEAD_SIZE + HEAD_SIZE // 4 + 1) * 4
    logged = N_HEADS * (2 * HEAD_SIZE + 1) * 4
    for i, step in enumerate(STEPS):
        wanted = {
            ("delta", "read_bytes"): STATE_BYTES + step.n_folded * folded,
            ("delta", "written_bytes"): STATE_BYTES + step.n_drafts * logged,
            ("conv", "read_bytes"): WINDOW_BYTES,
            ("conv", "written_bytes"): WINDOW_BYTES + step.n_drafts * N_CHANNELS * 4,
        }
        assert {key: runs["f16"].in_pool(i, *key) / step.n_seqs for key in wanted} == wanted


def test_a_decode_step_moves_little_more_than_its_weights_cache_and_states(
    driver, gpusim, tmp_path
):
    step = Step(4, 500)

    run = Run(driver, gpusim, tmp_path / "log", [step], width=0)

    def moved(kernel):
        return 32 * sum(run.in_pool(0, kernel, way + "_sectors") for way in ("read", "written"))

    # What no kernel writes is weights, and the step's upload.
    constant = [t for t in traffic(run.steps[0], "") if t["address"] not in run.written]
    ratios = {
        "weights": 32 * sum(t["read_sectors"] for t in constant) / run.weight_bytes,
        "cache": (moved("attention") + moved("rope")) / step.kv_bytes("f16"),
        "states": (moved("delta") + moved("conv"))
        / (2 * step.n_seqs * (STATE_BYTES + WINDOW_BYTES)),
    }
    print(ratios)
    assert all(1 <= ratio <= 1.1 for ratio in ratios.values()), ratios
    assert moved("") == sum(map(moved, ("attention", "rope", "delta", "conv")))


def test_the_chunked_scan_fills_the_gpu_and_moves_the_state_once(driver, gpusim, tmp_path):
    run = Run(driver, gpusim, tmp_path / "log", [Step(1, 1, n_rows=512)])

    launches = {launch["name"]: launch for launch in run.steps[0]}
    for name, n_blocks in {"delta_chunk_128": 256, "delta_scan_128": 128}.items():
        x, y, z = launches[name]["grid"]
        assert x * y * z == n_blocks
        assert launches[name]["bank_conflicts"] == 0, launches[name]["conflicts"]
    assert run.in_pool(0, "delta_scan", "read_sectors") == STATE_BYTES / 32
    assert run.in_pool(0, "delta_scan", "written_sectors") == STATE_BYTES / 32
    assert run.in_pool(0, "delta_rule", "read_sectors") == 0


def test_a_step_reads_only_the_chosen_experts_and_each_once_for_all_its_rows(
    driver, gpusim, tmp_path
):
    """The sequences start with the same token, so all of them choose the same 8 of the 256."""
    steps, width = [Step(1, 0), Step(8, 0)], 128

    run = Run(driver, gpusim, tmp_path / "log", steps, width=width, model="qwen3.5-35b-a3b")

    expert_bytes = 3 * width * width * 34 // 32
    for launches in run.steps:
        routes = [i for i, launch in enumerate(launches) if launch["name"] == "route"]
        assert len(routes) == 2
        for i in routes:
            assert launches[i + 3]["name"] == "mix"
            read = traffic(launches[i + 1 : i + 3], "matmul")
            upload = {t["address"] for t in traffic([launches[i]], "")}
            weights = [t for t in read if t["address"] not in run.written | upload]
            assert 32 * sum(t["read_sectors"] for t in weights) == 8 * expert_bytes
