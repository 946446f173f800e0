"""A model's split among ranks, and the devices on which tests run it."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import wide_models
from command_line import call_json
from serving import Server


class Split(NamedTuple):
    n_shards: int = 1
    n_stages: int = 1
    layers: str = ""

    def flags(self):
        given = ["--pipeline-layers", self.layers] if self.layers else []
        return ["--tensor-parallel", self.n_shards, "--pipeline-parallel", self.n_stages, *given]

    @property
    def n_ranks(self):
        return self.n_shards * self.n_stages

    def took_part(self, trace):
        """Whether a request's line of --trace shows that each further rank handed results on."""
        return all(trace[f"rank{rank}_sent_bytes"] > 0 for rank in range(1, self.n_ranks))

    def __str__(self):
        return f"{self.n_shards}x{self.n_stages}" + (f"({self.layers})" if self.layers else "")


@functools.cache
def _folder():
    """Removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="pawl-splits-")


def new_path(name):
    return Path(tempfile.mkdtemp(dir=_folder().name)) / name


@functools.cache
def model(name):
    """One of wide_models.WRITERS, written at its first use, or else a tiny model."""
    if name not in wide_models.WRITERS:
        return wide_models.TINY / name
    return wide_models.WRITERS[name](new_path(name))


class Device(NamedTuple):
    """Where `cuda` is 4 simulated GPUs."""

    pawl: Path
    name: str
    gpusim: str = ""

    @classmethod
    def named(cls, request, name):
        pawl = request.getfixturevalue("pawl")
        if name != "cuda":
            return cls(pawl, name)
        return cls(pawl, name, request.getfixturevalue("gpusim")["LD_LIBRARY_PATH"])

    def env(self):
        return {"LD_LIBRARY_PATH": self.gpusim, "GPUSIM_DEVICES": "4"} if self.gpusim else {}

    def flags(self, split):
        """Later ones override these."""
        small = ["--threads", 1, "--context", 512, "--max-batch", 8]
        return ["--device", self.name, *small, *split.flags()]

    def serve(self, name, split, *flags):
        words = [*self.flags(split), *flags]
        return Server(self.pawl, model(name), *words, env=self.env())

    def inspect(self, name, split, *flags):
        words = [*self.flags(split), *flags]
        return call_json(self.pawl, "inspect", model(name), *words, env=self.env())


def tokens(n, seed=0):
    """Of any of the models. No token comes twice within 373."""
    return [(seed * 101 + i * (37 + 2 * seed)) % 373 for i in range(n)]
