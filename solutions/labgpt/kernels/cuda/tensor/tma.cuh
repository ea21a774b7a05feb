// Hopper's copy engine, TMA: one thread asks for a whole tile, and the hardware computes the
// addresses, swizzles, pads the edges with zeros, and reports to a barrier in shared memory.
#pragma once
#include "tile.cuh"

// A matrix and its tile size, as encoded by the driver (tensor_map.py).
struct __align__(64) TensorMap {
    unsigned long long opaque[16];
};

// Unlike __syncthreads, arriving and waiting are separate, so one warp can signal to another.
// A round ends when all arrivals and all expected bytes are in. Rounds are told apart by parity.
struct Barrier {
    unsigned long long state;

    __device__ void set_up(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals));
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    __device__ void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                         shared_address(this)),
                     "r"(bytes)
                     : "memory");
    }

    // Arrives at the barrier in the same place in block `rank` of this cluster.
    __device__ void arrive_in(int rank) {
        asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                     "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(
                         shared_address(this)),
                     "r"(rank)
                     : "memory");
    }

    // Waits for the end of round number `round`. Round -1 has always ended.
    __device__ void wait(int round) {
        asm volatile("{ .reg .pred over; again:"
                     "mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
                     "@!over bra again; }" ::"r"(shared_address(this)),
                     "r"(round & 1)
                     : "memory");
    }
};

__device__ inline void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// region load_box
__device__ inline void load_box(char* to, const TensorMap& map, int row, int column,
                                Barrier& landed) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed))
                 : "memory");
}
// endregion

// One read from L2 lands in the same place in both blocks of a cluster, and tells both barriers.
__device__ inline void load_box_for_both(char* to, const TensorMap& map, int row, int column,
                                         Barrier& landed) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed)),
                 "h"((unsigned short)0b11)
                 : "memory");
}

// A plain run of bytes needs no map. Nobody will want these again soon, so L2 may drop them first.
__device__ inline void load_bytes_once(void* to, const void* from, int bytes, Barrier& landed) {
    asm volatile("{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], once; }" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&landed))
                 : "memory");
}
