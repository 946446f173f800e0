"""Runs libFuzzer on each harness for so many seconds of CPU time, and fails on a finding."""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.fuzz import seeds


class Target(NamedTuple):
    sources: str  # whose strings make its dictionary, and whose functions it should reach
    max_bytes: int
    has_json: bool = True


MODEL = (
    "loader/{catalog,checkpoint,scales,weights} runtime/models/{attention,builder,delta_net,"
    "experts,ffn,granite,lfm2,llama,mamba,model,mtp,nemotron_h,qwen3_5,recurrent,rope,short_conv}"
)
TARGETS = {
    "cache": Target("runtime/cache/tiers/{folder,ledger,names}", 2048, has_json=False),
    "gguf": Target(f"loader/{{gguf*,stored_type}} {MODEL}", 16384, has_json=False),
    "http": Target("server/http/parser", 1536, has_json=False),
    "jinja": Target("loader/template/* runtime/chat/prompt", 6144, has_json=False),
    "others": Target(
        "base/json{,_parse,_tally} bench/{cost/cost_file,kernels/saved,serve/answer} "
        "loader/hub/{api,listing} runtime/tuning",
        3072,
    ),
    "requests": Target(
        "server/api/{body,chat,completions,effort,history,messages,request,responses,tokens,turn,"
        "unsupported} runtime/{rules,settings} runtime/chat/{conversation,message,python_history}",
        2048,
    ),
    "safetensors": Target(f"loader/{{safetensors,quant_method}} {MODEL}", 32768),
    "schema": Target("runtime/grammar/*", 2048),
    "tokenizer": Target("loader/{tokenizer/*,generation}", 12288),
    "tool_calls": Target("runtime/chat/{tool_*,*_scan,reader,stops}", 2048, has_json=False),
    "traces": Target("bench/traces/{csv,dates,finish,jsonl,rows,tokens,trace}", 1536),
}

# An input is a finding too if it takes this long, or this much memory.
LIMITS = ["-timeout=60", "-malloc_limit_mb=512", "-rss_limit_mb=2048"]


def patterns(name: str) -> Iterator[str]:
    for group in TARGETS[name].sources.split():
        folder, _, names = group.removesuffix("}").rpartition("{")
        yield from (f"{folder}{one}.c" for one in names.split(","))


def sources(name: str) -> list[Path]:
    return [path for pattern in patterns(name) for path in sorted(Path().glob(pattern))]


def write_dictionaries(name: str, folder: Path) -> list[str]:
    """Returns the flags that name them."""
    strings = {text for path in sources(name) for text in seeds.c_strings(path)}
    words = sorted(
        w for w in strings if 0 < len(w.encode()) <= 40 and not re.search("%[a-z.]| .* ", w)
    )
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    (folder / "dictionary").write_text("".join(f'"{word}"\n' for word in escaped))
    (folder / "words.json").write_text(json.dumps({"words": words}))
    return [
        f"-dict={folder}/dictionary",
        *[f"--words={folder}/words.json"] * TARGETS[name].has_json,
    ]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run_for(command: list[str], seconds: float, log: Path) -> tuple[int, float]:
    """Returns its exit status and its CPU time. Files in memory spare the disk."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, log.open("w") as out:
        options = {
            "ASAN_OPTIONS": "quarantine_size_mb=16:malloc_context_size=8",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        env = options | os.environ | {"TMPDIR": scratch}
        with subprocess.Popen(command, env=env, stdout=out, stderr=out) as process:
            used = 0.0
            while process.poll() is None and (used := cpu_seconds(process.pid)) < seconds:
                time.sleep(0.5)
            process.send_signal(signal.SIGUSR1)  # it ends after this input
            return process.wait(), used


def coverage(name: str, log: str) -> str:
    own = tuple(f"/{path}" for path in sources(name))
    functions = re.findall(r"^(UN)?COVERED_FUNC: .* (\S+):\d+$", log, re.M)
    missed = [bool(un) for un, path in functions if f"/{path}".endswith(own)]
    edges = re.findall(r" cov: (\d+)", log)[-1]
    return f"{edges} edges, {missed.count(False)} of {len(missed)} functions"


def fuzz(name: str, build: Path, seconds: float) -> bool:
    folder = build / name
    corpus, log = folder / "corpus", folder / "log"
    for path in seeds.write(name, corpus):
        if path.parent != corpus:
            shutil.copy(path, corpus)
    fuzzer = [str(build / "fuzzer"), f"--harness={name}", *LIMITS]
    flags = [
        f"-artifact_prefix={folder}/",
        f"-max_len={TARGETS[name].max_bytes}",
        "-close_fd_mask=2",
    ]
    flags += [
        "-entropic_scale_per_exec_time=1",
        "-print_funcs=0",
        "-print_final_stats=1",
        "-reload=0",
    ]
    status, used = run_for(
        [*fuzzer, *flags, *write_dictionaries(name, folder), str(corpus)], seconds, log
    )
    text = log.read_text(errors="replace")
    if status != 0:
        report = re.split(r"^#\d+\t.*\n", text, flags=re.M)[-1]
        print(
            f"{name}: FAILED after {used:.0f} s of CPU time; see {log}\n{report[:6000]}", flush=True
        )
        return False

    runs = int(re.findall(r"number_of_executed_units: (\d+)", text)[-1])
    listing = folder / "coverage"
    status, _ = run_for(
        [*fuzzer, "-runs=0", "-close_fd_mask=2", "-print_coverage=1", str(corpus)],
        float("inf"),
        listing,
    )
    reached = (
        coverage(name, listing.read_text(errors="replace"))
        if status == 0
        else f"FAILED; see {listing}"
    )
    print(f"{name}: {runs:,} runs in {used:.0f} s of CPU time, {reached}", flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("harnesses", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=float, default=300, help="for each; 300 by default")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="at once")
    args = parser.parse_intermixed_args()
    for name in set(args.harnesses) - set(TARGETS):
        parser.error(f"there is no harness {name}; there are {', '.join(TARGETS)}")
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(
            pool.map(lambda name: fuzz(name, args.build, args.seconds), args.harnesses or TARGETS)
        )
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
