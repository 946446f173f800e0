"""The work that starts from an empty context: prefill, decode, and decode with MTP."""

import re
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.peers import prompts, servers
from bench.peers.engines import Choice, Engine, Entrant, Flags, Pawl, Peer
from bench.peers.process import BenchError, failure, start
from bench.peers.work import Runner, Sample, Work

SPARE_TOKENS = 32  # of a context: room for a warm-up, and for drafts
MAX_BENCH_RUNS = 1000
CHAT_CONTEXT, CHAT_TOKENS = 512, 80

# llama-batched-bench reads random tokens. One token again and again would keep to a few experts.
VARIED: dict[str, Any] = {"logit_bias": {str(i): 100 for i in range(64)}, "frequency_penalty": 2}


def _uncached_server(engine: Engine, file: Path, context: int, n_streams: int = 1) -> list[object]:
    """A peer is told in each request not to use its cache."""
    command = engine.server(file, context, n_streams)
    return [*command, "--no-prefix-cache"] if isinstance(engine, Pawl) else command


@dataclass(frozen=True)
class Prefill(Work):
    file: Path
    n_tokens: int
    choices = (Choice.REPACKING, Choice.ATTENTION, Choice.MERGING, Choice.STEP_SIZE)

    def tests(self) -> list[str]:
        return [f"prefill {self.n_tokens}"]

    @contextmanager
    def load(self, entrant: Entrant) -> Iterator[Runner]:
        command = _uncached_server(entrant.engine, self.file, self.n_tokens + SPARE_TOKENS)
        with servers.serve(*command, *entrant.flags) as (process, port):

            def take(round_number: int) -> Sample:
                prompt = prompts.random_ids(self.n_tokens, seed=1 + round_number)
                return Sample([servers.prefill_rate(servers.complete(port, prompt, 1))])

            servers.warm_up(port)
            yield Runner(process, take)


@dataclass(frozen=True)
class Decode(Work):
    """A peer runs llama-batched-bench, which picks no tokens. pawl's server has to."""

    file: Path
    n_steps: int
    n_streams: int = 1
    choices = (Choice.REPACKING, Choice.ATTENTION, Choice.MERGING)

    def tests(self) -> list[str]:
        streams = f", {self.n_streams} streams" if self.n_streams > 1 else ""
        return [f"decode {self.n_steps}{streams}"]

    def n_trial_samples(self) -> int:
        return 2 if self.n_streams == 1 else 1  # one stream's are short, and so vary most

    def load(self, entrant: Entrant) -> AbstractContextManager[Runner]:
        if isinstance(entrant.engine, Peer):
            return self._load_peer(entrant.engine, entrant.flags)
        return self._load_pawl(entrant.engine)

    def _pawl_rate(self, port: int, seed: int) -> float:
        ids = prompts.random_ids(self.n_streams, seed)
        if self.n_streams == 1:
            return servers.decode_rate(servers.complete(port, ids, 1 + self.n_steps, **VARIED))
        # A server's timings cannot be added up over streams, so this is the client's time. The
        # step that reads the prompts, of one token each, is one of those counted.
        body = servers.letters([[token] for token in ids], self.n_steps) | VARIED
        started = time.monotonic()
        reply = servers.request(port, "/v1/completions", body)
        return float(reply["usage"]["completion_tokens"] / (time.monotonic() - started))

    @contextmanager
    def _load_pawl(self, pawl: Pawl) -> Iterator[Runner]:
        command = _uncached_server(pawl, self.file, self.n_steps + SPARE_TOKENS, self.n_streams)
        with servers.serve(*command) as (process, port):
            servers.request(port, "/v1/completions", servers.letters([[0]] * self.n_streams, 2))
            yield Runner(process, lambda seed: Sample([self._pawl_rate(port, seed)]))

    @contextmanager
    def _load_peer(self, peer: Peer, flags: Flags) -> Iterator[Runner]:
        """The program repeats one run, and prints a row after each. A run begins with an untimed
        prompt, during which the runner stops it until the next sample."""
        context = self.n_steps + SPARE_TOKENS
        command = peer.command("llama-batched-bench", self.file, context, self.n_streams)
        command += [*flags, "-npp", 1, "-ntg", self.n_steps]
        repeats = ",".join([str(self.n_streams)] * MAX_BENCH_RUNS)
        said: deque[str] = deque(maxlen=20)

        def read_until(pattern: str) -> re.Match[str]:
            for line in process.stdout or ():
                said.append(line.decode(errors="replace"))
                if match := re.search(pattern, said[-1]):
                    return match
            raise failure(command, "gave too few results", "".join(said))

        def take(_: int) -> Sample:
            resumed = time.monotonic()
            while True:
                row = read_until(r"^\|(?: *[\d.]+ \|){6} *([\d.]+) \| *([\d.]+) \|")
                if float(row[1]) <= time.monotonic() - resumed:  # or it was stopped too late
                    return Sample([float(row[2])])

        with start([*command, "-npl", repeats], subprocess.PIPE, subprocess.STDOUT) as process:
            read_until(r"\| *T_TG s \| *S_TG t/s \|")  # the titles, which follow its warm-up
            yield Runner(process, take)


@dataclass(frozen=True)
class Mtp(Work):
    """One greedy chat in each round, timed by the server from its first token."""

    file: Path
    choices = (Choice.DRAFTS, Choice.REPACKING, Choice.DRAFT_HEAD)

    def tests(self) -> list[str]:
        return ["decode with MTP"]

    @contextmanager
    def load(self, entrant: Entrant) -> Iterator[Runner]:
        command = _uncached_server(entrant.engine, self.file, CHAT_CONTEXT)
        asked_for_drafts = any("mtp" in word and word[0] != "-" for word in entrant.flags)
        with servers.serve(*command, *entrant.flags) as (process, port):

            def take(round_number: int) -> Sample:
                prompt = prompts.TRAINED[round_number % len(prompts.TRAINED)]
                outcome = servers.measure(port, servers.Load([prompt], CHAT_TOKENS))
                if asked_for_drafts and isinstance(entrant.engine, Peer) and not outcome.n_drafted:
                    flags = " ".join(entrant.flags)
                    raise BenchError(f"{entrant.engine.name} drafted nothing under {flags}")
                rate = outcome.n_timed_tokens / outcome.seconds
                return Sample([rate], outcome.n_drafted, outcome.n_accepted)

            servers.chat(port, prompts.WARM_UP, 12)
            yield Runner(process, take)
