// Needs sm_80
// Generation in one launch: every layer of every token, and the sampling in between.
// A layer is five stages, and each waits at a mailbox for the vector that the one before made.
// No letter is overwritten unread, for the next one depends on the results of all its readers.
#include "../noise.cuh"
#include "attend.cuh"
#include "election.cuh"
#include "matvec.cuh"

#ifndef VOCABULARY
#define VOCABULARY 50257
#endif

constexpr int C = WIDTH;

// The biases and the mailboxes, as decoder.py lays them out.
struct Layer {
    Linear<3 * C, 1, true> qkv;
    Linear<C, 1, false> project;
    Linear<4 * C, 1, true> expand;
    Linear<C, 4, false> contract;
};
typedef Linear<VOCABULARY, 1, true> Classifier;
struct Letters {
    Letter stream[C], qkv[3 * C], attended[C], halfway[C], hidden[4 * C];
};

__device__ inline float gumbel(unsigned key, int token) {
    return -logf(-logf(((random_bits(key, token) >> 9) + 0.5f) / (1 << 23)));
}

// Feeds `token` in at `position`, and then `steps - 1` tokens of its own choosing. `ballots` is
// (steps, BLOCKS), and each row's greatest names a choice. It and `letters` start as zeros.
extern "C" __global__ void __launch_bounds__(THREADS + HOPPER * WARP, 1)
    decode(const bf16* token_table, const float* position_table, Crate* crates,
           const int* first_crates, const Layer* layers, const Classifier* classifier,
           Cached* caches, float* logits, Letters* letters, Ballot* ballots, const unsigned* keys,
           float temperature, int token, int position, int steps, int depth, int context) {
    extern __shared__ __align__(128) Crate ring[];
    int first = first_crates[blockIdx.x];
    Conveyor weights(crates + first, first_crates[blockIdx.x + 1] - first, steps, ring);
    if (threadIdx.x >= THREADS) return;

    // The residual stream stays in fp32, each channel with the block that adds to it.
    typedef decltype(Layer::project) Adder;
    __shared__ float residual[Adder::PER_BLOCK];
    auto own = [&](int c) -> float& { return residual[c - Adder::first()]; };
    Mailbox stream{letters->stream, 0};

    for (int step = 0; step < steps; step++, position++) {
        stream.stamp++;
#pragma unroll 1
        for (int c = Adder::first() + threadIdx.x; c < Adder::end(); c += THREADS) {
            float meaning = to_float(token_table[size_t(token) * C + c]);
            stream.post(c, own(c) = meaning + position_table[position * C + c]);
        }
        for (int number = 0; number < depth; number++) {
            const Layer& layer = layers[number];
            Mailbox qkv{letters->qkv, stream.stamp}, attended{letters->attended, stream.stamp};
            Mailbox halfway{letters->halfway, stream.stamp}, hidden{letters->hidden, stream.stamp};

            layer.qkv.apply(weights, stream, [&](int c, float value) { qkv.post(c, value); });
            // The last blocks have the fewest rows, so they take the heads.
#pragma unroll 1
            for (int head = BLOCKS - 1 - blockIdx.x; head < C / HEAD; head += BLOCKS)
                attend(caches + size_t(number) * context, head, position, qkv, attended);
            layer.project.apply(weights, attended, [&](int c, float value) {
                halfway.post(c, own(c) += value);
            });

            // region mlp
            layer.expand.apply(weights, halfway, [&](int c, float value) {
                float slope;
                hidden.post(c, gelu(value, slope));
            });
            stream.stamp++;
            layer.contract.apply(weights, hidden, [&](int c, float value) {
                stream.post(c, own(c) += value);
            });
            // endregion
        }

        // The highest of logit + temperature * Gumbel noise is a fair draw, and needs no softmax.
        unsigned key = keys[step];
        Ballot best = 0;
        classifier->apply(weights, stream, [&](int candidate, float logit) {
            logits[candidate] = logit;
            best = max(best, ballot(logit + temperature * gumbel(key, candidate), candidate));
        });
        token = elect(best, ballots + step * BLOCKS);
    }
}
