"""Every scenario, and how to find scenarios by name, pattern or group."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .bulk import Bulk, Contest, LedInBulk
from .carriers import EITHER, MOSTLY_KERNEL, ONLY_ACCEL, ONLY_KERNEL
from .columns import Comparison
from .delay_rise import DelayRise
from .echo import PORT_REUSE, Connect, LargeEcho, SmallEcho
from .elision.experiment import ON_KERNEL, ON_WIRE, Aim, Elision
from .elision.servers import Echo, RedisValues, Server
from .load_client import Sending
from .memcached import Memcached
from .neighbour import WithBursts, WithNeighbour
from .nginx import Nginx, NginxProxy
from .persistence.experiment import Persistence
from .persistence.measure import SyncedSets
from .postgres import Pgbench
from .redis import CheckedRedis, Redis
from .report import aligned
from .same_host import BESIDE_BUSY, CROWD, FIXED_RATE, SameHost
from .scenario import Experiment, Figure, Scenario
from .steady import ConnectBesideBusy, FixedRate, SlowCrowd
from .studies.crowds import BusyCrowd, IdleCrowd
from .studies.fast_path import FastPathAlone
from .studies.idle import IdleRedis
from .studies.open_loop import OpenLoop
from .studies.unserved import Chores, Starts, UnservedRedis
from .testbeds import BOTTLENECK, BYSTANDER, DELAYED, FASTPATH, INTERFACE, LINUX_CLIENT, LOSSLESS
from .testbeds import LOSSY, ONE_CPU, PORT_LOSSLESS, PORT_LOSSY, SAME_HOST, UNSERVED, WIRE, Testbed
from .throughput import Throughput, throughput, throughput_and_tail
from .workload import KIB, MIB, Workload

PIPELINED = CheckedRedis("GET", size=3, connections=50, pipeline=16)
# With these counts, each of the three kinds of work takes about a third of the time.
MIXED = "--allocations 16 --copies 16 --transfers 1"


def _on(testbed: Testbed, label: str, experiment: Experiment, slow: bool = False) -> Scenario:
    return Scenario(f"{testbed.name}-{label}", testbed, experiment, slow)


def _load(
    testbed: Testbed,
    label: str,
    workload: Workload,
    sysctls: Mapping[str, str] | None = None,
    aim: float | None = None,
) -> Scenario:
    judged = throughput(aim) if aim else ()
    return _on(testbed, label, Throughput(workload, sysctls or {}, judged=judged))


def _same_host(
    label: str,
    workload: Workload,
    judged: Sequence[Figure] = throughput(),
    sysctls: Mapping[str, str] | None = None,
    slow: bool = False,
) -> Scenario:
    return _on(SAME_HOST, label, SameHost(workload, sysctls or {}, judged=judged), slow)


def _same_host_redis(connections: int, aim: float, testbed: Testbed = SAME_HOST) -> Scenario:
    tcp, unix = (Redis("GET", connections, unix_socket) for unix_socket in (False, True))
    experiment = SameHost(tcp, unix_socket=unix, judged=throughput(aim))
    return _on(testbed, f"redis-get-{connections}", experiment)


def _large_sets(kib: int, connections: int) -> Scenario:
    sets = Throughput(CheckedRedis("SET", kib * KIB, connections), judged=throughput_and_tail(0.95))
    testbed = LINUX_CLIENT.expecting(MOSTLY_KERNEL)
    return _on(testbed, f"redis-set-{kib}k-{connections}", sets, slow=connections >= 1000)


def _connect(testbed: Testbed, aim: float | None = None) -> Scenario:
    return _load(testbed, "connect-50", Connect(connections=50), PORT_REUSE, aim)


def _fixed_rate(testbed: Testbed, label: str, connections: int, rate: int) -> Scenario:
    load = Throughput(FixedRate(connections, rate), judged=FIXED_RATE)
    return _on(testbed, f"echo-rate-{label}", load)


def _streams(testbed: Testbed, label: str, flows: int, aim: float) -> list[Scenario]:
    """One scenario for each direction, whose name takes the place of {} in `label`."""
    return [
        _load(testbed, label.format(direction), Bulk(flows, direction == "send"), aim=aim)
        for direction in ("send", "receive")
    ]


def _delay_rise(direction: str, timestamps: bool) -> Scenario:
    label = f"rise-{direction}" + ("" if timestamps else "-no-timestamps")
    sysctls = {"net.ipv4.tcp_timestamps": str(int(timestamps))}
    return _load(DELAYED, label, DelayRise(server_sends=direction == "send"), sysctls)


def _elision(name: str, server: Server, *gains: tuple[Comparison, float]) -> Scenario:
    """Each of `gains` is a comparison, with the least throughput ratio that it aims at."""
    return Scenario(name, WIRE, Elision(server, tuple(Aim(*gain) for gain in gains)))


def _harmless(name: str, server: Server, sending: Sending) -> Scenario:
    """A server that elision cannot help. The aim is that it costs at most 5% more CPU time."""
    # With sendfile the client is the bottleneck on accel, and the server's CPU time is polling.
    stacks = (ON_KERNEL,) if sending == Sending.SENDFILE else (ON_KERNEL, ON_WIRE)
    aims = tuple(Aim(comparison, most_cpu=1.05) for comparison in stacks)
    return Scenario(name, WIRE, Elision(server, aims, sending))


def _elision_grid() -> Iterator[Scenario]:
    def label(size: int) -> str:
        return f"{size // KIB}k" if size < MIB else f"{size // MIB}m"

    for size in (16 * KIB << doublings for doublings in range(7)):
        for copies in (0, 1, 5, 12):
            # With smaller or fewer copies, the shim may rightly find that elision does not pay.
            gains = [(ON_KERNEL, 1), (ON_WIRE, 1)] if size >= 64 * KIB and copies >= 5 else []
            yield _elision(f"grid-echo-{label(size)}-x{copies}", Echo(size, copies), *gains)
    for size in (64 * KIB, 256 * KIB, MIB):
        for copies in (1, 5):
            for percent in (1, 6, 25, 100):
                name = f"grid-read{percent}-{label(size)}-x{copies}"
                yield _elision(name, Echo(size, copies, percent))
    for size in (32 * KIB, 128 * KIB, 512 * KIB, 2 * MIB):
        for kind, server in {
            "set": RedisValues(size),
            "get": RedisValues(size, get_percent=100),
            "mix": RedisValues(size, get_percent=50),
            "aof": RedisValues(size, append_only=True),
        }.items():
            yield _elision(f"grid-redis-{kind}-{label(size)}", server)


SCENARIOS = [
    _load(WIRE, "redis-get-50", Redis("GET", connections=50)),
    _load(WIRE, "redis-set-50", Redis("SET", connections=50)),
    _load(WIRE, "redis-get-1", Redis("GET", connections=1)),
    _load(WIRE, "redis-set-1", Redis("SET", connections=1)),
    _load(WIRE, "redis-pipeline-50", PIPELINED),
    _load(WIRE, "memcached-50", Memcached(connections=50)),
    _load(WIRE, "nginx-50", Nginx(connections=50)),
    _load(WIRE, "echo-50", SmallEcho(connections=50)),
    _load(WIRE, "echo-64k-8", LargeEcho(64 * KIB, connections=8)),
    _load(WIRE, "echo-512k-8", LargeEcho(512 * KIB, connections=8)),
    _load(WIRE, "echo-2m-8", LargeEcho(2 * MIB, connections=8)),
    _connect(WIRE),
    _load(WIRE, "iperf3-1", Bulk(flows=1, server_sends=False)),
    _load(WIRE, "redis-get-50-neighbour", WithNeighbour(Redis("GET", connections=50))),
    _load(WIRE, "redis-get-50-bursts", WithBursts(Redis("GET", connections=50))),
    _load(WIRE, "redis-get-1-bursts", WithBursts(Redis("GET", connections=1))),
    _load(INTERFACE, "redis-get-50", Redis("GET", connections=50), aim=3.5),
    _load(INTERFACE, "redis-get-1", Redis("GET", connections=1), aim=1),
    _load(LINUX_CLIENT, "redis-get-50", Redis("GET", connections=50), aim=1.3),
    _load(LINUX_CLIENT, "redis-set-50", Redis("SET", connections=50)),
    _load(LINUX_CLIENT, "redis-get-1", Redis("GET", connections=1), aim=1),
    _load(LINUX_CLIENT, "redis-get-4", CheckedRedis("GET", size=3, connections=4), aim=1),
    _fixed_rate(LINUX_CLIENT.expecting(ONLY_KERNEL), "300", connections=5, rate=300),
    _fixed_rate(LINUX_CLIENT.expecting(EITHER), "5k", connections=50, rate=5_000),
    _load(LINUX_CLIENT, "redis-set-1", Redis("SET", connections=1)),
    _large_sets(16, connections=8),
    _large_sets(16, connections=1000),
    _large_sets(64, connections=8),
    _large_sets(64, connections=50),
    _large_sets(64, connections=1000),
    _large_sets(256, connections=8),
    _large_sets(256, connections=50),
    _large_sets(256, connections=1000),
    _connect(LINUX_CLIENT.expecting(ONLY_KERNEL), aim=0.95),
    *_streams(LINUX_CLIENT.expecting(MOSTLY_KERNEL), "iperf3-{}", flows=1, aim=0.95),
    _load(BYSTANDER, "redis-get-50", CheckedRedis("GET", size=3, connections=50), aim=0.97),
    *_streams(BYSTANDER, "iperf3-{}", flows=1, aim=0.97),
    _same_host_redis(1, aim=9),
    _same_host_redis(50, aim=16),
    _same_host("redis-get-50-bursts", WithBursts(Redis("GET", connections=50))),
    _same_host("redis-pipeline-50", PIPELINED),
    _same_host("echo-50", SmallEcho(connections=50)),
    _same_host("pgbench-1", Pgbench(clients=1), throughput(2.6)),
    _same_host("pgbench-8", Pgbench(clients=8)),
    _same_host("pgbench-64", Pgbench(clients=64), throughput(2)),
    _same_host("proxy-keepalive-50", NginxProxy(50, keep_alive=True), throughput(2.5)),
    _same_host("proxy-close-50", NginxProxy(50, keep_alive=False), throughput(0.97), PORT_REUSE),
    _same_host("iperf3-1", Bulk(flows=1, server_sends=False), throughput(3)),
    _same_host("connect-50", Connect(connections=50), throughput(0.97), PORT_REUSE),
    _same_host("connect-50-beside-busy", ConnectBesideBusy(50, busy=50), BESIDE_BUSY, PORT_REUSE),
    _same_host("slow-10000", SlowCrowd(10_000, rate=10_000), CROWD, PORT_REUSE, slow=True),
    _same_host("connect-50-x20", Connect(50, requests_each=20), sysctls=PORT_REUSE),
    _same_host("echo-rate-5k", FixedRate(connections=50, rate=5_000), FIXED_RATE),
    _same_host_redis(1, aim=2, testbed=ONE_CPU),
    *_streams(LOSSY.expecting(MOSTLY_KERNEL), "{}-16", flows=16, aim=0.95),
    *_streams(LOSSLESS.expecting(MOSTLY_KERNEL), "{}-16", flows=16, aim=0.95),
    _load(PORT_LOSSY, "send-16", LedInBulk(flows=16, server_sends=True)),
    _load(PORT_LOSSY, "receive-16", LedInBulk(flows=16, server_sends=False)),
    _load(PORT_LOSSLESS, "send-16", LedInBulk(flows=16, server_sends=True)),
    _load(PORT_LOSSLESS, "receive-16", LedInBulk(flows=16, server_sends=False)),
    _load(BOTTLENECK, "cubic-1", Contest(flows=1, server_sends=True)),
    _load(BOTTLENECK, "cubic-4", Contest(flows=4, server_sends=True)),
    _delay_rise("send", timestamps=True),
    _delay_rise("send", timestamps=False),
    _delay_rise("receive", timestamps=True),
    _delay_rise("receive", timestamps=False),
    _on(WIRE, "echo-rate-50k", OpenLoop(rate=50_000)),
    _on(WIRE.expecting(ONLY_ACCEL), "echo-8000", BusyCrowd(8_000), slow=True),
    _on(WIRE.expecting(ONLY_ACCEL), "echo-64000", BusyCrowd(64_000), slow=True),
    _on(WIRE.expecting(ONLY_ACCEL), "idle-8000", IdleCrowd(8_000), slow=True),
    _on(WIRE.expecting(ONLY_ACCEL), "idle-64000", IdleCrowd(64_000), slow=True),
    _on(LINUX_CLIENT.expecting(EITHER), "echo-64000", BusyCrowd(64_000), slow=True),
    _on(LINUX_CLIENT.expecting(EITHER), "idle-64000", IdleCrowd(64_000), slow=True),
    _on(LINUX_CLIENT, "idle-redis", IdleRedis(), slow=True),
    _on(FASTPATH, "alone", FastPathAlone()),
    _on(UNSERVED, "redis", UnservedRedis()),
    _on(UNSERVED, "mixed", Chores("malloc, memcpy, and small reads and writes", MIXED)),
    _on(UNSERVED, "malloc", Chores("nothing but free and malloc", "--allocations 1")),
    _on(UNSERVED, "memcpy", Chores("nothing but memcpy, up to 4 KiB", "--copies 1")),
    _on(UNSERVED, "pipe", Chores("nothing but small reads and writes", "--transfers 1")),
    _on(UNSERVED, "start", Starts("starting /bin/true", "--programs 1")),
    _on(UNSERVED, "control", Chores("as mixed, with no shim on either side", MIXED, False)),
    _elision("elide-echo-64k", Echo(64 * KIB, copies=12), (ON_KERNEL, 1.5)),
    _elision("elide-echo-512k", Echo(512 * KIB, copies=12), (ON_KERNEL, 2.3), (ON_WIRE, 2.8)),
    _elision("elide-echo-no-copies", Echo(512 * KIB, copies=0), (ON_WIRE, 1.2)),
    _elision("elide-redis-aof", RedisValues(2 * MIB, append_only=True), (ON_KERNEL, 1.7)),
    _elision("elide-redis-set", RedisValues(512 * KIB), (ON_WIRE, 1.2)),
    _elision("elide-redis-get", RedisValues(512 * KIB, get_percent=100), (ON_WIRE, 1.2)),
    _harmless("elide-echo-read-all", Echo(512 * KIB, 1, touched_percent=100), Sending.RECYCLE),
    # A client that copied would be the bottleneck on Linux, and so hide a cost in the server.
    _harmless("elide-redis-no-file", RedisValues(2 * MIB), Sending.SENDFILE),
    _harmless("elide-redis-small", RedisValues(64, get_percent=50, connections=50), Sending.COPY),
    *_elision_grid(),
    # The two sizes that the zIO paper breaks down by mechanism.
    Scenario("persist-8k", WIRE, Persistence(SyncedSets(8 * KIB))),
    Scenario("persist-256k", WIRE, Persistence(SyncedSets(256 * KIB))),
]


@dataclass(frozen=True)
class Group:
    description: str
    patterns: str
    without: str = ""


DEFAULT_GROUP = "headline"
GROUPS = {
    DEFAULT_GROUP: Group(
        "the main figures",
        "wire-redis-?et-50 wire-redis-get-1 wire-memcached-50 wire-nginx-50 wire-echo-50 "
        "wire-connect-50 wire-iperf3-1 wire-redis-get-50-neighbour same-host-redis-get-50 "
        "same-host-connect-50 linux-client-redis-get-50 linux-client-redis-set-64k-50 "
        "bystander-iperf3-receive unserved-redis unserved-mixed unserved-start elide-echo-64k",
    ),
    "direct": Group(
        "direct connections against Linux's loopback, with the cases in which they could lose",
        "same-host-*",
        without="same-host-*-bursts same-host-*-pipeline-* same-host-echo-50 same-host-pgbench-8",
    ),
    "takeover": Group(
        "a shared interface against Linux, with the cases in which accel could lose",
        "interface-* linux-client-redis-get-* linux-client-redis-set-*k-* linux-client-connect-50 "
        "linux-client-echo-rate-* linux-client-iperf3-* lossy-* bystander-*",
    ),
    "speed": Group(
        "every figure of docs/performance.md",
        "wire-* same-host-* interface-* linux-client-* lossy-* bystander-* unserved-* fastpath-*",
        without="wire-echo-8000 linux-client-*-64000",
    ),
}


def _named_by_any(patterns: str) -> list[Scenario]:
    return [scenario for pattern in patterns.split() for scenario in named(pattern)]


def named(pattern: str) -> list[Scenario]:
    if group := GROUPS.get(pattern):
        left_out = _named_by_any(group.without)
        return [s for s in _named_by_any(group.patterns) if s not in left_out]
    return [s for s in SCENARIOS if fnmatch.fnmatchcase(s.name, pattern)]


def listing(scenarios: Sequence[Scenario]) -> str:
    usual = {scenario.name for scenario in named(DEFAULT_GROUP)}
    rows = [
        [s.name, s.experiment.description + ("" if s.name in usual else " (only when named)")]
        for s in scenarios
    ]
    legend = dict.fromkeys(scenario.testbed.legend for scenario in scenarios)
    groups = [f"The group {name}: {group.description}." for name, group in GROUPS.items()]
    return "\n".join([*aligned(rows, "<<"), "", *legend, *groups])
