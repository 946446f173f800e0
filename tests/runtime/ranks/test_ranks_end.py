"""How ranks end: all together and in time, whether they are told to or one of them is lost."""

import signal
import time

import pytest

from rank_processes import BRISK_MPIRUN, END_S, MPIRUN, SMALL, RankServer, errors_in, is_cut_short
from serving import Response, wait_until

SPLITS = {"stages": ["--pipeline-parallel", 2], "shards": ["--tensor-parallel", 2]}
RANK_TIMEOUT_S = 2
COMPLETIONS = "/v1/completions"


@pytest.fixture
def serve(pawl, tiny_models, request):
    """`way` has a device, perhaps "mpirun", and a split. `rank_1` is a start for its command."""

    def start(way, *flags, env=None, rank_1=(), **options):
        device, *starter, split = way.split("-")
        if device == "cuda":
            env = request.getfixturevalue("gpusim") | {"GPUSIM_DEVICES": "2"} | (env or {})
        if rank_1:
            options["after"] = [":", "-n", 1, *rank_1, pawl, "rank"]
        if starter:
            options["before"] = [*MPIRUN, "-n", 1 if rank_1 else 2]
        flags = ["--device", device, *SPLITS[split], *SMALL, *flags]
        return RankServer(pawl, tiny_models / "qwen3", *flags, env=env, **options)

    return start


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.long)


# ---- A loss ----


@pytest.mark.parametrize(
    ("way", "rank", "state"),
    [
        ("cpu-stages", 1, "busy"),
        ("cuda-shards", 1, "busy"),
        ("cpu-shards", 0, "idle"),
        slow("cpu-shards", 1, "idle"),
        slow("cpu-stages", 0, "busy"),
        slow("cuda-stages", 1, "idle"),
        slow("cuda-stages", 0, "busy"),
        slow("cpu-mpirun-shards", 1, "busy"),
        slow("cuda-mpirun-stages", 0, "idle"),
    ],
)
def test_all_end_when_one_is_killed(serve, way, rank, state):
    with serve(way) as server:
        stream = server.open_stream() if state == "busy" else None

        server.signal_rank(rank, signal.SIGKILL)

        assert server.wait_for_end(END_S) != 0
        assert not stream or is_cut_short(stream)
        if rank and "mpirun" not in way:
            assert len(errors_in(server.log())) == 1, server.log()


@pytest.mark.parametrize(
    ("way", "rank", "state"),
    [
        slow("cpu-shards", 1, "busy"),
        slow("cpu-stages", 0, "idle"),
        slow("cuda-stages", 1, "idle"),
        slow("cuda-shards", 0, "busy"),
        slow("cpu-mpirun-stages", 0, "busy"),
    ],
)
def test_all_end_when_one_hangs(serve, way, rank, state):
    with serve(way, "--rank-timeout", RANK_TIMEOUT_S) as server:
        stream = server.open_stream() if state == "busy" else None

        server.signal_rank(rank, signal.SIGSTOP)

        assert server.wait_for_end(RANK_TIMEOUT_S + END_S) != 0
        assert not stream or is_cut_short(stream)
        assert f"rank {1 - rank} has waited {RANK_TIMEOUT_S} s" in errors_in(server.log())[0]


@pytest.mark.long
def test_an_idle_engine_outlasts_the_timeout(serve):
    with serve("cpu-stages", "--rank-timeout", RANK_TIMEOUT_S) as server:
        time.sleep(RANK_TIMEOUT_S + 0.5)

        assert server.post(COMPLETIONS, {"prompt": "Hi", "max_tokens": 1})["choices"]


@pytest.mark.long
def test_all_end_when_one_never_comes(pawl, tiny_models):
    """MPI would wait for it for ever. The limit is 30 times the timeout."""
    flags = [*SPLITS["stages"], "--rank-timeout", 0.05]
    words = {"before": [*BRISK_MPIRUN, "-n", 1], "after": [":", "-n", 1, "sleep", 600]}

    with RankServer(pawl, tiny_models / "qwen3", *flags, wait=False, **words) as server:
        assert server.wait_for_end(1.5 + END_S) != 0
        assert errors_in(server.log())[0].startswith("the ranks have not all come within 1.5 s")


@pytest.mark.parametrize(
    ("way", "rank"),
    [("cuda-shards", "both"), slow("cuda-mpirun-stages", 1), slow("cuda-mpirun-shards", 0)],
)
def test_all_end_when_a_gpu_fails_in_a_step(serve, way, rank):
    fault = "cuGraphLaunch:6"
    own = {"both": [], 0: ["env", "-u", "GPUSIM_FAIL"], 1: ["env", f"GPUSIM_FAIL={fault}"]}[rank]
    with serve(way, env={} if rank == 1 else {"GPUSIM_FAIL": fault}, rank_1=own) as server:
        stream = server.open_stream()

        server.wait_for_line("cuGraphLaunch: CUDA_ERROR_")

        assert server.wait_for_end(END_S) != 0
        assert is_cut_short(stream)


@pytest.mark.long
def test_all_end_when_an_idle_gpu_fails(serve):
    """A load waits for some 9 events. Then only a further rank does, once for each heartbeat."""
    with serve(
        "cuda-stages",
        "--rank-timeout",
        RANK_TIMEOUT_S,
        env={"GPUSIM_FAIL": "cuEventSynchronize:12"},
    ) as server:
        server.wait_for_line("rank 1: the GPU failed in cuEventSynchronize: CUDA_ERROR_")

        assert server.wait_for_end(END_S) != 0


# ---- A stop ----


@pytest.mark.parametrize("way", ["cpu-stages", slow("cuda-shards"), slow("cpu-mpirun-shards")])
def test_sigterm_lets_an_open_request_finish(serve, way):
    """Further ranks get it too, as from a supervisor that signals every process."""
    body = {"prompt": "Hi", "max_tokens": 8, "ignore_eos": True}
    with serve(way) as server:
        server.signal_rank(1, signal.SIGSTOP)  # which keeps the request open
        with server.send("POST", COMPLETIONS, body) as sock:
            wait_until(server.n_requests, "the request has arrived")

            server.signal_rank(1, signal.SIGTERM)
            server.signal_rank(0, signal.SIGTERM)
            server.wait_for_line("stopping once")
            server.signal_rank(1, signal.SIGCONT)

            assert Response.read(sock).json()["usage"]["completion_tokens"] == 8
        assert server.wait_for_end() == 0, server.log()
        assert not errors_in(server.log())
        assert not list(server.job.folder.iterdir()), "MPI's files are gone"


@pytest.mark.parametrize("way", [slow("cpu-stages"), slow("cuda-shards")])
def test_sigterm_at_the_start_leaves_no_process(serve, way):
    with serve(way, wait=False) as server:
        wait_until(lambda: len(server.job.pids()) > 1, "rank 0 has started another process")

        server.signal_rank(0, signal.SIGTERM)

        assert server.wait_for_end(END_S) == 0


@pytest.mark.parametrize("way", [slow("cpu-shards"), slow("cuda-stages")])
def test_a_second_signal_ends_all_at_once(serve, way):
    with serve(way) as server:
        stream = server.open_stream()
        server.signal_rank(0, signal.SIGTERM)
        server.wait_for_line("stopping once")

        server.signal_rank(0, signal.SIGTERM)

        assert server.wait_for_end(END_S) == 1
        assert is_cut_short(stream)
