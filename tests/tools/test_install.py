"""`make install` gives a program that runs and a library that another program can use."""

import os
import subprocess
from pathlib import Path

import pytest

PREFIX = "/opt/pawl"


def output(*command: str | Path, **variables: str) -> str:
    result = subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, encoding="utf-8", check=True
    )
    return result.stdout


@pytest.fixture(scope="module")
def staged(tmp_path_factory: pytest.TempPathFactory, build_dir: Path, pawl: Path) -> Path:
    """DESTDIR. What is under test is installed as it is, whatever flags it was built with."""
    folder = tmp_path_factory.mktemp("staged")
    as_built = [f"--old-file={path}" for path in (pawl, build_dir / "libpawl.a")]
    places = [f"BUILD={build_dir}", f"DESTDIR={folder}", f"PREFIX={PREFIX}"]
    output("make", "install", *as_built, *places, MAKEFLAGS="")
    return folder


def pkg_config(staged: Path, *flags: str) -> list[str]:
    prefix = f"{staged}{PREFIX}"
    moved = f"--define-variable=prefix={prefix}"
    return output("pkg-config", moved, *flags, f"{prefix}/lib/pkgconfig/pawl.pc").split()


def test_the_program_and_the_library_state_one_version(staged: Path) -> None:
    [version] = pkg_config(staged, "--modversion")

    assert output(f"{staged}{PREFIX}/bin/pawl", "--version") == f"pawl {version}\n"


def test_the_library_exports_only_the_public_api(staged: Path) -> None:
    listing = output("nm", "--extern-only", "--defined-only", f"{staged}{PREFIX}/lib/libpawl.a")
    names = [words[2] for words in map(str.split, listing.splitlines()) if len(words) == 3]

    assert "pawl_submit" in names
    assert [name for name in names if not name.startswith("pawl_")] == []


def test_the_example_built_on_it_replies_as_the_program_does(
    staged: Path, build_dir: Path, pawl: Path, tiny_models: Path, tmp_path: Path
) -> None:
    compiler, *flags = (build_dir / "flags").read_text().split()
    sanitizers = [flag for flag in flags if flag.startswith("-fsanitize")]
    example, model = tmp_path / "stream", tiny_models / "qwen3_5"
    library = pkg_config(staged, "--cflags", "--libs")
    output(compiler, "-Wall", "-Werror", *sanitizers, "examples/stream.c", *library, "-o", example)

    printed = output(example, model)

    greedy = ["--temperature", "0", "--max-tokens", "100"]
    reply = output(pawl, "run", model, "Why is the sky blue?", *greedy)
    assert reply.strip()
    assert printed.startswith(reply)
