"""What a kind of work must offer, so that engines can be timed on it in turns."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from bench.peers.engines import Choice, Entrant
from bench.peers.process import Process


@dataclass(frozen=True)
class Sample:
    rates: Sequence[float]  # tokens a second, in each of the work's tests
    n_drafted: int = 0
    n_accepted: int = 0


class Runner:
    """A loaded engine. It is stopped between samples, so that it cannot disturb another's."""

    def __init__(self, process: Process, take: Callable[[int], Sample]) -> None:
        self.process = process
        self._take = take
        process.send_signal(signal.SIGSTOP)

    def sample(self, round_number: int) -> Sample:
        """Every engine gets the same input in one round."""
        self.process.send_signal(signal.SIGCONT)
        try:
            return self._take(round_number)
        finally:
            self.process.send_signal(signal.SIGSTOP)


class Work(ABC):
    choices: Sequence[Choice]  # those worth searching; first the one that matters most

    def n_trial_samples(self) -> int:
        """The search keeps a setting's best of so many."""
        return 1

    @abstractmethod
    def tests(self) -> list[str]:
        """Their names hold every size that a rate depends on."""

    @abstractmethod
    def load(self, entrant: Entrant) -> AbstractContextManager[Runner]:
        """Starts the engine and warms it up."""
