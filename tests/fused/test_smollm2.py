"""SmolLM2's real weights in bf16. A few of its activations are thousands of times the rest."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import gpulab
from fused.bf16_cases import both_paths_simulated
from labgpt.model.fused import decoder
from labgpt.model.fused.model import FusedGPT
from labgpt.serving import Engine, Request
from training.llamas import SMOLLM2, load_smollm2, transformers

pytestmark = pytest.mark.slow

TEXT = (
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    "The capital of France is Paris. It lies on the river"
)


class Case:
    """All 30 layers, but only the likeliest tokens, to spare the simulator the rest."""

    def __init__(self, saved):
        ids = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(TEXT).input_ids
        exact, rounded = (_their_logits(ids, dtype) for dtype in (torch.float32, torch.bfloat16))
        kept = np.union1d(ids, np.argsort(exact)[:, -40:])
        self.ids, self.exact, self.rounded = (
            kept.searchsorted(ids),
            exact[:, kept],
            rounded[:, kept],
        )
        self.config = replace(saved.config, vocab_size=len(kept), context=64)
        self.weights = saved.weights | {"wte.weight": saved.weights["wte.weight"][kept]}

    def check(self, logits):
        """The last rows' logits stray from fp32's about as little as transformers' do in bf16."""
        expected, rounded = self.exact[-len(logits) :], self.rounded[-len(logits) :]
        ours, theirs = _error(logits, expected), _error(rounded, expected)
        print(f"Relative error: ours {ours:.2%}, and transformers' in bf16 {theirs:.2%}")
        assert ours < 1.5 * theirs
        assert logits[-1].argmax() == expected[-1].argmax()


def _their_logits(ids, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=dtype)
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def _error(logits, expected):
    """Standard deviations along a row, since softmax ignores a shift of the whole row."""
    return np.linalg.norm((logits - expected).std(axis=1)) / np.linalg.norm(expected.std(axis=1))


@pytest.fixture(scope="module")
def case():
    return Case(load_smollm2())


@both_paths_simulated
def test_a_prompt(case, hopper):
    case.check(FusedGPT(case.config, case.weights, hopper).logits(case.ids[None])[0])


@both_paths_simulated
def test_one_token_after_a_cached_prompt(case, hopper, monkeypatch):
    if not gpulab.gpu():  # on two SMs, a thread's share is so long that it would count as endless
        monkeypatch.setattr(decoder, "multiprocessors", lambda: 16)
    case.check(FusedGPT(case.config, case.weights, hopper).next_logits(case.ids)[None])


def test_a_prompt_over_the_paged_cache(case):
    engine = Engine(FusedGPT(case.config, case.weights, False), 64, 1, 64)
    engine.submit(Request(case.ids.tolist(), 1))
    list(engine.run())
    case.check(engine.backend.last_logits()[:1])
