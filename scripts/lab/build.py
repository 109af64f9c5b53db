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

    @classmethod
    def default(cls) -> "Build":
        directory = Path(os.environ.get("ACCEL_BUILD") or REPOSITORY / "build").resolve()
        return cls(directory / "acceld", directory / "accelctl", directory / "libaccel.so")

    def bench_program(self, name: str) -> Path:
        """One of those in tests/bench/, which only a build directory has."""
        path = self.acceld.parent / "tests/bench" / name
        if not path.exists():
            raise LabError(f"{path} does not exist; build the target bench-programs")
        return path

    def missing(self) -> list[Path]:
        return [path for path in (self.acceld, self.accelctl, self.shim) if not path.exists()]
