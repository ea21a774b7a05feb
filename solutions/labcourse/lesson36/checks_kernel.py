"""The paged-attention kernel."""

from typing import Any

import numpy as np

from gpulab.exercises.kernel import KernelExercise, Random
from gpulab.exercises.kernel_budgets import Reads, Sectors
from gpulab.exercises.kernel_cases import Arrays, Launch, unwritten
from gpulab.exercises.kernel_kit import BusyWarps, blocks_for, floats, lessons_own
from labcourse.common import layer_oracles as exact

PAGE, HEAD = 16, 64
FAR_PAGE = 2**23  # 32 GiB into a cache of one KV head


def _launch(
    rng: Random, lengths: list[int], kv_heads: int, group: int, extreme: bool = False
) -> Launch:
    """Pages are shuffled, and whatever lies beyond a sequence's length is poison.

    With `extreme`, heads' scores lie near 100 or -100, and one key's is 200 away from the rest.
    """
    needed = [blocks_for(length, PAGE) for length in lengths]
    unused = rng.permutation(sum(needed)).tolist()
    cache = unwritten((2, len(unused), kv_heads, PAGE, HEAD))
    tables = np.full((len(lengths), max(needed) + 1), -1, np.int32)
    queries = floats(rng, len(lengths), kv_heads * group, HEAD)
    for i, length in enumerate(lengths):
        tables[i, : needed[i]] = sorted((unused.pop() for _ in range(needed[i])), reverse=True)
        pages, offsets = tables[i, np.arange(length) // PAGE], np.arange(length) % PAGE
        rows = floats(rng, length, 2, kv_heads, HEAD)
        if extreme:
            queries[i, :, 0], rows[:, 0, :, 0] = np.resize([800, -800], kv_heads * group), 1
            rows[-(i % 2), 0, :, 0] = 3
        cache[:, pages, :, offsets] = rows
    return Launch(
        (kv_heads, len(lengths)),
        32 * group,
        out=unwritten(queries.shape),
        queries=queries,
        keys=cache[0].copy(),
        values=cache[1].copy(),
        tables=tables,
        lengths=np.array(lengths, np.int32),
        table_size=np.int32(tables.shape[1]),
    )


def _far_launch(rng: Random) -> Launch:
    """Its pages lie beyond the reach of a 32-bit offset."""
    launch = _launch(rng, [2, 17], 1, 2)
    tables = launch.arguments["tables"]
    tables[tables >= 0] += FAR_PAGE
    return launch.starting_at(keys=FAR_PAGE, values=FAR_PAGE)


def _oracle(queries: Any, keys: Any, values: Any, tables: Any, lengths: Any, **_: Any) -> Arrays:
    out, kv_heads = [], keys.shape[1]
    for query, table, length in zip(queries, tables, lengths, strict=True):
        pages = table[table >= 0] % FAR_PAGE
        k, v = (np.concatenate(x[pages], axis=1)[:, :length] for x in (keys, values))
        scores = query.reshape(kv_heads, -1, HEAD).astype(float) @ k.swapaxes(1, 2) / 8
        out.append(exact.softmax(scores) @ v)
    return {"out": np.reshape(out, queries.shape)}


PAGED_ATTENTION = KernelExercise(
    name="cuda.paged_attention",
    hints=(
        "The outer loop is over the entries of this sequence's row of `tables`. Counted in "
        "`float2`s, row `s` of a page starts at `((page * kv_heads + kv_head) * PAGE + s) * WARP`.",
        "For each page, the warps take its rows in turn to fill shared memory. Then *every* warp "
        "folds in *all* of those rows, for its own query. Each half needs a barrier after it.",
        "A score is a `warp_sum` over 8, folded in as in lesson 25's `attend_cached`. The last "
        "page may have fewer than `PAGE` rows, and the rest may hold NaN.",
    ),
    cases=lambda rng: [
        _launch(rng, [1], 1, 1),
        _launch(rng, [3], 2, 2),
        _launch(rng, [17, 16], 1, 2, extreme=True),
        _launch(rng, [2, 33 + int(rng.integers(4)), 5], 2, 3),
        _far_launch(rng),
        _launch(rng, [2], 1, 32),
    ],
    oracle=_oracle,
    reference=lessons_own("36", "cuda.paged_attention"),
    mistakes={
        "A sequence's pages are not in order: look each one up in its table.": (
            "tables[sequence * table_size + entry]",
            "entry",
        ),
        "The last page may be only partly filled.": ("min(left, PAGE)", "PAGE"),
        "Scale the scores by 1 / sqrt(64).": (") / 8;", ");"),
        "A fast warp may overwrite a page that a slow one is reading.": (
            "__syncthreads();  // before",
            "//",
        ),
    },
    budgets=(
        *(
            Reads(name, advice="Fetch each row once for the whole group, into shared memory.")
            for name in ("keys", "values")
        ),
        Sectors("keys", 16, advice="Neighbouring lanes should read neighbouring channels."),
        BusyWarps("keys", advice="Share the copying among all the warps of the block."),
    ),
    budget_case=lambda rng: _launch(rng, [16], 1, 4),
    full_size=lambda rng: _launch(rng, [256] * 256, 3, 3),
)
