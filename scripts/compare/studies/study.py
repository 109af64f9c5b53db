"""A study names its figures, and takes samples of them on each stack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lab import LabError, Stats

from ..measure import Settings
from ..scenarios import PairMaker, Testbed

LINUX, ACCEL = STACKS = ("linux", "accel")


@dataclass(frozen=True)
class Figure:
    key: str  # its name in JSON
    label: str
    layout: str = ",.0f"
    aim: str = ""  # printed, and never enforced
    compared: bool = True  # whether accel's over Linux's says anything


# A study that has this figure has a ratio like any other scenario's.
THROUGHPUT = "requests_per_second"


@dataclass(frozen=True)
class Sample:
    stack: str
    values: dict[str, float]  # by key; a figure that the stack lacks is left out
    counters: dict[str, Stats] = field(default_factory=dict)


@dataclass(frozen=True)
class Round:
    testbed: Testbed
    stacks: Sequence[str]  # in this round's order
    settings: Settings

    def pair_maker(self, stack: str) -> PairMaker:
        return self.testbed.accel if stack == ACCEL else self.testbed.linux


class Study(Protocol):
    @property
    def description(self) -> str:
        ...

    @property
    def caveat(self) -> str:
        ...

    @property
    def figures(self) -> Sequence[Figure]:
        ...

    def samples(self, this: Round) -> Iterator[Sample]:
        """As many of one stack as of the other. Those of the same rank are compared."""


@dataclass(frozen=True)
class StudyScenario:
    testbed: Testbed
    label: str
    workload: Study
    stacks: tuple[str, ...] = STACKS
    slow: bool = False  # so it takes only every third round

    @property
    def name(self) -> str:
        return f"{self.testbed.name}-{self.label}"


@dataclass
class StudyResult:
    scenario: StudyScenario
    samples: dict[str, list[Sample]]
    rounds: int = 0

    @classmethod
    def empty(cls, scenario: StudyScenario, columns: Sequence[str]) -> "StudyResult":
        if not (stacks := [stack for stack in scenario.stacks if stack in columns]):
            raise LabError(f"none of the chosen columns applies to {scenario.name}")
        return cls(scenario, {stack: [] for stack in stacks})

    def run_round(self, settings: Settings) -> None:
        """The stacks take turns to go first."""
        order = list(self.samples)[:: -1 if self.rounds % 2 else 1]
        for sample in self.scenario.workload.samples(Round(self.scenario.testbed, order, settings)):
            self.samples[sample.stack].append(sample)
        self.rounds += 1

    def values(self, stack: str, figure: Figure) -> list[float]:
        samples = self.samples.get(stack, [])
        return [sample.values[figure.key] for sample in samples if figure.key in sample.values]

    def ratios(self, figure: Figure) -> list[float]:
        pairs = zip(self.values(ACCEL, figure), self.values(LINUX, figure))
        return [ours / theirs for ours, theirs in pairs if figure.compared and theirs > 0]
