"""Each check finds a seeded bug in probes.cu, and passes the same kernel without it."""

import re
from pathlib import Path

import numpy as np
import pytest
from stand_in import MAX_DYNAMIC_SHARED_BYTES, DriverError

SOURCE = (Path(__file__).parent / "probes.cu").read_text().splitlines()


def marked_place(kernel: str) -> str:
    [number] = [i for i, line in enumerate(SOURCE, 1) if f"/* <- {kernel} */" in line]
    return f"probes.cu:{number}"


BUGS = [
    (
        "read_past_the_end",
        "ILLEGAL_ADDRESS",
        "read of 4 bytes at offset 256 of an allocation of 256",
    ),
    ("write_before_the_start", "ILLEGAL_ADDRESS", "write of 4 bytes at offset -4 of an allocation"),
    ("misaligned_vector", "MISALIGNED_ADDRESS", "misaligned write of 16 bytes"),
    ("shared_past_the_end", "ILLEGAL_ADDRESS", "offset 256 of shared memory of 256 bytes"),
    ("local_past_the_end", "ILLEGAL_ADDRESS", "offset 32 of local memory of 32 bytes"),
    (
        "read_after_write",
        "LAUNCH_FAILED",
        "race: read of shared memory at offset 248, which thread 62 wrote",
    ),
    ("write_after_read", "LAUNCH_FAILED", "which other threads read with no barrier since"),
    ("write_after_write", "LAUNCH_FAILED", "race: write of shared memory"),
    ("warp_barrier_for_two_warps", "LAUNCH_FAILED", "race: "),
    ("read_among_atomics", "LAUNCH_FAILED", "which other threads wrote"),
    ("read_before_the_wait", "LAUNCH_FAILED", "before the wait for the cp.async at"),
    ("wait_without_a_barrier", "LAUNCH_FAILED", "race: read of shared memory"),
    ("copy_past_the_end", "ILLEGAL_ADDRESS", "offset 256 of an allocation of 256 bytes"),
    ("mask_without_the_caller", "LAUNCH_FAILED", "0xfffffffe leaves out this lane"),
    ("masks_that_differ", "LAUNCH_FAILED", "0x0001ffff here, but 0xffff0001 in lane 16"),
    ("mask_with_absent_lanes", "LAUNCH_FAILED", "deadlock: it waits for lanes 0xffffffff"),
    ("divergent_barrier", "LAUNCH_FAILED", "divergent barrier"),
    ("matrix_for_part_of_a_warp", "LAUNCH_FAILED", "needs a whole warp, but has lanes 0xfffffffe"),
    ("endless_loop", "LAUNCH_FAILED", "deadlock or endless loop"),
    ("trap", "LAUNCH_FAILED", "a trap"),
]


@pytest.mark.parametrize(("name", "result", "report"), BUGS, ids=[bug[0] for bug in BUGS])
def test_a_bug_is_reported_with_its_kernel_and_line(gpu, probes, capfd, name, result, report):
    kernel, data = gpu.kernel(probes, name), gpu.put(np.arange(64, dtype=np.int32))
    gpu.launch(kernel, data, 0, block=64, shared=256)
    gpu.wait()
    assert capfd.readouterr().err == ""

    gpu.launch(kernel, data, 1, block=64, shared=256)
    with pytest.raises(DriverError, match=result):
        gpu.wait()

    [fault] = gpu.events("fault")
    assert capfd.readouterr().err == f"gpusim: {fault['message']}\n"
    assert fault["message"].startswith(f"kernel {name}, block (0, 0, 0), thread ")
    assert marked_place(name) in re.findall(r"probes.cu:\d+", fault["message"])
    assert report in fault["message"]
    with pytest.raises(DriverError, match=result):
        gpu.make("cuMemAlloc", 4)


def test_freed_memory_is_not_taken_for_a_new_allocation(gpu, probes, capfd):
    freed = gpu.make("cuMemAlloc", 4)
    gpu.cuMemFree(freed)
    gpu.make("cuMemAlloc", 4)

    gpu.launch(gpu.kernel(probes, "append_digit"), freed, 1)

    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
        gpu.wait()
    assert "a freed allocation of 4 bytes" in capfd.readouterr().err


def test_a_kernel_cannot_reach_pageable_host_memory(gpu, probes, capfd):
    number = np.zeros(1, np.int32)

    gpu.launch(gpu.kernel(probes, "append_digit"), number.ctypes.data, 1)

    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
        gpu.wait()
    assert "which is in no allocation" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("within", "beyond", "report"),
    [
        (
            {"block": 256},
            {"block": (16, 16, 2)},
            "a block of (16, 16, 2) is beyond its 256 threads",
        ),
        ({"block": (1, 1, 64)}, {"block": (1, 1, 65)}, "a block of (1, 1, 65)"),
        ({"grid": (1, 65535)}, {"grid": (1, 65536)}, "a grid of (1, 65536, 1)"),
        ({"grid": 1}, {"grid": 0}, "a grid of (0, 1, 1)"),
        ({"shared": 49152}, {"shared": 49153}, "49153 dynamic bytes of shared memory"),
    ],
)
def test_a_launch_beyond_a_limit_is_refused(gpu, probes, capfd, within, beyond, report):
    kernel, number = gpu.kernel(probes, "append_digit"), gpu.make("cuMemAlloc", 4)
    gpu.launch(kernel, number, 0, **within)

    with pytest.raises(DriverError, match="INVALID_VALUE"):
        gpu.launch(kernel, number, 0, **beyond)

    assert report in capfd.readouterr().err
    gpu.wait()


@pytest.mark.parametrize(("capability", "limit"), [("8.0", 163), ("8.6", 99), ("9.0", 227)])
def test_a_kernel_can_opt_in_to_the_shared_memory_of_its_device(load, probes, capability, limit):
    gpu = load(GPUSIM_CAPABILITY=capability).start()
    kernel, number = gpu.kernel(probes, "append_digit"), gpu.put(np.zeros(1, np.int32))

    gpu.cuFuncSetAttribute(kernel, MAX_DYNAMIC_SHARED_BYTES, limit << 10)
    gpu.launch(kernel, number, 7, shared=limit << 10)

    assert gpu.get(number, 1) == [7]
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        gpu.cuFuncSetAttribute(kernel, MAX_DYNAMIC_SHARED_BYTES, (limit << 10) + 1)


def test_lanes_and_warps_that_spin_let_the_others_run(gpu, probes):
    data = gpu.make("cuMemAlloc", 256)

    gpu.launch(gpu.kernel(probes, "take_turns"), data, block=64, shared=4)

    assert list(gpu.get(data, 64)) == list(range(63, -1, -1))


def test_lanes_that_have_parted_meet_at_a_shuffle(gpu, probes):
    def steps(n: int) -> int:
        return 0 if n <= 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    first = [steps(i) if i % 3 else -1 for i in range(64)]
    sums = np.reshape([steps(x) if x > 100 else x for x in first], (2, 32)).sum(axis=1)
    data = gpu.make("cuMemAlloc", 256)

    gpu.launch(gpu.kernel(probes, "sum_after_parting"), data, block=64)

    assert list(gpu.get(data, 64)) == list(np.repeat(sums, 32))


def test_blocks_run_once_each_in_an_order_that_is_shuffled_but_reproducible(load, probes):
    def two_orders() -> list[list[int]]:
        gpu = load().start()
        kernel, orders = gpu.kernel(probes, "arrival_order"), gpu.make("cuMemAlloc", 480)
        counter = gpu.put(np.zeros(1, np.int32))
        for _ in range(2):
            gpu.launch(kernel, orders, counter, grid=(3, 4, 5), block=1)
        return gpu.get(orders, 120).reshape(2, 60).tolist()

    first, second = two_orders()

    assert sorted(first) == sorted(second) == list(range(60))
    assert sorted(first) != first != second
    assert two_orders() == [first, second]


@pytest.mark.parametrize(
    ("stride", "n_bytes", "n_sectors"),
    [(1, 128, 4), (0, 4, 1), (2, 128, 8), (9, 128, 32), (1023, 128, 5), (256, 16, 4)],
)
def test_traffic_is_counted_for_each_allocation(gpu, probes, stride, n_bytes, n_sectors):
    to, source = gpu.make("cuMemAlloc", 128), gpu.make("cuMemAlloc", 4096)

    gpu.launch(gpu.kernel(probes, "gather"), to, source, stride, grid=3)
    gpu.wait()

    [launch] = gpu.events("launch")
    counts = ("size", "read_bytes", "read_sectors", "written_bytes", "written_sectors")
    assert {t["address"]: [t[name] for name in counts] for t in launch["traffic"]} == {
        to: [128, 0, 0, 3 * 128, 3 * 4],
        source: [4096, 3 * n_bytes, 3 * n_sectors, 0, 0],
    }


@pytest.mark.parametrize(
    ("name", "stride", "n_conflicts"),
    [
        ("read_banks", 0, 0),
        ("read_banks", 1, 0),
        ("read_banks", 2, 1),
        ("read_banks", 32, 31),
        ("read_banks", 33, 0),
        ("read_banks_by_fours", 1, 0),
        ("read_banks_by_fours", 8, 4 * 7),
        ("read_banks_by_fours", 9, 0),
    ],
)
def test_bank_conflicts_are_counted_by_line(gpu, probes, name, stride, n_conflicts):
    gpu.launch(gpu.kernel(probes, name), gpu.make("cuMemAlloc", 512), stride, shared=8192)
    gpu.wait()

    [launch] = gpu.events("launch")
    assert launch["bank_conflicts"] == n_conflicts
    places = [(c["at"].rpartition("/")[2], c["count"]) for c in launch["conflicts"]]
    assert places == ([(marked_place(name), n_conflicts)] if n_conflicts else [])


def test_unwritten_shared_memory_reads_as_nan_and_is_counted(gpu, probes):
    to = gpu.put(np.zeros(32, np.float32))

    gpu.launch(gpu.kernel(probes, "read_banks"), to, 1, shared=128)

    assert np.isnan(gpu.get(to, 32, np.float32)).all()
    assert gpu.events("launch")[0]["uninitialised_reads"] == 32
