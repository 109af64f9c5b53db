"""CI does not run `scripts/test.sh --quick`, so this finds a renamed test in its list."""

import subprocess
import sys

from lab import REPOSITORY


def test_every_listed_test_exists():
    folder = REPOSITORY / "tests" / "e2e"
    lines = (folder / "quick.txt").read_text().splitlines()
    names = [line for line in lines if line and not line.startswith("#")]
    command = [sys.executable, "-B", "-m", "pytest", "--collect-only", "--quiet", *names]

    process = subprocess.run(command, cwd=folder, capture_output=True, text=True)

    assert names and process.returncode == 0, process.stdout + process.stderr
