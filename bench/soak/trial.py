"""Runs the requests alone on one server and as a crowd on another, and gathers the evidence."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from bench.peers.process import BenchError, Process
from bench.peers.servers import serve
from bench.soak import cases, replies
from bench.soak.cases import Case, Json
from bench.soak.crowd import Crowd, Tally
from bench.soak.wire import API_KEY, KEY_HEADER, Connection, head, post

MODEL = Path(__file__).resolve().parents[2] / "tests/data/models/trained"

_BOTH = ("--api-key", API_KEY, "--tuning", "none", "--threads", 1)
_ALONE = ("--no-prefix-cache", "--draft", "none", "--max-batch", 1)
_CROWDED = ("--max-batch", 16, "--chunk", 64, "--heartbeat", 0.5, "--trace")
_TIERS = ("--cache-host-size", "16M", "--cache-dir-size", "64M")


@dataclass(frozen=True)
class Plan:
    pawl: Path
    n_requests: int = 20_000
    n_connections: int = 256
    n_cases: int = 2_500
    n_rounds: int = 10
    seed: int = 1
    memory: str = "22M"
    limit_s: float = 1800
    settle_s: float = 60  # for a server with no clients to come to rest
    trim_s: float = 1.5  # a second after that, it gives freed memory back
    device: str = "cpu"
    flags: Sequence[str] = ()


@dataclass(frozen=True)
class Rest:
    """The server while it has no client but the one that asks."""

    resident_bytes: int
    n_descriptors: int
    metrics: dict[str, float]  # by name, and then the value of any label but model_name

    def n_held(self) -> float:
        """Choices and blocks that the engine holds for requests."""
        held = [f"vllm:num_requests_{state}" for state in ("running", "waiting")]
        held += [f"pawl:pool_blocks {use}" for use in ("kv", "state")]
        return sum(abs(self.metrics[name]) for name in held)


@dataclass
class Evidence:
    tally: Tally = field(default_factory=Tally)
    rests: list[Rest] = field(default_factory=list)  # before the first round, and after each
    is_complete: bool = False
    exit_status: int | None = None
    log: str = ""


def _resident_bytes(proc: Path) -> int:
    """Anonymous memory only, as mapped files come and go with the system's cache.

    The mappings that ask for huge pages count whole. They are made at the start, and when the last
    of their pages is first touched is chance: in the host tier, it is when the disk falls behind.
    """
    pattern = r"^Size: +(\d+) kB$.*?^Anonymous: +(\d+) kB$.*?^VmFlags:([^\n]*)"
    mappings = re.findall(pattern, (proc / "smaps").read_text(), re.M | re.S)
    return 1024 * sum(int(size if "hg" in flags.split() else own) for size, own, flags in mappings)


async def _rest(process: Process, connection: Connection) -> Rest:
    text = (await connection.ask(head("GET", "/metrics", ""))).body.decode()
    samples = re.findall(r'^(\S+)\{model_name="[^"]*"(?:,\w+="([^"]*)")?\} (\S+)$', text, re.M)
    proc = Path(f"/proc/{process.pid}")
    return Rest(
        resident_bytes=_resident_bytes(proc),
        n_descriptors=len(list((proc / "fd").iterdir())),
        metrics={f"{name} {label}".strip(): float(value) for name, label, value in samples},
    )


async def _settled(process: Process, port: int, plan: Plan, first: Rest | None) -> Rest:
    """Waits until the server has let go of all that it had for the clients, or should have."""
    deadline = time.monotonic() + plan.settle_s
    with closing(Connection(port)) as connection:
        while True:
            rest = await _rest(process, connection)
            is_quiet = not first or rest.n_descriptors <= first.n_descriptors
            if (is_quiet and rest.n_held() == 0) or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.01)
        await asyncio.sleep(plan.trim_s if first else 0)
        return await _rest(process, connection)


async def _context(port: int) -> int:
    """Where memory cuts the context short, the pool is just what one whole context takes."""
    with closing(Connection(port)) as connection:
        models = await connection.ask(head("GET", "/v1/models", KEY_HEADER))
    context: int = json.loads(models.body)["data"][0]["max_model_len"]
    if context >= json.loads((MODEL / "config.json").read_text())["max_position_embeddings"]:
        raise BenchError("the pool is larger than one request can fill; lower --memory")
    return context


async def _alone(plan: Plan, some: list[Case], context: int) -> dict[Case, Json]:
    flags = (*_BOTH, *_ALONE, "--device", plan.device, "--context", context)
    solos = {}
    with serve(plan.pawl, "serve", MODEL, *flags) as (_, port), closing(Connection(port)) as line:
        for case in some:
            response, tally = await line.ask(post(case.path, case.body)), Tally()
            if not tally.judge_status(response, 200, f"{case.path} {case.body.decode()}"):
                raise BenchError(f"a request failed alone: {tally.faults[0][1]}")
            solos[case] = replies.reduced(response)
    return solos


async def _soak(plan: Plan, process: Process, port: int, evidence: Evidence) -> None:
    tally, rests = evidence.tally, evidence.rests
    context = await _context(port)
    longest = cases.longest(context)
    solos = await _alone(plan, [*cases.draw(Random(plan.seed), plan.n_cases), longest], context)
    longest_solo = solos.pop(longest)

    crowd = Crowd(port, context, solos, tally)
    rests.append(await _settled(process, port, plan, None))
    for i in range(plan.n_rounds):
        start, end = (plan.n_requests * at // plan.n_rounds for at in (i, i + 1))
        await crowd.send(range(start, end), plan.n_connections, plan.seed)
        rests.append(await _settled(process, port, plan, rests[0]))

    # Only if the cache can give up every block that it is said to have does this one fit.
    with closing(Connection(port)) as connection:
        try:
            asked = connection.ask(post(longest.path, longest.body))
            response = await asyncio.wait_for(asked, plan.settle_s)
            tally.judge_reply(longest, response, longest_solo)
        except (TimeoutError, ConnectionError):
            tally.faults.append(("pool", "a request that needs every block did not get them"))

    process.terminate()
    while process.poll() is None:
        await asyncio.sleep(0.01)
    evidence.is_complete = True


def run(plan: Plan, folder: Path) -> Evidence:
    """The folder takes the disk cache and the server's log."""
    evidence, log = Evidence(), folder / "server.log"
    flags = (*_BOTH, *_CROWDED, *_TIERS, "--cache-dir", folder / "cache", "--memory", plan.memory)
    command = (plan.pawl, "serve", MODEL, *flags, "--device", plan.device, *plan.flags)
    with serve(*command, log_file=log) as (process, port):
        try:
            asyncio.run(asyncio.wait_for(_soak(plan, process, port, evidence), plan.limit_s))
        except TimeoutError:
            evidence.tally.faults.append(("time", f"not over after {plan.limit_s:g} s"))
        except OSError as error:
            evidence.tally.faults.append(("errors", f"a server is gone: {error}"))
        evidence.exit_status = process.poll()
    evidence.log = log.read_text(errors="replace")
    return evidence
