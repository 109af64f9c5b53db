"""--interface on a NIC whose driver has zero-copy AF_XDP, with physical memory in fragments."""

import mmap
from pathlib import Path

import pytest

from guest import (
    CONFIG,
    IN_CLIENT,
    SERVER,
    give_to_client,
    open_redis_to_the_client,
    put_redis_on_accel,
    shell,
    stats,
    wait_until_serving,
)
from lab import Lab, share_link, veth_pair, xdp_sockets

# The PCI addresses that scripts/test-vm.sh gives the emulated NICs.
SERVER_NIC, CLIENT_NIC = "0000:00:11.0", "0000:00:12.0"
NIC_RING_ENTRIES = 256
FRAGMENTED_BYTES = 512 << 20
FRAMES = 100_000


def link_of(address):
    (link,) = Path("/sys/bus/pci/devices", address).glob("virtio*/net/*")
    return link.name


@pytest.fixture(scope="module", autouse=True)
def machine():
    give_to_client(link_of(CLIENT_NIC))
    link = link_of(SERVER_NIC)
    shell(f"ip address add {SERVER}/24 dev {link}; ip link set {link} up")
    CONFIG.write_text(f"interface = {link}\nsteering = xdp\n")
    open_redis_to_the_client()
    put_redis_on_accel()


@pytest.fixture
def fragments():
    """Frees every other page of a large block. The kernel then hands those out first."""
    with mmap.mmap(-1, FRAGMENTED_BYTES, flags=mmap.MAP_PRIVATE) as block:
        block.madvise(mmap.MADV_NOHUGEPAGE)
        for start in range(0, FRAGMENTED_BYTES, mmap.PAGESIZE):
            block[start] = 1
        for start in range(0, FRAGMENTED_BYTES, 2 * mmap.PAGESIZE):
            block.madvise(mmap.MADV_DONTNEED, start, mmap.PAGESIZE)
        yield


@pytest.mark.parametrize("huge_pages", (0, 80), ids=("small pages", "huge pages"))
def test_the_nic_keeps_its_buffers(huge_pages, fragments, start_load):
    shell(f"sysctl vm.nr_hugepages={huge_pages}; systemctl restart accel")
    wait_until_serving()
    assert stats()["port_huge_pages"] == bool(huge_pages)
    load = start_load()
    load.add_connections()

    while (counters := stats())["rx_packets"] < FRAMES:
        shell(f"{' '.join(IN_CLIENT)} redis-benchmark -h {SERVER} -t set -d 200000 -c 40 -n 120")
        # The kernel may receive a connection's first request before the takeover.
        assert stats()["rx_bytes"] >= counters["rx_bytes"] + (120 - 40) * 200_000
        (sock,) = xdp_sockets.of(counters["fastpath_pid"])
        assert sock.zero_copy and sock.invalid_descriptors == 0
        assert sock.unreturned <= NIC_RING_ENTRIES

    load.go_on()
    # The kernel receives through the same buffers. Only it can refuse a connection.
    refusal = shell(f"{' '.join(IN_CLIENT)} redis-cli -h {SERVER} -p 1 ping 2>&1", status=1)
    assert "Connection refused" in refusal


@pytest.mark.parametrize("queues, huge_pages", ((8, 80), (16, 128)))
def test_buffers_fit_in_the_huge_pages_that_the_docs_ask_for(queues, huge_pages):
    shell(f"systemctl stop accel; sysctl vm.nr_hugepages={huge_pages}")
    with Lab() as lab:
        counters = share_link(veth_pair(lab, queues=queues).server, "--steering", "xdp").stats()

        assert counters["port_huge_pages"] == 1
        assert len(xdp_sockets.of(counters["fastpath_pid"])) == queues
