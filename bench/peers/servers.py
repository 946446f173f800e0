"""Runs `pawl serve` or llama-server on loopback, and times greedy replies from it."""

import http.client
import json
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.peers.process import BenchError

HOST = "127.0.0.1"
TIMEOUT_S = 600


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


def request(port: int, path: str, body: object = None) -> Any:
    with closing(http.client.HTTPConnection(HOST, port, TIMEOUT_S)) as connection:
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


def _wait_until_ready(process: subprocess.Popen[bytes], log: Path, command: str) -> int:
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        has_exited = process.poll() is not None  # first, or its last words could be missed
        said = log.read_text(errors="replace")
        if has_exited or time.monotonic() > deadline:
            raise BenchError(f"{command} did not start:\n{said[-2000:]}")
        if found := re.search(r"listening on http://[\d.]+:(\d+)\n", said):
            # 503 while the model loads, and a closed connection if it cannot.
            with suppress(BenchError, OSError):
                request(int(found[1]), "/health")
                return int(found[1])
        time.sleep(0.05)


@contextmanager
def serve(*arguments: object) -> Iterator[int]:
    """Yields the port that the server has picked, once it is ready."""
    command = [str(word) for word in (*arguments, "--host", HOST, "--port", 0)]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            yield _wait_until_ready(process, Path(log.name), shlex.join(command))
        finally:
            process.kill()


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
