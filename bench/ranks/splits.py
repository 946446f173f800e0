"""The ways in which the benchmark runs its model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.peers import servers
from bench.peers.engines import Flags, Pawl
from bench.peers.process import Process


@dataclass(frozen=True)
class Split:
    name: str
    threads: int  # of each rank
    own_flags: Flags = ()

    @property
    def flags(self) -> Flags:
        """An MTP head would add its own weights, and make a rate depend on the text."""
        return ("--device", "cpu", "--quant", "q8_0", "--draft", "none", *self.own_flags)

    def pawl(self, program: Path) -> Pawl:
        return Pawl(program, self.threads)

    @contextmanager
    def serve(self, program: Path, model: Path, context: int) -> Iterator[tuple[Process, int]]:
        """Yields a server that has answered once, and its port. No rank outlasts the block."""
        command = self.pawl(program).server(model, context)
        with servers.serve(*command, *self.flags, "--no-prefix-cache") as (process, port):
            servers.warm_up(port)
            yield process, port
            process.terminate()
            process.wait()


ONE_THREAD = Split("one rank, one thread", 1)
TWO_THREADS = Split("one rank, two threads", 2)
SHARDS = Split("2 shards", 1, ("--tensor-parallel", "2"))
STAGES = Split("2 stages", 1, ("--pipeline-parallel", "2"))
