"""The program when descriptors or disk run out, or a download is cut: the user loses nothing."""

import json
import os
import random
import resource
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from command_line import TIMEOUT_S, call, error_of
from mock_hub import REPOSITORY, MockHub
from refusing import CAUSES, DESCRIPTORS, DISK, INNERMOST, MEMORY, Refusals, long
from serving import Response, Server, encode_request, wait_until


def run(refusals: Refusals, *words: object, env: dict | None = None) -> subprocess.CompletedProcess:
    return subprocess.run(
        [refusals.program, *map(str, words)],
        env=os.environ | refusals.env | (env or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )


def check_error(result: subprocess.CompletedProcess, lacking: str) -> None:
    error = result.stderr.partition("pawl: error: ")[2]
    assert result.returncode == 1, result.stderr
    assert any(cause in error for cause in CAUSES[lacking]), result.stderr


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
                check_error(result, DISK)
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
            check_error(result, lacking)
            assert pulled(pawl, offline) in (OLDER, NEWER)
            assert lacking == MEMORY or pulled(pawl, env, "--refresh") == NEWER


# ---- Serving ----

SERVE = ["--context", 256, "--max-batch", 1, "--threads", 1]
BODY = {"prompt": list(range(10, 110)), "max_tokens": 4, "temperature": 0}


@pytest.mark.long
@pytest.mark.parametrize("lacking", [DESCRIPTORS, DISK, MEMORY])
def test_a_server_that_cannot_start_says_why(driver, tiny_models, tmp_path, lacking):
    out = tmp_path / "out"
    flags = ["--record", out / "record", "--timeline", out / "timeline", "--api-key", "key"]
    with Refusals(driver("faulty_pawl"), tmp_path) as refusals:
        for refusal in refusals.sweep(lacking, INNERMOST):
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            words = [refusals.program, "serve", tiny_models / "qwen2.gguf", "--port", 0, *SERVE]
            with (
                refusal,
                subprocess.Popen(
                    [str(word) for word in words + flags],
                    env=os.environ | refusals.env,
                    stderr=subprocess.PIPE,
                    text=True,
                ) as process,
            ):
                log = ""
                for line in process.stderr:
                    log += line
                    if line.startswith("pawl: ready"):
                        process.terminate()
            if "pawl: ready" in log:
                assert process.returncode == 0, log
            else:
                check_error(subprocess.CompletedProcess([], process.returncode, "", log), lacking)
            assert refusals.held() == (0, 0, 0)


def test_a_server_without_descriptors_serves_its_clients_and_recovers(pawl, tiny_models, tmp_path):
    def text_of(sock, first_token):
        sock.sendall(encode_request("POST", "/v1/completions", ask(first_token)))
        return Response.read(sock).json()["choices"][0]["text"]

    def ask(first_token):
        return BODY | {"prompt": [first_token, *BODY["prompt"]]}

    model = tiny_models / "trained"
    with Server(pawl, model, *SERVE) as server, server.connect() as sock:
        right = [text_of(sock, token) for token in range(3)]

    with Server(pawl, model, *SERVE, "--cache-dir", tmp_path) as server, server.connect() as sock:
        assert text_of(sock, 0) == right[0]
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))

        assert text_of(sock, 1) == right[1]
        with server.send("POST", "/v1/completions", ask(2)) as late:
            wait_until(lambda: "Too many open files" in server.log(), "the server says why")
            n_files = len(list(tmp_path.iterdir()))
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)

            assert Response.read(late).json()["choices"][0]["text"] == right[2]
        wait_until(lambda: len(list(tmp_path.iterdir())) > n_files, "the cache is written again")
