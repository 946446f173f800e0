"""The C API when memory, descriptors, disk or the GPU fail it, one call after another."""

import contextlib
import os
import select
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from command_line import error_of
from refusing import (
    CAUSES,
    DESCRIPTORS,
    DISK,
    EVERY_CALL,
    GPU,
    INNERMOST,
    MEMORY,
    WHOLE_STACK,
    Refusal,
    Refusals,
    long,
)
from serving import TIMEOUT_S

NO_MEMORY, IO, FAILED = 4, 5, 7
SMALL = {"context": 256, "max_batch": 2, "chunk": 32, "threads": 1, "device": "cpu"}
ON_GPU = {"device": "cuda", "context": 64, "max_batch": 1, "chunk": 16}

STATUSES = {MEMORY: {NO_MEMORY}, DESCRIPTORS: {IO}, DISK: {IO}, GPU: {NO_MEMORY, FAILED}}


class Outcome(NamedTuple):
    status: int
    message: str
    text: str


class Driver:
    def __init__(self, process: subprocess.Popen, refusals: Refusals) -> None:
        self.process, self.refusals = process, refusals

    def __call__(self, command: str) -> list[Outcome]:
        print(command, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], TIMEOUT_S)[0], f"{command} hangs"
        line = self.process.stdout.readline()
        assert line, f"{command} crashed"
        parts = (outcome.split("|", 2) for outcome in line[:-1].split("\t"))
        return [Outcome(int(status), message, text) for status, message, text in parts]

    def live(self, *commands: str) -> list[Outcome]:
        """An engine's whole life, after which nothing may be left of it."""
        outcomes = self("create")
        if outcomes[0].status == 0:
            outcomes += [outcome for command in commands for outcome in self(command)]
            self("destroy")
        assert self.refusals.held() == (0, 0, 0), outcomes
        return outcomes

    def n_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


@pytest.fixture
def start(driver, tmp_path):
    @contextlib.contextmanager
    def start(model: Path, env: dict | None = None, **options: object) -> Iterator[Driver]:
        words = [f"{name}={value}" for name, value in (SMALL | options).items()]
        with Refusals(driver("faulty_engine"), tmp_path) as refusals:
            process = subprocess.Popen(
                [refusals.program, model, *words],
                env=os.environ | refusals.env | (env or {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            try:
                yield Driver(process, refusals)
                process.communicate(timeout=TIMEOUT_S)
                assert (process.returncode, refusals.held()) == (0, (0, 0, 0))
                assert refusals.n_refused > 0
            finally:
                process.kill()
                process.wait()

    return start


def check(outcomes: list[Outcome], right: list[Outcome], refusal: Refusal, resource: str) -> None:
    """Each is right and whole, or names the cause and was right as far as it came."""
    for outcome, expected in zip(outcomes, right, strict=False):
        assert expected.status == 0, expected
        if outcome.status == 0 or not refusal.came:
            assert outcome == expected
        else:
            assert outcome.status in STATUSES[resource], outcome
            assert any(cause in outcome.message for cause in CAUSES[resource]), outcome
            assert expected.text.startswith(outcome.text)


def sweep_loads(d: Driver, ask: str, resource: str, *how: object) -> None:
    """An engine that starts in spite of a refusal must be the same engine."""
    right = d.live(ask)
    n_descriptors = d.n_descriptors()
    for refusal in d.refusals.sweep(resource, *how):
        with refusal:
            outcomes = d("create")
        if outcomes[0].status == 0:
            outcomes += d(ask)
            d("destroy")
        check(outcomes, right, refusal, resource)
        assert (d.refusals.held(), d.n_descriptors()) == ((0, 0, 0), n_descriptors), outcomes


# ---- Loading ----


@pytest.fixture
def loads(tiny_models, trained_ggufs, tmp_path):
    (tmp_path / "a.gguf").symlink_to(trained_ggufs.without_head)
    (tmp_path / "mtp-a.gguf").symlink_to(trained_ggufs.head_alone)
    cached = {"cache_dir": tmp_path / "cache", "draft": "mtp"}
    return {
        "safetensors": (tiny_models / "trained", {"draft": "mtp", "threads": 2}),
        "GGUF, cached": (tiny_models / "nemotron_h_moe.gguf", cached),
        "a head's file": (tmp_path / "a.gguf", {"draft": "mtp"}),
        "a draft model": (tiny_models / "qwen3.gguf", {"draft": tiny_models / "qwen3_moe"}),
        "shards": (tiny_models / "llama", {"quant": "q8_0", "policy": "fair"}),
    }


USUAL, FURTHER = ["safetensors", "GGUF, cached"], ["a head's file", "a draft model", "shards"]


@pytest.mark.parametrize(
    ("case", "resource", "n_frames", "lasting"),
    [
        *((case, MEMORY, INNERMOST, False) for case in USUAL),
        *((case, DESCRIPTORS, EVERY_CALL, False) for case in USUAL),
        *(long(case, MEMORY, INNERMOST, True) for case in USUAL),
        *(long(case, MEMORY, WHOLE_STACK, False) for case in USUAL + FURTHER),
        *(long(case, DESCRIPTORS, EVERY_CALL, False) for case in FURTHER),
    ],
)
def test_a_load_fails_cleanly(start, loads, case, resource, n_frames, lasting):
    model, options = loads[case]
    with start(model, **options) as d:
        sweep_loads(d, "ask 3 plain", resource, n_frames, lasting)


# ---- Requests ----


@pytest.mark.parametrize(
    ("n_frames", "lasting"), [(INNERMOST, False), long(INNERMOST, True), long(EVERY_CALL, False)]
)
def test_a_request_without_memory_fails_alone(start, tiny_models, n_frames, lasting):
    """The engine is new, so what it builds for its first request is refused too."""
    with start(tiny_models / "trained") as d:
        asks = ["ask 12 plain extras", "ask 24 tools", "ask 16 schema plain"]
        rights = [d.live(ask)[1:] for ask in asks]
        d("create")
        for ask, right in zip(asks, rights, strict=True):
            for refusal in d.refusals.sweep(MEMORY, n_frames, lasting):
                with refusal:
                    outcomes = d(ask)
                check(outcomes, right, refusal, MEMORY)
                assert lasting or sum(outcome.status != 0 for outcome in outcomes) <= 1


# ---- The cache's folder ----


@pytest.mark.parametrize("is_filled", [False, True], ids=["empty", "filled"])
@pytest.mark.parametrize(
    ("resource", "lasting"),
    [(DISK, True), long(DESCRIPTORS, False), long(MEMORY, False)],
)
def test_a_cache_folder_loses_nothing_and_gains_only_whole_files(
    start, tiny_models, tmp_path, resource, lasting, is_filled
):
    cache, ask = tmp_path / "cache", "ask 2 long"

    def files() -> dict[str, int]:
        """By size: a page's unused positions may hold anything."""
        return {path.name: path.stat().st_size for path in cache.glob("*")}

    with start(tiny_models / "trained", cache_dir=cache, draft="none") as d:
        right, whole = d.live(ask), files()
        assert whole
        n_descriptors = d.n_descriptors()
        for refusal in d.refusals.sweep(resource, INNERMOST, lasting):
            if not is_filled:
                shutil.rmtree(cache, ignore_errors=True)
            with refusal if resource == DISK else contextlib.nullcontext():  # loads are above
                outcomes = d("create")
            with refusal:
                outcomes += d(ask) if outcomes[0].status == 0 else []
                d("destroy")
            check(outcomes, right, refusal, resource)
            assert (d.refusals.held(), d.n_descriptors()) == ((0, 0, 0), n_descriptors)
            left = files()
            assert all(name.endswith((".page", ".state")) for name in left)
            assert all(left[name] == whole[name] for name in left.keys() & whole.keys())
            assert left.keys() >= whole.keys() or (refusal.came and not is_filled)


# ---- The GPU ----

# The host's memory; a call of the driver; and one that takes the context with it.
GPU_FAULTS = [long(MEMORY, False), long(GPU, False), (GPU, True)]


@pytest.fixture
def on_gpu(start, tiny_models, gpusim):
    env = gpusim | {"PAWL_REFUSALS_ON_GPU": "1", "GPUSIM_SMS": "2"}
    return lambda name, **options: start(tiny_models / name, env, **ON_GPU | options)


@pytest.mark.parametrize(
    "function", ["cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetAttribute"]
)
def test_a_driver_that_cannot_list_its_gpus_is_named(pawl, tiny_models, gpusim, function):
    """A process asks only once, so the sweeps below never see these calls."""
    words = ["inspect", tiny_models / "qwen2", "--device", "cuda"]
    env = gpusim | {"GPUSIM_FAIL": f"{function}:1"}

    assert "CUDA_ERROR_UNKNOWN" in error_of(pawl, *words, env=env, status=1)


@pytest.mark.parametrize(("resource", "lasting"), GPU_FAULTS)
def test_a_load_on_a_gpu_fails_cleanly(on_gpu, resource, lasting):
    with on_gpu("qwen3_5_moe.gguf", draft="mtp", cache_host_size="1M") as d:
        sweep_loads(d, "ask 1 brief", resource, INNERMOST, lasting)


@pytest.mark.long
@pytest.mark.parametrize(("resource", "lasting"), GPU_FAULTS)
def test_a_step_on_a_gpu_fails_cleanly(on_gpu, resource, lasting):
    """The next request fails at once or is right, and the next engine works."""
    ask = "ask 3 brief"
    with on_gpu("qwen3_5_moe.gguf", draft="mtp", draft_depth=1) as d:
        right = d.live(ask, ask)[1:]
        for refusal in d.refusals.sweep(resource, INNERMOST, lasting):
            assert d("create")[0].status == 0
            with refusal:
                outcomes = d(ask)
            outcomes += d(ask) if outcomes[0].status else []
            with refusal:
                d("destroy")
            check(outcomes, right, refusal, resource)
            assert d.refusals.held() == (0, 0, 0)


@pytest.mark.long
def test_a_copy_that_fails_between_gpu_and_cache_changes_no_reply(on_gpu, tmp_path):
    """The first engine fills the folder, and the second reads it."""
    cache, ask = tmp_path / "cache", "ask 1 plain"
    with on_gpu("lfm2.gguf", cache_dir=cache, draft="none") as d:
        right = d.live(ask)[1:]
        assert list(cache.iterdir())
        for refusal in d.refusals.sweep(GPU, INNERMOST):
            shutil.rmtree(cache)
            for _ in range(2):
                d("create")
                with refusal:
                    outcomes = d(ask)
                    d("destroy")
                check(outcomes, right, refusal, GPU)
