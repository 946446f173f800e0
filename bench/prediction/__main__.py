"""Compares what `pawl replay` predicts with what a live server does on the same traces.

docs/cost-models.md gives the method.
"""

import argparse
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from bench.peers import files
from bench.peers.process import say
from bench.peers.program import count, make_parser, path, run_main, some_of
from bench.prediction.trial import Figures, Trial
from bench.prediction.workloads import WORKLOADS

TARGET = 0.15
MEASURES = {"reply_tokens_per_s": "reply tokens/s", "first_token_ms": "first token p50, ms"}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser("bench.prediction", __doc__)
    add, names = parser.add_argument, ",".join(WORKLOADS)
    add("--pawl", type=path, default="build/pawl", help="the program to measure")
    add("--model", default="smollm2-135m", help=f"a path, or one of {', '.join(files.MODELS)}")
    add("--quant", default="q8_0", help="q8_0, q4_k, or none for the model's own types")
    add("--device", default="cpu", help="as pawl's flag")
    add("--threads", type=count, default=len(os.sched_getaffinity(0)), help="as pawl's flag")
    add("--workloads", type=some_of(WORKLOADS), default=names, help=names)
    add("--seconds", type=float, default=60, help="for the fit, and about as long for each trace")
    add("--seed", type=int, default=1, help="decides the traces' lengths and arrivals")
    add("--cost", type=path, help="a cost model of this model and these flags, in place of a fit")
    add("--out", type=path, help="a folder that keeps the cost model, traces and results.json")
    return parser.parse_args()


def table(results: dict[str, tuple[Figures, Figures]]) -> str:
    lines = [f"{'workload':10} requests  {'':19} {'predicted':>10} {'measured':>10} {'error':>7}"]
    for name, (predicted, measured) in results.items():
        for key, label in MEASURES.items():
            ours, theirs = getattr(predicted, key), getattr(measured, key)
            error = ours / theirs - 1
            verdict = "" if abs(error) <= TARGET else f"  misses the target of {TARGET:.0%}"
            lines.append(
                f"{name:10} {measured.n_completed:8}  {label:19} "
                f"{ours:10.1f} {theirs:10.1f} {error:+7.1%}{verdict}"
            )
    return "\n".join(lines)


def compare(args: argparse.Namespace, folder: Path) -> None:
    model = files.named_or_given(args.model)
    quant = () if args.quant == "none" else ("--quant", args.quant)
    engine = (model, *quant, "--device", args.device, "--threads", args.threads)
    trial = Trial(args.pawl, engine, args.cost or folder / "cost.json")
    if not args.cost:
        say(f"Fitting a cost model to {model}")
        trial.fit(args.seconds)

    results: dict[str, tuple[Figures, Figures]] = {}
    try:
        for name in args.workloads:
            workload, trace = WORKLOADS[name], folder / f"{name}.jsonl"
            n_requests = trial.write_trace(workload, trace, args.seconds, args.seed)
            predicted = trial.predict(workload, trace, n_requests)
            say(f"Serving {name}: {n_requests} requests, in about {predicted.elapsed_s:.0f} s")
            results[name] = predicted, trial.measure(workload, trace, n_requests)
    finally:  # a run that is cut short still shows what it has measured
        if results:
            print(table(results))
            saved = {
                name: {"predicted": asdict(predicted), "measured": asdict(measured)}
                for name, (predicted, measured) in results.items()
            }
            head = {"format": "bench replay", "format_version": 1}
            (folder / "results.json").write_text(json.dumps(head | {"workloads": saved}) + "\n")


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(args, folder)


if __name__ == "__main__":
    run_main("bench-replay", main)
