"""Ranks on two hosts, which are network namespaces with one cable between them and no other."""

import json
import os
import shutil
import subprocess

import pytest

from command_line import call
from rank_processes import END_S, MPIRUN, SMALL, RankServer, call_job

ADDRESSES = ["10.0.0.1", "10.0.0.2"]
CABLE = "eth1"
RANK_TIMEOUT_S = 2


class Hosts:
    def __init__(self, folder):
        self.names = [f"pawl-{os.getpid()}-{i}" for i in range(2)]

        # In the place of ssh. MPI takes processes with one host name to share memory.
        login = folder / "login"
        enter = f"ip netns exec {self.names[1]} unshare --uts"
        login.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "hostname b; $*"\n')
        login.chmod(0o755)
        self.mpirun = ["ip", "netns", "exec", self.names[0], *MPIRUN]
        self.mpirun += ["--mca", "plm_rsh_agent", login]
        for kind in ("btl", "oob"):
            self.mpirun += ["--mca", f"{kind}_tcp_if_include", CABLE]

    def ip(self, host, *words):
        return call("ip", "-n", self.names[host], *words).stdout

    def connect(self):
        self.ip(0, "link", "add", CABLE, "type", "veth", "peer", CABLE, "netns", self.names[1])
        for host, address in enumerate(ADDRESSES):
            self.ip(host, "address", "add", f"{address}/24", "dev", CABLE)
            self.ip(host, "link", "set", CABLE, "up")
            self.ip(host, "link", "set", "lo", "up")

    def n_bytes_sent(self, host):
        (link,) = json.loads(self.ip(host, "-json", "-stats", "link", "show", CABLE))
        return link["stats64"]["tx"]["bytes"]


@pytest.fixture
def hosts(tmp_path):
    if not shutil.which("ip"):
        pytest.skip("needs ip, of the package iproute2")
    hosts = Hosts(tmp_path)
    try:
        for name in hosts.names:
            made = subprocess.run(["ip", "netns", "add", name], capture_output=True, text=True)
            if made.returncode:
                pytest.skip(f"needs the right to make network namespaces: {made.stderr.strip()}")
        hosts.connect()
        yield hosts
    finally:
        for name in hosts.names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_a_pipeline_over_a_network_gives_one_device_s_reply(pawl, tiny_models, hosts):
    model, n_tokens = tiny_models / "trained", 200
    width = json.loads((model / "config.json").read_text())["hidden_size"]
    words = [pawl, "run", model, "Tell me a story.", *SMALL]
    words += ["--seed", 1, "--max-tokens", n_tokens, "--ignore-eos"]

    result = call_job(*hosts.mpirun, "-H", ",".join(ADDRESSES), *words, "--pipeline-parallel", 2)

    assert result.stdout == call(*words).stdout
    assert hosts.n_bytes_sent(1) > n_tokens * width * 4, "each token's row has crossed the cable"


@pytest.mark.long
def test_the_ranks_end_when_the_network_fails(pawl, tiny_models, hosts):
    """mpirun does not: it waits to hear from the other host."""
    flags = ["--tensor-parallel", 2, "--rank-timeout", RANK_TIMEOUT_S, *SMALL]
    before = [*hosts.mpirun, "-H", ",".join(ADDRESSES)]
    with RankServer(pawl, tiny_models / "qwen3", *flags, before=before) as server:
        hosts.ip(1, "link", "set", CABLE, "down")

        server.job.wait_until_gone(RANK_TIMEOUT_S + END_S, program=pawl)
        server.wait_for_line("error: rank 0 has waited")
