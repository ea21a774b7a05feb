// What happens to a product on its way out. As kernels of their own, bias, GELU and the residual
// would each read and write the whole matrix again.
#pragma once
#include "../dropout.cuh"
#include "../fast_math.cuh"

enum Ending {
    PLAIN,        // out = product + bias
    GELU,         // out = gelu(product + bias), and side = its slope
    RESIDUAL,     // out = side + dropout(product + bias)
    TIMES_SLOPE,  // out = product * side, and bias += the sums of out's columns
    TIMES_ROW,    // out = product * side, where side is one float for each row
    ODDS,         // out = exp(product - side), likewise, and bias = subtotals of rows: odds.cuh
    ACCUMULATE,   // out += product, in fp32: the kernels do this one straight from registers
};

#ifndef ENDING
#define ENDING PLAIN
#endif
// A is (M, K), or (K, M) if it is transposed. B is (K, N), or (N, K).
#ifndef A_TRANSPOSED
#define A_TRANSPOSED 0
#endif
#ifndef B_TRANSPOSED
#define B_TRANSPOSED 0
#endif

// A thread keeps to one pack of columns and works down the rows.
struct Epilogue {
    bf16 *out, *side;
    float* bias_at;
    Dropout dropout;
    int N, column;
    Pack bias = {};

    __device__ Epilogue(void* out, void* side, float* bias_at, const unsigned* key, int N,
                        int column)
        : out((bf16*)out), side((bf16*)side), bias_at(bias_at), dropout(key), N(N), column(column) {
        if (ENDING != TIMES_SLOPE && ENDING != ODDS && bias_at) bias = load_pack(bias_at + column);
    }

    // Apart from `store`, so that a caller can have the reads of many rows in flight.
    __device__ uint4 fetch(int row) const {
        if (ENDING == TIMES_ROW) return {((unsigned*)side)[row]};
        if (ENDING != RESIDUAL && ENDING != TIMES_SLOPE) return {};
        return load_bits(side + size_t(row) * N + column);
    }

    __device__ void store(int row, uint4 product, uint4 fetched) {
        size_t at = size_t(row) * N + column;
        if (ENDING == ODDS) {
            *(uint4*)(out + at) = product;
            return;
        }
        Pack value = unpack(product), other = unpack(fetched);
#pragma unroll
        for (int i = 0; i < PACK; i++) {
            if (ENDING == PLAIN) value[i] += bias[i];
            if (ENDING == GELU) value[i] = gelu(value[i] + bias[i], other[i]);
            if (ENDING == RESIDUAL)
                value[i] = other[i] + (value[i] + bias[i]) * dropout.factor(at + i);
            if (ENDING == TIMES_SLOPE) bias[i] += value[i] *= other[i];
            if (ENDING == TIMES_ROW) value[i] *= __uint_as_float(fetched.x);
        }
        store_pack(out + at, value);
        if (ENDING == GELU) store_pack(side + at, other);
    }

    __device__ void finish() const {
        if (ENDING == TIMES_SLOPE) add_pack(bias_at + column, bias);
    }
};
