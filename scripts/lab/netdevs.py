"""Starts accel on a host, with each kind of network device. `options` go to acceld."""

from .daemon import Daemon
from .host import Host
from .lab import Lab
from .networks import ANY_CPUS, LINK, Cpus, Pair, add_mirror, unwired_pair, veth_pair

TAP = "accel0"


def loopback_host(lab: Lab, *options: str, cpu: int | None = None) -> Host:
    """A host with no network, whose daemon has no network device."""
    host = lab.host("alone", cpu)
    host.start_daemon(*options)
    return host


def mirrored_host(lab: Lab, *options: str, cpu: int | None = None, on_port: bool = False) -> Host:
    """A host whose fast path can carry both ends of the connections that it makes to MIRROR."""
    host = add_mirror(veth_pair(lab, (cpu, None))).server
    (own_link if on_port else share_link)(host, *options)
    return host


def share_link(host: Host, *options: str) -> Daemon:
    """Starts accel on the host's veth, beside the kernel."""
    daemon = host.start_daemon("--interface", LINK, *options)
    daemon.wait_for_stats(link_up=1)
    return daemon


def own_link(host: Host, *options: str) -> Daemon:
    """Gives the host's veth to accel as a DPDK port; the kernel then goes through the tap.

    Unlike memif, this device can be bridged and routed. Its peers must have offloads off.
    """
    # The af_packet driver gets copies of frames. The kernel gets them too, and must not answer.
    host.sysctl(f"net.ipv6.conf.{LINK}.disable_ipv6", 1)
    host.ip(f"address flush dev {LINK}")
    host.ip(f"link set {LINK} arp off")
    host.sysctl(f"net.ipv4.conf.{LINK}.rp_filter", 1)
    daemon = _start_with_tap(host, f"net_af_packet0,iface={LINK}", *options)
    daemon.wait_for_stats(link_up=1)
    return daemon


def memif_pair(lab: Lab, *options: str, cpus: Cpus = ANY_CPUS) -> Pair:
    """server --- client in shared memory, with accel on both, in place of kernel-bypass NICs."""
    pair = unwired_pair(lab, cpus)
    wire = f"socket={pair.server.directory / 'memif.sock'},socket-abstract=no"
    daemons = [
        _start_with_tap(host, f"net_memif0,role={role},{wire}", *options)
        for host, role in zip(pair.ends, ("server", "client"))
    ]
    for daemon in daemons:
        daemon.wait_for_stats(link_up=1)
    return pair


def _start_with_tap(host: Host, device: str, *options: str) -> Daemon:
    daemon = host.start_daemon("--port", device, "--tap", TAP, *options)
    host.put_address_on(TAP)
    return daemon
