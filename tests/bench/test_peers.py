"""The arithmetic of `make bench-peers`, and how it drives the engines."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from bench.peers import caching, engines, report, scraping, servers, speculation
from bench.peers.process import BenchError


def last_row(results: report.Results) -> list[str]:
    return [cell.strip() for cell in report.as_text(results).splitlines()[-1].split("|")[1:-1]]


def test_the_ratio_is_the_median_of_each_rounds_own() -> None:
    speed = report.Speed("f", "decode", "peer", {"-fa": "1"}, [10, 40, 30], [5, 10, 30])

    row = last_row(report.Results({}, [speed]))

    assert row[3:] == ["30.0", "10.0", "2.00", "1.00 to 4.00", "-fa 1"]


def test_speculation_shows_its_gain_its_acceptance_and_a_changed_reply() -> None:
    run = report.Speculation("c", "e", "f", [10, 40, 30], [5, 10, 30], 200, 151, False)

    row = last_row(report.Results({}, speculation=[run]))

    assert row[3:] == ["30.0", "2.00", "1.00 to 4.00", "75.5% of 200", "NO"]


def test_draft_memory_is_shown_against_that_of_a_plain_sequence() -> None:
    memory = report.DraftMemory("f", 1000, 20_000_000, 25_000_000, 32768)

    row = last_row(report.Results({}, draft_memory=[memory]))

    assert row[1:] == ["1000", "25.0", "20.0", "1.25", "32768"]


def test_a_cached_prefix_is_shown_against_the_cold_time_of_its_round() -> None:
    prefix = report.Prefix("e", 40, [800, 900], [10, 30], [100, 100], [40, 32], [40, 0])

    row = last_row(report.Results({}, prefix=[prefix]))

    assert row[2:] == ["850", "20", "55.00 (30.00 to 80.00)", "100", "8.50 (8.00 to 9.00)", "32, 0"]


def test_the_longest_gap_is_shown_against_both_medians() -> None:
    stall = report.Stall("e", 40, [10], [30], [60], [1000], [1500])

    row = last_row(report.Results({}, stall=[stall]))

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
    scrapes = report.Scrapes(40, [30, 10, 12, *[1] * 197], [900])

    row = last_row(report.Results({}, scrapes=[scrapes]))

    assert row[2:] == ["200", "1.00", "10.00", "30.00", "2"]


def test_a_result_file_of_version_1_keeps_its_keys() -> None:
    """Keys may be added. Removing or renaming one needs a new version."""
    keys = {
        "speed": "file test peer peer_settings pawl_rates peer_rates",
        "memory": "file peak_bytes weight_bytes pool_bytes",
        "perplexity": "file peer pawl_value peer_value",
        "speculation": "case engine flags rates plain_rates n_drafted n_accepted same_replies",
        "draft_memory": "flags n_tokens plain_bytes drafting_bytes draft_head_rows",
        "prefix": "engine n_tokens cold_ms cached_ms restarted_ms n_cached n_restarted",
        "stall": "engine n_tokens quiet_gap_ms median_gap_ms longest_gap_ms solo_ms beside_ms",
        "scrapes": "n_tokens scrape_ms prefill_ms",
    }
    results = report.Results(
        {"threads": 2},
        [report.Speed("f", "decode", "peer", {})],
        [report.Memory("f", 3, 2, 1)],
        [report.Perplexity("f", "peer", 9.0, 9.1)],
        [report.Speculation("c", "e", "f")],
        [report.DraftMemory("f", 1, 2, 3, 4)],
        [report.Prefix("e", 1)],
        [report.Stall("e", 1)],
        [report.Scrapes(1)],
    )

    saved = json.loads(report.as_json(results))

    assert (saved["format"], saved["format_version"]) == ("bench peers", 1)
    assert saved["setup"] == {"threads": 2}
    for table, names in keys.items():
        assert saved[table][0].keys() >= set(names.split()), table


def test_the_search_finds_the_fastest_of_the_settings_that_a_peer_has(tmp_path: Path) -> None:
    program = tmp_path / "bin" / "llama-bench"
    program.parent.mkdir()
    program.write_text("""#!/bin/sh
case "$*" in
--help) echo '-fa, --flash-attn <0|1>  -rtr, --run-time-repack <0|1>' ;;
*'-fa 0 -rtr 1'*) echo 'repacked [{"avg_ts": 30.5}]' ;;
*) echo '[{"avg_ts": 20.0}]' ;;
esac""")
    program.chmod(0o755)
    peer = engines.Peer("fork", tmp_path, threads=1)

    best = peer.best_settings(Path("model.gguf"), engines.Test("prefill", 512, 0))

    assert best == {"-fa": "0", "-rtr": "1"}


def test_pawl_takes_the_calls_that_the_benchmark_makes(pawl: Path, tiny_models: Path) -> None:
    engine, model = engines.Pawl(pawl, threads=1), tiny_models / "qwen2.gguf"

    result = engine.bench(model, engines.Test("decode", 0, 4))
    perplexity = engine.perplexity(model, Path("LICENSE"), n_windows=1)

    assert result["decode_tokens_per_s"]["mean"] > 0
    assert result["memory"]["peak_resident_bytes"] > result["memory"]["weight_bytes"]
    assert 391 < perplexity < 3 * 391, "random logits of unit size give about 1.6 x the vocabulary"


@pytest.mark.parametrize("at_once", [False, True])
def test_flags_that_change_a_reply_are_noticed(pawl: Path, trained_ggufs, at_once: bool) -> None:
    load = servers.Load(["Tell a story.", "Count from 1 to 30."], 40, at_once)
    plain, same, cut_short = ("--chunk", "64"), ("--chunk", "7"), ("--context", "48")
    case = speculation.Case("trained", load, [plain, same, cut_short])
    programs = speculation.Engines(pawl, Path("no-peer"), threads=1)

    rows = speculation.measure_speed(programs, "c", case, trained_ggufs.with_head, n_rounds=2)

    assert [row.same_replies for row in rows] == [True, True, False]
    assert [len(row.rates) for row in rows] == [2, 2, 2]
    assert all(row.plain_rates == rows[0].rates for row in rows)


def test_the_caching_part_restores_its_prefix_and_times_a_stream(pawl: Path, trained_ggufs) -> None:
    programs = speculation.Engines(pawl, Path("no-peer"), threads=1)
    engine, _ = caching.contenders(programs, trained_ggufs.with_head, n_tokens=600)
    prefix, stall = report.Prefix("pawl", 600), report.Stall("pawl", 600)

    caching.measure_prefix(engine, prefix)
    caching.measure_stall(engine, stall)

    assert prefix.n_cached == prefix.n_restarted
    assert prefix.n_cached[0] >= 599, "a prompt's snapshot stands before its last token"
    assert stall.longest_gap_ms[0] >= stall.median_gap_ms[0] > 0


def test_the_metrics_part_scrapes_while_each_prompt_is_read(pawl: Path, tiny_models: Path) -> None:
    programs = speculation.Engines(pawl, Path("no-peer"), threads=1)
    engine, _ = caching.contenders(programs, tiny_models / "qwen2.gguf", n_tokens=1000)
    row = report.Scrapes(1000)

    scraping.measure_scrapes(engine.command, row, n_rounds=2)

    assert len(row.scrape_ms) >= len(row.prefill_ms) == 2


def test_a_server_that_does_not_start_is_reported_in_its_own_words(pawl: Path) -> None:
    failure = pytest.raises(BenchError, match=r"cannot read missing\.gguf")
    with failure, servers.serve(pawl, "serve", "missing.gguf"):
        pass


def test_pawl_takes_the_flags_of_speculation_and_drafts_under_them(
    pawl: Path, trained_ggufs
) -> None:
    case = replace(speculation.SPEED_CASES["one-stream"], peer=())
    programs = speculation.Engines(pawl, Path("no-peer"), threads=1)

    plain, *_, depth_3 = rows = speculation.measure_speed(
        programs, "c", case, trained_ggufs.with_head, n_rounds=1
    )
    memory = speculation.measure_memory(pawl, trained_ggufs.with_head)

    assert all(row.same_replies for row in rows)
    assert plain.n_drafted == 0
    assert 0.70 <= depth_3.n_accepted / depth_3.n_drafted <= 0.85, "choose prompts.TRAINED anew"
    assert memory.drafting_bytes > memory.plain_bytes
    assert memory.draft_head_rows == 1024
