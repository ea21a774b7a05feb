// Who multiplies what. Every worker works out its own list of jobs: a tile, and some steps of K.
#pragma once

constexpr int ENDING_STEPS = 6;  // about how many take as long as adding a tile to the output

// Workers take whole tiles while there are enough to go round. If SPLIT, they then share the K of
// the tiles that are left, so that all finish together. Take 36 tiles and 66 workers: 36 workers
// do a little over half of a tile each, and the other 30 deal out the rests in the same way.
// Neighbours thus stay at the same k, where they share their operands through L2.
template <bool SPLIT>
struct Jobs {
    int tiles, all_steps, workers, rank;
    int first_tile = 0, steps_taken = 0;
    int tile, first_step, steps;

    // Is there another whole tile for this worker?
    __device__ bool more() const { return rank < tiles; }

    __device__ bool next() {
        while (SPLIT && 0 < tiles && tiles < workers) {
            int shares = workers / tiles, spare = workers % tiles, left = all_steps - steps_taken;
            int quota = (tiles * (left + ENDING_STEPS) - spare * ENDING_STEPS) / workers + 1;
            int shared_out = shares * quota + ENDING_STEPS < left && spare ? shares * quota : left;
            if (int share = rank / tiles; share < shares) {
                tile = first_tile + rank % tiles, tiles = 0;
                first_step = steps_taken + shared_out * share / shares;
                steps = steps_taken + shared_out * (share + 1) / shares - first_step;
                return steps > 0;
            }
            if (shared_out == left) return false;
            rank -= shares * tiles, workers = spare, steps_taken += shared_out;
        }
        if (!more()) return false;
        tile = first_tile + rank, first_step = steps_taken, steps = all_steps - steps_taken;
        first_tile += workers, tiles -= workers;
        return true;
    }
};
