"""The memory and descriptors of processes at each checkpoint, and whether they have grown."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# The growth that is allowed. Memory is taken and returned in steps of 1 MiB, and a huge page has
# 2 MiB. The default soak still finds a leak of 20 bytes a connection.
SLACK_KIB = 3072
# accelctl's own connection may not be closed yet.
SLACK_DESCRIPTORS = 2


@dataclass(frozen=True)
class Sample:
    pids: tuple[int, ...]
    kib: int
    descriptors: int


def take_sample(pids: Sequence[int]) -> Sample:
    """File-backed pages, such as code, are left out: the kernel loads and drops them at will."""
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    kib = sum(map(int, re.findall(r"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", statuses, re.M)))
    return Sample(tuple(pids), kib, sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids))


@dataclass(frozen=True)
class Verdict:
    checkpoints: int
    early: Sample
    last: Sample

    @property
    def is_flat(self) -> bool:
        return (
            self.last.kib <= self.early.kib + SLACK_KIB
            and self.last.descriptors <= self.early.descriptors + SLACK_DESCRIPTORS
        )


def judge(samples: Sequence[Sample], fewest: int) -> Verdict:
    """Compares the last sample with the peak of the first half of the samples.

    The first sample would not do, because memory gets its pages only when it is first used. Only
    the samples since the last restart count, because a restart would hide any leak.
    """
    life = [sample for sample in samples if sample.pids == samples[-1].pids]
    if len(life) < fewest:
        raise ValueError(f"it lived through {len(life)} checkpoints, and not {fewest}")
    half = life[: len(life) // 2]
    kib, descriptors = max(each.kib for each in half), max(each.descriptors for each in half)
    return Verdict(len(life), Sample(life[0].pids, kib, descriptors), life[-1])
