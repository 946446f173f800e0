"""NVIDIA's own kernels, unmodified, must give exact results and pass every check.

A kernel and an interpreter that misread a fragment's layout in the same way would agree with each
other. These kernels were written for the hardware. With whole numbers, nothing rounds."""

import numpy as np
import pytest

pytestmark = pytest.mark.long

FLAGS = ("-ptx", "-arch=compute_80", "--expt-relaxed-constexpr", "-w")


def random_matrix(kind: str, shape: tuple[int, int], seed: int) -> np.ndarray:
    least = 0 if kind == "u8" else -128
    return np.random.default_rng(seed).integers(least, least + 256, shape)


def stored(matrix: np.ndarray, kind: str) -> np.ndarray:
    if kind == "bf16":
        return (matrix.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return matrix.astype({"f16": np.float16, "s8": np.int8, "u8": np.uint8}[kind])


def sum_type(kind: str) -> type:
    return np.int32 if kind.endswith("8") else np.float32


@pytest.fixture(scope="module")
def gemms(compile_cuda, cutlass_headers) -> bytes:
    return compile_cuda("cutlass_gemm.cu", *FLAGS, f"-I{cutlass_headers}")


@pytest.fixture(scope="module")
def atoms(compile_cuda, cutlass_headers) -> bytes:
    return compile_cuda("cute_mma.cu", *FLAGS, f"-I{cutlass_headers}")


@pytest.fixture(scope="module")
def block_algorithms(compile_cuda) -> bytes:
    return compile_cuda("cub_block.cu", *FLAGS)


@pytest.fixture
def each_gpu(load, libraries):
    return (load(library).start() for library in libraries)


@pytest.mark.parametrize(("m", "n", "k"), [(128, 64, 256), (72, 136, 208), (8, 8, 16)])
@pytest.mark.parametrize(
    "name", ["f16_rows_columns", "f16_columns_rows", "bf16_rows_rows", "s8_rows_columns"]
)
def test_a_cutlass_gemm_is_exact(each_gpu, gemms, name, m, n, k):
    kind, *layouts = name.split("_")
    a, b, c = (random_matrix(kind, s, i) for i, s in enumerate([(m, k), (k, n), (m, n)]))
    inputs = [
        stored(x if by == "rows" else x.T, kind) for x, by in zip((a, b), layouts, strict=True)
    ]
    grid = (-(-m // 64), -(-n // 64))

    for gpu in each_gpu:
        kernel, on_c = gpu.kernel(gemms, name), gpu.put(c.astype(sum_type(kind)))
        gpu.launch(
            kernel, *map(gpu.put, inputs), on_c, m, n, k, grid=grid, block=128, shared=48 << 10
        )

        assert np.array_equal(gpu.get(on_c, m * n, sum_type(kind)).reshape(m, n), a @ b + c)
        assert gpu.events("launch")[0]["mmas"] > 0


@pytest.mark.parametrize(
    "name", ["f16_f16_8", "f16_f16_16", "bf16_bf16_8", "bf16_bf16_16", "s8_u8_16", "u8_s8_32"]
)
def test_a_cute_atom_is_exact(each_gpu, atoms, name):
    kind_a, kind_b, k = name.split("_")
    a, b = random_matrix(kind_a, (16, int(k)), 1), random_matrix(kind_b, (8, int(k)), 2)
    c = random_matrix("s8", (16, 8), 3).astype(sum_type(kind_a))

    for gpu in each_gpu:
        on_a, on_b, on_c = map(gpu.put, (stored(a, kind_a), stored(b, kind_b), c))
        gpu.launch(gpu.kernel(atoms, name), on_a, on_b, on_c)

        assert np.array_equal(gpu.get(on_c, 128, c.dtype).reshape(16, 8), a @ b.T + c)
        assert gpu.events("launch")[0]["mmas"] == 1


# What each block must leave at the start of its numbers.
ALGORITHMS = {
    "sort_floats": (np.float32, 128, np.sort),
    "sort_longs": (np.int64, 96, lambda x: np.sort(x)[::-1]),
    "scan_raking": (np.int32, 100, np.cumsum),
    "scan_by_warps": (np.int64, 256, np.cumsum),
    "reduce_raking": (np.float32, 100, lambda x: [x.sum()]),
    "reduce_by_warps": (np.int32, 1024, lambda x: [x.sum()]),
    "reduce_ragged": (np.float64, 77, lambda x: [x.sum()]),
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_cub_block_algorithm_is_exact(each_gpu, block_algorithms, name):
    dtype, n_threads, reference = ALGORITHMS[name]
    limit = 1 << 5 * np.dtype(dtype).itemsize - 6
    numbers = np.random.default_rng(4).integers(-limit, limit, (3, 4 * n_threads)).astype(dtype)
    expected = np.array([reference(block) for block in numbers])

    for gpu in each_gpu:
        data = gpu.put(numbers)
        gpu.launch(gpu.kernel(block_algorithms, name), data, grid=3, block=n_threads)

        got = gpu.get(data, numbers.size, dtype).reshape(numbers.shape)
        assert np.array_equal(got[:, : expected.shape[1]], expected)
