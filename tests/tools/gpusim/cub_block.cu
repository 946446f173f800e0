/* CUB's block algorithms. Each block works in place on its own THREADS * ITEMS numbers. */
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

constexpr int ITEMS = 4;

template <class Algorithm, class T, class Body> __device__ void in_place(T *data, Body body) {
    __shared__ typename Algorithm::TempStorage storage;
    T *mine = data + (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS, items[ITEMS];
    for (int i = 0; i < ITEMS; i++) items[i] = mine[i];
    body(Algorithm(storage), items);
    for (int i = 0; i < ITEMS; i++) mine[i] = items[i];
}

#define BLOCK(name, T, call, ...)                                                                  \
    extern "C" __global__ void name(T *data) {                                                     \
        in_place<cub::__VA_ARGS__>(data, [](auto block, T(&x)[ITEMS]) { call; });                  \
    }

BLOCK(sort_floats, float, block.Sort(x), BlockRadixSort<float, 128, ITEMS>)
BLOCK(sort_longs, int64_t, block.SortDescending(x), BlockRadixSort<int64_t, 96, ITEMS>)
BLOCK(scan_raking, int, block.InclusiveSum(x, x), BlockScan<int, 100>)
BLOCK(scan_by_warps, int64_t, block.InclusiveSum(x, x),
      BlockScan<int64_t, 256, cub::BLOCK_SCAN_WARP_SCANS>)
BLOCK(reduce_raking, float, x[0] = block.Sum(x), BlockReduce<float, 100, cub::BLOCK_REDUCE_RAKING>)
BLOCK(reduce_by_warps, int, x[0] = block.Sum(x), BlockReduce<int, 1024>)
BLOCK(reduce_ragged, double, x[0] = block.Sum(x), BlockReduce<double, 77>)
