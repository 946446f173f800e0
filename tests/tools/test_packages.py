"""`make deb` and `make dist` give what works away from the checkout."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from command_line import make_as_built, output
from serving import Server

pytestmark = pytest.mark.long


def written(said: str) -> Path:
    return Path(re.findall(r"^Wrote (.*)", said, re.MULTILINE)[0])


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's dpkg-dev")
def test_the_debian_package_serves_and_builds_the_example(build_dir, pawl, tiny_models, tmp_path):
    model, usr = tiny_models / "trained", tmp_path / "usr"
    question = "Why is the sky blue?"
    request = {"messages": [{"role": "user", "content": question}], "max_tokens": 8, "seed": 1}

    package = written(make_as_built(build_dir, "deb-as-built"))
    output("dpkg-deb", "--extract", package, tmp_path)

    version, depends = output(
        "dpkg-deb", "--show", "--showformat=${Version}\n${Depends}", package
    ).split("\n")
    assert output(usr / "bin/pawl", "--version") == f"pawl {version}\n"
    assert all(name in depends for name in ("libc6", "libjansson", "libpcre2", "libutf8proc"))
    with Server(usr / "bin/pawl", model) as packed, Server(pawl, model) as built:
        replies = [s.post("/v1/chat/completions", request)["choices"] for s in (packed, built)]
    assert replies[0] == replies[1]

    [description] = usr.glob("lib/*/pkgconfig/pawl.pc")
    flags = output(
        "pkg-config", f"--define-variable=prefix={usr}", "--cflags", "--libs", description
    )
    output(
        "cc", usr / "share/doc/pawl/examples/stream.c", *flags.split(), "-o", tmp_path / "stream"
    )
    printed = output(tmp_path / "stream", model, LD_LIBRARY_PATH=str(description.parents[1]))
    assert printed.startswith(
        output(pawl, "run", model, question, "--temperature", "0", "--max-tokens", "100")
    )


@pytest.mark.skipif(not Path(".git").exists(), reason="needs a git clone")
def test_the_source_archive_has_every_committed_file(pawl, tmp_path):
    archive = written(output("make", "dist", f"BUILD={tmp_path}", MAKEFLAGS=""))

    name = output(pawl, "--version").strip().replace(" ", "-")
    assert archive.name == f"{name}.tar.gz"
    with tarfile.open(archive) as tar:
        packed = [member.name for member in tar if not member.isdir()]
    committed = output("git", "ls-tree", "-r", "-z", "--name-only", "HEAD").split("\0")[:-1]
    assert sorted(packed) == sorted(f"{name}/{path}" for path in committed)
