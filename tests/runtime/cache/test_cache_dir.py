"""--cache-dir from outside: a server's files serve the next one, and never change a reply."""

import shutil
import signal
import stat
from pathlib import Path

import pytest

from command_line import error_of
from serving import Server, wait_until

PROMPT = [10 + i * 37 % 200 for i in range(600)]


def ask(server: Server, prompt: list[int] = PROMPT, **more: object) -> tuple[int, object]:
    """The cached tokens, and the reply with its logprobs."""
    body = {"prompt": prompt, "max_tokens": 8, "seed": 1, "logprobs": 3, "ignore_eos": True}
    reply = server.post("/v1/completions", body | more)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return tmp_path / "made" / "cache"


@pytest.fixture
def serve(pawl, tiny_models, folder):
    def start(*flags: object, model: Path = tiny_models / "trained", program: Path = pawl, **more):
        return Server(program, model, "--cache-dir", folder, "--context", 1024, *flags, **more)

    return start


@pytest.mark.parametrize("name", ["trained", "llama"])
def test_a_killed_server_s_files_give_the_same_reply(serve, tiny_models, folder, name):
    model = tiny_models / name
    with serve(model=model) as server:
        n_cached, cold = ask(server)
    assert n_cached == 0
    names = {path.name for path in folder.iterdir()}
    shutil.rmtree(folder)

    with serve(model=model, exit_status=-signal.SIGKILL) as server:
        ask(server)
        wait_until(lambda: names <= {p.name for p in folder.iterdir()}, "the files are written")
        server.process.kill()
    assert names <= {path.name for path in folder.iterdir()}

    with serve("--trace", "--chunk", 50, model=model) as server:
        n_cached, warm = ask(server)
        wait_until(lambda: "disk" in server.log(), "the trace names the tier")
    assert n_cached > len(PROMPT) * 3 // 4
    assert warm == cold
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_whatever_changes_the_bits_misses(serve, pawl, tiny_models, tmp_path):
    model = Path(shutil.copytree(tiny_models / "trained", tmp_path / "model"))
    other_build = Path(shutil.copy(pawl, tmp_path / "pawl"))
    with other_build.open("ab") as file:
        file.write(b"\0")

    def is_found(*flags: object, program: Path = pawl, salt: str = "ours") -> bool:
        with serve(*flags, model=model, program=program) as server:
            n_cached, _ = ask(server, PROMPT[:200], cache_salt=salt)
            assert "cache file" not in server.log()
        return n_cached > 0

    assert not is_found()
    assert not is_found(salt="theirs")
    assert not is_found(program=other_build)
    assert not is_found("--kv-type", "q8_0")
    assert not is_found("--quant", "q8_0")
    assert not is_found("--draft", "none")
    assert not is_found("--device", "reference")
    assert is_found()

    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-1000] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    assert not is_found()


@pytest.mark.parametrize("kind", ["page", "state"])
def test_damaged_files_warn_and_leave_the_reply_right(serve, folder, kind):
    with serve() as server:
        _, cold = ask(server)
    for path in folder.glob(f"*.{kind}"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)

    with serve() as server:
        assert ask(server) == (0, cold)
        assert "its checksum is wrong" in server.log()
    with serve() as server:
        n_cached, mended = ask(server)
    assert n_cached > 0 and mended == cold


def test_the_folder_keeps_the_latest_prompts_within_its_limit(serve, folder):
    def n_bytes() -> int:
        return sum(path.stat().st_size for path in folder.iterdir())

    with serve() as server:
        ask(server)
    limit = n_bytes() * 3 // 2
    prompts = [[first, *PROMPT] for first in range(20, 24)]
    for prompt in prompts:
        with serve("--cache-dir-size", limit) as server:
            ask(server, prompt)
        assert n_bytes() <= limit

    with serve("--cache-dir-size", limit) as server:
        assert ask(server, prompts[-1])[0] > 0
        assert ask(server, prompts[0])[0] == 0


def test_a_folder_that_cannot_be_used_is_an_error(pawl, tiny_models, tmp_path):
    path = tmp_path / "file"
    path.touch()
    words = ["run", tiny_models / "trained", "--cache-dir", path, "--max-tokens", 1, "Hi"]
    assert f"cannot use {path} as the cache folder" in error_of(pawl, *words, status=2)
