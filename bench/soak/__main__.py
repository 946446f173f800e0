"""Puts a server of its own under a long, mixed and partly ill-mannered load, and checks it.

docs/reliability.md gives the method.
"""

import tempfile
from pathlib import Path

from bench.peers.process import BenchError, say
from bench.peers.program import count, make_parser, path, run_main
from bench.soak import checks, trial
from bench.soak.checks import MIB
from bench.soak.trial import Evidence, Plan


def parse_arguments() -> tuple[Plan, float]:
    """Also gives the bytes by which memory may grow."""
    parser = make_parser("bench.soak", __doc__)
    add = parser.add_argument
    add("--pawl", type=path, default="build/pawl", help="the program to test")
    add("--requests", type=count, default=Plan.n_requests, help="in all")
    add("--connections", type=count, default=Plan.n_connections, help="at once")
    add("--seed", type=int, default=Plan.seed, help="decides the requests")
    add("--memory", default=Plan.memory, help="as pawl's flag; the pool gets what is left of it")
    add("--device", default=Plan.device, help="as pawl's flag")
    add("--growth", type=float, default=1, help="MiB by which memory may grow after the warm-up")
    add("--limit", type=float, default=Plan.limit_s, help="seconds after which the soak fails")
    add("flags", nargs="*", default=[], help="after --: further flags for the crowded server")
    args = parser.parse_args()
    plan = Plan(
        args.pawl,
        n_requests=args.requests,
        n_connections=args.connections,
        n_cases=max(args.requests // 8, 40),
        seed=args.seed,
        memory=args.memory,
        limit_s=args.limit,
        device=args.device,
        flags=args.flags,
    )
    return plan, args.growth * MIB


def print_figures(evidence: Evidence) -> None:
    for name, n in [*sorted(evidence.tally.sent.items()), *checks.reached(evidence).items()]:
        print(f"{n:8}  {name}")
    print("\nround  memory, MiB  descriptors  blocks: held  cached  free")
    for i, rest in enumerate(evidence.rests):
        kv, state, pages, snapshots, free = (
            rest.metrics[f"pawl:pool_blocks {use}"]
            for use in ("kv", "state", "cached_kv", "snapshot", "free")
        )
        print(
            f"{i:5} {rest.resident_bytes / MIB:12.2f} {rest.n_descriptors:12} "
            f"{kv + state:13g} {pages + snapshots:7g} {free:5g}"
        )
    print()


def main() -> None:
    plan, allowed_growth_bytes = parse_arguments()
    say(
        f"Running {plan.n_cases} different requests alone, "
        f"and then {plan.n_requests} from {plan.n_connections} connections"
    )
    with tempfile.TemporaryDirectory() as folder:
        evidence = trial.run(plan, Path(folder))
    if evidence.rests:
        print_figures(evidence)
    failures = checks.failures(evidence, allowed_growth_bytes)
    passed = "ok" if evidence.is_complete else "so far"
    for check, claim in checks.CLAIMS.items():
        seen = failures.get(check, [])
        print(f"FAILED  {claim} ({len(seen)} faults)" if seen else f"{passed:7} {claim}")
        for fault in seen[:5]:
            print(f"        {fault}")
    if failures:
        raise BenchError(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    run_main("soak", main)
