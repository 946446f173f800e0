"""`make deb` and `make dist` give what works away from the checkout."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from command_line import call, make_as_built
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
    call("dpkg-deb", "--extract", package, tmp_path)

    fields = "--showformat=${Version}\n${Depends}"
    version, depends = call("dpkg-deb", "--show", fields, package).stdout.split("\n")
    assert call(usr / "bin/pawl", "--version").stdout == f"pawl {version}\n"
    assert all(name in depends for name in ("libc6", "libjansson", "libpcre2", "libutf8proc"))
    with Server(usr / "bin/pawl", model) as packed, Server(pawl, model) as built:
        replies = [s.post("/v1/chat/completions", request)["choices"] for s in (packed, built)]
    assert replies[0] == replies[1]

    [description] = usr.glob("lib/*/pkgconfig/pawl.pc")
    moved, source = f"--define-variable=prefix={usr}", usr / "share/doc/pawl/examples/stream.c"
    flags = call("pkg-config", moved, "--cflags", "--libs", description).stdout
    call("cc", source, *flags.split(), "-o", tmp_path / "stream")
    installed = {"LD_LIBRARY_PATH": str(description.parents[1])}
    printed = call(tmp_path / "stream", model, env=installed).stdout
    assert printed.startswith(
        call(pawl, "run", model, question, "--temperature", "0", "--max-tokens", "100").stdout
    )


@pytest.mark.skipif(not Path(".git").exists(), reason="needs a git clone")
def test_the_source_archive_has_every_committed_file(pawl, tmp_path):
    archive = written(call("make", "dist", f"BUILD={tmp_path}", env={"MAKEFLAGS": ""}).stdout)

    name = call(pawl, "--version").stdout.strip().replace(" ", "-")
    assert archive.name == f"{name}.tar.gz"
    with tarfile.open(archive) as tar:
        packed = [member.name for member in tar if not member.isdir()]
    committed = call("git", "ls-tree", "-r", "-z", "--name-only", "HEAD").stdout.split("\0")[:-1]
    assert sorted(packed) == sorted(f"{name}/{path}" for path in committed)
