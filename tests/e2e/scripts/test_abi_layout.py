"""What programs share with the daemons changes only together with PROTOCOL_VERSION."""

import shutil
import subprocess
import sys

import pytest

from lab import REPOSITORY


def check(root, *options):
    command = [sys.executable, REPOSITORY / "scripts/abi_layout.py", *options]
    process = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True)
    return process.returncode, process.stdout


def edit(root, name, old, new):
    path = root / "common" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(REPOSITORY / "common", tmp_path / "common")
    return tmp_path


def test_the_layout_is_the_one_recorded_for_this_version():
    status, output = check(REPOSITORY)
    if status:
        pytest.fail(output, pytrace=False)


def test_each_kind_of_change_is_reported(copy):
    # None of these changes the size of a type.
    changes = {
        "enum control_op: CONTROL_FORK was 2": ("abi/control.h", "ATTACH = 1", "ATTACH = 2"),
        "enum reason: REASON_novel is new": (
            "abi/reasons.h", "R(X, stdio,", 'R(X, novel, "") R(X, stdio,'
        ),
        "struct tcp_settings: ttl was at 12": ("abi/endpoint.h", "ttl, tos;", "tos, ttl;"),
        "struct handover: novel is new": (
            "abi/handover.h", "thread_posted;", "thread_posted, novel;"
        ),
        "struct placement: node was at 0, int,": (
            "base/placement.h", "int32_t node;", "uint32_t node;"
        ),
        "constants: REQUEST_BITS was 8": ("abi/endpoint.h", "REQUEST_BITS 8", "REQUEST_BITS 9"),
        "was request 4, reply 0": ("abi/control.h", "\tcase CONTROL_LEFT:\n", ""),
    }
    for change in changes.values():
        edit(copy, *change)

    status, output = check(copy)
    assert status == 1 and "raise PROTOCOL_VERSION" in output
    assert [report for report in changes if report not in output] == []


def test_renames_comments_and_counters_are_no_change(copy):
    edit(copy, "abi/endpoint.h", "uint32_t syn_retries;", "uint32_t attempts; /* of a SYN */")
    edit(copy, "abi/endpoint.h", "REQUEST_BITS", "FLAG_BITS")
    edit(copy, "abi/endpoint.h", "CHAIN_KEPT", "CHAIN_OWNED")
    edit(copy, "abi/arena.h", "struct accept_queue", "struct backlog")
    edit(copy, "daemons/counters.h", "X(rx_bytes,", 'X(novel, "") X(rx_bytes,')

    assert check(copy) == (0, "")


def test_recording_a_change_takes_a_new_version_or_a_reason(copy):
    record = copy / "common/abi/layout.txt"
    before = record.read_text()
    edit(copy, "abi/endpoint.h", "REQUEST_BITS 8", "REQUEST_BITS 9")
    assert check(copy, "--record")[0] == 1 and record.read_text() == before

    assert check(copy, "--record", "--same-version", "not released")[0] == 0
    assert "\namended: not released\n" in record.read_text()

    edit(copy, "abi/control.h", "#define PROTOCOL_VERSION ", "#define PROTOCOL_VERSION 1 + ")
    assert check(copy)[0] == 1
    assert check(copy, "--record")[0] == 0 and "amended" not in record.read_text()
