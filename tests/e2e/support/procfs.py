"""What /proc says about a process."""

import contextlib
import os
import re
import time
from pathlib import Path

from lab import wait_for
from lab.descriptors import targets

NOBODY = 65534


def status_sum(path, *fields):
    text = Path(path, "status").read_text()
    return sum(int(re.search(rf"^{field}:\s+(\d+)", text, re.M)[1]) for field in fields)


def threads(pid):
    """Returns each thread's status file as a dict. A thread that ends meanwhile is left out."""
    texts = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts.append((task / "status").read_text())
    assert texts, f"there is no process {pid}"
    return [dict(re.findall(r"^(\w+):\t(.*)", text, re.M)) for text in texts]


def assert_unprivileged(pid, user, bounded=True):
    for thread in threads(pid):
        assert thread["Uid"].split() == [str(user)] * 4
        assert thread["NoNewPrivs"] == "1"
        for name in ("CapInh", "CapPrm", "CapEff", "CapAmb", *["CapBnd"] * bounded):
            assert int(thread[name], 16) == 0, f"{name} of {thread['Name']}"


def stat_fields(pid):
    """Returns the fields of /proc/PID/stat from the third, which is the state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_running(pid):
    try:
        return stat_fields(pid)[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def name(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except (FileNotFoundError, ProcessLookupError):
        return None


def cpu_seconds(pid):
    return sum(map(int, stat_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def context_switches(pid):
    """Returns the number of context switches of each thread, by thread id."""
    return {
        thread["Pid"]: int(thread["voluntary_ctxt_switches"])
        + int(thread["nonvoluntary_ctxt_switches"])
        for thread in threads(pid)
    }


def wait_until_quiet(limits):
    """Waits for one second in which each process mostly sleeps.

    `limits` gives, by pid, the most context switches that the process may have in that second.
    """

    def usage():
        return {pid: (sum(context_switches(pid).values()), cpu_seconds(pid)) for pid in limits}

    def quiet_for_a_second():
        before = usage()
        time.sleep(1)
        after = usage()
        print(before, after)
        # A spinning process either takes a CPU, or is switched out at every yield.
        return all(
            after[pid][0] - before[pid][0] <= limit and after[pid][1] - before[pid][1] < 0.1
            for pid, limit in limits.items()
        )

    wait_for(quiet_for_a_second, f"the processes {list(limits)} to sleep")


def resident_kib(pid):
    """Returns resident memory without file pages, which the kernel loads and drops at will."""
    return status_sum(f"/proc/{pid}", "RssAnon", "RssShmem")


def mappings(pid):
    return len(Path(f"/proc/{pid}/maps").read_text().splitlines())


def descriptors(pid):
    """Returns what each open descriptor refers to, such as "pipe:[1234]"."""
    return list(targets(pid).values())
