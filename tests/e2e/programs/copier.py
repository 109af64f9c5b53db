"""Reads `original`, copies it in memory and writes it out, in a parent and then in its child.

usage: copier.py [USER_ID]    becomes that user first
"""

import os
import sys


def read_and_copy():
    with open("original", "rb", buffering=0) as file:
        return bytearray(file.read())


def write(name, data):
    with open(f"copies/{name}", "wb", buffering=0) as file:
        file.write(data)


for user in map(int, sys.argv[1:]):
    os.setgid(user)
    os.setuid(user)
copy = read_and_copy()
write("parent", copy)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
write("inherited", copy)
write("child", read_and_copy())
