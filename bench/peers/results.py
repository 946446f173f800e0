"""The results of the benchmark, and the JSON file that keeps them."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from bench.peers.process import BenchError

FORMAT, FORMAT_VERSION = "bench peers", 2


@dataclass
class Row:
    n_key_fields: ClassVar[int] = 1  # the first fields, which say what was measured

    @property
    def key(self) -> tuple[object, ...]:
        return tuple(getattr(self, f.name) for f in fields(self)[: self.n_key_fields])


@dataclass
class Speed(Row):
    """Rates are tokens a second, one for each pair of runs."""

    n_key_fields = 2
    file: str
    test: str
    peer: str
    peer_flags: str
    pawl_rates: list[float] = field(default_factory=list)
    peer_rates: list[float] = field(default_factory=list)
    pawl_flags: str = ""
    pawl_drafted: int = 0
    pawl_accepted: int = 0
    peer_drafted: int = 0
    peer_accepted: int = 0


@dataclass
class Trial(Row):
    """One setting's rate in the search, which is 0 if the engine failed under it."""

    n_key_fields = 4
    file: str
    test: str
    engine: str
    flags: str
    rate: float
    n_drafted: int = 0
    n_accepted: int = 0


@dataclass
class Bandwidth(Row):
    """What a step of pawl's plain decode must move, and what the machine can, in a second."""

    file: str
    weight_bytes: int
    state_bytes: int  # read and written
    steps_per_s: float
    ceiling_bytes_per_s: float


@dataclass
class Memory(Row):
    file: str
    peak_bytes: int
    weight_bytes: int
    pool_bytes: int


@dataclass
class Perplexity(Row):
    n_key_fields = 2
    file: str
    peer: str
    pawl_value: float
    peer_value: float


@dataclass
class Speculation(Row):
    """Rates are tokens a second, one for each round. The plain ones are without drafts."""

    n_key_fields = 3
    case: str
    engine: str
    flags: str
    rates: list[float] = field(default_factory=list)
    plain_rates: list[float] = field(default_factory=list)
    n_drafted: int = 0
    n_accepted: int = 0
    same_replies: bool = True


@dataclass
class DraftMemory(Row):
    """What one sequence of n_tokens takes, without drafts and under `flags`."""

    flags: str
    n_tokens: int
    plain_bytes: int
    drafting_bytes: int
    draft_head_rows: int


@dataclass
class Prefix(Row):
    """Times to the first token after a prefix of n_tokens, and the tokens cached, in each round."""

    n_key_fields = 2
    engine: str
    n_tokens: int
    cold_ms: list[float] = field(default_factory=list)
    cached_ms: list[float] = field(default_factory=list)
    restarted_ms: list[float] = field(default_factory=list)
    n_cached: list[int] = field(default_factory=list)
    n_restarted: list[int] = field(default_factory=list)


@dataclass
class Stall(Row):
    """For each round: a stream's gaps before and while a prompt is read, and the prompt's time."""

    n_key_fields = 2
    engine: str
    n_tokens: int
    quiet_gap_ms: list[float] = field(default_factory=list)
    median_gap_ms: list[float] = field(default_factory=list)
    longest_gap_ms: list[float] = field(default_factory=list)
    solo_ms: list[float] = field(default_factory=list)
    beside_ms: list[float] = field(default_factory=list)


@dataclass
class Scrapes(Row):
    """The time of each request for /metrics while prompts of n_tokens were read, and theirs."""

    n_tokens: int
    scrape_ms: list[float] = field(default_factory=list)
    prefill_ms: list[float] = field(default_factory=list)


R = TypeVar("R", bound=Row)

TABLES: dict[str, type[Row]] = {
    "speed": Speed,
    "bandwidth": Bandwidth,
    "memory": Memory,
    "perplexity": Perplexity,
    "speculation": Speculation,
    "draft_memory": DraftMemory,
    "prefix": Prefix,
    "stall": Stall,
    "scrapes": Scrapes,
    "trials": Trial,
}


@dataclass
class Results:
    setup: dict[str, Any] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    path: Path | None = None  # where every change is saved at once

    def table(self, kind: type[R]) -> list[R]:
        return [row for row in self.rows if isinstance(row, kind)]

    def as_json(self) -> str:
        head = {"format": FORMAT, "format_version": FORMAT_VERSION, "setup": self.setup}
        tables = {name: [asdict(row) for row in self.table(kind)] for name, kind in TABLES.items()}
        return json.dumps(head | tables, indent=1) + "\n"

    def save(self) -> None:
        if self.path:
            partial = self.path.with_name(f"{self.path.name}.partial")
            partial.write_text(self.as_json(), encoding="utf-8")
            partial.replace(self.path)

    def put(self, row: Row) -> None:
        """Takes the place of the earlier rows for the same measurement."""
        same = [old for old in self.table(type(row)) if old.key == row.key]
        place = self.rows.index(same[0]) if same else len(self.rows)
        self.rows = [old for old in self.rows if old not in same]
        self.rows.insert(place, row)
        self.save()


def _from_version_1(saved: Any) -> None:
    for row in saved["speed"]:
        row["peer_flags"] = " ".join(" ".join(pair) for pair in row.pop("peer_settings").items())


def load(path: Path) -> Results:
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']}")
        if saved["format_version"] > FORMAT_VERSION:
            raise ValueError(f"its version, {saved['format_version']}, is too new")
        if saved["format_version"] == 1:
            _from_version_1(saved)
        rows = [kind(**row) for name, kind in TABLES.items() for row in saved.get(name, ())]
        return Results(saved["setup"], rows)
    except (ValueError, KeyError, TypeError) as error:
        raise BenchError(f"cannot use {path} as results of this benchmark: {error}") from error
