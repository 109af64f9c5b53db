"""Runs many preloaded visitors, a few at a time. usage: crowd.py SHIM ADDRESS PORT COUNT"""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ENDINGS = ("close", "exit-unclosed", "exit-unread", "killed-listening", "killed-busy")

shim, address, port, count = sys.argv[1:]


def visit(ending):
    command = [sys.executable, "-IS", Path(__file__).with_name("visitor.py"), address, port, ending]
    env = dict(os.environ, LD_PRELOAD=shim, ACCEL_REQUIRE="1")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as visitor:
        if visitor.stdout.read(1):
            visitor.kill()
    expected = -signal.SIGKILL if ending.startswith("killed") else 0
    assert visitor.returncode == expected, f"{ending}: status {visitor.returncode}"


with ThreadPoolExecutor(4) as pool:
    list(pool.map(visit, itertools.islice(itertools.cycle(ENDINGS), int(count))))
