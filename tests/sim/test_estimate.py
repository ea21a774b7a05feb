import json
import os
from dataclasses import replace

import cupy
import numpy as np
import pytest
from numba import cuda

import gpulab
from gpulab import cli
from gpulab.calibration import undisturbed
from gpulab.sim import KernelFault
from gpulab.sim.estimation import CannotEstimate, Sampled, build_for, loops, sampling
from gpulab.sim.estimation.card import SHIPPED, load_card
from gpulab.sim.estimation.model import seconds_of

SOURCE = r"""
#define KERNEL extern "C" __global__ void
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
KERNEL strided(float* out, const float* x, int n) { out[THREAD] = x[THREAD * n]; }
KERNEL banked(float* out, const float* x, int n) {
    __shared__ float s[1024];
    for (int i = threadIdx.x; i < 1024; i += blockDim.x) s[i] = x[i];
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < 4096; k++) sum += s[(threadIdx.x * n + k) % 1024];
    out[THREAD] = sum;
}
KERNEL chain(float* out, const float* x, int n) {
    float v = x[THREAD];
    for (int k = 0; k < n; k++) v = v * v + 0.1f;
    out[THREAD] = v;
}
KERNEL triangle(float* out, const float* x, int n) {
    float sum = 0;
    for (int i = 0; i < n + 9 * blockIdx.x; i++) {
        if (i > n / 2) sum += x[i * 32 + threadIdx.x];
        for (int j = n % 3; j >= 0; j--) sum = sum * 0.5f + x[j];
    }
    out[THREAD] = sum;
}
KERNEL growing(float* out, float* x, int n) {
    for (int i = 0; i < n + 9 * blockIdx.x; i++) x[i * 32 + threadIdx.x] = i;
}
KERNEL ragged(float* out, const float* x, int n) {
    float sum = 0;
    for (int i = 6 * n - threadIdx.x; i > 0; i -= 3) sum += x[i];
    out[THREAD] = sum;
}
KERNEL until_zero(float* out, const float* x, int n) {
    int i = 0;
    while (i < 1000000 && x[i] != 0) i++;
    out[THREAD] = i;
}
KERNEL counting(float* out, const float* x, int n) { atomicAdd(out + THREAD % n, 1.0f); }
KERNEL waiting(float* out, const float* x, int n) {
    if (threadIdx.x == 0) {
        atomicAdd(out, 1.0f);
        while (*(volatile float*)out < gridDim.x) {}
    }
}
"""
M = 1 << 20


def launch_of(name, grid, block, n, x=None):
    x = np.zeros(32 * M, np.float32) if x is None else x
    out = np.zeros(grid * block, np.float32)
    return cupy.RawKernel(SOURCE, name), grid, block, out, x, np.int32(n)


def estimate(*launch, **options):
    return gpulab.estimate(*launch_of(*launch), **options)


def sample(*launch):
    kernel, grid, block, *args = launch_of(*launch)
    return Sampled(build_for(kernel, args, load_card("H100")), grid, block, args, 0).sample


@pytest.mark.parametrize("name", [path.stem for path in SHIPPED.glob("*.json")])
def test_a_copy_moves_its_bytes_at_the_cards_rate(name):
    found, card = estimate("strided", 32 * M // 1024, 1024, 1, card=name), load_card(name)
    assert found.terms["DRAM"] == pytest.approx(2 * 4 * 32 * M / card.per_second["dram_bytes"])
    assert found.seconds > found.terms["DRAM"]
    assert "estimated for" in str(found) and card.name in str(found)
    assert ("datasheet" in str(found)) == (name in ("t4", "rtx4090"))


def test_wasted_sectors_cost_time():
    dense, sparse = (estimate("strided", 4096, 256, stride) for stride in (1, 32))
    assert sparse.limit == "DRAM" and sparse.seconds > 3 * dense.seconds


def test_bank_conflicts_cost_a_wavefront_each():
    free, worst = (estimate("banked", 4096, 256, stride) for stride in (1, 32))
    assert worst.limit == "shared memory and L1"
    assert worst.terms[worst.limit] / free.terms[worst.limit] == pytest.approx(32, rel=0.05)


def test_one_warp_waits_and_many_fill_the_pipe():
    card, steps = load_card("H100"), 10**8
    alone, full = estimate("chain", 1, 32, steps), estimate("chain", 132 * 8, 256, steps)
    each = steps / card.per_second["cycles"]
    assert alone.limit == "latency" and alone.seconds >= each * card.latency["fp32"]
    assert full.terms["fp32 pipe"] == pytest.approx(each * 64 * card.cycles["fp32"], rel=1e-3)
    assert (full.occupancy.warps, full.occupancy.waves) == (64, 1)


def test_terms_add_up_for_one_block_and_overlap_for_many():
    terms = {"launch": 1, "latency": 2, "starting blocks": 0, "DRAM": 10, "L2": 3, "atomics": 0}
    terms |= {"issue slots": 4, "fp32 pipe": 1}
    assert seconds_of(terms, 1) == 1 + 2 + 10 + 4
    assert seconds_of(terms, 64) == pytest.approx(1 + 10)


def test_shared_memory_lowers_the_occupancy():
    found = estimate("strided", 4096, 256, 1, shared_bytes=100_000)
    assert (found.occupancy.resident, found.occupancy.limit) == (2, "shared memory")


def test_atomics_on_one_address_take_turns():
    one, spread = (estimate("counting", 4096, 256, n) for n in (1, M))
    assert one.limit == "atomics" and one.seconds > 20 * spread.seconds


@pytest.mark.parametrize("name", ["chain", "triangle", "ragged"])
@pytest.mark.parametrize("n", np.random.default_rng(0).integers(200, 300, 2).tolist())
def test_skipping_iterations_changes_no_count(name, n, monkeypatch):
    monkeypatch.setattr(loops, "_WORTH_SKIPPING", 50)
    short = sample(name, 2, 32, n)
    monkeypatch.setattr(loops, "_WORTH_SKIPPING", 10**9)
    whole = sample(name, 2, 32, n)
    assert len(short.positions) < len(whole.positions) / 2
    for block in range(2):
        counts = [np.bincount(s.positions, (s.warps * s.weights)[:, block]) for s in (short, whole)]
        np.testing.assert_array_equal(*counts)
    assert short.total("wavefronts") == whole.total("wavefronts")
    sectors = [sum(stream.sectors for stream in s.streams) for s in (short, whole)]
    assert sectors[0] == pytest.approx(sectors[1], rel=0.02)


def test_a_loop_that_data_ends_is_run_to_its_end():
    x = np.ones(M, np.float32)
    x[300] = 0
    assert sample("until_zero", 1, 32, 0, x).weights.max() == 1


def test_mirrored_blocks_cancel_a_trend():
    found = sample("growing", 101, 32, 7)
    middle = sample("growing", 1, 32, 7 + 9 * 50)
    stores = [(s.counts["stored_lines"] * s.weights).sum(axis=0) for s in (found, middle)]
    assert len(set(stores[0])) >= 8 and stores[0].mean() == stores[1].mean()


def test_a_numba_kernel_leaves_its_arguments_alone():
    @cuda.jit
    def double(x):
        x[cuda.grid(1)] *= 2

    x = np.ones(M, np.float32)
    assert gpulab.estimate(double, M // 256, 256, x).terms["L2"] > 0
    assert (x == 1).all()


def test_what_cannot_be_estimated_is_refused(monkeypatch):
    with pytest.raises(KernelFault, match="Out of bounds on line 4"):
        estimate("strided", 4096, 256, 1, np.zeros(10, np.float32))
    with pytest.raises(CannotEstimate, match="wait for other blocks"):
        estimate("waiting", 100, 32, 0)
    with pytest.raises(gpulab.LabError, match="64 KiB"):
        estimate("strided", 1, 32, 1, shared_bytes=100_000, card="T4")
    monkeypatch.setattr(sampling, "MOST_SECONDS", 0)
    with pytest.raises(CannotEstimate, match="too long to run"):
        estimate("until_zero", 1, 32, 0, np.ones(M, np.float32))


def test_a_saved_profile_can_be_named(tmp_path):
    card = load_card("NVIDIA H100 80GB HBM3")
    rates = card.per_second | {"dram_bytes": card.per_second["dram_bytes"] / 2}
    replace(card, name="Mine", per_second=rates).save(tmp_path / "mine.json")
    own, shipped = (
        estimate("strided", 32_768, 1024, 1, card=x) for x in (tmp_path / "mine.json", "h100")
    )
    assert own.hardware == "Mine"
    assert own.terms["DRAM"] == pytest.approx(2 * shipped.terms["DRAM"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer version"),
        ({"latency": {}}, "no figure above zero for latency"),
        ({"multiprocessors": 0}, "multiprocessors"),
        ({"colour": "green"}, "no card profile"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, change, message):
    content = json.loads((SHIPPED / "h100.json").read_text()) | change
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(gpulab.LabError, match=message):
        load_card(tmp_path / "bad.json")


def test_an_unknown_card_lists_the_known():
    with pytest.raises(gpulab.LabError, match="H100, .*RTX4090, T4"):
        load_card("A100")


def test_a_ladder_marks_an_estimate():
    timing = gpulab.Timing("theirs", (1e-3,), 1e-3, "NVIDIA H100", recorded=True)
    found = estimate("strided", 4096, 256, 32, card="RTX 4090")
    drawn = gpulab.ladder([timing, found])
    legend = [text.get_text() for text in drawn.legends[0].get_texts()]
    assert legend == [
        "recorded on NVIDIA H100",
        "estimated for NVIDIA GeForce RTX 4090 (from its datasheet)",
    ]
    assert drawn.axes[0].get_yticklabels()[1].get_text() == "strided\nlimit: DRAM"


def test_calibrating_needs_a_gpu(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("GPULAB_NO_GPU", "1")
    assert cli.main(["calibrate", "--out", str(tmp_path / "card.json")])
    assert "measures a GPU" in capsys.readouterr().err


def test_a_figure_is_measured_again_if_another_program_ran_meanwhile():
    interruptions = iter([True, False, True, False, False])
    assert undisturbed(iter([140.0, 2.0]).__next__, interruptions.__next__) == 2.0


@pytest.mark.parametrize("figure, busy", [(2.0, True), (-2.0, False), (float("nan"), False)])
def test_a_busy_card_is_not_calibrated(figure, busy):
    with pytest.raises(gpulab.LabError, match="Another program.*no profile was written"):
        undisturbed(lambda: figure, lambda: busy)


@pytest.mark.gpu
@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU to itself")
def test_calibrating_gives_a_usable_profile(tmp_path):
    assert cli.main(["calibrate", "--out", str(tmp_path / "card.json")]) == 0
    found = estimate("strided", 4096, 256, 32, card=tmp_path / "card.json")
    assert found.hardware == gpulab.gpu().name and found.seconds > 0


def test_the_largest_grid_can_be_sampled():
    kernel = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle")
    assert gpulab.estimate(kernel, (2**31 - 1, 65_535, 65_535), 32).limit == "starting blocks"
