"""Elision costs Redis little memory, and no mappings, however many large values it holds."""

import pytest

from lab import Lab
from support import procfs
from support.deployment import content
from support.ends import MIB
from support.redis_server import LOGGED, PROGRAM, Site

VALUES = 20_000
SIZE = 48_000
NOISE = content(SIZE + VALUES)
# Allocators add a mapping as their heap doubles. One for every hundred values would be 150.
MAPPING_SLACK = 30


def value(number):
    return NOISE[number:number + SIZE]


def fill(redis):
    """Returns its resident KiB, and the mappings that the last three quarters of the values add."""
    for number in range(VALUES):
        if number == VALUES // 4:
            mappings = procfs.mappings(redis.process.pid)
        assert redis.ask("SET", number, value(number)) == b"OK"
    return procfs.resident_kib(redis.process.pid), procfs.mappings(redis.process.pid) - mappings


@pytest.fixture(scope="module")
def plain(build, installed):
    installed(PROGRAM)
    with Lab(build) as lab:
        return fill(Site(lab, "kernel").start(*LOGGED))


@pytest.mark.parametrize("sockets, elide", [("accel", "force"), ("kernel", "1")])
def test_memory_and_mappings_stay_near_plain_redis(plain, lab, sockets, elide):
    redis = Site(lab, sockets).start(*LOGGED, elide=elide)

    kib, new_mappings = fill(redis)

    wrong = [number for number in range(0, VALUES, 97) if redis.ask("GET", number) != value(number)]
    report = redis.finish()
    print(f"KiB and new mappings: {kib, new_mappings}, and for plain Redis {plain}; {report}")
    assert wrong == []
    # By default it may back off, once it has tried.
    assert report["bytes_elided"] > (VALUES * SIZE / 2 if elide == "force" else MIB)
    assert kib <= 1.15 * plain[0]
    assert new_mappings <= plain[1] + MAPPING_SLACK
