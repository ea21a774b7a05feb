// One warp holds one row in its registers. The width is fixed when the kernel is compiled, since
// registers cannot be indexed at run time.
#pragma once
#include "../bf16.cuh"
#include "../reduce.cuh"

#ifndef WIDTH
#define WIDTH 768
#endif

constexpr int PACKS = (WIDTH + WARP * PACK - 1) / (WARP * PACK);  // a lane
constexpr float EPSILON = 1e-5f;

// This warp's row, in reverse order for L2 hits: the GEMM before a norm wrote the last rows last,
// and the one after it reads the first rows first.
__device__ inline int row_from_end(int rows) {
    return rows - 1 - int(blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP);
}

// Calls visit(p, column) for each pack of the row that is this lane's.
template <class Visit>
__device__ inline void for_my_packs(Visit visit) {
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        int column = (p * WARP + threadIdx.x % WARP) * PACK;
        if (WIDTH % (WARP * PACK) == 0 || column < WIDTH) visit(p, column);
    }
}

// The mean of a row, and one over its standard deviation.
__device__ inline float2 row_statistics(const Pack (&row)[PACKS]) {
    float sum = 0.0f, squares = 0.0f;
    for_my_packs([&](int p, int) {
        for (int i = 0; i < PACK; i++) sum += row[p][i];
    });
    float mean = warp_sum(sum) * (1.0f / WIDTH);
    for_my_packs([&](int p, int) {
        for (int i = 0; i < PACK; i++) squares += (row[p][i] - mean) * (row[p][i] - mean);
    });
    return make_float2(mean, rsqrtf(warp_sum(squares) * (1.0f / WIDTH) + EPSILON));
}
