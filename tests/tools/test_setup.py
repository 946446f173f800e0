"""tools/setup.sh, on a PATH that holds only stand-ins for the programs that it calls."""

import subprocess
from pathlib import Path


def set_up(folder: Path, *, lacking: str, **programs: str) -> subprocess.CompletedProcess[str]:
    programs = {
        "cc": "",
        "id": "echo 0",
        "env": 'shift; "$@"',
        "pkg_config": f'[ "$2" != {lacking} ]',
    } | programs
    for name, body in programs.items():
        program = folder / name.replace("_", "-")
        program.write_text(f"#!/bin/sh\n{body}\n")
        program.chmod(0o755)
    return subprocess.run(
        ["tools/setup.sh", "build", "curl"],
        env={"PATH": str(folder)},
        capture_output=True,
        text=True,
        check=False,
    )


APT = 'echo "apt-get $*" >&2'


def test_nothing_is_installed_when_nothing_is_missing(tmp_path: Path) -> None:
    result = set_up(tmp_path, lacking="nothing", apt_get=APT)

    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_missing_package_is_named_and_installed(tmp_path: Path) -> None:
    result = set_up(tmp_path, lacking="jansson", apt_get=APT)

    assert result.returncode == 0
    assert result.stdout == "Installing with apt-get: libjansson-dev\n"
    assert result.stderr.endswith(
        "install -qq --no-install-recommends --no-remove libjansson-dev\n"
    )


def test_a_user_other_than_root_goes_through_sudo(tmp_path: Path) -> None:
    sudo = 'printf "sudo " >&2; "$@"'

    result = set_up(tmp_path, lacking="jansson", apt_get=APT, id="echo 1000", sudo=sudo)

    assert result.returncode == 0
    assert "sudo apt-get install" in result.stderr


def test_without_apt_the_package_is_named(tmp_path: Path) -> None:
    result = set_up(tmp_path, lacking="libutf8proc")

    assert result.returncode == 1
    assert "libutf8proc-dev" in result.stderr


def test_the_lack_of_libcurl_is_only_a_warning(tmp_path: Path) -> None:
    result = set_up(tmp_path, lacking="libcurl")

    assert result.returncode == 0
    assert "will not download models" in result.stderr
