"""Checks that each folder of the product includes only the folders below it.

usage: scripts/layers.py, from the project's root
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

COMMON = ["common/base", "common/wire", "common/abi", "common/daemons"]

# For each part: what it may include from outside, and then its own folders from the lowest up.
# A folder may include those before it. A folder that is not listed, such as shim/socket/wait,
# belongs to the nearest one above it in the tree that is.
PARTS: list[tuple[list[str], list[str]]] = [
    ([], COMMON),
    (COMMON[:1], ["wlog"]),
    ([*COMMON[:3], "wlog"], ["ctl"]),
    (COMMON, ["fastpath/engine", "fastpath/port", "fastpath/worker", "fastpath"]),
    (
        COMMON,
        [
            "slowpath/util",
            "slowpath/cc",
            "slowpath/tcp",
            "slowpath/policy",
            "slowpath/net",
            "slowpath/place",
            "slowpath/supervisor",
            "slowpath/direct",
            "slowpath/control",
            "slowpath",
        ],
    ),
    (
        [*COMMON[:3], "wlog"],
        [
            "shim/runtime",
            "shim/files",
            "shim/daemon",
            "shim/elide",
            "shim/persist",
            "shim/ring",
            "shim/socket",
            "shim/process",
            "shim/hooks",
        ],
    ),
]

MAY_INCLUDE = {
    folder: {*outside, *folders[: rank + 1]}
    for outside, folders in PARTS
    for rank, folder in enumerate(folders)
}


def layer_of(path: Path) -> str | None:
    return next((str(folder) for folder in path.parents if str(folder) in MAY_INCLUDE), None)


def faults_in(path: Path, text: str) -> Iterator[str]:
    layer = layer_of(path)
    if layer is None:
        yield f"{path}: this folder has no place in scripts/layers.py"
        return
    for number, line in enumerate(text.splitlines(), start=1):
        # Headers are named from the project's root. A name with no folder is made by the build.
        include = re.match(r'\s*#\s*include\s+["<](.*/.*)[">]', line)
        if not include or (line.endswith(">") and not layer_of(Path(include[1]))):
            continue
        if ".." in include[1] or layer_of(Path(include[1])) not in MAY_INCLUDE[layer]:
            yield f"{path}:{number}: {layer} may not include {include[1]}"


def main() -> int:
    listing = ["git", "ls-files", "-z", "*.c", "*.h", ":!tests"]
    paths = map(Path, subprocess.check_output(listing, text=True).split("\0")[:-1])
    faults = [fault for path in paths for fault in faults_in(path, path.read_text())]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
