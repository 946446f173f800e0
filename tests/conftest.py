"""Fixtures for all of the pytest suite. PAWL_BUILD names the build folder under test."""

import contextlib
import fcntl
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from scripted import ScriptedServer
from tools import downloads, trained_gguf

ROOT = Path(__file__).resolve().parent.parent

# These tests expect the CPU, or the simulator where they ask for it. `make gpu-check` uses a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("PAWL_API_KEY", None)


def _built(path: Path) -> Path:
    if not path.is_file():
        pytest.fail(f"{path} is not built; `make test` builds it", pytrace=False)
    return path


def _downloaded(fetch: Callable[[], Path]) -> Path:
    """Offline, the test is skipped; in CI it must run, so it fails."""
    try:
        # Stages that run side by side may want the same download.
        with (downloads.cache_dir("locks") / "downloads").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return fetch()
    except downloads.DownloadError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"needs the network: {error}")


@pytest.fixture(scope="session", autouse=True)
def _no_tuning_table(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Keeps the user's own table out of the tests, and the tests out of it."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def build_dir() -> Path:
    return ROOT / os.environ.get("PAWL_BUILD", "build")


@pytest.fixture(scope="session")
def pawl(build_dir: Path) -> Path:
    return _built(build_dir / "pawl")


@pytest.fixture(scope="session")
def driver(build_dir: Path) -> Callable[[str], Path]:
    """driver("NAME") is the program built from tests/drivers/NAME.c."""
    return lambda name: _built(build_dir / "drivers" / name)


@pytest.fixture(scope="session")
def nvcc() -> str:
    """The CUDA compiler. Without it, the test is skipped; in CI it must run, so it fails."""
    found = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    compiler = os.environ.get("PAWL_NVCC", found)
    if not compiler:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs nvcc, for the CUDA back end and the GPU simulator")
    return compiler


@pytest.fixture(scope="session")
def gpusim(nvcc: str) -> dict[str, str]:
    """What to add to a program's environment so that it finds the simulated GPU."""
    folder = ROOT / os.environ.get("PAWL_GPUSIM", "build/gpusim")
    _built(folder / "libcuda.so.1")
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="session")
def tiny_models() -> Path:
    """The folder that holds FAMILY/ and FAMILY.gguf for each family; see its README."""
    return ROOT / "tests" / "data" / "models"


@pytest.fixture(scope="session")
def trained_ggufs(tmp_path_factory: pytest.TempPathFactory) -> trained_gguf.Files:
    """The trained model as GGUF files: .with_head, .without_head and .head_alone."""
    return trained_gguf.write_files(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def scripted(
    driver: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., ScriptedServer]]:
    """scripted(template="xml", *flags) is a server that follows a script: see scripted.py."""
    with contextlib.ExitStack() as servers:

        @functools.cache
        def start(*words: object) -> ScriptedServer:
            folder = tmp_path_factory.mktemp("scripted")
            return servers.enter_context(ScriptedServer(driver("scripted"), folder, *words))

        yield lambda template="xml", *flags: start(template, *flags)


@pytest.fixture(scope="session")
def smollm2() -> Path:
    """The safetensors folder of the real SmolLM2-135M-Instruct."""
    return _downloaded(lambda: downloads.hub_model(downloads.SMOLLM2_135M))


@pytest.fixture(scope="session")
def llama_cpp_source() -> Path:
    """The llama.cpp tree, for its vocabulary files and chat templates."""
    return _downloaded(downloads.llama_cpp_source)


@pytest.fixture(scope="session")
def cutlass_headers() -> Path:
    """The include folder of NVIDIA's CUTLASS and CuTe."""
    return _downloaded(downloads.cutlass_headers)
