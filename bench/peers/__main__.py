"""Measures pawl beside the fastest of its peers, on the same GGUF files.

llama.cpp is always a peer. Its build, the files and the peers' long contexts are cached under
~/.cache/pawl. docs/development.md gives the method.
"""

import argparse
import os

from bench.peers import files, report, results, speculation
from bench.peers.engines import WINDOW, Choice
from bench.peers.parts import DEFAULT_PARTS, PARTS, Benchmark
from bench.peers.program import count, make_parser, path, run_main, some_of


def parse_arguments() -> argparse.Namespace:
    parser = make_parser("bench.peers", __doc__)
    add = parser.add_argument
    add("--pawl", type=path, default="build/pawl", help="the program to measure")
    add("--peer", action="append", default=[], help="a further peer's build folder")
    add("--parts", type=some_of(PARTS), default=",".join(DEFAULT_PARTS), help=", ".join(PARTS))
    models = ", ".join(files.NAMES)
    add("--models", type=some_of(files.NAMES), help=f"in place of each part's own: {models}")
    add("--types", type=some_of(files.TYPES), default="Q8_0,Q4_K_M", help=", ".join(files.TYPES))
    cases = speculation.CASES
    add("--cases", type=some_of(cases), default=",".join(cases), help="of the speculation part")
    add("--rounds", type=count, default=9, help="runs of each engine, taken in turns")
    add("--threads", type=count, default=len(os.sched_getaffinity(0)), help="for every engine")
    add("--prompt-tokens", type=count, default=512, help="tokens to prefill")
    add("--reply-tokens", type=count, default=32, help="tokens that one stream decodes")
    add("--depth", type=count, default=8000, help="tokens of context in the depth part")
    add("--search-depth", type=count, help="a shorter context for that part's search")
    add("--prefix-tokens", type=count, default=4000, help="of caching's and metrics' prompts")
    choices = [choice.value for choice in Choice]
    some_choices = some_of([*choices, "none"])
    add("--search", type=some_choices, default=",".join(choices), help="what to vary, or none")
    add("--reuse", type=path, help="earlier results, whose trials the search need not repeat")
    add("--text", type=path, help="the text to score, if not llama.cpp's CONTRIBUTING.md")
    add("--windows", type=count, default=3, help=f"windows of {WINDOW} tokens to score")
    add("--json", type=path, help="a file to save results in as they come, or to add them to")
    add("--show", type=path, help="print the results in this file, and measure nothing")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.show:
        print(report.as_text(results.load(args.show)))
        return
    benchmark = Benchmark(args)
    try:
        benchmark.measure()
    finally:  # a run that is cut short still shows what it has measured
        print(report.as_text(benchmark.results))


if __name__ == "__main__":
    run_main("bench-peers", main)
