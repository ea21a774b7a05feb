// Choosing the token with the highest score, when each block has seen only some of the scores.
#pragma once
#include "conveyor.cuh"

typedef unsigned long long Ballot;

// A number that is greater for a higher score, and among equals for a lower token. Its low half is
// the token's complement.
__device__ inline Ballot ballot(float score, int token) {
    unsigned bits = __float_as_uint(score);
    return Ballot(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~unsigned(token);
}

__device__ inline Ballot best_of_warp(Ballot best) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        best = max(best, __shfl_xor_sync(ALL_LANES, best, distance));
    return best;
}

// Every thread gets the winner. The first warp has the block's ballots, and `box` starts as zeros,
// with a place for each block.
__device__ inline int elect(Ballot best, Ballot* box) {
    __shared__ int winner;
    if (threadIdx.x < WARP) {
        best = max(best_of_warp(best), Ballot(1));  // even a block with no candidate must vote
        if (threadIdx.x == 0)
            asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(box + blockIdx.x), "l"(best)
                         : "memory");
        bool missing;
        do {
            missing = false;
#pragma unroll
            for (int first = 0; first < BLOCKS; first += WARP) {
                Ballot found;
                Ballot* place = box + min(first + threadIdx.x, BLOCKS - 1);
                asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(found) : "l"(place)
                             : "memory");
                best = max(best, found), missing |= !found;
            }
        } while (__any_sync(ALL_LANES, missing));
        best = best_of_warp(best);
        if (threadIdx.x == 0) winner = ~unsigned(best);
    }
    sync_workers();
    int token = winner;
    sync_workers();
    return token;
}
