from functools import partial

import numpy as np
import pytest

from fused.bf16_cases import both_paths, large
from fused.test_model import BF16, LARGER, SMALL
from gpulab import LabError
from labgpt.model.config import Config
from labgpt.model.fused.crates import Linear, with_norm_folded_in
from labgpt.model.fused.model import FusedGPT
from labgpt.noise import gumbel
from model import contract, oracle


def of_heads(heads, layers=2):
    return Config(vocab_size=45, context=40, layers=layers, heads=heads, width=64 * heads)


@pytest.mark.gpu
@both_paths
def test_cached_logits_are_the_uncached_ones(hopper):
    contract.check_next_logits(partial(FusedGPT, hopper=hopper), LARGER, BF16)


# A warp for each head, for every second head, and one warp for all; and idle blocks on a GPU.
@both_paths
@pytest.mark.parametrize("config", [of_heads(2, 1), *(large(of_heads(h)) for h in (1, 16, 17, 20))])
def test_logits_after_more_keys_than_a_warp_holds(config, hopper):
    weights, (tokens, _) = oracle.random_weights(config), oracle.random_batch(config, 1, 37)
    model, expected = FusedGPT(config, weights, hopper), oracle.logits(config, weights, tokens)[0]
    for length in (36, 37):  # the second reads what the first put in the cache
        found = {"logits": model.next_logits(tokens[0, :length])}
        oracle.assert_close(found, {"logits": expected[length - 1]}, BF16)


@both_paths
@pytest.mark.parametrize("config, prompt, count", [(SMALL, 2, 2), large(LARGER, 120, 60)])
def test_generation_is_gumbel_sampling(config, prompt, count, hopper):
    weights = oracle.random_weights(config)
    tokens = oracle.random_batch(config, 1, prompt)[0][0]
    keys = list(range(100, 100 + count))
    chosen = FusedGPT(config, weights, hopper).generate(tokens, count, 0.7, keys)
    logits = oracle.logits(config, weights, np.append(tokens, chosen)[None])[0, prompt - 1 : -1]
    for token, row, key in zip(chosen, logits, keys, strict=True):
        scores = row + 0.7 * gumbel(config.vocab_size, key)
        assert scores[token] > scores.max() - BF16 * np.abs(row).max()


@pytest.mark.gpu
@both_paths
def test_every_launch_writes_the_same_text(hopper):
    """A letter read too early or too late would show as a difference."""
    model = FusedGPT(LARGER, oracle.random_weights(LARGER), hopper)
    texts = {tuple(model.generate(np.array([1]), 200, 1.0, range(200))) for _ in range(50)}
    assert len(texts) == 1


def test_generation_stays_inside_the_context():
    model = FusedGPT(SMALL, oracle.random_weights(SMALL), hopper=False)
    with pytest.raises(LabError, match="context of 5"):
        model.generate(np.zeros(4, int), 3, 1.0, [0] * 3)


def test_a_folded_norm_leaves_only_the_division():
    rng = np.random.default_rng(0)
    matrix, biases, (gain, shift, x) = (rng.normal(1, 1, size) for size in [(5, 7), 5, (3, 7)])
    folded = with_norm_folded_in(Linear(matrix, biases), gain, shift)
    expected = matrix @ ((x - x.mean()) / x.std() * gain + shift) + biases
    np.testing.assert_allclose(folded.matrix @ x / x.std() + folded.biases, expected)
