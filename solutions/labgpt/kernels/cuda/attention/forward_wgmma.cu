// Needs sm_90a
// FlashAttention on Hopper, persistent and warp-specialised. One producer thread loads by TMA, and
// each consumer warpgroup has 64 queries. The softmax takes as long as the matmuls, so the two
// must overlap: within a warpgroup, and between warpgroups.
#include "softmax.cuh"
#include "wgmma_tiles.cuh"

// As many as the registers and shared memory hold.
constexpr int CONSUMERS = HEAD == 64 ? 3 : 2, STAGES = HEAD == 64 ? 4 : 2;
constexpr int KEYS = 2 * TILE;  // a step

struct Shared {
    Positions<KEYS> keys[STAGES], values[STAGES];
    Positions<TILE> queries[2][CONSUMERS];
    Pipeline<STAGES> k, v;
    Pipeline<2> q;
};

// The tile scheduler. Late queries have more keys than early ones, so a block takes a head's
// longest and shortest work together, and so on inwards. Every such pair costs the same.
struct Work {
    int tiles, per_head, pairs, all_pairs, pair = blockIdx.x, half = -1;
    int head, last_tile;

    __device__ Work(int T, int all_heads)
        : tiles((T + TILE - 1) / TILE), per_head((tiles + CONSUMERS - 1) / CONSUMERS),
          pairs((per_head + 1) / 2), all_pairs(pairs * all_heads) {}

    __device__ bool next() {
        if (++half == 2 || (half == 1 && 2 * (pair % pairs) + 1 == per_head))
            half = 0, pair += gridDim.x;
        head = (all_pairs - 1 - pair) / pairs;  // from the end, where qkv is still in L2
        last_tile = tiles - 1 - CONSUMERS * (half ? per_head - 1 - pair % pairs : pair % pairs);
        return pair < all_pairs;
    }
};

__device__ inline void produce(Shared& shared, Work work, const TensorMap& query_map,
                               const TensorMap& key_map, int T, int heads) {
    Ring<STAGES> kv;
    for (Ring<2> q; work.next(); q.advance()) {
        Head head(T, heads, work.head);
        int count = min(CONSUMERS, work.last_tile + 1);
        MBarrier& full = shared.q.acquire(q, count * sizeof(Positions<TILE>));
        for (int i = 0; i < count; i++)
            shared.queries[q.slot][i].load(query_map, head, 0, (work.last_tile - i) * TILE, full);
        for (int t = work.last_tile / 2 * KEYS; t >= 0; t -= KEYS, kv.advance()) {
            constexpr int BYTES = sizeof(Positions<KEYS>);
            shared.keys[kv.slot].load(key_map, head, 1, t, shared.k.acquire(kv, BYTES));
            shared.values[kv.slot].load(key_map, head, 2, t, shared.v.acquire(kv, BYTES));
        }
    }
}

// The diagonal runs through one of this step's two tiles of keys, and only that one needs a mask.
// If it is the first, the second is all in the future, and needs no exponentials.
__device__ inline void exponentiate_diagonal(OnlineSoftmax& softmax, Fragment<KEYS>& scores,
                                             int query, int key, bool in_first) {
    auto& [first, second] = (Fragment<TILE>(&)[2])scores;
    if (in_first) {
        mask_future(first, query, key);
        softmax.exponentiate(first);
#pragma unroll
        for (float& weight : second) weight = 0.0f;
    } else {
        mask_future(second, query, key + TILE);
        softmax.exponentiate(scores);
    }
}

__device__ inline void consume(Shared& shared, Work work, int consumer, bf16* out, float* lse,
                               const unsigned* key, int T, int heads) {
    Dropout dropout(key);
    PingPong<CONSUMERS> turns(consumer);
    Ring<STAGES> kv;
    for (Ring<2> q; work.next(); q.advance()) {
        Head head(T, heads, work.head);
        int mine = work.last_tile - consumer, top = mine * TILE + warp_top();
        // The keys come last to first. Those after all of this warpgroup's queries are skipped.
        int t = work.last_tile / 2 * KEYS;
        for (; t >= 0 && t > mine * TILE; t -= KEYS, kv.advance()) {
            turns.wait(), turns.pass();
            shared.k.wait_full(kv), shared.k.release(kv);
            shared.v.wait_full(kv), shared.v.release(kv);
        }
        shared.q.wait_full(q);
        if (mine < 0) {
            shared.q.release(q);
            continue;
        }
#if HEAD == 128  // there are registers to spare
        Operand<HEAD> queries(shared.queries[q.slot][consumer].tiles[0]);
#else
        const Positions<TILE>& queries = shared.queries[q.slot][consumer];
#endif
        Fragment<HEAD> acc = {};
        Fragment<KEYS> scores;
        OnlineSoftmax softmax;
        shared.k.wait_full(kv);
        turns.wait();
        start_matmul_transposed(scores, queries, 0, shared.keys[kv.slot]);
        turns.pass();
        wait_for(scores);
        shared.k.release(kv);
        exponentiate_diagonal(softmax, scores, top, t, t == mine * TILE);
        drop_weights(scores, dropout, head, top, t);
        Operand<KEYS> weights(scores);
        shared.v.wait_full(kv);

        // The last step's weights meet their values during this step's softmax.
#pragma unroll 1
        for (t -= KEYS; t >= 0; t -= KEYS) {
            Ring<STAGES> last = kv;
            kv.advance();
            shared.k.wait_full(kv);
            turns.wait();
            start_matmul_transposed(scores, queries, 0, shared.keys[kv.slot]);
            start_matmul_add(acc, weights, shared.values[last.slot]);
            turns.pass();
            wait_for<1>(scores);
            shared.k.release(kv);
            softmax.exponentiate(scores);
            drop_weights(scores, dropout, head, top, t);
            fence_registers(scores);
            shared.v.wait_full(kv);  // here, it keeps the assembler from hoisting the next wait
            wait_for(acc);
            shared.v.release(last);
            softmax.rescale(acc);
            weights = Operand<KEYS>(scores);
        }
        start_matmul_add(acc, weights, shared.values[kv.slot]);
        shared.q.release(q);
        wait_for(acc);
        shared.v.release(kv);
        kv.advance();
        softmax.finish(acc, head, mine, out, lse);
    }
}

// Both maps are of qkv, with boxes of 64 and of 128 positions.
extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    attention_forward_wgmma(const __grid_constant__ TensorMap query_map,
                            const __grid_constant__ TensorMap key_map, bf16* out, float* lse,
                            const unsigned* key, int B, int T, int heads) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *(Shared*)memory;
    if (threadIdx.x == 0) {
        shared.q.init(1, 4 * CONSUMERS);
        shared.k.init(1, 4 * CONSUMERS), shared.v.init(1, 4 * CONSUMERS);
        fence_mbarrier_init();
    }
    __syncthreads();

    int warpgroup = warp_uniform(threadIdx.x / WARPGROUP);
    if (warpgroup == CONSUMERS) {
        decrease_registers<CONSUMERS == 2 ? 40 : 32>();
        if (threadIdx.x % WARPGROUP == 0)
            produce(shared, Work(T, B * heads), query_map, key_map, T, heads);
    } else {
        increase_registers<CONSUMERS == 2 ? 232 : 160>();
        consume(shared, Work(T, B * heads), warpgroup, out, lse, key, T, heads);
    }
}
