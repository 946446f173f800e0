"""Runs `pawl serve` or llama-server on loopback, and times greedy replies from it."""

import http.client
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.peers import prompts
from bench.peers.process import BenchError, Process, failure, start

HOST = "127.0.0.1"
TIMEOUT_S = 3600  # a slow machine takes many minutes over a long context
SLOT_TIMEOUT_S, SLOT_TRIES = 15, 4
TCP_LISTEN = "0A"
LETTER = 64  # a token that is one letter


@dataclass(frozen=True)
class Load:
    prompts: Sequence[str]
    max_tokens: int
    at_once: bool = False

    def turns(self) -> list["Load"]:
        """The smallest parts that can be timed alone."""
        return [self] if self.at_once else [Load([one], self.max_tokens) for one in self.prompts]


@dataclass(frozen=True)
class Outcome:
    replies: list[str]
    n_timed_tokens: int
    seconds: float
    n_drafted: int
    n_accepted: int


def request(port: int, path: str, body: object = None, timeout_s: float = TIMEOUT_S) -> Any:
    with closing(http.client.HTTPConnection(HOST, port, timeout_s)) as connection:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    if response.status != 200:
        raise BenchError(f"{path} answered {response.status}: {text[:500]}")
    return json.loads(text)


def chunk_times(port: int, path: str, body: dict[str, Any]) -> Generator[float, None, None]:
    """Streams a reply, and yields the time at which each of its chunks arrives."""
    with closing(http.client.HTTPConnection(HOST, port, TIMEOUT_S)) as connection:
        data = json.dumps(body | {"stream": True})
        connection.request("POST", path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            raise BenchError(f"{path} answered {response.status}: {response.read()[:500]!r}")
        for line in response:
            if line.startswith(b"data: {"):
                yield time.monotonic()


def _listening_port(process: Process) -> int | None:
    """Not every server says which port it has picked, so this asks the system."""
    own = {os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()}
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, address, _, state, *_, inode = line.split()[:10]
        if state == TCP_LISTEN and f"socket:[{inode}]" in own:
            return int(address.partition(":")[2], 16)
    return None


def _port_when_ready(process: Process) -> int | None:
    deadline = time.monotonic() + TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        # 503 while the model loads, and a closed connection or file if it cannot.
        with suppress(BenchError, OSError):
            if port := _listening_port(process):
                request(port, "/health")
                return port
        time.sleep(0.05)
    return None


@contextmanager
def serve(*arguments: object, log_file: Path | None = None) -> Iterator[tuple[Process, int]]:
    """Yields the server and its port, once it is ready. log_file keeps what it prints."""
    command = [*arguments, "--host", HOST, "--port", 0]
    with (
        log_file.open("wb") if log_file else tempfile.NamedTemporaryFile() as log,
        start(command, log, subprocess.STDOUT) as process,
    ):

        def said() -> str:
            return Path(log.name).read_text(errors="replace")

        port = _port_when_ready(process)
        if not port:
            raise failure(command, "did not start", said())
        try:
            yield process, port
        except (ConnectionError, TimeoutError) as error:
            raise failure(command, f"was running when a request failed ({error})", said()) from None


def letters(prompt: object, n_tokens: int) -> dict[str, Any]:
    """A request for exactly n_tokens, each of which makes a chunk of text."""
    body = {"prompt": prompt, "max_tokens": n_tokens, "temperature": 0}
    return body | {"ignore_eos": True, "logit_bias": {str(LETTER): 100}}


def complete(port: int, prompt: list[int], n_tokens: int, n_cached: int = 0, **fields: Any) -> Any:
    """The server's timings, once they show that it computed all of the prompt but n_cached."""
    body = letters(prompt, n_tokens) | {"cache_prompt": n_cached > 0} | fields
    timings = request(port, "/v1/completions", body)["timings"]
    counts, wanted = (
        (timings["prompt_n"], timings["predicted_n"]),
        (len(prompt) - n_cached, n_tokens),
    )
    if counts != wanted:
        raise BenchError(
            f"a server read {counts[0]} tokens of a prompt of {len(prompt)} and wrote {counts[1]}, "
            f"where the test is to read {wanted[0]} and write {wanted[1]}"
        )
    return timings


def prefill_rate(timings: Any) -> float:
    return float(1000 * timings["prompt_n"] / timings["prompt_ms"])


def decode_rate(timings: Any) -> float:
    """The first token of a reply comes from the prefill."""
    return float(1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"])


def warm_up(port: int) -> None:
    complete(port, prompts.random_ids(16, seed=0), 2)


def use_slot(port: int, action: str, filename: str) -> None:
    """Has a peer save or restore its context. ik_llama.cpp can lose the answer, so this may ask
    again."""
    for _ in range(SLOT_TRIES):
        with suppress(TimeoutError):
            request(port, f"/slots/0?action={action}", {"filename": filename}, SLOT_TIMEOUT_S)
            return
    raise BenchError(f"a peer did not {action} {filename} within {SLOT_TIMEOUT_S} s")


def chat(port: int, prompt: str, max_tokens: int) -> Any:
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_tokens,
        "temperature": 0,
        "chat_template_kwargs": {"enable_thinking": False},
        "cache_prompt": False,
    }
    return request(port, "/v1/chat/completions", body)


def measure(port: int, load: Load) -> Outcome:
    """One stream's rate is that of decoding alone. That of several includes the prefill.

    A server's own timings cannot be added up over requests that overlap.
    """
    started = time.monotonic()
    with ThreadPoolExecutor(len(load.prompts) if load.at_once else 1) as pool:
        answers = list(pool.map(lambda prompt: chat(port, prompt, load.max_tokens), load.prompts))
    elapsed_s = time.monotonic() - started

    def total(key: str) -> Any:
        return sum(answer["timings"].get(key, 0) for answer in answers)

    if load.at_once:
        timed = total("predicted_n"), elapsed_s
    else:  # the first token of a reply comes from the prefill
        timed = total("predicted_n") - len(answers), total("predicted_ms") / 1000
    replies = [answer["choices"][0]["message"]["content"] for answer in answers]
    return Outcome(replies, *timed, total("draft_n"), total("draft_n_accepted"))
