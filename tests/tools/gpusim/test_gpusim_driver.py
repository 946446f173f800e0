"""The driver's calls: settings, memory, modules, streams, events and graphs."""

import ctypes
import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float
from pathlib import Path

import numpy as np
import pytest
from stand_in import (
    CAPTURE_GLOBAL,
    CAPTURE_RELAXED,
    CAPTURE_THREAD_LOCAL,
    NON_BLOCKING,
    DriverError,
    as_argument,
    module_text,
)


class Digits:
    """A number on the device to which kernels append digits, so it tells the order they ran in."""

    def __init__(self, gpu, probes) -> None:
        self.gpu = gpu
        self.kernel = gpu.kernel(probes, "append_digit")
        self.address = gpu.put(np.zeros(1, np.int32))

    def append(self, digit: int, stream=None) -> None:
        self.gpu.launch(self.kernel, self.address, digit, stream=stream)

    def so_far(self) -> int:
        return self.gpu.peek(self.address, 1)[0]


@pytest.fixture
def digits(gpu, probes) -> Digits:
    return Digits(gpu, probes)


def pinned(gpu, n: int) -> np.ndarray:
    memory = (ctypes.c_int32 * n).from_address(gpu.make("cuMemAllocHost", 4 * n))
    return np.ctypeslib.as_array(memory)


# ---- Settings ----


def describe(gpu) -> list[int]:
    major, minor, n_sms = (gpu.make("cuDeviceGetAttribute", number, 0) for number in (75, 76, 16))
    return [gpu.make("cuDeviceGetCount"), major, minor, n_sms, gpu.make("cuDeviceTotalMem", 0)]


def test_the_device_is_like_an_h100_unless_the_environment_says_otherwise(load):
    assert describe(load().start()) == [1, 9, 0, 132, 80 << 30]

    gpu = load(
        GPUSIM_DEVICES="2",
        GPUSIM_CAPABILITY="7.5",
        GPUSIM_SMS="3",
        GPUSIM_MEMORY="4096",
        GPUSIM_DRIVER_VERSION="11040",
    )

    assert gpu.make("cuDriverGetVersion") == 11040
    assert describe(gpu.start()) == [2, 7, 5, 3, 4096]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SMS", "0"),
        ("MEMORY", "4G"),
        ("CAPABILITY", "80"),
        ("FAIL", "cuInit"),
        ("FAIL", "cuLaunchKernle:1"),
        ("LOG", "/"),
    ],
)
def test_a_bad_setting_is_named_and_the_driver_does_not_start(load, capfd, name, value):
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        load(**{f"GPUSIM_{name}": value}).start()

    assert capfd.readouterr().err.startswith(f"gpusim: GPUSIM_{name}={value}: ")


def test_a_driver_that_is_unloaded_closes_its_log(load):
    load().start()
    n_descriptors = len(os.listdir("/proc/self/fd"))

    load().start()

    assert len(os.listdir("/proc/self/fd")) <= n_descriptors


def test_the_chosen_call_fails_and_so_does_all_after_it(load):
    gpu = load(GPUSIM_FAIL="cuMemAlloc:2").start()
    gpu.make("cuMemAllocHost", 4)
    gpu.make("cuMemAlloc", 4)

    for call in (lambda: gpu.make("cuMemAlloc", 4), gpu.wait, lambda: gpu.make("cuMemAlloc", 4)):
        with pytest.raises(DriverError, match="LAUNCH_FAILED"):
            call()


def test_a_thread_needs_a_context_of_its_own(gpu):
    with ThreadPoolExecutor() as pool, pytest.raises(DriverError, match="INVALID_CONTEXT"):
        pool.submit(gpu.wait).result()


# ---- Memory ----


def test_fresh_memory_is_nan_and_runs_out_at_the_size_of_the_device(gpu):
    most = gpu.make("cuMemAlloc", 79 << 30)

    for dtype in (np.float16, np.float32):
        assert np.isnan(gpu.peek(most + (78 << 30), 10000, dtype)).all()
    with pytest.raises(DriverError, match="OUT_OF_MEMORY"):
        gpu.make("cuMemAlloc", 2 << 30)
    gpu.cuMemFree(most)
    gpu.make("cuMemAlloc", 2 << 30)


def test_a_fill_changes_just_its_bytes(gpu):
    memory = gpu.make("cuMemAlloc", 1 << 20)
    expected = gpu.peek(gpu.make("cuMemAlloc", 1 << 20), 1 << 20, np.uint8)
    for start, end, value in [(3, 100_001, 0), (50_000, 200_000, 9), (60_000, 150_000, 0)]:
        gpu.cuMemsetD8Async(memory + start, value, end - start, gpu.stream)
        expected[start:end] = value

    assert np.array_equal(gpu.get(memory, 1 << 20, np.uint8), expected)


def test_the_host_can_read_pinned_memory_but_not_device_memory(gpu, tmp_path):
    """Where a read would crash, write(2) fails instead."""
    addresses = [gpu.make("cuMemAllocHost", 4), gpu.put(np.zeros(1, np.int32))]

    with (tmp_path / "copy").open("wb") as file:
        written = [ctypes.CDLL(None).write(file.fileno(), as_argument(a), 4) for a in addresses]

    assert written == [4, -1]


def test_a_kernel_cannot_reach_another_device(load, probes, capfd):
    gpu = load(GPUSIM_DEVICES="2").start()
    digits, first = Digits(gpu, probes), gpu.make("cuCtxGetCurrent")
    gpu.cuCtxSetCurrent(gpu.make("cuDevicePrimaryCtxRetain", 1))
    digits.address = gpu.make("cuMemAlloc", 4)
    gpu.cuCtxSetCurrent(first)

    digits.append(1)

    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
        gpu.wait()
    assert "read of the memory of device 1" in capfd.readouterr().err


def test_the_host_cannot_use_memory_through_another_device(load, capfd):
    gpu = load(GPUSIM_DEVICES="2").start()
    theirs, host = gpu.make("cuMemAlloc", 4), np.zeros(1, np.int32)
    gpu.cuCtxSetCurrent(gpu.make("cuDevicePrimaryCtxRetain", 1))
    mine = gpu.put(host)

    for name, *arguments in [
        ("cuMemcpyHtoD", theirs, host, 4),
        ("cuMemcpyDtoH", host, theirs, 4),
        ("cuMemcpyDtoD", mine, theirs, 4),
        ("cuMemsetD8Async", theirs, 0, 4, None),
        ("cuMemFree", theirs),
    ]:
        with pytest.raises(DriverError, match="INVALID_VALUE"):
            getattr(gpu, name)(*arguments)
        assert f"{name}: the memory of device 0, but this is device 1" in capfd.readouterr().err


def test_a_copy_past_the_end_and_a_second_free_are_refused(gpu, capfd):
    memory = gpu.make("cuMemAlloc", 16)

    with pytest.raises(DriverError, match="INVALID_VALUE"):
        gpu.peek(memory + 4, 4)
    assert "cuMemcpyDtoH: 16 bytes at offset 4 of an allocation of 16" in capfd.readouterr().err
    gpu.cuMemFree(memory)
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        gpu.cuMemFree(memory)


# ---- Modules ----

TARGETS = ("-fatbin", "-gencode", "arch=compute_80,code=[sm_80,compute_80]")


@pytest.fixture(scope="module")
def fatbin(compile_cuda) -> bytes:
    return compile_cuda("probes.cu", "--no-compress", *TARGETS)


def test_a_fatbin_is_laid_out_as_the_driver_expects(fatbin):
    magic, version, at, n_bytes = struct.unpack_from("<IHHQ", fatbin)
    assert (magic, version, at + n_bytes) == (0xBA55ED50, 1, len(fatbin))

    payloads = {}
    while at < len(fatbin):
        kind, header, size, architecture, flags = struct.unpack_from("<H2xIQ12xI8xQ", fatbin, at)
        assert (architecture, flags & 0xA000) == (80, 0)
        payloads[kind] = fatbin[at + header : at + header + size]
        at += header + size

    assert at == len(fatbin)
    assert payloads.keys() == {1, 2}
    assert b".target sm_80" in payloads[1] and payloads[1].endswith(b"\0")
    assert payloads[2].startswith(b"\x7fELF")


def test_the_ptx_of_a_fatbin_runs_and_its_kernels_are_logged(gpu, fatbin):
    digits = Digits(gpu, fatbin)
    digits.append(5)
    gpu.wait()

    assert digits.so_far() == 5
    source = (Path(__file__).parent / "probes.cu").read_text()
    kernels = {*re.findall(r"^KERNEL (\w+)", source, re.MULTILINE), "append_digit"}
    assert set(gpu.events("module")[0]["kernels"]) == kernels


def test_a_compressed_fatbin_is_refused_with_the_cure(gpu, compile_cuda, capfd):
    compressed = compile_cuda("probes.cu", "-fatbin", "-gencode", "arch=compute_80,code=compute_80")

    with pytest.raises(DriverError, match="INVALID_IMAGE"):
        gpu.make("cuModuleLoadData", compressed)

    assert "build with --no-compress" in capfd.readouterr().err


def test_an_older_device_cannot_load_the_module(load, fatbin, probes):
    gpu = load(GPUSIM_CAPABILITY="7.5").start()

    for image in (fatbin, probes):
        with pytest.raises(DriverError, match="NO_BINARY_FOR_GPU"):
            gpu.make("cuModuleLoadData", image)


@pytest.mark.parametrize("opcode", ["frob.u32", "add.frob.u32", "add.sat.s32", "add.u32.u32"])
def test_an_unknown_opcode_or_modifier_is_an_error(gpu, capfd, opcode):
    kernel = gpu.kernel(module_text("odd", "", f".reg .b32 x;\n{opcode} x, x, x;"), "odd")

    with pytest.raises(DriverError, match="INVALID_PTX"):
        gpu.launch(kernel)

    assert f"kernel odd: PTX line 7: unknown instruction {opcode} " in capfd.readouterr().err


def test_instructions_are_counted_for_each_warp(gpu):
    loop = "mov.u32 i, 0; again: add.u32 i, i, 1; setp.lt.u32 p, i, 10; @p bra again; bar.sync 0;"
    kernel = gpu.kernel(module_text("loop", "", f".reg .b32 i; .reg .pred p; {loop} ret;"), "loop")

    gpu.launch(kernel, grid=(2, 3), block=33)
    gpu.wait()

    [launch] = gpu.events("launch")
    assert (launch["name"], launch["grid"], launch["block"]) == ("loop", [2, 3, 1], [33, 1, 1])
    assert (launch["instructions"], launch["barriers"]) == (6 * 2 * (1 + 30 + 2), 6)


# ---- Streams and events ----


def test_work_runs_in_order_and_only_when_something_waits_for_it(gpu, digits):
    result = np.zeros(1, np.int32)
    digits.append(1)
    digits.append(2)
    gpu.cuMemcpyDtoHAsync(result, digits.address, 4, gpu.stream)
    assert (digits.so_far(), result[0]) == (0, 0)

    gpu.wait()

    assert result[0] == 12
    last = [e["event"] for e in gpu.events("launch", "copy", "wait")][-4:]
    assert last == ["launch", "launch", "copy", "wait"]


def test_a_copy_reads_pageable_memory_at_once_and_pinned_memory_when_it_runs(gpu):
    memory = gpu.make("cuMemAlloc", 8)
    for i, host in enumerate([np.empty(1, np.int32), pinned(gpu, 1)]):
        host[0] = 1
        gpu.cuMemcpyHtoDAsync(memory + 4 * i, host, 4, gpu.stream)
        host[0] = 2

    assert list(gpu.get(memory, 2)) == [1, 2]


def test_a_stream_waits_for_what_came_before_an_event_and_no_more(gpu, digits):
    other, event = gpu.make("cuStreamCreate", NON_BLOCKING), gpu.make("cuEventCreate", 0)
    digits.append(1, other)
    gpu.cuEventRecord(event, other)
    digits.append(2, other)
    gpu.cuStreamWaitEvent(gpu.stream, event, 0)
    gpu.cuEventRecord(event, other)
    digits.append(3)

    gpu.wait()
    assert digits.so_far() == 13
    gpu.cuCtxSynchronize()
    assert digits.so_far() == 132


def test_the_default_stream_keeps_order_with_blocking_streams_only(gpu, digits):
    blocking = gpu.make("cuStreamCreate", 0)
    digits.append(9)
    digits.append(1, blocking)
    digits.append(2, 0)
    digits.append(3, blocking)

    assert digits.so_far() == 123


def test_the_time_between_events_is_known_once_they_are_done(gpu, digits):
    start, end, ms = gpu.make("cuEventCreate", 0), gpu.make("cuEventCreate", 0), c_float()
    gpu.cuEventRecord(start, gpu.stream)
    digits.append(1)
    gpu.cuEventRecord(end, gpu.stream)
    digits.append(2)
    with pytest.raises(DriverError, match="NOT_READY"):
        gpu.cuEventElapsedTime(byref(ms), start, end)

    gpu.cuEventSynchronize(end)
    gpu.cuEventElapsedTime(byref(ms), start, end)

    assert ms.value > 0
    assert digits.so_far() == 1


def test_a_destroyed_stream_has_done_its_work_and_takes_no_more(gpu, digits):
    digits.append(1)
    gpu.cuStreamDestroy(gpu.stream)

    assert digits.so_far() == 1
    with pytest.raises(DriverError, match="INVALID_HANDLE"):
        digits.append(2)


# ---- Graphs ----


def test_a_graph_replays_its_parameters_with_fresh_data(gpu, digits):
    start = pinned(gpu, 1)
    gpu.cuStreamBeginCapture(gpu.stream, CAPTURE_THREAD_LOCAL)
    gpu.cuMemcpyHtoDAsync(digits.address, start, 4, gpu.stream)
    digits.append(1)
    digits.append(2)
    graph = gpu.end_capture()
    assert gpu.get(digits.address, 1) == [0]

    for start[0] in (7, 8):
        gpu.cuGraphLaunch(graph, gpu.stream)
        assert gpu.get(digits.address, 1) == [100 * start[0] + 12]

    assert [e["nodes"] for e in gpu.events("graph_launch")] == [3, 3]
    assert [e["in_graph"] for e in gpu.events("launch")] == [True] * 4


def test_a_graph_that_outlives_its_memory_faults(gpu, digits, capfd):
    gpu.cuStreamBeginCapture(gpu.stream, CAPTURE_THREAD_LOCAL)
    gpu.cuMemsetD8Async(digits.address, 0, 4, gpu.stream)
    graph = gpu.end_capture()
    gpu.cuMemFree(digits.address)

    gpu.cuGraphLaunch(graph, gpu.stream)

    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
        gpu.wait()
    assert "a freed allocation" in capfd.readouterr().err


def wait_for_an_outside_event(gpu, digits):
    other, event = gpu.make("cuStreamCreate", NON_BLOCKING), gpu.make("cuEventCreate", 0)
    gpu.cuEventRecord(event, other)
    gpu.cuStreamWaitEvent(gpu.stream, event, 0)


def time_a_captured_event(gpu, digits):
    event = gpu.make("cuEventCreate", 0)
    gpu.cuEventRecord(event, gpu.stream)
    gpu.cuEventElapsedTime(byref(c_float()), event, event)


ILLEGAL_IN_CAPTURE = {
    "allocate": lambda gpu, digits: gpu.make("cuMemAlloc", 4),
    "free": lambda gpu, digits: gpu.cuMemFree(digits.address),
    "wait for the stream": lambda gpu, digits: gpu.wait(),
    "wait for the context": lambda gpu, digits: gpu.cuCtxSynchronize(),
    "copy and wait": lambda gpu, digits: digits.so_far(),
    "copy pageable memory": lambda gpu, d: gpu.cuMemcpyHtoDAsync(d.address, b"1", 1, gpu.stream),
    "wait for an outside event": wait_for_an_outside_event,
    "time a captured event": time_a_captured_event,
}


@pytest.mark.parametrize("call", ILLEGAL_IN_CAPTURE)
def test_an_illegal_call_spoils_the_capture_but_not_the_stream(gpu, digits, capfd, call):
    gpu.cuStreamBeginCapture(gpu.stream, CAPTURE_THREAD_LOCAL)
    digits.append(1)

    with pytest.raises(DriverError, match="CAPTURE"):
        ILLEGAL_IN_CAPTURE[call](gpu, digits)

    assert "illegal during a graph capture" in capfd.readouterr().err
    with pytest.raises(DriverError, match="CAPTURE_INVALIDATED"):
        gpu.end_capture()
    digits.append(2)
    assert gpu.get(digits.address, 1) == [2]


@pytest.mark.parametrize(
    ("mode", "allowed"),
    [(CAPTURE_GLOBAL, []), (CAPTURE_THREAD_LOCAL, ["other"]), (CAPTURE_RELAXED, ["other", "own"])],
)
def test_the_mode_of_a_capture_says_which_threads_may_allocate(gpu, mode, allowed):
    context, succeeded = gpu.make("cuCtxGetCurrent"), []

    def allocate(thread: str) -> None:
        gpu.cuCtxSetCurrent(context)
        try:
            gpu.make("cuMemAlloc", 4)
        except DriverError:
            return
        succeeded.append(thread)

    gpu.cuStreamBeginCapture(gpu.stream, mode)
    with ThreadPoolExecutor() as pool:
        pool.submit(allocate, "other").result()
    allocate("own")

    assert succeeded == allowed


def test_the_default_stream_cannot_be_captured(gpu):
    with pytest.raises(DriverError, match="CAPTURE_UNSUPPORTED"):
        gpu.cuStreamBeginCapture(0, CAPTURE_THREAD_LOCAL)


def test_a_stream_that_is_forked_in_a_capture_must_be_joined(gpu, digits):
    other, event = gpu.make("cuStreamCreate", NON_BLOCKING), gpu.make("cuEventCreate", 0)

    def capture(joins: bool) -> int:
        gpu.cuStreamBeginCapture(gpu.stream, CAPTURE_THREAD_LOCAL)
        digits.append(1)
        gpu.cuEventRecord(event, gpu.stream)
        gpu.cuStreamWaitEvent(other, event, 0)
        digits.append(2, other)
        if joins:
            gpu.cuEventRecord(event, other)
            gpu.cuStreamWaitEvent(gpu.stream, event, 0)
        return gpu.end_capture()

    with pytest.raises(DriverError, match="CAPTURE_UNJOINED"):
        capture(joins=False)
    gpu.cuGraphLaunch(capture(joins=True), gpu.stream)
    assert gpu.get(digits.address, 1) == [12]
