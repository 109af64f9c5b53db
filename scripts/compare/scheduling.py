"""Whether the scheduler treats the lab's processes as it treats separate services.

The lab starts each process in a session of its own. That makes a scheduler group (an autogroup)
only where kernel.sched_autogroup_enabled is 1 and the lab runs in the CPU controller's root cgroup.
A container cannot read all of those settings, so this module tests the scheduler's behaviour.
"""

import os

from lab import Lab, wait_for

from .cpu import seconds_used
from .neighbour import SPIN

WATCHED_CPU_SECONDS = 0.15
# Nice values count only inside a group. Against a task at -20, a task at 0 gets 1.1% of their CPU
# time in the same group, and 50% from another.
LEAST_FRACTION_APART = 0.15

APART = "Each daemon and program has a scheduler group of its own, as a service has."
TOGETHER = "All daemons and programs share one scheduler group, which favours accel."
REMEDY = (
    "To separate them, as services are, set kernel.sched_autogroup_enabled=1 and start this from "
    "the root cgroup; docs/performance.md has the commands."
)


def in_different_groups(usual: int, favoured: int) -> bool:
    """Takes the pids of two tasks that spin on the same CPU, and changes their nice values."""
    os.setpriority(os.PRIO_PROCESS, usual, 0)
    os.setpriority(os.PRIO_PROCESS, favoured, -20)
    before = {pid: seconds_used([pid]) for pid in (usual, favoured)}

    def used(*pids: int) -> float:
        return sum(seconds_used([pid]) - before[pid] for pid in pids)

    wait_for(lambda: used(usual, favoured) >= WATCHED_CPU_SECONDS, "two tasks to share a CPU")
    return used(usual) / used(usual, favoured) > LEAST_FRACTION_APART


def lab_separates_groups(cpu: int) -> bool:
    with Lab() as lab:
        host = lab.host("alone", cpu)
        tasks = host.start(SPIN), host.start(SPIN)
        for task in tasks:
            task.wait_for_text("spinning")
        return in_different_groups(*(task.pid for task in tasks))
