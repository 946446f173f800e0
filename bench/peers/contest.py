"""Finds the best setting of each side in some work, and then times those in pairs."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

from bench.peers.engines import Choice, Engine, Entrant, Flags, Pawl
from bench.peers.process import BenchError, say
from bench.peers.results import Results, Speed, Trial
from bench.peers.work import Sample, Work

# An engine below this share of the leader's rate, after the choice that matters most, is searched
# no further.
WITHIN_REACH = 0.75


@dataclass(frozen=True)
class Search:
    """A trial that `known` holds is not run again. Every trial goes to `known` and to `results`."""

    file: str
    work: Work
    known: Results
    results: Results
    choices: Sequence[Choice] = tuple(Choice)  # in the others, the likeliest setting stands

    def _run(self, entrant: Entrant) -> None:
        name, flags = entrant.engine.name, " ".join(entrant.flags)
        try:
            with self.work.load(entrant) as runner:
                samples = [runner.sample(i) for i in range(self.work.n_trial_samples())]
        except BenchError as error:  # a peer may list a setting that this model cannot have
            if isinstance(entrant.engine, Pawl):
                raise
            say(f"{self.file}: {name} {flags} failed: {error}")
            samples = [Sample([0.0 for _ in self.work.tests()])]
        drafts = sum(s.n_drafted for s in samples), sum(s.n_accepted for s in samples)
        for i, test in enumerate(self.work.tests()):
            rate = max(sample.rates[i] for sample in samples)
            say(f"{self.file}: {test}: {rate:.1f} tokens/s from {name} {flags}")
            self.known.put(Trial(self.file, test, name, flags, rate, *drafts))

    def _rate(self, engine: Engine, settings: Iterable[Flags], test: str) -> float:
        entrant = Entrant(engine, tuple(chain(*settings)))
        key = (self.file, test, engine.name, " ".join(entrant.flags))
        if not any(trial.key == key for trial in self.known.table(Trial)):
            self._run(entrant)
        trial = next(trial for trial in self.known.table(Trial) if trial.key == key)
        self.results.put(trial)
        return trial.rate

    def best(self, engines: Sequence[Engine], test: str) -> Entrant:
        """Goes through the choices in turn, and keeps each one's fastest setting."""
        best = {e: {choice: e.settings(choice)[0] for choice in self.work.choices} for e in engines}
        choices = [choice for choice in self.work.choices if choice in self.choices]
        rivals = list(engines)
        for choice in choices or self.work.choices[:1]:
            rates = {}
            for engine in rivals:
                menu = engine.settings(choice)[: None if choices else 1]
                if len(rivals) == len(menu) == 1:
                    break
                tried = [best[engine] | {choice: flags} for flags in menu]
                found = [self._rate(engine, settings.values(), test) for settings in tried]
                if not any(found):
                    raise BenchError(f"{self.file}: {test}: no setting of {engine.name} works")
                rates[engine] = max(found)
                best[engine] = tried[found.index(max(found))]
            if rates:
                rivals = [e for e in rivals if rates[e] >= WITHIN_REACH * max(rates.values())]
                rivals.sort(key=rates.__getitem__, reverse=True)
        return Entrant(rivals[0], tuple(chain(*best[rivals[0]].values())))


def time_pairs(
    file: str, work: Work, pairs: Sequence[tuple[Entrant, Entrant]], n_rounds: int, out: Results
) -> list[Speed]:
    """`pairs` has pawl's entrant and a peer's for each of the work's tests."""
    rows = [
        Speed(file, test, peer.engine.name, " ".join(peer.flags), pawl_flags=" ".join(ours.flags))
        for test, (ours, peer) in zip(work.tests(), pairs, strict=True)
    ]
    order = list(dict.fromkeys(chain(*pairs)))
    with ExitStack() as stack:
        runners = {entrant: stack.enter_context(work.load(entrant)) for entrant in order}
        for round_number in range(n_rounds):
            samples = {entrant: runners[entrant].sample(round_number) for entrant in order}
            order.reverse()  # so that a machine that drifts favours nobody
            for i, (row, pair) in enumerate(zip(rows, pairs, strict=True)):
                ours, theirs = (samples[entrant] for entrant in pair)
                row.pawl_rates.append(ours.rates[i])
                row.pawl_drafted += ours.n_drafted
                row.pawl_accepted += ours.n_accepted
                row.peer_rates.append(theirs.rates[i])
                row.peer_drafted += theirs.n_drafted
                row.peer_accepted += theirs.n_accepted
                say(f"{file}: {row.test}: {ours.rates[i]:.1f} against {theirs.rates[i]:.1f}")
                out.put(row)
    return rows
