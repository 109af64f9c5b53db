"""Minimal ELF files, with only the parts that `accelctl run` and `accelctl doctor` inspect."""

import struct
import sys

LOADER = "/lib64/ld-linux-x86-64.so.2"
with open(sys.executable, "rb") as python:
    OUR_MACHINE = struct.unpack("<18xH", python.read(20))[0]


def elf(loader=LOADER, section=".text", machine=OUR_MACHINE):
    """Returns an ELF header, one segment, one section, and the loader's and section's names."""
    strings = 64 + 56 + 64
    loader, section = f"{loader}\0".encode(), f"{section}\0".encode()
    kind = 3 if loader != b"\0" else 1  # PT_INTERP or PT_LOAD
    return (
        b"\x7fELF\2\1\1".ljust(16, b"\0")
        + struct.pack("<HHIQQQIHHHHHH", 0, machine, 1, 0, 64, 120, 0, 64, 56, 1, 64, 1, 0)
        + struct.pack("<IIQQQQQQ", kind, 0, strings, 0, 0, len(loader), 0, 0)
        + struct.pack("<IIQQQQ24x", 0, 3, 0, 0, strings + len(loader), len(section))
        + loader
        + section
    )


def write_program(path, content, mode=0o755):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)
    return path
