"""NUMA nodes and huge pages. acceld is shown a made-up sysfs, in a mount namespace of its own."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from lab import MIRROR, Daemon, mirrored_host, veth_pair, wait_for
from support import procfs
from support.ends import MIB, PROGRAMS, End, assert_echo_carried, assert_verified

DEVICE = "0000:03:00.0"
THP = Path("/sys/kernel/mm/transparent_hugepage")
NODE = Path("/sys/devices/system/node/node0")


def start_seeing(host, mounts, *options):
    """Starts acceld with each value of `mounts` in place of its key."""
    binds = [shlex.join(["mount", "--bind", str(ours), str(at)]) for at, ours in mounts.items()]
    script = " && ".join([*binds, 'exec "$@"'])
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *host.daemon_command(*options)]
    host.daemon = Daemon(host.start(command), host.build, host.socket)
    host.daemon.wait_until_ready()
    return host.daemon


def put(host, name, text):
    path = host.directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")
    return path


def start_on_node(host, node, cpu, *options):
    """The host's veth passes for a PCI device on `node`, and node 0 has only `cpu`."""
    if not NODE.exists() or not Path("/sys/bus/pci").exists():
        pytest.skip("this kernel has no NUMA or no PCI")
    device = put(host, f"pci/{DEVICE}/numa_node", node).parent
    link = host.directory / "net" / host.link
    link.mkdir(parents=True)
    (link / "device").symlink_to(device)
    mounts = {
        "/sys/class/net": link.parent,
        "/sys/bus/pci/devices": device.parent,
        NODE / "cpulist": put(host, "cpulist", cpu),
    }
    return start_seeing(host, mounts, "--interface", host.link, *options)


def policies(pid, name):
    lines = Path(f"/proc/{pid}/numa_maps").read_text().splitlines()
    return {line.split()[1] for line in lines if name in line}


def status(daemon):
    return json.loads(daemon.control("status", "--json").stdout)


def huge_kib(pid, name):
    """Returns the KiB of the memfd `name` that are mapped as huge pages."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(rf"memfd:{name}.*?ShmemPmdMapped: +(\d+)", smaps, re.S)))


@pytest.mark.parametrize("cpus_given", (False, True))
def test_daemons_and_their_memory_go_to_the_netdevs_node(lab, cpus_given):
    pair, allowed = veth_pair(lab), os.sched_getaffinity(0)
    near, other = max(allowed), min(allowed)
    daemon = start_on_node(pair.server, 0, near, *(["--cpus", str(other)] if cpus_given else []))
    server = End(pair.server, accel=True)

    listener = server.listen("echo")
    stream = End(pair.client, accel=False).connect(server, "exchange_when_told", 16 * MIB)
    listener.wait_for_text("connected")

    slow_path, fast_path = daemon.pids()
    assert os.sched_getaffinity(slow_path) == (allowed if cpus_given else {near})
    assert {thread["Cpus_allowed_list"] for thread in procfs.threads(fast_path)} == {
        str(other if cpus_given else near)
    }
    assert policies(fast_path, "") == {"prefer:0"}
    assert policies(listener.pid, "accel-arena") == {"prefer:0"}
    assert policies(listener.pid, "heap") == {"default"}
    assert status(daemon)["numa_node"] == 0
    stream.tell("go\n")
    assert_verified(stream, 16 * MIB)
    server.assert_carried(connections=1, received=16 * MIB, sent=16 * MIB)


def test_a_node_that_cannot_be_used_is_no_failure(lab):
    pair = veth_pair(lab)

    daemon = start_on_node(pair.server, 63, 0)

    assert "cannot prefer the memory of node 63" in daemon.process.errors
    assert status(daemon)["numa_node"] is None
    assert os.sched_getaffinity(daemon.process.pid) == os.sched_getaffinity(0)
    assert_echo_carried(End(pair.server, accel=True), End(pair.client, accel=False), MIB)


@pytest.fixture
def transparent_huge_pages():
    if not THP.exists() or "[never]" in (THP / "enabled").read_text():
        pytest.skip("this machine has no transparent huge pages")
    if not re.search(r"\[(never|advise)\]", (THP / "shmem_enabled").read_text()):
        pytest.skip("this machine gives huge pages to all shared memory, or to none")


def test_no_huge_pages_are_made_where_they_are_turned_off(lab, transparent_huge_pages):
    host = veth_pair(lab).server
    mounts = {THP / "enabled": put(host, "enabled", "always madvise [never]")}

    daemon = start_seeing(host, mounts, "--interface", host.link)

    daemon.wait_for_stats(link_up=1)
    interfaces = [dict(name=host.link, served=True, why=None)]
    assert status(daemon) == dict(
        ready=True, link_up=True, numa_node=None, huge_pages=False, interfaces=interfaces
    )
    assert huge_kib(daemon.process.pid, "accel-core") == 0


def test_only_memory_that_is_full_becomes_huge_pages(lab, transparent_huge_pages):
    host = mirrored_host(lab)
    at_rest = host.stats()["huge_pages"]
    if not at_rest:
        assert "compact_fail 0\n" not in Path("/proc/vmstat").read_text()
        pytest.skip("the kernel has no huge page to spare")
    assert status(host.daemon)["huge_pages"]
    assert huge_kib(host.daemon.pids()[1], "accel-core") == at_rest * 2048
    end = End(host, accel=True)
    idler = end.listen("echo")
    end.connect(end, "ignore")
    host.daemon.wait_for_stats(connections_opened=2)

    busy = host.start([sys.executable, "-IS", PROGRAMS / "hoarder.py", MIRROR], shim=True)
    wait_for(lambda: huge_kib(busy.pid, "accel-arena"), "a huge page in the arena")
    busy.tell("\n")

    assert busy.finish() == "verified\n"
    assert huge_kib(idler.pid, "accel-arena") == 0
    assert procfs.status_sum(f"/proc/{idler.pid}", "RssShmem") < 1024
    host.daemon.wait_for_stats(huge_pages=at_rest, connections_opened=34, connections_handed_back=0)
