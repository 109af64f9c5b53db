"""Tests that run on the host and drive a small guest. `scripts/test-vm.sh interfaces` runs them."""

import contextlib
import os
from pathlib import Path

import pytest

import initramfs
from lab import Build
from machine import Machine

KERNEL = os.environ.get("ACCEL_VM_KERNEL")
if not KERNEL:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("guest")
    archive, console = directory / "initramfs", directory / "console"
    initramfs.pack(archive, Path(KERNEL), Build.default())
    (image,) = Path(KERNEL).glob("boot/vmlinuz-*")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(archive.unlink)
        cleanup.callback(lambda: print(console.read_text(errors="replace")))
        yield Machine(cleanup, image, archive, console)
