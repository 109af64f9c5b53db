"""CPython's own tests of sockets give the same results under the shim as on Linux."""

import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lab import loopback_host
from support.deployment import detours
from support.forcing import make_lab

SUITE = Path("/usr/lib/python3.11/test")
TIMEOUT = 400
ASYNCIO_SHARES = 3
MOST_RETRIED = 5
RETRIES = 3

# The least number of tests that pass, and of ends of connections that accel carries for them.
# test_poll and test_selectors use only pipes and Unix sockets.
MODULES = {
    "test_asyncio": (2200, 600),
    "test_epoll": (9, 8),
    "test_ftplib": (90, 400),
    "test_httplib": (110, 120),
    "test_poll": (7, 0),
    "test_selectors": (70, 0),
    "test_socket": (450, 360),
    "test_socketserver": (25, 50),
    "test_ssl": (160, 230),
}
# All that goes round accel: calls to closed ports, and FTP's ABOR, which is urgent data.
DETOURS = {
    "test_asyncio": {"kernel_no_listener": 16},
    "test_ftplib": {"handed_back_urgent_data": 1, "handed_back_peer": 1},
    "test_socket": {"kernel_no_listener": 3},
    "test_ssl": {"kernel_no_listener": 1},
}


def shares(module):
    """Splits the longest module. Much of its time is sleep."""
    if module != "test_asyncio":
        return [[module]]
    files = sorted((SUITE / module).glob("test_*.py"))
    parts = [f"{module}.{path.stem}" for path in files]
    return [parts[first::ASYNCIO_SHARES] for first in range(ASYNCIO_SHARES)]


def outcome(case):
    tags = {child.tag for child in case} & {"failure", "error", "skipped"}
    return min(tags, default="ok")


class Run:
    """One module, on a host of its own that has only loopback."""

    def __init__(self, lab, module, shim, *options):
        self.host = loopback_host(lab) if shim else lab.host("linux")
        # A namespace does not confine VSOCK. Only test_socketserver means loopback by "network".
        command = ["/usr/bin/python3.11", "-E", "-m", "test", "-v", "--ignore=*VSOCK*", *options]
        # Newer kernels have no UDP-Lite, and the failure of those tests ends the whole run.
        command += ["--ignore=*UDPLITE*"]
        command += ["--use=network"] if module == "test_socketserver" else []
        env = {"TMPDIR": str(self.host.directory)}
        self.processes = {}
        for number, share in enumerate([[module]] if options else shares(module)):
            report = self.host.directory / f"report{number}.xml"
            self.processes[report] = self.host.start(
                [*command, f"--junit-xml={report}", *share], shim=shim, env=env
            )

    def results(self):
        results = {}
        for report, process in self.processes.items():
            process.wait(TIMEOUT)
            assert report.exists(), process.describe()
            cases = ElementTree.parse(report).iter("testcase")
            results |= {case.get("name"): outcome(case) for case in cases if case.get("name")}
        return results


@pytest.fixture(scope="module")
def runs(request, build, installed):
    """All run side by side, and have ended before any result is looked at."""
    installed(SUITE / "test_socket.py")
    chosen = [item for item in request.session.items if item.module is request.module]
    with make_lab(build) as lab:
        runs = {
            module: [Run(lab, module, shim) for shim in (False, True)]
            for module in (item.callspec.params["module"] for item in chosen)
        }
        for pair in runs.values():
            for process in (process for run in pair for process in run.processes.values()):
                process.wait(TIMEOUT)
        yield runs


def common_outcome_when_alone(lab, module, name):
    """A few of the tests set time limits, down to 10 ms, that a busy machine misses."""
    for _ in range(RETRIES):
        linux, accel = (Run(lab, module, shim, f"--match={name}").results() for shim in (0, 1))
        if name in linux and linux == accel:
            return accel[name]
    return None


@pytest.mark.parametrize("module", MODULES)
def test_same_results_as_on_linux(runs, lab, module):
    least_tests, least_ends = MODULES[module]
    linux, accel = (run.results() for run in runs[module])

    # A test with a failed subtest is missing from the report.
    names = {name for name, _ in linux.items() ^ accel.items()}
    differing = {name: (linux.get(name), accel.get(name)) for name in names}
    assert len(differing) <= MOST_RETRIED, differing
    for name, outcomes in differing.items():
        accel[name] = common_outcome_when_alone(lab, module, name)
        assert accel[name], f"{name}: {outcomes} on Linux and accel"
        warnings.warn(f"{name} agreed only when run alone; before: {outcomes} on Linux and accel")
    stats = runs[module][1].host.stats()
    assert list(accel.values()).count("ok") >= least_tests
    assert stats["connections_opened"] >= least_ends
    assert detours(stats) == DETOURS.get(module, {})
