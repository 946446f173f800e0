"""The stand-in for NCCL. Each function whose first parameter is `r` runs in every rank."""

import contextlib
import ctypes
import os
import re
import signal
import struct
import subprocess
import threading
from ctypes import byref, c_size_t
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import ranks
from ranks import (
    CUDA_ERROR,
    FLOAT32,
    INT8,
    INT32,
    INVALID_ARGUMENT,
    INVALID_USAGE,
    REMOTE_ERROR,
    SYSTEM_ERROR,
    NcclError,
    UniqueId,
)
from stand_in import CAPTURE_THREAD_LOCAL, NON_BLOCKING, DriverError, logged

from serving import wait_until


@pytest.fixture(scope="session")
def folder(gpusim, nvcc) -> Path:
    folder = Path(gpusim["LD_LIBRARY_PATH"])
    if not (folder / "libnccl.so.2").exists():
        command = [nvcc, "-E", "-x", "c", "-include", "nccl.h", os.devnull]
        assert subprocess.run(command, capture_output=True).returncode, "`make gpusim` builds it"
        pytest.skip("there is no nccl.h, so the stand-in for NCCL is not built")
    return folder


@pytest.fixture
def run(folder, tmp_path):
    return partial(ranks.run, folder, tmp_path / "log")


@pytest.fixture
def events(tmp_path):
    return partial(logged, tmp_path / "log")


def refusal(function, *arguments) -> tuple[int, str]:
    with pytest.raises(NcclError) as caught:
        function(*arguments)
    return caught.value.args


def capture(gpu, record) -> int:
    gpu.cuStreamBeginCapture(gpu.stream, CAPTURE_THREAD_LOCAL)
    record()
    return gpu.end_capture()


# ---- Correct programs ----


def share_of(rank: int, n: int) -> np.ndarray:
    return np.random.default_rng(rank).integers(-128, 128, n, np.int8)


def move_data(r, n):
    comm, gpu, stream = r.join(), r.gpu, r.gpu.stream
    me, total, root = r.number, r.n_ranks * n, r.n_ranks - 1
    everything = np.concatenate([share_of(i, n) for i in range(r.n_ranks)])
    mine, in_place = gpu.put(share_of(me, n)), gpu.put(share_of(me, n))
    gathered, gathered_in_place, told, passed = (
        gpu.put(np.zeros(size, np.int8)) for size in (total, total, n, 2 * n)
    )
    gpu.cuMemcpyDtoDAsync(gathered_in_place + me * n, mine, n, stream)

    r.ncclAllGather(mine, gathered, n, INT8, comm, stream)
    r.ncclAllGather(gathered_in_place + me * n, gathered_in_place, n, INT8, comm, stream)
    r.ncclBroadcast(mine if me == root else None, told, n, INT8, root, comm, stream)
    r.ncclBroadcast(in_place, in_place, n, INT8, 1, comm, stream)
    r.ncclGroupStart()
    for i, source in enumerate((mine, told)):
        r.ncclSend(source, n, INT8, (me + 1) % r.n_ranks, comm, stream)
        r.ncclRecv(passed + i * n, n, INT8, (me - 1) % r.n_ranks, comm, stream)
    r.ncclGroupEnd()

    for address, expected in [
        (gathered, everything),
        (gathered_in_place, everything),
        (told, share_of(root, n)),
        (in_place, share_of(1, n)),
        (passed, np.concatenate([share_of((me - 1) % r.n_ranks, n), share_of(root, n)])),
    ]:
        assert np.array_equal(gpu.get(address, len(expected), np.int8), expected)
    names = ("Count", "UserRank", "CuDevice", "GetAsyncError")
    answers = [r.ask(f"ncclComm{name}", comm) for name in names]
    r.ncclCommDestroy(comm)
    return answers


@pytest.mark.parametrize(("n_ranks", "n"), [(2, 600_001), (2, 1 << 18), (4, 3), (4, 300_000)])
def test_data_arrives_in_rank_order(run, events, n_ranks, n):
    assert run(n_ranks, move_data, n) == [[n_ranks, i, i, 0] for i in range(n_ranks)]

    calls = [e for e in events("nccl") if e["rank"] == 1]
    assert [(e["function"], e["read_bytes"], e["written_bytes"]) for e in calls] == [
        *[("ncclAllGather", n, n_ranks * n)] * 2,
        ("ncclBroadcast", n if n_ranks == 2 else 0, n),
        ("ncclBroadcast", n, n),
        *[("ncclSend", n, 0), ("ncclRecv", 0, n)] * 2,
    ]
    assert not events("fault") + events("refusal")


def replay(r):
    comm, gpu = r.join(), r.gpu
    mine, gathered = r.buffer(1), r.buffer(r.n_ranks)
    graph = capture(gpu, lambda: r.ncclAllGather(mine, gathered, 1, INT32, comm, gpu.stream))
    seen = [gpu.get(gathered, r.n_ranks).tolist()]
    for turn in (1, 2, 3):
        gpu.cuMemcpyHtoDAsync(mine, np.array([10 * turn + r.number], np.int32), 4, gpu.stream)
        gpu.cuGraphLaunch(graph, gpu.stream)
        seen.append(gpu.get(gathered, r.n_ranks).tolist())
    return seen


@pytest.mark.parametrize("n_ranks", [2, 4])
def test_a_graph_gathers_anew_at_each_replay(run, events, n_ranks):
    turns = [[10 * turn + i for i in range(n_ranks)] for turn in (1, 2, 3)]

    assert run(n_ranks, replay) == [[[0] * n_ranks, *turns]] * n_ranks
    assert [e["in_graph"] for e in events("nccl")] == [True] * 3 * n_ranks


def gather_fresh_memory(r):
    comm, gathered = r.join(), r.buffer(1)
    r.ncclAllGather(r.gpu.make("cuMemAlloc", 4), gathered, 1, FLOAT32, comm, r.gpu.stream)
    return r.gpu.peek(gathered, 1)[0], np.isnan(r.gpu.get(gathered, 1, np.float32)[0])


def test_a_missing_wait_reads_old_data_and_fresh_memory_arrives_as_nan(run):
    assert run(1, gather_fresh_memory) == [(0, True)]


def send_without_waiting(r, ending):
    comm, data = r.join(), r.buffer(1, 7 + r.number)
    (r.ncclRecv if r.number else r.ncclSend)(data, 1, INT32, 1 - r.number, comm, r.gpu.stream)
    if r.number:
        r.gpu.wait()
    if ending == "destroys":
        r.ncclCommDestroy(comm)
    r.meet()
    return r.gpu.peek(data, 1)[0]


@pytest.mark.parametrize("ending", ["idles", "destroys"])
def test_a_send_arrives_though_its_rank_never_waits_for_it(run, ending):
    assert run(2, send_without_waiting, ending) == [7, 7]


def use_a_grid(r):
    rows, columns = ([r.join(m) for m in both] for both in (([0, 1], [2, 3]), ([0, 2], [1, 3])))
    row, column = rows[r.number // 2], columns[r.number % 2]
    mine, pair, everything = r.buffer(1, r.number), r.buffer(2), r.buffer(4)
    other_stream = r.gpu.make("cuStreamCreate", NON_BLOCKING)
    for _ in range(50):
        r.ncclAllGather(mine, pair, 1, INT32, row, other_stream)
        r.ncclAllGather(pair, everything, 2, INT32, column, r.gpu.stream)
    return r.gpu.get(everything, 4).tolist()


def test_communicators_that_are_used_in_one_order_do_not_deadlock(run):
    assert run(4, use_a_grid) == [[0, 1, 2, 3]] * 4


# ---- Ranks that disagree ----

# A call, without its buffers, communicator and stream.
GATHER, BROADCAST = ("ncclAllGather", 4, INT32), ("ncclBroadcast", 4, INT32, 0)
GATHER_TEXT = "ncclAllGather(4 ncclInt32)"


def call(r, comm, name, *arguments, stream=None):
    buffers = [r.buffer() for _ in range(1 if name in ("ncclSend", "ncclRecv") else 2)]
    getattr(r, name)(*buffers, *arguments, comm, stream or r.gpu.stream)


def make_calls(r, calls):
    comm = r.join()
    for each in calls[r.number]:
        call(r, comm, *each)
    r.meet()  # a rank that waits sooner could fail the others while they still queue
    return r.failure(comm)


@pytest.mark.parametrize(
    ("usual", "odd", "usual_text", "odd_text"),
    [
        (GATHER, BROADCAST, GATHER_TEXT, "ncclBroadcast(4 ncclInt32 from root 0)"),
        (GATHER, ("ncclAllGather", 5, INT32), GATHER_TEXT, "ncclAllGather(5 ncclInt32)"),
        (GATHER, ("ncclAllGather", 4, FLOAT32), GATHER_TEXT, "ncclAllGather(4 ncclFloat32)"),
        (BROADCAST, ("ncclBroadcast", 4, INT32, 1), "from root 0)", "from root 1)"),
    ],
    ids=["kind", "count", "type", "root"],
)
@pytest.mark.parametrize("n_ranks", [2, 4])
def test_collectives_that_differ_are_named(run, events, n_ranks, usual, odd, usual_text, odd_text):
    failures = run(n_ranks, make_calls, [[GATHER, usual]] * (n_ranks - 1) + [[GATHER, odd]])

    ((result, message),) = set(failures)
    calls = dict(re.findall(r"rank (\d) calls (.*?\))", message))
    assert result == INVALID_USAGE
    assert calls.pop(str(n_ranks - 1)).endswith(odd_text)
    assert calls.popitem()[1].endswith(usual_text)
    assert [e["message"] for e in events("fault")] == [message] * n_ranks


@pytest.mark.parametrize(
    ("count", "type_", "text"), [(3, INT32, "3 ncclInt32"), (4, FLOAT32, "4 ncclFloat32")]
)
def test_a_send_and_a_receive_that_differ_are_named(run, count, type_, text):
    failures = run(2, make_calls, [[("ncclSend", 4, INT32, 1)], [("ncclRecv", count, type_, 0)]])

    message = (
        "mismatch: rank 0 calls ncclSend(4 ncclInt32 to rank 1), "
        f"but rank 1 calls ncclRecv({text} from rank 0)"
    )
    assert failures == [(INVALID_USAGE, message)] * 2


def capture_unevenly(r, n_captures):
    comm, gpu, data = r.join(), r.gpu, r.buffer(1)

    def call():
        (r.ncclRecv if r.number else r.ncclSend)(data, 1, INT32, 1 - r.number, comm, gpu.stream)

    graphs = [capture(gpu, call) for _ in range(n_captures[r.number])]
    if graphs:
        gpu.cuGraphLaunch(graphs[-1], gpu.stream)
    else:
        call()
    return r.failure(comm)


@pytest.mark.parametrize(("n_captures", "ending"), [(0, ""), (2, ", captured call 2")])
def test_graphs_that_were_not_captured_together_are_named(run, n_captures, ending):
    message = (
        "mismatch: rank 0 calls ncclSend(1 ncclInt32 to rank 1, captured call 1), "
        f"but rank 1 calls ncclRecv(1 ncclInt32 from rank 0{ending})"
    )
    assert run(2, capture_unevenly, [1, n_captures]) == [(INVALID_USAGE, message)] * 2


def hops_of(failure) -> list[tuple[str, ...]]:
    """The waiting rank, its function and the awaited rank, for each step around a deadlock."""
    result, message = failure
    assert (result, message[:9]) == (INVALID_USAGE, "deadlock:")
    return sorted(re.findall(r"rank (\d) waits in (\w+)\(.*?\) for rank (\d)", message))


@pytest.mark.parametrize("n", [1, 2, 4])
def test_sends_around_a_ring_deadlock_without_a_group(run, n):
    calls = [
        [("ncclSend", 1, INT32, (i + 1) % n), ("ncclRecv", 1, INT32, (i - 1) % n)] for i in range(n)
    ]

    for failure in run(n, make_calls, calls):
        assert hops_of(failure) == [(str(i), "ncclSend", str((i + 1) % n)) for i in range(n)]


def test_a_deadlock_is_found_while_other_ranks_wait_for_it(run):
    calls = [[GATHER], [("ncclRecv", 1, INT32, 0)], [GATHER], [GATHER]]

    for failure in run(4, make_calls, calls):
        assert hops_of(failure) == [("0", "ncclAllGather", "1"), ("1", "ncclRecv", "0")]


def use_pairs_in_a_circle(r):
    """Each rank begins with the communicator that it shares with the next."""
    comms = [r.join([i, (i + 1) % r.n_ranks]) for i in range(r.n_ranks)]
    call(r, comms[r.number], *GATHER, stream=r.gpu.make("cuStreamCreate", NON_BLOCKING))
    call(r, comms[r.number - 1], *GATHER)
    r.meet()
    return r.failure(comms[r.number])


@pytest.mark.parametrize("n_ranks", [2, 4])
def test_communicators_that_are_used_in_different_orders_deadlock(run, n_ranks):
    for failure in run(n_ranks, use_pairs_in_a_circle):
        assert hops_of(failure) == [("0", "ncclAllGather", "1")] * n_ranks
        assert len(set(re.findall(r"communicator (\w+)", failure[1]))) == n_ranks


# ---- Ranks that are missing ----


def lose_rank_1(r, how):
    comm = r.join()
    if r.number == 0:
        call(r, comm, *GATHER)
        failure = r.failure(comm)
        if how not in ("exits", "is killed"):
            r.meet()
        return failure
    if how == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "faults":
        with pytest.raises(DriverError):
            r.gpu.cuCtxSynchronize()
    elif how.startswith("nccl"):
        getattr(r, how)(comm)
    if how != "exits":
        r.meet()
    return None


@pytest.mark.parametrize(
    ("how", "ending"),
    [
        ("exits", "which has exited"),
        ("is killed", "which has exited"),
        ("ncclCommAbort", "which has aborted"),
        ("ncclCommDestroy", "which has destroyed the communicator"),
        ("faults", "whose context has failed"),
    ],
)
def test_a_peer_that_is_gone_is_named(run, how, ending):
    failure, _ = run(2, lose_rank_1, how, GPUSIM_FAIL="cuCtxSynchronize:1")

    assert failure == (REMOTE_ERROR, f"rank 0 waits in {GATHER_TEXT} for rank 1, {ending}")


def wait_in_vain(r):
    comm = None
    while not comm:  # on a busy machine, joining may take longer than a rank waits
        with contextlib.suppress(NcclError):
            comm = r.join()
    if r.number == 0:
        call(r, comm, *GATHER)
    failure = r.failure(comm)
    r.meet()
    return failure


def test_the_wait_for_a_peer_that_never_calls_is_bounded(run):
    failure, _ = run(2, wait_in_vain, GPUSIM_PEER_TIMEOUT_MS="50")

    assert failure == (REMOTE_ERROR, f"rank 0 has waited 50 ms in {GATHER_TEXT} for rank 1")


def abort_while_waiting(r):
    comm, first, second = r.join(), r.buffer(1, 7), r.buffer(1)
    if r.number:
        r.ncclRecv(first, 1, INT32, 0, comm, r.gpu.stream)
        r.gpu.wait()
        r.meet()
        r.meet()
        return None

    def abort_once_it_waits():
        r.meet()  # rank 1 has had the first message of the group
        r.gpu.cuCtxGetCurrent(byref(c_size_t()))  # the wait does not shut other threads out
        r.ncclCommAbort(comm)

    r.ncclGroupStart()
    r.ncclSend(first, 1, INT32, 1, comm, r.gpu.stream)
    r.ncclRecv(second, 1, FLOAT32, 1, comm, r.gpu.stream)
    r.ncclGroupEnd()
    watchdog = threading.Thread(target=abort_once_it_waits)
    watchdog.start()
    received = r.gpu.get(second, 1, np.float32)[0]
    watchdog.join()
    r.meet()
    return np.isnan(received), refusal(r.ask, "ncclCommCount", comm)


def test_an_abort_frees_a_waiting_rank_and_leaves_its_context_whole(run):
    refused = (INVALID_ARGUMENT, "ncclCommCount: the communicator was aborted")

    assert run(2, abort_while_waiting)[0] == (True, refused)


# ---- Joining ----


def join_as(r, places):
    n_ranks, rank, device = places[r.number]
    r.gpu.cuCtxSetCurrent(r.gpu.make("cuDevicePrimaryCtxRetain", device))
    refused = refusal(r.make, "ncclCommInitRank", n_ranks, r.share_id(), rank)
    r.meet()
    return refused


@pytest.mark.parametrize(
    ("places", "pattern"),
    [
        ([(2, 0, 1), (2, 1, 1)], "ranks 0 and 1 are both on device 1"),
        ([(2, 0, 0), (2, 0, 1)], "rank 0 has joined twice"),
        ([(2, 0, 0), (3, 1, 1)], "rank . counts . ranks, but rank . counts ."),
    ],
)
def test_ranks_that_do_not_fit_together_are_refused(run, places, pattern):
    for result, message in run(2, join_as, places):
        assert result == INVALID_USAGE
        assert re.fullmatch(f"ncclCommInitRank: {pattern}", message)


def join_with_config(r):
    def join(blocking: int) -> int:
        config = struct.pack("NIIi", 128, 0xCAFEBEEF, r.make("ncclGetVersion"), blocking)
        return r.make("ncclCommInitRankConfig", 1, r.share_id(), 0, config.ljust(128, b"\0"))

    return r.ask("ncclCommCount", join(1)), refusal(join, 0)[1]


def test_only_a_blocking_config_is_taken(run):
    assert run(1, join_with_config) == [
        (1, "ncclCommInitRankConfig: only blocking communicators are simulated")
    ]


def test_the_wait_for_a_peer_that_never_joins_is_bounded(run):
    assert run(1, join_as, [(2, 0, 0)], GPUSIM_PEER_TIMEOUT_MS="50") == [
        (REMOTE_ERROR, "ncclCommInitRank: rank 0 has waited 50 ms for rank 1 to join")
    ]


def segments_made_by(pid: int) -> list[str]:
    lines = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
    return [line for line in lines if line.split()[4] == str(pid)]


def die_with_a_communicator(r, note):
    r.join()
    if r.number == 0:
        note.write_text(f"{os.getpid()} {len(segments_made_by(os.getpid()))}")
    r.meet()
    os.kill(os.getpid(), signal.SIGKILL)


def test_killed_ranks_leave_no_shared_memory(run, tmp_path):
    run(2, die_with_a_communicator, tmp_path / "note")

    pid, n_while_alive = map(int, (tmp_path / "note").read_text().split())
    assert n_while_alive == 1
    # Whoever reads a dying process's files in /proc keeps its memory for that long.
    wait_until(lambda: not segments_made_by(pid), "the segment is gone")


# ---- Misuse within a rank ----


def misuse(r):
    comm, gpu, stream = r.join(), r.gpu, r.gpu.stream
    small, large, freed, host = r.buffer(4), r.buffer(8), r.buffer(), np.zeros(8, np.int32)
    gpu.cuMemFree(freed)
    own_context = gpu.make("cuCtxGetCurrent")
    gpu.cuCtxSetCurrent(gpu.make("cuDevicePrimaryCtxRetain", 1 - r.number))
    foreign, foreign_stream = r.buffer(), gpu.make("cuStreamCreate", NON_BLOCKING)

    def check(text, function, *arguments, result=INVALID_ARGUMENT, on=(comm, stream)):
        refused = refusal(function, *arguments, *on)
        assert refused[0] == result and text in refused[1], refused

    check("not this thread's", r.ncclSend, small, 1, INT32, 0, result=INVALID_USAGE)
    gpu.cuCtxSetCurrent(own_context)
    gather = r.ncclAllGather
    check("sendbuff: 20 bytes at offset 0", gather, small, large, 5, INT32)
    check("recvbuff: 32 bytes at offset 0", gather, large, small, 4, INT32)
    check("recvbuff: 32 bytes at offset 4", gather, large + 4, large + 4, 4, INT32)
    check(f"recvbuff + {16 * r.number} bytes", gather, large + 16 * (1 - r.number), large, 4, INT32)
    check("overlap", r.ncclBroadcast, large, large + 4, 4, INT32, r.number)
    check("a freed allocation", r.ncclRecv, freed, 1, INT32, 0)
    check("in no allocation", r.ncclSend, host, 1, INT32, 0)
    check(f"memory of device {1 - r.number}", r.ncclSend, foreign, 1, INT32, 0)
    check("no rank 2 of 2", r.ncclSend, small, 1, INT32, 2)
    check("no type 99", r.ncclSend, small, 1, 99, 0)
    check("no device holds", r.ncclSend, small, 1 << 62, INT32, 0)
    check("is not one", r.ncclSend, small, 1, INT32, 0, on=(None, stream))
    check("stream", r.ncclSend, small, 1, INT32, 0, result=CUDA_ERROR, on=(comm, foreign_stream))
    check("no group", r.ncclGroupEnd, result=INVALID_USAGE, on=())
    init = partial(r.make, "ncclCommInitRank")
    check("not from ncclGetUniqueId", init, 2, UniqueId(), 0, result=SYSTEM_ERROR, on=())
    check("no rank 2 of 2", init, 2, UniqueId(), 2, on=())
    blank, init = (ctypes.c_char * 256)(), partial(r.make, "ncclCommInitRankConfig")
    check("NCCL_CONFIG_INITIALIZER", init, 2, UniqueId(), 0, blank, on=())

    # A group with a refused call is dropped whole.
    r.ncclGroupStart()
    r.ncclSend(small, 1, INT32, 0, comm, stream)
    check("several streams", r.ncclSend, small, 1, INT32, 0, result=INVALID_USAGE, on=(comm, None))
    check("several streams", r.ncclGroupEnd, result=INVALID_USAGE, on=())

    assert not any(hasattr(r, f"nccl{name}") for name in ("AllReduce", "Reduce", "ReduceScatter"))
    assert r.make("ncclGetVersion") >= 20000
    gather(r.buffer(4, r.number), large, 4, INT32, comm, stream)
    return gpu.get(large, 8).tolist()


def test_a_misused_call_is_refused_and_harms_nothing(run):
    assert run(2, misuse) == [[0] * 4 + [1] * 4] * 2


def replay_without(r, lost):
    comm, data = r.join(), r.buffer(1)
    graph = capture(r.gpu, lambda: r.ncclAllGather(data, data, 1, INT32, comm, r.gpu.stream))
    if lost == "memory":
        r.gpu.cuMemFree(data)
    else:
        r.ncclCommDestroy(comm)
    r.gpu.cuGraphLaunch(graph, r.gpu.stream)
    with pytest.raises(DriverError):
        r.gpu.wait()


@pytest.mark.parametrize(
    ("lost", "text"), [("memory", "a freed allocation"), ("communicator", "it has destroyed")]
)
def test_a_graph_faults_if_it_outlives_what_it_uses(run, events, lost, text):
    run(1, replay_without, lost)

    (fault,) = events("fault")
    assert "ncclAllGather" in fault["message"] and text in fault["message"]


def read_a_result_early(r, kernels):
    comm, data, kernel = r.join(), r.buffer(64), r.gpu.kernel(kernels, "read_early")
    outcomes = []
    for bug in (0, 1):
        r.ncclAllGather(data, data, 32, INT32, comm, r.gpu.stream)
        r.gpu.launch(kernel, data, bug, early=True)
        outcomes.append(r.failure(comm) is None)
    return outcomes


def test_a_kernel_that_starts_early_must_wait_for_a_collective(run, events, overlap_probes):
    assert run(1, read_a_result_early, overlap_probes) == [[True, False]]
    assert "read before the wait of what the kernel 1 launches" in events("fault")[0]["message"]
