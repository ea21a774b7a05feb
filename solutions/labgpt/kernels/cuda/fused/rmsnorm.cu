// Needs sm_80
// RMSNorm, forward and backward, with a row in a warp's registers. Nothing is saved between them,
// since the backward pass reads the row anyway.
#include "../dropout.cuh"
#include "column_sums.cuh"

__device__ inline float inverse_rms(float lanes_squares, float epsilon) {
    return rsqrtf(warp_sum(lanes_squares) * (1.0f / WIDTH) + epsilon);
}

extern "C" __global__ void rmsnorm(const bf16* x, const float* gain, bf16* out, float epsilon,
                                   int rows) {
    int row = row_from_end(rows);
    if (row < 0) return;
    uint4 bits[PACKS];
    for_my_packs([&](int p, int column) { bits[p] = load_bits(x + size_t(row) * WIDTH + column); });
    float squares = 0.0f;
    for_my_packs([&](int p, int) {
        Pack value = unpack(bits[p]);
        for (int i = 0; i < PACK; i++) squares += value[i] * value[i];
    });
    float scale = inverse_rms(squares, epsilon);
    for_my_packs([&](int p, int column) {
        Pack value = unpack(bits[p]), g = load_pack(gain + column);
        for (int i = 0; i < PACK; i++) value[i] *= scale * g[i];
        store_pack(out + size_t(row) * WIDTH + column, value);
    });
}

// d_stream becomes d_x, plus its old value if `keep`. With dropout, d_branch is that through it.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, PACKS <= 3 ? 4 : PACKS == 4 ? 3 : 1)
    rmsnorm_backward(const bf16* d_out, const bf16* x, const float* gain, bf16* d_stream,
                     bf16* d_branch, float* d_gain, const unsigned* key, float epsilon, int keep,
                     int rows) {
    Dropout dropout(key);
    Pack gain_sums[PACKS] = {};
    for (int row = row_from_end(rows); row >= 0; row -= gridDim.x * WARPS) {
        size_t start = size_t(row) * WIDTH;
        uint4 d_bits[PACKS], x_bits[PACKS], stream_bits[PACKS];
        for_my_packs([&](int p, int column) {
            d_bits[p] = load_bits(d_out + start + column);
            x_bits[p] = load_bits(x + start + column);
            stream_bits[p] = keep ? load_bits(d_stream + start + column) : uint4{};
        });
        float squares = 0.0f, along_x = 0.0f;
        for_my_packs([&](int p, int column) {
            Pack d = unpack(d_bits[p]), value = unpack(x_bits[p]), g = load_pack(gain + column);
            for (int i = 0; i < PACK; i++)
                squares += value[i] * value[i], along_x += d[i] * g[i] * value[i];
        });
        float scale = inverse_rms(squares, epsilon);
        along_x = warp_sum(along_x) * (scale * scale / WIDTH);

        for_my_packs([&](int p, int column) {
            Pack d = unpack(d_bits[p]), value = unpack(x_bits[p]), g = load_pack(gain + column);
            Pack sum = unpack(stream_bits[p]);
            for (int i = 0; i < PACK; i++) {
                gain_sums[p][i] += d[i] * value[i] * scale;
                sum[i] += (d[i] * g[i] - value[i] * along_x) * scale;
            }
            store_pack(d_stream + start + column, sum);
            if (Dropout::ON) store_pack(d_branch + start + column, dropout(sum, start + column));
        });
    }
    add_columns(d_gain, gain_sums);
}
