"""Real processes under torchrun, talking over this machine's loopback address."""

import os
import signal
import socket

import pytest
import torch

import labgpt
from gpulab import LabError
from labgpt.training.starting import resumed_run
from training.runs import MICRO, assert_same_curves, curve, finish, start, train, wait_for_step


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(launch, options, port=None, **popen):
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    command = ["-m", "labgpt", "train", *MICRO, "--steps=6", *options]
    return start("-m", "torch.distributed.run", *meeting, *launch, *command, **popen)


@pytest.mark.parametrize("level", ["torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_ranks_equal_one_with_the_doubled_batch(tmp_path, level):
    options = [f"--level={level}", "--path=fp32", "--batch-size=4", "--out", tmp_path / "two"]
    output = finish(torchrun(["--nproc-per-node=2"], options))
    assert output.count("2 ranks over") == 1
    train(tmp_path / "one", batch_size=8)
    assert_same_curves(tmp_path / "two", tmp_path / "one")


def test_two_ranks_train_the_adapters_that_one_does(tmp_path):
    train(tmp_path / "base")
    options = ["--path=fp32", "--batch-size=4", "--lora=2", "--from", tmp_path / "base"]
    finish(torchrun(["--nproc-per-node=2"], [*options, "--out", tmp_path / "two"]))
    same = {"level": "torch", "path": "fp32", "lora": 2, "start_from": tmp_path / "base"}
    train(tmp_path / "one", batch_size=8, **same)
    assert_same_curves(tmp_path / "two", tmp_path / "one")


def test_two_machines_with_no_shared_folder_resume_one_ranks_run(tmp_path):
    first, second, port = tmp_path / "first", tmp_path / "second", free_port()
    second.mkdir()
    train(tmp_path / "whole", accumulate=2, dropout=0.2)
    train(first / "run", accumulate=2, dropout=0.2, steps=3)
    options = ["--level=numpy", "--resume", "--out=run"]
    machines = [
        torchrun(["--nnodes=2", f"--node-rank={node}"], options, port, cwd=folder)
        for node, folder in enumerate([first, second])
    ]
    assert "--accumulate changes from 2 to 1" in [finish(machine) for machine in machines][0]
    assert_same_curves(first / "run", tmp_path / "whole")
    assert not any(second.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_saves_the_step_that_all_ranks_reached(tmp_path):
    options = ["--level=numpy", "--steps=99999", "--save-every=99999", "--out", tmp_path]
    process = torchrun(["--nproc-per-node=2"], options)
    try:
        wait_for_step(process, tmp_path, 5)
    finally:
        process.send_signal(signal.SIGINT)
    output = finish(process, status=1)  # torchrun's own, for any signal
    assert "Press Ctrl-C again" in output and "go on with --resume" in output
    assert labgpt.load(tmp_path).step == len(curve(tmp_path)) >= 5


def test_ranks_that_cannot_share_the_batch(tmp_path):
    train(tmp_path, accumulate=3)
    with pytest.raises(LabError, match="3 passes a step, which 2 ranks"):
        resumed_run(labgpt.load(tmp_path), None, {}, 2, print)


@pytest.mark.gpu
@pytest.mark.parametrize("level", ["torch", "cuda"])
def test_nccl_on_every_card(tmp_path, level):
    cards = torch.cuda.device_count()
    if not cards:
        pytest.skip("this PyTorch has no CUDA")
    options = [f"--level={level}", "--path=fp32", "--out", tmp_path / "nccl"]
    assert "over nccl" in finish(torchrun([f"--nproc-per-node={cards}"], options))
    train(tmp_path / "one", accumulate=cards)
    assert_same_curves(tmp_path / "nccl", tmp_path / "one")


@pytest.mark.gpu
@pytest.mark.parametrize("level", ["torch", "cuda"])
def test_nccl_between_two_machines(tmp_path, monkeypatch, level):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    options = [f"--level={level}", "--path=fp32", "--out", tmp_path / "nccl"]
    machines, port = [], free_port()
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    for node in range(2):
        monkeypatch.setenv("NCCL_HOSTID", str(node))  # so that NCCL lets them share a card
        machines.append(torchrun(["--nnodes=2", f"--node-rank={node}"], options, port))
    assert "2 ranks over nccl" in [finish(machine) for machine in machines][0]
    train(tmp_path / "one", accumulate=2)
    assert_same_curves(tmp_path / "nccl", tmp_path / "one")
