"""Sums JUnit reports into one line. Fails if a test failed or a report is missing or empty."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def _outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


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
