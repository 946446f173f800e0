"""The bundle of `make gpu-bundle`, and its check in the quick form, on a simulated GPU."""

import os
import re
import shutil

import pytest

from command_line import LONG_TIMEOUT_S, call

pytestmark = pytest.mark.long

GLIBC = r"lib(c|m|dl|rt|pthread|resolv)\.so\.\d"

# Runs the program that follows its flags on a sound GPU, and then prints as the real one does.
SANITIZER = """#!/bin/sh
while [ "$1" != ./unit-tests ]; do shift; done
env -u GPUSIM_FAIL "$@"
echo '========= ERROR SUMMARY: {} errors'
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, build_dir, gpusim):
    folder = tmp_path_factory.mktemp("made") / "bundle"
    call("tools/gpu_bundle.sh", build_dir, folder, timeout_s=LONG_TIMEOUT_S)
    return shutil.move(folder, tmp_path_factory.mktemp("another place"))


@pytest.fixture
def check(bundle, gpusim, tmp_path, monkeypatch):
    """Runs the check from an empty folder, and returns its result and its report."""

    def run(status, n_sanitizer_errors=0, **variables):
        sanitizer = tmp_path / "compute-sanitizer"
        sanitizer.write_text(SANITIZER.format(n_sanitizer_errors))
        sanitizer.chmod(0o755)
        monkeypatch.chdir(tmp_path)
        env = gpusim | {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | variables
        result = call(
            f"{bundle}/gpu-check", "--quick", status=status, env=env, timeout_s=LONG_TIMEOUT_S
        )
        assert not list(tmp_path.glob("gpu-report/programs*"))
        return result, (tmp_path / "gpu-report/report.txt").read_text()

    return run


def test_it_is_under_50_mb_and_needs_no_library_but_glibc(bundle, tmp_path):
    assert sum(entry.stat().st_size for entry in os.scandir(bundle)) < 50e6
    shutil.unpack_archive(f"{bundle}/programs.tar.gz", tmp_path)

    for program in "pawl", "unit-tests":
        log = call(tmp_path / program, "--version", env={"LD_DEBUG": "libs"}).stderr

        loaded = re.findall(r"calling init: (/.*)/(lib.*)", log)
        assert (f"{tmp_path}/lib", "libjansson.so.4") in loaded
        outside = {name for folder, name in loaded if folder != f"{tmp_path}/lib"}
        assert [name for name in outside if not re.fullmatch(GLIBC, name)] == []


def test_two_sound_gpus_get_a_report_with_every_figure(check):
    result, report = check(0, GPUSIM_DEVICES="2")

    assert result.stdout.startswith(report)
    assert re.search(r"^cuda +ok: \d+ calls of 14 ops", report, re.M)
    assert re.search(r"== Tests\n([1-9]\d*) of \1 passed\n", report)
    assert re.search(r"^([1-9]\d*) of \1 passed with no report$", report, re.M)
    assert re.search(r"^qwen3_5.gguf +q8_0( +[\d.]+[%x]?){8}$", report, re.M)
    assert ": - by tokens, - by chunks\n" in report, "a simulated GPU's profile has no times"
    assert len(re.findall(r"target .*, (met|missed)$", report, re.M)) == 2
    assert re.search(r"^qwen3_5.gguf +score +pipeline +ok: the same$", report, re.M)
    assert re.search(r"^qwen3_5.gguf +score +tensor +ok: [\d.]+ against [\d.]+$", report, re.M)
    assert re.search(r"^trained +reply +pipeline +ok: the same$", report, re.M)
    assert len(re.findall(r"^--\w+-parallel( +[\d.]+ +[\d.]+x){2}$", report, re.M)) == 2
    assert report.splitlines()[-1].startswith("All checks passed")


def test_each_part_that_fails_is_named(check):
    _, report = check(1, n_sanitizer_errors=2, GPUSIM_FAIL="cuLaunchKernelEx:1")

    parts = "doctor, tests, compute-sanitizer, bench model qwen3_5.gguf q8_0"
    assert report.splitlines()[-1].startswith(f"FAILED: {parts}, in ")
    assert re.search(r"^FAILED: (\d+) of \1 passed; reports: 1 ", report, re.M)
    assert len(re.findall(r"target .*: not measured$", report, re.M)) == 2
    assert "== Two GPUs beside one\nNot run: there is no second GPU.\n" in report


def test_without_a_gpu_it_says_so_in_one_line(check):
    result, report = check(1, GPUSIM_DEVICES="0")

    assert (report, result.stderr) == ("", "gpu-check: the NVIDIA driver finds no GPU\n")
