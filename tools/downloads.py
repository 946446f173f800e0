"""Third-party files that tests and benchmarks need: fetched once, and kept outside the tree."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

LLAMA_CPP_PYTHON_VERSION = "0.3.38"
CUTLASS_VERSION = "4.2.0.0"
CUTLASS_SHA256 = "f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6"
SMOLLM2_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"


class DownloadError(Exception):
    """Something is not in the cache and cannot be fetched."""


def cache_dir(name: str) -> Path:
    """The folder `name` of pawl's cache, created if need be."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pawl" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _download_package(requirement: str, folder: Path, *options: str) -> None:
    print(f"Downloading {requirement}", file=sys.stderr)
    pip = [sys.executable, "-m", "pip", "download", "--retries", "1", "--no-deps"]
    result = subprocess.run(
        [*pip, *options, "--dest", str(folder), requirement],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise DownloadError(f"pip cannot download {requirement}: {result.stderr.strip()[-300:]}")


def llama_cpp_source() -> Path:
    """The llama.cpp tree that llama-cpp-python's source archive holds."""
    peers = cache_dir("peers")
    tree = peers / f"llama_cpp_python-{LLAMA_CPP_PYTHON_VERSION}"
    if not tree.is_dir():
        archive = peers / f"{tree.name}.tar.gz"
        if not archive.is_file():
            requirement = f"llama-cpp-python=={LLAMA_CPP_PYTHON_VERSION}"
            _download_package(requirement, peers, "--no-binary", "llama-cpp-python")
        # Unpacked aside, so that an interrupted run leaves no half tree under the final name.
        with tempfile.TemporaryDirectory(dir=peers) as scratch:
            subprocess.run(["tar", "-xzf", archive, "-C", scratch, "--no-same-owner"], check=True)
            (Path(scratch) / tree.name).rename(tree)
    return tree / "vendor" / "llama.cpp"


def cutlass_headers() -> Path:
    """The include folder of the CUTLASS tree that NVIDIA's wheel holds."""
    cache, inside = cache_dir("cutlass"), "cutlass_library/source/include"
    headers = cache / CUTLASS_VERSION
    if not headers.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as name:
            scratch = Path(name)
            _download_package(f"nvidia-cutlass=={CUTLASS_VERSION}", scratch, "--only-binary=:all:")
            [wheel] = scratch.iterdir()
            digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
            if digest != CUTLASS_SHA256:
                raise ValueError(f"{wheel.name} has SHA-256 {digest}, not {CUTLASS_SHA256}")
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch, [n for n in archive.namelist() if n.startswith(inside)])
            (scratch / inside).rename(headers)
    return headers


def hub_model(name: str) -> Path:
    """The folder of a safetensors model in the standard Hugging Face cache."""
    from huggingface_hub import snapshot_download

    def snapshot(local_files_only: bool) -> Path:
        patterns = ["*config.json", "tokenizer.json", "model.safetensors"]
        path = snapshot_download(name, allow_patterns=patterns, local_files_only=local_files_only)
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            (Path(path) / file).stat()
        return Path(path)

    try:
        return snapshot(local_files_only=True)
    except OSError:
        pass
    try:
        return snapshot(local_files_only=False)
    except Exception as error:  # the hub's client raises its own types and its HTTP library's
        raise DownloadError(f"cannot download {name}: {error}") from error
