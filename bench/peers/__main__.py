"""Measures pawl beside a native llama.cpp on the same GGUF files: speed, memory and perplexity.

qwen3.5-0.8b is generated weights in that model's shapes, so its perplexity is only a check that
the engines agree. Speculation, caching and metrics have files of their own, which --models and
--types do not change. The peer's build and the files are cached under ~/.cache/pawl.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.peers import caching, files, report, scraping, speculation
from bench.peers.engines import WINDOW, Pawl, Peer, Test
from bench.peers.process import BenchError, run, say
from tools.downloads import LLAMA_CPP_PYTHON_VERSION, DownloadError

FILE_PARTS = ("prefill", "decode", "perplexity")  # measured on each file
PARTS = (*FILE_PARTS, "speculation", "caching", "metrics")


def some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    by_lower_case = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> list[str]:
        try:
            return [by_lower_case[word] for word in text.lower().split(",")]
        except KeyError as error:
            known = ", ".join(by_lower_case.values())
            raise argparse.ArgumentTypeError(f"{error} is not one of {known}") from None

    return parse


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.peers",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--pawl", type=Path, default="build/pawl", help="the program to measure")
    add("--peer", type=Path, action="append", default=[], help="a further peer's build folder")
    models = "smollm2-360m,qwen3.5-0.8b"
    add("--models", type=some_of(files.MODELS), default=models, help=", ".join(files.MODELS))
    add("--types", type=some_of(files.TYPES), default=",".join(files.TYPES), help="weight types")
    add("--parts", type=some_of(PARTS), default=",".join(PARTS), help="what to measure")
    cases = speculation.CASES
    add("--cases", type=some_of(cases), default=",".join(cases), help="of the speculation part")
    add("--rounds", type=count, default=3, help="runs of each engine, taken in turns")
    add("--threads", type=count, default=len(os.sched_getaffinity(0)), help="for every engine")
    add("--prompt-tokens", type=count, default=512, help="tokens to prefill")
    add("--reply-tokens", type=count, default=64, help="tokens to decode")
    add("--prefix-tokens", type=count, default=4000, help="of caching's and metrics' prompts")
    add("--no-search", action="store_true", help="do not search for the peers' best settings")
    add("--text", type=Path, help="the text to score, if not llama.cpp's CONTRIBUTING.md")
    add("--windows", type=count, default=3, help=f"windows of {WINDOW} tokens to score")
    add("--json", type=Path, help="a file to save the results in, with every sample")
    return parser.parse_args()


def processor_name() -> str:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else os.uname().machine


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.pawl = Pawl(args.pawl, args.threads)
        version = run(args.pawl, "--version").stdout.strip()
        self.peers = [Peer(str(build), build.expanduser(), args.threads) for build in args.peer]
        self.peers.insert(0, Peer("llama.cpp", files.llama_cpp_build(), args.threads))
        self.servers = speculation.Engines(args.pawl, files.llama_cpp_build(), args.threads)
        self.text: Path = args.text or files.default_text()
        self.results = report.Results(
            {
                "pawl": version,
                "llama.cpp": f"from llama-cpp-python {LLAMA_CPP_PYTHON_VERSION}, built natively",
                "processor": processor_name(),
                "threads": args.threads,
                "rounds": args.rounds,
                "text": f"{self.text.name}, up to {args.windows} windows of {WINDOW} tokens",
            }
        )

    def measure_speed(self, file: Path, test: Test) -> report.Memory:
        rows = []
        for peer in self.peers:
            search = not self.args.no_search
            settings = peer.best_settings(file, test) if search else peer.likely_settings()
            name = f"{test.name} {test.prompt_tokens or test.reply_tokens}"
            rows.append(report.Speed(file.stem, name, peer.name, settings))
        runs = []
        for _ in range(self.args.rounds):
            runs.append(self.pawl.bench(file, test))
            for peer, row in zip(self.peers, rows, strict=True):
                row.pawl_rates.append(runs[-1][f"{test.name}_tokens_per_s"]["mean"])
                row.peer_rates.append(peer.rate(file, test, row.peer_settings))
        self.results.speed += rows
        self.results.setup["device"] = runs[0]["engine"]["device_detail"]
        memory = max((r["memory"] for r in runs), key=lambda m: m["peak_resident_bytes"])
        sizes = (memory[key] for key in ("peak_resident_bytes", "weight_bytes", "pool_bytes"))
        return report.Memory(file.stem, *sizes)

    def measure_perplexity(self, file: Path) -> None:
        ours = self.pawl.perplexity(file, self.text, self.args.windows)
        for peer in self.peers:
            theirs = peer.perplexity(file, self.text, self.args.windows)
            self.results.perplexity.append(report.Perplexity(file.stem, peer.name, ours, theirs))

    def measure(self, file: Path, parts: list[str]) -> None:
        tests = {
            "prefill": Test("prefill", self.args.prompt_tokens, 0),
            "decode": Test("decode", 0, self.args.reply_tokens),
        }
        memory = []
        for part in parts:
            say(f"{file.stem}: {part}")
            if part in tests:
                memory.append(self.measure_speed(file, tests[part]))
            else:
                self.measure_perplexity(file)
        if memory:
            self.results.memory.append(max(memory, key=lambda m: m.peak_bytes))

    def measure_speculation(self) -> None:
        speculation.measure(self.servers, self.args.cases, self.args.rounds, self.results)
        for row in self.results.speculation:
            if row.engine == "pawl" and not row.same_replies:
                raise BenchError(f"{row.case}: pawl's replies change under {row.flags}")


def main() -> None:
    args = parse_arguments()
    benchmark = Benchmark(args)
    parts = [part for part in args.parts if part in FILE_PARTS]
    models = args.models if parts else []
    paths = [files.gguf_file(model, kind) for model in models for kind in args.types]
    try:
        for path in paths:
            benchmark.measure(path, parts)
        if "speculation" in args.parts:
            benchmark.measure_speculation()
        if "caching" in args.parts:
            caching.measure(benchmark.servers, args.prefix_tokens, args.rounds, benchmark.results)
        if "metrics" in args.parts:
            scraping.measure(benchmark.servers, args.prefix_tokens, args.rounds, benchmark.results)
    finally:  # a run that is cut short still shows what it has measured
        print(report.as_text(benchmark.results))
        if args.json:
            args.json.write_text(report.as_json(benchmark.results), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, DownloadError, OSError) as failure:
        sys.exit(f"bench-peers: {failure}")
