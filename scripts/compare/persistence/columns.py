"""The ways to run the server. From accel on, each adds one mechanism to the one before."""

from dataclasses import dataclass

from ..elision import columns as elision


@dataclass(frozen=True)
class Column(elision.Column):
    on_tmpfs: bool = False
    logs: bool = False
    refers: bool = False


LINUX = Column("linux", "kernel sockets, CUBIC over veth, and the file on the disk")
TMPFS = Column(
    "linux-tmpfs",
    "as linux, with the file on tmpfs: what the medium alone gives, with nothing durable",
    on_tmpfs=True,
)
ACCEL = Column("accel", "as linux, with the fast path on both hosts over memif", fast_path=True)
ELIDE = Column("accel-elide", "as accel, with elision in the server", fast_path=True, elides=True)
BY_COPY = Column(
    "log-copy",
    "as accel-elide, with appends copied into the write log, and digested to the disk",
    fast_path=True,
    elides=True,
    logs=True,
)
BY_REFERENCE = Column(
    "log-reference",
    "as log-copy, with records that refer to the received bytes",
    fast_path=True,
    elides=True,
    logs=True,
    refers=True,
)
COLUMNS = (LINUX, TMPFS, ACCEL, ELIDE, BY_COPY, BY_REFERENCE)
