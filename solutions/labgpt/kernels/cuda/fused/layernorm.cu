// Needs sm_80
// LayerNorm that reads its row once: mean, variance and output all come from registers.
#include "row.cuh"

extern "C" __global__ void layernorm(const bf16* x, const float* gain, const float* bias,
                                     bf16* out, float2* statistics, int rows) {
    int row = row_from_end(rows);
    if (row < 0) return;
    Pack values[PACKS];
    for_my_packs([&](int p, int column) {
        values[p] = load_pack(x + size_t(row) * WIDTH + column);
    });
    float2 found = row_statistics(values);
    float mean = found.x, scale = found.y;
    if (threadIdx.x % WARP == 0) statistics[row] = found;
    for_my_packs([&](int p, int column) {
        Pack g = load_pack(gain + column), b = load_pack(bias + column);
        for (int i = 0; i < PACK; i++) b[i] += (values[p][i] - mean) * scale * g[i];
        store_pack(out + size_t(row) * WIDTH + column, b);
    });
}
