"""The ways to run a server, and which are compared with which."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

# The shim's settings that a user may vary. The lab keeps every other one from the servers.
TUNABLES = ("ACCEL_ELIDE_THRESHOLD", "ACCEL_ELIDE_MEMORY")


@dataclass(frozen=True)
class Column:
    name: str
    description: str
    fast_path: bool = False
    elides: bool = False
    malloc_options: Mapping[str, int] = field(default_factory=dict, compare=False)  # jemalloc's

    @property
    def shim(self) -> bool:
        return self.fast_path or self.elides

    @property
    def key(self) -> str:
        """Its name in JSON."""
        return self.name.replace("-", "_")

    def environment(self) -> dict[str, str]:
        options = ",".join(f"{name}:{value}" for name, value in self.malloc_options.items())
        settings = {"MALLOC_CONF": options}
        if self.shim:
            settings |= tuning() if self.elides else {"ACCEL_ELIDE": "0"}
        if self.shim and not self.fast_path:
            settings |= {"ACCEL_NET": "0", "ACCEL_REQUIRE": "0"}
        return settings


def tuning() -> dict[str, str]:
    return {name: os.environ[name] for name in TUNABLES if os.environ.get(name)}


LINUX = Column("linux", "kernel sockets, CUBIC over veth")
NO_PURGE = Column(
    "linux-no-purge",
    "as linux, with Redis's jemalloc told to keep its free pages. That can also slow it, "
    "so elision's own gain is the lower of its two ratios",
    malloc_options={"dirty_decay_ms": -1, "oversize_threshold": 0},
)
LINUX_ELIDE = Column("linux-elide", "as linux, with the server under the shim", elides=True)
ACCEL = Column("accel", "accel on both hosts over memif; the server does not elide", fast_path=True)
ACCEL_ELIDE = Column(
    "accel-elide", "as accel, with elision in the server", fast_path=True, elides=True
)
COLUMNS = (LINUX, NO_PURGE, LINUX_ELIDE, ACCEL, ACCEL_ELIDE)

# A column, and the one that it is measured against.
Comparison = tuple[Column, Column]
ON_KERNEL: Comparison = (LINUX_ELIDE, LINUX)
ON_WIRE: Comparison = (ACCEL_ELIDE, ACCEL)
COMPARISONS = (
    (NO_PURGE, LINUX),
    ON_KERNEL,
    (LINUX_ELIDE, NO_PURGE),
    (ACCEL, LINUX),
    ON_WIRE,
    (ACCEL_ELIDE, LINUX),
)
