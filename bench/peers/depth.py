"""Prefill and decode after a long context, which is computed once and then used by every sample."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.peers import prompts, servers
from bench.peers.engines import CACHING_BATCH, Choice, Entrant, Flags, Pawl, Peer
from bench.peers.process import say
from bench.peers.work import Runner, Sample, Work
from tools import downloads

N_PROMPT_TOKENS, N_STEPS = 128, 16


@dataclass(frozen=True)
class AtDepth(Work):
    file: Path
    model: str  # whose files of all types share a peer's saved context
    depth: int
    choices = (Choice.ATTENTION, Choice.REPACKING)

    def tests(self) -> list[str]:
        return [f"{x} after {self.depth}" for x in (f"prefill {N_PROMPT_TOKENS}", "decode")]

    def load(self, entrant: Entrant) -> AbstractContextManager[Runner]:
        if isinstance(entrant.engine, Peer):
            return self._load_peer(entrant.engine, entrant.flags)
        return self._load_pawl(entrant.engine)

    def _room(self) -> int:
        return self.depth + N_PROMPT_TOKENS + N_STEPS + 8

    def _shared_ids(self) -> list[int]:
        """The context and one token more, since pawl computes the last cached token again."""
        return prompts.random_ids(self.depth + 1, seed=0)

    def _fill(self, name: str, port: int, ids: list[int]) -> None:
        say(f"{self.file.stem}: {name} reads a context of {self.depth} tokens")
        servers.complete(port, ids, 1)

    def _continue(self, port: int, round_number: int) -> Sample:
        # The first id differs in each round, so that no round finds part of another's cached.
        new_ids = [round_number % 256, *prompts.random_ids(N_PROMPT_TOKENS - 2, 1 + round_number)]
        timings = servers.complete(port, self._shared_ids() + new_ids, 1 + N_STEPS, self.depth)
        return Sample([servers.prefill_rate(timings), servers.decode_rate(timings)])

    @contextmanager
    def _load_pawl(self, pawl: Pawl) -> Iterator[Runner]:
        with servers.serve(*pawl.server(self.file, self._room(), CACHING_BATCH)) as (process, port):
            self._fill(pawl.name, port, self._shared_ids())
            yield Runner(process, lambda round_number: self._continue(port, round_number))

    def _slot_name(self, peer: Peer, flags: Flags) -> str:
        """A cached value does not change what it costs, so only the cache's layout must agree."""
        server = peer.program("llama-server")
        layout = [s for s in peer.settings(Choice.ATTENTION) if set(s) <= set(flags)]
        build = hashlib.sha256(repr((str(server), server.stat().st_mtime, layout)).encode())
        return f"{self.model}-{self.depth}-{build.hexdigest()[:16]}"

    @contextmanager
    def _load_peer(self, peer: Peer, flags: Flags) -> Iterator[Runner]:
        folder, name = downloads.cache_dir("contexts"), self._slot_name(peer, flags)
        command = [*peer.server(self.file, self._room()), *flags, "--slot-save-path", folder]
        command += ["--threads-http", 32]  # each answer that is lost holds one for good
        with servers.serve(*command) as (process, port):

            def take(round_number: int) -> Sample:
                servers.use_slot(port, "restore", name)
                return self._continue(port, round_number)

            is_complete = folder / f"{name}.complete"
            if is_complete.exists():
                servers.warm_up(port)
            else:
                self._fill(peer.name, port, self._shared_ids()[:-1])
                servers.use_slot(port, "save", name)
                is_complete.touch()
            yield Runner(process, take)
