"""A daemon that cannot start says why in one line, fails, and leaves the host as it was."""

import re

import pytest

from lab import veth_pair
from support.attachments import attachments
from support.ends import MIB, assert_echo_carried, make_ends

ON_VETH = ("--interface", "eth0")
ON_DPDK_PORT = ("--port", "net_af_packet0,iface=eth0", "--tap", "spare0")
EITHER_NETDEV = pytest.mark.parametrize(
    "netdev_options", (ON_VETH, ON_DPDK_PORT), ids=("tc", "packet")
)
# acceld may still read and write any file, so that only its network privileges are missing.
AS_NOBODY = (
    "setpriv --reuid 65534 --regid 65534 --clear-groups "
    "--inh-caps +dac_override --ambient-caps +dac_override"
).split()


@pytest.fixture
def host(lab):
    return veth_pair(lab).server


def assert_refused(host, command, cause):
    before = attachments(host)
    process = host.start(command)

    assert process.wait() > 0
    assert process.output == ""
    assert re.fullmatch(r"acceld: [^\n]+; [^\n]+\n", process.errors), "not 'cause; remedy'"
    assert re.search(cause, process.errors)
    assert attachments(host) == before


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--interface eth0 --frobnicate", "--frobnicate"),
        ("--interface eth0 surplus", "surplus"),
        ("--interface", "--interface"),
        ("--interface eth0 --cc reno9", "reno9"),
        ("--interface eth0 --cpus many", "many"),
        ("--interface eth0 --cpus 1023", "1023"),
        ("--interface eth0 --time-wait -1", "time-wait"),
        ("--max-cores 0", "max-cores"),
        ("--max-cores 9", "max-cores"),
        ("--max-cores 1.5", "max-cores"),
        ("--add-core-below nan", "add-core-below"),
        ("--remove-core-above -1", "remove-core-above"),
        ("--scale-interval 0", "scale-interval"),
        ("--userfaultfd-users root,nobody-at-all", "no user 'nobody-at-all'"),
        ("--userfaultfd-users -1", "no user '-1'"),
        ("--userfaultfd-users 4294967296", "no user '4294967296'"),
        pytest.param("--userfaultfd-users " + "0," * 65, "at most 64", id="65 users"),
        ("--interface eth0 --port net_memif0", "--interface|--port"),
        ("--interface absent0", "absent0"),
        ("--interface eth0 --interface absent0", "absent0"),
        ("--interface eth0 --steering ebpf", "ebpf"),
        ("--interface lo", "lo is not"),
        ("--port net_absent0", "net_absent0"),
        ("--port net_memif0,rol=server", "rol=server"),
        ("--port net_af_packet0,iface=absent0", "absent0"),
        ("--port net_af_packet0,iface=eth0 --tap eth0", "eth0"),
        ("--port net_af_packet0,iface=eth0 --tap a-name-far-too-long", "a-name-far-too-long"),
        ("--interface eth0 --config absent.conf", "absent.conf"),
    ],
)
def test_bad_option(host, options, cause):
    assert_refused(host, host.daemon_command(*options.split()), cause)
    assert not host.socket.exists()


@pytest.mark.parametrize("line", ("frobnicate = 1", "cc = reno9", "no equals sign"))
@EITHER_NETDEV
def test_bad_config_file(host, netdev_options, line):
    (host.directory / "bad.conf").write_text(f"# a comment\n{line}\n")
    command = host.daemon_command(*netdev_options, "--config", "bad.conf")
    assert_refused(host, command, r"bad\.conf\D+2\b")


@EITHER_NETDEV
def test_missing_privilege(host, netdev_options):
    assert_refused(host, AS_NOBODY + host.daemon_command(*netdev_options), "root|CAP_")


def test_no_access_to_the_fault_device(host):
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh"]
    command = host.daemon_command("--userfaultfd-users", "nobody")
    assert_refused(host, hidden + command, "/dev/userfaultfd: No such file")
    assert not host.socket.exists()


def test_socket_path_that_holds_a_file(host):
    host.socket.write_text("precious")
    assert_refused(host, host.daemon_command(*ON_VETH), str(host.socket))
    assert host.socket.read_text() == "precious"


@EITHER_NETDEV
def test_busy_control_socket(lab, netdev_options):
    server, client = make_ends(lab, "tc", "accel-linux")
    host = server.host
    assert_refused(host, host.daemon_command(*netdev_options), str(host.socket))
    assert_echo_carried(server, client, MIB)


def test_interface_that_another_daemon_serves(lab):
    server, client = make_ends(lab, "tc", "accel-linux")
    host = server.host
    command = host.daemon_command(*ON_VETH, "--socket", str(host.directory / "second.sock"))
    assert_refused(host, command, "eth0")
    assert_echo_carried(server, client, MIB)


@pytest.mark.parametrize("arguments", ("status", "stats --json", "frobnicate"))
def test_accelctl_with_no_daemon(lab, arguments):
    process = lab.host("alone").start([lab.build.accelctl, *arguments.split()])

    assert process.wait() > 0
    assert process.output == ""
    assert re.fullmatch(r"accelctl: [^\n]+\n", process.errors)
