"""A pytest plugin. A stage can take most of an hour, so each failure is explained as it happens."""

import sys


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}", file=sys.__stdout__, flush=True)
