"""Measures parsing, rendering and tokenising at 1 and 10 MB, in CPU time on one thread.

It prints a Markdown table, and fails if an input is refused, or if ten times the input takes over
30 times as long. Vocabularies and templates are llama.cpp's, under the names that it gives them.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.limits import inputs
from bench.limits.inputs import Input
from bench.peers.process import BenchError, run
from bench.peers.program import make_parser, path, run_main, some_of
from tools import downloads

STAGES = ("http", "json", "render", "tokenize", "read")
SMALL_BYTES, LARGE_BYTES = 10**6, 10**7

# Linear work gives 10, and some more once it outgrows the caches. Quadratic work gives 100.
MAX_RATIO = 30
LEAST_MS = 5  # a shorter time is too noisy to divide by


@dataclass
class Group:
    title: str
    stage: str
    setting: Path | str
    inputs: Mapping[str, Input]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser("bench.limits", __doc__)
    add = parser.add_argument
    add("--driver", type=path, default="build/drivers/cost", help="the program that measures")
    add("--stages", type=some_of(STAGES), default=",".join(STAGES), help="what to measure")
    add("--vocabularies", default="qwen35,llama-spm", help="to tokenise with")
    add("--templates", default="Qwen3.5-4B,meta-llama-Llama-3.1-8B-Instruct", help="to render")
    return parser.parse_args()


def groups(args: argparse.Namespace) -> Iterator[Group]:
    models = downloads.llama_cpp_source() / "models"

    def template(name: str) -> Path:
        return models / "templates" / f"{name}.jinja"

    yield Group("Parsing HTTP", "http", "-", inputs.HTTP)
    yield Group("Parsing and writing JSON", "json", "-", inputs.JSON)
    for name in args.templates.split(","):
        yield Group(f"Rendering, {name}", "render", template(name), inputs.CHATS)
    for name in args.vocabularies.split(","):
        vocabulary = models / f"ggml-vocab-{name}.gguf"
        yield Group(f"Tokenising, {name}", "tokenize", vocabulary, inputs.TEXTS)
    yield Group("Reading a reply", "read", template("Qwen3.5-4B"), inputs.REPLIES)
    yield Group("Reading XML calls", "read", template("Qwen3.5-4B"), inputs.XML_CALLS)
    yield Group("Reading JSON calls", "read", template("Qwen-Qwen3-0.6B"), inputs.JSON_CALLS)
    yield Group("Reading Python calls", "read", template("LFM2.5-Instruct"), inputs.PYTHON_CALLS)


def measure(driver: Path, group: Group) -> Iterator[str]:
    """Prints the group's rows, and yields what is wrong with them."""
    with tempfile.TemporaryDirectory() as folder:
        files: list[Path] = []
        for make in group.inputs.values():
            for n_bytes in SMALL_BYTES, LARGE_BYTES:
                files.append(Path(folder, str(len(files))))
                files[-1].write_bytes(make(n_bytes).encode())
        lines = run(driver, group.stage, group.setting, *files).stdout.splitlines()
    costs = [json.loads(line) for line in lines]

    print(f"| **{group.title}** | | | | |")
    for name, small, large in zip(group.inputs, costs[::2], costs[1::2], strict=True):
        print(
            f"| {name} | {small['cpu_ms']:.1f} | {large['cpu_ms']:.0f} "
            f"| {large['cpu_ms'] / small['cpu_ms']:.1f} | {large['memory_bytes'] / 1e6:.0f} |",
            flush=True,
        )
        if error := small["error"] or large["error"]:
            yield f"{group.title}, {name}: {error}"
        elif large["cpu_ms"] > MAX_RATIO * max(small["cpu_ms"], LEAST_MS):
            yield f"{group.title}, {name}: the time grows faster than the input"


def main() -> None:
    args = parse_arguments()
    chosen = [group for group in groups(args) if group.stage in args.stages]
    print("| Input | 1 MB, ms | 10 MB, ms | Ratio | Memory at 10 MB, MB |")
    print("|---|--:|--:|--:|--:|")
    if faults := [fault for group in chosen for fault in measure(args.driver, group)]:
        raise BenchError("\n".join(faults))


if __name__ == "__main__":
    run_main("bench-limits", main)
