"""Redis with appendfsync always, with accel's mechanisms added one at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .. import report
from ..columns import LINUX_DISK, LOG_REFERENCE, PERSISTENCE_COLUMNS
from ..columns import Column, legend, tuning, tuning_notes
from ..measure import CPU, SERVER_CPU, Round, Sample, Settings
from ..ratios import range_text, spread
from ..scenario import Experiment, Result, Rows
from ..workload import KIB, MIB
from . import disk
from .measure import ELISION_THRESHOLD, SyncedSets, run_once

EMULATED = (
    "The log is in emulated persistent memory (tmpfs with PMEM_IS_PMEM_FORCE=1): it flushes "
    "caches and fences as on the real thing, at the speed of DRAM, and would not outlast the power."
)
# Each round also samples the disk alone, in MB/s, in each of the WAYS to write to it.
DISK = Column("disk")
WAYS = {"buffered": "through the page cache", "direct": "with O_DIRECT"}


@dataclass(frozen=True)
class Persistence(Experiment):
    sets: SyncedSets

    tables = (
        "scenario|column|>requests/s|>p50 us|>p99 us|>MB/s|over linux|>server CPU us|>all CPU us"
        "|>copies elided",
        "scenario|column|>by reference|>log waits|>turnovers|>catch-up ms",
    )
    columns = PERSISTENCE_COLUMNS

    @property
    def description(self) -> str:
        sets = self.sets
        return (
            f"Redis SET, {sets.size // KIB} KiB, appendfsync always, {sets.keys} keys, "
            f"{sets.connections} connection{'' if sets.connections == 1 else 's'}"
        )

    def require_ready(self) -> None:
        disk.require_disk(self.sets.disk)

    def order(self, columns: Sequence[Column], round_number: int) -> Sequence[Column]:
        """Each round starts one column later, so that every column gets every position."""
        first = round_number % len(columns)
        return [*columns[first:], *columns[:first]]

    def samples(self, this: Round) -> Iterator[Sample]:
        yield Sample(DISK, disk.ceilings(self.sets.disk, self.sets.seconds / 6))
        for column in this.columns:
            yield run_once(this, column, self.sets)

    def rows(self, result: Result) -> Sequence[Rows]:
        return (
            [_speed_row(result, column) for column in result.columns],
            [_log_row(result, column) for column in result.columns if column.logs],
        )

    def _remarks(self, result: Result) -> Iterator[str]:
        yield f"{result.scenario.name}: {self.description}. The client {self.sets.sending.value}."
        rates = (f"{range_text(r, ',.0f', ' MB/s')} {WAYS[w]}" for w, r in _disk(result).items())
        yield f"  The disk's ceiling: {', '.join(rates)}."
        if not self.sets.elidable and not tuning():
            yield (
                f"  The values are below elision's threshold of {ELISION_THRESHOLD // KIB} KiB, so "
                "neither elision nor references are expected to apply, or to gain."
            )
        for column in result.columns:
            if (least := min(result.values(column, "seconds"))) < 0.9 * self.sets.seconds:
                yield f"  {column.name} ran for as little as {least:.1f} s, to bound its file."

    def notes(self, result: Result, settings: Settings) -> Sequence[Iterable[str]]:
        sets = self.sets
        of_log = [
            EMULATED,
            f"Turnovers: how many times the log's {sets.log_mib} MiB went through it on the "
            "clock. Log waits: writes that a full log held up, with those of the warm-up.",
            "Catch-up: from the last reply until write-back had synced all. It is on the clock.",
        ]
        method = [
            *(of_log if any(column.logs for column in result.columns) else []),
            f"Medians of {settings.rounds} interleaved runs of about {sets.seconds:g} s, each "
            f"after {sets.warm_up_seconds:.2g} s of warm-up (lowest to highest round).",
            "The clock starts and stops with every acknowledged byte synced in the file. "
            "AOF rewrites are off.",
            f"The disk: {sets.disk} ({disk.file_system(sets.disk)}). Its ceiling: appends of "
            f"{disk.BLOCK // MIB} MiB, each with fdatasync, in every round.",
            "Server CPU: Redis, write-back and the daemons, for each request (and as a share of "
            "their one CPU). On accel it includes polling.",
            "All CPU: the busy time of both hosts' CPUs, with the kernel's threads and interrupts.",
        ]
        return ["\n".join(self._remarks(result))], legend(result.columns), tuning_notes(), method

    def json_fields(self, result: Result) -> dict[str, object]:
        """The entry's own `ratio` is that of all mechanisms together: log-reference over linux."""
        sets = self.sets
        fields: dict[str, object] = {
            "testbed": " ".join(legend(result.columns)),
            "note": EMULATED,
            "client": sets.sending.value,
            "tuning": tuning(),
            "seconds": sets.seconds,
            "connections": sets.connections,
            "keys": sets.keys,
            "log_bytes": sets.log_mib * MIB,
            "disk": {
                "directory": str(sets.disk),
                "file_system": disk.file_system(sets.disk),
                "megabytes_per_second": {way: spread(r) for way, r in _disk(result).items()},
            },
        }
        if whole := _over_linux(result, LOG_REFERENCE):
            fields["ratio"] = spread(whole)
        for column in result.columns:
            ratio = {"ratio": spread(ratios)} if (ratios := _over_linux(result, column)) else {}
            fields[column.key] = report.column_fields(result, column) | ratio
        return fields


def _disk(result: Result) -> dict[str, list[float]]:
    return {way: rates for way in WAYS if (rates := result.values(DISK, way))}


def _over_linux(result: Result, column: Column) -> list[float]:
    return [] if column == LINUX_DISK else result.ratios((column, LINUX_DISK))


def _speed_row(result: Result, column: Column) -> list[str]:
    medians = result.medians(column)
    return [
        column.name,
        *report.speed_cells(medians),
        f"{medians['megabytes_per_second']:,.0f}",
        range_text(_over_linux(result, column)),
        report.cpu_cell(medians, SERVER_CPU),
        f"{medians[CPU]:,.1f}",
        f"{medians['copies_elided']:.2f}" if column.elides else "",
    ]


def _log_row(result: Result, column: Column) -> list[str]:
    medians = result.medians(column)
    return [
        column.name,
        f"{medians['share_referenced']:.0%}",
        f"{medians['log_waits']:,.0f}",
        f"{medians['log_turnovers']:,.1f}",
        f"{1000 * medians['catch_up_seconds']:,.0f}",
    ]
