"""Random file calls give the same results through the kernel and through the write log.

ACCEL_TEST_FILE_SEEDS=N runs more sequences.
"""

import os
import shutil

import pytest

from support.forcing import FORCE
from support.write_log import file_program

SEEDS = int(os.environ.get("ACCEL_TEST_FILE_SEEDS") or 20)
TIMEOUT = 60 + SEEDS


def trace(store, first, count, **options):
    """Returns the output of `count` sequences. To repeat one, run: file-calls SEED 1"""
    command = [file_program(store.host.build, "file-calls"), first, count]
    lines = store.start(command, **options).finish(TIMEOUT).splitlines()
    for folder in store.files.iterdir():
        shutil.rmtree(folder)
    assert lines[-1].startswith(f"{first + count - 1} ended")
    return lines


@pytest.mark.parametrize(
    "store, first, count, settings",
    (
        pytest.param("emulated", 1_000_000, SEEDS, {}, id="copied"),
        pytest.param("emulated", 2_000_000, SEEDS, FORCE, id="referenced"),
        pytest.param("disk", 3_000_000, 1 + SEEDS // 20, {}, id="disk"),
    ),
    indirect=["store"],
)
def test_the_log_agrees_with_linux(store, first, count, settings):
    expected = trace(store, first, count, shim=False)
    messages = store.directory.with_name("messages")
    seen = trace(store, first, count, ACCEL_LOG=f"info:{messages}", **settings)

    for ours, linux in zip(seen, expected, strict=True):
        assert ours == linux
    assert messages.read_text().count("logging appends to") > count
    # Only the sequences that end with exit() report counters.
    assert store.totals()["log_bytes_referenced"] or not settings


def test_a_seed_fixes_its_sequence(store):
    first, again, other = (trace(store, seed, 1, shim=False) for seed in (7, 7, 8))

    assert first == again
    assert first[-1].partition(":")[2] != other[-1].partition(":")[2]
