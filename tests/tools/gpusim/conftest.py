"""Fixtures for the simulator's own tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from stand_in import Gpu

WHICH_IS_LOADED = """
import ctypes
ctypes.CDLL("libcuda.so.1")
print(next(line.split(None, 5)[5] for line in open("/proc/self/maps") if "libcuda" in line), end="")
"""


@pytest.fixture(scope="session")
def libraries(gpusim) -> list[Path]:
    """The builds of the driver that this processor runs. The last is the one the loader takes."""
    folder = Path(gpusim["LD_LIBRARY_PATH"]).resolve()
    built = [folder / "libcuda.so.1", *sorted(folder.glob("glibc-hwcaps/*/libcuda.so.1"))]
    command = [sys.executable, "-c", WHICH_IS_LOADED]
    taken = subprocess.check_output(command, env=os.environ | gpusim, text=True)
    return built[: built.index(Path(taken.strip())) + 1]


@pytest.fixture
def load(libraries, tmp_path, monkeypatch):
    """load(GPUSIM_...=) is a fresh driver with those settings. It closes the one before."""
    opened = []

    def load_driver(library: Path = libraries[-1], **settings: str) -> Gpu:
        while opened:
            opened.pop().close()
        log = tmp_path / "log"
        log.write_text("")
        for name, value in ({"GPUSIM_LOG": str(log)} | settings).items():
            monkeypatch.setenv(name, value)
        opened.append(Gpu(library, log))
        return opened[0]

    yield load_driver
    while opened:
        opened.pop().close()


@pytest.fixture
def gpu(load) -> Gpu:
    return load().start()


@pytest.fixture(scope="session")
def compile_cuda(nvcc, tmp_path_factory):
    """compile_cuda("NAME.cu", flags...) is what nvcc makes of that file of this folder."""

    def run_nvcc(name: str, *flags: str) -> bytes:
        output = tmp_path_factory.mktemp("nvcc") / "output"
        source = Path(__file__).parent / name
        subprocess.run([nvcc, "-std=c++17", "-lineinfo", *flags, source, "-o", output], check=True)
        return output.read_bytes()

    return run_nvcc


@pytest.fixture(scope="session")
def probes(compile_cuda) -> bytes:
    return compile_cuda("probes.cu", "-ptx", "-arch=compute_80")


@pytest.fixture(scope="session")
def overlap_probes(compile_cuda) -> bytes:
    return compile_cuda("overlap_probes.cu", "-ptx", "-arch=compute_90")
