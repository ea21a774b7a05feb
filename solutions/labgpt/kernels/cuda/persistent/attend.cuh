// Attention for one new token and one head, by one block, over the cache of keys and values.
#pragma once
#include "../fast_math.cuh"
#include "conveyor.cuh"
#include "mailbox.cuh"

constexpr int HEAD = 64;

// One position of a layer's cache: a forward pass leaves its `qkv` in this form.
struct Cached {
    bf16 query[WIDTH], key[WIDTH], value[WIDTH];
};

// A warp's 16 keys and values, as mma wants them. Age 0 is the new token, and age 1 the one before.
struct Sixteen {
    uint4 keys[2][2] = {}, values[4] = {};

    __device__ static int key_channel(int half) { return 32 * half + threadIdx.x % 4 * PACK; }
    __device__ static int value_channel() { return threadIdx.x % WARP / 4 * PACK; }
    // The age of this lane's score number i, and of the value that it weighs.
    __device__ static int age_of(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

    // `now` is the head's part of the new token's entry, which is not written yet.
    __device__ Sixteen(const Cached* now, int youngest, int position) {
        auto cached = [&](int age) { return 0 < age && age <= position; };
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (int age = youngest + i / 2 * 8 + threadIdx.x % WARP / 4; cached(age))
                keys[i / 2][i % 2] = load_bits(now[-age].key + key_channel(i % 2));
            if (int age = youngest + age_of(i); cached(age))
                values[i] = load_bits(now[-age].value + value_channel());
        }
    }

    // Every row of A is the query, so each quad of lanes gets all 16 scores.
    __device__ void score(const uint2* query, float (&scores)[4]) const {
#pragma unroll
        for (int eight = 0; eight < 2; eight++) {
            float sum[4] = {};
#pragma unroll
            for (int i = 0; i < 4; i++) {
                unsigned a[] = {query[i].x, query[i].x, query[i].y, query[i].y};
                mma(sum, a, &keys[eight][i / 2].x + i % 2 * 2);
            }
            scores[2 * eight] = sum[0], scores[2 * eight + 1] = sum[1];
        }
    }

    // Every column of B is the weights. Channels 2i and 2i + 1 gather in mixed[i][0] and [2].
    __device__ void mix(const float (&weights)[4], float (&mixed)[4][4]) const {
        unsigned b[] = {pack_pair(weights[0], weights[1]), pack_pair(weights[2], weights[3])};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            auto paired = [&](int first, int bytes) {
                return __byte_perm((&values[first].x)[i], (&values[first + 1].x)[i], bytes);
            };
            unsigned a[] = {paired(0, LOWS), paired(0, HIGHS), paired(2, LOWS), paired(2, HIGHS)};
            mma(mixed[i], a, b);
        }
    }
};

// Only this block ever touches this head's part of the cache.
__device__ inline void attend(Cached* cache, int head, int position, Mailbox qkv, Mailbox out) {
    __shared__ __align__(16) float mixed_of[WARPS][HEAD], peak_of[WARPS], total_of[WARPS];
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    Cached* now = (Cached*)(cache[position].query + head * HEAD);
    Sixteen some(now, 16 * warp, position);  // these are on their way before the query exists

    // The query, and for the first warp the new key and value too.
    auto place = [&](int i) {
        int channel = i < 8 ? Sixteen::key_channel(i / 2 % 2) : Sixteen::value_channel();
        return i / 4 * WIDTH + head * HEAD + channel + i % 2 * 4;
    };
    uint2 fresh[10];
    if (warp == 0) {
        qkv.collect<10>(fresh, place);
        auto keep = [&](uint4& held, bf16* in_cache, int i) {
            held = make_uint4(fresh[i].x, fresh[i].y, fresh[i + 1].x, fresh[i + 1].y);
            *(uint4*)in_cache = held;
        };
        if (lane < 4)
            for (int half = 0; half < 2; half++)
                keep(some.keys[0][half], now->key + Sixteen::key_channel(half), 4 + 2 * half);
        if (lane % 4 == 0) keep(some.values[0], now->value + Sixteen::value_channel(), 8);
    } else
        qkv.collect<4>(fresh, place);

    // Each warp keeps a running softmax over its own keys.
    float peak = -1e30f, total = 0.0f, mixed[4][4] = {};
    for (int youngest = 16 * warp; youngest <= position; youngest += 16 * WARPS) {
        if (youngest >= 16 * WARPS) some = Sixteen(now, youngest, position);
        float scores[4], new_peak = peak;
        some.score(fresh, scores);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            bool exists = youngest + Sixteen::age_of(i) <= position;
            scores[i] = exists ? scores[i] * (0.125f * LOG2_E) : MINUS_INFINITY;
            new_peak = fmaxf(new_peak, scores[i]);
        }
        for (int distance = 1; distance < 4; distance *= 2)
            new_peak = fmaxf(new_peak, __shfl_xor_sync(ALL_LANES, new_peak, distance));
        float shrink = fast_exp2(peak - new_peak);
        total *= shrink, peak = new_peak;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            total += scores[i] = fast_exp2(scores[i] - peak);
            mixed[i][0] *= shrink, mixed[i][2] *= shrink;
        }
        some.mix(scores, mixed);
    }
    for (int distance = 1; distance < 4; distance *= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    Pack channels;
#pragma unroll
    for (int i = 0; i < PACK; i++) channels[i] = mixed[i / 2][i % 2 * 2];
    if (lane % 4 == 0) store_pack(&mixed_of[warp][Sixteen::value_channel()], channels);
    if (lane == 0) peak_of[warp] = peak, total_of[warp] = total;
    sync_workers();

    // The warps' softmaxes are joined, a channel a thread.
#pragma unroll 1
    for (int c = threadIdx.x; c < HEAD; c += THREADS) {
        float sum = total = 0.0f;
#pragma unroll
        for (int other = 0; other < WARPS; other++) peak = fmaxf(peak, peak_of[other]);
#pragma unroll
        for (int other = 0; other < WARPS; other++) {
            float share = fast_exp2(peak_of[other] - peak);
            sum += share * mixed_of[other][c], total += share * total_of[other];
        }
        out.post(head * HEAD + c, __fdividef(sum, total));
    }
    sync_workers();
}
