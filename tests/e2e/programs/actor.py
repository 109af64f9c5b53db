"""Runs each line of standard input as Python, and then says its number.

This lets a test hold the program at any point while acceld stops and starts.
"""

import sys

names = {"ADDRESS": (sys.argv[1], int(sys.argv[2]))}
exec("import os, select, socket, struct, subprocess, time", names)
for number, line in enumerate(iter(sys.stdin.readline, ""), start=1):
    exec(line.replace("\\n", "\n"), names)
    print(f"did {number}.", flush=True)
