"""A scenario is an experiment on a testbed. Its result is the samples of some rounds."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from .columns import ACCEL, LINUX, Column, Comparison
from .measure import CPU, THROUGHPUT, Round, Sample, Settings
from .ratios import paired
from .testbeds import Testbed

Rows = Iterable[list[str]]


@dataclass(frozen=True)
class Figure:
    key: str  # in a sample's values, and in JSON
    label: str
    layout: str = ",.0f"  # a format specification
    aim: str = ""  # printed, and never enforced
    compared: bool = True  # whether the ratio of accel's value to Linux's means anything


class Experiment(ABC):
    """What is particular to one kind of scenario: how to take samples, and what to show."""

    # The headings of each table, separated by "|". A heading that starts with ">" is aligned
    # right. Experiments that have the same headings share their tables.
    tables: ClassVar[tuple[str, ...]]
    # The throughput ratios to show after each round, and a line that explains them.
    progress: tuple[Comparison, ...] = ()
    progress_heading = ""

    @property
    @abstractmethod
    def description(self) -> str:
        ...

    @property
    def columns(self) -> Sequence[Column]:
        return (LINUX, ACCEL)

    @property
    def figures(self) -> Sequence[Figure]:
        """The values that --against compares, and that a study's table lists."""
        return (Figure(THROUGHPUT, "requests/s"), Figure(CPU, "CPU us/request", ",.2f"))

    def chosen_columns(self, names: Collection[str]) -> Sequence[Column]:
        """The columns to run, given the names from --columns."""
        return [column for column in self.columns if column.name in names]

    def require_ready(self) -> None:
        """Fails, before anything is built or measured, if this machine lacks something."""

    def order(self, columns: Sequence[Column], round_number: int) -> Sequence[Column]:
        """Every second round is reversed, so that two rounds of two columns run A B B A."""
        return columns[::-1] if round_number % 2 else columns

    @abstractmethod
    def samples(self, this: Round) -> Iterator[Sample]:
        """Runs one round. Each column must get as many samples as the others."""

    @abstractmethod
    def rows(self, result: "Result") -> Sequence[Rows]:
        """For each of `tables`, this scenario's rows, without the first cell, which names it."""

    @abstractmethod
    def notes(self, result: "Result", settings: Settings) -> Sequence[Iterable[str]]:
        """Groups of lines for below the tables. Scenarios' groups are merged, without repeats."""

    @abstractmethod
    def json_fields(self, result: "Result") -> dict[str, object]:
        """What the scenario's entry has besides its name, workload and testbed."""

    def title(self, result: "Result") -> str:
        """The first cell of the scenario's rows."""
        return result.scenario.name


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    testbed: Testbed
    experiment: Experiment
    slow: bool = False  # a slow scenario gets a third of the rounds


class Result:
    def __init__(self, scenario: Scenario, columns: Sequence[Column] = ()) -> None:
        self.scenario = scenario
        self.columns = columns or scenario.experiment.columns
        self.rounds = 0
        self.samples: list[Sample] = []

    def samples_of(self, column: Column) -> list[Sample]:
        return [sample for sample in self.samples if sample.column == column]

    def values(self, column: Column, key: str) -> list[float]:
        return [sample.values[key] for sample in self.samples_of(column) if key in sample.values]

    def medians(self, column: Column) -> dict[str, float]:
        keys = dict.fromkeys(key for sample in self.samples_of(column) for key in sample.values)
        return {key: statistics.median(self.values(column, key)) for key in keys}

    def ratios(self, comparison: Comparison, key: str = THROUGHPUT, group: int = 1) -> list[float]:
        """The nth sample of one column over the nth of the other. Empty if either did not run."""
        ours, base = comparison
        return paired(self.values(ours, key), self.values(base, key), group)


def run_round(result: Result, settings: Settings) -> None:
    scenario = result.scenario
    columns = scenario.experiment.order(result.columns, result.rounds)
    result.samples += scenario.experiment.samples(Round(scenario.testbed, columns, settings))
    result.rounds += 1
