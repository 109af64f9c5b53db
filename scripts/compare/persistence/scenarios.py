"""The two sizes of zIO's breakdown, named persist-*."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..elision.servers import KIB
from ..load_client import Sending
from ..scenarios import WIRE

ELISION_THRESHOLD = 32 * KIB  # the shim's default
# The same values, to within a connection's share, however many connections write them.
KEYS = 256


@dataclass(frozen=True)
class SyncedSets:
    size: int
    connections: int = 64  # as in the paper

    @property
    def keys_each(self) -> int:
        return math.ceil(KEYS / self.connections)

    @property
    def keys(self) -> int:
        return self.keys_each * self.connections

    @property
    def elidable(self) -> bool:
        return self.size >= ELISION_THRESHOLD

    @property
    def sending(self) -> Sending:
        return Sending.RECYCLE if self.elidable else Sending.COPY

    @property
    def description(self) -> str:
        plural = "" if self.connections == 1 else "s"
        return (
            f"Redis SET, {self.size // KIB} KiB, appendfsync always, "
            f"{self.keys} keys, {self.connections} connection{plural}"
        )


@dataclass(frozen=True)
class PersistenceScenario:
    name: str
    workload: SyncedSets
    disk: Path = Path("/var/tmp")
    log_mib: int = 64
    seconds: float = 2.5  # for the log to go round many times
    testbed = WIRE


PERSISTENCE_SCENARIOS = [
    PersistenceScenario(f"persist-{kib}k", SyncedSets(kib * KIB)) for kib in (8, 256)
]
