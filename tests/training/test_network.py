"""Ranks on two hosts: network namespaces that are joined to each other and to nothing else."""

import os
import subprocess

import pytest

from training.runs import MICRO, assert_same_curves, finish, start, train

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def ip(command, check=True):
    subprocess.run(["ip", *command.split()], check=check, capture_output=True)


@pytest.fixture
def hosts():
    names = [f"labgpt-{os.getpid()}-{node}" for node in range(2)]
    made = []
    try:
        try:
            for name in names:
                ip(f"netns add {name}")
                made.append(name)
            ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs iproute2 and the right to make network namespaces")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in made:
            ip(f"netns delete {name}", check=False)


@pytest.fixture
def launch(hosts, tmp_path):
    """Start a rank on each host, given the address under which each knows the first."""
    started = []

    def both(masters):
        for node, (host, master) in enumerate(zip(hosts, masters, strict=True)):
            meeting = ["--nnodes=2", f"--node-rank={node}", f"--master-addr={master}"]
            options = [*MICRO, "--steps=6", "--level=numpy", "--out", tmp_path / "two"]
            command = ["-m", "torch.distributed.run", *meeting, "-m", "labgpt", "train", *options]
            started.append(start(*command, prefix=["ip", "netns", "exec", host]))
        return started

    yield both
    for process in started:
        process.terminate()  # torchrun passes it on to its rank
        process.wait()


# The second is what the first machine makes of its own name on Debian and Ubuntu.
@pytest.mark.parametrize("first_knows_itself_as", [ADDRESSES[0], "127.0.1.1"])
def test_two_hosts_find_their_network(launch, tmp_path, monkeypatch, first_knows_itself_as):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    for machine in launch([first_knows_itself_as, ADDRESSES[0]]):
        finish(machine)
    train(tmp_path / "one", accumulate=2)
    assert_same_curves(tmp_path / "two", tmp_path / "one")


def test_a_chosen_interface_is_kept_and_a_wrong_one_gets_a_cure(launch, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent")
    for machine in launch([ADDRESSES[0]] * 2):
        assert "cannot reach each other" in finish(machine, status=1)
