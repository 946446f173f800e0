"""The prefix cache, and a running stream beside a long prompt, over HTTP."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from typing import Any

from bench.peers import files, results, servers
from bench.peers.engines import CACHING_BATCH, Engine, Pawl, Peer
from bench.peers.process import BenchError, say
from bench.peers.prompts import random_ids

N_NEW_TOKENS = 8  # that follow the cached prefix
N_QUIET_GAPS = 32
STREAM_TOKENS = 4096  # more than a stream can make while a prompt is read
SETTLED_S, WRITING_LIMIT_S = 1.0, 120


def first_token(port: int, prompt: list[int]) -> tuple[float, Any]:
    """The client's wait for a reply of one token, in ms, and the server's timings."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "id_slot": 0}
    started = time.monotonic()
    reply = servers.request(port, "/v1/completions", body)
    return (time.monotonic() - started) * 1000, reply["timings"]


def wait_for_files(folder: Path) -> None:
    """So that writing them, which pawl does in the background, disturbs no timing."""

    def names() -> set[Path]:
        return set(folder.rglob("*"))

    before = None
    while (now := names()) != before:
        before = now
        time.sleep(SETTLED_S)


def wait_for_snapshot(folder: Path, n_positions: int) -> None:
    """pawl writes it after the pages before it. One that never comes shows in the results."""
    deadline = time.monotonic() + WRITING_LIMIT_S
    while time.monotonic() < deadline:
        if any(int(file.stem.split("-")[-1], 16) == n_positions for file in folder.glob("*.state")):
            return
        time.sleep(0.01)


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[object]
    folder_flag: str
    saves_by_request: bool  # and restores so, where pawl does both by itself

    def use_slot(self, port: int, action: str) -> float:
        started = time.monotonic()
        if self.saves_by_request:
            servers.use_slot(port, action, "prefix")
        return (time.monotonic() - started) * 1000


def measure_prefix(engine: Contender, row: results.Prefix) -> None:
    prefix = random_ids(row.n_tokens, seed=1)
    prompt = prefix + random_ids(N_NEW_TOKENS, seed=2)
    with tempfile.TemporaryDirectory() as folder:
        command = (*engine.command, engine.folder_flag, folder)
        with servers.serve(*command) as (_, port):  # which ends with SIGKILL
            servers.warm_up(port)
            row.cold_ms.append(first_token(port, prefix)[0])
            engine.use_slot(port, "save")
            wait_for_files(Path(folder))
            ms, timings = first_token(port, prompt)
            row.cached_ms.append(ms)
            row.n_cached.append(timings["cache_n"])
            if timings["cache_n"] and not engine.saves_by_request:
                wait_for_snapshot(Path(folder), timings["cache_n"])
        with servers.serve(*command) as (_, port):
            servers.warm_up(port)
            restore_ms = engine.use_slot(port, "restore")
            ms, timings = first_token(port, prefix + random_ids(N_NEW_TOKENS, seed=3))
            row.restarted_ms.append(restore_ms + ms)
            row.n_restarted.append(timings["cache_n"])


def gaps_ms(times: list[float]) -> list[float]:
    return [(later - earlier) * 1000 for earlier, later in pairwise(times)]


def measure_stall(engine: Contender, row: results.Stall, solo_ms: float | None = None) -> None:
    body = servers.letters(random_ids(16, seed=4), STREAM_TOKENS) | {"id_slot": 1}
    with servers.serve(*engine.command) as (_, port), ThreadPoolExecutor(1) as pool:
        servers.warm_up(port)
        row.solo_ms.append(solo_ms or first_token(port, random_ids(row.n_tokens, seed=5))[0])
        with closing(servers.chunk_times(port, "/v1/completions", body)) as chunks:
            quiet = list(islice(chunks, N_QUIET_GAPS + 1))
            reading = pool.submit(first_token, port, random_ids(row.n_tokens, seed=6))
            during = quiet[-1:]
            for now in chunks:
                during.append(now)
                if reading.done():
                    break
            else:
                raise BenchError(f"{engine.name}: the stream ended before the prompt was read")
    row.beside_ms.append(reading.result()[0])
    row.quiet_gap_ms.append(median(gaps_ms(quiet)))
    row.median_gap_ms.append(median(gaps_ms(during)))
    row.longest_gap_ms.append(max(gaps_ms(during)))


def contender(engine: Engine, file: Path, n_tokens: int) -> Contender:
    context = max(n_tokens, STREAM_TOKENS) + 64
    if isinstance(engine, Pawl):
        command = engine.server(file, context, CACHING_BATCH)
        return Contender(engine.name, command, "--cache-dir", saves_by_request=False)
    command = engine.command("llama-server", file, context, 2)
    return Contender(engine.name, command, "--slot-save-path", saves_by_request=True)


def measure(engines: tuple[Pawl, Peer], n_tokens: int, n_rounds: int, out: results.Results) -> None:
    file = files.gguf_file("qwen3.5-0.8b", "Q8_0")
    pawl, peer = (contender(engine, file, n_tokens) for engine in engines)
    for engine in pawl, peer:
        say(f"{file.stem}: caching, {engine.name}")
        prefix, stall = results.Prefix(engine.name, n_tokens), results.Stall(engine.name, n_tokens)
        # The peer's prefill takes several times as long. It writes nothing while it reads a
        # prompt, so its cold time serves as its solo time too.
        for _ in range(n_rounds if engine is pawl else 1):
            measure_prefix(engine, prefix)
            measure_stall(engine, stall, prefix.cold_ms[-1] if engine is peer else None)
        out.put(prefix)
        out.put(stall)
