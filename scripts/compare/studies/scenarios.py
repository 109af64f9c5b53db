"""Every study."""

from lab import veth_pair

from ..scenarios import LINUX_CLIENT, WIRE, Testbed
from .crowds import BusyCrowd, IdleCrowd
from .fast_path import FastPathAlone
from .idle import IdleRedis
from .open_loop import OpenLoop
from .study import ACCEL, StudyScenario
from .unserved import Chores, Starts, UnservedRedis

UNSERVED = Testbed(
    "unserved",
    "a preloaded program with no daemon and default settings, against the same without the shim",
    linux=veth_pair,
    accel=veth_pair,
)
# Each of the three takes a like share of the time.
MIXED = "--allocations 16 --copies 16 --transfers 1"

FASTPATH = Testbed(
    "fastpath",
    "two fast paths back to back in one process, on an in-memory port with no offloads",
    linux=veth_pair,
    accel=veth_pair,
)

STUDIES = [
    StudyScenario(WIRE, "echo-rate-50k", OpenLoop(rate=50_000)),
    StudyScenario(WIRE, "echo-8000", BusyCrowd(8_000), slow=True),
    StudyScenario(WIRE, "echo-64000", BusyCrowd(64_000), slow=True),
    StudyScenario(WIRE, "idle-8000", IdleCrowd(8_000), slow=True),
    StudyScenario(WIRE, "idle-64000", IdleCrowd(64_000), slow=True),
    StudyScenario(LINUX_CLIENT, "echo-64000", BusyCrowd(64_000), slow=True),
    StudyScenario(LINUX_CLIENT, "idle-64000", IdleCrowd(64_000), slow=True),
    StudyScenario(LINUX_CLIENT, "idle-redis", IdleRedis(), slow=True),
    StudyScenario(FASTPATH, "alone", FastPathAlone(), stacks=(ACCEL,)),
    StudyScenario(UNSERVED, "redis", UnservedRedis()),
    StudyScenario(UNSERVED, "mixed", Chores("malloc, memcpy, and small reads and writes", MIXED)),
    StudyScenario(UNSERVED, "malloc", Chores("nothing but free and malloc", "--allocations 1")),
    StudyScenario(UNSERVED, "memcpy", Chores("nothing but memcpy, up to 4 KiB", "--copies 1")),
    StudyScenario(UNSERVED, "pipe", Chores("nothing but small reads and writes", "--transfers 1")),
    StudyScenario(UNSERVED, "start", Starts("starting /bin/true", "--programs 1")),
    StudyScenario(
        UNSERVED, "control", Chores("as mixed, with no shim on either side", MIXED, preloads=False)
    ),
]
