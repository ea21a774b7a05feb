// Which weights a block will need never depends on the text, so they can set out long before they
// are wanted. They come through a ring in shared memory, whose slots are refilled once read.
#pragma once
#include "../tensor/mma.cuh"
#include "../tensor/tma.cuh"

#ifndef WIDTH
#define WIDTH 768
#define WARPS 12  // it divides the number of heads
#define BLOCKS 132
#define SLOTS 4
#define HOPPER 0
#endif

constexpr int THREADS = WARPS * WARP;

// A patch is 8 rows of 32 weights, a pack for each lane. A crate is 8 rows of WIDTH weights.
constexpr int PATCHES = WIDTH / WARPS / 32;  // of a crate, for each warp
struct Crate {
    uint4 packs[WARPS][PATCHES][WARP];
    __device__ uint4& mine(int i) { return packs[threadIdx.x / WARP][i][threadIdx.x % WARP]; }
};

// A conveyor delivers `count` crates in order, and the same again for each of `laps` tokens.
// `take` waits for the next few, and moves them into registers.
#if HOPPER
// One more warp feeds the copy engine. Ordinary loads come back in the order in which they were
// asked for, so a look at a mailbox would otherwise queue behind the weights.
__device__ inline void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

struct Conveyor {
    // Enough to keep the memory busy. More would make queues there, in which letters must wait too.
    static constexpr int IN_FLIGHT = 2;
    Crate* ring;
    Barrier *filled, *emptied;
    unsigned done = 0;

    __device__ Conveyor(Crate* crates, int count, int laps, Crate* ring) : ring(ring) {
        __shared__ Barrier barriers[2][SLOTS];
        filled = barriers[0], emptied = barriers[1];
        if (threadIdx.x < SLOTS) filled[threadIdx.x].set_up(1), emptied[threadIdx.x].set_up(WARPS);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == THREADS)
            for (int lap = 0; lap < laps; lap++)
#pragma unroll 1
                for (int i = 0; i < count; i++) order(crates + i);
    }

    __device__ void await(unsigned crate) { filled[crate % SLOTS].wait(crate / SLOTS); }

    __device__ void order(const Crate* crate) {
        unsigned slot = done % SLOTS;
        emptied[slot].wait(done / SLOTS - 1);
        if (done >= IN_FLIGHT) await(done - IN_FLIGHT);
        filled[slot].arrive_expecting(sizeof(Crate));
        load_bytes_once(ring + slot, crate, sizeof(Crate), filled[slot]);
        done++;
    }

    // Lane i sees to the barriers of crate i.
    template <int MOST>
    __device__ void take(uint4 (&patches)[MOST][PATCHES], int count) {
        static_assert(MOST <= SLOTS);
        unsigned lane = threadIdx.x % WARP;
        if (lane < count) await(done + lane);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < MOST * PATCHES; i++)
            if (int crate = i / PATCHES; crate < count)
                patches[crate][i % PATCHES] = ring[(done + crate) % SLOTS].mine(i % PATCHES);
        __syncwarp();
        if (lane < count) emptied[(done + lane) % SLOTS].arrive();
        done += count;
    }
};
#else
// Each thread copies the packs that it will read, so it can refill them without asking anyone.
__device__ inline void sync_workers() { __syncthreads(); }

struct Conveyor {
    Crate *crates, *ring;
    int count, to_order, next = 0, slot = 0;

    __device__ Conveyor(Crate* crates, int count, int laps, Crate* ring)
        : crates(crates), ring(ring), count(count), to_order(count * laps) {
        for (int i = 0; i < SLOTS; i++) order();
    }

    __device__ void order() {
        if (to_order-- > 0)
#pragma unroll
            for (int i = 0; i < PATCHES; i++)
                copy_async(&ring[slot].mine(i), &crates[next].mine(i));
        commit_copies();
        if (++slot == SLOTS) slot = 0;
        if (++next == count) next = 0;
    }

    template <int MOST>
    __device__ void take(uint4 (&patches)[MOST][PATCHES], int count) {
#pragma unroll
        for (int crate = 0; crate < MOST; crate++)
            if (crate < count) {
                wait_for_copies<SLOTS - 1>();
#pragma unroll
                for (int i = 0; i < PATCHES; i++) patches[crate][i] = ring[slot].mine(i);
                order();
            }
    }
};
#endif
