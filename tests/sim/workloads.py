"""Small jobs that, between them, launch every kernel of labgpt that the simulator can run.

Each runs on the GPU if there is one. It returns its results, and the tolerance that they deserve.
"""

import dataclasses
from functools import partial

import numpy as np

from gpulab.cuda.memory import memory_for
from labgpt.adamw import AdamW
from labgpt.kernels.bf16 import from_bf16, to_bf16
from labgpt.kernels.contracts import CONTRACTS
from labgpt.kernels.cuda.persistent.mlp import MlpWeights, train_mlp
from labgpt.kernels.cuda.tensor.matmul import matmul_wmma
from labgpt.kernels.cuda_table import RUNGS, llama_table, rung
from labgpt.kernels.launcher import Launch, launcher
from labgpt.kernels.llama_contracts import LLAMA_CONTRACTS
from labgpt.kernels.numba import matmul
from labgpt.kernels.operations import operations
from labgpt.model.config import Config
from labgpt.model.fused.model import FusedGPT
from labgpt.serving import Engine, Request
from labgpt.tokenizer.gpu import training
from labgpt.tokenizer.gpu.device import Sizes
from labgpt.tokenizer.gpu.encoding import Encoder
from labgpt.tokenizer.interface import Text, Vocabulary
from model import oracle
from tokenizer.levels import module, unwatched

BF16_TOLERANCE = 2**-6  # a value that is rounded the other way moves by one part in 128
SMALL = Config(vocab_size=11, context=5, layers=1, heads=1, width=64, dropout=0.25)
LLAMA = dataclasses.replace(SMALL, family="llama", heads=2, kv_heads=1, mlp_width=21)
TEXT = Text(b"cdcdef aaaaaaa cdef efcd aaaa cdef ghgh ijkl aaaaaaaaaaaa kl", np.array([3, 27]))


def outputs(name, operation, level):
    contract, memory = (CONTRACTS | LLAMA_CONTRACTS)[name], memory_for(level)
    given = contract.example(contract.work.cases[1], np.random.default_rng(0))
    arguments = [memory.upload(a) if isinstance(a, np.ndarray) else a for a in given]
    operation(*arguments)
    return [memory.read(a) for a in arguments if np.ndim(a) or hasattr(a, "copy_to_host")]


def fp32_operations(level):
    table = operations(level)[0]
    return {name: outputs(name, getattr(table, name), level) for name in CONTRACTS}, None


def llama_operations():
    return {name: outputs(name, each, "cuda") for name, each in llama_table().items()}, None


def cuda_matmuls():
    return {name: outputs("matmul", rung(name), "cuda") for name in RUNGS}, None


def numba_matmuls():
    launches = [
        ("matmul", Launch(matmul.matmul_naive)),
        ("matmul", Launch(matmul.matmul_tiled)),
        ("matmul", Launch(matmul.matmul_squares, (16, 16), (32, 32))),
        ("batched_matmul_bt", Launch(matmul.attention_scores, (32, 32), (32, 32))),
    ]
    return [outputs(name, launcher(CONTRACTS[name], x), "numba") for name, x in launches], None


def wmma():
    memory, rng = memory_for("cuda"), np.random.default_rng(0)
    shapes = [(131, 40), (40, 24), (131, 24)]
    a, b, out = (memory.upload(to_bf16(rng.standard_normal(shape))) for shape in shapes)
    matmul_wmma(a, b, out)
    return from_bf16(memory.read(out)), BF16_TOLERANCE


def fused_step(config=SMALL):
    model = FusedGPT(config, oracle.random_weights(config), hopper=False)
    logits = model.next_logits(np.array([3, 1]))
    loss = model.backward(*oracle.random_batch(config, 2, 3), key=7)
    sizes = {name: np.linalg.norm(gradient) for name, gradient in model.gradients().items()}
    return (logits, loss, sizes, model.update(AdamW(1, learning_rate=0.05))), BF16_TOLERANCE


def llama_step():
    return fused_step(LLAMA)


def paged_step():
    engine = Engine(FusedGPT(LLAMA, oracle.random_weights(LLAMA), hopper=False), cache_tokens=16)
    engine.submit(Request([3, 1], 1))
    list(engine.run())
    return engine.backend.last_logits()[0], BF16_TOLERANCE


def mlp():
    memory, rng = memory_for("cuda"), np.random.default_rng(0)
    shapes = [(8, 20), (8,), (8, 3), (3,), (2, 12, 20)]
    *weights, inputs = (memory.upload(rng.standard_normal(shape, np.float32)) for shape in shapes)
    labels = memory.upload(rng.integers(3, size=(2, 12), dtype=np.int32))
    losses = train_mlp(MlpWeights(*weights), inputs, labels, 0.05, 2)
    return [memory.read(array) for array in (losses, *weights)], None


def tokenizer(level):
    sizes = Sizes(chunk_bytes=1 << 20, bucket_bits=5, first_slot_bits=5, longest_word=8)
    device = dataclasses.replace(module(level).device(512), sizes=sizes)
    plain = training.train(device, TEXT, 3, "none", "first", unwatched)
    merges = training.train(device, TEXT, 4, "gpt4", "bytes", unwatched)
    values = device.memory.upload(np.arange(5_001, dtype=np.int32))
    offsets = device.memory.read(device.exclusive_sum(values))
    if level == "numba":  # it has a kernel for clearing, which it otherwise uses only on a GPU
        device.kernels["clear"](1, 256, values, 77)
    ids = Encoder(device, Vocabulary(merges, "gpt2"))(TEXT)
    return (plain, merges, ids, offsets, device.memory.read(values)), 0


WORKLOADS = {job.__name__: job for job in (cuda_matmuls, numba_matmuls, wmma, fused_step, mlp)}
WORKLOADS |= {job.__name__: job for job in (llama_operations, llama_step, paged_step)}
WORKLOADS |= {
    f"{job.__name__}_{level}": partial(job, level)
    for job in (fp32_operations, tokenizer)
    for level in ("cuda", "numba")
}
