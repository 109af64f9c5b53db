"""Runs each line of standard input, a quoted piece of Python, and prints what came of it.

It imports little, so that it starts fast: the tests start it hundreds of times.
"""

import os
import sys


def start(name="a.log", flags=os.O_RDWR | os.O_APPEND):
    return os.open(name, flags | os.O_CREAT, 0o644)


def append(fd, *pieces):
    for piece in pieces:
        assert os.write(fd, piece) == len(piece)


def block(number, size):
    return (b"<%d>" % number * size)[:size]


def die():
    os.kill(os.getpid(), 9)


def run(code):
    """Returns the value of the last line, if that starts with "return"."""
    statements, found, expression = f"\n{code}".rpartition("\nreturn ")
    exec(statements if found else code, globals())
    return eval(expression) if found else None


if __name__ == "__main__":
    for line in iter(sys.stdin.readline, ""):
        try:
            outcome = (0, run(eval(line)))
        except OSError as error:
            outcome = (error.errno, None)
        os.write(1, b"%a\n" % (outcome,))
