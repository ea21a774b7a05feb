// Needs sm_90a
// The top rung: a block is an assembly line that stays on its multiprocessor, tile after tile.
// One thread orders operands by TMA, eight warps multiply by wgmma, and three warps run the
// epilogue of the tile before. Blocks work in pairs, one above the other, and share their B.
#include "epilogue.cuh"
#include "jobs.cuh"
#include "mma.cuh"
#include "odds.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

#ifndef BLOCK_N
#define BLOCK_N 256
#define STAGES 3
#endif

constexpr int BLOCK_M = 2 * TILE, PAIR = 2;
constexpr int MULTIPLIERS = 8, FINISHERS = 3;  // warps
constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) / TILE * TILE_BYTES;
constexpr int STAGED_ROW_BYTES = BLOCK_N * sizeof(bf16);

struct Shared {
    char stage[STAGES][STAGE_BYTES];
    char staged[ENDING == ACCUMULATE ? 16 : BLOCK_M * STAGED_ROW_BYTES];
    Barrier filled[STAGES], emptied[STAGES], staged_filled, staged_emptied;
};

// This block's half of its pair's jobs. All three roles walk the same list.
struct Tiles : Jobs<ENDING == ACCUMULATE> {
    int M, N, rows, columns, done = -1, m, n;

    __device__ Tiles(int M, int N, int K) : M(M), N(N) {
        rows = (M + PAIR * BLOCK_M - 1) / (PAIR * BLOCK_M), columns = (N + BLOCK_N - 1) / BLOCK_N;
        tiles = rows * columns, all_steps = (K + TILE - 1) / TILE;
        workers = gridDim.x / PAIR, rank = blockIdx.x / PAIR;
    }

    __device__ bool next() {
        if (!Jobs::next()) return false;
        // Going down a band of rows before going across keeps the operands in use within L2.
        constexpr int BAND = 8;
        int top = tile / (BAND * columns) * BAND, height = min(BAND, rows - top);
        int in_band = tile - top * columns;
        m = ((top + in_band % height) * PAIR + blockIdx.x % PAIR) * BLOCK_M;
        n = in_band / height * BLOCK_N;
        done++;
        return true;
    }
};

// A place in the ring of stages, and how many times the ring has gone round.
struct Ring {
    int slot = 0, round = 0;
    __device__ void advance() {
        if (++slot == STAGES) slot = 0, round++;
    }
};

__device__ inline void order_operands(Shared& shared, Tiles jobs, const TensorMap& a,
                                      const TensorMap& b) {
    for (Ring ring; jobs.next();)
        for (int step = 0; step < jobs.steps; step++, ring.advance()) {
            int k = (jobs.first_step + step) * TILE;
            char* to = shared.stage[ring.slot];
            Barrier& filled = shared.filled[ring.slot];
            shared.emptied[ring.slot].wait(ring.round - 1);
            filled.arrive_expecting(STAGE_BYTES);
#pragma unroll
            for (int m = jobs.m; m < jobs.m + BLOCK_M; m += TILE, to += TILE_BYTES)
                load_box(to, a, A_TRANSPOSED ? k : m, A_TRANSPOSED ? m : k, filled);
            for (int box = blockIdx.x % PAIR; box < BLOCK_N / TILE; box += PAIR) {
                int n = jobs.n + box * TILE;
                load_box_for_both(to + box * TILE_BYTES, b, B_TRANSPOSED ? n : k,
                                  B_TRANSPOSED ? k : n, filled);
            }
        }
}

// stmatrix is ldmatrix backwards: it stores a 16 x 16 square of pairs from the mma layout.
__device__ inline void stage_square(char* staged, int row, int column, const float* sum) {
    int lane = threadIdx.x % WARP;
    char* to = staged + swizzled(row + lane % 16, column / PACK + lane / 16, STAGED_ROW_BYTES);
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                     shared_address(to)),
                 "r"(pack_pair(sum[0], sum[1])), "r"(pack_pair(sum[2], sum[3])),
                 "r"(pack_pair(sum[4], sum[5])), "r"(pack_pair(sum[6], sum[7]))
                 : "memory");
}

struct Outputs {
    void *out, *side;
    float* bias;
    const unsigned* key;
};

__device__ inline void multiply(Shared& shared, Tiles& jobs, int warp, Outputs to) {
    int lane = threadIdx.x % WARP;
    float sum[BLOCK_N / 2];
    for (Ring ring; jobs.next();) {
        Odds odds = ENDING == ODDS ? Odds(to.side, jobs.m + 16 * warp, jobs.M) : Odds();
        for (int step = 0; step < jobs.steps; step++, ring.advance()) {
            unsigned stage = shared_address(shared.stage[ring.slot]);
            unsigned a = stage + warp / 4 * TILE_BYTES, b = stage + 2 * TILE_BYTES;
            shared.filled[ring.slot].wait(ring.round);
            open_products();
#pragma unroll
            for (int k = 0; k < TILE; k += 16)
                wgmma<!A_TRANSPOSED, B_TRANSPOSED>(sum, describe<!A_TRANSPOSED>(a, k),
                                                   describe<B_TRANSPOSED>(b, k), step || k);
            commit_products();
            wait_for_products<0>();  // meanwhile the other four warps keep the tensor cores busy
            // The stage goes back to both blocks, since both write into it.
            if (lane < PAIR) shared.emptied[ring.slot].arrive_in(lane);
        }
        pin(sum);

        if (ENDING == ACCUMULATE) {
#pragma unroll
            for (int i = 0; i < BLOCK_N / 2; i += 2) {
                int row = jobs.m + 16 * warp + row_of(i), column = jobs.n + column_of(i);
                if (row < jobs.M && column < jobs.N)
                    add_pair((float*)to.out + size_t(row) * jobs.N + column, sum[i], sum[i + 1]);
            }
            continue;
        }
        if (ENDING == ODDS) odds.replace(sum, jobs.n, to.bias);
        shared.staged_emptied.wait(jobs.done - 1);
#pragma unroll
        for (int column = 0; column < BLOCK_N; column += 16)
            stage_square(shared.staged, 16 * warp, column, &sum[column / 2]);
        shared.staged_filled.arrive();
    }
}

// A pack a lane. With no branch between the rows, the compiler can interleave their instructions.
template <int ROWS>
__device__ inline void finish_rows(const char* staged, Epilogue& epilogue, int m, int first) {
    uint4 product[ROWS], fetched[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        fetched[i] = epilogue.fetch(m + first + i);
        product[i] = *(uint4*)(staged + swizzled(first + i, threadIdx.x % WARP, STAGED_ROW_BYTES));
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) epilogue.store(m + first + i, product[i], fetched[i]);
}

// The epilogue of the staged tile, shared among WARPS warps that take AT_ONCE rows at a time.
template <int WARPS, int AT_ONCE>
__device__ inline void finish(Shared& shared, const Tiles& jobs, int warp, Outputs to) {
    int across = threadIdx.x % WARP * PACK, rows = min(BLOCK_M, jobs.M - jobs.m);
    shared.staged_filled.wait(jobs.done);
    if (across >= BLOCK_N || jobs.n + across >= jobs.N || rows <= 0) return;
    Epilogue epilogue(to.out, to.side, to.bias, to.key, jobs.N, jobs.n + across);
    int in_batches = rows / AT_ONCE * AT_ONCE;
#pragma unroll 1
    for (int first = warp * AT_ONCE; first < in_batches; first += WARPS * AT_ONCE)
        finish_rows<AT_ONCE>(shared.staged, epilogue, jobs.m, first);
#pragma unroll 1
    for (int row = in_batches + WARPS - 1 - warp; row < rows; row += WARPS)
        finish_rows<1>(shared.staged, epilogue, jobs.m, row);
    epilogue.finish();
}

extern "C" __global__ void __cluster_dims__(PAIR, 1, 1)
    __launch_bounds__((MULTIPLIERS + FINISHERS + 1) * WARP, 1)
        matmul_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                     void* out, void* side, float* bias, const unsigned* key, int M, int N, int K) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *(Shared*)memory;
    if (threadIdx.x == 0) {
        for (int slot = 0; slot < STAGES; slot++) {
            shared.filled[slot].set_up(1);
            shared.emptied[slot].set_up(PAIR * MULTIPLIERS);
        }
        shared.staged_filled.set_up(MULTIPLIERS * WARP);
        shared.staged_emptied.set_up(FINISHERS * WARP);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    sync_cluster();

    // The shuffle tells the compiler that a whole warp takes the same branch.
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    Tiles jobs(M, N, K);
    Outputs to{out, side, bias, key};
    if (warp < MULTIPLIERS) {
        multiply(shared, jobs, warp, to);
        // With nothing left to multiply, eight warps are quicker at the last tile than three.
        if (ENDING != ACCUMULATE) finish<MULTIPLIERS, 16>(shared, jobs, warp, to);
    } else if (warp == MULTIPLIERS + FINISHERS) {
        if (threadIdx.x % WARP == 0) order_operands(shared, jobs, a, b);
    } else if (ENDING != ACCUMULATE)
        while (jobs.next() && jobs.more()) {
            finish<FINISHERS, 14>(shared, jobs, warp - MULTIPLIERS, to);  // 3 x 3 x 14 = 126 rows
            shared.staged_emptied.arrive();
        }
    sync_cluster();  // a block may not leave while its partner still signals to it
}
