"""The promise among ranks: a reply's bits depend on the number of shards, and on nothing else.

Each reply is compared with that of a plain server, which has as many shards but one stage, and
takes one request at a time on one thread, with no drafts and no cache. So a pipeline of whole
layers is compared with one device.
"""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import trace_lines, wait_until
from splits import Device, Split, model, new_path, tokens
from ways import COMPLETIONS, ask

USUAL = {"max_tokens": 12, "logprobs": 2, "seed": 1, "temperature": 0, "ignore_eos": True}
PENALTIES = {"presence_penalty": 0.5, "repetition_penalty": 1.3, "dry_multiplier": 0.8}
DIGITS = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 20}
FEW_TOKENS = [20, 120, 220, 320]  # one for each of 4 shards


def among(allowed):
    return {"logit_bias": dict.fromkeys(map(str, allowed), 100)}


REQUESTS = {
    "long": {"prompt": tokens(70), "max_tokens": 6},  # more than two pages
    "scored": {"prompt": tokens(9, 1), "echo": True, "max_tokens": 2},
    "forked": {"prompt": tokens(5, 2), "n": 2, "temperature": 0.7, "top_p": 0.9, "max_tokens": 6},
    "penalised": {"prompt": FEW_TOKENS * 3, "temperature": 1} | PENALTIES | among(FEW_TOKENS),
    "masked": {
        "prompt": tokens(3, 3),
        "ignore_eos": False,
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": DIGITS}},
    },
    "rewound": {
        "prompt": tokens(4, 4),
        "logit_bias": {"87": 100, "88": 65},
        "repetition_detection": {"max_pattern_size": 1, "min_count": 3, "max_rewinds": 2},
    },
    # Both choices grow from one page to three.
    "growing": {"prompt": [tokens(31, 5), tokens(31, 6)], "max_tokens": 36},
    # So long that a pipeline of GPUs cuts it into parts too.
    "in parts": {"prompt": tokens(300, 7), "echo": True, "max_tokens": 8},
}
MIXED = ("long", "scored", "forked", "penalised", "masked", "rewound")

SPLITS = [Split(2), Split(4), Split(1, 2), Split(1, 4, "1,1,2,1"), Split(2, 2)]


def on_both_devices(splits):
    """On the simulator they are long."""
    cases = [("cpu", split) for split in splits]
    cases += [pytest.param("cuda", split, marks=pytest.mark.long) for split in splits]
    return pytest.mark.parametrize(("device", "split"), cases, indirect=["device"], ids=str)


on_cpu = pytest.mark.parametrize("device", ["cpu"], indirect=True)


@pytest.fixture
def device(request):
    return Device.named(request, request.param)


@functools.cache
def plain_replies(device, n_shards, name, keys):
    flags = ["--draft", "none", "--no-prefix-cache", "--max-batch", 1]
    with device.serve(name, Split(n_shards), *flags) as server:
        return {key: ask(server, COMPLETIONS, USUAL | REQUESTS[key]) for key in keys}


class Checked:
    """A server whose every reply must be the plain one. Once it has ended, it has `steps`."""

    def __init__(self, device, split, *flags, name="hybrid", keys=MIXED):
        self.expected = plain_replies(device, split.n_shards, name, keys)
        self.split = split
        self.timeline = new_path("timeline.json")
        self.server = device.serve(name, split, "--trace", "--timeline", self.timeline, *flags)
        self.n_asked = 0

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *exception):
        self.server.__exit__(*exception)
        events = json.loads(self.timeline.read_text())
        self.steps = [event["args"] for event in events if "replies" in event.get("args", {})]

    def most(self, count):
        """In any one step."""
        return max(step.get(count, 0) for step in self.steps)

    def _ask(self, key):
        reply = ask(self.server, COMPLETIONS, USUAL | REQUESTS[key])
        assert reply == self.expected[key], key
        return reply

    def _traces(self, n_new):
        self.n_asked += n_new
        wait_until(lambda: len(trace_lines(self.server.log())) == self.n_asked, "all are logged")
        traces = trace_lines(self.server.log())[-n_new:]
        assert all(self.split.took_part(trace) for trace in traces)
        return traces

    def alone(self, key):
        """Returns the request's trace."""
        self._ask(key)
        return self._traces(1)[0]

    def together(self, keys):
        """Returns the sums of their counts of drafts and of rewinds."""
        with ThreadPoolExecutor(len(keys)) as pool:
            timings = [reply.timings for reply in pool.map(self._ask, keys)]
        counts = {name: sum(t[name] for t in timings) for name in ("draft_n", "draft_n_accepted")}
        return counts | {"rewinds": sum(line["rewinds"] for line in self._traces(len(keys)))}


def expect_a_mixed_batch_with_rollbacks(checked):
    counts = checked.together(MIXED)
    assert 0 < counts["draft_n_accepted"] < counts["draft_n"]
    assert counts["rewinds"] == 2


@on_both_devices(SPLITS)
def test_batches_mtp_drafts_and_snapshots_change_no_bit(device, split):
    flags = ["--draft", "mtp", "--draft-depth", 2, "--draft-vocab", 300]
    with Checked(device, split, *flags) as checked:
        expect_a_mixed_batch_with_rollbacks(checked)
        again = checked.alone("long")
    assert again["restored"] > 64
    assert checked.most("replies") > 1


@on_both_devices(SPLITS)
def test_small_chunks_more_threads_and_suffix_drafts_change_no_bit(device, split):
    flags = ["--draft", "suffix", "--draft-depth", 3, "--chunk", 23, "--threads", 2]
    with Checked(device, split, *flags) as checked:
        expect_a_mixed_batch_with_rollbacks(checked)
        assert checked.server.log().count(", 2 threads: ") == split.n_ranks
    assert 0 < checked.most("chunk_tokens") <= 23
    assert checked.most("replies") > 1


@on_both_devices([Split(2, 2)])
def test_a_draft_model_changes_no_bit(device, split):
    with Checked(device, split, "--draft", model("drafter"), "--draft-depth", 2) as checked:
        expect_a_mixed_batch_with_rollbacks(checked)
        again = checked.alone("long")
    assert again["restored"] > 64


@pytest.mark.long
@on_both_devices([Split(4), Split(2, 2)])
def test_mamba_and_experts_keep_the_promise_too(device, split):
    flags = ["--draft", "mtp", "--draft-depth", 2, "--chunk", 40]
    with Checked(device, split, *flags, name="two_groups") as checked:
        expect_a_mixed_batch_with_rollbacks(checked)
        again = checked.alone("long")
    assert again["restored"] > 64


@on_both_devices([Split(1, 2), Split(2, 2)])
def test_a_step_that_goes_through_in_parts_changes_no_bit(device, split):
    flags = ["--draft", "mtp", "--draft-depth", 2]
    with Checked(device, split, *flags, keys=("in parts",)) as checked:
        checked.alone("in parts")
    assert checked.most("chunk_tokens") >= 299
    assert checked.most("drafts") == 2


@on_cpu
def test_the_type_of_an_mtp_head_s_weights_changes_no_bit(device):
    flags = ["--draft", "mtp", "--draft-depth", 2]
    with Checked(device, Split(2), *flags, name="fp8_head", keys=("long",)) as checked:
        checked.alone("long")
    assert checked.most("drafts") == 2


@on_cpu
def test_stages_with_different_types_of_weights_change_no_bit(device):
    with Checked(device, Split(2, 2, "6,6"), name="every_type.gguf", keys=("scored",)) as checked:
        checked.alone("scored")


def flags_for_a_small_pool(device, split):
    """It holds two states and four pages of 32 tokens."""
    flags = ["--context", 128, "--max-batch", 2, "--draft", "none"]
    report = device.inspect("hybrid", split, *flags)
    memory = report["memory"]
    pool_bytes = 2 * memory["state_bytes_per_sequence"] + 4.5 * 32 * memory["kv_bytes_per_token"]
    share = pool_bytes / memory["pool_bytes"]
    ranks = report["engine"]["ranks"]
    budget = max(r["weight_bytes"] + r["scratch_bytes"] + share * r["pool_bytes"] for r in ranks)
    return [*flags, "--memory", int(budget)]


@on_both_devices(SPLITS)
def test_preemption_the_host_s_tier_and_the_disk_change_no_bit(device, split, tmp_path):
    flags = [*flags_for_a_small_pool(device, split), "--cache-dir", tmp_path]
    keys = ("long", "growing")
    with Checked(device, split, *flags, "--cache-host-size", "64M", keys=keys) as checked:
        checked.alone("long")
        crowded = checked.alone("growing")
        from_host = checked.alone("long")
    with Checked(device, split, *flags, keys=keys) as checked:
        from_disk = checked.alone("long")

    assert crowded["preemptions"] > 0
    assert (from_host["tier"], from_disk["tier"]) == ("host", "disk")
    assert min(from_host["restored"], from_disk["restored"]) > 64


@pytest.mark.long
@on_cpu
def test_another_split_s_cache_files_are_misses(device, tmp_path):
    def n_restored(split):
        with Checked(device, split, "--cache-dir", tmp_path) as checked:
            trace = checked.alone("long")
            assert "cache file" not in checked.server.log(), "none is taken for a damaged one"
        return trace["restored"]

    splits = [Split(), Split(2), Split(1, 2, "2,3"), Split(1, 2, "3,2"), Split(2, 2, "2,3")]
    assert [n_restored(split) for split in splits] == [0] * len(splits)
    assert n_restored(Split(1, 2, "2,3")) > 0
