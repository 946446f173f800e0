"""`make install` gives a program that runs, and what other programs and policies are built on."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from command_line import call, make_as_built
from serving import Server

PREFIX = "/opt/pawl"
POLICY = Path("examples/reserve.c")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


@pytest.fixture(scope="module")
def staged(tmp_path_factory: pytest.TempPathFactory, build_dir: Path) -> Path:
    """DESTDIR."""
    folder = tmp_path_factory.mktemp("staged")
    make_as_built(build_dir, "install", f"DESTDIR={folder}", f"PREFIX={PREFIX}")
    return folder


def pkg_config(staged: Path, *flags: str) -> list[str]:
    prefix = f"{staged}{PREFIX}"
    moved = f"--define-variable=prefix={prefix}"
    return call("pkg-config", moved, *flags, f"{prefix}/lib/pkgconfig/pawl.pc").stdout.split()


def test_the_program_and_the_library_state_one_version(staged: Path) -> None:
    [version] = pkg_config(staged, "--modversion")

    assert call(f"{staged}{PREFIX}/bin/pawl", "--version").stdout == f"pawl {version}\n"


@pytest.mark.parametrize(("name", "symbols"), [("libpawl.a", "-g"), ("libpawl.so", "--dynamic")])
def test_a_library_exports_the_public_api_and_no_more(
    staged: Path, name: str, symbols: str
) -> None:
    listing = call("nm", symbols, "--defined-only", f"{staged}{PREFIX}/lib/{name}").stdout
    names = {words[2] for words in map(str.split, listing.splitlines()) if len(words) == 3}

    header = Path(f"{staged}{PREFIX}/include/pawl.h").read_text()
    declared = set(re.findall(r"^(?!static|typedef)\w[^(;\n]*\b(pawl_\w+)\(", header, re.MULTILINE))
    assert "pawl_submit" in declared
    assert names == declared


@pytest.mark.parametrize("is_static", [False, True], ids=["shared", "static"])
def test_the_example_built_on_it_replies_as_the_program_does(
    staged: Path, build_dir: Path, pawl: Path, tiny_models: Path, tmp_path: Path, is_static: bool
) -> None:
    compiler, *flags = (build_dir / "flags").read_text().split()
    sanitizers = [flag for flag in flags if flag.startswith("-fsanitize")]
    example, model = tmp_path / "stream", tiny_models / "qwen3_5"
    library = pkg_config(staged, "--cflags", "--libs", *["--static"] * is_static)
    library = ["-l:libpawl.a" if is_static and word == "-lpawl" else word for word in library]
    source = f"{staged}{PREFIX}/share/doc/pawl/examples/stream.c"
    call(compiler, "-Wall", "-Werror", *sanitizers, source, *library, "-o", example)

    printed = call(example, model).stdout

    greedy = ["--temperature", "0", "--max-tokens", "100"]
    reply = call(pawl, "run", model, "Why is the sky blue?", *greedy).stdout
    assert reply.strip()
    assert printed.startswith(reply)
    assert ("libpawl.so.1" in call("readelf", "--dynamic", example).stdout) != is_static


def test_the_manual_page_has_every_command_and_flag(staged: Path, pawl: Path) -> None:
    page = Path(f"{staged}{PREFIX}/share/man/man1/pawl.1").read_text().replace("\\-", "-")
    commands = re.findall(r"^\.SS pawl ([a-z ]+) ", page, re.MULTILINE)
    helps = "".join(call(pawl, "help", *command.split()).stdout for command in commands)

    assert len(commands) == len(re.findall(r"^  \w", call(pawl, "help").stdout, re.MULTILINE))
    listed = re.findall(r"^\.TP\n\\fB(--[^\\]+)", page, re.MULTILINE)
    assert set(listed) == set(re.findall(r"^  (--\S+)", helps, re.MULTILINE))
    assert listed.count("--rank-timeout") == 1


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("r", ["run", "replay", "rank"]),
        ("be", ["bench"]),
        ("bench m", ["model", "masks"]),
        ("help bench k", ["kernels"]),
        ("serve model.gguf --api", ["--api-key", "--api-key-file"]),
        ("bench model --fit-c", ["--fit-cost"]),
        ("pull --thr", []),
        ("run --device c", ["cpu", "cuda"]),
        ("run --kv-type = f", ["f16", "f32"]),
        ("serve ", []),
    ],
)
def test_the_shell_completes_commands_flags_and_values(
    staged: Path, line: str, offered: list[str]
) -> None:
    script = (
        """. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _pawl "$1"; echo ${COMPREPLY[*]}"""
    )
    completion = f"{staged}{PREFIX}/share/bash-completion/completions/pawl"

    result = call("bash", "-c", script, completion, f"{staged}{PREFIX}/bin/pawl", *line.split(" "))

    assert list(dict.fromkeys(result.stdout.split())) == offered


def test_uninstalling_removes_all_of_it_and_nothing_else(
    staged: Path, build_dir: Path, tmp_path: Path
) -> None:
    copy = shutil.copytree(staged, tmp_path / "copy", symlinks=True, copy_function=os.link)
    other = Path(f"{copy}{PREFIX}/lib/libpawl-tools.so")
    other.touch()

    make_as_built(build_dir, "uninstall", f"DESTDIR={copy}", f"PREFIX={PREFIX}")

    assert [path for path in copy.rglob("*") if not path.is_dir()] == [other]


@pytest.mark.parametrize("header", ["pawl.h", "pawl_policy.h"])
@pytest.mark.parametrize(("compiler", "language"), [("cc", "c"), ("c++", "c++")])
def test_each_header_compiles_alone_as_c_and_as_cpp(
    staged: Path, header: str, compiler: str, language: str
) -> None:
    path = f"{staged}{PREFIX}/include/{header}"
    flags = [*STRICT, f"-std={language}11", "-fsyntax-only", "-include", path]

    assert call(compiler, *flags, "-x", language, os.devnull).stderr == ""


@pytest.fixture(scope="module")
def plug_in(staged: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("policy") / "reserve.so"
    headers = pkg_config(staged, "--cflags")
    call("cc", *STRICT, "-std=c11", "-shared", "-fPIC", "-O2", *headers, POLICY, "-o", path)
    return path


def test_the_example_policy_replays_without_the_preemptions_of_fcfs(
    plug_in: Path, pawl: Path
) -> None:
    workload = ["--requests", "24", "--concurrency", "24", "--reply-tokens", "600"]
    engine = ["--synthetic", "llama3.2-1b", "--memory", "3G", "--context", "2048"]
    policies = ["--policy", plug_in, "--policy", f"{plug_in}:reply_tokens=0", "--policy", "fcfs"]

    runs = json.loads(call(pawl, "replay", *workload, *engine, *policies, "--json").stdout)["runs"]

    assert [run["requests"]["completed"] for run in runs] == [24, 24, 24]
    assert [run["preemptions"] > 0 for run in runs] == [False, True, True]


def test_the_same_file_serves_and_changes_no_reply(
    plug_in: Path, pawl: Path, tiny_models: Path
) -> None:
    model = tiny_models / "qwen3_5"
    question = "Why is the sky blue?"
    request = {"messages": [{"role": "user", "content": question}], "temperature": 0, "n": 3}

    with Server(pawl, model, "--threads", 1, "--policy", f"{plug_in}:reply_tokens=64") as server:
        choices = server.post("/v1/chat/completions", request | {"max_tokens": 20})["choices"]
        assert "reserve" in server.log()
        assert server.metrics()["pawl:policy_fault"] == 0

    reply = call(pawl, "run", model, question, "--temperature", "0", "--max-tokens", "20").stdout
    assert [choice["message"]["content"] for choice in choices] == [reply.removesuffix("\n")] * 3


def test_the_manual_shows_the_whole_of_the_example_policy_as_it_is() -> None:
    source = POLICY.read_text()
    manual = Path("docs/scheduling.md").read_text()
    shown = re.findall(r"^```c\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)

    assert "\n".join(shown) == source[source.index("#include") :]
    assert len(source.splitlines()) <= 50
