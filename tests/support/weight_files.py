"""Small files of weights, and the driver through which the loader reads them."""

import json
import subprocess

import gguf
import numpy as np


class Loader:
    def __init__(self, program):
        self.program = program

    def run(self, *args, status=0):
        done = subprocess.run([self.program, *map(str, args)], capture_output=True, check=False)
        assert done.returncode == status, done.stderr
        return done

    def tensors(self, path):
        rows = (line.split("\t") for line in self.run(path).stdout.decode().splitlines())
        return {name: (kind, int(size), [*map(int, dims)]) for name, kind, size, *dims in rows}

    def matrix(self, path, name, shape, quant="none", head=0):
        """The weights, and how many bits each has."""
        done = self.run(path, name, "x".join(map(str, shape[:-1])), shape[-1], quant, head)
        return np.frombuffer(done.stdout, np.float32).reshape(shape), int(done.stderr)

    def refusal(self, *args):
        return self.run(*args, status=1).stderr.decode()


def write_gguf(folder, data, kind=None, alignment=None, name="w", others=None):
    path = folder / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_tensor("before", np.ones(3, np.float16))
    writer.add_tensor(name, data, raw_dtype=kind)
    for other, values in (others or {}).items():
        writer.add_tensor(other, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_safetensors(folder, tensors, config=None):
    """Each tensor is (dtype, shape, bytes), since numpy has no FP8."""
    header, data = {}, b""
    for name, (dtype, shape, raw) in tensors.items():
        extent = [len(data), len(data := data + bytes(raw))]
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": extent}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config or {}))
    return folder
