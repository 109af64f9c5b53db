"""Runs short_client.py many times under the shim, four at a time.

usage: crowd.py SHIM ADDRESS PORT COUNT
"""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ENDINGS = ("close", "exit-unclosed", "exit-unread", "killed-listening", "killed-busy")

shim, address, port, count = sys.argv[1:]


def run_client(ending):
    program = Path(__file__).with_name("short_client.py")
    command = [sys.executable, "-IS", program, address, port, ending]
    env = dict(os.environ, LD_PRELOAD=shim, ACCEL_REQUIRE="1")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as client:
        if client.stdout.read(1):
            client.kill()
    expected = -signal.SIGKILL if ending.startswith("killed") else 0
    assert client.returncode == expected, f"{ending}: status {client.returncode}"


with ThreadPoolExecutor(4) as pool:
    list(pool.map(run_client, itertools.islice(itertools.cycle(ENDINGS), int(count))))
