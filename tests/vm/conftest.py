"""These tests change the whole machine, so they exist only in the guest of scripts/test-vm.sh."""

import contextlib
from pathlib import Path

import pytest

if "accel.test_guest" not in Path("/proc/cmdline").read_text().split():
    collect_ignore_glob = ["test_*.py"]

pytest.register_assert_rewrite("guest")

from guest import Load, shell  # noqa: E402


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        journal = "journalctl --no-pager --lines=40 --unit=accel --unit=redis-server --unit=dpdk"
        report.sections.append(("journal", shell(journal)))
        report.sections.append(("kernel", shell("dmesg | tail -15")))
        report.sections.append(("counters", shell("accelctl stats 2>&1 | grep -v ' 0  ' || true")))


@pytest.fixture
def start_load():
    with contextlib.ExitStack() as cleanup:
        yield lambda local=False: Load(cleanup, local)
