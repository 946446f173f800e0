"""Measures two ranks of one thread each beside one rank, on the CPU and at Q8_0.

It gives each rank's share of the weights, tensor-parallel decode against two threads, and
pipelined prefill against one. It needs two idle cores. docs/parallel.md gives the method.
"""

import argparse
import os

from bench.peers import files
from bench.peers.parts import WIDENED, processor_name
from bench.peers.process import run, say
from bench.peers.program import count, make_parser, path, run_main, some_of
from bench.ranks import memory, report, speed
from bench.ranks.speed import Match
from bench.ranks.splits import ONE_THREAD, SHARDS, STAGES, TWO_THREADS

PARTS = ("memory", "decode", "prefill", "sharded-prefill")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser("bench.ranks", __doc__)
    add = parser.add_argument
    add("--pawl", type=path, default="build/pawl", help="the program to measure")
    add("--model", default=WIDENED, help=f"a GGUF file, or one of {', '.join(files.MODELS)}")
    add("--parts", type=some_of(PARTS), default="memory,decode,prefill", help=", ".join(PARTS))
    add("--prompt-tokens", type=count, default=4000, help="tokens to prefill")
    add("--reply-tokens", type=count, default=64, help="tokens to decode")
    add("--decode-pairs", type=count, default=5, help="of runs, for decode")
    add("--prefill-pairs", type=count, default=2, help="of runs, for each prefill part")
    add("--json", type=path, help="a file to save results in as they come")
    return parser.parse_args()


def matches(args: argparse.Namespace) -> list[tuple[Match, int]]:
    """Each with its number of pairs."""
    decode, prefill = ("decode", args.reply_tokens), ("prefill", args.prompt_tokens)
    by_part = {
        "decode": (Match(*decode, SHARDS, TWO_THREADS, 0.85), args.decode_pairs),
        "prefill": (Match(*prefill, STAGES, ONE_THREAD, 1.5), args.prefill_pairs),
        "sharded-prefill": (Match(*prefill, SHARDS, TWO_THREADS, None), args.prefill_pairs),
    }
    return [match for part, match in by_part.items() if part in args.parts]


def measure(args: argparse.Namespace, results: report.Results) -> None:
    def save() -> None:
        if args.json:
            args.json.write_text(report.as_json(results), encoding="utf-8")

    save()  # a path that cannot be written fails now
    model = files.named_or_given(args.model)
    if "memory" in args.parts:
        results.memory = memory.measure(args.pawl, model)
        save()
    for place, (match, n_pairs) in enumerate(matches(args)):
        for score in speed.play(match, args.pawl, model, n_pairs):
            results.speed[place:] = [score]
            save()


def main() -> None:
    args = parse_arguments()
    n_cores = len(os.sched_getaffinity(0))
    if n_cores < 2:
        say("There is only one core to run on, so the ratios will mean nothing")
    setup = {
        "pawl": run(args.pawl, "--version").stdout.strip(),
        "processor": f"{processor_name()}, {n_cores} usable",
        "model": f"{args.model}, at Q8_0",
    }
    results = report.Results(setup)
    try:
        measure(args, results)
    finally:  # a run that is cut short still shows what it has measured
        print(report.as_text(results))


if __name__ == "__main__":
    run_main("bench-ranks", main)
