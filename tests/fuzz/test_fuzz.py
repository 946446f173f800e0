"""The harnesses, on their seeds and on every input that once showed a fault."""

import subprocess

import pytest

from tests.fuzz import campaign, seeds


@pytest.mark.parametrize("harness", seeds.HARNESSES)
def test_a_harness_passes_its_seeds_and_kept_inputs(driver, tmp_path, harness):
    paths = seeds.write(harness, tmp_path)

    result = subprocess.run(
        [driver("fuzzed"), harness, *paths], capture_output=True, errors="replace", timeout=60
    )

    assert result.returncode == 0, result.stdout[-300:] + result.stderr[-4000:]
    errors = dict(line.split("\t") for line in result.stdout.split("\n")[:-1])
    assert list(errors) == [str(path) for path in paths]
    accepted = [path for path in paths if path.parent == tmp_path and not errors[str(path)]]
    assert 4 * len(accepted) > len(list(tmp_path.iterdir())), "the seeds no longer get far"


def test_the_campaign_has_every_harness_and_finds_its_sources():
    assert list(campaign.TARGETS) == list(seeds.HARNESSES)
    assert {path.name for path in (seeds.HERE / "kept").iterdir()} <= set(seeds.HARNESSES)
    for name in campaign.TARGETS:
        assert [p for p in campaign.patterns(name) if not any(seeds.TESTS.parent.glob(p))] == []
