"""The benchmarks behind `labgpt bench`. Each checks its result, and times its peers beside it."""

from importlib import import_module

from gpulab import LabError
from gpulab.device import why_no_gpu
from labgpt.benchmarks.report import Row

# The module whose BENCHMARKS holds each. They load late, since some bring in torch or CuPy.
_ANYWHERE = {"ladder": "ladder"} | dict.fromkeys(
    ("bpe-train", "bpe-train-split", "bpe-encode", "bpe-scaling"), "bpe"
)
_GPU_ONLY = {
    "train": "train",
    "learner": "learner",
    "train-small": "train",
    "train-head-128": "train",
    "train-llama": "train",
    "train-llama-wide": "train",
    "attention": "attention",
    "attention-shapes": "attention",
    "matmul": "matmul",
    "matmul-shapes": "matmul",
    "decode": "decode",
    "decode-llama": "decode_llama",
    "sample": "decode",
    "first-token": "decode",
    "mlp": "mlp",
    "kernels": "kernels",
}
NAMES = (*_ANYWHERE, *_GPU_ONLY)


def why_unavailable(name: str) -> str | None:
    if name not in NAMES:
        return f"There is no benchmark {name!r}: choose from {', '.join(NAMES)}."
    if name in _GPU_ONLY and (reason := why_no_gpu()):
        return (
            f"The {name} benchmark needs an NVIDIA GPU, but {reason}: "
            f"choose from {', '.join(_ANYWHERE)}, or add --recorded."
        )
    return None


def run(name: str) -> list[Row]:
    if reason := why_unavailable(name):
        raise LabError(reason)
    return import_module(f"{__name__}.{(_ANYWHERE | _GPU_ONLY)[name]}").BENCHMARKS[name]()
