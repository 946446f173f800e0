"""The arithmetic of `make bench-peers`, and how it drives the engines."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from bench.peers import (
    caching,
    contest,
    depth,
    report,
    results,
    scraping,
    servers,
    speculation,
    speed,
)
from bench.peers.engines import Choice, Entrant, Pawl, Peer
from bench.peers.process import BenchError
from bench.peers.results import Results
from bench.peers.work import Sample, Work

UPSTREAM_HELP = "-fa, --flash-attn  --repack, --no-repack  --spec-type none,draft-mtp"
FORK_HELP = "-fa, --flash-attn  -rtr  -mqkv  -mtprot  --spec-type SPEC[:k=v,...] none, mtp"


def stand_in(build: Path, program: str, text: str) -> None:
    path = build / "bin" / program
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def peer_with_help(folder: Path, name: str, text: str) -> Peer:
    stand_in(folder / name, "llama-server", f"#!/bin/sh\necho '{text}'; exit 1")
    return Peer(name, folder / name, threads=1)


@dataclass
class Scripted(Work):
    """Work with given rates, by "engine flags", of which 0 is a crash. It notes its samples."""

    rates: dict[str, float]
    sampled: list[str] = field(default_factory=list)
    choices = (Choice.REPACKING, Choice.ATTENTION, Choice.MERGING)

    def tests(self) -> list[str]:
        return ["test"]

    @contextmanager
    def load(self, entrant: Entrant) -> Iterator[SimpleNamespace]:
        name = " ".join([entrant.engine.name, *entrant.flags])

        def sample(_: int) -> Sample:
            self.sampled.append(name)
            if not self.rates[name]:
                raise BenchError("it crashed")
            return Sample([self.rates[name]])

        yield SimpleNamespace(sample=sample)


def cells(row: results.Row) -> list[str]:
    line = report.as_text(Results({}, [row])).splitlines()[-1]
    return [cell.strip() for cell in line.split("|")[1:-1]]


def test_the_ratio_is_the_median_of_each_rounds_own() -> None:
    row = cells(results.Speed("f", "decode", "peer", "-rtr", [10, 40, 30], [5, 10, 30]))

    assert row[2:] == ["30.0", "10.0", "2.00", "1.00 to 4.00", "3", "peer -rtr"]


def test_decode_is_shown_as_a_share_of_the_machines_bandwidth() -> None:
    row = cells(results.Bandwidth("f", 760_000_000, 40_000_000, 20, 20e9))

    assert row[1:] == ["760", "40", "16.0", "20.0", "80%"]


def test_speculation_shows_its_gain_its_acceptance_and_a_changed_reply() -> None:
    run = results.Speculation("c", "e", "f", [10, 40, 30], [5, 10, 30], 200, 151, False)

    row = cells(run)

    assert row[3:] == ["30.0", "2.00", "1.00 to 4.00", "75.5% of 200", "NO"]


def test_draft_memory_is_shown_against_that_of_a_plain_sequence() -> None:
    memory = results.DraftMemory("f", 1000, 20_000_000, 25_000_000, 32768)

    row = cells(memory)

    assert row[1:] == ["1000", "25.0", "20.0", "1.25", "32768"]


def test_a_cached_prefix_is_shown_against_the_cold_time_of_its_round() -> None:
    prefix = results.Prefix("e", 40, [800, 900], [10, 30], [100, 100], [40, 32], [40, 0])

    row = cells(prefix)

    assert row[2:] == ["850", "20", "55.00 (30.00 to 80.00)", "100", "8.50 (8.00 to 9.00)", "32, 0"]


def test_the_longest_gap_is_shown_against_both_medians() -> None:
    stall = results.Stall("e", 40, [10], [30], [60], [1000], [1500])

    row = cells(stall)

    assert [cell.split()[0] for cell in row[2:]] == [
        "10",
        "30",
        "60",
        "2.00",
        "6.00",
        "1000",
        "1.50",
    ]


def test_scrapes_show_their_tail_and_how_many_missed_the_target() -> None:
    scrapes = results.Scrapes(40, [30, 10, 12, *[1] * 197], [900])

    row = cells(scrapes)

    assert row[2:] == ["200", "1.00", "10.00", "30.00", "2"]


VERSION_1 = {
    "speed": "file test peer peer_settings pawl_rates peer_rates",
    "memory": "file peak_bytes weight_bytes pool_bytes",
    "perplexity": "file peer pawl_value peer_value",
    "speculation": "case engine flags rates plain_rates n_drafted n_accepted same_replies",
    "draft_memory": "flags n_tokens plain_bytes drafting_bytes draft_head_rows",
    "prefix": "engine n_tokens cold_ms cached_ms restarted_ms n_cached n_restarted",
    "stall": "engine n_tokens quiet_gap_ms median_gap_ms longest_gap_ms solo_ms beside_ms",
    "scrapes": "n_tokens scrape_ms prefill_ms",
}
VERSION_2 = VERSION_1 | {
    "speed": "file test peer peer_flags pawl_rates peer_rates pawl_flags pawl_drafted "
    "pawl_accepted peer_drafted peer_accepted",
    "bandwidth": "file weight_bytes state_bytes steps_per_s ceiling_bytes_per_s",
    "trials": "file test engine flags rate n_drafted n_accepted",
}


@pytest.mark.parametrize(("version", "keys"), [(1, VERSION_1), (2, VERSION_2)])
def test_a_result_file_of_each_version_opens(tmp_path: Path, version: int, keys: dict) -> None:
    """Keys may be added. Removing or renaming one needs a new version."""
    values = {"peer_settings": {"-fa": "1", "-ub": "256"}, "peer_flags": "-fa 1 -ub 256"}
    saved = {table: [{key: values.get(key) for key in keys[table].split()}] for table in keys}
    head = {"format": "bench peers", "format_version": version, "setup": {"threads": 2}}
    (tmp_path / "old.json").write_text(json.dumps(head | saved))

    opened = results.load(tmp_path / "old.json")

    assert opened.setup == {"threads": 2}
    assert len(opened.rows) == len(keys)
    assert opened.table(results.Speed)[0].peer_flags == "-fa 1 -ub 256"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("notes", "Expecting value"),
        ('{"format": "bench model"}', "its format is bench model"),
        ('{"format": "bench peers", "format_version": 3}', "too new"),
    ],
)
def test_another_file_is_not_taken_for_results(tmp_path: Path, text: str, cause: str) -> None:
    (tmp_path / "other").write_text(text)

    with pytest.raises(BenchError, match=cause):
        results.load(tmp_path / "other")


def test_a_cell_that_is_measured_again_replaces_only_itself(tmp_path: Path) -> None:
    first, other, again = (
        results.Speed("f", test, peer, "", [1], [2])
        for test, peer in (("prefill", "a"), ("decode", "a"), ("prefill", "b"))
    )
    kept = Results(path=tmp_path / "results.json")

    for row in first, other, again:
        kept.put(row)

    assert results.load(tmp_path / "results.json").rows == [again, other]


def test_a_peers_flags_for_mtp_follow_its_help(tmp_path: Path) -> None:
    upstream = peer_with_help(tmp_path, "a", UPSTREAM_HELP)
    fork = peer_with_help(tmp_path, "b", FORK_HELP)

    assert upstream.settings(Choice.DRAFTS)[0][1:4] == ("draft-mtp", "--spec-draft-n-max", "3")
    assert fork.settings(Choice.DRAFTS)[2] == ("--spec-type", "mtp:n_max=1,p_min=0")
    assert () in fork.settings(Choice.DRAFTS), "plain decoding may be the fastest"
    assert [len(peer.settings(Choice.DRAFT_HEAD)) for peer in (upstream, fork)] == [1, 2]


RATES = {
    "slow": 5,
    "slow --no-repack": 4,
    "upstream": 21,
    "upstream --no-repack": 10,
    "upstream -fa off": 22,
    "fork -rtr": 18,
    "fork": 20,
    "fork -fa off": 23,
    "fork -fa off -mqkv": 0,
}


@pytest.fixture
def peers(tmp_path: Path) -> list[Peer]:
    helps = {"slow": UPSTREAM_HELP, "upstream": UPSTREAM_HELP, "fork": FORK_HELP}
    return [peer_with_help(tmp_path, name, text) for name, text in helps.items()]


def test_the_search_finds_the_fastest_peer_and_setting(peers: list[Peer]) -> None:
    work, out = Scripted(RATES), Results()

    best = contest.Search("f", work, Results(), out).best(peers, "test")

    assert best == Entrant(peers[2], ("-fa", "off"))
    assert work.sampled == list(dict.fromkeys(work.sampled)), "no trial runs twice"
    assert {f"{t.engine} {t.flags}".strip(): t.rate for t in out.table(results.Trial)} == RATES


@pytest.mark.parametrize(
    ("choices", "tried"),
    [
        ([], ["upstream", "fork -rtr"]),
        ([Choice.REPACKING], ["upstream", "upstream --no-repack", "fork -rtr", "fork"]),
    ],
)
def test_a_search_varies_only_the_choices_asked_for(peers: list[Peer], choices, tried) -> None:
    work = Scripted(RATES)

    best = contest.Search("f", work, Results(), Results(), choices).best(peers[1:], "test")

    assert (best, work.sampled) == (Entrant(peers[1]), tried)


def test_a_peer_that_never_works_is_not_passed_over(peers: list[Peer]) -> None:
    work = Scripted(RATES | {"fork -rtr": 0, "fork": 0})

    with pytest.raises(BenchError, match="no setting of fork works"):
        contest.Search("f", work, Results(), Results()).best(peers, "test")


def test_a_search_that_is_reused_runs_nothing(peers: list[Peer], tmp_path: Path) -> None:
    earlier = Results(path=tmp_path / "earlier.json")
    best = contest.Search("f", Scripted(RATES), Results(), earlier).best(peers, "test")
    work, out = Scripted({}), Results()

    search = contest.Search("f", work, results.load(tmp_path / "earlier.json"), out)

    assert search.best(peers, "test") == best
    assert out.rows == earlier.rows


def test_the_two_of_a_pair_take_turns_to_go_first(peers: list[Peer]) -> None:
    work, out = Scripted({"pawl": 30, "fork": 20}), Results()
    pair = Entrant(Pawl(Path("pawl"), 1)), Entrant(peers[2])

    contest.time_pairs("f", work, [pair], 3, out)

    assert work.sampled == ["pawl", "fork", "fork", "pawl", "pawl", "fork"]
    assert out.rows == [results.Speed("f", "test", "fork", "", [30] * 3, [20] * 3)]


def test_a_peers_bench_is_stopped_between_samples_and_not_charged_for_it(tmp_path: Path) -> None:
    script = f"""#!{sys.executable}
import signal
print("| PP | TG | B | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s | T s | S t/s |")
for seconds, rate in (0, 31), (9999, 1), (0, 32):  # the second run took in a pause
    print(f"| 1 | 4 | 8 | 40 | 0.1 | 80.00 | {{seconds:.3f}} | {{rate:.2f}} | 1.0 | 9.00 |")
print(flush=True)
signal.pause()"""
    stand_in(tmp_path, "llama-batched-bench", script)
    work = speed.Decode(tmp_path / "model.gguf", n_steps=4, n_streams=8)

    with work.load(Entrant(Peer("fork", tmp_path, threads=1))) as runner:
        rates = [runner.sample(i).rates for i in range(2)]
        state = os.waitid(os.P_PID, runner.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    assert rates == [[31], [32]]
    assert state.si_code == os.CLD_STOPPED


def test_pawl_does_each_kind_of_work(pawl: Path, trained_ggufs) -> None:
    """A sample fails unless the server's counts show that it did just the work to be timed."""
    file, engine = trained_ggufs.with_head, Pawl(pawl, threads=1)
    kinds = speed.Prefill(file, 70), speed.Decode(file, 4), speed.Decode(file, 4, 8)

    for work in *kinds, depth.AtDepth(file, "trained", 100):
        with work.load(Entrant(engine)) as runner:
            rates = [rate for i in range(2) for rate in runner.sample(i).rates]

        assert len(rates) == 2 * len(work.tests())
        assert min(rates) > 0


def test_a_context_that_is_computed_again_is_noticed(pawl: Path, trained_ggufs) -> None:
    command = Pawl(pawl, threads=1).server(trained_ggufs.with_head, 64)
    failure = pytest.raises(BenchError, match=r"read 30 tokens .* the test is to read 10 ")

    with servers.serve(*command) as (_, port), failure:
        servers.complete(port, list(range(30)), 1, n_cached=20)


def test_the_mtp_part_has_70_to_85_percent_accepted_at_depth_3(pawl: Path, trained_ggufs) -> None:
    engine = Pawl(pawl, threads=1)
    depth_3 = Entrant(engine, engine.settings(Choice.DRAFTS)[1])

    with speed.Mtp(trained_ggufs.with_head).load(depth_3) as runner:
        samples = [runner.sample(i) for i in range(9)]

    accepted = sum(s.n_accepted for s in samples) / sum(s.n_drafted for s in samples)
    assert 0.70 <= accepted <= 0.85, "choose prompts.TRAINED anew"


def test_pawl_takes_the_calls_that_the_benchmark_makes(pawl: Path, tiny_models: Path) -> None:
    engine, model = Pawl(pawl, threads=1), tiny_models / "qwen2.gguf"

    result = engine.bench(model, 0, 4)
    perplexity = engine.perplexity(model, Path("LICENSE").absolute(), n_windows=1)

    assert result["weight_bytes_per_step"] > result["memory"]["state_bytes_per_sequence"] == 0
    assert engine.memory_bandwidth(model) > 0
    assert result["memory"]["peak_resident_bytes"] > result["memory"]["weight_bytes"]
    assert 391 < perplexity < 3 * 391, "random logits of unit size give about 1.6 x the vocabulary"


@pytest.mark.parametrize("at_once", [False, True])
def test_flags_that_change_a_reply_are_noticed(pawl: Path, trained_ggufs, at_once: bool) -> None:
    load = servers.Load(["Tell a story.", "Count from 1 to 30."], 40, at_once)
    plain, same, cut_short = ("--chunk", "64"), ("--chunk", "7"), ("--context", "48")
    case = speculation.Case("trained", load, [plain, same, cut_short])
    engine = Pawl(pawl, threads=1)

    rows = speculation.measure_speed(engine, "c", case, trained_ggufs.with_head, n_rounds=2)

    assert [row.same_replies for row in rows] == [True, True, False]
    assert [len(row.rates) for row in rows] == [2, 2, 2]
    assert all(row.plain_rates == rows[0].rates for row in rows)


def test_the_caching_part_restores_its_prefix_and_times_a_stream(pawl: Path, trained_ggufs) -> None:
    engine = caching.contender(Pawl(pawl, threads=1), trained_ggufs.with_head, n_tokens=600)
    prefix, stall = results.Prefix("pawl", 600), results.Stall("pawl", 600)

    caching.measure_prefix(engine, prefix)
    caching.measure_stall(engine, stall)

    assert prefix.n_cached == prefix.n_restarted
    assert prefix.n_cached[0] >= 599, "a prompt's snapshot stands before its last token"
    assert stall.longest_gap_ms[0] >= stall.median_gap_ms[0] > 0


def test_the_metrics_part_scrapes_while_each_prompt_is_read(pawl: Path, tiny_models: Path) -> None:
    engine = caching.contender(Pawl(pawl, threads=1), tiny_models / "qwen2.gguf", n_tokens=1000)
    row = results.Scrapes(1000)

    scraping.measure_scrapes(engine.command, row, n_rounds=2)

    assert len(row.scrape_ms) >= len(row.prefill_ms) == 2


def test_a_server_that_does_not_start_is_reported_in_its_own_words(pawl: Path) -> None:
    failure = pytest.raises(BenchError, match=r"cannot read missing\.gguf")
    with failure, servers.serve(pawl, "serve", "missing.gguf"):
        pass


def test_pawl_takes_the_flags_of_speculation_and_drafts_under_them(
    pawl: Path, trained_ggufs
) -> None:
    case = speculation.SPEED_CASES["one-stream"]
    engine = Pawl(pawl, threads=1)

    plain, *_, depth_3 = rows = speculation.measure_speed(
        engine, "c", case, trained_ggufs.with_head, n_rounds=1
    )
    memory = speculation.measure_memory(engine, trained_ggufs.with_head)

    assert all(row.same_replies for row in rows)
    assert plain.n_drafted == 0
    assert depth_3.n_accepted > 0
    assert memory.drafting_bytes > memory.plain_bytes
    assert memory.draft_head_rows == 1024
