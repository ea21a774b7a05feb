// The ODDS ending, for the classifier (fused/classifier.cu). It works on the sums while they are
// still fp32 in the multiplying warp's registers, where a row is spread over only four lanes.
#pragma once
#include "../fast_math.cuh"
#include "mma.cuh"

#ifndef VOCABULARY
#define VOCABULARY 50257  // the columns after these are padding, and get odds of 0
#endif

// For a warp's 16 rows from `m` on. A lane has a part of two of them.
struct Odds {
    int row, M;
    float shift[2];

    Odds() = default;

    // Make it before multiplying, and its reads will have landed when they are needed.
    __device__ Odds(const void* shifts, int m, int M) : row(m + row_of(0)), M(M) {
        for (int half = 0; half < 2; half++)
            shift[half] = ((const float*)shifts)[min(row + 8 * half, M - 1)];
    }

    // For the 2 * COUNT columns from `n` on. Each such stretch of a row has its own subtotal:
    // atomics would add them in a new order each time, and the loss would not repeat.
    template <int COUNT>
    __device__ void replace(float (&sum)[COUNT], int n, float* subtotals) const {
        if (n + 2 * COUNT > VOCABULARY)
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                if (n + column_of(i) >= VOCABULARY) sum[i] = MINUS_INFINITY;
        float total[2] = {};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            sum[i] = fast_exp2(fmaf(sum[i], LOG2_E, -LOG2_E * shift[i / 2 % 2]));
            total[i / 2 % 2] += sum[i];
        }
        for (int half = 0; half < 2; half++) {
            total[half] += __shfl_xor_sync(ALL_LANES, total[half], 1);
            total[half] += __shfl_xor_sync(ALL_LANES, total[half], 2);
            if (threadIdx.x % 4 == 0 && row + 8 * half < M && n < VOCABULARY)
                subtotals[size_t(n / (2 * COUNT)) * M + row + 8 * half] = total[half];
        }
    }
};
