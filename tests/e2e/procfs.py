"""What /proc says about a process."""

import os
import re
from pathlib import Path


def status_sum(path, *fields):
    text = Path(path, "status").read_text()
    return sum(int(re.search(rf"^{field}:\s+(\d+)", text, re.M)[1]) for field in fields)


def stat_fields(pid):
    """From the third, the state, onwards."""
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
    return sum(
        status_sum(task, "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        for task in Path(f"/proc/{pid}/task").iterdir()
    )


def resident_kib(pid):
    """Without the pages of its code, which the kernel loads and drops as it likes."""
    return status_sum(f"/proc/{pid}", "RssAnon", "RssShmem")


def mappings(pid):
    return len(Path(f"/proc/{pid}/maps").read_text().splitlines())


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))
