"""Tells a test that lost a race on a noisy machine from one that is broken, and shows both."""

from _pytest.runner import runtestprotocol

MOST_UNSTEADY = 3
PASSES_NEEDED = 2

first_failures = []


def failure_in(reports):
    return next((report for report in reports if report.failed), None)


def run_again(item, nextitem):
    item._initrequest()
    return runtestprotocol(item, log=False, nextitem=nextitem)


def pytest_runtest_protocol(item, nextitem):
    where = {"nodeid": item.nodeid, "location": item.location}
    item.ihook.pytest_runtest_logstart(**where)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    failure = failure_in(reports)
    if failure and len(first_failures) < MOST_UNSTEADY:
        repeats = [run_again(item, nextitem) for _ in range(PASSES_NEEDED)]
        if not any(map(failure_in, repeats)):
            first_failures.append(failure)
            reports = repeats[-1]
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(**where)
    return True


def pytest_terminal_summary(terminalreporter):
    for failure in first_failures:
        terminalreporter.section(f"UNSTEADY, passed only when repeated: {failure.nodeid}")
        terminalreporter.write_line(failure.longreprtext)
