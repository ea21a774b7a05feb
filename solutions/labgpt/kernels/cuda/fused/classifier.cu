// Needs sm_80
// Cross-entropy with no pass over the logits, which are the largest tensor of all.
//
// Softmax subtracts a row's maximum, which is not known until the row is finished. But any number
// near enough will do, and the target's logit takes one dot product. So the product that would
// store logits stores *odds*, exp(logit - the target's logit), and adds them up (tensor/odds.cuh).
// The loss is log(total), and the gradient is (odds - total at the target) / total. That division
// is the same along a row, so it can be done on the narrow side of the two backward products.
//
// In each kernel here a warp takes one row.
#include "row.cuh"

// A loss of 55. Up to here neither odds times a weight nor x / total leaves the range of bf16.
constexpr float MOST_ODDS = 1e24f;

__device__ inline int my_row() { return blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP; }

__device__ inline float logit(const bf16* x, const bf16* table, int row, int token) {
    float sum = 0.0f;
    for_my_packs([&](int, int column) {
        Pack a = load_pack(x + size_t(row) * WIDTH + column);
        Pack b = load_pack(table + size_t(token) * WIDTH + column);
        for (int i = 0; i < PACK; i++) sum += a[i] * b[i];
    });
    return warp_sum(sum);
}

extern "C" __global__ void find_target_logits(const bf16* x, const bf16* table, const int* targets,
                                              float* target_logits, int rows) {
    int row = my_row();
    if (row >= rows) return;
    float found = logit(x, table, row, targets[row]);
    if (threadIdx.x % WARP == 0) target_logits[row] = found;
}

// Afterwards odds / total is the gradient of each row's loss. `subtotals` is (parts, rows).
extern "C" __global__ void settle_odds(const bf16* x, const bf16* table, const int* targets,
                                       const float* target_logits, const float* subtotals,
                                       bf16* odds, float* totals, float* losses, int rows,
                                       int parts, int vocabulary, int columns) {
    int row = my_row(), lane = threadIdx.x % WARP;
    if (row >= rows) return;
    odds += size_t(row) * columns;
    float total = 0.0f, shift = target_logits[row];
    for (int part = lane; part < parts; part += WARP) total += subtotals[size_t(part) * rows + row];
    total = warp_sum(total);

    // The target was nowhere near the maximum. That is rare enough to start again, slowly.
    if (total > MOST_ODDS) {
        for (int token = 0; token < vocabulary; token++)
            shift = fmaxf(shift, logit(x, table, row, token));
        total = 0.0f;
        for (int token = 0; token < vocabulary; token++) {
            float value = expf(logit(x, table, row, token) - shift);
            if (lane == 0) odds[token] = bf16(pack_pair(value, 0.0f));
            total += value;
        }
    }
    if (lane != 0) return;
    if (total < 1.0f) total = 1.0f;  // the tensor cores round the target's logit a little differently
    float loss = logf(total) + (shift - target_logits[row]);
    losses[row] = loss, totals[row] = total;
    odds[targets[row]] = bf16(pack_pair(expm1f(-loss) * total, 0.0f));
}

extern "C" __global__ void divide_by_totals(const bf16* x, const float* totals, float scale,
                                            bf16* divided, float* factors, int rows) {
    int row = my_row();
    if (row >= rows) return;
    float factor = scale / totals[row];
    if (threadIdx.x % WARP == 0) factors[row] = factor;
    for_my_packs([&](int, int column) {
        Pack values = load_pack(x + size_t(row) * WIDTH + column);
        for (int i = 0; i < PACK; i++) values[i] *= factor;
        store_pack(divided + size_t(row) * WIDTH + column, values);
    });
}
