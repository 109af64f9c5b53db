"""A PCI NIC, bound to DPDK as docs/operations.md has it, under the shipped unit."""

from pathlib import Path

import pytest

from guest import (
    CONFIG,
    IN_CLIENT,
    SERVER,
    assert_fast_path_has_no_privileges,
    give_to_client,
    open_redis_to_the_client,
    put_redis_on_accel,
    shell,
    stats,
    wait_until_serving,
)

# The PCI addresses that scripts/test-vm.sh gives the emulated NICs.
NICS = {"e1000e": "0000:00:10.0", "virtio": "0000:00:11.0"}
CLIENT_NIC = Path("/sys/bus/pci/devices/0000:00:12.0")
HUGE_PAGES = 128


@pytest.fixture(scope="module", autouse=True)
def machine():
    (link,) = CLIENT_NIC.glob("virtio*/net/*")
    give_to_client(link.name)
    Path("/etc/dpdk/dpdk.conf").write_text(f"NR_2M_PAGES={HUGE_PAGES}\n")
    lines = [f"pci {address} vfio-pci\n" for address in NICS.values()]
    Path("/etc/dpdk/interfaces").write_text("".join(lines))
    shell("systemctl restart dpdk")
    open_redis_to_the_client()
    put_redis_on_accel()


def free_huge_pages():
    return int(Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages").read_text())


@pytest.fixture(params=NICS)
def nic(request):
    address = NICS[request.param]
    assert Path(f"/sys/bus/pci/devices/{address}/driver").resolve().name == "vfio-pci"
    CONFIG.write_text(f"port = {address}\n")
    shell(f"systemctl restart accel; ip address add {SERVER}/24 dev accel0")
    yield
    shell("systemctl stop accel; ip link delete accel0; ip -n client neighbour flush all")


def test_it_carries_traffic_through_faults_and_restarts(nic, start_load):
    wait_until_serving()
    load = start_load()
    load.add_connections()

    counters = stats()
    assert counters["port_huge_pages"] == 1 and free_huge_pages() < HUGE_PAGES
    assert counters["rx_packets"] > counters["frames_to_kernel"] > 0
    assert counters["dropped_checksum"] == counters["dropped_malformed"] == 0
    assert_fast_path_has_no_privileges()

    shell(f"kill -KILL {counters['fastpath_pid']}")
    load.go_on()
    assert stats()["fastpath_restarts"] == stats()["port_huge_pages"] == 1

    # The kernel gets these connections, and reaches the NIC through the tap until they return.
    shell("systemctl restart accel")
    wait_until_serving()
    load.go_on()
    load.add_connections()
    assert stats()["port_huge_pages"] == 1
    assert shell(f"{' '.join(IN_CLIENT)} nstat -z TcpInCsumErrors").split()[-2] == "0"
