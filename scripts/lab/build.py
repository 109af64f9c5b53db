"""Where the programs under test are."""

import os
from dataclasses import dataclass
from pathlib import Path

from .waiting import LabError

REPOSITORY = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Build:
    """One set of accel's programs, in a build directory or installed."""

    acceld: Path
    accelctl: Path
    shim: Path
    bench_directory: Path | None = None  # the programs of tests/bench/, which are not installed

    @classmethod
    def in_directory(cls, directory: Path) -> "Build":
        names = ("acceld", "accelctl", "libaccel.so", "tests/bench")
        return cls(*(directory.resolve() / name for name in names))

    @classmethod
    def default(cls) -> "Build":
        return cls.in_directory(Path(os.environ.get("ACCEL_BUILD") or REPOSITORY / "build"))

    @property
    def directory(self) -> Path:
        return self.acceld.parent

    def bench_program(self, name: str) -> Path:
        path = (self.bench_directory or self.directory / "tests/bench") / name
        if not path.exists():
            raise LabError(f"{path} does not exist; build the target bench-programs")
        return path

    def missing(self) -> list[Path]:
        return [path for path in (self.acceld, self.accelctl, self.shim) if not path.exists()]
