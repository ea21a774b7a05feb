"""A model takes hundreds of launches, and each one's trace can be a gigabyte."""

import gc

import cupy
import numpy as np
import pytest

import gpulab
from gpulab.sim.trace import Trace

KERNEL = cupy.RawKernel(
    'extern "C" __global__ void twice(float* x) { x[blockIdx.x * 32 + threadIdx.x] *= 2; }', "twice"
)


def traces():
    return sum(type(each) is Trace for each in gc.get_objects())


@pytest.mark.parametrize("run", [gpulab.simulate, gpulab.estimate])
def test_a_trace_is_freed_without_the_cycle_collector(run):
    gc.collect()
    gc.disable()
    try:
        before = traces()
        run(KERNEL, 2, 32, np.ones(64, np.float32))
        assert traces() == before
    finally:
        gc.enable()
