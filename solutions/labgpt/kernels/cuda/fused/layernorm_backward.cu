// Needs sm_80
// LayerNorm's backward pass, with its neighbours folded in: the residual's sum, and the dropout
// and bias of the branch that last wrote to the residual stream.
#include "../dropout.cuh"
#include "column_sums.cuh"

// d_stream becomes d_x, plus its old value if `keep`. d_branch is that through dropout (with no
// dropout it is not written), and its column sums are added to d_branch_bias unless that is null.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, PACKS <= 3 ? 3 : 1)
    layernorm_backward(const bf16* d_out, const bf16* x, const float2* statistics,
                       const float* gain, bf16* d_stream, bf16* d_branch, float* d_gain,
                       float* d_bias, float* d_branch_bias, const unsigned* key, int keep,
                       int rows) {
    Dropout dropout(key);
    Pack gain_sums[PACKS] = {}, bias_sums[PACKS] = {}, branch_sums[PACKS] = {};
    for (int row = row_from_end(rows); row >= 0; row -= gridDim.x * WARPS) {
        size_t start = size_t(row) * WIDTH;
        uint4 d_bits[PACKS], x_bits[PACKS], stream_bits[PACKS];  // packed, in half the registers
        for_my_packs([&](int p, int column) {
            d_bits[p] = load_bits(d_out + start + column);
            x_bits[p] = load_bits(x + start + column);
            stream_bits[p] = keep ? load_bits(d_stream + start + column) : uint4{};
        });
        float mean = statistics[row].x, scale = statistics[row].y;

        float d_mean = 0.0f, d_scale = 0.0f;
        for_my_packs([&](int p, int column) {
            Pack d = unpack(d_bits[p]), value = unpack(x_bits[p]), g = load_pack(gain + column);
            for (int i = 0; i < PACK; i++) {
                float normal = (value[i] - mean) * scale;
                gain_sums[p][i] += d[i] * normal;
                bias_sums[p][i] += d[i];
                d_mean += d[i] * g[i];
                d_scale += d[i] * g[i] * normal;
            }
        });
        d_mean = warp_sum(d_mean) * (1.0f / WIDTH);
        d_scale = warp_sum(d_scale) * (1.0f / WIDTH);

        for_my_packs([&](int p, int column) {
            Pack d = unpack(d_bits[p]), value = unpack(x_bits[p]), g = load_pack(gain + column);
            Pack sum = unpack(stream_bits[p]);
            for (int i = 0; i < PACK; i++)
                sum[i] += (d[i] * g[i] - d_mean - (value[i] - mean) * scale * d_scale) * scale;
            store_pack(d_stream + start + column, sum);
            sum = dropout(sum, start + column);
            if (Dropout::ON) store_pack(d_branch + start + column, sum);
            for (int i = 0; i < PACK; i++) branch_sums[p][i] += sum[i];
        });
    }
    add_columns(d_gain, gain_sums);
    add_columns(d_bias, bias_sums);
    if (d_branch_bias) add_columns(d_branch_bias, branch_sums);
}
