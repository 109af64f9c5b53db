"""Sums JUnit reports into one line. Fails if a test failed or a report is missing or empty.

With CI=true a skipped test counts as failed, because CI must have everything that the tests need.
This is the only place with that rule: a test that cannot run just skips, and says why.

usage: scripts/tally.py REPORT...
"""

import os
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

# The beginnings of the reasons for a skip that no set-up of a machine can rule out.
UNAVOIDABLE_SKIPS = (
    "only for x86-64",
    # This depends on how fragmented physical memory is at that moment.
    "the kernel has no huge page to spare",
)


def _outcome(case: ElementTree.Element) -> str:
    if any(child.tag in ("failure", "error") for child in case):
        return "failed"
    skip = case.find("skipped")
    if skip is None:
        return "passed"
    reason = skip.get("message") or case.findtext("system-out") or "no reason given"
    if os.environ.get("CI") != "true" or reason.startswith(UNAVOIDABLE_SKIPS):
        return "skipped"
    name = f"{case.get('classname')} {case.get('name')}"
    print(f"{name} may not skip in CI: {reason.strip()}", file=sys.stderr)
    return "failed"


def main() -> int:
    counts: Counter[str] = Counter()
    for report in map(Path, sys.argv[1:]):
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
        if not cases:
            print(f"{report} holds no results: that suite did not run", file=sys.stderr)
            counts["failed"] += 1
        counts.update(map(_outcome, cases))
    print(", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "skipped")))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
