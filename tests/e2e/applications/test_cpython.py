"""CPython's own tests of sockets give the same results under the shim as on Linux."""

from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lab import loopback_host
from support.deployment import ROUTINE, fallbacks
from support.forcing import make_lab

SUITE = Path("/usr/lib/python3.11/test")
TIMEOUT = 400
ASYNCIO_PROCESSES = 3

# For each module: the least number of cases that pass, and of ends that become direct. The latter
# is half the usual number, since a connection may be closed before both ends have been offered.
# test_poll and test_selectors use only pipes and Unix sockets.
MODULES = {
    "test_asyncio": (2200, 300),
    "test_epoll": (9, 4),
    "test_ftplib": (90, 200),
    "test_httplib": (110, 56),
    "test_poll": (7, 0),
    "test_selectors": (70, 0),
    "test_socket": (450, 150),
    "test_socketserver": (25, 18),
    "test_ssl": (160, 120),
}
# FTP's ABOR is urgent data.
FALLBACKS = {*ROUTINE, "handed_back_urgent_data"}

# These cases can fail on a busy machine with no shim loaded. They run, and their connections are
# counted, but their outcomes are not compared. Each pattern matches the end of a case's full name.
DEPEND_ON_TIMING = (
    # They assert that a call takes less than a limit, of 10 ms to 1 s.
    "TestEPoll.test_control_and_wait",
    "TestEPoll.test_unregister_closed",
    "SelectorTestCase.test_timeout",
    "NonBlockingTCPTests.testAccept",
    "BaseEventLoopTests.test_time_and_call_at",
    "EventLoopTests.test_prompt_cancellation",
    "EventLoopTests.test_run_until_complete",
    # They expect timers that are 10 ms to 1 s apart to fire in separate rounds of the event loop.
    # None of them opens a connection.
    "test_taskgroups.*",
    "test_timeouts.*",
    "test_waitfor.*",
    "test_tasks.*.test_cancel_gather_2",
    "test_tasks.RunCoroutineThreadsafeTests.*",
    "test_locks.SemaphoreTests.test_acquire_no_hang",
    "test_pep492.CoroutineTests.test_double_await",
    # They give another thread or process 1 s or less to do its part.
    "PollTests.test_threaded_poll",
    "test_ftplib.*.test_with_statement",
    "TCPCloserTest.testClose",
    "test_socket.*.testReadAfterTimeout",
    "test_socket.*.testSmallReadNonBlocking",
    "test_socket.*.testWithTimeoutTriggeredSend",
    "NetworkConnectionBehaviourTest.testOutsideTimeout",
    "SimpleBackgroundTests.test_get_server_certificate_timeout",
    "ThreadedTests.test_handshake_timeout",
    "test_asyncio.*.test_connect_accepted_socket",
    "test_asyncio.*.test_create_connection_ssl_slow_handshake",
    "test_asyncio.*.test_start_tls_slow_client_cancel",
    "test_asyncio.test_ssl.*.test_flush_before_shutdown",
    "test_asyncio.test_ssl.*.test_remote_shutdown_receives_trailing_data",
    "test_asyncio.test_ssl.*.test_ssl_handshake_timeout",
    "test_asyncio.test_sslproto.*.test_handshake_timeout",
    "test_subprocess.*.test_kill_issue43884",
    "test_subprocess.*.test_stdin_broken_pipe",
    # They assume an order of events between threads or processes that nothing enforces.
    "MiscTestCase.test_threads_reaped",
    "TestPreHandshakeClose.*",
)


def split(module):
    """Returns what each process runs. test_asyncio is the longest module, and mostly sleeps."""
    if module != "test_asyncio":
        return [[module]]
    files = sorted((SUITE / module).glob("test_*.py"))
    parts = [f"{module}.{path.stem}" for path in files]
    return [parts[first::ASYNCIO_PROCESSES] for first in range(ASYNCIO_PROCESSES)]


def outcome(case):
    tags = {child.tag for child in case} & {"failure", "error", "skipped"}
    return min(tags, default="ok")


class Run:
    """One module, on a host of its own that has only loopback."""

    def __init__(self, lab, module, shim):
        self.host = loopback_host(lab) if shim else lab.host("linux")
        self.host.takeover = "eager"
        # A namespace does not confine VSOCK. Only test_socketserver means loopback by "network".
        command = ["/usr/bin/python3.11", "-E", "-m", "test", "-v", "--ignore=*VSOCK*"]
        # Newer kernels have no UDP-Lite, and the failure of those tests ends the whole run.
        command += ["--ignore=*UDPLITE*"]
        command += ["--use=network"] if module == "test_socketserver" else []
        env = {"TMPDIR": str(self.host.directory)}
        self.processes = {}
        for number, names in enumerate(split(module)):
            report = self.host.directory / f"report{number}.xml"
            self.processes[report] = self.host.start(
                [*command, f"--junit-xml={report}", *names], shim=shim, env=env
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
    """Runs all chosen modules at once, on Linux and under the shim, and waits for them."""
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


def depends_on_timing(name):
    return any(fnmatchcase(name, f"*{pattern}") for pattern in DEPEND_ON_TIMING)


@pytest.mark.parametrize("module", MODULES)
def test_same_results_as_on_linux(runs, module):
    least_tests, least_ends = MODULES[module]
    linux, accel = (run.results() for run in runs[module])

    # Only a case that passes or skips on Linux says what accel must do. A case with a failed
    # subtest is missing from its report.
    expected = {name: result for name, result in linux.items() if result in ("ok", "skipped")}
    differing = {
        name: {"linux": result, "accel": accel.get(name)}
        for name, result in expected.items()
        if accel.get(name) != result and not depends_on_timing(name)
    }
    assert not differing
    stats = runs[module][1].host.stats()
    assert sum(accel[name] == "ok" or depends_on_timing(name) for name in accel) >= least_tests
    assert stats["connections_opened"] >= least_ends
    assert set(fallbacks(stats)) <= FALLBACKS
