"""scripts/layers.py, on small made-up trees. scripts/lint.sh runs it on the real one."""

import subprocess
import sys

import pytest

from lab import REPOSITORY


def check(folder, files):
    """Returns the exit status and the lines of output for a repository with these files."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    # The variables that git sets for its hooks would point it at the project's own repository.
    options = {"cwd": folder, "env": {"PATH": "/usr/bin:/bin"}, "stdout": subprocess.PIPE}
    subprocess.run(["git", "init"], check=True, **options)
    subprocess.run(["git", "add", "."], check=True, **options)
    process = subprocess.run([sys.executable, REPOSITORY / "scripts/layers.py"], **options)
    return process.returncode, process.stdout.decode().splitlines()


def test_includes_that_point_down_are_accepted(tmp_path):
    files = {
        "shim/hooks/a.c": '#include <sys/socket.h>\n#include "shim/socket/wait/b.h"\n',
        "shim/socket/wait/b.h": '#include "shim/socket/c.h"\n#include "common/abi/d.h"\n',
        "slowpath/main.c": '#include "slowpath/tcp/e.h"\n#include "generated.h"\n',
        "tests/f.c": '#include "shim/hooks/g.h"\n#include "slowpath/tcp/e.h"\n',
    }

    assert check(tmp_path, files) == (0, [])


@pytest.mark.parametrize(
    "layer, include",
    [
        ("shim/runtime", '"shim/hooks/x.h"'),
        ("shim/runtime", "<shim/hooks/x.h>"),
        ("shim/runtime", '"shim/runtime/../hooks/x.h"'),
        ("shim/hooks", '"common/daemons/x.h"'),
        ("ctl", '"slowpath/util/x.h"'),
        ("fastpath/engine", '"fastpath/x.h"'),
    ],
)
def test_a_wrong_include_is_refused(tmp_path, layer, include):
    status, lines = check(tmp_path, {f"{layer}/a.c": f"#include <stdio.h>\n#include {include}\n"})

    assert (status, lines) == (1, [f"{layer}/a.c:2: {layer} may not include {include[1:-1]}"])


@pytest.mark.parametrize("path", ("shim/new/a.c", "new/a.h", "a.c"))
def test_an_unknown_folder_is_refused(tmp_path, path):
    status, lines = check(tmp_path, {path: ""})

    assert (status, lines) == (1, [f"{path}: this folder has no place in scripts/layers.py"])
