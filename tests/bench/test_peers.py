"""The arithmetic of `make bench-peers`, and how it drives the engines."""

from pathlib import Path

from bench.peers import engines, report


def test_the_ratio_is_the_median_of_each_rounds_own() -> None:
    speed = report.Speed("f", "decode", "peer", {"-fa": "1"}, [10, 40, 30], [5, 10, 30])

    row = report.as_text(report.Results({}, [speed])).splitlines()[-1]

    cells = [cell.strip() for cell in row.split("|")[4:-1]]
    assert cells == ["30.0", "10.0", "2.00", "1.00 to 4.00", "-fa 1"]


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
