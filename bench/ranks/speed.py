"""Times one way of running the model against another, in pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.peers import prompts, servers
from bench.peers.process import say
from bench.ranks.splits import Split

SPARE_TOKENS = 32  # of context, for the warm-up and for what is not timed


@dataclass(frozen=True)
class Match:
    phase: str  # "prefill" or "decode"
    n_tokens: int
    split: Split
    baseline: Split
    target: float | None  # the least ratio of the rates

    @property
    def test(self) -> str:
        return f"{self.phase} {self.n_tokens}"

    def rate(self, program: Path, model: Path, split: Split) -> float:
        """From a server of its own, so that no idle rank can disturb another run."""
        with split.serve(program, model, self.n_tokens + SPARE_TOKENS) as (_, port):
            if self.phase == "prefill":
                prompt = prompts.random_ids(self.n_tokens, seed=1)
                return servers.prefill_rate(servers.complete(port, prompt, 1))
            prompt = prompts.random_ids(1, seed=1)
            return servers.decode_rate(servers.complete(port, prompt, self.n_tokens + 1))


@dataclass(frozen=True)
class Score:
    """Rates are tokens a second, one for each pair of runs."""

    test: str
    split: str
    baseline: str
    target: float | None
    rates: list[float]
    baseline_rates: list[float]


def play(match: Match, program: Path, model: Path, n_pairs: int) -> Iterator[Score]:
    """Yields the score so far after each pair."""
    order = [match.split, match.baseline]
    rates: dict[Split, list[float]] = {split: [] for split in order}
    for _ in range(n_pairs):
        for split in order:
            rates[split].append(match.rate(program, model, split))
            say(f"{match.test}: {rates[split][-1]:.1f} tokens/s from {split.name}")
        order.reverse()  # so that a machine that drifts favours nobody
        names = match.split.name, match.baseline.name
        yield Score(
            match.test, *names, match.target, rates[match.split][:], rates[match.baseline][:]
        )
