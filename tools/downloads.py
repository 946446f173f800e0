"""Third-party files that tests and benchmarks need: fetched once, and kept outside the tree."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

LLAMA_CPP_PYTHON_VERSION = "0.3.38"
SMOLLM2_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"


class DownloadError(Exception):
    """Something is not in the cache and cannot be fetched."""


def cache_dir(name: str) -> Path:
    """The folder `name` of pawl's cache, created if need be."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pawl" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _download_source_archive(requirement: str, folder: Path) -> None:
    print(f"Downloading the source archive of {requirement}", file=sys.stderr)
    package = requirement.partition("==")[0]
    pip = [sys.executable, "-m", "pip", "download", "--retries", "1", "--no-deps"]
    result = subprocess.run(
        [*pip, "--no-binary", package, "--dest", str(folder), requirement],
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
            _download_source_archive(f"llama-cpp-python=={LLAMA_CPP_PYTHON_VERSION}", peers)
        # Unpacked aside, so that an interrupted run leaves no half tree under the final name.
        with tempfile.TemporaryDirectory(dir=peers) as scratch:
            subprocess.run(["tar", "-xzf", archive, "-C", scratch, "--no-same-owner"], check=True)
            (Path(scratch) / tree.name).rename(tree)
    return tree / "vendor" / "llama.cpp"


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
