"""Checks that llama.cpp gives transformers' greedy tokens on the GGUF file of each tiny model.

From the repository root: python -m bench.peers.tiny_check
"""

import tempfile
from pathlib import Path

import numpy as np

from bench.peers import files, servers
from bench.peers.process import BenchError
from bench.peers.program import run_main
from tools.gguf_edit import GgufFile, Stored

MODELS = Path(__file__).resolve().parents[2] / "tests" / "data" / "models"
N_TOP = 5
IN_F32 = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


def _widened(path: Path, folder: Path) -> Path:
    """With BF16 weights, llama.cpp would round the activations to BF16 as well."""
    file = GgufFile(path)
    file.tensors = {name: Stored(tensor.values()) for name, tensor in file.tensors.items()}
    return file.write(folder / path.name)


def _check(path: Path) -> bool:
    words = np.fromfile(MODELS / f"{path.stem.partition('-')[0]}.logits", "<i4")
    n_positions = words[0]
    tokens = words[2 : 2 + n_positions].tolist()
    logits = words[2 + n_positions :].view("<f4").reshape(n_positions, -1).astype(np.float64)
    logprobs = logits - np.log(np.exp(logits).sum(1, keepdims=True))

    program = files.llama_cpp_build() / "bin" / "llama-server"
    flags = ("--model", path, "--ctx-size", 256, "--parallel", 1, "--threads", 1, *IN_F32)
    n_same, error = 0, 0.0
    with servers.serve(program, *flags) as (_, port):
        for i, wanted in enumerate(logprobs):
            # The reply is a letter, since llama.cpp reports nothing for part of a character.
            body = servers.letters(tokens[: i + 1], 1) | {"n_probs": N_TOP, "cache_prompt": False}
            [step] = servers.request(port, "/completion", body)["completion_probabilities"]
            best = step["top_logprobs"]
            n_same += best[0]["id"] == wanted.argmax()
            error = max(error, *(abs(one["logprob"] - wanted[one["id"]]) for one in best))
    print(f"{path.name}: {n_same} of {n_positions} greedy tokens, logprobs within {error:.1e}")
    return bool(n_same == n_positions)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        passed = [_check(_widened(path, Path(folder))) for path in sorted(MODELS.glob("*.gguf"))]
    if not all(passed):
        raise BenchError("llama.cpp and transformers differ")


if __name__ == "__main__":
    run_main("tiny_check", main)
