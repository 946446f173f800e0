"""The parts of the benchmark: what each one measures, and on which files."""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from bench.peers import caching, contest, files, results, scraping, speculation
from bench.peers.depth import AtDepth
from bench.peers.engines import WINDOW, Choice, Pawl, Peer
from bench.peers.process import BenchError, run, say
from bench.peers.results import Bandwidth, Memory, Perplexity, Results, Speed, Trial
from bench.peers.speed import Decode, Mtp, Prefill
from bench.peers.work import Work
from tools.downloads import LLAMA_CPP_PYTHON_VERSION

N_STREAMS, N_STREAM_STEPS = 8, 16
QWEN, SMOLLM2, WIDENED = "qwen3.5-0.8b", "smollm2-360m", "widened-0.8b"


def processor_name() -> str:
    match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else os.uname().machine


def _earlier_results(path: Path | None, machine: dict[str, object]) -> Results:
    if not path:
        return Results()
    earlier = results.load(path)
    for key, value in machine.items():
        if earlier.setup.get(key) != value:
            raise BenchError(f"{path} is for {key} {earlier.setup.get(key)}, not {value}")
    return earlier


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.pawl = Pawl(args.pawl, args.threads)
        machine = {"processor": processor_name(), "threads": args.threads}
        trials = _earlier_results(args.reuse, machine).table(Trial)
        self.known = Results(rows=[trial for trial in trials if trial.rate])
        self.results = _earlier_results(
            args.json if args.json and args.json.exists() else None, machine
        )
        self.results.path = args.json
        self.results.setup |= {
            "pawl": run(args.pawl, "--version").stdout.strip(),
            "llama.cpp": f"from llama-cpp-python {LLAMA_CPP_PYTHON_VERSION}, built natively",
            **machine,
        }
        self.results.save()  # a path that cannot be written fails now
        builds = {"llama.cpp": files.llama_cpp_build()}
        builds |= {name: Path(name).expanduser().absolute() for name in args.peer}
        self.peers = [Peer(name, build, args.threads) for name, build in builds.items()]

    def _compare(self, file: Path, work: Work, searched: Work | None = None) -> list[Speed]:
        searched = searched or work
        choices = [choice for choice in Choice if choice.value in self.args.search]
        search = contest.Search(file.stem, searched, self.known, self.results, choices)
        pairs = [
            (search.best([self.pawl], test), search.best(self.peers, test))
            for test in searched.tests()
        ]
        return contest.time_pairs(file.stem, work, pairs, self.args.rounds, self.results)

    def prefill(self, file: Path, _: str) -> None:
        self._compare(file, Prefill(file, self.args.prompt_tokens))

    def decode(self, file: Path, _: str) -> None:
        (speed,) = self._compare(file, Decode(file, self.args.reply_tokens))
        step = self.pawl.bench(file, 0, 1)
        self.results.setup["device"] = step["engine"]["device_detail"]
        sizes = step["weight_bytes_per_step"], 2 * step["memory"]["state_bytes_per_sequence"]
        rates = median(speed.pawl_rates), self.pawl.memory_bandwidth(file)
        self.results.put(Bandwidth(file.stem, *sizes, *rates))

    def streams(self, file: Path, _: str) -> None:
        self._compare(file, Decode(file, N_STREAM_STEPS, N_STREAMS))

    def mtp(self, file: Path, _: str) -> None:
        self._compare(file, Mtp(file))

    def depth(self, file: Path, model: str) -> None:
        searched = AtDepth(file, model, self.args.search_depth or self.args.depth)
        self._compare(file, AtDepth(file, model, self.args.depth), searched)

    def perplexity(self, file: Path, _: str) -> None:
        text, n_windows = self.args.text or files.default_text(), self.args.windows
        self.results.setup["text"] = f"{text.name}, up to {n_windows} windows of {WINDOW} tokens"
        ours = self.pawl.perplexity(file, text, n_windows)
        for peer in self.peers:
            theirs = peer.perplexity(file, text, n_windows)
            self.results.put(Perplexity(file.stem, peer.name, ours, theirs))

    def memory(self, file: Path, _: str) -> None:
        memory = self.pawl.bench(file, self.args.prompt_tokens, 1)["memory"]
        sizes = (memory[key] for key in ("peak_resident_bytes", "weight_bytes", "pool_bytes"))
        self.results.put(Memory(file.stem, *sizes))

    def measure(self) -> None:
        args = self.args
        for name in args.parts:
            if name == "speculation":
                speculation.measure(self.pawl, args.cases, args.rounds, self.results)
            elif name == "caching":
                engines = self.pawl, self.peers[0]
                caching.measure(engines, args.prefix_tokens, args.rounds, self.results)
            elif name == "metrics":
                scraping.measure(self.pawl, args.prefix_tokens, args.rounds, self.results)
            else:
                part = FILE_PARTS[name]
                models = args.models if args.models and name != "mtp" else part.models
                for model, kind in product(models, args.types):
                    file = files.gguf_file(model, kind)
                    say(f"{file.stem}: {name}")
                    part.measure(self, file, model)


@dataclass(frozen=True)
class FilePart:
    """A part that is measured on each file of its models."""

    measure: Callable[[Benchmark, Path, str], None]
    models: tuple[str, ...]


FILE_PARTS = {
    "prefill": FilePart(Benchmark.prefill, (QWEN, SMOLLM2)),
    "decode": FilePart(Benchmark.decode, (QWEN, SMOLLM2)),
    "streams": FilePart(Benchmark.streams, (QWEN,)),
    "mtp": FilePart(Benchmark.mtp, (WIDENED,)),
    "depth": FilePart(Benchmark.depth, (QWEN, SMOLLM2)),
    "perplexity": FilePart(Benchmark.perplexity, (QWEN, SMOLLM2)),
    "memory": FilePart(Benchmark.memory, (QWEN, SMOLLM2)),
}
DEFAULT_PARTS = tuple(FILE_PARTS)
PARTS = (*FILE_PARTS, "speculation", "caching", "metrics")
