"""Every scenario: a workload, on a pair of hosts built once for Linux and once for accel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lab import Lab, Pair, memif_pair, share_link, veth_pair
from lab.networks import Cpus

from .bulk import Bulk, Contest
from .delay_rise import DelayRise
from .echo import PORT_REUSE, Connect, LargeEcho, SmallEcho
from .memcached import Memcached
from .neighbour import WithBursts, WithNeighbour
from .nginx import Nginx, NginxProxy
from .postgres import Pgbench
from .redis import CheckedRedis, Redis
from .rough_networks import LOSS_PERCENT, MEGABITS, QUEUE_MS, bottleneck_pair, lossy_pair
from .workload import KIB, MIB, Workload

PairMaker = Callable[[Lab, Cpus], Pair]


@dataclass(frozen=True)
class Testbed:
    name: str
    description: str
    linux: PairMaker
    accel: PairMaker
    accel_carries: bool = True  # or else it must not


def _xdp_server(lab: Lab, cpus: Cpus) -> Pair:
    pair = veth_pair(lab, cpus)
    share_link(pair.server)
    return pair


def _bystanders(lab: Lab, cpus: Cpus) -> Pair:
    pair = _xdp_server(lab, cpus)
    pair.server.bystander = True
    return pair


def _one_host(lab: Lab, cpus: Cpus, daemon: bool = False) -> Pair:
    """Nothing is pinned, so `cpus` does not apply."""
    host = lab.host("alone")
    if daemon:
        host.start_daemon()
    return Pair(host, host)


WIRE = Testbed(
    "wire",
    "accel on both hosts over memif, against Linux with CUBIC over veth",
    linux=veth_pair,
    accel=lambda lab, cpus: memif_pair(lab, cpus=cpus),
)
LINUX_CLIENT = Testbed(
    "linux-client",
    "a plain client over veth; the server on accel with AF_XDP, against Linux",
    linux=veth_pair,
    accel=_xdp_server,
)
SAME_HOST = Testbed(
    "same-host",
    "both programs on one host, unpinned: accel against Linux's loopback",
    linux=_one_host,
    accel=lambda lab, cpus: _one_host(lab, cpus, daemon=True),
)
BYSTANDER = Testbed(
    "bystander",
    "as linux-client, but the server is not preloaded: beside acceld, against no acceld",
    linux=veth_pair,
    accel=_bystanders,
    accel_carries=False,
)
LOSSY = Testbed(
    "lossy",
    f"as linux-client, with offloads off, through a bridge that drops {LOSS_PERCENT}% each way",
    linux=lossy_pair,
    accel=lambda lab, cpus: lossy_pair(lab, cpus, accel=True),
)
LOSSLESS = Testbed(
    "lossless",
    "as lossy, with nothing dropped: tells the cost of packets from the cost of loss",
    linux=lambda lab, cpus: lossy_pair(lab, cpus, percent=0),
    accel=lambda lab, cpus: lossy_pair(lab, cpus, accel=True, percent=0),
)
BOTTLENECK = Testbed(
    "bottleneck",
    f"as linux-client, through a router's tbf of {MEGABITS} Mbit/s that queues {QUEUE_MS} ms",
    linux=bottleneck_pair,
    accel=lambda lab, cpus: bottleneck_pair(lab, cpus, accel=True),
)
DELAYED = Testbed(
    "delayed",
    "as lossless, through a relay that delays every frame",
    linux=LOSSLESS.linux,
    accel=LOSSLESS.accel,
)


@dataclass(frozen=True)
class Scenario:
    testbed: Testbed
    label: str
    workload: Workload
    unix_socket: Workload | None = None  # the same without TCP, run on Linux for reference
    sysctls: Mapping[str, str] = field(default_factory=dict, compare=False)
    slow: bool = False  # so it takes only every third round

    @property
    def name(self) -> str:
        return f"{self.testbed.name}-{self.label}"


def _same_host_redis(connections: int) -> Scenario:
    tcp, unix = (Redis("GET", connections, unix_socket) for unix_socket in (False, True))
    return Scenario(SAME_HOST, f"redis-get-{connections}", tcp, unix)


def _large_sets(kib: int, connections: int) -> Scenario:
    workload = CheckedRedis("SET", kib * KIB, connections)
    label = f"redis-set-{kib}k-{connections}"
    return Scenario(LINUX_CLIENT, label, workload, slow=connections >= 1000)


def _connect(testbed: Testbed) -> Scenario:
    return Scenario(testbed, "connect-50", Connect(connections=50), sysctls=PORT_REUSE)


def _delay_rise(direction: str, timestamps: bool) -> Scenario:
    label = f"rise-{direction}" + ("" if timestamps else "-no-timestamps")
    sysctls = {"net.ipv4.tcp_timestamps": str(int(timestamps))}
    return Scenario(DELAYED, label, DelayRise(server_sends=direction == "send"), sysctls=sysctls)


PIPELINED = CheckedRedis("GET", size=3, connections=50, pipeline=16)

SCENARIOS = [
    Scenario(WIRE, "redis-get-50", Redis("GET", connections=50)),
    Scenario(WIRE, "redis-set-50", Redis("SET", connections=50)),
    Scenario(WIRE, "redis-get-1", Redis("GET", connections=1)),
    Scenario(WIRE, "redis-set-1", Redis("SET", connections=1)),
    Scenario(WIRE, "redis-pipeline-50", PIPELINED),
    Scenario(WIRE, "memcached-50", Memcached(connections=50)),
    Scenario(WIRE, "nginx-50", Nginx(connections=50)),
    Scenario(WIRE, "echo-50", SmallEcho(connections=50)),
    Scenario(WIRE, "echo-64k-8", LargeEcho(64 * KIB, connections=8)),
    Scenario(WIRE, "echo-512k-8", LargeEcho(512 * KIB, connections=8)),
    Scenario(WIRE, "echo-2m-8", LargeEcho(2 * MIB, connections=8)),
    _connect(WIRE),
    Scenario(WIRE, "iperf3-1", Bulk(flows=1, server_sends=False)),
    Scenario(WIRE, "redis-get-50-neighbour", WithNeighbour(Redis("GET", connections=50))),
    Scenario(WIRE, "redis-get-50-bursts", WithBursts(Redis("GET", connections=50))),
    Scenario(WIRE, "redis-get-1-bursts", WithBursts(Redis("GET", connections=1))),
    Scenario(LINUX_CLIENT, "redis-get-50", Redis("GET", connections=50)),
    Scenario(LINUX_CLIENT, "redis-set-50", Redis("SET", connections=50)),
    Scenario(LINUX_CLIENT, "redis-get-1", Redis("GET", connections=1)),
    Scenario(LINUX_CLIENT, "redis-set-1", Redis("SET", connections=1)),
    _large_sets(16, connections=8),
    _large_sets(16, connections=1000),
    _large_sets(64, connections=8),
    _large_sets(64, connections=50),
    _large_sets(64, connections=1000),
    _large_sets(256, connections=8),
    _large_sets(256, connections=50),
    _large_sets(256, connections=1000),
    _connect(LINUX_CLIENT),
    Scenario(LINUX_CLIENT, "iperf3-send", Bulk(flows=1, server_sends=True)),
    Scenario(LINUX_CLIENT, "iperf3-receive", Bulk(flows=1, server_sends=False)),
    Scenario(BYSTANDER, "redis-get-50", CheckedRedis("GET", size=3, connections=50)),
    Scenario(BYSTANDER, "iperf3-send", Bulk(flows=1, server_sends=True)),
    Scenario(BYSTANDER, "iperf3-receive", Bulk(flows=1, server_sends=False)),
    _same_host_redis(50),
    _same_host_redis(1),
    Scenario(SAME_HOST, "redis-get-50-bursts", WithBursts(Redis("GET", connections=50))),
    Scenario(SAME_HOST, "redis-pipeline-50", PIPELINED),
    Scenario(SAME_HOST, "pgbench-1", Pgbench(clients=1)),
    Scenario(SAME_HOST, "pgbench-8", Pgbench(clients=8)),
    Scenario(SAME_HOST, "pgbench-64", Pgbench(clients=64)),
    Scenario(SAME_HOST, "proxy-keepalive-50", NginxProxy(connections=50, keep_alive=True)),
    Scenario(SAME_HOST, "proxy-close-50", NginxProxy(50, keep_alive=False), sysctls=PORT_REUSE),
    Scenario(SAME_HOST, "echo-50", SmallEcho(connections=50)),
    _connect(SAME_HOST),
    Scenario(SAME_HOST, "iperf3-1", Bulk(flows=1, server_sends=False)),
    Scenario(LOSSY, "send-16", Bulk(flows=16, server_sends=True)),
    Scenario(LOSSY, "receive-16", Bulk(flows=16, server_sends=False)),
    Scenario(LOSSLESS, "send-16", Bulk(flows=16, server_sends=True)),
    Scenario(LOSSLESS, "receive-16", Bulk(flows=16, server_sends=False)),
    Scenario(BOTTLENECK, "cubic-1", Contest(flows=1, server_sends=True)),
    Scenario(BOTTLENECK, "cubic-4", Contest(flows=4, server_sends=True)),
    _delay_rise("send", timestamps=True),
    _delay_rise("send", timestamps=False),
    _delay_rise("receive", timestamps=True),
    _delay_rise("receive", timestamps=False),
]
