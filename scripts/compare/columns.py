"""The ways to run a server that scenarios compare. --columns chooses among them by name."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from lab import Build

# The shim's settings that a user may vary. The lab hides all other ACCEL_* variables from servers.
TUNABLES = ("ACCEL_ELIDE_THRESHOLD", "ACCEL_ELIDE_MEMORY")
TAKEOVER = "ACCEL_TAKEOVER"


@dataclass(frozen=True)
class Column:
    name: str
    description: str = ""
    on_accel: bool = False  # runs on the testbed's hosts for accel, and not on those for Linux
    elides: bool = False
    malloc_options: Mapping[str, int] = field(default_factory=dict, compare=False)  # jemalloc's
    on_tmpfs: bool = False  # the server's file is on tmpfs, and not on the disk
    logs: bool = False  # the server's file goes through the write log
    refers: bool = False  # the log's records may refer to received bytes, and not copy them
    build: Build | None = None  # in place of the default build, for --against

    @property
    def shim(self) -> bool:
        return self.on_accel or self.elides

    @property
    def key(self) -> str:
        """The column's name in JSON."""
        return self.name.replace("-", "_")

    def environment(self) -> dict[str, str]:
        """For the server of a scenario that turns elision on and off."""
        options = ",".join(f"{name}:{value}" for name, value in self.malloc_options.items())
        settings = {"MALLOC_CONF": options}
        if self.shim:
            settings |= tuning() if self.elides else {"ACCEL_ELIDE": "0"}
        if self.shim and not self.on_accel:
            settings |= {"ACCEL_NET": "0", "ACCEL_REQUIRE": "0"}
        return settings


# A column, and the column that it is measured against.
Comparison = tuple[Column, Column]


def tuning() -> dict[str, str]:
    return {name: os.environ[name] for name in TUNABLES if os.environ.get(name)}


def takeover() -> str:
    """The user's choice for the preloaded programs. Empty for the default."""
    return os.environ.get(TAKEOVER, "")


def legend(columns: Iterable[Column]) -> list[str]:
    return [f"{column.name}: {column.description}." for column in columns]


def tuning_notes() -> list[str]:
    return [f"Not the default, so elision was not required: {n}={v}." for n, v in tuning().items()]


def takeover_notes() -> list[str]:
    return [f"Not the default: {TAKEOVER}={takeover()}."] if takeover() else []


LINUX = Column("linux", "kernel sockets, CUBIC over veth")
ACCEL = Column("accel", "accel on both hosts over memif; the server does not elide", on_accel=True)
UNIX_SOCKET = Column("unix-socket")

NO_PURGE = Column(
    "linux-no-purge",
    "as linux, with Redis's jemalloc told to keep its free pages. That can also slow it, "
    "so elision's own gain is the lower of its two ratios",
    malloc_options={"dirty_decay_ms": -1, "oversize_threshold": 0},
)
LINUX_ELIDE = Column("linux-elide", "as linux, with the server under the shim", elides=True)
ACCEL_ELIDE = Column(
    "accel-elide", "as accel, with elision in the server", on_accel=True, elides=True
)
ELISION_COLUMNS = (LINUX, NO_PURGE, LINUX_ELIDE, ACCEL, ACCEL_ELIDE)

LINUX_DISK = Column("linux", "kernel sockets, CUBIC over veth, and the file on the disk")
LOG_COPY = replace(
    ACCEL_ELIDE,
    name="log-copy",
    description="as accel-elide, with appends copied into the write log, and written back to disk",
    logs=True,
)
LOG_REFERENCE = replace(
    LOG_COPY,
    name="log-reference",
    description="as log-copy, with records that refer to the received bytes",
    refers=True,
)
# From accel on, each column adds one mechanism to the column before it.
PERSISTENCE_COLUMNS = (
    LINUX_DISK,
    Column(
        "linux-tmpfs",
        "as linux, with the file on tmpfs: what the medium alone gives, with nothing durable",
        on_tmpfs=True,
    ),
    replace(ACCEL, description="as linux, with the fast path on both hosts over memif"),
    ACCEL_ELIDE,
    LOG_COPY,
    LOG_REFERENCE,
)
