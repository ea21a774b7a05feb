"""Greedy decoding at SmolLM2-135M's shape in bf16, for one sequence and for a batch."""

import time
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

import gpulab
from labgpt.benchmarks.decode import TOLERANCE
from labgpt.benchmarks.decode_llama_peer import CACHE_LENGTH, LlamaPeer
from labgpt.benchmarks.decode_peer import NAME
from labgpt.benchmarks.report import Row
from labgpt.benchmarks.torch_tools import tensor_core_paths, with_torch
from labgpt.benchmarks.train import LLAMA
from labgpt.model.config import initial_weights
from labgpt.model.fused.model import FusedGPT
from labgpt.model.interface import Sampling
from labgpt.model.torch_llama import Llama
from labgpt.model.torch_modules import to_tensors
from labgpt.serving import Engine, Request
from labgpt.serving.cuda_backend import CudaBackend

BATCH, PROMPT, COUNT = 64, 96, 64  # so the context is 128 on average
GREEDY = Sampling(0.0)


@torch.no_grad()
def rows() -> list[Row]:
    """The prompts are already in the cache. Each result is checked by its logits."""
    weights, hopper = initial_weights(LLAMA), next(iter(tensor_core_paths().values()))
    model = FusedGPT(LLAMA, weights, hopper)
    with torch.device("cuda"):
        module = Llama(LLAMA).eval()
    module.load_state_dict(to_tensors(weights))
    in_bf16, found = deepcopy(module).bfloat16(), []
    for batch, time_ours in ((1, _time_one), (BATCH, _time_batch)):
        prompts = np.random.default_rng(0).integers(LLAMA.vocab_size, size=(batch, PROMPT))
        note = f"batch {batch}; {COUNT} tokens after {PROMPT}"
        for timing in (_time_peer(in_bf16, module, prompts), time_ours(model, module, prompts)):
            rate = f"{batch * COUNT / timing.median:,.0f} tokens/s"
            found.append(Row(timing.name, timing, rate, note))
    return found


def _fp32_logits(module: Llama, tokens: np.ndarray) -> np.ndarray:
    features = module.features(torch.tensor(tokens, device=module.wte.weight.device))[:, -1]
    return np.asarray((features @ module.head_weight().T).cpu())


def _time_peer(in_bf16: Llama, module: Llama, prompts: np.ndarray) -> gpulab.Timing:
    start = time.perf_counter()
    peer = LlamaPeer(in_bf16, LLAMA, prompts)
    compiling = time.perf_counter() - start
    peer.generate(1)
    tokens = np.column_stack([prompts, peer.tokens.cpu().numpy()])
    timing = gpulab.bench(
        lambda: peer.generate(COUNT),
        expected=_fp32_logits(module, tokens),
        result=lambda: peer.generate(2).float(),
        tolerance=TOLERANCE,
        name=NAME,
        events=True,
    )
    return replace(timing, first_call=compiling)


def _time_one(model: FusedGPT, module: Llama, prompts: np.ndarray) -> gpulab.Timing:
    start = time.perf_counter()
    tokens = np.append(prompts[0], model.generate(prompts[0], range(COUNT), GREEDY)[:-1])
    compiling = time.perf_counter() - start
    timing = gpulab.bench(
        lambda: model.generate(prompts[0], range(COUNT), GREEDY),
        expected=_fp32_logits(module, tokens[None])[0],
        result=lambda: model.next_logits(tokens),
        tolerance=TOLERANCE,
        name="ours, one launch",
        events=True,
    )
    return replace(timing, first_call=compiling)


def _time_batch(model: FusedGPT, module: Llama, prompts: np.ndarray) -> gpulab.Timing:
    """By the host's clock, with the scheduler's work, and with every token brought back."""
    start, decoding = time.perf_counter(), []
    engine = Engine(model, BATCH * CACHE_LENGTH, BATCH, step_rows=prompts.size)
    assert isinstance(engine.backend, CudaBackend)

    def write() -> list[list[int]]:
        requests = [engine.submit(Request(p, 1 + COUNT, GREEDY)) for p in prompts.tolist()]
        engine.step()  # the whole prefill
        gpulab.synchronize()
        prefilled = time.perf_counter()
        finished = list(engine.run())
        decoding.append(time.perf_counter() - prefilled)
        return [request.output[:-1] for request in requests if request in finished]

    tokens = np.column_stack([prompts, write()])
    compiling = time.perf_counter() - start
    timing = gpulab.bench(
        write,
        expected=_fp32_logits(module, tokens),
        result=engine.backend.last_logits,
        tolerance=TOLERANCE,
        name="ours, paged, a graph a step",
        on_gpu=True,
        runs=31,  # the host is nearly as busy as the GPU, and its speed varies more
    )
    return replace(timing, runs=tuple(decoding[-len(timing.runs) :]), first_call=compiling)


BENCHMARKS = {"decode-llama": with_torch(rows)}
