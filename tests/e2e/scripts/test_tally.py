"""scripts/tally.py counts the results of pytest and meson, and lets nothing skip in CI."""

import subprocess
import sys

import pytest

from lab import REPOSITORY

PASSED = '<testcase classname="suite" name="good"/>'
# As pytest writes a skip, and as meson does for a cmocka case and for exit status 77.
SKIPS = (
    '<skipped type="pytest.skip" message="needs two CPUs">test_cores.py:12</skipped>',
    "<skipped/><system-out>long_ranges_bypass_the_cache</system-out>",
    "<skipped/>",
)


def tally(folder, result, ci):
    """Returns the process that has counted one passed case and one with `result`."""
    report = folder / "report.xml"
    case = f'<testcase classname="suite" name="other">{result}</testcase>'
    report.write_text(f"<testsuites><testsuite>{PASSED}{case}</testsuite></testsuites>")
    command = [sys.executable, REPOSITORY / "scripts/tally.py", report]
    return subprocess.run(command, env={"CI": "true"} if ci else {}, capture_output=True, text=True)


@pytest.mark.parametrize("skip", SKIPS, ids=("pytest", "cmocka", "status"))
def test_a_skip_fails_in_ci_and_nowhere_else(tmp_path, skip):
    outside, inside = (tally(tmp_path, skip, ci) for ci in (False, True))

    assert (outside.returncode, outside.stdout) == (0, "1 passed, 0 failed, 1 skipped\n")
    assert (inside.returncode, inside.stdout) == (1, "1 passed, 1 failed, 0 skipped\n")
    assert "suite other may not skip in CI" in inside.stderr


def test_an_unavoidable_skip_is_allowed_in_ci(tmp_path):
    process = tally(tmp_path, '<skipped message="only for x86-64: it uses registers"/>', ci=True)

    assert (process.returncode, process.stdout) == (0, "1 passed, 0 failed, 1 skipped\n")


@pytest.mark.parametrize("result", ("<failure/>", "<error/>"))
def test_a_failure_fails_everywhere(tmp_path, result):
    process = tally(tmp_path, result, ci=False)

    assert (process.returncode, process.stdout) == (1, "1 passed, 1 failed, 0 skipped\n")
