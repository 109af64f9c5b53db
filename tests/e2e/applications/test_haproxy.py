"""haproxy in front of nginx. It connects from a chroot, as nobody, and splices the bodies."""

import re
import signal
import socket

import pytest

from deployment import AtLeast, Deployment, everywhere
from web import NGINX, Fetcher, configure_nginx, make_files

HAPROXY = "/usr/sbin/haproxy"
CONFIG = """
global
    chroot {directory}/empty
    user nobody
    group nogroup
    nbthread 2
    maxconn 200
    stats socket {directory}/admin.sock
defaults
    mode http
    timeout connect 15s
    timeout client 15s
    timeout server 15s
    retries 0
    option splice-response
listen front
    bind :80
    http-response set-header X-Generation {generation}
    server origin 127.0.0.1:81
"""


@pytest.fixture
def site(lab, placement, installed):
    installed(HAPROXY)
    installed(NGINX)
    site = Deployment(lab, placement)
    make_files(site)
    (site.directory / "empty").mkdir()
    site.serve(configure_nginx(site, "server { listen 127.0.0.1:81; }"))
    return site


def configure(site, generation):
    return site.write("haproxy.cfg", CONFIG.format(directory=site.directory, generation=generation))


def spliced_bytes(site):
    with socket.socket(socket.AF_UNIX) as admin:
        admin.settimeout(20)
        admin.connect(str(site.directory / "admin.sock"))
        admin.sendall(b"show info\n")
        return int(re.search(r"TotalSpl\w+BytesOut: (\d+)", admin.makefile().read())[1])


@everywhere
def test_splice(site):
    site.serve([HAPROXY, "-db", "-f", configure(site, 1)])

    fetcher = Fetcher(site, 80)
    fetcher.wait_for_answers(600, 1)
    requests, size = fetcher.finish()

    assert spliced_bytes(site) > size / 2
    site.assert_account(AtLeast(site.ends(requests, inner=1)), sent=size, inner=size)


@everywhere
def test_no_request_fails_across_reloads(site):
    """The master execs itself, and gets the listener from the old worker through a Unix socket."""
    master = site.serve([HAPROXY, "-W", "-db", "-f", configure(site, 0)])
    fetcher = Fetcher(site, 80)

    for generation in range(1, 4):
        fetcher.wait_for_answers(100, generation - 1)
        configure(site, generation)
        master.send_signal(signal.SIGUSR2)
    fetcher.wait_for_answers(100, 3)
    _, size = fetcher.finish()

    site.assert_account(
        AtLeast(site.ends(100, inner=4)),
        inner=size,
        kernel_passed=1,
        kernel_no_listener=AtLeast(300) if site.local else 0,
    )
