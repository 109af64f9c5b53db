"""ACCEL_PIN, on two CPUs of which the fast path has the first."""

import os
import re
import sys

import pytest

from lab import MIRROR, mirrored_host
from support import procfs
from support.ends import MIB, PROGRAMS, End, assert_verified, on_port


class Site:
    def __init__(self, lab, fast, free, netdev):
        self.fast, self.free = str(fast), str(free)
        self.both = f"{fast}{'-' if free == fast + 1 else ','}{free}"
        self.host = mirrored_host(lab, "--cpus", self.fast, on_port=netdev == "packet")

    def start(self, scenario, pin="auto"):
        command = ["taskset", "--cpu-list", self.both, sys.executable, "-IS"]
        env = {"ACCEL_PIN": pin, "ACCEL_LOG": "error"}
        command += [PROGRAMS / "pinned.py", scenario, MIRROR]
        return self.host.start(command, shim=True, env=env)

    def affinities(self, scenario, pin="auto", complaint=""):
        opened = self.host.stats()["connections_opened"]
        program = self.start(scenario, pin)
        said = dict(re.findall(r"^(\w+)=(?:.*\t)?(.*)$", program.finish(), re.M))
        assert complaint in program.errors and bool(program.errors) == bool(complaint)
        self.host.daemon.wait_for_stats(connections_opened=opened + 2, threads_pinned=0)
        return said


@pytest.fixture
def site(lab, netdev):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a pin does not show on one CPU")
    return Site(lab, *sorted(os.sched_getaffinity(0))[:2], netdev)


def test_threads_take_cpus_round_robin_and_give_them_back(site):
    assert site.affinities("round_robin") == {
        "first": site.free,
        "second": site.fast,
        "in_its_place": site.fast,
        "third": site.free,
    }
    assert set(site.affinities("round_robin", pin=site.fast).values()) == {site.fast}


def test_programs_take_cpus_round_robin_and_a_killed_one_frees_its_cpu(site):
    first = site.start("stay")
    first.wait_for_text(f"main={site.free}\n")
    second = site.start("stay")
    second.wait_for_text(f"main={site.fast}\n")

    second.kill()
    site.host.daemon.wait_for_stats(threads_pinned=1, connections_opened=4)

    site.start("stay").wait_for_text(f"main={site.fast}\n")
    assert [thread["Cpus_allowed_list"] for thread in procfs.threads(first.pid)] == [site.free]


def test_a_thread_leaves_the_fast_paths_cpu_once_another_is_free(site):
    old = site.start("stay")
    old.wait_for_text(f"main={site.free}\n")
    new = site.start("until_moved")
    new.wait_for_text(f"first={site.fast}\n")

    old.kill()

    new.wait_for_text(f"main={site.free}\n")
    site.host.daemon.wait_for_stats(threads_pinned=1, connections_opened=4)


@on_port
def test_pinned_threads_carry_exact_streams(site):
    end, env = End(site.host, accel=True), {"ACCEL_PIN": "auto"}
    server = end.listen("echo", flows=4, env=env)
    site.host.daemon.wait_for_stats(threads_pinned=1)

    assert_verified(end.connect(end, "exchange", 4 * MIB, flows=4, env=env), 4 * MIB, flows=4)

    server.finish()
    end.assert_carried(connections=8, received=32 * MIB, sent=32 * MIB)


def test_no_thread_or_child_inherits_a_pin(site):
    assert site.affinities("inheritance") == {
        **dict.fromkeys(("thread", "fork", "vfork", "spawn", "system", "exec"), site.both),
        **dict.fromkeys(("main", "main_again", "after_forks", "after_vfork", "at_last"), site.free),
        "worker": site.fast,
        "counted": "2",
    }


def test_an_affinity_that_another_has_set_stays(site):
    assert site.affinities("own_before") == dict.fromkeys(("main", "thread", "worker"), site.fast)
    assert site.affinities("own_all") == dict.fromkeys(("main", "thread"), site.both)
    assert site.affinities("moved") == dict.fromkeys(("main", "thread"), site.fast)
    for scenario in ("own_same", "own_same_by_handle"):
        assert site.affinities(scenario) == dict.fromkeys(("thread", "fork"), site.free)


def test_nothing_is_pinned_by_default_or_for_a_bad_value(site):
    for pin, complaint in {
        "": "",
        "off": "",
        "yes": "ACCEL_PIN=yes is ignored; use auto, off, or CPUs",
        f"{site.free},": "is ignored; use auto",
        "1023": f"name some of this program's CPUs, {site.both}",
    }.items():
        assert site.affinities("once", pin, complaint) == {"main": site.both}
