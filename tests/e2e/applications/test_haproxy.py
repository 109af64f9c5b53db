"""haproxy in front of nginx. It connects from a chroot, as nobody, and splices the bodies."""

import re
import signal
import socket

import pytest

from lab import wait_for
from support.deployment import AtLeast, Deployment, everywhere
from support.web import NGINX, Fetcher, make_files, start_origin

HAPROXY = "/usr/sbin/haproxy"
CONFIG = """
global
    chroot {directory}/empty
    user nobody
    group nogroup
    nbthread {threads}
    maxconn 200
    stats socket {directory}/admin.sock
defaults
    mode http
    timeout connect 15s
    timeout client 15s
    timeout server 15s
    retries 0
    option splice-response
    option idle-close-on-response
listen front
    bind :80
    maxconn 8
    backlog 1000
    http-response set-header X-Generation {generation}
    server origin {origin}:81
"""


@pytest.fixture
def site(lab, placement, installed):
    installed(HAPROXY)
    installed(NGINX)
    site = Deployment(lab, placement)
    make_files(site)
    (site.directory / "empty").mkdir()
    start_origin(site)
    return site


def configure(site, generation, threads=2):
    places = {"directory": site.directory, "origin": site.origin_address}
    text = CONFIG.format(generation=generation, threads=threads, **places)
    return site.write("haproxy.cfg", text)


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
    if site.local:
        # A splice from a direct connection hands it back.
        site.assert_counters(requests, handed_back_call=None)
    else:
        site.assert_counters(AtLeast(requests + 1), received=size, sent=size)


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
    requests, size = fetcher.finish()

    if site.local:
        site.assert_counters(400, handed_back_call=None)
    else:
        site.assert_counters(AtLeast(requests + 4), received=size, sent=size)


@pytest.mark.parametrize("placement", ["port"])
def test_clients_that_wait_to_be_accepted_survive_a_reload(site, installed):
    """Most clients are in accel's accept queue, which cannot move to the new worker."""
    master = site.serve([HAPROXY, "-W", "-db", "-f", configure(site, 0)])
    load = ["-t1", "-c100", "-d60", "--timeout=20", "--header=Connection: close"]
    wrk = site.start_client([installed("/usr/bin/wrk"), *load, f"http://{site.address}/1448"])
    fetcher = Fetcher(site, 80)
    fetcher.wait_for_answers(20, 0)

    configure(site, 1)
    master.send_signal(signal.SIGUSR2)
    master.wait_for_text("Former worker (")
    fetcher.wait_for_answers(20, 1)
    fetcher.finish()

    assert wrk.stop(signal.SIGINT) == 0
    assert "Socket errors" not in wrk.output and "Non-2xx" not in wrk.output
    site.assert_counters(AtLeast(100), kernel_passed=1)


@pytest.mark.parametrize("placement", ["loopback", "remote"])
@pytest.mark.parametrize("reloads", [5, pytest.param(100, marks=pytest.mark.long)])
def test_one_thread_fails_no_request_in_reloads_and_is_accelerated_afterwards(
    site, installed, reloads
):
    """The fetcher's connections are short, and wrk's are busy enough to be taken over."""
    master = site.serve([HAPROXY, "-W", "-db", "-f", configure(site, 0, threads=1)])
    load = [installed("/usr/bin/wrk"), "-t1", "-c3", "--timeout=20", f"http://{site.address}/1448"]
    wrk = site.start_client([*load, "-d600"])
    fetcher = Fetcher(site, 80)
    site.wait_for_carried_traffic()

    for generation in range(1, reloads + 1):
        configure(site, generation, threads=1)
        master.send_signal(signal.SIGUSR2)
        fetcher.wait_for_answers(20, generation)
        wait_for(lambda: master.errors.count("Former worker (") == generation, "the old to end")

    if not site.local:
        site.wait_for_carried_traffic()
    fetcher.finish()
    assert wrk.stop(signal.SIGINT) == 0
    assert "Socket errors" not in wrk.output and "Non-2xx" not in wrk.output

    def a_new_client_reads_from_rings():
        host = site.client.host
        client = host.start([*load, "-d1"], shim=True, env=host.counting_shim())
        assert "Socket errors" not in client.finish()
        return host.shim_counters(client)["direct_ring_bytes"]

    if site.local:
        wait_for(a_new_client_reads_from_rings, "a client to be accelerated")
