"""Runs each line of standard input as Python, and then says its number.

A test can so hold a program at any point while the daemon goes and comes.
"""

import sys

names = {"ADDRESS": (sys.argv[1], int(sys.argv[2]))}
exec("import os, select, socket, struct, subprocess, time", names)
for number, line in enumerate(iter(sys.stdin.readline, ""), start=1):
    exec(line.replace("\\n", "\n"), names)
    print(f"did {number}.", flush=True)
