"""What goes into a launch, and what outlives it: the same in the simulator as on a GPU."""

import sys
from types import ModuleType

import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab import LabError, sim
from gpulab.cuda.compiling import CompileError
from sim.launches import from_text


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def launch(request, monkeypatch):
    if request.param == "simulator":
        monkeypatch.setenv("GPULAB_NO_GPU", "1")
    return gpulab.launch


@cuda.jit
def write_both(a, b):
    i = cuda.grid(1)
    a[i, 0] = 1
    b[i] = 2


@cuda.jit
def add_to_first_column(a, b):
    i = cuda.grid(1)
    a[i, 0] += b[i]


def test_a_write_to_where_a_strided_view_overlaps_is_refused_and_changes_nothing(launch):
    matrix = np.full((2, 2), 5, np.float32)
    with pytest.raises(LabError, match="overlaps .*pass a .copy"):
        launch(write_both, 1, 2, matrix, matrix[:, 1])
    assert matrix.tolist() == [[5, 5], [5, 5]]


def test_a_strided_view_may_overlap_where_nothing_is_written(launch):
    matrix = np.array([[1, 2], [3, np.nan]], np.float32)
    launch(add_to_first_column, 1, 2, matrix, matrix[:, 1])
    np.testing.assert_array_equal(matrix, [[3, 2], [np.nan, np.nan]])


def test_interleaved_views_keep_both_their_writes(launch):
    matrix = np.zeros((2, 3), np.float32)
    launch(write_both, 1, 2, matrix[:, :2], matrix[:, 2])
    assert matrix.tolist() == [[1, 0, 2], [1, 0, 2]]


def test_contiguous_views_share_their_memory(launch):
    x = np.zeros(6, np.float32)
    launch(write_both, 1, 2, x[:4].reshape(2, 2), x[3:])
    assert x.tolist() == [1, 0, 1, 2, 2, 0]
    kernel = from_text("*word = 0x01020304; *bytes = bytes[3];", "char* bytes, int* word")
    words = np.zeros(2, np.int32)
    launch(kernel, 1, 1, words.view(np.int8)[1:], words[1:])
    assert words.tolist() == [4 << 8, 0x01020304]


def test_one_strided_view_made_twice_is_one_array(launch):
    x = np.zeros(4, np.float32)
    launch(from_text("a[0] = 1; b[1] = 2;", "float* a, float* b"), 1, 1, x[::2], x[::2])
    assert x.tolist() == [1, 0, 2, 0]


def test_a_write_to_a_read_only_array_is_refused(launch):
    frozen, out = np.frombuffer(bytes(8), np.float32), np.ones(1, np.float32)
    launch(from_text("*out = x[1];", "float* out, float* x"), 1, 1, out, frozen)
    assert out[0] == 0
    with pytest.raises(LabError, match="is read-only"):
        launch(from_text("*x = 1;"), 1, 1, frozen)


@pytest.mark.parametrize(
    "declared, right, wrong",
    [
        ("float* x", "float32", "int32"),
        ("float x[]", "float32", "float16"),
        ("const float4* __restrict__ x", "float32", ">f4"),
        ("volatile int* x", "uint32", "float32"),
        ("unsigned* x", "int32", "uint16"),
        ("double* x", "float64", "float32"),
        ("long long* x", "int64", "int32"),
        ("const unsigned char* x", "bool", "int64"),
        ("Token* x", "uint16", "int32"),
    ],
)
def test_an_array_must_hold_what_its_pointer_points_to(launch, declared, right, wrong):
    kernel = from_text("", declared, "typedef unsigned short Token;")
    launch(kernel, 1, 1, np.zeros(4, right))
    with pytest.raises(LabError, match=f"x is a .* holds {wrong}: convert it"):
        launch(kernel, 1, 1, np.zeros(4, wrong))


def test_an_array_for_a_64_bit_number_is_refused(launch):
    with pytest.raises(LabError, match="n is a number"):
        launch(from_text("", "long long n"), 1, 1, np.zeros(1, np.int64))


def test_device_variables_outlive_a_launch_and_are_shared_by_a_module(launch):
    before = '__device__ int calls = 10; extern "C" __global__ void peek(int* x) { *x = calls; }'
    count, out = from_text("*out = ++calls;", "int* out", before), np.zeros(1, np.int32)
    for expected in (11, 12):
        launch(count, 1, 1, out)
        assert out[0] == expected
    out[0] = 0
    launch(type(count)(count.code, "peek"), 1, 1, out)
    assert out[0] == 12


def test_a_launch_that_is_simulated_twice_counts_once():
    """A thread that returns before a barrier makes the simulator run the kernel again."""
    body = "if (threadIdx.x) return; __syncthreads(); *out = ++repeats;"
    kernel, out = from_text(body, "int* out", "__device__ int repeats;"), np.zeros(1, np.int32)
    for expected in (1, 2):
        assert gpulab.simulate(kernel, 1, 2, out).faults == [] and out[0] == expected


def test_a_float_atomic_flushes_subnormals_in_global_memory_only(launch):
    body = "__shared__ float s; s = x[0]; atomicAdd(&s, x[2]); atomicAdd(x, x[2]); x[1] = s;"
    x = np.array([2**-140, 0, 2**-140], np.float32)
    launch(from_text(body), 1, 1, x)
    assert x[:2].tolist() == [0, 2**-139]


SOURCE = """
@cuda.jit(device=True, inline=INLINE)
def helper():
    return 10 * TENS

@cuda.jit(*SIGNATURE)
def kernel(x):
    x[0] = ONES + helper() + 100 * TABLE[x[0]] + 1000 * settings.THOUSANDS
"""
SECOND = "@cuda.jit\ndef second(x):\n    x[0] = helper()"


def defined(signature=(), inline="never"):
    settings = ModuleType("settings")
    settings.THOUSANDS = 1
    names = {"cuda": cuda, "ONES": 1, "TENS": 1, "TABLE": np.ones(2, int), "settings": settings}
    names |= {"SIGNATURE": signature, "INLINE": inline, "__name__": __name__}
    exec(SOURCE, names)
    return names


def change(names):
    names["ONES"] = names["TENS"] = names["TABLE"][0] = names["settings"].THOUSANDS = 2


def result(launch, kernel):
    x = np.zeros(1, np.int32)
    launch(kernel, 1, 1, x)
    return x[0]


@pytest.mark.filterwarnings("ignore:Could not find source")
class TestNumbaFreezesGlobals:
    @pytest.fixture(autouse=True)
    def importable(self, monkeypatch):
        monkeypatch.setitem(sys.modules, __name__, sys.modules.get(__name__, ModuleType(__name__)))

    def test_at_the_definition_given_a_signature(self, launch):
        change(names := defined(["void(int32[:])"]))
        assert result(launch, names["kernel"]) == 1111

    def test_otherwise_at_the_first_launch(self, launch):
        change(names := defined())
        assert result(launch, names["kernel"]) == 2222
        names["ONES"] = 3
        assert result(launch, names["kernel"]) == 2222

    @pytest.mark.parametrize("inline, expected", [("never", 10), ("always", 20)])
    def test_in_a_device_function_when_it_is_first_called(self, launch, inline, expected):
        for _ in range(2):  # the second time, the simulator finds the PTX on disk
            names = defined(inline=inline)
            assert result(launch, names["kernel"]) == 1111
            change(names)
            exec(SECOND, names)
            assert result(launch, names["second"]) == expected

    def test_but_not_if_it_fails_to_compile(self):
        del (names := defined())["TENS"]
        with pytest.raises(CompileError, match="TENS"):
            result(gpulab.simulate, names["kernel"])
        names["TENS"] = 5
        assert result(gpulab.simulate, names["kernel"]) == 1151


def test_an_endless_loop_prints_little(capsys):
    kernel = from_text('while (*x < 1) printf("%d\\n", threadIdx.x);')
    run = sim.simulate(kernel, 2, 256, np.zeros(1, np.float32), most_steps=20_000)
    assert [fault.kind for fault in run.faults] == ["timeout"]
    assert run.output == capsys.readouterr().out
    assert run.output.split()[:101] == [*map(str, range(100)), f"[{run.trace.dropped_prints:,}"]


@pytest.mark.parametrize("width, shown", [(1, 10_000), (1023, 1024), (2**30, 105)])
def test_output_is_capped_and_says_so(width, shown):
    kernel = from_text('printf("%*d\\n", width, 7);', "int width")
    output = gpulab.simulate(kernel, 11, 1000, np.int32(width)).output
    assert output.count("7\n") == shown
    assert output.endswith(f"[{11_000 - shown:,} more printf calls not shown]\n")


@pytest.mark.parametrize(
    ("index", "blamed"), [("row * 2", None), ("row * 2 - 1", False), ("unsigned(row * 2)", True)]
)
def test_an_array_can_start_beyond_a_32_bit_index(index, blamed):
    kernel = from_text(f"*out = x[{index}];", "float* out, const float* x, long long row")
    out, x, row = np.zeros(1, np.float32), np.float32([[7, 8]]), 2**31
    run = sim.simulate(kernel, 1, 1, out, x, np.int64(row), first_rows={1: row})
    if blamed is None:
        assert not run.faults and out[0] == 7
    else:
        assert run.faults and ("overflows" in run.explain()) == blamed
