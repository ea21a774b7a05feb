"""`@cuda.jit` takes a signature with no GPU, and the simulator holds a launch to it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import gpulab

SCRIPT = """
{}
@cuda.jit("void(float32[:])")
def kernel(x): pass
print(kernel.py_func.__name__)
"""


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("GPULAB_NO_GPU", "1")


@pytest.mark.parametrize(
    "imports", ["import gpulab; from numba import cuda", "from numba import cuda; import gpulab"]
)
def test_either_library_may_be_imported_first(imports):
    command = [sys.executable, "-c", SCRIPT.format(imports)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "kernel\n", done.stderr


def test_the_signature_that_fits_is_chosen_and_numbers_are_converted():
    @cuda.jit(["void(float32[:], int32)", "void(float64[:], float32)"])
    def fill(x, value):
        x[0] = value

    single, double = np.zeros(1, np.float32), np.zeros(1)
    gpulab.launch(fill, 1, 1, single, 2.7)
    gpulab.launch(fill, 1, 1, double, 2.7)
    assert (single[0], double[0]) == (2, float(np.float32(2.7)))
    with pytest.raises(gpulab.LabError, match=r"x as float32\[:\], but it was given int32\[:, :\]"):
        gpulab.launch(fill, 1, 1, np.zeros((1, 1), np.int32), 2)


def test_a_signature_that_cannot_be_the_kernels_is_refused():
    def pair(x, y):
        x[0] = y[0]

    with pytest.raises(TypeError, match="void return type"):
        cuda.jit("int32(int32[:], int32[:])")(pair)
    with pytest.raises(gpulab.LabError, match="takes 2 arguments, but its signature lists 1"):
        gpulab.launch(cuda.jit("void(float64[:])")(pair), 1, 1, np.zeros(1), np.zeros(1))
