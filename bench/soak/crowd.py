"""Many clients at once: those that wait for their replies, leave early, or send nonsense."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from random import Random

from bench.soak import malformed, replies
from bench.soak.cases import Case, Json
from bench.soak.wire import KEY_HEADER, Connection, Response, post, post_in_chunks

_FAILURE = re.compile(rb'^HTTP/1\.1 5|^data: \{"error"|^event: (error|response\.failed)', re.M)
_TEXT = re.compile(rb'"(delta|text)":')
_POINTS = ("mid-head", "mid-body", "at once", "queued", "later", "mid-stream", "mid-stream")
_WAYS = ("close", "reset", "half-close")


@dataclass
class Tally:
    sent: Counter[str] = field(default_factory=Counter)  # by what the client did
    faults: list[tuple[str, str]] = field(default_factory=list)  # a check, and what was seen

    def judge_status(self, response: Response, wanted: int, what: str) -> bool:
        if response.status >= 500 or _FAILURE.search(response.body):
            self.faults.append(("errors", f"{what}: {response.status} {response.body[-300:]!r}"))
        elif response.status != wanted:
            said = f"{what}: {response.status}, not {wanted}: {response.body[:300]!r}"
            self.faults.append(("statuses", said))
        else:
            return True
        return False

    def judge_reply(self, case: Case, response: Response, solo: Json) -> None:
        what = f"{case.path} {case.body[:2000].decode()}"
        if self.judge_status(response, 200, what):
            ours = replies.reduced(response)
            if ours != solo:
                self.faults.append(("replies", f"{replies.difference(ours, solo)}: {what}"))


class Crowd:
    def __init__(self, port: int, context: int, solos: dict[Case, Json], tally: Tally) -> None:
        self._port, self._context, self._solos, self._tally = port, context, solos, tally
        self._cases = list(solos)
        self._latency_s = 0.1  # of the latest reply

    async def _finish(self, connection: Connection, case: Case, random: Random) -> None:
        started = asyncio.get_running_loop().time()
        data, manner = post(case.path, case.body), random.random()
        if manner < 0.1:
            data = post_in_chunks(case.path, case.body, random.randint(1, 200))
        elif manner < 0.15:
            data = post(case.path, case.body, f"{KEY_HEADER}Connection: close\r\n")
        elif manner < 0.25:
            cut = random.randrange(1, len(data))
            await connection.send(data[:cut])
            await asyncio.sleep(0.01)
            data = data[cut:]
        is_pipelined = manner > 0.95
        await connection.send(data + post("/nowhere", b"") * is_pipelined)
        self._tally.judge_reply(case, await connection.response(), self._solos[case])
        if is_pipelined:
            self._tally.judge_status(await connection.response(), 404, "a pipelined request")
        self._latency_s = asyncio.get_running_loop().time() - started
        self._tally.sent[f"finished {case.path}"] += 1

    async def _cancel(self, connection: Connection, case: Case, random: Random) -> None:
        point, way = random.choice(_POINTS), random.choice(_WAYS)
        while point == "mid-stream" and not case.is_stream:
            case = random.choice(self._cases)
        data = post(case.path, case.body)
        body_at = len(data) - len(case.body)
        cuts = {"mid-head": (1, body_at), "mid-body": (body_at, len(data))}
        await connection.send(data[: random.randrange(*cuts[point])] if point in cuts else data)
        if point == "mid-stream":
            while not _TEXT.search(connection.received) and not _has_ended(connection.received):
                await connection.receive()
        elif point != "at once":
            await asyncio.sleep(random.uniform(0, self._latency_s if point == "later" else 0.02))
        if way == "half-close":
            with suppress(ConnectionError):
                connection.stop_sending()
                while True:
                    await connection.receive()
        if _FAILURE.search(connection.received):
            self._tally.faults.append(("errors", f"{point}, {way}: {connection.received[-300:]!r}"))
        if way == "reset":
            connection.reset()
        connection.close()
        self._tally.sent[f"cancelled {point}"] += 1

    async def _spoil(self, connection: Connection, case: Case, random: Random) -> None:
        bad = malformed.spoil(random, case, self._context)
        self._tally.judge_status(await connection.ask(bad.data), bad.status, bad.name)
        self._tally.sent[f"malformed {bad.status}"] += 1

    async def _client(self, numbers: Iterator[int], seed: int) -> None:
        acts = [*[self._finish] * 4, self._cancel, self._spoil]
        with closing(Connection(self._port)) as connection:
            for number in numbers:
                random = Random(f"{seed} {number}")
                # Neighbours draw from one stretch of the cases, so that the cache gets hits.
                at = number // 8 + random.randrange(64)
                case = self._cases[at % len(self._cases)]
                try:
                    await acts[number % len(acts)](connection, case, random)
                except OSError as error:
                    self._tally.faults.append(("errors", f"request {number}: {error}"))
                    connection.close()

    async def send(self, numbers: range, n_connections: int, seed: int) -> None:
        """What a request is, and how it is sent, follows from its number and the seed."""
        shared = iter(numbers)
        await asyncio.gather(*(self._client(shared, seed) for _ in range(n_connections)))


def _has_ended(received: bytes) -> bool:
    return b"\nContent-Length:" in received or received.endswith(b"\r\n0\r\n\r\n")
