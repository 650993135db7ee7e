"""A split case on several hosts, over TCP, on links that delay and lose packets.

The hosts are network namespaces made here, with no route to anything else. Needs root, and
Debian's iproute2, nftables, vde-switch and vde-wirefilter. Run it with `make test-hosts`.

    host k: eth0 -- bridge -- tap a -- wirefilter (delay) -- tap b -- the launcher's bridge
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress

import numpy as np
import pandas as pd
import pytest

import gridest
from tests.launch import BIN

HOSTS = range(1, 5)
DELAY_MS, JITTER_MS, LOSS_PERCENT = 5, 1, 2  # the delay is met twice between two hosts
LONGEST_RUN_SECONDS = 240
NETWORK = "10.77.0"
LAUNCHER = f"{NETWORK}.254"
PREFIX = f"gridest-{os.getpid()}-"  # of the namespaces, each named after its address

FIREWALL = f"""
table ip faults {{
    counter lost {{}}
    counter from_peers {{}}
    chain input {{
        type filter hook input priority 0
        iifname eth0 numgen random mod 100 < {LOSS_PERCENT} counter name lost drop
        iifname eth0 ip saddr != {LAUNCHER} ip protocol tcp counter name from_peers
    }}
}}
"""

# Stands in for ssh. The mount hides every other host's folder, and a new /dev/shm their memory.
REMOTE_SHELL = """#!/bin/sh
host=$1; shift
exec ip netns exec {prefix}$host sh -ec \\
    'mount --bind "$0/$1" "$0"; mount -t tmpfs none /dev/shm; cd "$0"; ls -R >seen; eval "$2"' \\
    {homes} "$host" "$*"
"""


def address(host):
    return f"{NETWORK}.{host}"


def on(where, command):
    return ["ip", "netns", "exec", PREFIX + where, *shlex.split(command)]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, **options)
    assert done.returncode == 0, f"{shlex.join(command)}: {done.stderr}"
    return done.stdout


def remove(namespace):
    for pid in run(["ip", "netns", "pids", namespace]).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    run(["ip", "netns", "delete", namespace])


def connect(host, sockets, stack):
    """Join a host to the launcher's bridge by a slow, lossy link."""
    where, hub = address(host), sockets / str(host)
    for command in (
        f"link add v{host} type veth peer name eth0 netns {PREFIX}{where}",
        f"link add near{host} up type bridge",
        f"tuntap add a{host} mode tap",
        f"tuntap add b{host} mode tap",
        f"link set v{host} up master near{host}",
        f"link set a{host} up master near{host}",
        f"link set b{host} up master lan",
    ):
        run(on(LAUNCHER, f"ip {command}"))
    run(on(where, f"ip address add {where}/24 dev eth0"))
    run(on(where, "ip link set eth0 up"))
    run(on(where, "nft -f -"), input=FIREWALL)

    def start(command):  # both programs end when their input does, even if this test is killed
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        process = stack.enter_context(subprocess.Popen(on(LAUNCHER, command), **options))
        stack.callback(process.kill)

    start(f"vde_switch --hub --tap a{host} --sock {hub}")
    deadline = time.monotonic() + 10
    while not (hub / "ctl").exists():
        assert time.monotonic() < deadline, "vde_switch did not start"
        time.sleep(0.05)
    start(f"wirefilter -v {hub}:tap://b{host} -d {DELAY_MS}+{JITTER_MS}")


@pytest.fixture
def network(tmp_path_factory):
    missing = [tool for tool in ("ip", "nft", "vde_switch", "wirefilter") if not shutil.which(tool)]
    assert os.geteuid() == 0 and not missing, f"needs root and these programs: {missing}"
    with ExitStack() as stack:
        for where in (LAUNCHER, *map(address, HOSTS)):
            run(["ip", "netns", "add", PREFIX + where])
            stack.callback(remove, PREFIX + where)
            run(on(where, "ip link set lo up"))
        run(on(LAUNCHER, "ip link add lan up type bridge"))
        run(on(LAUNCHER, f"ip address add {LAUNCHER}/24 dev lan"))
        sockets = tmp_path_factory.mktemp("hubs")
        for host in HOSTS:
            connect(host, sockets, stack)
        yield


def counted(host, name):
    listing = json.loads(run(on(address(host), f"nft -j list counter ip faults {name}")))
    return listing["nftables"][-1]["counter"]


@pytest.mark.parametrize("method", ["sweep", "ci"])
def test_hosts_with_one_file_each_reach_the_centralized_estimate(network, tmp_path, method):
    homes, shell, host_file = tmp_path / "homes", tmp_path / "shell", tmp_path / "hosts"
    files = gridest.split("case118", tmp_path / "all", areas=len(HOSTS))
    for host, file in zip(HOSTS, files, strict=True):
        (folder := homes / address(host) / "areas").mkdir(parents=True)
        file.rename(folder / file.name)
    shell.write_text(REMOTE_SHELL.format(prefix=PREFIX, homes=shlex.quote(str(homes))))
    shell.chmod(0o700)
    host_file.write_text("".join(f"{address(host)}\n" for host in HOSTS))

    command = [*on(LAUNCHER, ""), BIN / "mpirun", "-f", host_file, "-n", str(len(HOSTS))]
    command += ["-launcher", "rsh", "-launcher-exec", shell, "-localhost", LAUNCHER, "-wdir", homes]
    command += [
        BIN / "gridest",
        "areas",
        "--method",
        method,
        "--per-area",
        "--out",
        "out",
        "--json",
    ]
    tcp = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0", "FI_PROVIDER": "tcp"}
    start = time.monotonic()
    done = subprocess.run(
        command, env=os.environ | tcp, capture_output=True, text=True, timeout=LONGEST_RUN_SECONDS
    )
    seconds = time.monotonic() - start
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads(done.stdout)
    assert summary["trusted"] and summary["ranks"] == len(HOSTS)

    tables = []
    for host, file in zip(HOSTS, files, strict=True):
        home = homes / address(host)
        assert [n for n in (home / "seen").read_text().split() if ".npz" in n] == [file.name]
        (own,) = home.glob("out/area-*/buses.csv")
        tables.append(pd.read_csv(own, index_col="bus"))
    buses, central = pd.concat(tables).sort_index(), gridest.estimate("case118", method="central")
    assert list(buses.index) == list(central.bus.index)
    gaps = [buses.vm_pu - central.bus.vm_pu, np.radians(buses.va_degree - central.bus.va_degree)]
    gap = np.abs(gaps).max()
    assert gap < 1e-8

    received = [counted(host, "from_peers")["bytes"] for host in HOSTS]
    lost = sum(counted(host, "lost")["packets"] for host in HOSTS)
    assert min(received) > 0 and sum(received) > summary["bytes_sent"] and lost > 0
    assert seconds > summary["rounds"] * (DELAY_MS - JITTER_MS) / 1000
    print(
        f"\n{method}: {summary['rounds']} rounds in {seconds:.1f} s, gap {gap:.1e}, "
        f"{summary['bytes_sent']} bytes sent, {sum(received)} on the links, {lost} packets lost"
    )
