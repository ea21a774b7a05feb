"""Every fused path on a small, ragged model, as a program for compute-sanitizer to watch."""

import sys
from dataclasses import replace

import numpy as np

from labgpt.model import AdamW, Config, initial_weights
from labgpt.model.fused.model import FusedGPT
from labgpt.model.interface import Sampling
from labgpt.serving import Engine, Request

GPT2 = Config(203, 512, layers=1, heads=2, width=128, dropout=0.1)
LLAMA = Config(203, 512, layers=1, heads=2, width=128, family="llama", kv_heads=1, mlp_width=200)
CONFIGS = {
    "gpt2": GPT2,
    "heads-of-32": replace(GPT2, heads=4),
    "llama": LLAMA,
    "heads-of-128": replace(LLAMA, width=256),
}
TOKENS = 450  # enough that every ring of stages wraps round, and the decoder splits its cache


def main(config, hopper):
    model = FusedGPT(config, initial_weights(config), hopper)
    model.backward(*np.random.default_rng(0).integers(config.vocab_size, size=(2, 1, TOKENS)))
    model.update(AdamW(1, 1e-4))
    model.generate(np.arange(TOKENS) % config.vocab_size, [1, 2], Sampling(1.0, 5, 0.9))
    engine = Engine(model, 256, 2, 32)
    for length in (3, 40):
        engine.submit(Request(list(range(length)), 2))
    print(len(list(engine.run())), "requests were served.")


if __name__ == "__main__":
    main(CONFIGS[sys.argv[1]], sys.argv[2] == "True")
