// Which weights a block will need never depends on the text, so they are prefetched long before
// they are wanted, through a ring in shared memory whose slots are refilled once read.
#pragma once
#include "../decoding/sizes.cuh"
#include "../tensor/mma.cuh"
#include "../tensor/tma.cuh"

#ifndef WARPS
#define WARPS 12  // it divides WIDTH / 32
#define BLOCKS 132
#define SLOTS 4
#define HOPPER 0
#endif

constexpr int THREADS = WARPS * WARP;

// A fragment is 8 rows of 32 weights, a pack for each lane. A tile is 8 rows of WIDTH.
constexpr int FRAGMENTS = WIDTH / WARPS / 32;  // of a tile, for each warp
struct WeightTile {
    uint4 packs[WARPS][FRAGMENTS][WARP];
    __device__ uint4& mine(int i) { return packs[threadIdx.x / WARP][i][threadIdx.x % WARP]; }
};

// The ring delivers `count` tiles in order, and the same again for each of `tokens`.
// `take` waits for the next few, and moves them into registers.
#if HOPPER
// A producer warp issues bulk copies. Ordinary loads return in the order in which they were
// issued, so the loads that poll for activations would otherwise queue behind the weights.
__device__ inline void sync_consumers() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

struct PrefetchRing {
    // Two bulk copies in flight saturate HBM. More would delay the polling loads that pass
    // activations between blocks.
    static constexpr int IN_FLIGHT = 2;
    WeightTile* ring;
    MBarrier *full, *empty;
    unsigned done = 0;

    __device__ PrefetchRing(WeightTile* tiles, int count, int tokens, WeightTile* ring)
        : ring(ring) {
        __shared__ MBarrier barriers[2][SLOTS];
        full = barriers[0], empty = barriers[1];
        if (threadIdx.x < SLOTS) full[threadIdx.x].init(1), empty[threadIdx.x].init(THREADS);
        fence_mbarrier_init();
        __syncthreads();
        if (threadIdx.x == THREADS)
            for (int token = 0; token < tokens; token++)
#pragma unroll 1
                for (int i = 0; i < count; i++) issue(tiles + i);
    }

    __device__ void await(unsigned tile) { full[tile % SLOTS].wait(tile / SLOTS); }

    __device__ void issue(const WeightTile* tile) {
        unsigned slot = done % SLOTS;
        empty[slot].wait(done / SLOTS - 1);
        if (done >= IN_FLIGHT) await(done - IN_FLIGHT);
        full[slot].arrive_expect_tx(sizeof(WeightTile));
        bulk_load_evict_first(ring + slot, tile, sizeof(WeightTile), full[slot]);
        done++;
    }

    // Every thread waits and arrives. If one lane did so, racecheck would report the others' reads.
    template <int MOST>
    __device__ void take(uint4 (&fragments)[MOST][FRAGMENTS], int count) {
        static_assert(MOST <= SLOTS);
#pragma unroll
        for (int tile = 0; tile < MOST; tile++)
            if (tile < count) await(done + tile);
#pragma unroll
        for (int i = 0; i < MOST * FRAGMENTS; i++)
            if (int tile = i / FRAGMENTS; tile < count)
                fragments[tile][i % FRAGMENTS] = ring[(done + tile) % SLOTS].mine(i % FRAGMENTS);
#pragma unroll
        for (int tile = 0; tile < MOST; tile++)
            if (tile < count) empty[(done + tile) % SLOTS].arrive();
        done += count;
    }
};
#else
// Each thread copies the packs that it will read, so it can refill them without asking anyone.
__device__ inline void sync_consumers() { __syncthreads(); }

struct PrefetchRing {
    WeightTile *tiles, *ring;
    int count, remaining, next = 0, slot = 0;

    __device__ PrefetchRing(WeightTile* tiles, int count, int tokens, WeightTile* ring)
        : tiles(tiles), ring(ring), count(count), remaining(count * tokens) {
        for (int i = 0; i < SLOTS; i++) issue();
    }

    __device__ void issue() {
        if (remaining-- > 0)
#pragma unroll
            for (int i = 0; i < FRAGMENTS; i++)
                copy_async(&ring[slot].mine(i), &tiles[next].mine(i));
        commit_copies();
        if (++slot == SLOTS) slot = 0;
        if (++next == count) next = 0;
    }

    template <int MOST>
    __device__ void take(uint4 (&fragments)[MOST][FRAGMENTS], int count) {
#pragma unroll
        for (int tile = 0; tile < MOST; tile++)
            if (tile < count) {
                wait_for_copies<SLOTS - 1>();
#pragma unroll
                for (int i = 0; i < FRAGMENTS; i++) fragments[tile][i] = ring[slot].mine(i);
                issue();
            }
    }
};
#endif
