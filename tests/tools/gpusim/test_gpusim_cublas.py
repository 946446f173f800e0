"""The stand-in for cuBLAS."""

import ctypes
import os
from ctypes import byref, c_float, c_size_t

import numpy as np
import pytest
from stand_in import DriverError, as_argument

TYPES = {np.float32: 0, np.float16: 2}
COMPUTE_32F, INVALID_VALUE, NOT_SUPPORTED = 68, 7, 15


@pytest.fixture
def gemm(gpu, gpusim):
    """cublasGemmEx on gpu.stream. It returns the status."""
    cublas = ctypes.CDLL(os.path.join(gpusim["LD_LIBRARY_PATH"], "libcublas.so.13"))
    handle = c_size_t()
    assert cublas.cublasCreate_v2(byref(handle)) == 0
    assert cublas.cublasSetStream_v2(handle, as_argument(gpu.stream)) == 0

    def call(transposed, sizes, alpha, a, b, beta, c) -> int:
        """Each matrix is (address, type, leading dimension)."""
        alpha, beta = byref(c_float(alpha)), byref(c_float(beta))
        arguments = (handle, *transposed, *sizes, alpha, *a, *b, beta, *c, COMPUTE_32F, -1)
        return cublas.cublasGemmEx(*map(as_argument, arguments))

    yield call
    assert cublas.cublasDestroy_v2(handle) == 0
    ctypes.CDLL(None).dlclose(as_argument(cublas._handle))


def put_columns(gpu, matrix: np.ndarray, dtype) -> tuple[int, int, int]:
    """With a gap of NaNs after each column."""
    columns = np.pad(matrix.T.astype(dtype), ((0, 0), (0, 3)), constant_values=np.nan)
    return gpu.put(columns.ravel()[:-3]), TYPES[dtype], columns.shape[1]


@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("dtype", "beta"), [(np.float32, 0), (np.float16, 3)])
def test_gemm_multiplies_by_columns_in_stream_order(gpu, gemm, transposed, dtype, beta):
    m, n, k = 5, 7, 70
    random = np.random.default_rng(1)
    a, b, c = (random.integers(-4, 5, shape) for shape in [(m, k), (k, n), (m, n)])
    on_a = put_columns(gpu, a.T if transposed[0] else a, np.float16)
    on_b = put_columns(gpu, b.T if transposed[1] else b, np.float16)
    on_c = put_columns(gpu, c if beta else c * np.nan, dtype)

    assert gemm(transposed, (m, n, k), 2, on_a, on_b, beta, on_c) == 0

    assert gpu.events("gemm") == []
    columns = np.append(gpu.get(on_c[0], n * (m + 3) - 3, dtype), [np.nan] * 3).reshape(n, m + 3)
    assert np.array_equal(columns[:, :m].T, 2 * a @ b + beta * c)
    assert np.isnan(columns[:, m:]).all()
    assert [(e["m"], e["n"], e["k"]) for e in gpu.events("gemm")] == [(m, n, k)]


def test_gemm_checks_its_types_sizes_and_bounds(gpu, gemm, capfd):
    halves, floats = (put_columns(gpu, np.ones((4, 4)), t) for t in (np.float16, np.float32))
    assert gemm((0, 0), (4, 4, 4), 1, floats, halves, 0, floats) == NOT_SUPPORTED
    assert gemm((0, 0), (8, 4, 4), 1, halves, halves, 0, floats) == INVALID_VALUE

    assert gemm((0, 0), (4, 5, 4), 1, halves, halves, 0, floats) == 0

    with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
        gpu.wait()
    assert "cublasGemmEx: matrix B: 64 bytes at offset 0 of an" in capfd.readouterr().err


@pytest.fixture
def two_devices(monkeypatch):
    monkeypatch.setenv("GPUSIM_DEVICES", "2")


def test_gemm_refuses_the_memory_of_another_device(two_devices, gpu, gemm, capfd):
    mine, first = put_columns(gpu, np.ones((4, 4)), np.float16), gpu.make("cuCtxGetCurrent")
    gpu.cuCtxSetCurrent(gpu.make("cuDevicePrimaryCtxRetain", 1))
    theirs = put_columns(gpu, np.ones((4, 4)), np.float16)
    gpu.cuCtxSetCurrent(first)

    assert gemm((0, 0), (4, 4, 4), 1, mine, theirs, 0, mine) != 0
    assert "matrix B is in the memory of device 1" in capfd.readouterr().err
