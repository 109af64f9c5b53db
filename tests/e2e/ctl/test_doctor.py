"""`accelctl doctor`, with a fake systemctl. tests/vm/ runs it against the real one."""

import json
import shutil
import socket
import struct
import sys

import pytest

from lab import Daemon, Lab, loopback_host, mirrored_host
from support.binaries import elf, write_program
from support.ends import NO_ROUTE

LISTEN = """
import socket, sys
listener = socket.create_server(("", 0))
print("listening", flush=True)
sys.stdin.readline()
"""
CONNECT = f"import socket; socket.socket().connect_ex(('{NO_ROUTE}', 9))"
RULES = "add table inet t; add chain inet t c { type filter hook input priority 0; policy drop; }"


@pytest.fixture(scope="module")
def host(build):
    with Lab(build) as lab:
        yield loopback_host(lab, "--group", "nogroup")


def start_listener(host, **options):
    program = host.start([sys.executable, "-IS", "-c", LISTEN], **options)
    program.wait_for_text("listening")
    return program


@pytest.fixture(scope="module")
def service(host):
    return start_listener(host, shim=True)


def findings(process):
    """Returns the findings by kind, without no_link, which every host here gets."""
    status = process.wait()
    report = json.loads(process.output)
    found = {finding["kind"]: finding for finding in report["findings"]}
    blocked = any(finding["severity"] == "blocker" for finding in found.values())
    assert (status, report["ok"], process.errors) == (int(blocked), not blocked, "")
    assert all(finding["problem"] and finding["advice"] for finding in found.values())
    found.pop("no_link", None)
    return found


def doctor(host, *arguments, **options):
    return host.start([host.build.accelctl, "doctor", *arguments], **options)


def severities(process):
    return {kind: finding["severity"] for kind, finding in findings(process).items()}


@pytest.fixture
def examine(host, service, tmp_path):
    """Runs the doctor on a healthy unit, with the given properties changed."""
    places = {"shim": host.build.shim, "socket": host.socket, "here": tmp_path}
    places["healthy"] = f'"A=b c" LD_PRELOAD={host.build.shim} ACCEL_SOCKET={host.socket}'
    write_program(tmp_path / "systemctl", f"#!/bin/sh\nexec /bin/cat {tmp_path}/shown\n")

    def examine(changes, flags=("--json",)):
        shown = {
            "Id": "shop.service",
            "LoadState": "loaded",
            "MainPID": str(service.pid),
            "ExecStart": "{{ path=/bin/cat ; argv[]=/bin/cat -u ; ignore_errors=no }}",
            "Environment": "{healthy}",
            "User": "daemon",
            "SupplementaryGroups": "nogroup",
            "SystemCallFilter": "~",
            "RestrictAddressFamilies": "AF_INET AF_UNIX",
            "RestrictNetworkInterfaces": "~",
            "IPAccounting": "no",
            "LimitASSoft": "infinity",
        } | changes
        lines = [f"{name}={value.format(**places)}\n" for name, value in shown.items()]
        (tmp_path / "shown").write_text("".join(lines))
        return doctor(host, *flags, "shop", env={"PATH": str(tmp_path)})

    return examine


def test_a_healthy_host_has_only_the_note_on_its_netdev(host):
    process = doctor(host, "--json")

    assert findings(process) == {} and '"no_link"' in process.output
    assert json.loads(process.output)["shim"] == str(host.build.shim)


def test_a_missing_daemon_and_one_of_another_release(host, tmp_path):
    path = tmp_path / "other.sock"
    assert severities(doctor(host, "--json", "--socket", path)) == {"no_daemon": "blocker"}

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
        other.bind(str(path))
        other.listen()
        other.settimeout(20)
        for reply, kind in ((struct.pack("Ii", 1, -71), "other_version"), (b"", "no_answer")):
            process = doctor(host, "--json", "--socket", path)
            with other.accept()[0] as connection:
                connection.recv(1 << 16)
                connection.send(reply)
            assert severities(process) == {kind: "blocker"}


def test_a_user_outside_the_group_is_told_to_join_it(host):
    for part in (host.build.accelctl, host.build.shim):
        shutil.copy(part, host.directory)
    stranger = ["setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups"]

    found = findings(host.start([*stranger, "./accelctl", "doctor", "--json"]))

    assert list(found) == ["no_access"] and "--groups nogroup" in found["no_access"]["advice"]


def test_another_network_namespace(lab, host, examine):
    other = lab.host("other")
    stranger = start_listener(other)

    assert severities(doctor(other, "--json", "--socket", host.socket)) == {
        "other_namespace": "note"
    }
    assert severities(examine({"MainPID": str(stranger.pid)}))["other_namespace"] == "blocker"


def test_a_firewall_blocks_until_a_port_is_listed(lab):
    for options, severity in (((), "blocker"), (("--allow-in", "80 from any"), "note")):
        host = loopback_host(lab, *options)
        host.run(["nft", RULES])

        assert severities(doctor(host, "--json")) == {"firewall": severity}


def test_sockets_that_were_left_to_the_kernel_and_a_drain(lab):
    host = mirrored_host(lab, on_port=True)
    host.run([sys.executable, "-IS", "-c", CONNECT], shim=True)

    assert severities(doctor(host, "--json")) == {"kernel_no_route": "note"}
    assert host.daemon.control("drain").returncode == 0
    assert severities(doctor(host, "--json"))["drained"] == "blocker"


UNITS = [
    ({}, ""),
    ({"User": "", "SupplementaryGroups": ""}, ""),
    ({"User": "nobody", "SupplementaryGroups": ""}, ""),
    ({"Group": "65534", "SupplementaryGroups": ""}, ""),
    ({"SupplementaryGroups": "adm"}, "not_in_group"),
    ({"Environment": "{healthy} ACCEL_NET=0"}, "switched_off"),
    ({"Environment": "{healthy} ACCEL_SOCKET=/nonexistent/s"}, "other_socket"),
    ({"Environment": '{healthy} "LD_PRELOAD=a.so /nonexistent/libaccel.so"'}, "wrong_shim"),
    ({"UnsetEnvironment": "LD_PRELOAD", "MainPID": "0"}, "not_preloaded not_running"),
    ({"NoExecPaths": "/", "ExecPaths": "/nonexistent"}, "shim_not_executable"),
    ({"NoExecPaths": "/", "ExecPaths": "/nonexistent -{shim}"}, ""),
    ({"InaccessiblePaths": "-{socket}"}, "socket_hidden"),
    ({"TemporaryFileSystem": "/:ro", "BindPaths": "{shim}:{shim}:rbind"}, "socket_hidden"),
    ({"RootDirectory": "{here}"}, "socket_hidden shim_hidden"),
    ({"RestrictAddressFamilies": "AF_INET"}, "no_unix_sockets"),
    ({"RestrictAddressFamilies": "~AF_UNIX"}, "no_unix_sockets"),
    ({"SystemCallFilter": "read write"}, "calls_filtered"),
    ({"SystemCallFilter": "~shutdown"}, "calls_filtered"),
    ({"SystemCallFilter": "~sched_setaffinity"}, ""),
    (
        {"SystemCallFilter": "~sched_setaffinity", "Environment": "{healthy} ACCEL_PIN=auto"},
        "calls_filtered",
    ),
    ({"IPAddressDeny": "0.0.0.0/0 ::/0"}, "cgroup_filter"),
    ({"PrivateNetwork": "yes", "MainPID": "0"}, "other_namespace not_running"),
    ({"LimitASSoft": "30000000"}, "address_space"),
    ({"Requires": "a.mount accel.service"}, "bound_to_accel"),
    ({"NeedDaemonReload": "yes"}, "not_reloaded"),
    ({"ExecStart": "{{ path=/sbin/ldconfig ; argv[]=ldconfig ; }}"}, "static_binary"),
    ({"ExecStart": "{{ path=/x/accelctl ; argv[]=x run -- ldconfig ; }}"}, "static_binary"),
    (
        {"ExecStart": "{{ path=/x/accelctl ; argv[]=x run --socket /nonexistent/s ldconfig ; }}"},
        "static_binary other_socket",
    ),
    ({"ExecStart": " ; argv[]= path=", "Environment": '{healthy} "\\'}, ""),
]


@pytest.mark.parametrize("changes, kinds", UNITS)
def test_a_units_settings(examine, changes, kinds):
    assert set(findings(examine(changes))) == set(kinds.split())


def test_an_environment_file_overrides_the_unit(examine, tmp_path):
    (tmp_path / "default").write_text('# ACCEL_NET=1\r\nACCEL_NET="0"\r\nACCEL_NETS=1\r\n')
    changes = {"Environment": "{healthy} ACCEL_NET=1"}
    changes["EnvironmentFiles"] = "/none (ignore_errors=yes)\nEnvironmentFiles={here}/default"

    assert set(findings(examine(changes))) == {"switched_off"}


def test_what_its_processes_have_loaded(host, examine, tmp_path):
    old = shutil.copy(host.build.shim, tmp_path)
    programs = {
        "not_loaded": start_listener(host),
        "old_shim": start_listener(host, shim=True, env={"LD_PRELOAD": old}),
    }
    (tmp_path / "libaccel.so").unlink()

    for kind, program in programs.items():
        assert set(findings(examine({"MainPID": str(program.pid)}))) == {kind}


def test_a_process_needs_an_arena_only_where_there_is_a_fast_path(lab, examine):
    with_device = mirrored_host(lab, "--group", "nogroup")

    assert findings(examine({})) == {}
    assert "not_attached" in findings(examine({}, ("--json", "--socket", with_device.socket)))


def test_a_process_that_has_an_arena_and_is_unknown_to_this_daemon(host, examine):
    path = str(host.directory / "earlier.sock")
    earlier = host.start([*host.daemon_command(), "--socket", path])
    Daemon(earlier, host.build, path).wait_until_ready()
    # With no device, only a program that pins its threads gets an arena.
    env = {"ACCEL_SOCKET": path, "ACCEL_PIN": "auto", "ACCEL_TAKEOVER": "eager"}
    program = start_listener(host, shim=True, env=env)
    assert earlier.stop() == 0

    assert severities(examine({"MainPID": str(program.pid)})) == {"not_rejoined": "blocker"}


def test_odd_names_stay_text_and_out_of_the_advice(examine, tmp_path):
    name = '$(x)"\x1b[2J\\'
    write_program(tmp_path / name, elf(section=".go.buildinfo"))
    changes = {"Id": name, "MainPID": "0", "ExecStart": "{{ path={here}/%s ; argv[]=x ; }}" % name}

    found = findings(examine(changes))
    text = examine(changes, flags=())

    assert name in found["go_binary"]["problem"]
    assert found["not_running"]["advice"] == "systemctl start UNIT"
    assert text.wait() == 1 and text.output.replace("\n", "").isprintable()
    assert text.output.index("In the way") < text.output.index("Go") < text.output.index("Notes")


def test_a_unit_that_cannot_be_examined(host, examine):
    for process, complaint in (
        (lambda: examine({"LoadState": "not-found"}), "not-found"),
        (lambda: examine({"MainPID": ""}), "not a service"),
        (lambda: doctor(host, "shop", env={"PATH": "/nonexistent"}), "cannot run systemctl"),
        (lambda: doctor(host, "shop", "bank"), "one unit at a time"),
    ):
        done = process()
        assert (done.wait(), done.output) == (2, "") and complaint in done.errors
