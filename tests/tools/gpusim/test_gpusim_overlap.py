"""The checks on kernels that start early: each finds a seeded bug."""

import numpy as np
import pytest
from stand_in import DriverError

BUGS = {
    "read_early": "read before the wait of what the kernel 2 launches earlier",
    "prefetch_early": "read before the wait of what the kernel 2 launches earlier",
    "write_early": "write of global memory before the wait",
    "read_as_constant": "read-only load of what the kernel 2 launches earlier",
    "never_wait": "no thread waited",
}


def run_after_a_producer(gpu, kernels, name, bug, early=True):
    data = gpu.put(np.arange(64, dtype=np.int32))
    chain = [gpu.kernel(kernels, each) for each in ("produce", "only_wait", name)]
    gpu.launch(chain[0], data, early=early)
    gpu.launch(chain[1], early=early)
    gpu.launch(chain[2], data, bug, early=early)
    gpu.wait()


@pytest.mark.parametrize("name", BUGS)
def test_a_kernel_that_starts_early_is_faulted_only_with_its_bug(gpu, overlap_probes, capfd, name):
    run_after_a_producer(gpu, overlap_probes, name, 0)
    assert capfd.readouterr().err == ""

    with pytest.raises(DriverError):
        run_after_a_producer(gpu, overlap_probes, name, 1)

    assert BUGS[name] in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "bug", "message"),
    [
        ("read_early", 0, "holds no weights"),  # though no kernel wrote those very words
        ("prefetch_early", 1, "holds no weights"),
        ("write_early", 1, BUGS["write_early"]),
    ],
)
def test_only_weights_may_be_touched_early_whatever_ran_before(
    gpu, overlap_probes, capfd, name, bug, message
):
    data = gpu.put(np.arange(64, dtype=np.int32))
    gpu.launch(gpu.kernel(overlap_probes, "produce_and_let_start"), data, early=True)
    gpu.put(np.arange(64, dtype=np.int32))  # a copy waits for all that came before it

    gpu.launch(gpu.kernel(overlap_probes, name), data, bug, early=True)
    with pytest.raises(DriverError):
        gpu.wait()

    assert message in capfd.readouterr().err


def test_a_kernel_that_does_not_start_early_need_not_wait(gpu, overlap_probes):
    run_after_a_producer(gpu, overlap_probes, "read_early", 1, early=False)

    assert not gpu.events("fault")
