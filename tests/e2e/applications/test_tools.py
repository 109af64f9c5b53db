"""iperf3, and the programs that put a socket where the shim cannot follow: socat, bash and sshd."""

import json

import pytest

from support.deployment import Deployment, content, everywhere, everywhere_and_forced
from support.ends import MIB, PORT, assert_verified

SOCAT = "/usr/bin/socat"
SIZE = 4 * MIB
FLOWS = 4

SSHD_CONFIG = """
ListenAddress {address}
HostKey {directory}/host_key
AuthorizedKeysFile {directory}/key.pub
PidFile none
StrictModes no
UsePAM no
"""
# sshd's accounts and its empty directory exist only in a mount namespace of its own.
SSHD = """
mount --bind passwd /etc/passwd
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
exec /usr/sbin/sshd -D -e -f "$PWD/sshd_config"
"""
ACCOUNTS = """\
root:*:0:0::/:/bin/false
sshd:*:65533:65534::/run/sshd:/bin/false
visitor:*:65534:65534::/:/bin/sh
"""


@pytest.fixture
def site(lab, placement):
    return Deployment(lab, placement)


@everywhere
@pytest.mark.parametrize("option", ("--bidir", "--reverse --zerocopy", "--window=256K --no-delay"))
def test_iperf3(site, installed, option):
    iperf3 = installed("/usr/bin/iperf3")
    server = site.serve([iperf3, "--server", "--one-off", "--json"])

    load = f"--client {site.address} --json --parallel {FLOWS} --time 1 {option}"
    client = json.loads(site.run_client([iperf3, *load.split()]))

    reports = [client, json.loads(server.finish())]
    assert not any("error" in report for report in reports)
    senders = [
        stream
        for report in reports
        for stream in report["intervals"][0]["streams"]
        if stream["sender"]
    ]
    streams = FLOWS * (2 if option == "--bidir" else 1)
    assert len(senders) == streams
    assert all(stream["snd_cwnd"] > 0 and stream["pmtu"] >= 1500 for stream in senders)
    moved = client["end"]["sum_received"]["bytes"]
    assert moved > MIB
    direction = "sent" if "--reverse" in option else "received"
    site.assert_counters(streams + 1, **{direction: moved})


def echo_through_socat(site, program, direct_ends):
    server = site.serve([SOCAT, "-t", 20, f"TCP4-LISTEN:{PORT},fork", program])
    site.converse(direct_ends)
    assert_verified(site.client.connect(site.server, "exchange", SIZE, flows=FLOWS), SIZE, FLOWS)
    assert server.errors == ""


@everywhere_and_forced("remote_eager", "socat")
def test_socat_between_a_connection_and_a_program(site, installed):
    installed(SOCAT)
    echo_through_socat(site, "EXEC:/bin/cat", direct_ends=2)

    # Inside one host, a stream's half-close hands it back, and may come before its takeover.
    flows, size = (1, 0) if site.local else (FLOWS, FLOWS * SIZE)
    site.assert_counters(flows, received=size, sent=size)


@everywhere
def test_socat_gives_a_program_the_connection_itself(site, installed):
    installed(SOCAT)
    echo_through_socat(site, "EXEC:/bin/cat,nofork", direct_ends=0)

    site.assert_given_away(FLOWS, handed_back_standard_stream=FLOWS)


@everywhere
def test_bash_dev_tcp(site):
    """Here the client is the one under accel."""
    site.client.listen("echo")
    site.write("data", content(SIZE))
    script = f"""
        exec 3<>/dev/tcp/{site.client.host.address}/{PORT}
        echo hello >&3
        read -r word <&3
        echo "$word"
        cat data >&3 &
        head --bytes={SIZE} <&3 | cmp - data
    """

    assert site.server.host.run(["/bin/bash", "-ec", script], shim=True) == "hello\n"

    site.assert_given_away(1, handed_back_standard_stream=1)


@everywhere
def test_ssh_login(site, installed):
    installed("/usr/sbin/sshd")
    for key in ("host_key", "key"):
        site.server.host.run(["/usr/bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    host_key = (site.directory / "host_key.pub").read_text()
    known_hosts = site.write("known_hosts", f"{site.address} {host_key}")
    site.write("passwd", ACCOUNTS)
    site.write("sshd_config", SSHD_CONFIG.format(address=site.address, directory=site.directory))
    data = site.write("data", content(SIZE))
    server = site.serve(["unshare", "--mount", "sh", "-ec", SSHD])
    ssh = f"/usr/bin/ssh -F none -i {site.directory}/key -o BatchMode=yes -o IdentitiesOnly=yes"
    ssh += f" -o IdentityAgent=none -o UserKnownHostsFile={known_hosts} visitor@{site.address}"

    assert site.run_client([*ssh.split(), "-n", "id -un"]) == "visitor\n"
    site.run_client(["sh", "-ec", f"{ssh} cat <{data} >{data}.copy"])

    assert data.with_suffix(".copy").read_bytes() == data.read_bytes()
    assert server.errors.count("Accepted publickey for visitor") == 2
    site.assert_given_away(2, handed_back_standard_stream=2)
