"""The stand-in driver, loaded into this process and called as a program would call the real one."""

import _ctypes
import ctypes
import json
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np

NON_BLOCKING = 1
CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED = range(3)
MAX_DYNAMIC_SHARED_BYTES = 8
MAY_START_EARLY = 6


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("n_attributes", ctypes.c_uint),
    )


class DriverError(Exception):
    """Its text is the name of the result, such as CUDA_ERROR_ILLEGAL_ADDRESS."""


def as_argument(value):
    if isinstance(value, np.ndarray):
        return c_void_p(value.ctypes.data)
    return c_uint64(value) if isinstance(value, int) else value


def module_text(name: str, parameters: str, body: str, variables: str = "") -> bytes:
    """A PTX module with one kernel."""
    head = ".version 8.0\n.target sm_80\n.address_size 64\n"
    return f"{head}{variables}.visible .entry {name}({parameters})\n{{\n{body}\n}}\n".encode()


def logged(log: Path, *kinds: str) -> list[dict]:
    lines = map(json.loads, log.read_text().splitlines())
    return [line for line in lines if line["event"] in kinds]


class Gpu:
    """`gpu.cuSomething(...)` calls that function, and raises DriverError if it fails.

    The library starts afresh once it is closed, so only one may be open at a time."""

    def __init__(self, library: Path, log: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._log = log
        self._context = None

    def start(self, device: int = 0) -> "Gpu":
        self.cuInit(0)
        self._device = device
        self._context = self.make("cuDevicePrimaryCtxRetain", device)
        self.cuCtxSetCurrent(self._context)
        self.stream = self.make("cuStreamCreate", NON_BLOCKING)
        return self

    def close(self) -> None:
        if self._context:
            self.cuDevicePrimaryCtxRelease(self._device)
        _ctypes.dlclose(self._library._handle)

    def __getattr__(self, name: str):
        function = getattr(self._library, f"{name}_v2", None) or getattr(self._library, name)

        def call(*arguments) -> None:
            result = function(*map(as_argument, arguments))
            if result:
                text = c_char_p()
                self._library.cuGetErrorName(result, byref(text))
                raise DriverError(text.value.decode())

        return call

    def make(self, name: str, *arguments) -> int:
        """Calls a function whose first parameter takes a handle, an address or a number."""
        made = c_size_t()
        getattr(self, name)(byref(made), *arguments)
        return made.value

    def put(self, array: np.ndarray) -> int:
        address = self.make("cuMemAlloc", array.nbytes)
        self.cuMemcpyHtoD(address, np.ascontiguousarray(array), array.nbytes)
        return address

    def peek(self, address: int, n: int, dtype=np.int32) -> np.ndarray:
        """What is there now, without waiting for non-blocking streams."""
        array = np.empty(n, dtype)
        self.cuMemcpyDtoH(array, address, array.nbytes)
        return array

    def get(self, address: int, n: int, dtype=np.int32) -> np.ndarray:
        self.wait()
        return self.peek(address, n, dtype)

    def wait(self) -> None:
        self.cuStreamSynchronize(self.stream)

    def kernel(self, image: bytes, name: str) -> int:
        module = self.make("cuModuleLoadData", image)
        return self.make("cuModuleGetFunction", module, name.encode())

    def launch(
        self, kernel, *parameters, grid=1, block=32, shared=0, stream=None, early=False
    ) -> None:
        """Each parameter is a whole number of up to 64 bits."""
        values = [c_uint64(value) for value in parameters]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = [int(n) for size in (grid, block) for n in (*np.ravel(size), 1, 1)[:3]]
        stream = self.stream if stream is None else stream
        if early:
            attribute = (c_uint64 * 9)(MAY_START_EARLY, 1)
            config = LaunchConfig((*sizes, shared), stream, ctypes.addressof(attribute), 1)
            self.cuLaunchKernelEx(byref(config), kernel, pointers, None)
        else:
            self.cuLaunchKernel(kernel, *sizes, shared, stream, pointers, None)

    def end_capture(self) -> int:
        """The graph, ready to be launched."""
        graph = c_size_t()
        self.cuStreamEndCapture(self.stream, byref(graph))
        return self.make("cuGraphInstantiateWithFlags", graph, 0)

    def events(self, *kinds: str) -> list[dict]:
        return logged(self._log, *kinds)
