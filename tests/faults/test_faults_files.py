"""Results and downloads when the disk fills or a connection is cut: the user loses nothing."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from command_line import TIMEOUT_S, call, error_of
from mock_hub import REPOSITORY, MockHub
from refusing import DESCRIPTORS, DISK, INNERMOST, MEMORY, Refusals, check_error, long
from serving import wait_until


def run(refusals: Refusals, *words: object, env: dict | None = None) -> subprocess.CompletedProcess:
    return subprocess.run(
        [refusals.program, *map(str, words)],
        env=os.environ | refusals.env | (env or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


# ---- Results ----

REPLAY = "replay --synthetic qwen3.5-0.8b --memory 3G --context 256 --requests 4 --policy fcfs"
REPLAY += " --prompt-tokens 8 --reply-tokens 4"
SAMPLES = "--threads 1 --samples 6 --sample-ms 0 --rotate-bytes 1"
TABLE = '{"format": "tuning", "format_version": 1, "devices": {"mine": {}}}'


def html(text: str) -> bool:
    return text.rstrip().endswith("</html>")


@pytest.mark.parametrize(
    ("command", "before", "is_whole"),
    [
        pytest.param(f"{REPLAY} --html", None, html, id="report"),
        pytest.param(f"{REPLAY} --timeline", None, json.loads, id="timeline"),
        pytest.param(
            f"tune MODEL {SAMPLES} --chunk 1 --max-batch 1 --draft none --tuning",
            TABLE,
            lambda text: "mine" in json.loads(text)["devices"],
            id="tuning table",
        ),
        pytest.param(
            "bench model MODEL --threads 1 --fit-seconds 0.2 --fit-cost",
            None,
            json.loads,
            id="cost model",
            marks=pytest.mark.long,
        ),
        pytest.param(
            f"bench kernels MODEL {SAMPLES} --op rmsnorm --rows 1 --plot",
            "older",
            lambda text: len(ElementTree.fromstring(text)),
            id="plot",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_result_replaces_the_older_one_whole_or_not_at_all(
    driver, tiny_models, tmp_path, command, before, is_whole
):
    """Where only an earlier result may be replaced, a first run writes one."""
    out = tmp_path / "results" / "out"
    out.parent.mkdir()
    words = [tiny_models / "qwen2" if word == "MODEL" else word for word in command.split()]
    with Refusals(driver("faulty_pawl"), tmp_path) as refusals:
        if before is None:
            assert run(refusals, *words, out).returncode == 0
            before = out.read_text()
        for refusal in refusals.sweep(DISK, lasting=True):
            out.write_text(before)
            with refusal:
                result = run(refusals, *words, out)
            if refusal.came:
                check_error(result.returncode, result.stderr, DISK)
                assert contents(out.parent) == {"out": before.encode()}
            else:
                assert result.returncode == 0, result.stderr
                assert is_whole(out.read_text())
            assert refusals.held() == (0, 0, 0)


def test_a_limit_on_file_sizes_is_an_error_too(pawl, tmp_path):
    out = tmp_path / "out"
    call(pawl, *REPLAY.split(), "--html", out)
    before = contents(tmp_path)

    result = call("prlimit", "--fsize=100", pawl, *REPLAY.split(), "--html", out, status=1)

    assert f"pawl: error: cannot write {out}: File too large" in result.stderr
    assert contents(tmp_path) == before


# ---- Downloads ----

WEIGHTS = random.Random(0).randbytes(40_000)
SETTINGS = {"config.json": b"{}", "tokenizer.json": b"{ }", "tokenizer_config.json": b"{  }"}
OLDER = SETTINGS | {"model.safetensors": WEIGHTS[::-1]}
NEWER = SETTINGS | {"model.safetensors": WEIGHTS, "config.json": b'{"a": 1}'}


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.publish(NEWER)
        yield mock


@pytest.fixture
def env(hub, tmp_path):
    return hub.env(tmp_path)


def pulled(pawl: Path, env: dict, *flags: str) -> dict[str, bytes]:
    return contents(Path(call(pawl, "pull", REPOSITORY, *flags, env=env).stdout.strip()))


@pytest.mark.parametrize("n_bytes", [0, 1, 16384, len(WEIGHTS) - 1])
def test_a_download_that_is_cut_is_reported_and_resumes(pawl, hub, env, n_bytes):
    hub.breaks = [n_bytes, 0] if n_bytes else [0]

    message = error_of(pawl, "pull", REPOSITORY, env=env, status=1)

    assert "model.safetensors" in message
    assert (f"; {n_bytes} of 40000 bytes are kept" in message) == (n_bytes > 0)
    assert pulled(pawl, env) == NEWER
    assert [r.first_byte for r in hub.requests if r.at_cdn][-1] == n_bytes


def test_a_download_that_is_killed_resumes(pawl, hub, env, tmp_path):
    hub.breaks, hub.stalls = [30_000], True
    with subprocess.Popen([pawl, "pull", REPOSITORY], env=os.environ | env) as process:
        try:
            wait_until(lambda: [r for r in hub.requests if r.at_cdn], "the weights are asked for")
            (unfinished,) = tmp_path.rglob("*.incomplete")
            wait_until(lambda: unfinished.stat().st_size == 30_000, "a part has come")
        finally:
            process.kill()

    assert pulled(pawl, env) == NEWER
    assert [r.first_byte for r in hub.requests if r.at_cdn] == [0, 30_000]


@pytest.mark.parametrize("lacking", [DISK, long(DESCRIPTORS), long(MEMORY)])
def test_an_update_that_fails_leaves_the_older_model_and_resumes(
    pawl, driver, hub, env, tmp_path, lacking
):
    cache, offline = tmp_path / "cache", env | {"HF_HUB_OFFLINE": "1"}
    hub.publish(OLDER)
    assert pulled(pawl, env) == OLDER
    older = shutil.copytree(cache, tmp_path / "older", symlinks=True)
    hub.publish(NEWER)

    with Refusals(driver("faulty_pawl"), tmp_path) as refusals:
        for refusal in refusals.sweep(lacking, INNERMOST):
            shutil.rmtree(cache)
            shutil.copytree(older, cache, symlinks=True)
            with refusal:
                result = run(refusals, "pull", REPOSITORY, "--refresh", env=env)
            assert refusals.held() == (0, 0, 0)
            assert list(cache.rglob("draft*")) == []
            if result.returncode == 0:
                assert contents(Path(result.stdout.strip())) == NEWER
                continue
            assert refusal.came
            check_error(result.returncode, result.stderr, lacking)
            assert pulled(pawl, offline) in (OLDER, NEWER)
            assert lacking == MEMORY or pulled(pawl, env, "--refresh") == NEWER
