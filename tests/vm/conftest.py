"""These tests change the whole machine, so they exist only in the guest of scripts/test-vm.sh."""

import contextlib
from pathlib import Path

import pytest

if "accel.test_guest" not in Path("/proc/cmdline").read_text().split():
    collect_ignore_glob = ["test_*.py"]

pytest.register_assert_rewrite("guest")

from guest import Load, shell  # noqa: E402

STATE = """
journalctl --no-pager --lines=25 --unit=accel --unit=redis-server --unit=dpdk
dmesg | tail -5
accelctl stats 2>&1 | grep -v ' 0  ' || true
"""


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Prints each failure at once, since the stage may time out before pytest's summary."""
    report = (yield).get_result()
    if report.failed:
        terminal = item.config.get_terminal_writer()
        terminal.line(f"\n{report.longreprtext}\n{report.capstderr}\n{shell(STATE)}")
        terminal.flush()


@pytest.fixture
def start_load():
    with contextlib.ExitStack() as cleanup:
        yield lambda local=False: Load(cleanup, local)
