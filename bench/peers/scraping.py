"""How long /metrics takes to answer while the engine reads a long prompt on every core."""

import http.client
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from bench.peers import caching, files, prompts, results, servers
from bench.peers.engines import Pawl
from bench.peers.process import BenchError, say

INTERVAL_S = 0.05  # as llm-d scrapes


def scrape_ms(connection: http.client.HTTPConnection) -> float:
    started = time.monotonic()
    connection.request("GET", "/metrics")
    response = connection.getresponse()
    text = response.read()
    if response.status != 200:
        raise BenchError(f"/metrics answered {response.status}: {text[:500]!r}")
    return (time.monotonic() - started) * 1000


def measure_scrapes(command: Sequence[object], row: results.Scrapes, n_rounds: int) -> None:
    with (
        servers.serve(*command) as (_, port),
        ThreadPoolExecutor(1) as pool,
        closing(http.client.HTTPConnection(servers.HOST, port, servers.TIMEOUT_S)) as connection,
    ):
        servers.warm_up(port)
        for seed in range(1, 1 + n_rounds):
            reading = pool.submit(caching.first_token, port, prompts.random_ids(row.n_tokens, seed))
            while True:
                row.scrape_ms.append(scrape_ms(connection))
                if wait([reading], INTERVAL_S).done:
                    break
            row.prefill_ms.append(reading.result()[0])


def measure(pawl: Pawl, n_tokens: int, n_rounds: int, out: results.Results) -> None:
    file = files.gguf_file("qwen3.5-0.8b", "Q8_0")
    say(f"{file.stem}: metrics")
    row = results.Scrapes(n_tokens)
    measure_scrapes(caching.contender(pawl, file, n_tokens).command, row, n_rounds)
    out.put(row)
