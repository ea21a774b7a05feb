// Needs sm_90a
// Attention's whole backward pass in one persistent, warp-specialised kernel: five matmuls a tile,
// where separate kernels for queries and keys take seven.
//
// A block has 128 keys, and loops over the queries from the last tile down to its diagonal. Two
// consumer warpgroups hold the gradients of 64 keys and values each, and leave the scores' gradient
// in shared memory. A third multiplies that by the keys, for this block's part of d_queries.
//
// Those parts are summed in global memory, in the order of the keys, under a semaphore for each
// tile of queries. The first block stores, the next ones add, and the one on the diagonal rounds
// the sum to bf16. So no pass zeroes or converts the sums, and the result is deterministic.
#include "key_gradients.cuh"
#include "wgmma_tiles.cuh"

constexpr int KEYS = 2 * TILE, CONSUMER_WARPS = 8;
// As many as shared memory holds. Each stage of d_scores needs one of three spare warps.
constexpr int KV_STAGES = 2, Q_STAGES = HEAD == 64 ? 4 : 2, DS_STAGES = HEAD == 64 ? 3 : 2;

struct Shared {
    Positions<KEYS> keys[KV_STAGES], values[KV_STAGES];
    Positions<TILE> queries[Q_STAGES], d_outs[Q_STAGES];
    char d_scores[DS_STAGES][KEYS * ROW_BYTES];  // keys down, queries across
    float lse[Q_STAGES][TILE], deltas[Q_STAGES][TILE];
    Pipeline<KV_STAGES> kv;
    Pipeline<Q_STAGES> q;
    Pipeline<DS_STAGES> ds;
    int2 work[KV_STAGES];  // a head and a block of its keys, or -1 when none is left
};

struct Problem {
    const float *lse, *deltas;
    float4* partial_sums;  // of d_queries, in the order of the threads' fragments
    int* semaphores;       // the next work to hand out, then a count for each tile of queries
    bf16* d_qkv;
    float* d_bias;
    const unsigned* key;
    int B, T, heads, group;

    __device__ int tiles() const { return (T + TILE - 1) / TILE; }
};

// Work is handed out in order, so a block only ever waits for work that has begun. Within a group
// of heads, all the first keys come before all the second: longest first, and far enough ahead
// that the semaphores seldom hold anyone up. A group's queries stay in L2.
__device__ inline int2 take_work(const Problem& p) {
    int number = atomicAdd(p.semaphores, 1), blocks = (p.tiles() + 1) / 2;
    if (number >= p.B * p.heads * blocks) return {-1, -1};
    int first = number / (p.group * blocks) * p.group, size = min(p.group, p.B * p.heads - first);
    number -= first * blocks;
    return {first + number % size, number / size};
}

__device__ inline void produce(Shared& shared, const Problem& p, const TensorMap& query_map,
                               const TensorMap& key_map, const TensorMap& d_out_map) {
    Ring<Q_STAGES> q;
    for (Ring<KV_STAGES> kv;; kv.advance()) {
        shared.kv.wait_empty(kv);
        auto [number, block] = shared.work[kv.slot] = take_work(p);
        MBarrier& kv_full = shared.kv.full[kv.slot];
        if (number < 0) return kv_full.arrive();
        Head head(p.T, p.heads, number);
        kv_full.arrive_expect_tx(2 * sizeof(Positions<KEYS>));
        shared.keys[kv.slot].load(key_map, head, 1, block * KEYS, kv_full);
        shared.values[kv.slot].load(key_map, head, 2, block * KEYS, kv_full);
#pragma unroll 1
        for (int t = (head.tiles - 1) * TILE; t >= block * KEYS; t -= TILE, q.advance()) {
            constexpr int FLOATS = TILE * sizeof(float);
            MBarrier& full = shared.q.acquire(q, 2 * (sizeof(Positions<TILE>) + FLOATS));
            shared.queries[q.slot].load(query_map, head, 0, t, full);
            shared.d_outs[q.slot].load(d_out_map, head, 0, t, full);
            bulk_load(shared.lse[q.slot], p.lse + head.statistic(t), FLOATS, full);
            bulk_load(shared.deltas[q.slot], p.deltas + head.statistic(t), FLOATS, full);
        }
    }
}

// Calls visit(head, block, stage) for each piece of work that the producer takes.
template <class Visit>
__device__ inline void for_each_work(Shared& shared, const Problem& p, Visit visit) {
    for (Ring<KV_STAGES> kv;; kv.advance()) {
        shared.kv.wait_full(kv);
        int2 work = shared.work[kv.slot];
        if (warp_uniform(work.x) < 0) return;
        visit(Head(p.T, p.heads, warp_uniform(work.x)), warp_uniform(work.y), kv);
    }
}

__device__ inline void sum_key_gradients(Shared& shared, const Problem& p, int consumer) {
    Dropout dropout(p.key);
    Ring<Q_STAGES> q;
    Ring<DS_STAGES> ds;
#if HEAD == 128
    PingPong<2> turns(consumer);
#endif
    // With one arrival a warp, racecheck would report the other lanes' reads of lse and deltas.
    auto release_queries = [&] { shared.q.empty[q.slot].arrive(); };
    auto hand_over = [&](const Operand<TILE>& d_scores) {
        shared.ds.wait_empty(ds);
#pragma unroll
        for (int t = 0; t < TILE; t += 16)
            store_matrices(shared.d_scores[ds.slot], consumer * TILE + warp_top(), t,
                           d_scores.from(t));
        fence_async_proxy();
        shared.ds.full[ds.slot].arrive_warp();
        ds.advance();
    };
    for_each_work(shared, p, [&](Head head, int block, Ring<KV_STAGES> kv) {
        int mine = 2 * block + consumer, top = consumer * TILE;
#if HEAD == 64  // shared memory's bandwidth is the limit, so these stay in registers
        Operand<HEAD> keys(shared.keys[kv.slot].tiles[0] + top * ROW_BYTES);
        Operand<HEAD> values(shared.values[kv.slot].tiles[0] + top * ROW_BYTES);
#else
        const Positions<KEYS>&keys = shared.keys[kv.slot], &values = shared.values[kv.slot];
#endif
        Fragment<HEAD> d_keys = {}, d_values = {};
#pragma unroll 1
        for (int tile = head.tiles - 1; tile >= mine; tile--, q.advance()) {
            Fragment<TILE> weights, d_scores;
            shared.q.wait_full(q);
#if HEAD == 64
            start_matmul_transposed(weights, keys, top, shared.queries[q.slot]);
            start_matmul_transposed(d_scores, values, top, shared.d_outs[q.slot]);
            wait_for<1>(weights);
            recompute_weights(weights, shared.lse[q.slot], tile == mine);
            fence_registers(weights);
            wait_for(d_scores);
#else  // there are no registers for both in fp32, so the weights wait in bf16
            turns.wait();
            start_matmul_transposed(weights, keys, top, shared.queries[q.slot]);
            wait_for(weights);
            recompute_weights(weights, shared.lse[q.slot], tile == mine);
            Operand<TILE> rounded_weights(weights);
            fence_registers(rounded_weights.pairs);
            start_matmul_transposed(d_scores, values, top, shared.d_outs[q.slot]);
            turns.pass();
            wait_for(d_scores), fence_registers(rounded_weights.pairs);
            rounded_weights.widen(weights);
#endif
            softmax_backward(weights, d_scores, shared.deltas[q.slot], dropout, head, tile * TILE,
                             mine * TILE + warp_top());
#if HEAD == 64
            Operand<TILE> rounded_weights(weights), rounded_d_scores(d_scores);
#else
            if (Dropout::ON) rounded_weights = Operand<TILE>(weights);
            Operand<TILE> rounded_d_scores(d_scores);
            fence_registers(rounded_d_scores.pairs);
#endif
            start_matmul_add(d_values, rounded_weights, shared.d_outs[q.slot]);
            hand_over(rounded_d_scores);
            start_matmul_add(d_keys, rounded_d_scores, shared.queries[q.slot]);
            wait_for(d_keys), fence_registers(d_values);
            release_queries();
        }
        shared.kv.release(kv);
        if (consumer == 1) {  // the block's last tile of queries comes before all of its keys
#if HEAD == 128
            turns.wait(), turns.pass();
#endif
            shared.q.wait_full(q), release_queries(), q.advance();
            hand_over(Operand<TILE>(Fragment<TILE>{}));
        }
        store_key_gradients(d_keys, d_values, head, mine, p.d_qkv, p.d_bias);
    });
}

// An atomic add that returns nothing, so that nobody waits for it.
__device__ inline void reduce_add(float4* to, float4 value) {
    asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(to), "f"(value.x),
                 "f"(value.y), "f"(value.z), "f"(value.w)
                 : "memory");
}

__device__ inline void sum_query_gradients(Shared& shared, const Problem& p) {
    Ring<DS_STAGES> ds;
    for_each_work(shared, p, [&](Head head, int block, Ring<KV_STAGES> kv) {
#pragma unroll 1
        for (int tile = head.tiles - 1; tile >= 2 * block; tile--, ds.advance()) {
            bool first = block == 0, last = tile / 2 == block;
            float4* sums = p.partial_sums + head.statistic(tile * TILE) * (HEAD / 4);
            sums += threadIdx.x % WARPGROUP;
            shared.ds.wait_full(ds);
#pragma unroll 1
            for (int part = 0; part < HEAD_TILES; part++, sums += 8 * WARPGROUP) {
                Fragment<TILE> acc;
                if (last && !first)
#pragma unroll
                    for (int i = 0; i < 8; i++) {
                        float4 sum = __ldcg(sums + i * WARPGROUP);
                        acc[4 * i] = sum.x, acc[4 * i + 1] = sum.y;
                        acc[4 * i + 2] = sum.z, acc[4 * i + 3] = sum.w;
                    }
                unsigned d_scores = shared_address(shared.d_scores[ds.slot]);
                fence_registers(acc);
                wgmma_fence();
#pragma unroll
                for (int k = 0; k < KEYS; k += 16)
                    wgmma<false, false>(acc, matrix_descriptor<false>(d_scores, k),
                                        shared.keys[kv.slot].positions(k, part),
                                        k > 0 || (last && !first));
                wgmma_commit();
                wait_for(acc);
                if (last) {
                    scale_rows(acc, SCALE, SCALE);
                    head.store(p.d_qkv + part * TILE, 3, tile, acc,
                               p.d_bias ? p.d_bias + part * TILE : nullptr);
                    continue;
                }
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    float4 sum = {acc[4 * i], acc[4 * i + 1], acc[4 * i + 2], acc[4 * i + 3]};
                    if (first) __stcg(sums + i * WARPGROUP, sum);
                    else reduce_add(sums + i * WARPGROUP, sum);
                }
            }
            shared.ds.release(ds);
        }
        shared.kv.release(kv);
    });
}

// A semaphore takes a trip to L2 to acquire and another to release. So that the matmuls need not
// wait for those, each slot of d_scores has a warp that makes them.
__device__ inline void keep_semaphores(Shared& shared, const Problem& p, int slot) {
    Ring<DS_STAGES> ds;
    for_each_work(shared, p, [&](Head head, int block, Ring<KV_STAGES> kv) {
        shared.kv.release(kv);
#pragma unroll 1
        for (int tile = head.tiles - 1; tile >= 2 * block; tile--, ds.advance()) {
            if (ds.slot != slot || threadIdx.x % WARP) continue;
            int* semaphore = p.semaphores + 1 + head.number * head.tiles + tile;
            for (int count = 0; count < block;)
                asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(semaphore)
                             : "memory");
            shared.ds.full[slot].arrive();
            shared.ds.empty[slot].wait(ds.phase);
            if (tile / 2 > block)
                asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(semaphore), "r"(block + 1)
                             : "memory");
        }
        __syncwarp();
    });
}

// Runs first, on a grid of (tiles, heads, sequences). It starts from the last sequence, where the
// GEMM before it has left d_out in L2.
extern "C" __global__ void attention_deltas(const bf16* out, const bf16* d_out, float* deltas,
                                            int* semaphores, int T) {
    Head head(T, gridDim.y, (gridDim.z - 1 - blockIdx.z) * gridDim.y + blockIdx.y);
    int t = blockIdx.x * TILE + threadIdx.x / 4, tile = head.number * head.tiles + blockIdx.x;
    float delta = head.delta(out, d_out, t);
    if (threadIdx.x % 4 == 0) deltas[head.statistic(t)] = delta;
    if (threadIdx.x == 0) semaphores[1 + tile] = 0;
    if (threadIdx.x == 0 && tile == 0) semaphores[0] = 0;
}

extern "C" __global__ void __launch_bounds__(4 * WARPGROUP, 1)
    attention_backward_wgmma(const __grid_constant__ TensorMap query_map,
                             const __grid_constant__ TensorMap key_map,
                             const __grid_constant__ TensorMap d_out_map, const float* lse,
                             const float* deltas, float4* partial_sums, int* semaphores,
                             bf16* d_qkv, float* d_bias, const unsigned* key, int B, int T,
                             int heads, int group) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *(Shared*)memory;
    if (threadIdx.x == 0) {
        shared.kv.init(1, CONSUMER_WARPS + 4 + DS_STAGES);
        shared.q.init(1, CONSUMER_WARPS * WARP);
        shared.ds.init(CONSUMER_WARPS + 1, 4);
        fence_mbarrier_init();
    }
    __syncthreads();

    Problem p{lse, deltas, partial_sums, semaphores, d_qkv, d_bias, key, B, T, heads, group};
    int warp = warp_uniform(threadIdx.x / WARP);
    if (warp < CONSUMER_WARPS) {
        increase_registers<208>();
        sum_key_gradients(shared, p, warp / 4);
    } else if (warp < CONSUMER_WARPS + 4) {
        decrease_registers<64>();
        sum_query_gradients(shared, p);
    } else {
        decrease_registers<32>();
        if (warp % 4 < DS_STAGES) keep_semaphores(shared, p, warp % 4);
        else if (threadIdx.x % WARPGROUP == 3 * WARP)
            produce(shared, p, query_map, key_map, d_out_map);
    }
}
