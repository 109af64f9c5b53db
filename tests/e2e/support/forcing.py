"""Runs tests with ACCEL_ELIDE=force: those marked `forced`, or all if ACCEL_TEST_ELIDE=force."""

import json
import os

import pytest

from lab import Lab

FORCE = {"ACCEL_ELIDE": "force"}
# nginx's workers, haproxy, memcached and PostgreSQL run as nobody.
GRANT = ("--group", "nogroup", "--userfaultfd-users", "nobody")


class Reports:
    """A file for ACCEL_STATS, to which any user's programs can add their line."""

    def __init__(self, directory):
        self.path = directory / "reports.json"
        self.path.touch()
        self.path.chmod(0o666)
        self.env = {"ACCEL_STATS": str(self.path)}

    def matching(self, **fields):
        reports = map(json.loads, self.path.read_text().splitlines())
        return [report for report in reports if fields.items() <= report.items()]


class ForcedLab(Lab):
    """A lab whose preloaded programs run with ACCEL_ELIDE=force, unless a test overrides that."""

    def __enter__(self):
        self.reports = Reports(super().__enter__().directory)
        return self

    def host(self, name, cpu=None):
        host = super().host(name, cpu)
        start, start_daemon = host.start, host.start_daemon

        def start_forced(command, *, shim=False, env=None):
            settings = FORCE | self.reports.env if shim else {}
            return start(command, shim=shim, env=settings | (env or {}))

        host.start = start_forced
        host.start_daemon = lambda *options: start_daemon(*GRANT, *options)
        return host

    def assert_elided_by(self, program):
        """Checks that `program` elided some bytes.

        A program writes its counters as it exits, so this first stops every process but the
        daemons.
        """
        for host in self.hosts:
            for process in reversed(host.processes):
                if process.status is None and not (host.daemon and process is host.daemon.process):
                    process.stop()
        reports = self.reports.matching(program=program)
        assert sum(report["bytes_elided"] for report in reports), self.reports.path.read_text()


def make_lab(build, forced=False):
    """On this lab's networks accel carries every connection, however short or quiet."""
    switch = os.environ.get("ACCEL_TEST_ELIDE", "")
    if switch not in ("", "force"):
        pytest.exit(f"ACCEL_TEST_ELIDE={switch} is not understood; use force, or unset it", 2)
    return (ForcedLab if forced or switch else Lab)(build, takeover="eager")


def forced(*values, program):
    """Returns test parameters for a run with ACCEL_ELIDE=force, in which `program` must elide."""
    return pytest.param(*values, marks=pytest.mark.forced(program), id=f"{'-'.join(values)}-forced")


def pytest_configure(config):
    config.addinivalue_line("markers", "forced(program): runs with ACCEL_ELIDE=force")


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    outcome = yield
    mark = pyfuncitem.get_closest_marker("forced")
    if mark and not outcome.excinfo:
        pyfuncitem.funcargs["lab"].assert_elided_by(*mark.args)
